import type { CachePolicy } from '../../../hosts/host-config.js'
import { answer, notCached } from './answer.js'
import { needsDecoding, readableOffer } from './codings.js'
import { hasDirective } from './directives.js'
import {
  type CacheEntry,
  confirmedHead,
  forbidsArchive,
  hasValidator,
  isStorable,
  makeEntry,
  selects,
  whyForward,
} from './entry.js'
import { type CachedResponse, field, type HeaderMap, type ResponseHead } from './message.js'
import { type CacheRequest, digest, mayShare, normalise, originIn } from './request.js'
import { DiskStorage } from './storage/disk.js'
import type { CacheStorageOptions } from './storage/storage.js'
import { type Retention, TieredCache } from './tiered-cache.js'

export const MAX_BODY_BYTES = 8 * 2 ** 20
/** The nodes that share a cache date its entries by their own clocks, which may differ by this much. */
const CLOCK_SKEW_MS = 5000
const SAFE_METHODS = ['GET', 'HEAD', 'OPTIONS', 'TRACE']

export interface Hit {
  hit: true
  answer: CachedResponse
}

export interface Miss {
  hit: false
  /** What to send to the origin. */
  headers: HeaderMap
  /** The Cache-Status of the forwarded reply. */
  status: string
  /** Set when `headers` carry our validators: a 304 is then for us, and `update` gives the caller's reply. */
  stale: { entry: CacheEntry; body: Buffer } | undefined
  request: CacheRequest
  policy: CachePolicy
  previous: CacheEntry | undefined
  version: number
}

export interface CacheOptions {
  /** Where one node keeps its cache. */
  directory: string
  /** The database where a fleet keeps its cache instead. */
  postgres?: string | undefined
  memoryBytes?: number | undefined
  diskBytes?: number | undefined
  /** A fault of the disk or the database. The request that met it goes on as a miss. */
  onFault(error: unknown): void
  now?: () => number
}

export async function openCache(options: CacheOptions): Promise<Cache> {
  let tiers: TieredCache | undefined
  const shelfOptions: CacheStorageOptions = {
    maxBytes: options.diskBytes ?? 2 ** 30,
    onFault: options.onFault,
    onRemoved: (name) => tiers?.removedElsewhere(name),
  }
  const storage = options.postgres
    ? await (await import('./storage/postgres.js')).PostgresStorage.open(options.postgres, shelfOptions)
    : await DiskStorage.open(options.directory, shelfOptions)
  tiers = new TieredCache(storage, options.memoryBytes ?? 64 * 2 ** 20)
  return new Cache(tiers, options.now ?? Date.now)
}

/** A shared cache by RFC 9111. It never serves a stale reply. */
export class Cache {
  private readonly tiers: TieredCache
  private readonly now: () => number

  constructor(tiers: TieredCache, now: () => number) {
    this.tiers = tiers
    this.now = now
  }

  /**
   * Finds a reply that may be served, or says how to ask the origin. A request that has waited since `joinedAt` for
   * another node's fetch takes whatever the origin has said since then, however short its lifetime.
   */
  async lookup(request: CacheRequest, policy: CachePolicy, joinedAt?: number): Promise<Hit | Miss> {
    if (!request.joinable || policy.retainMs === false) {
      return this.miss(request, policy, SAFE_METHODS.includes(request.method) ? 'bypass' : 'method')
    }
    const entries = this.fromMemory(request, policy) ?? (await this.tiers.read(request.resource)) ?? []
    const now = this.now()
    const entry = select(entries, request, policy, now)
    if (!entry) return this.miss(request, policy, entries.length > 0 ? 'vary-miss' : 'uri-miss')
    const why = whyForward(entry, request, now)
    const arrivedWhileWaiting = joinedAt !== undefined && entry.receivedAt >= joinedAt
    if (why && !arrivedWhileWaiting) {
      const canRevalidate = request.method === 'GET' && hasValidator(entry)
      return canRevalidate ? this.revalidation(entry, request, policy, why) : this.miss(request, policy, why, entry)
    }
    const body = await (needsDecoding(entry.headers, request.headers)
      ? this.tiers.decoded(entry)
      : this.tiers.body(entry))
    if (!body) return this.miss(request, policy, 'miss', entry)
    return { hit: true, answer: answer(entry, body, request, why ? `fwd=${why}; collapsed` : 'hit', now) }
  }

  /** Whether to collect the body, up to `MAX_BODY_BYTES`, for `update`. */
  wants(miss: Miss, head: ResponseHead): boolean {
    return Number(head.headers['content-length'] ?? 0) <= MAX_BODY_BYTES && isStorable(miss.request, head, miss.policy)
  }

  /**
   * Takes in the origin's reply to a miss. Memory changes at once, and the promise resolves when other nodes can see
   * the change. For a 304 to our own validators, it gives the reply to send instead.
   */
  async update(miss: Miss, head: ResponseHead, body?: Buffer): Promise<CachedResponse | undefined> {
    const { request, stale } = miss
    if (stale && head.status === 304) {
      await this.store(miss, confirmedHead(stale.entry, head), stale.body, stale.entry.bodyHash)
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
    return Promise.all([...resources].map((touched) => this.tiers.remove(touched)))
  }

  /** Whether its URL has been dropped since the lookup, on any node. */
  isOutdated({ request, version }: Miss): boolean {
    return this.tiers.wasRemoved(request.resource, version)
  }

  /** What a 304 to our validators gives to a request that joined it. Undefined when it must fetch for itself. */
  async refreshed(miss: Miss, request: CacheRequest, notModified: ResponseHead): Promise<CachedResponse | undefined> {
    if (!miss.stale) return undefined
    const { entry: previous, body: stored } = miss.stale
    const head = confirmedHead(previous, notModified)
    if (request !== miss.request && !mayShare(miss.request, request, head)) return undefined
    const now = this.now()
    const entry = makeEntry({ request, head, bodyHash: previous.bodyHash, previous, policy: miss.policy }, now)
    const body = needsDecoding(entry.headers, request.headers) ? await this.tiers.decoded(entry, stored) : stored
    return body && answer(entry, body, request, 'fwd=stale; fwd-status=304', now)
  }

  retain(retention: Retention): Promise<void> {
    return this.tiers.retain(retention)
  }

  close(): Promise<void> {
    return this.tiers.close()
  }

  /** The entries in memory, unless the storage may know better: a fleet's does, if none in memory can be served. */
  private fromMemory(request: CacheRequest, policy: CachePolicy): CacheEntry[] | undefined {
    const entries = this.tiers.inMemory(request.resource)
    if (entries === undefined || !this.tiers.shared) return entries
    const now = this.now()
    const entry = select(entries, request, policy, now)
    return entry && !whyForward(entry, request, now) ? entries : undefined
  }

  /** Asks conditionally only with the body in hand, in this caller's coding too, so that a 304 can always be answered. */
  private async revalidation(
    entry: CacheEntry,
    request: CacheRequest,
    policy: CachePolicy,
    why: string,
  ): Promise<Hit | Miss> {
    const miss = this.miss(request, policy, why, entry)
    const body = await this.tiers.body(entry)
    if (miss.hit || !body) return miss
    if (needsDecoding(entry.headers, request.headers) && !(await this.tiers.decoded(entry, body))) return miss
    const { 'if-none-match': _etags, 'if-modified-since': _date, ...headers } = miss.headers
    if (entry.headers.etag) headers['if-none-match'] = entry.headers.etag
    if (entry.headers['last-modified']) headers['if-modified-since'] = entry.headers['last-modified']
    return { ...miss, headers, stale: { entry, body } }
  }

  private miss(request: CacheRequest, policy: CachePolicy, why: string, previous?: CacheEntry): Hit | Miss {
    let { headers } = request
    const onlyIfCached = hasDirective(field(headers, 'cache-control'), 'only-if-cached')
    if (onlyIfCached && SAFE_METHODS.includes(request.method)) return { hit: true, answer: notCached() }
    if (headers['accept-encoding'] !== undefined) headers = { ...headers, 'accept-encoding': readableOffer(headers) }
    const { version } = this.tiers
    return { hit: false, headers, status: `metegate; fwd=${why}`, stale: undefined, request, policy, previous, version }
  }

  private async store(miss: Miss, head: ResponseHead, body: Buffer | undefined, knownHash?: string): Promise<void> {
    const { request, previous, policy } = miss
    if (!body || body.length > MAX_BODY_BYTES || !isStorable(request, head, policy) || forbidsArchive(head, body)) {
      // The origin has replaced what we hold with something that we may not keep. A passing error replaces nothing.
      const replaced = head.status !== 304 && head.status !== 429 && head.status < 500
      if (previous && replaced) await this.tiers.remove(request.resource, previous)
      return
    }
    const entry = makeEntry({ request, head, bodyHash: knownHash ?? digest(body), previous, policy }, this.now())
    const reusable = entry.lifetimeMs > 0 || hasValidator(entry) || this.tiers.shared
    await this.tiers.keep(request.resource, entry, reusable ? body : undefined, miss.version)
  }
}

/** `retain` is read again here, so that a shorter one in a reloaded config binds what is already stored. */
function select(
  entries: CacheEntry[],
  request: CacheRequest,
  policy: CachePolicy,
  now: number,
): CacheEntry | undefined {
  const retainMs = policy.retainMs ?? Number.POSITIVE_INFINITY
  const entry = entries.find((one) => selects(request, one))
  // An entry from the future has no known age: the clock has been set back since it was stored.
  if (entry === undefined || entry.receivedAt > now + CLOCK_SKEW_MS) return undefined
  return now < Math.min(entry.keepUntil, entry.receivedAt + Number(retainMs)) ? entry : undefined
}
