import { setTimeout } from 'node:timers/promises'
import type pg from 'pg'
import type { Corrections } from '../../grants/dates.js'
import { checkDeclared } from '../batch.js'
import { Clock, readClock } from '../clock.js'
import { Packer } from '../ledger/packer.js'
import { type SqlStatement, StoreReader } from '../reader.js'
import type { CommitOptions, RecoveryHandler, Rows, Store, StoreOptions, Tx } from '../store.js'
import { StoreUnavailable } from '../store.js'
import type { Key } from '../table.js'
import { ChangeListener } from './change-listener.js'
import { connectionStringOf } from './connection.js'
import { amendThrough, checkConnection, inTransaction, migrate, openPool, PostgresSql } from './database.js'
import { Lease } from './lease.js'
import { Lookups } from './lookups.js'
import { storable } from './statements.js'
import { readTime, saveTime } from './time.js'
import { Writer, type WriterOptions } from './writer.js'

/** How often the node checks on the database and starts its periodic tasks. Eight ticks fit within a second. */
const TICK_MS = 100
/**
 * The ticks since the last answered probe after which the node probes the database again, and after which it pauses
 * its streams. The node may then have missed a revocation, and has a second in all to stop their bytes. Ticks are
 * counted and not time, so that a stall of this process, in which nothing flows either, is not taken for the database's
 * silence.
 */
const PROBE_AT_TICKS = 2
const PAUSE_AT_TICKS = 8
/** The lease is renewed so often that several renewals in a row can fail before it lapses. */
const RENEWALS_PER_LEASE = 5
/** How often the clock is saved. A node whose monotonic clock has stood still lags the others by no more than this. */
const SAVE_CLOCK_MS = 1000
const DROP = `
  DELETE FROM state WHERE key IN (SELECT key FROM state WHERE drop_at < $1 LIMIT 5000 FOR UPDATE SKIP LOCKED)`

interface PostgresOptions extends StoreOptions {
  url: string
  leaseMs: number
}

/**
 * One node's end of a store that many share. The node leases a chain, and settles the chains of nodes that died.
 * On each tick, `reportContact` works out which state the node is in, from its lease and `silentTicks`:
 * - In contact: probes are answered.
 * - Paused, from `PAUSE_AT_TICKS`: open streams are paused, until the database answers.
 * - Cut off, once the lease has lapsed or the silence has lasted as long: open streams are cut. `keepLease` brings the
 *   node back, on another chain if its own was taken.
 */
export class PostgresStore implements Store {
  readonly reader: StoreReader
  /** Commits and leases, listings, and look-ups have separate pools, so that none waits behind another. */
  private readonly pools: Record<'writes' | 'listings' | 'lookups' | 'listener', pg.Pool>
  private readonly sql: PostgresSql
  private readonly clock: Clock
  private readonly lease: Lease
  private readonly writerOptions: WriterOptions
  private readonly writer: Writer
  private readonly lookups: Lookups
  private readonly listener: ChangeListener
  private readonly watchers = new Set<(key: Key) => void>()
  private readonly tasks = new Map<string, { ranAt: number; running?: Promise<void>; failing?: boolean }>()
  private timer: NodeJS.Timeout | undefined
  private recovery: RecoveryHandler | undefined
  /** The ticks since the database last answered a probe. */
  private silentTicks = 0

  private constructor(private readonly options: PostgresOptions) {
    const { url, leaseMs, keychain, log } = options
    const pool = (max: number): pg.Pool => openPool(url, max, leaseMs)
    this.pools = { writes: pool(3), listings: pool(3), lookups: pool(1), listener: pool(1) }
    this.sql = new PostgresSql(url, this.pools.listings)
    this.reader = new StoreReader(this.sql, keychain)
    this.clock = new Clock(log, options.clock)
    this.lease = this.newLease()
    this.lookups = new Lookups(this.pools.lookups, keychain)
    this.listener = new ChangeListener(this.pools.listener, this.clock, keychain, {
      onPublished: (key) => this.onChanged([key], [key]),
      onReconnected: () => this.lookups.forgetAll(),
    })
    const committed = (written: string[], published: string[]): void => this.onChanged(written, published)
    const { reader, clock } = this
    const packer = new Packer(this, log)
    this.writerOptions = { pool: this.pools.writes, reader, clock, packer, keychain, log, committed }
    this.writer = new Writer(this.lease, this.writerOptions)
  }

  static async open(options: PostgresOptions): Promise<PostgresStore> {
    await checkConnection(options.url)
    const { fsync } = await inTransaction(options.url, async (connection) => {
      await migrate(connection)
      return (await connection.query(`SELECT current_setting('fsync') AS fsync`)).rows[0]
    })
    if (fsync === 'off') options.log.warn('PostgreSQL runs with fsync = off, so a power cut can destroy the ledger')
    const store = new PostgresStore(options)
    try {
      await options.keychain.load(store.reader)
      store.clock.resume(await readClock(store.reader))
      await readTime(store.pools.listings, store.clock, options.keychain)
      store.listener.start()
      await store.keepLease()
    } catch (error) {
      await store.close()
      throw error
    }
    store.timer = setInterval(() => store.tick(), TICK_MS).unref()
    return store
  }

  get healthy(): boolean {
    return this.writer.ready && !this.lease.lapsed
  }

  get chain(): number | undefined {
    return this.lease.chain
  }

  get corrections(): Corrections {
    return this.clock.corrections
  }

  connectWith(url: string): void {
    this.sql.url = url
    for (const pool of Object.values(this.pools)) pool.options.connectionString = connectionStringOf(url)
  }

  now(): number {
    return this.clock.now()
  }

  peek<V>(key: Key<V>): V | Promise<V | undefined> {
    // A key's type is the type of what was put under it.
    return (this.listener.isCurrent ? this.lookups.cached(key) : this.lookups.fresh(key)) as V
  }

  async view<R>(keys: readonly Key[], step: (rows: Rows) => R): Promise<R> {
    // A key's type is the type of what was put under it.
    const read = (get: (key: string) => unknown): R =>
      step({ now: this.now(), corrections: this.corrections, get: get as Rows['get'] })
    // A view must see this node's own settles, or a client's next request would find its last one still in flight. So
    // it queues behind any uncommitted step that has one of its keys.
    if (this.writer.touches(keys) && keys.every(storable)) {
      return new Promise((resolve, reject) => {
        const readInStep = (tx: Tx): void => {
          // Steps that follow change these values in place.
          resolve(new Promise((done) => done(read((key) => structuredClone(tx.get(key))))))
        }
        this.writer.transact(keys, readInStep).catch(reject)
      })
    }
    const rows = await this.lookups.read(keys)
    return read((key) => {
      checkDeclared(keys, key)
      return this.options.keychain.read(key, rows.get(key))
    })
  }

  transact<R>(keys: readonly Key[], step: (tx: Tx) => R, options?: CommitOptions): Promise<R> {
    return options?.retryDuringOutage
      ? this.transactWithRetries(keys, step, options)
      : this.writer.transact(keys, step, options)
  }

  amend(statements: SqlStatement[]): Promise<boolean> {
    return amendThrough(this.pools.listings, statements)
  }

  watch(changed: (key: Key) => void): () => void {
    this.watchers.add(changed)
    return () => this.watchers.delete(changed)
  }

  async startRecovery(recovery: RecoveryHandler): Promise<void> {
    await this.writer.settleOrphans(recovery)
    this.recovery = recovery
  }

  async flush(): Promise<void> {
    // A commit that fails has been logged, and leaves nothing to wait for.
    if (this.writer.busy) await this.transact([], () => undefined, { allowOnLowDisk: true }).catch(() => undefined)
  }

  /** Every commit holds a shared lock on its chain's row, from before it reads the key record until it ends. */
  async awaitCommits(): Promise<void> {
    for (const chain of await this.reader.chains()) {
      await this.amend([['SELECT FROM chains WHERE chain = ? FOR UPDATE', [chain]]])
    }
  }

  async close(): Promise<void> {
    clearInterval(this.timer)
    const closing = this.listener.close()
    if (this.healthy) this.saveClock(0)
    await Promise.all([...this.tasks.values()].map(({ running }) => running))
    await this.writer.close().catch((error) => this.options.log.error({ err: error }, 'the lease was not given back'))
    await this.writerOptions.packer.drain()
    await Promise.all([closing, ...Object.values(this.pools).map((pool) => pool.end())])
  }

  /**
   * Retries a step until the database is back. A step that has run is never run again: its commit may have gone
   * through.
   */
  private async transactWithRetries<R>(keys: readonly Key[], step: (tx: Tx) => R, options: CommitOptions): Promise<R> {
    const deadline = performance.now() + this.options.leaseMs
    let hasRun = false
    const run = (tx: Tx): R => {
      hasRun = true
      return step(tx)
    }
    for (;;) {
      try {
        return await this.writer.transact(keys, run, options)
      } catch (error) {
        const isTooLate = this.lease.lapsed || performance.now() > deadline
        if (hasRun || isTooLate || !(error instanceof StoreUnavailable)) throw error
      }
      await setTimeout(TICK_MS)
    }
  }

  private onChanged(written: string[], published: string[]): void {
    for (const key of [...written, ...published]) this.lookups.forget(key)
    for (const key of published) for (const watcher of this.watchers) watcher(key)
  }

  private tick(): void {
    const { recovery, writer } = this
    this.silentTicks++
    if (recovery !== undefined) this.reportContact(recovery)
    if (this.silentTicks >= PROBE_AT_TICKS) this.runTask('reaching the database', 0, () => this.probe())
    const everyMs = this.options.leaseMs / RENEWALS_PER_LEASE
    this.runTask('keeping the lease', this.healthy ? everyMs : 2 * TICK_MS, () => this.keepLease())
    if (recovery === undefined || !this.healthy) return
    this.runTask('recovery', 0, () => writer.settleOrphans(recovery))
    this.saveClock(SAVE_CLOCK_MS)
    // A leap of the store's time makes every lease look lapsed, so live nodes get the time to renew theirs.
    if (performance.now() > this.clock.leaptAt + this.options.leaseMs) {
      this.runTask('taking over a lapsed chain', everyMs, () => this.takeOver(recovery))
    }
    this.runTask('dropping expired rows', 1000, () => this.pools.listings.query(DROP, [this.now()]))
  }

  /**
   * Tells the gate the node's state. A node that can renew its lease but read no rows must not stay paused for ever, so
   * its silence has a limit too.
   */
  private reportContact(recovery: RecoveryHandler): void {
    if (this.lease.lapsed || this.silentTicks * TICK_MS >= this.options.leaseMs) recovery.cutOff()
    else if (this.silentTicks >= PAUSE_AT_TICKS) recovery.pause()
    else recovery.resume().catch((error) => this.options.log.error({ err: error }, 'streams could not be resumed'))
  }

  /** Runs `work` unless it is running or ran less than `everyMs` ago. A failure is logged once, however long it lasts. */
  private runTask(name: string, everyMs: number, work: () => Promise<unknown>): void {
    const task = this.tasks.get(name) ?? { ranAt: -Infinity }
    this.tasks.set(name, task)
    if (task.running !== undefined || performance.now() < task.ranAt + everyMs) return
    task.ranAt = performance.now()
    const onEnd = (failing: boolean, error?: unknown): void => {
      if (failing && !task.failing) this.options.log.error({ err: error }, `${name} failed`)
      Object.assign(task, { failing, running: undefined })
    }
    task.running = work().then(
      () => onEnd(false),
      (error) => onEnd(true, error),
    )
  }

  /**
   * Tries a read on the connection that reads grants. No other answer counts, since a notification only says that a
   * grant has changed, and it takes a read to see a revocation.
   */
  private async probe(): Promise<void> {
    await this.lookups.read([])
    this.silentTicks = 0
  }

  private saveClock(everyMs: number): void {
    this.runTask('saving the clock', everyMs, () => saveTime(this.pools.listings, this.clock, this.options.keychain))
  }

  private newLease(): Lease {
    // A clock that was handed in may leap at will, which says nothing of whether a node is alive.
    const now = this.options.clock === undefined ? (): number => this.now() : Date.now
    return new Lease(this.pools.writes, this.options.leaseMs, now)
  }

  /** Renews the lease, and reopens a writer that has stopped. If the chain was taken, moves to another. */
  private async keepLease(): Promise<void> {
    const wasReady = this.writer.ready
    const renewed = await this.lease.renew()
    if (renewed !== undefined) {
      if (!wasReady) await this.writer.open(renewed)
      return
    }
    this.recovery?.cutOff()
    await this.writer.stop()
    await this.writer.open(await this.lease.takeAny())
  }

  /** Settles the draws of one chain whose lease has lapsed, if there is one, and then frees that chain. */
  private async takeOver(recovery: RecoveryHandler): Promise<void> {
    const lease = this.newLease()
    const chain = await lease.takeLapsed()
    if (chain === undefined) return
    this.options.log.warn({ chain }, 'settling the draws of a node whose lease has lapsed')
    const writer = new Writer(lease, this.writerOptions)
    try {
      await writer.open(chain)
      await writer.settleOrphans(recovery)
    } finally {
      await writer.close()
    }
  }
}
