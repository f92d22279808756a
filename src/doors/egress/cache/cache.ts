import { type HeaderList, headerIn, withHeader, without } from '../../../http/headers.js'
import { answer, notCached } from './answer.js'
import { needsDecoding, readableOffer } from './codings.js'
import { hasDirective } from './directives.js'
import {
  type BodyFacts,
  type CacheEntry,
  confirmedHead,
  forbidsArchive,
  forwardReason,
  hasValidator,
  isSingleUse,
  makeEntry,
  type NotStoredReason,
  selects,
  standsIn,
  whyUnstorable,
} from './entry.js'
import { type BufferedResponse, field, type ResponseHead } from './message.js'
import { declaredLanguage } from './negotiation.js'
import { type CacheRequest, digest, mayShare, normalise, originIn } from './request.js'
import { DiskStorage } from './storage/disk.js'
import type { CacheStorageOptions } from './storage/storage.js'
import { type Retention, TieredCache } from './tiered-cache.js'

/** The largest body that is cached. The value is a round guess. */
export const MAX_CACHED_BODY_BYTES = 8 * 2 ** 20
/** The nodes that share a cache date its entries by their own clocks, which may differ by this much. */
const CLOCK_SKEW_MS = 5000
const SAFE_METHODS = ['GET', 'HEAD', 'OPTIONS', 'TRACE']

export interface Hit {
  hit: true
  answer: BufferedResponse
}

/** A lookup that found nothing to serve. It says how to ask the origin, and is handed back with the response. */
export interface Miss {
  hit: false
  /** The headers to send to the origin. */
  headers: HeaderList
  /** The Cache-Status for the origin's response. */
  cacheStatus: string
  /** Set when `headers` carry our validators. A 304 is then meant for the cache, and `update` gives the response. */
  stale: { entry: CacheEntry; body: Buffer; unconditional: Miss } | undefined
  request: CacheRequest
  /** The entry that the response will replace. */
  previous: CacheEntry | undefined
  /** The `RemovalLog`'s version at the lookup. */
  version: number
}

export interface CacheOptions {
  /** Where one node keeps its cache. */
  directory: string
  /** The database where a fleet keeps its cache instead. */
  postgres?: string | undefined
  memoryBytes?: number | undefined
  diskBytes?: number | undefined
  /** Reports a fault of the disk or the database. The request that met it goes on as a miss. */
  onFault(error: unknown): void
  now?: () => number
}

export async function openCache(options: CacheOptions): Promise<Cache> {
  let tiers: TieredCache | undefined
  const storageOptions: CacheStorageOptions = {
    maxBytes: options.diskBytes ?? 2 ** 30,
    onFault: options.onFault,
    onRemoved: (name) => tiers?.removedElsewhere(name),
  }
  const storage = options.postgres
    ? await (await import('./storage/postgres.js')).PostgresStorage.open(options.postgres, storageOptions)
    : await DiskStorage.open(options.directory, storageOptions)
  tiers = new TieredCache(storage, options.memoryBytes ?? 64 * 2 ** 20)
  return new Cache(tiers, options.now ?? Date.now)
}

/** A shared HTTP cache (RFC 9111), which never serves a stale response. It applies the rules; `TieredCache` stores. */
export class Cache {
  constructor(
    private readonly tiers: TieredCache,
    private readonly now: () => number,
  ) {}

  /**
   * Finds a response that may be served, or says how to ask the origin. A request that has been waiting for another's
   * fetch takes any response that has arrived since `waitingSince`, however short its lifetime.
   */
  async lookup(request: CacheRequest, waitingSince?: number): Promise<Hit | Miss> {
    if (!request.joinable || request.policy.retainMs === false) {
      return this.miss(request, SAFE_METHODS.includes(request.method) ? 'bypass' : 'method')
    }
    const entries = this.fromMemory(request) ?? (await this.tiers.read(request.resource)) ?? []
    const now = this.now()
    const own = select(entries, request, now)
    const ownReason = own && forwardReason(own, request, now)
    const standIn = own === undefined || ownReason ? selectStandIn(entries, request, now) : undefined
    const entry = standIn ?? own
    if (!entry) return this.miss(request, entries.length > 0 ? 'vary-miss' : 'uri-miss')
    const reason = standIn ? undefined : ownReason
    const arrivedWhileWaiting = waitingSince !== undefined && entry.receivedAt >= waitingSince
    if (reason && !arrivedWhileWaiting) {
      const canRevalidate = request.method === 'GET' && hasValidator(entry)
      return canRevalidate ? this.revalidation(entry, request, reason) : this.miss(request, reason, entry)
    }
    const mustDecode = needsDecoding(entry.headers, request.headers)
    const body = await (mustDecode ? this.tiers.decoded(entry) : this.tiers.body(entry))
    if (!body) return this.miss(request, 'miss', own)
    return { hit: true, answer: answer(entry, body, request, reason ? `fwd=${reason}; collapsed` : 'hit', now) }
  }

  /** What in a response's head forbids storing it, if anything does. */
  checkHead({ request }: Miss, head: ResponseHead): NotStoredReason | undefined {
    const reason = whyUnstorable(request, head)
    if (reason !== undefined) return reason
    return Number(headerIn(head.headers, 'content-length') ?? 0) > MAX_CACHED_BODY_BYTES ? 'too-large' : undefined
  }

  /** What in a response's whole body forbids storing it, if anything does. */
  checkBody(head: ResponseHead, body: Buffer): NotStoredReason | undefined {
    if (body.length > MAX_CACHED_BODY_BYTES) return 'too-large'
    return forbidsArchive(head, body) ? 'noarchive' : undefined
  }

  /** The Cache-Status of the origin's response. `reason` is why it is not stored, if a check has found one. */
  statusOf(miss: Miss, head: ResponseHead, reason: NotStoredReason | undefined): string {
    if (!SAFE_METHODS.includes(miss.request.method)) return miss.cacheStatus
    const detail = reason ?? (isSingleUse(head, miss.previous) ? 'no-lifetime' : undefined)
    return detail === undefined ? miss.cacheStatus : `${miss.cacheStatus}; detail=${detail}`
  }

  /**
   * Takes in the origin's response to a miss, with its `body` only if both checks have passed it. Memory changes at once,
   * and the promise resolves when other nodes can see the change. For a 304 to our own validators, it gives the response
   * to send instead.
   */
  async update(miss: Miss, head: ResponseHead, body?: Buffer): Promise<BufferedResponse | undefined> {
    const { request, stale } = miss
    if (stale && head.status === 304) {
      const confirmed = confirmedHead(stale.entry, head)
      await this.store(miss, confirmed, whyUnstorable(request, confirmed) ? undefined : stale.body, stale.entry)
      return this.refreshed(miss, request, head)
    }
    if (request.joinable && request.method === 'GET' && (body || miss.previous)) await this.store(miss, head, body)
    return undefined
  }

  /** Drops what a successful write has touched (RFC 9111 §4.4). A promise resolves when other nodes have been told. */
  invalidate({ method, resource }: CacheRequest, { status, headers }: ResponseHead): Promise<unknown> | undefined {
    if (SAFE_METHODS.includes(method) || status >= 400) return undefined
    const origin = originIn(resource)
    const resources = new Set([resource])
    for (const name of ['location', 'content-location']) {
      const url = URL.parse(field(headers, name), resource)
      if (url?.origin === origin) resources.add(normalise(origin, url.pathname, url.search))
    }
    return Promise.all([...resources].map((written) => this.tiers.remove(written)))
  }

  /** Whether any node has invalidated the URL since the lookup. */
  isOutdated({ request, version }: Miss): boolean {
    return this.tiers.wasRemoved(request.resource, version)
  }

  /**
   * The response that a 304 to our validators gives to the leader or a follower. Undefined if it must fetch its own.
   */
  async refreshed(miss: Miss, request: CacheRequest, notModified: ResponseHead): Promise<BufferedResponse | undefined> {
    if (!miss.stale) return undefined
    const { entry: previous, body: stored } = miss.stale
    const head = confirmedHead(previous, notModified)
    if (request !== miss.request && !mayShare(miss.request, request, head)) return undefined
    const now = this.now()
    const entry = makeEntry(request, head, previous, previous, now)
    if (request === miss.request) entry.headers.push(...without(notModified.headers, (name) => name !== 'set-cookie'))
    const body = needsDecoding(entry.headers, request.headers) ? await this.tiers.decoded(entry, stored) : stored
    return body && answer(entry, body, request, 'fwd=stale; fwd-status=304', now)
  }

  /** Gives the other nodes of a fleet something that came from `origin`, for as long as its retention allows. */
  share(key: string, origin: string, keepMs: number, bytes: () => Buffer): Promise<void> {
    return this.tiers.share(key, origin, keepMs, bytes)
  }

  readShared(key: string, origin: string): Promise<Buffer | undefined> | undefined {
    return this.tiers.readShared(key, origin)
  }

  retain(retention: Retention): Promise<void> {
    return this.tiers.retain(retention)
  }

  close(): Promise<void> {
    return this.tiers.storage.close()
  }

  /**
   * The entries in memory. It is undefined if the storage must be read, as in a fleet when none of them can be served.
   */
  private fromMemory(request: CacheRequest): CacheEntry[] | undefined {
    const entries = this.tiers.inMemory(request.resource)
    if (entries === undefined || !this.tiers.storage.shared) return entries
    const now = this.now()
    const entry = select(entries, request, now)
    const canServe = (entry && !forwardReason(entry, request, now)) || selectStandIn(entries, request, now)
    return canServe ? entries : undefined
  }

  /** Makes a miss conditional, but only with the body in hand in the client's coding, so that a 304 can be answered. */
  private async revalidation(entry: CacheEntry, request: CacheRequest, reason: string): Promise<Hit | Miss> {
    const miss = this.miss(request, reason, entry)
    const body = await this.tiers.body(entry)
    if (miss.hit || !body) return miss
    if (needsDecoding(entry.headers, request.headers) && !(await this.tiers.decoded(entry, body))) return miss
    const headers = without(miss.headers, (name) => name === 'if-none-match' || name === 'if-modified-since')
    const etag = headerIn(entry.headers, 'etag')
    const lastModified = headerIn(entry.headers, 'last-modified')
    if (etag) headers.push('if-none-match', etag)
    if (lastModified) headers.push('if-modified-since', lastModified)
    return { ...miss, headers, stale: { entry, body, unconditional: miss } }
  }

  /** Makes a miss, or the 504 that takes its place if the request says `only-if-cached`. */
  private miss(request: CacheRequest, reason: string, previous?: CacheEntry): Hit | Miss {
    let { headers } = request
    const onlyIfCached = hasDirective(field(headers, 'cache-control'), 'only-if-cached')
    if (onlyIfCached && SAFE_METHODS.includes(request.method)) return { hit: true, answer: notCached() }
    if (headerIn(headers, 'accept-encoding') !== undefined) {
      headers = withHeader(headers, 'accept-encoding', readableOffer(headers))
    }
    const { version } = this.tiers.removals
    return { hit: false, headers, cacheStatus: `metegate; fwd=${reason}`, stale: undefined, request, previous, version }
  }

  private async store(miss: Miss, head: ResponseHead, body: Buffer | undefined, known?: BodyFacts): Promise<void> {
    const { request, previous } = miss
    if (!body) {
      // What is cached goes if the origin has replaced it with something unstorable. A transient error replaces
      // nothing.
      const replaced = head.status !== 304 && head.status !== 429 && head.status < 500
      if (previous && replaced) await this.tiers.remove(request.resource, previous)
      return
    }
    const facts = known ?? { bodyHash: digest(body), language: declaredLanguage(head, body) }
    const entry = makeEntry(request, head, facts, previous, this.now())
    // In a fleet even a response with no lifetime is stored, for the nodes that are waiting for this fetch.
    const reusable = entry.lifetimeMs > 0 || hasValidator(entry) || this.tiers.storage.shared
    await this.tiers.put(request.resource, entry, reusable ? body : undefined, miss.version)
  }
}

/** Picks the entry of the request's own variant, fresh or not. */
function select(entries: CacheEntry[], request: CacheRequest, now: number): CacheEntry | undefined {
  const entry = entries.find((candidate) => selects(request, candidate))
  return entry && isKept(entry, request, now) ? entry : undefined
}

/** Picks a fresh entry of another variant that answers the request just as well. */
function selectStandIn(entries: CacheEntry[], request: CacheRequest, now: number): CacheEntry | undefined {
  return entries.find(
    (entry) => standsIn(request, entry) && isKept(entry, request, now) && !forwardReason(entry, request, now),
  )
}

/** Retention is checked again, so that a shorter one in a reloaded config applies at once. */
function isKept(entry: CacheEntry, { policy }: CacheRequest, now: number): boolean {
  // An entry from the future has no known age: the clock has been set back since it was stored.
  if (entry.receivedAt > now + CLOCK_SKEW_MS) return false
  return now < Math.min(entry.keepUntil, entry.receivedAt + Number(policy.retainMs ?? Number.POSITIVE_INFINITY))
}
