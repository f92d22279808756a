// What a request's headers must satisfy before any handler sees them.
import { Refusal } from '../../grants/refusal.js'

/** The limit on the target and the headers together. It is four times Node's default, for long cookies and tokens. */
export const MAX_HEADER_BYTES = 64 * 1024
/** The limit on header lines, which bounds each search of the list. It is a round number far above any real request. */
const MAX_HEADERS = 1000
/** If one of these came twice, the gateway might judge the request by one value and the upstream act on the other. */
const UNREPEATABLE = /^(authorization|proxy-authorization|host|content-type|content-encoding)$/i
const TRANSFER_ENCODING = /^transfer-encoding$/i

/** Refuses too many headers, or ambiguous ones. In `raw`, names in any case alternate with values. */
export function checkRequestHeaders(raw: readonly string[]): Refusal | undefined {
  if (raw.length > MAX_HEADERS * 2) return new Refusal('too_many_headers', `The limit is ${MAX_HEADERS} headers.`)
  const seen: string[] = []
  for (let index = 0; index < raw.length; index += 2) {
    const name = raw[index] ?? ''
    if (TRANSFER_ENCODING.test(name) && raw[index + 1]?.toLowerCase() !== 'chunked') {
      return new Refusal('ambiguous_request', 'The only transfer coding taken is "chunked".')
    }
    if (!UNREPEATABLE.test(name)) continue
    if (seen.includes(name.toLowerCase())) return new Refusal('ambiguous_request', `There are two ${name} headers.`)
    seen.push(name.toLowerCase())
  }
  return undefined
}
