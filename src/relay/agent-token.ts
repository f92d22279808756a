// Finds the agent's token in a request to a configured upstream, and keeps it from reaching that upstream.
import { tokenIn } from '../gate/tokens.js'
import { Refusal } from '../grants/refusal.js'
import { basicCredentials, bearerToken, headerIn } from '../http/headers.js'
import type { HttpRequest } from '../http/message.js'

/** An agent's own key in one of these headers could make the API act for another account than ours. */
export const KEY_HEADER = /^(authorization|(x-)?(goog-)?api-?key)$/
/** Some servers route by these headers, and not by the address that was checked. */
const REROUTING_HEADER = /^x-((original|rewrite)-ur[li]|forwarded-(host|prefix|uri))$/
/** A token in a header's name has lost its case and its underscores by now, so `tokenIn` would not find it. */
const TOKEN_IN_NAME = /mg[tuls]-[a-z\d-]{43}/

/** A client puts its key wherever its API wants it, so the token is taken from any header. */
export function tokenOf({ headers }: HttpRequest): string | undefined {
  const bearer = bearerToken(headerIn(headers, 'authorization'))
  if (bearer?.startsWith('mgt_')) return bearer
  return headers.map(tokenInValue).find((token) => token?.startsWith('mgt_')) ?? bearer
}

/** Drops our tokens from the query, where some clients repeat their key. A token in the path is refused. */
export function withoutTokens(target: string): string | Refusal {
  if (tokenIn(target) === undefined) return target
  const [path = ''] = target.split('?', 1)
  if (tokenIn(path) !== undefined) {
    return new Refusal('invalid_request', 'The path holds a token, which is for the gateway alone. Take it out.')
  }
  const pairs = target.slice(path.length + 1).split('&')
  const kept = pairs.filter((pair) => tokenIn(pair) === undefined)
  return kept.length > 0 ? `${path}?${kept.join('&')}` : path
}

/** Whether a header holds a token of ours, or would send the request elsewhere. `name` has hyphens for underscores. */
export function isNeverForwarded(name: string, value: string): boolean {
  return tokenInValue(value) !== undefined || TOKEN_IN_NAME.test(name) || REROUTING_HEADER.test(name)
}

/** Finds a token in a header's value, even inside a Basic credential. */
function tokenInValue(value: string): string | undefined {
  return tokenIn(basicCredentials(value) ?? value)
}
