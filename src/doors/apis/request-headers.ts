// Decides which parts of an agent's request an API is sent: never a token of ours, and nothing that evades a check.
import { endToEnd, type HeaderList } from '../../http/headers.js'
import type { HttpRequest } from '../../http/message.js'
import { isNeverForwarded, KEY_HEADER } from '../../relay/agent-token.js'
import type { UpstreamApi } from './registry.js'

/** These headers would bring a reply in a form in which a secret cannot be found. */
const RECODING_HEADER = /^(accept-encoding|accept-charset|a-im|available-dictionary|sec-websocket-extensions|if-range)$/
const RANGE_HEADER = /^(?!content-).*range$/
const CHARSET_PARAMETER = /;\s*charset\s*=[^;,]*/gi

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
  if (isNeverForwarded(name, value)) return true
  if (secrets === undefined) return false
  // A range of bytes could fetch a secret in halves. A range of items, by which some APIs page, may pass. So must a
  // range that says which part an upload writes.
  const isUpload = method === 'PUT' || method === 'PATCH'
  return RECODING_HEADER.test(name) || (!isUpload && RANGE_HEADER.test(name) && /bytes/i.test(value))
}
