// Decides which parts of an agent's request an API is sent: never a token of ours, and nothing that evades a check.
import { tokenIn } from '../../gate/tokens.js'
import { Refusal } from '../../grants/refusal.js'
import { basicCredentials, bearerToken, endToEnd, type HeaderList, headerIn } from '../../http/headers.js'
import type { HttpRequest } from '../../http/message.js'
import type { UpstreamApi } from './registry.js'

/** An agent's own key in one of these headers could make the API act for another account than ours. */
const KEY_HEADER = /^(authorization|(x-)?(goog-)?api-?key)$/
/** Some servers route by these headers, and not by the address that was checked. */
const REROUTING_HEADER = /^x-((original|rewrite)-ur[li]|forwarded-(host|prefix|uri))$/
/** These headers would bring a reply in a form in which a secret cannot be found. */
const RECODING_HEADER = /^(accept-encoding|accept-charset|a-im|available-dictionary|sec-websocket-extensions|if-range)$/
/** A token in a header's name has lost its case and its underscores by now, so `tokenIn` would not find it. */
const TOKEN_IN_NAME = /mg[tuls]-[a-z\d-]{43}/
const RANGE_HEADER = /^(?!content-).*range$/
const CHARSET_PARAMETER = /;\s*charset\s*=[^;,]*/gi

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

/** The headers to send to an API: those of the agent's that are safe, and then those of the config. */
export function headersFor(api: UpstreamApi, req: HttpRequest): HeaderList {
  const given = endToEnd(req.headers)
  const configured = api.config.headers
  const headers: HeaderList = []
  for (let index = 0; index < given.length; index += 2) {
    const name = given[index] ?? ''
    const value = given[index + 1] ?? ''
    // Some servers take an underscore in a header's name for a hyphen.
    const hyphenated = name.replaceAll('_', '-')
    const isReplaced = Object.hasOwn(configured, name) || Object.hasOwn(configured, hyphenated)
    if (isReplaced || isWithheld(api, req.method, hyphenated, value)) continue
    headers.push(name, name === 'accept' && api.secrets !== undefined ? value.replace(CHARSET_PARAMETER, '') : value)
  }
  for (const name in configured) headers.push(name, configured[name] ?? '')
  if (api.secrets !== undefined && !('accept-encoding' in configured)) headers.push('accept-encoding', 'identity')
  return headers
}

function isWithheld({ hasCredentials, secrets }: UpstreamApi, method: string, name: string, value: string): boolean {
  if (hasCredentials && KEY_HEADER.test(name)) return true
  if (tokenInValue(value) !== undefined || TOKEN_IN_NAME.test(name) || REROUTING_HEADER.test(name)) return true
  if (secrets === undefined) return false
  // A range of bytes could fetch a secret in halves. A range of items, by which some APIs page, may pass. So must a
  // range that says which part an upload writes.
  const isUpload = method === 'PUT' || method === 'PATCH'
  return RECODING_HEADER.test(name) || (!isUpload && RANGE_HEADER.test(name) && /bytes/i.test(value))
}

/** Finds a token in a header's value, even inside a Basic credential. */
function tokenInValue(value: string): string | undefined {
  return tokenIn(basicCredentials(value) ?? value)
}
