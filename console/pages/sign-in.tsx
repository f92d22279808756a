import type { VNode } from 'preact'
import { useEffect, useRef } from 'preact/hooks'
import { Refused, signIn } from '../api.js'
import icon from '../icon.svg'
import { useAction } from '../live.js'
import { Failure } from '../parts/layout.js'
import { go } from '../place.js'

/** `code` is that of a sign-in link which has just been followed. */
export function SignIn({ code }: { code?: string }): VNode {
  const field = useRef<HTMLInputElement>(null)
  const action = useAction()
  const attempt = (secret: string | undefined, otherwise: string): Promise<boolean> =>
    action.run(async () => {
      if (secret === undefined) throw new Error(otherwise)
      await signIn(secret).catch((error) =>
        Promise.reject(error instanceof Refused && error.problem.status === 401 ? new Error(otherwise) : error),
      )
    })

  useEffect(() => {
    if (code === undefined) return
    const leave = (): void => go(location.pathname + location.search, 'replaceState')
    attempt(secretIn(code), 'This link has been used, or is more than ten minutes old. Ask for a new one.').then(leave)
  }, [code])

  const submit = (event: Event): void => {
    event.preventDefault()
    attempt(secretIn(field.current?.value ?? ''), "That is not a user's token, or a link that still works.")
  }
  return (
    <main class="sign-in">
      <form class="panel" onSubmit={submit}>
        <h1 class="brand">
          <img src={icon} alt="" width="28" height="28" />
          Sign in to Metegate
        </h1>
        <p>
          Run <code>metegate console</code> and follow the link that it prints, or paste that link or your own token
          here.
        </p>
        <label>
          Link or token
          <input ref={field} type="password" autocomplete="current-password" required />
        </label>
        <Failure message={action.error} />
        <button type="submit" class="primary" disabled={action.busy}>
          Sign in
        </button>
      </form>
    </main>
  )
}

/** Whatever was pasted with it, such as the name of its variable. */
function secretIn(pasted: string): string | undefined {
  return /mg[lu]_[\w-]{43}/.exec(pasted)?.[0]
}
