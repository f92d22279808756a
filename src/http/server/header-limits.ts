// What a request's head must satisfy before any handler sees it.
import { Refusal } from '../../grants/refusal.js'
import { HEADERS_TOO_LARGE, MAX_HEADER_BYTES, MAX_HEADERS, type MessageHead, TOO_MANY_HEADERS } from '../wire/parser.js'

/** If one of these came twice, the gateway might judge the request by one value and the upstream act on the other. */
const UNREPEATABLE = [
  'host',
  'authorization',
  'proxy-authorization',
  'content-type',
  'content-encoding',
  'transfer-encoding',
]
const HOST_BIT = 1 << UNREPEATABLE.indexOf('host')

/** Refuses ambiguous headers, and the lack of a `Host`. */
export function checkRequestHeaders({ method, headers, isHttp10 }: MessageHead): Refusal | undefined {
  // Each unrepeatable header has a bit here.
  let seen = 0
  for (let index = 0; index < headers.length; index += 2) {
    const name = headers[index] ?? ''
    const position = UNREPEATABLE.indexOf(name)
    if (position === -1) continue
    if (seen & (1 << position)) return new Refusal('ambiguous_request', `There are two ${name} headers.`)
    seen |= 1 << position
    if (name !== 'transfer-encoding') continue
    // RFC 9112 §6.1: a proxy in front that speaks HTTP/1.0 may have framed this request differently.
    if (isHttp10) return new Refusal('ambiguous_request', 'HTTP/1.0 has no transfer codings.')
    if (headers[index + 1]?.toLowerCase() !== 'chunked') {
      return new Refusal('ambiguous_request', 'The only transfer coding taken is "chunked".')
    }
  }
  if (seen & HOST_BIT || isHttp10 || method === 'CONNECT') return undefined
  return new Refusal('invalid_request', 'HTTP/1.1 requires a Host header.')
}

/** The refusal for a request that the parser gave up on. */
export function refusalForParseError(error: string): Refusal {
  if (error === TOO_MANY_HEADERS) return new Refusal('too_many_headers', `The limit is ${MAX_HEADERS} headers.`)
  if (error !== HEADERS_TOO_LARGE) return new Refusal('invalid_request', `This is not valid HTTP/1.1: ${error}.`)
  const detail = `The target and the headers are past the limit of ${MAX_HEADER_BYTES / 1024} KiB.`
  return new Refusal('too_many_headers', detail)
}
