import { type HeaderList, headerIn, without } from '../../../http/headers.js'
import { decodedHeaders, needsDecoding } from './codings.js'
import { httpDate } from './directives.js'
import { ageMs, type CacheEntry } from './entry.js'
import { type BufferedResponse, field } from './message.js'
import type { CacheRequest } from './request.js'

const NO_BODY = Buffer.alloc(0)
/** The headers that a 304 keeps (RFC 9110 §15.4.5). */
const NOT_MODIFIED_FIELDS = [
  ...['cache-control', 'content-location', 'date', 'etag', 'expires', 'last-modified', 'vary'],
  ...['age', 'cache-status', 'set-cookie'],
]

/**
 * Builds the response that an entry gives to one request. `body` is already in a coding that the client accepts, and
 * `outcome` is our part of Cache-Status (RFC 9211).
 */
export function answer(
  entry: CacheEntry,
  body: Buffer,
  request: CacheRequest,
  outcome: string,
  now: number,
): BufferedResponse {
  const { status } = entry
  const age = Math.round(ageMs(entry, now) / 1000)
  const headers = needsDecoding(entry.headers, request.headers) ? decodedHeaders(entry.headers) : entry.headers.slice()
  headers.push('age', String(age), 'cache-status', `metegate; ${outcome}; ttl=${entry.lifetimeMs / 1000 - age}`)
  if (isNotModified(entry, request.headers)) {
    return { status: 304, headers: without(headers, (name) => !NOT_MODIFIED_FIELDS.includes(name)), body: NO_BODY }
  }
  if (status !== 204) headers.push('content-length', String(body.length))
  return { status, headers, body: request.method === 'HEAD' ? NO_BODY : body }
}

/** Whether the client's own conditions show that it already has this entry (RFC 9111 §4.3.2). */
function isNotModified(entry: CacheEntry, requestHeaders: HeaderList): boolean {
  if (entry.status !== 200) return false
  if (headerIn(requestHeaders, 'if-none-match') !== undefined) {
    const etag = field(entry.headers, 'etag').replace(/^W\//, '')
    const tags: string[] = field(requestHeaders, 'if-none-match').match(/"[^"]*"|\*/g) ?? []
    return tags.includes('*') || tags.includes(etag)
  }
  if (headerIn(requestHeaders, 'if-modified-since') === undefined) return false
  const since = httpDate(field(requestHeaders, 'if-modified-since'))
  const modified = httpDate(field(entry.headers, 'last-modified') || field(entry.headers, 'date'))
  return since !== undefined && modified !== undefined && modified <= since
}

/** The response to `only-if-cached` when nothing is cached (RFC 9111 §5.2.1.7). */
export function notCached(): BufferedResponse {
  const headers = ['content-length', '0', 'cache-status', 'metegate; detail=only-if-cached']
  return { status: 504, headers, body: NO_BODY }
}
