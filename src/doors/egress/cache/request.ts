import { hash } from 'node:crypto'
import { CREDENTIAL_HEADER } from '../../../config/sections/egress.js'
import type { CachePolicy } from '../../../hosts/host-config.js'
import { type HeaderList, headerIn, headerLines, without } from '../../../http/headers.js'
import { isInfrastructureOnly, setsOnlyInfrastructureCookies } from './cookies.js'
import { explicitLifetimeMs, hasDirective } from './directives.js'
import { field, members, type ResponseHead } from './message.js'

/** Headers that say how to carry or cache a response, or who asks. They change it only where `Vary` says so. */
const NEUTRAL_HEADERS = new Set([
  ...['host', 'connection', 'keep-alive', 'proxy-connection', 'proxy-authorization', 'te', 'via', 'content-length'],
  ...['accept-encoding', 'cache-control', 'pragma', 'if-none-match', 'if-modified-since', 'priority'],
  ...['user-agent', 'from', 'referer', 'dnt', 'sec-gpc', 'upgrade-insecure-requests', 'idempotency-key'],
  ...['sec-fetch-dest', 'sec-fetch-mode', 'sec-fetch-site', 'sec-fetch-user'],
  ...['npm-session', 'npm-auth-type'],
  // Tracing labels, by their exact names: a header such as `X-Merge-Request-Id` may well choose the answer.
  ...['request-id', 'x-request-id', 'x-client-request-id', 'x-ms-client-request-id', 'x-correlation-id', 'x-trace-id'],
  ...['traceparent', 'tracestate', 'baggage', 'sentry-trace', 'x-amzn-trace-id', 'b3', 'x-b3-traceid', 'x-b3-spanid'],
  ...['x-b3-parentspanid', 'x-b3-sampled', 'x-b3-flags', 'ot-tracer-traceid', 'ot-tracer-spanid', 'ot-tracer-sampled'],
  ...['x-datadog-trace-id', 'x-datadog-parent-id', 'x-datadog-sampling-priority', 'x-datadog-origin', 'x-datadog-tags'],
  ...['x-datadog-sampled', 'dd-pathway-ctx', 'dd-pathway-ctx-base64', 'x-cloud-trace-context', 'grpc-trace-bin'],
  ...['newrelic', 'x-newrelic-id', 'x-newrelic-transaction', 'x-newrelic-synthetics', 'x-newrelic-synthetics-info'],
  ...['elastic-apm-traceparent', 'uber-trace-id', 'jaeger-debug-id', 'sw8', 'sw8-x', 'x-honeycomb-trace'],
  ...['x-instana-t', 'x-instana-s', 'x-instana-l', 'x-dynatrace', 'request-context', 'langsmith-trace'],
])
/** Headers that ask for part of a response, carry a body, or set a condition that only the origin can evaluate. */
const ORIGIN_ONLY_HEADERS = ['range', 'if-match', 'if-unmodified-since', 'transfer-encoding', 'upgrade']
const TEMPORARY_REDIRECTS = [302, 303, 307]

export function digest(content: string | Buffer): string {
  return hash('sha256', content, 'hex')
}

/** A request as the cache and the collapsing of fetches see it. */
export class CacheRequest {
  /** Stands for all the headers that could change the response even without `Vary`: those not known to be neutral. */
  readonly variant: string
  /** A hash of the request's credentials; undefined when it has none but the cookies of CDNs and load balancers. */
  readonly credential: string | undefined
  /** Whether this is a GET or HEAD with no credential, body or origin-only header. No other is cached or collapsed. */
  readonly joinable: boolean
  /** Whether the request has a header that is neither a credential nor known to be neutral. */
  readonly hasUnknownHeaders: boolean
  private cachedKey: string | undefined

  /**
   * `resource` is from `normalise`. `headers` are those sent upstream, of which the `ignored` ones count as neutral.
   */
  constructor(
    readonly method: string,
    readonly resource: string,
    readonly headers: HeaderList,
    ignored: readonly string[],
    readonly policy: CachePolicy,
  ) {
    const significant = new Map<string, string>()
    for (let index = 0; index < headers.length; index += 2) {
      const name = headers[index] ?? ''
      const isNeutral = NEUTRAL_HEADERS.has(name) || ignored.includes(name)
      if (isNeutral || name === 'accept' || name === 'accept-language') continue
      const earlier = significant.get(name)
      const value = headers[index + 1] ?? ''
      significant.set(name, earlier === undefined ? value : `${earlier}, ${value}`)
    }
    const credentials: string[] = []
    const others: string[] = []
    for (const [name, value] of significant) {
      if (name === 'cookie' && isInfrastructureOnly(value)) continue
      const lines = CREDENTIAL_HEADER.test(name) ? credentials : others
      lines.push(`${name}: ${value}`)
    }
    this.credential = credentials.length > 0 ? digest(credentials.sort().join('\n')) : undefined
    this.hasUnknownHeaders = others.length > 0
    // An unknown field may still hold a secret, and variants are written to disk.
    const unknown = this.hasUnknownHeaders ? digest(others.sort().join('\n')) : ''
    this.variant = `${field(headers, 'accept') || '*/*'}\n${field(headers, 'accept-language') || '*'}\n${unknown}`
    this.joinable = this.credential === undefined && isPlainRead(method, headers)
  }

  /** A hash that is equal for identical reads. */
  get key(): string {
    if (this.cachedKey === undefined) {
      const conditions = `${field(this.headers, 'if-none-match')}\n${field(this.headers, 'if-modified-since')}`
      const identity = `${this.method} ${this.resource}\n${this.variant}\n${conditions}\n${this.credential ?? ''}`
      this.cachedKey = digest(identity).slice(0, 32)
    }
    return this.cachedKey
  }
}

function isPlainRead(method: string, headers: HeaderList): boolean {
  if (method !== 'GET' && method !== 'HEAD') return false
  const hasBody = (headerIn(headers, 'content-length') ?? '0') !== '0'
  return !hasBody && ORIGIN_ONLY_HEADERS.every((name) => headerIn(headers, name) === undefined)
}

/**
 * The URL by which a resource is cached: normalised by RFC 3986 §6.2.2, with its query parameters sorted by name.
 * Repeats of one name keep their order.
 */
export function normalise(origin: string, pathname: string, search: string): string {
  const path = origin + normaliseEscapes(pathname)
  const query = normaliseEscapes(search)
  if (!query.includes('&')) return path + query
  const parameters = query.slice(1).split('&')
  return `${path}?${parameters.sort(byName).join('&')}`
}

/** The origin of a URL that `normalise` gave. */
export function originIn(resource: string): string {
  return resource.slice(0, resource.indexOf('/', 'https://'.length))
}

function normaliseEscapes(text: string): string {
  if (!text.includes('%')) return text
  return text.replace(/%[0-9a-f]{2}/gi, (escaped) => {
    const character = String.fromCharCode(Number.parseInt(escaped.slice(1), 16))
    return /[\w.~-]/.test(character) ? character : escaped.toUpperCase()
  })
}

function byName(first: string, second: string): number {
  // `a[0]` and `a[]` fill one list, so their order matters too.
  const [a = '', b = ''] = [first, second].map((parameter) => parameter.split(/[=[]|%5B/, 1)[0])
  return Number(a > b) - Number(a < b)
}

/** The fields that a reply varies by. We serve every coding from one body, so Accept-Encoding is not among them. */
export function varyNames(head: ResponseHead): string[] {
  return members(head.headers, 'vary').filter((name) => name !== 'accept-encoding')
}

/** A hash that is equal for two requests that agree on the named headers (RFC 9111 §4.1). */
export function varyValues(names: string[], request: CacheRequest): string {
  if (names.length === 0) return ''
  // An anonymous request's cookies, if it has any, are a CDN's, and the origin behind that does not vary by them.
  const counts = (name: string): boolean => name !== 'cookie' || request.credential !== undefined
  return digest(JSON.stringify(names.map((name) => (counts(name) ? storedValue(request.headers, name) : null) ?? null)))
}

/** A header as stored entries have it: a string for one line, and an array for several. */
export function storedValue(headers: HeaderList, name: string): string | string[] | undefined {
  const lines = headerLines(headers, name)
  return lines.length > 1 ? lines : lines[0]
}

/** What makes a response one that is meant only for the client that asked for it, if anything does. */
export function whyPersonal(head: ResponseHead): 'private' | 'vary-star' | 'set-cookie' | undefined {
  if (hasCacheDirective(head, 'private')) return 'private'
  if (varyNames(head).includes('*')) return 'vary-star'
  return headerIn(head.headers, 'set-cookie') === undefined || isSharedWithoutCookies(head) ? undefined : 'set-cookie'
}

function isSharedWithoutCookies(head: ResponseHead): boolean {
  const { status, headers } = head
  if (isOfferedToAll(head)) return true
  // A temporary redirect may be there to set the cookie, and a client that got it without would go round in a loop.
  return !TEMPORARY_REDIRECTS.includes(status) && setsOnlyInfrastructureCookies(headers)
}

/**
 * Whether a response is `public` and means it. Some hosting platforms put `public, max-age=0` on every response, even one
 * that begins a session. A response that varies by cookie may have been made for the cookie that it sets.
 */
function isOfferedToAll(head: ResponseHead): boolean {
  if (!hasDirective(field(head.headers, 'cache-control'), 'public') || varyNames(head).includes('cookie')) return false
  return !hasCacheDirective(head, 'no-store') && explicitLifetimeMs(head.headers, Date.now()) !== 0
}

/** A response's headers for any client but the one that fetched it. */
export function withoutCookies(headers: HeaderList): HeaderList {
  return without(headers, (name) => name === 'set-cookie')
}

/** Whether a response has this directive in `Cache-Control` or in `CDN-Cache-Control`. */
export function hasCacheDirective({ headers }: ResponseHead, name: string): boolean {
  return hasDirective(field(headers, 'cache-control'), name) || hasDirective(field(headers, 'cdn-cache-control'), name)
}

/** Whether the response to `leader` may also go to `follower`, a request with the same key. */
export function mayShare(leader: CacheRequest, follower: CacheRequest, head: ResponseHead): boolean {
  if (!leader.joinable || !follower.joinable || whyPersonal(head) !== undefined) return false
  const names = varyNames(head)
  return varyValues(names, leader) === varyValues(names, follower)
}
