import { asksForContract, discover, type NegotiateOptions, Negotiator } from '../admission/negotiate.js'
import { untilAborted } from '../async/until-aborted.js'
import { follow } from '../syntax/redirects.js'

const MAX_SITES = 1000

/**
 * A `fetch` that gets a contract from any site that asks for one. The site's refusals of a request are returned as
 * replies; a failed negotiation throws `NegotiationError`.
 */
export function negotiatingFetch(options: NegotiateOptions): typeof fetch {
  const negotiators = new Map<string, Promise<Negotiator>>()

  function meet(origin: string): void {
    if (negotiators.has(origin)) return
    const [oldest] = negotiators.keys()
    if (oldest && negotiators.size >= MAX_SITES) negotiators.delete(oldest)
    const negotiator = discover(origin, options).then((site) => new Negotiator(site, options))
    negotiators.set(origin, negotiator)
    // The request that awaits the negotiator gets the failure, and the next request discovers the site again.
    negotiator.catch(() => negotiators.delete(origin))
  }

  async function attempt(request: Request, signal: AbortSignal, mayRepeat: boolean): Promise<Response> {
    const { origin } = new URL(request.url)
    const admitting = negotiators.get(origin)?.then((negotiator) => negotiator.admit(request.method, request.url))
    const admission = admitting && (await untilAborted(admitting, signal))
    const headers = new Headers(request.headers)
    for (const [name, value] of Object.entries(admission?.headers ?? {})) headers.set(name, value)
    // Left to itself, fetch would carry the token to wherever a redirect points.
    const response = await fetch(request.clone(), { headers, signal, redirect: 'manual' })
    if (!mayRepeat || !asksForContract(response.status, response.headers.get('www-authenticate'))) return response
    await response.body?.cancel()
    admission?.discard()
    meet(origin)
    return attempt(request, signal, false)
  }

  return (input, init) => follow(input, init, (request, signal) => attempt(request, signal, true))
}
