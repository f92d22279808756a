import { randomUUID } from 'node:crypto'
import type pg from 'pg'
import { openPool } from '../../../../store/postgres/database.js'
import { type CacheStorage, type CacheStorageOptions, footprint, type ListedItem, type StorageItem } from './storage.js'

/** The size of the pool, of which one connection listens for removals. These three values are round guesses. */
const CONNECTIONS = 5
const TIMEOUT_MS = 5000
const UPKEEP_EVERY_MS = 5000
const CHANNEL = 'metegate_cache'

/** The table is unlogged, so no page is synced, replicated or archived with the write-ahead log. A crash empties it. */
const CREATE = `
  SELECT pg_advisory_xact_lock(hashtext('metegate cache'));
  CREATE UNLOGGED TABLE IF NOT EXISTS cache_items (
    name text PRIMARY KEY,
    bytes bytea NOT NULL,
    footprint integer NOT NULL,
    keep_until timestamptz NOT NULL,
    written_at timestamptz NOT NULL DEFAULT now()
  )`
const GET = 'SELECT bytes FROM cache_items WHERE name = $1 AND keep_until > now()'
const PUT = `
  INSERT INTO cache_items AS item (name, bytes, footprint, keep_until) VALUES ($1, $2, $3, $4)
  ON CONFLICT (name) DO UPDATE SET
    bytes = CASE WHEN $5 THEN item.bytes ELSE excluded.bytes END,
    keep_until = CASE WHEN $5 THEN greatest(item.keep_until, excluded.keep_until) ELSE excluded.keep_until END,
    footprint = excluded.footprint,
    written_at = now()`
const REMOVE = `
  WITH gone AS (DELETE FROM cache_items WHERE name = ANY($1))
  SELECT pg_notify('${CHANNEL}', $2 || ' ' || name) FROM unnest($1::text[]) AS name`
const LIST = `SELECT name, extract(epoch FROM keep_until - written_at)::float8 * 1000 AS "keptForMs" FROM cache_items`
/** Deletes the expired items, and the oldest of the others until the rest fit in `$1` bytes. */
const TRIM = `
  DELETE FROM cache_items WHERE name IN (
    SELECT name FROM (
      SELECT name, keep_until, sum(footprint) OVER (ORDER BY written_at DESC, name) AS total FROM cache_items
    ) AS newest_first WHERE total > $1 OR keep_until <= now()
  )`

/** A fleet's cache storage, in one table. It has connections of its own, so that a large body never delays a draw. */
export class PostgresStorage implements CacheStorage {
  readonly shared = true
  private readonly node = randomUUID()
  private readonly pool: pg.Pool
  /** The connection that receives other nodes' removals. If it is lost, the next upkeep replaces it. */
  private listener: pg.PoolClient | undefined
  private timer: NodeJS.Timeout | undefined
  private upkeep: Promise<void> | undefined
  private bytesSinceTrim = 0

  private constructor(
    url: string,
    private readonly options: CacheStorageOptions,
  ) {
    this.pool = openPool(url, CONNECTIONS, TIMEOUT_MS)
  }

  static async open(url: string, options: CacheStorageOptions): Promise<PostgresStorage> {
    const storage = new PostgresStorage(url, options)
    try {
      await storage.pool.query(CREATE)
      await storage.listen()
    } catch (error) {
      await storage.close()
      throw error
    }
    storage.timer = setInterval(() => storage.startUpkeep(), UPKEEP_EVERY_MS).unref()
    return storage
  }

  async get(name: string): Promise<Buffer | undefined> {
    const rows = await this.query<{ bytes: Buffer }>(GET, [name])
    return rows[0]?.bytes
  }

  async put(items: StorageItem[]): Promise<void> {
    for (const { name, bytes, keepUntil, immutable } of items) {
      await this.query(PUT, [name, bytes, footprint(bytes.length), new Date(keepUntil), immutable])
      this.bytesSinceTrim += footprint(bytes.length)
    }
    if (this.bytesSinceTrim > this.options.maxBytes / 16) this.startUpkeep()
  }

  async remove(names: string[]): Promise<void> {
    await this.query(REMOVE, [names, this.node])
  }

  list(): Promise<ListedItem[]> {
    return this.query<ListedItem>(LIST, [])
  }

  async close(): Promise<void> {
    clearInterval(this.timer)
    await this.upkeep
    this.dropListener()
    await this.pool.end()
  }

  private async query<Row>(text: string, values: unknown[]): Promise<Row[]> {
    try {
      return (await this.pool.query(text, values)).rows
    } catch (error) {
      if (!this.pool.ending) this.options.onFault(error)
      return []
    }
  }

  /** Trims the table, and replaces a lost listener. Only one upkeep runs at a time. */
  private startUpkeep(): void {
    if (this.upkeep || this.pool.ending) return
    this.bytesSinceTrim = 0
    const listening = this.listener ? undefined : this.listen().catch(this.options.onFault)
    this.upkeep = Promise.all([listening, this.query(TRIM, [this.options.maxBytes])]).then(() => {
      this.upkeep = undefined
    })
  }

  private async listen(): Promise<void> {
    const listener = await this.pool.connect()
    this.listener = listener
    const onLost = (error: unknown): void => {
      if (this.listener !== listener) return
      this.dropListener()
      this.options.onFault(error)
    }
    listener.on('error', onLost)
    listener.on('notification', ({ payload = '' }) => {
      const [node, name] = payload.split(' ')
      if (node !== this.node) this.options.onRemoved(name)
    })
    // Removals that were announced while no connection listened have been missed.
    await listener.query(`LISTEN ${CHANNEL}`).then(() => this.options.onRemoved(undefined), onLost)
  }

  private dropListener(): void {
    this.listener?.release(true)
    this.listener = undefined
  }
}
