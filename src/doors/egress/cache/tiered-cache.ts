import querystring from 'node:querystring'
import { LRUCache } from 'lru-cache'
import { SingleFlight } from '../../../async/single-flight.js'
import { decodeWhole } from './codings.js'
import type { CacheEntry } from './entry.js'
import { digest, originIn } from './request.js'
import type { CacheStorage } from './storage/storage.js'

const MAX_VARIANTS = 8
const MAX_REMEMBERED_REMOVALS = 4096
const REMOVALS_AT_A_TIME = 1000
/** A shelf dates its items by a clock of its own. */
const CLOCK_SLACK_MS = 1000

/** The longest that an origin's replies may be kept. */
export type Retention = (origin: string) => number

interface PendingRead {
  current: Promise<CacheEntry[]>
  next?: Promise<CacheEntry[]>
}

/** What the cache holds: entries by resource and bodies by content hash, in memory in front of a shelf. */
export class TieredCache {
  private readonly storage: CacheStorage
  private readonly entries: LRUCache<string, CacheEntry[]>
  /** Also holds decoded copies, for callers that accept no coding. */
  private readonly bodies: LRUCache<string, Buffer>
  /** The key in `#entries` for each name on a shared shelf, by which other nodes announce a removal. */
  private readonly resources = new Map<string, string>()
  /** The `version` at which a name was last removed, so that an answer that was then under way is not kept. */
  private readonly removedAt = new LRUCache<string, number>({
    max: MAX_REMEMBERED_REMOVALS,
    noDisposeOnSet: true,
    dispose: (version) => {
      this.forgottenAt = Math.max(this.forgottenAt, version)
    },
  })
  /** Up to this `version`, any name may have been removed. */
  private forgottenAt = 0
  private readonly readings = new Map<string, PendingRead>()
  private readonly bodyLoads = new SingleFlight<Buffer | undefined, string>()
  private currentVersion = 0
  private retention: Retention = () => Infinity

  constructor(storage: CacheStorage, memoryBytes: number) {
    this.storage = storage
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

  /** Counts removals. Take it before asking the origin, and hand it to `keep`. */
  get version(): number {
    return this.currentVersion
  }

  get shared(): boolean {
    return this.storage.shared
  }

  inMemory(resource: string): CacheEntry[] | undefined {
    return this.entries.get(resource)
  }

  /** The entries on the shelf now. In a fleet, callers that come during a read share the next, which sees more. */
  read(resource: string): Promise<CacheEntry[]> | undefined {
    const reading = this.readings.get(resource)
    if (reading) {
      if (!this.shared) return reading.current
      reading.next ??= reading.current.then(() => this.read(resource) ?? [])
      return reading.next
    }
    const version = this.currentVersion
    const current = this.storage.get(entriesName(resource))?.then((bytes) => {
      this.readings.delete(resource)
      const shelved = this.wasRemoved(resource, version) ? [] : parseEntries(bytes)
      return this.merge(resource, shelved)
    })
    if (current) this.readings.set(resource, { current })
    return current
  }

  /** Undefined when it is gone. */
  async body(entry: CacheEntry): Promise<Buffer | undefined> {
    return this.bodies.get(entry.bodyHash) ?? this.load(entry.bodyHash, () => this.readBody(entry))
  }

  /** The body with its content coding undone. Undefined when it is gone or cannot be decoded. */
  async decoded(entry: CacheEntry, coded?: Buffer): Promise<Buffer | undefined> {
    const key = `${entry.bodyHash} ${entry.headers['content-encoding']}`
    return this.bodies.get(key) ?? this.load(key, () => this.decode(entry, coded))
  }

  /** Without a body, the entry is only this node's note of what it saw. */
  async keep(resource: string, entry: CacheEntry, body: Buffer | undefined, version: number): Promise<void> {
    if (this.wasRemoved(resource, version) || this.pastRetention(entry)) return
    const entries = this.merge(resource, [entry])
    if (!body) return
    this.holdBody(entry.bodyHash, body)
    const keepUntil = Math.max(entry.keepUntil, ...entries.map((one) => one.keepUntil))
    await this.storage.put([
      { name: bodyName(entry), bytes: body, keepUntil: entry.keepUntil, immutable: true },
      { name: entriesName(resource), bytes: Buffer.from(JSON.stringify(entries)), keepUntil, immutable: false },
    ])
    // A removal, or a shorter retention, may have overtaken the write.
    if (this.pastRetention(entry)) await this.remove(resource, entry)
    else if (this.wasRemoved(resource, version)) await this.storage.remove([entriesName(resource)])
  }

  /** Drops a resource on every node, and the body of this entry if one is given. */
  remove(resource: string, entry?: CacheEntry): Promise<void> {
    const name = entriesName(resource)
    this.removedAt.set(name, ++this.currentVersion)
    this.entries.delete(resource)
    return this.storage.remove(entry === undefined ? [name] : [name, bodyName(entry)])
  }

  /** Deletes whatever was stored for longer than `retention` allows, and keeps nothing like it from now on. */
  async retain(retention: Retention): Promise<void> {
    this.retention = retention
    for (const [resource, entries] of [...this.entries]) {
      if (entries.some((entry) => this.pastRetention(entry))) this.entries.delete(resource)
    }
    const overstaying = (await this.storage.list()).filter(({ name, keptForMs }) => {
      const longestMs = retention(originOfName(name))
      return longestMs === 0 || keptForMs > longestMs + CLOCK_SLACK_MS
    })
    const names = overstaying.map(({ name }) => name)
    while (names.length > 0) await this.storage.remove(names.splice(-REMOVALS_AT_A_TIME))
  }

  wasRemoved(resource: string, since: number): boolean {
    return (
      this.currentVersion > since && Math.max(this.removedAt.get(entriesName(resource)) ?? 0, this.forgottenAt) > since
    )
  }

  removedElsewhere(name: string | undefined): void {
    if (name === undefined) {
      this.forgottenAt = ++this.currentVersion
      this.entries.clear()
      return
    }
    this.removedAt.set(name, ++this.currentVersion)
    this.entries.delete(this.resources.get(name) ?? '')
  }

  close(): Promise<void> {
    return this.storage.close()
  }

  private pastRetention({ origin, keepUntil, receivedAt }: CacheEntry): boolean {
    return keepUntil - receivedAt > this.retention(origin)
  }

  /** Adds entries to those in memory: the newest of each variant, newest first. */
  private merge(resource: string, added: CacheEntry[]): CacheEntry[] {
    const held = this.entries.get(resource) ?? []
    if (added.length === 0) return held
    const entries = [...added, ...held]
      .sort((a, b) => b.receivedAt - a.receivedAt)
      .filter((entry, at, all) => at === all.findIndex((other) => isSameVariant(entry, other)))
      .slice(0, MAX_VARIANTS)
    this.entries.set(resource, entries, { size: 2 * (resource.length + JSON.stringify(entries).length) })
    if (this.shared && this.entries.has(resource)) this.resources.set(entriesName(resource), resource)
    return entries
  }

  private load(key: string, produce: () => Promise<Buffer | undefined>): Promise<Buffer | undefined> {
    return this.bodyLoads.run(async () => {
      const body = await produce()
      if (body) this.holdBody(key, body)
      return body
    }, key)
  }

  private holdBody(key: string, body: Buffer): void {
    if (this.bodies.get(key)) return
    // A slice would keep alive the whole pool or socket buffer that it was cut from.
    const isSlice = body.length < body.buffer.byteLength
    this.bodies.set(key, isSlice ? Buffer.from(new Uint8Array(body).buffer) : body)
  }

  private async readBody(entry: CacheEntry): Promise<Buffer | undefined> {
    const body = await this.storage.get(bodyName(entry))
    if (!body || digest(body) === entry.bodyHash) return body
    // The shelf is not synced, so a crash can leave part of a file.
    await this.storage.remove([bodyName(entry)])
    return undefined
  }

  private async decode(entry: CacheEntry, inHand: Buffer | undefined): Promise<Buffer | undefined> {
    const coded = inHand ?? (await this.body(entry))
    // A body that the origin encoded wrongly, or that unpacks past the limit, has no decoded form.
    return coded && decodeWhole(entry.headers, coded).catch(() => undefined)
  }
}

/** Hashed, since a URL may hold a secret. Every name ends with the origin, by whose retention it is kept. */
function entriesName(resource: string): string {
  return `entries-${digest(resource)}@${encodeURIComponent(originIn(resource))}`
}

function bodyName({ bodyHash, origin }: CacheEntry): string {
  return `body-${bodyHash}@${encodeURIComponent(origin)}`
}

function originOfName(name: string): string {
  return querystring.unescape(name.slice(name.indexOf('@') + 1))
}

function isSameVariant(a: CacheEntry, b: CacheEntry): boolean {
  return a.variant === b.variant && a.varyValues === b.varyValues
}

function parseEntries(bytes: Buffer | undefined): CacheEntry[] {
  try {
    return bytes ? JSON.parse(bytes.toString()) : []
  } catch {
    // The cache is not synced to disk, so a crash can leave half a file. That is a miss.
    return []
  }
}
