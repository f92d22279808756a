// Signs in through the identity provider. `src/auth/oidc.ts` describes the secret that this tab keeps meanwhile.
import type { VNode } from 'preact'
import { useEffect, useState } from 'preact/hooks'
import { useAction } from '../action.js'
import { callApi, sessionToken } from '../api.js'
import { ErrorNotice } from '../components/layout.js'
import { navigate } from '../router.js'

/** The page to which the provider sends the browser back. */
export const CALLBACK_PATH = '/console/callback'
const ATTEMPT_KEY = 'metegate.sign-in'
/** The gateway may make four calls to the provider, and gives each ten seconds. */
const TIMEOUT_MS = 45_000

/** A sign-in that is under way. `page` is the address that the person had asked for. */
interface SavedAttempt {
  secret: string
  page: string
}

/** The button that leads to the provider, if the gateway has one. On the way back, it finishes the sign-in. */
export function SingleSignOn(): VNode | null {
  const [provider, setProvider] = useState<string>()
  const action = useAction()
  useEffect(() => {
    callApi<{ provider?: string }>('/v1/sso', {}).then(
      (reply) => setProvider(reply.provider),
      () => undefined,
    )
    if (location.pathname === CALLBACK_PATH) action.run(finish)
  }, [])
  return (
    <>
      {provider !== undefined && (
        <button type="button" class="primary" disabled={action.busy} onClick={() => action.run(start)}>
          Sign in with {provider}
        </button>
      )}
      <ErrorNotice message={action.error} />
    </>
  )
}

async function start(): Promise<void> {
  const secret = crypto.getRandomValues(new Uint32Array(8)).join('-')
  const attempt: SavedAttempt = { secret, page: location.pathname + location.search }
  const { url } = await send<{ url: string }>('start', { secret })
  sessionStorage.setItem(ATTEMPT_KEY, JSON.stringify(attempt))
  location.assign(url)
}

async function finish(): Promise<void> {
  const attempt: SavedAttempt | null = JSON.parse(sessionStorage.getItem(ATTEMPT_KEY) ?? 'null')
  sessionStorage.removeItem(ATTEMPT_KEY)
  try {
    if (attempt === null) throw new Error('This sign-in was not started in this tab. Sign in again.')
    const { token } = await send<{ token: string }>('finish', { secret: attempt.secret, query: location.search })
    sessionToken.set(token)
  } finally {
    navigate(attempt?.page ?? '/console/', 'replaceState')
  }
}

function send<Reply>(step: 'start' | 'finish', body: object): Promise<Reply> {
  const init = { method: 'POST', body: JSON.stringify(body), signal: AbortSignal.timeout(TIMEOUT_MS) }
  return callApi(`/v1/sso/${step}`, init)
}
