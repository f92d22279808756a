import {
  type Admission,
  asksForContract,
  discover,
  isAdmissionChallenge,
  type NegotiateOptions,
  NegotiationError,
  Negotiator,
} from '../admission/negotiate.js'
import { untilAborted } from '../async/until-aborted.js'
import { followRedirects } from '../syntax/redirects.js'

/** Bounds the sites whose negotiator is kept; the oldest is dropped first. The value is a round guess. */
const MAX_SITES = 1000

/**
 * A `fetch` that gets a contract from any site that asks for one. The site's refusals of a request are returned as
 * replies; a failed negotiation throws `NegotiationError`.
 */
export function negotiatingFetch(options: NegotiateOptions): typeof fetch {
  const negotiators = new Map<string, Promise<Negotiator>>()
  // The global `fetch` is looked up at each call, since tracing and mocking libraries replace it.
  const { identity, ask, onPending, signal, send = (url, init) => fetch(url, init) } = options
  const settings = { identity, ask, onPending, signal, send }

  function discoverSite(origin: string): void {
    if (negotiators.has(origin)) return
    const [oldest] = negotiators.keys()
    if (oldest && negotiators.size >= MAX_SITES) negotiators.delete(oldest)
    const negotiator = discover(origin, settings).then((site) => new Negotiator(site, settings))
    negotiators.set(origin, negotiator)
    // The request that awaits the negotiator gets the failure, and the next request discovers the site again.
    negotiator.catch(() => negotiators.delete(origin))
  }

  /** Gives undefined if the request's site has not asked for a contract. */
  async function admit({ method, url }: Request, signal: AbortSignal): Promise<Admission | undefined> {
    const pending = negotiators.get(new URL(url).origin)?.then((negotiator) => negotiator.admit(method, url))
    return pending && untilAborted(pending, signal)
  }

  /** A workload that the site has no offer for stays a visitor, and can go on once it has waited. */
  async function getsContract(request: Request, signal: AbortSignal): Promise<boolean> {
    try {
      return (await admit(request, signal)) !== undefined
    } catch (error) {
      if (!(error instanceof NegotiationError)) throw error
      negotiators.delete(new URL(request.url).origin)
      return false
    }
  }

  /** Sends with the site's token, if it has given one. If the site asks for a contract, the request is repeated once. */
  async function sendHop(request: Request, signal: AbortSignal, mayRepeat: boolean): Promise<Response> {
    const { origin } = new URL(request.url)
    const admission = await admit(request, signal)
    const headers = new Headers(request.headers)
    for (const [name, value] of Object.entries(admission?.headers ?? {})) headers.set(name, value)
    // Left to itself, fetch would carry the token to wherever a redirect points.
    const response = await fetch(request.clone(), { headers, signal, redirect: 'manual' })
    const challenge = response.headers.get('www-authenticate')
    const hasSpentVisitorShare = response.status === 429 && admission === undefined && isAdmissionChallenge(challenge)
    if (!mayRepeat || !(hasSpentVisitorShare || asksForContract(response.status, challenge))) return response
    admission?.discard()
    discoverSite(origin)
    if (hasSpentVisitorShare && !(await getsContract(request, signal))) return response
    await response.body?.cancel()
    return sendHop(request, signal, false)
  }

  return (input, init) => followRedirects(input, init, (request, signal) => sendHop(request, signal, true))
}
