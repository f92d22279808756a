import type { VNode } from 'preact'
import { useEffect, useLayoutEffect, useRef } from 'preact/hooks'
import { useAction } from '../action.js'
import { ApiRefusal, sessionToken, signIn } from '../api.js'
import { ErrorNotice } from '../components/layout.js'
import icon from '../icon.svg'
import { navigate } from '../router.js'
import { linkProblem } from '../session.js'
import { SingleSignOn } from './single-sign-on.js'

/** Finds a link's code or a user's token in whatever was pasted with it, such as the name of its variable. */
const SECRET = /mg[lu]_[\w-]{43}/

/** The sign-in form. If the user has just followed a sign-in link, `linkCode` is its code and is tried at once. */
export function SignIn({ linkCode }: { linkCode?: string }): VNode {
  const field = useRef<HTMLInputElement>(null)
  const action = useAction()
  const trySignIn = (text: string, rejectionMessage: string): Promise<boolean> =>
    action.run(async () => {
      const secret = SECRET.exec(text)?.[0]
      if (secret === undefined) throw new Error(rejectionMessage)
      await signIn(secret).catch((error) => {
        throw error instanceof ApiRefusal && error.problem.status === 401 ? new Error(rejectionMessage) : error
      })
    })

  // Someone who is signed in already leaves this page as soon as the link has failed, so the frame shows why.
  useLayoutEffect(() => {
    if (action.error !== undefined && sessionToken.value !== undefined) linkProblem.set(action.error)
  }, [action.error])

  useEffect(() => {
    if (linkCode === undefined) return
    const clearHash = (): void => navigate(location.pathname + location.search, 'replaceState')
    trySignIn(linkCode, 'This link has been used, or is more than ten minutes old. Ask for a new one.').then(clearHash)
  }, [linkCode])

  const submit = (event: Event): void => {
    event.preventDefault()
    trySignIn(field.current?.value ?? '', "That is not a user's token, or a link that still works.")
  }
  return (
    <main class="sign-in">
      <form class="panel" onSubmit={submit}>
        <h1 class="brand">
          <img src={icon} alt="" width="28" height="28" />
          Sign in to Metegate
        </h1>
        <SingleSignOn />
        <p>
          Run <code>metegate console</code> and follow the link that it prints, or paste that link or your own token
          here.
        </p>
        <label>
          Link or token
          <input ref={field} type="password" autocomplete="current-password" required />
        </label>
        <ErrorNotice message={action.error} />
        <button type="submit" class="primary" disabled={action.busy}>
          Sign in
        </button>
      </form>
    </main>
  )
}
