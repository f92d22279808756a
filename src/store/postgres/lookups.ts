import { setImmediate } from 'node:timers/promises'
import { LRUCache } from 'lru-cache'
import { SingleFlight } from '../../async/single-flight.js'
import type { Keychain } from '../keys/keychain.js'
import { type Connection, readFailure } from './database.js'
import { readRows, storable } from './statements.js'

/** The size of the cache, in characters of JSON. It and the overhead of a row are round guesses. */
const MAX_WEIGHT = 64_000_000
const ROW_OVERHEAD = 200

/** Reads rows without locks. Reads that are asked for together share a query. */
export class Lookups {
  private readonly cache = new LRUCache<string, { value: unknown }>({ maxSize: MAX_WEIGHT })
  /** Reads for the cache that are under way. One that is forgotten meanwhile may be out of date, and is not kept. */
  private readonly filling = new SingleFlight<unknown, string>()
  /** The keys that the next query will read, and its result. */
  private gathering: { keys: Set<string>; rows: Promise<Map<string, string>> } | undefined
  /** The query under way. Only one runs at a time. */
  private reading: Promise<unknown> | undefined

  constructor(
    private readonly database: Connection,
    private readonly keychain: Keychain,
  ) {}

  /** Reads the stored text of each row that exists, by its key, in a query that starts after this call. */
  read(keys: readonly string[]): Promise<Map<string, string>> {
    this.gathering ??= { keys: new Set(), rows: this.readGathered() }
    for (const key of keys) this.gathering.keys.add(key)
    return this.gathering.rows
  }

  async fresh(key: string): Promise<unknown> {
    return this.keychain.read(key, (await this.read([key])).get(key))
  }

  /**
   * A row's value from the cache, or a promise of it. Absence is never cached: another node may be about to write the
   * row.
   */
  cached(key: string): unknown {
    const hit = this.cache.get(key)
    if (hit !== undefined) return hit.value
    // Were each miss to start its own read, a key in steady use would always have a later one, and never be kept.
    return this.filling.run((isCurrent) => this.fill(key, isCurrent), key)
  }

  forget(key: string): void {
    this.cache.delete(key)
    this.filling.forget(key)
  }

  forgetAll(): void {
    this.cache.clear()
    this.filling.forgetAll()
  }

  private async fill(key: string, isCurrent: () => boolean): Promise<unknown> {
    const json = (await this.read([key])).get(key)
    const value = this.keychain.read(key, json)
    const size = (json?.length ?? 0) + ROW_OVERHEAD
    if (isCurrent() && value !== undefined) this.cache.set(key, { value }, { size })
    return value
  }

  private async readGathered(): Promise<Map<string, string>> {
    await this.reading
    await setImmediate()
    const keys = [...(this.gathering?.keys ?? [])].filter(storable)
    this.gathering = undefined
    // A pooled connection may have died unnoticed, and reading twice does no harm.
    const rows = readRows(this.database, keys).catch(() => readRows(this.database, keys))
    // The next read only waits for this one. The failure goes to those who asked for it.
    this.reading = rows.catch(() => undefined)
    return rows.catch((error) => Promise.reject(readFailure(error)))
  }
}
