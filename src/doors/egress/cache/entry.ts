import type { CachePolicy } from '../../../hosts/host-config.js'
import { codingOf, decodeStart } from './codings.js'
import { deltaMs, hasDirective, httpDate, readDirectives } from './directives.js'
import { field, type HeaderMap, isHtml, mediaType, members, type ResponseHead } from './message.js'
import { type CacheRequest, directs, isPersonal, originIn, varyNames, varyValues } from './request.js'

/** A stored reply without its body. Plain JSON. */
export interface CacheEntry extends ResponseHead {
  origin: string
  variant: string
  varyNames: string[]
  varyValues: string
  bodyHash: string
  /** When the origin last gave or confirmed it. */
  receivedAt: number
  initialAgeMs: number
  lifetimeMs: number
  /** The lifetime before rounding, where it is ours and not the origin's. */
  adaptiveMs?: number
  keepUntil: number
}

const MINUTE_MS = 60_000
const DAY_MS = 1440 * MINUTE_MS
const FIRST_DOCUMENT_MS = 5 * MINUTE_MS
const MAX_FIRST_MS = 60 * MINUTE_MS
const MAX_ADAPTIVE_MS = DAY_MS
/** A stale entry stays this long, to be revalidated. */
const KEEP_STALE_MS = 7 * DAY_MS
const META_BYTES = 256 * 1024
const MAX_KEEP_MS = 21 * DAY_MS

/** RFC 9110 §15.1. */
const HEURISTIC_STATUSES = new Set([200, 203, 204, 300, 301, 308, 404, 405, 410, 414, 501])
/** Parts of an answer, and refusals, which the door remembers by its own rules. */
const UNSTORED_STATUSES = new Set([206, 304, 401, 402, 403, 407, 412, 416, 429, 451])
/** RFC 9111 §3.1, and the fields that each hit gets afresh. */
const UNSTORED_FIELDS = [
  ...['connection', 'keep-alive', 'proxy-connection', 'te', 'trailer', 'transfer-encoding', 'upgrade'],
  ...['proxy-authenticate', 'proxy-authentication-info', 'proxy-authorization', 'age', 'content-length'],
]
/** Pages and their parts. JSON, XML and plain text often report a state that is about to change. */
const DOCUMENT_TYPE = /html|markdown|css|javascript|pdf|^image\/|^font\//

/** RFC 9111 §3, for a cache that shares nothing personal. */
export function isStorable(request: CacheRequest, head: ResponseHead, policy: CachePolicy): boolean {
  if (!request.joinable || request.method !== 'GET' || policy.retainMs === false || policy.retainMs === 0) return false
  if (UNSTORED_STATUSES.has(head.status)) return false
  if (directs(head, 'no-store') || hasDirective(field(request.headers, 'cache-control'), 'no-store')) return false
  if (isPersonal(head) || /noarchive/i.test(field(head.headers, 'x-robots-tag'))) return false
  if (/event-stream|x-mixed-replace/.test(mediaType(head.headers))) return false
  const lifetimeMs = explicitLifetimeMs(head.headers, Date.now())
  if (lifetimeMs !== undefined && lifetimeMs > 0) return true
  return HEURISTIC_STATUSES.has(head.status) && (policy.adaptive || hasValidator(head))
}

/** Whether a page says `<meta name="robots" content="noarchive">`, or might for all that we can read of it. */
export function forbidsArchive(head: ResponseHead, body: Buffer): boolean {
  if (!isHtml(head.headers)) return false
  const start = decodeStart(head.headers, body.subarray(0, META_BYTES))?.bytes.toString('latin1')
  if (start === undefined) return true
  if (!/noarchive/i.test(start)) return false
  const tags = start.match(/<meta\s[^<>]*>/gi) ?? []
  return tags.some((tag) => /name\s*=\s*["']?(?:robots|metegate)/i.test(tag) && /noarchive/i.test(tag))
}

export function hasValidator(head: ResponseHead): boolean {
  return head.headers.etag !== undefined || head.headers['last-modified'] !== undefined
}

/** RFC 9111 §4.2.1. A lifetime that cannot be read is zero. */
function explicitLifetimeMs(headers: HeaderMap, now: number): number | undefined {
  const directives = readDirectives(field(headers, 'cache-control'))
  if (directives.has('no-cache') || members(headers, 'cdn-cache-control').includes('no-cache')) return 0
  const maxAge = directives.get('s-maxage') ?? directives.get('max-age')
  if (maxAge !== undefined) return deltaMs(maxAge) ?? 0
  if (headers.expires !== undefined) {
    const expires = httpDate(field(headers, 'expires')) ?? 0
    return Math.max(0, expires - (httpDate(field(headers, 'date')) ?? now))
  }
  return directives.size === 0 && members(headers, 'pragma').includes('no-cache') ? 0 : undefined
}

/** Grows by a share of the time that the content was seen to stay the same; falls to a quarter when it changes. */
function adaptiveLifetimeMs(
  head: ResponseHead,
  bodyHash: string,
  previous: CacheEntry | undefined,
  now: number,
): number {
  const isDocument = head.status === 200 && DOCUMENT_TYPE.test(mediaType(head.headers))
  if (previous?.adaptiveMs === undefined || previous.status !== head.status) {
    const unmodifiedMs = now - (httpDate(field(head.headers, 'last-modified')) ?? now)
    return Math.min(Math.max(unmodifiedMs / 10, isDocument ? FIRST_DOCUMENT_MS : 0), MAX_FIRST_MS)
  }
  // Bodies in different codings cannot be compared by hash.
  if (codingOf(previous.headers) !== codingOf(head.headers)) return previous.adaptiveMs
  if (previous.bodyHash !== bodyHash) return previous.adaptiveMs / 4
  const unchangedMs = Math.max(0, now - previous.receivedAt)
  return Math.min(previous.adaptiveMs + unchangedMs / (isDocument ? 2 : 10), MAX_ADAPTIVE_MS)
}

/** A reply as it arrived, with what the cache held for the same request before. */
export interface Arrival {
  request: CacheRequest
  head: ResponseHead
  bodyHash: string
  previous: CacheEntry | undefined
  policy: CachePolicy
}

export function makeEntry({ request, head, bodyHash, previous, policy }: Arrival, now: number): CacheEntry {
  const unstored = [...UNSTORED_FIELDS, ...members(head.headers, 'connection')]
  const headers = Object.fromEntries(Object.entries(head.headers).filter(([name]) => !unstored.includes(name)))
  headers.date ??= new Date(now).toUTCString()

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
  const { 'content-encoding': _coding, 'content-range': _range, etag: _etag, ...updates } = notModified.headers
  return { status: entry.status, headers: { ...entry.headers, date: undefined, ...updates } }
}

export function selects(request: CacheRequest, entry: CacheEntry): boolean {
  return entry.variant === request.variant && entry.varyValues === varyValues(entry.varyNames, request)
}

export function ageMs(entry: CacheEntry, now: number): number {
  return entry.initialAgeMs + Math.max(0, now - entry.receivedAt)
}

/** Why an entry needs the origin's word first, in the terms of RFC 9211; undefined when it may be used as it is. */
export function whyForward(entry: CacheEntry, request: CacheRequest, now: number): 'stale' | 'request' | undefined {
  const age = ageMs(entry, now)
  if (age >= entry.lifetimeMs) return 'stale'
  const control = request.headers['cache-control'] ?? request.headers.pragma
  if (control === undefined) return undefined
  const asked = readDirectives(String(control))
  const tooOld = age >= (deltaMs(asked.get('max-age')) ?? Number.POSITIVE_INFINITY)
  const tooShort = entry.lifetimeMs - age < (deltaMs(asked.get('min-fresh')) ?? 0)
  return tooOld || tooShort || asked.has('no-cache') || asked.has('no-store') ? 'request' : undefined
}
