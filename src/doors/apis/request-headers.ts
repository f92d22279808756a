// What an API is sent of an agent's request: never a token of ours, and nothing that gets round a check.
import { tokenIn } from '../../gate/tokens.js'
import { Refusal } from '../../grants/refusal.js'
import { bearerToken, endToEnd, type HeaderList, headerIn } from '../../http/headers.js'
import type { HttpRequest } from '../../http/message.js'
import { decodeBasic } from '../../relay/redact/host-secrets.js'
import type { UpstreamApi } from './registry.js'

/** Beside ours, an agent's own key could make the API act for another account. */
const KEY_HEADER = /^(authorization|(x-)?(goog-)?api-?key)$/
/** Some servers route by these, and not by the address that was checked. */
const REROUTING_HEADER = /^x-((original|rewrite)-ur[li]|forwarded-(host|prefix|uri))$/
/** These would bring a reply in a form in which a secret cannot be found. */
const RECODING_HEADER = /^(accept-encoding|accept-charset|a-im|available-dictionary|sec-websocket-extensions|if-range)$/
const RANGE_HEADER = /^(?!content-).*range$/
const CHARSET_PARAMETER = /;\s*charset\s*=[^;,]*/gi

/** A client puts its key wherever its API wants it, so the token is taken from any header. */
export function tokenOf({ headers }: HttpRequest): string | undefined {
  const bearer = bearerToken(headerIn(headers, 'authorization'))
  if (bearer?.startsWith('mgt_')) return bearer
  return headers.map((text) => tokenIn(readable(text))).find((token) => token?.startsWith('mgt_')) ?? bearer
}

/** For clients that repeat their key in the query. In the path it cannot be left out. */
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

export function headersFor(api: UpstreamApi, req: HttpRequest): HeaderList {
  const given = endToEnd(req.headers)
  const own = api.config.headers
  const headers: HeaderList = []
  for (let index = 0; index < given.length; index += 2) {
    const name = given[index] ?? ''
    const value = given[index + 1] ?? ''
    // Some servers take an underscore in a header's name for a hyphen.
    const meant = name.replaceAll('_', '-')
    const isReplaced = Object.hasOwn(own, name) || Object.hasOwn(own, meant)
    if (isReplaced || isWithheld(api, req.method, meant, value)) continue
    headers.push(name, name === 'accept' && api.secrets !== undefined ? value.replace(CHARSET_PARAMETER, '') : value)
  }
  for (const name in own) headers.push(name, own[name] ?? '')
  if (api.secrets !== undefined && !('accept-encoding' in own)) headers.push('accept-encoding', 'identity')
  return headers
}

function isWithheld({ hasCredentials, secrets }: UpstreamApi, method: string, name: string, value: string): boolean {
  if (hasCredentials && KEY_HEADER.test(name)) return true
  if (tokenIn(readable(value)) !== undefined || REROUTING_HEADER.test(name)) return true
  if (secrets === undefined) return false
  // A range of bytes could fetch a secret in halves. One of items, by which some APIs page, can pass, and so must one
  // that says what part an upload writes.
  const isUpload = method === 'PUT' || method === 'PATCH'
  return RECODING_HEADER.test(name) || (!isUpload && RANGE_HEADER.test(name) && /bytes/i.test(value))
}

function readable(value: string): string {
  return /^basic /i.test(value) ? decodeBasic(value) : value
}
