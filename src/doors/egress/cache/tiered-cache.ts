import querystring from 'node:querystring'
import { LRUCache } from 'lru-cache'
import { SerialQueue } from '../../../async/serial-queue.js'
import { SingleFlight } from '../../../async/single-flight.js'
import { type HeaderList, headerIn, headerPairs } from '../../../http/headers.js'
import { SMALL_BYTES } from '../../../http/reply-memory.js'
import { decodeWhole, MAX_DECODED_BYTES } from './codings.js'
import type { CacheEntry } from './entry.js'
import { RemovalLog } from './removal-log.js'
import { digest, originIn, storedValue } from './request.js'
import { type CacheStorage, footprint, type StorageItem } from './storage/storage.js'

/** The most variants of one resource that are kept. The value is a round guess. */
const MAX_VARIANTS = 8
/** Bounds the writes that wait for the storage. It leaves room for a few of the largest bodies that are cached. */
const MAX_QUEUED_BYTES = 32 * 2 ** 20
/** How many names one call to the storage removes when the retention is shortened. */
const REMOVAL_BATCH_NAMES = 1000
/** The storage dates its items by its own clock, so their ages are trusted only to within this. */
const CLOCK_SLACK_MS = 1000

/** Gives the longest time, in milliseconds, for which an origin's responses may be kept. */
export type Retention = (origin: string) => number

/** A read of one resource's entries from the storage, and the read that will follow it. */
interface PendingRead {
  current: Promise<CacheEntry[]>
  next?: Promise<CacheEntry[]>
}

/**
 * Holds the cache's contents, in memory in front of a `CacheStorage`. Each resource has a list of entries, one for each
 * variant. Bodies are kept apart, by their hash, so that equal ones are stored once. A list or a body may be in memory,
 * in the storage, in both or in neither, since each tier evicts by itself. Concurrent reads of the storage are shared,
 * and `removals` stops a read or a write that a removal has overtaken from restoring what was removed.
 */
export class TieredCache {
  readonly removals = new RemovalLog()
  private readonly entries: LRUCache<string, CacheEntry[]>
  /** The bodies by hash, and also decoded copies for clients that do not accept their coding. */
  private readonly bodies: LRUCache<string, Buffer>
  /** The key in `entries` for each name in a shared storage, since other nodes announce a removal by that name. */
  private readonly resources = new Map<string, string>()
  private readonly pendingReads = new Map<string, PendingRead>()
  private readonly bodyLoads = new SingleFlight<Buffer | undefined, string>()
  /** Large bodies are decoded one at a time, since they are not counted anywhere until their size is known. */
  private readonly largeDecodes = new SerialQueue()
  private retention: Retention = () => Infinity
  private queuedBytes = 0

  constructor(
    readonly storage: CacheStorage,
    memoryBytes: number,
  ) {
    this.entries = new LRUCache({
      maxSize: Math.ceil(memoryBytes / 4),
      noDisposeOnSet: true,
      dispose: (_entries, resource) => storage.shared && this.resources.delete(entriesName(resource)),
    })
    this.bodies = new LRUCache({
      maxSize: Math.ceil((memoryBytes * 3) / 4),
      sizeCalculation: (body) => body.buffer.byteLength + 256,
    })
  }

  inMemory(resource: string): CacheEntry[] | undefined {
    return this.entries.get(resource)
  }

  /**
   * Reads a resource's entries from the storage. In a fleet, a read under way may miss what another node has just
   * written, so those who come during one share the next.
   */
  read(resource: string): Promise<CacheEntry[]> | undefined {
    const pending = this.pendingReads.get(resource)
    if (pending) {
      if (!this.storage.shared) return pending.current
      pending.next ??= pending.current.then(() => this.read(resource) ?? [])
      return pending.next
    }
    const { version } = this.removals
    const current = this.storage.get(entriesName(resource))?.then((bytes) => {
      this.pendingReads.delete(resource)
      const stored = this.wasRemoved(resource, version) ? [] : parseEntries(bytes)
      return this.merge(resource, stored)
    })
    if (current) this.pendingReads.set(resource, { current })
    return current
  }

  /** The entry's body, or undefined if it has been evicted. */
  async body(entry: CacheEntry): Promise<Buffer | undefined> {
    return this.bodies.get(entry.bodyHash) ?? this.load(entry.bodyHash, () => this.readBody(entry))
  }

  /** The body with its content coding undone. Undefined when it is gone or cannot be decoded. */
  async decoded(entry: CacheEntry, encoded?: Buffer): Promise<Buffer | undefined> {
    const key = `${entry.bodyHash} ${headerIn(entry.headers, 'content-encoding')}`
    return this.bodies.get(key) ?? this.load(key, () => this.decode(entry, encoded))
  }

  /**
   * Adds an entry, unless its resource was removed after `version`. Without a body the entry stays in this node's
   * memory, where it only informs the next adaptive lifetime.
   */
  async put(resource: string, entry: CacheEntry, body: Buffer | undefined, version: number): Promise<void> {
    if (this.wasRemoved(resource, version) || this.pastRetention(entry)) return
    const entries = this.merge(resource, [entry])
    if (!body) return
    this.keepInMemory(entry.bodyHash, body)
    const keepUntil = Math.max(entry.keepUntil, ...entries.map((variant) => variant.keepUntil))
    const written = this.write([
      { name: bodyName(entry), bytes: body, keepUntil: entry.keepUntil, immutable: true },
      { name: entriesName(resource), bytes: serialiseEntries(entries), keepUntil, immutable: false },
    ])
    // Only other nodes need the write to have finished. A single node has the entry in memory.
    if (this.storage.shared) await written
    // A removal, or a shorter retention, may have overtaken the write.
    if (this.pastRetention(entry)) await this.remove(resource, entry)
    else if (this.wasRemoved(resource, version)) await this.storage.remove([entriesName(resource)])
  }

  /** Drops a resource on every node, and the body of this entry if one is given. */
  remove(resource: string, entry?: CacheEntry): Promise<void> {
    const name = entriesName(resource)
    this.removals.add(name)
    this.entries.delete(resource)
    return this.storage.remove(entry === undefined ? [name] : [name, bodyName(entry)])
  }

  async share(key: string, origin: string, wantedMs: number, bytes: () => Buffer): Promise<void> {
    const keepMs = Math.min(wantedMs, this.retention(origin))
    if (!this.storage.shared || keepMs === 0) return
    await this.write([
      { name: storedName(key, origin), bytes: bytes(), keepUntil: Date.now() + keepMs, immutable: false },
    ])
  }

  readShared(key: string, origin: string): Promise<Buffer | undefined> | undefined {
    return this.storage.shared ? this.storage.get(storedName(key, origin)) : undefined
  }

  /** Deletes whatever was stored for longer than `retention` allows, and applies that limit from now on. */
  async retain(retention: Retention): Promise<void> {
    this.retention = retention
    for (const [resource, entries] of [...this.entries]) {
      if (entries.some((entry) => this.pastRetention(entry))) this.entries.delete(resource)
    }
    const pastRetention = (await this.storage.list()).filter(({ name, keptForMs }) => {
      const longestMs = retention(originOfName(name))
      return longestMs === 0 || keptForMs > longestMs + CLOCK_SLACK_MS
    })
    const names = pastRetention.map(({ name }) => name)
    while (names.length > 0) await this.storage.remove(names.splice(-REMOVAL_BATCH_NAMES))
  }

  wasRemoved(resource: string, since: number): boolean {
    // Comparing the versions first spares most requests the hash of the name.
    return this.removals.version > since && this.removals.mayHaveRemoved(entriesName(resource), since)
  }

  /** Handles another node's removal of a name. Undefined means that any name may have been removed. */
  removedElsewhere(name: string | undefined): void {
    this.removals.add(name)
    if (name === undefined) this.entries.clear()
    else this.entries.delete(this.resources.get(name) ?? '')
  }

  /** Writes items to the storage, unless it has fallen too far behind. They are only copies, so they may be dropped. */
  private async write(items: StorageItem[]): Promise<void> {
    const bytes = items.reduce((sum, item) => sum + footprint(item.bytes.length), 0)
    if (this.queuedBytes + bytes > MAX_QUEUED_BYTES) return
    this.queuedBytes += bytes
    await this.storage.put(items)
    this.queuedBytes -= bytes
  }

  private pastRetention({ origin, keepUntil, receivedAt }: CacheEntry): boolean {
    return keepUntil - receivedAt > this.retention(origin)
  }

  /** Adds entries to those in memory, and returns the newest of each variant, newest first. */
  private merge(resource: string, added: CacheEntry[]): CacheEntry[] {
    const held = this.entries.get(resource) ?? []
    if (added.length === 0) return held
    const entries = [...added, ...held]
      .sort((a, b) => b.receivedAt - a.receivedAt)
      .filter((entry, at, all) => at === all.findIndex((other) => isSameVariant(entry, other)))
      .slice(0, MAX_VARIANTS)
    this.entries.set(resource, entries, { size: 2 * (resource.length + JSON.stringify(entries).length) })
    if (this.storage.shared && this.entries.has(resource)) this.resources.set(entriesName(resource), resource)
    return entries
  }

  private load(key: string, produce: () => Promise<Buffer | undefined>): Promise<Buffer | undefined> {
    return this.bodyLoads.run(async () => {
      const body = await produce()
      if (body) this.keepInMemory(key, body)
      return body
    }, key)
  }

  private keepInMemory(key: string, body: Buffer): void {
    if (this.bodies.get(key)) return
    // A slice would keep alive the whole pool or socket buffer that it was cut from.
    const isSlice = body.length < body.buffer.byteLength
    this.bodies.set(key, isSlice ? Buffer.from(new Uint8Array(body).buffer) : body)
  }

  private async readBody(entry: CacheEntry): Promise<Buffer | undefined> {
    const body = await this.storage.get(bodyName(entry))
    if (!body || digest(body) === entry.bodyHash) return body
    // The storage is not synced, so a crash can leave part of a file.
    await this.storage.remove([bodyName(entry)])
    return undefined
  }

  private async decode(
    entry: CacheEntry,
    given: Buffer | undefined,
    maxBytes = SMALL_BYTES,
  ): Promise<Buffer | undefined> {
    const encoded = given ?? (await this.body(entry))
    // A body that the origin encoded wrongly, or that unpacks past the larger limit, has no decoded form.
    return (
      encoded &&
      decodeWhole(entry.headers, encoded, maxBytes).catch(() =>
        maxBytes === SMALL_BYTES
          ? this.largeDecodes.run(() => this.decode(entry, given, MAX_DECODED_BYTES))
          : undefined,
      )
    )
  }
}

/** Every stored name ends with its origin, so that `retain` can apply that origin's retention. */
function storedName(key: string, origin: string): string {
  return `${key}@${encodeURIComponent(origin)}`
}

/** The stored name of a resource's entries. The URL is hashed, since it may hold a secret. */
function entriesName(resource: string): string {
  return storedName(`entries-${digest(resource)}`, originIn(resource))
}

function bodyName({ bodyHash, origin }: CacheEntry): string {
  return storedName(`body-${bodyHash}`, origin)
}

function originOfName(name: string): string {
  return querystring.unescape(name.slice(name.indexOf('@') + 1))
}

function isSameVariant(a: CacheEntry, b: CacheEntry): boolean {
  return a.variant === b.variant && a.varyValues === b.varyValues
}

/** An entry as it is stored. Its headers are by name, which is the format that every release reads. */
type StoredCacheEntry = Omit<CacheEntry, 'headers'> & { headers: Record<string, string | string[]> }

function serialiseEntries(entries: CacheEntry[]): Buffer {
  const stored = entries.map((entry) => {
    const byName = headerPairs(entry.headers).map(([name]) => [name, storedValue(entry.headers, name)])
    return { ...entry, headers: Object.fromEntries(byName) }
  })
  return Buffer.from(JSON.stringify(stored))
}

function parseEntries(bytes: Buffer | undefined): CacheEntry[] {
  try {
    const stored: StoredCacheEntry[] = bytes ? JSON.parse(bytes.toString()) : []
    return stored.map((entry) => {
      const headers: HeaderList = []
      for (const [name, lines] of Object.entries(entry.headers)) {
        for (const line of [lines].flat()) headers.push(name, line)
      }
      return { ...entry, headers }
    })
  } catch {
    // The cache is not synced to disk, so a crash can leave half a file. That is a miss.
    return []
  }
}
