import { headerIn, without } from '../../../http/headers.js'
import { codingOf, decodeStart } from './codings.js'
import { deltaMs, explicitLifetimeMs, hasDirective, httpDate, readDirectives } from './directives.js'
import { field, isHtml, mediaType, members, type ResponseHead } from './message.js'
import { isFirstChoice, type NegotiatedResponse } from './negotiation.js'
import { type CacheRequest, hasCacheDirective, originIn, varyNames, varyValues, whyPersonal } from './request.js'

/** A cached response without its body. It is stored as JSON, under these property names. */
export interface CacheEntry extends NegotiatedResponse {
  origin: string
  varyNames: string[]
  varyValues: string
  bodyHash: string
  /** When the origin last sent or confirmed the response. */
  receivedAt: number
  initialAgeMs: number
  lifetimeMs: number
  /** The lifetime before rounding. It is set only if the gateway chose the lifetime, because the origin gave none. */
  adaptiveMs?: number
  keepUntil: number
}

/** What an entry says about its body. */
export type BodyFacts = Pick<CacheEntry, 'bodyHash' | 'language'>

const MINUTE_MS = 60_000
const DAY_MS = 1440 * MINUTE_MS
/** The least first adaptive lifetime of a document. This and the following times are round guesses. */
const FIRST_DOCUMENT_MS = 5 * MINUTE_MS
/** The longest first adaptive lifetime, and the longest to which one can grow. */
const MAX_FIRST_MS = 60 * MINUTE_MS
const MAX_ADAPTIVE_MS = DAY_MS
/** A stale entry stays this long, to be revalidated. */
const KEEP_STALE_MS = 7 * DAY_MS
/** How far into a page a `noarchive` tag is looked for. */
const MAX_META_SCAN_BYTES = 256 * 1024
/** No entry is kept longer than this, whatever its lifetime. */
const MAX_KEEP_MS = 21 * DAY_MS

/** The statuses that may be cached without an explicit lifetime (RFC 9110 §15.1). */
const HEURISTIC_STATUSES = new Set([200, 203, 204, 300, 301, 308, 404, 405, 410, 414, 501])
/** Partial responses are never stored. Nor are refusals, which the host's backoff state remembers instead. */
const UNSTORED_STATUSES = new Set([206, 304, 401, 402, 403, 407, 412, 416, 429, 451])
/** The headers that RFC 9111 §3.1 excludes, those that are made anew for each hit, and one client's cookies. */
const UNSTORED_FIELDS = [
  ...['connection', 'keep-alive', 'proxy-connection', 'te', 'trailer', 'transfer-encoding', 'upgrade'],
  ...['proxy-authenticate', 'proxy-authentication-info', 'proxy-authorization', 'age', 'content-length'],
  'set-cookie',
]
/** The media types of pages and their parts. JSON, XML and plain text often report a state that is about to change. */
const DOCUMENT_TYPE = /html|markdown|css|javascript|pdf|^image\/|^font\//

/** Why a response was not stored. Clients get this as the `detail` of Cache-Status. */
export type NotStoredReason =
  | NonNullable<ReturnType<typeof whyPersonal>>
  | 'credentials'
  | 'request'
  | 'retain'
  | 'status'
  | 'no-store'
  | 'noarchive'
  | 'stream'
  | 'no-lifetime'
  | 'too-large'
  | 'suspected-block'

/** Why a shared cache may not store the response (RFC 9111 §3), if it may not. Nothing personal is ever stored. */
export function whyUnstorable(request: CacheRequest, head: ResponseHead): NotStoredReason | undefined {
  const { policy } = request
  if (request.credential !== undefined) return 'credentials'
  if (!request.joinable || request.method !== 'GET') return 'request'
  if (policy.retainMs === false || policy.retainMs === 0) return 'retain'
  if (UNSTORED_STATUSES.has(head.status)) return 'status'
  if (hasCacheDirective(head, 'no-store') || hasDirective(field(request.headers, 'cache-control'), 'no-store'))
    return 'no-store'
  const personal = whyPersonal(head)
  if (personal !== undefined) return personal
  if (/noarchive/i.test(field(head.headers, 'x-robots-tag'))) return 'noarchive'
  if (/event-stream|x-mixed-replace/.test(mediaType(head.headers))) return 'stream'
  const lifetimeMs = explicitLifetimeMs(head.headers, Date.now())
  if (lifetimeMs !== undefined && lifetimeMs > 0) return undefined
  if (!HEURISTIC_STATUSES.has(head.status)) return 'status'
  return policy.adaptive || hasValidator(head) ? undefined : 'no-lifetime'
}

/**
 * Whether a storable response is stale on arrival and cannot be revalidated. Its entry then serves no later request, and
 * only informs the next adaptive lifetime.
 */
export function isSingleUse(head: ResponseHead, previous: CacheEntry | undefined): boolean {
  if (hasValidator(head)) return false
  const lifetimeMs = explicitLifetimeMs(head.headers, Date.now())
  return lifetimeMs === undefined ? previous === undefined && !isDocument(head) : lifetimeMs === 0
}

function isDocument({ status, headers }: ResponseHead): boolean {
  return status === 200 && DOCUMENT_TYPE.test(mediaType(headers))
}

/** Whether a page says `<meta name="robots" content="noarchive">`, or might for all that we can read of it. */
export function forbidsArchive(head: ResponseHead, body: Buffer): boolean {
  if (!isHtml(head.headers)) return false
  const start = decodeStart(head.headers, body.subarray(0, MAX_META_SCAN_BYTES))?.bytes.toString('latin1')
  if (start === undefined) return true
  if (!/noarchive/i.test(start)) return false
  const tags = start.match(/<meta\s[^<>]*>/gi) ?? []
  return tags.some((tag) => /name\s*=\s*["']?(?:robots|metegate)/i.test(tag) && /noarchive/i.test(tag))
}

export function hasValidator(head: ResponseHead): boolean {
  return headerIn(head.headers, 'etag') !== undefined || headerIn(head.headers, 'last-modified') !== undefined
}

/**
 * The lifetime for a response that states none. It starts at a tenth of the time since `Last-Modified`. It grows by a
 * share of the time for which the content was seen to stay the same, and falls to a quarter when the content changes.
 */
function adaptiveLifetimeMs(
  head: ResponseHead,
  bodyHash: string,
  previous: CacheEntry | undefined,
  now: number,
): number {
  if (previous?.adaptiveMs === undefined || previous.status !== head.status) {
    const unmodifiedMs = now - (httpDate(field(head.headers, 'last-modified')) ?? now)
    return Math.min(Math.max(unmodifiedMs / 10, isDocument(head) ? FIRST_DOCUMENT_MS : 0), MAX_FIRST_MS)
  }
  // Bodies in different codings cannot be compared by hash.
  if (codingOf(previous.headers) !== codingOf(head.headers)) return previous.adaptiveMs
  if (previous.bodyHash !== bodyHash) return previous.adaptiveMs / 4
  const unchangedMs = Math.max(0, now - previous.receivedAt)
  return Math.min(previous.adaptiveMs + unchangedMs / (isDocument(head) ? 2 : 10), MAX_ADAPTIVE_MS)
}

/** Makes the entry for a response that has just arrived. `previous` is what was cached for the same request. */
export function makeEntry(
  request: CacheRequest,
  head: ResponseHead,
  { bodyHash, language }: BodyFacts,
  previous: CacheEntry | undefined,
  now: number,
): CacheEntry {
  const { policy } = request
  const unstored = [...UNSTORED_FIELDS, ...members(head.headers, 'connection')]
  const headers = without(head.headers, (name) => unstored.includes(name))
  if (headerIn(headers, 'date') === undefined) headers.push('date', new Date(now).toUTCString())

  const explicitMs = explicitLifetimeMs(headers, now)
  const adapts = explicitMs === undefined && policy.adaptive
  const adaptiveMs = adapts ? adaptiveLifetimeMs(head, bodyHash, previous, now) : undefined
  const lifetimeMs = explicitMs ?? wholeSeconds(adaptiveMs ?? 0)
  // RFC 9111 §4.2.3. A lifetime of ours starts now, whatever the origin's clock says.
  const apparentAgeMs = adapts ? 0 : wholeSeconds(now - (httpDate(field(headers, 'date')) ?? now))
  const names = varyNames(head)
  return {
    status: head.status,
    headers,
    origin: originIn(request.resource),
    variant: request.variant,
    varyNames: names,
    varyValues: varyValues(names, request),
    bodyHash,
    language,
    receivedAt: now,
    initialAgeMs: Math.max(0, apparentAgeMs, deltaMs(members(head.headers, 'age')[0]) ?? 0),
    lifetimeMs,
    adaptiveMs,
    keepUntil: now + Math.min(policy.retainMs || MAX_KEEP_MS, lifetimeMs + KEEP_STALE_MS, MAX_KEEP_MS),
  }
}

function wholeSeconds(ms: number): number {
  return Math.floor(ms / 1000) * 1000
}

/** RFC 9111 §3.2: a 304 updates every stored field but those that describe the stored bytes. */
export function confirmedHead(entry: CacheEntry, notModified: ResponseHead): ResponseHead {
  const updates = without(notModified.headers, (name) => ['content-encoding', 'content-range', 'etag'].includes(name))
  const kept = without(entry.headers, (name) => name === 'date' || headerIn(updates, name) !== undefined)
  return { status: entry.status, headers: [...kept, ...updates] }
}

/** Whether an entry is the variant that this request asks for. */
export function selects(request: CacheRequest, entry: CacheEntry): boolean {
  return entry.variant === request.variant && entry.varyValues === varyValues(entry.varyNames, request)
}

/** Whether the entry of another variant may answer this request too. See `negotiation.ts`. */
export function standsIn(request: CacheRequest, entry: CacheEntry): boolean {
  if (entry.variant === request.variant || !isFirstChoice(entry, request.variant)) return false
  return entry.varyValues === varyValues(entry.varyNames, request)
}

export function ageMs(entry: CacheEntry, now: number): number {
  return entry.initialAgeMs + Math.max(0, now - entry.receivedAt)
}

/** Why the request must go to the origin despite this entry, in the terms of RFC 9211. Undefined if it need not. */
export function forwardReason(entry: CacheEntry, request: CacheRequest, now: number): 'stale' | 'request' | undefined {
  const age = ageMs(entry, now)
  if (age >= entry.lifetimeMs) return 'stale'
  const control = headerIn(request.headers, 'cache-control') ?? headerIn(request.headers, 'pragma')
  if (control === undefined) return undefined
  const directives = readDirectives(control)
  const tooOld = age >= (deltaMs(directives.get('max-age')) ?? Number.POSITIVE_INFINITY)
  const tooShort = entry.lifetimeMs - age < (deltaMs(directives.get('min-fresh')) ?? 0)
  return tooOld || tooShort || directives.has('no-cache') || directives.has('no-store') ? 'request' : undefined
}
