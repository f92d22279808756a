import { once } from 'node:events'
import { Worker } from 'node:worker_threads'
import type { Logger } from 'pino'
import type { Corrections } from '../../grants/dates.js'
import { Batch } from '../batch.js'
import { CLOCK, Clock, readClock, type SavedClock } from '../clock.js'
import { logOnce } from '../faults.js'
import { Journal } from '../ledger/journal.js'
import { StoreReader } from '../reader.js'
import {
  type CommitOptions,
  type Key,
  type RecoveryHandler,
  type Rows,
  type Store,
  StoreLost,
  StoreUnavailable,
  type Tx,
} from '../store.js'
import { RowCache } from './cache.js'
import { databasePath, lockStore, openForWriting, SqliteSql } from './database.js'
import { MeterLog } from './meter-log.js'
import { OpenFiles } from './open-files.js'
import type { WriterCommand, WriterResult } from './writer.js'

const CHAIN = 1
const LAZY_MS = 10
const BUSY_ENTRIES = 8
const GATHER_TURNS = 8
const GATHER_MS = 8
const UPKEEP_MS = 1000
/** An idle gateway must also notice within a second that its files are gone. */
const FILE_CHECK_MS = 250
/** Saving the clock costs an idle gateway a sync. A crash, with the wall clock then set back, can lose this much time. */
const SAVE_CLOCK_MS = 10_000

export interface SqliteOptions {
  stateDir: string
  ledgerKey: Buffer
  /** In place of the machine's. */
  clock?: () => number
  log: Logger
}

/** A batch, and the promise that its steps wait on. */
interface PendingCommit {
  batch: Batch
  durable: Promise<void>
  resolve(): void
  reject(error: Error): void
}

/**
 * Steps run at once, on cached rows, and gather in a batch while the one before is being synced. So a step may read
 * what an earlier batch has not yet made durable, which is why a failed commit fails all that came after it.
 */
export class SqliteStore implements Store {
  readonly reader: StoreReader
  private readonly sql: SqliteSql
  private readonly writer: Worker
  private readonly clock: Clock
  private readonly watchers = new Set<(key: Key) => void>()
  private readonly upkeep: NodeJS.Timeout
  private readonly files: OpenFiles
  private readonly fileCheck: NodeJS.Timeout
  /** Set for good once a file has been deleted or replaced. */
  private lost: StoreLost | undefined
  private readonly lazyTimer = setTimeout(() => this.commit(), LAZY_MS)
  private cache = this.newCache()
  private backlog: MeterLog
  /** Whether no commit has had rows since the last upkeep. */
  private idle = true
  /** Undefined from a failure until the chain has been read again. */
  private journal: Journal | undefined
  private gathering: PendingCommit | undefined
  private syncing: PendingCommit | undefined
  private urgent = false
  private busy = false
  private recovery: RecoveryHandler | undefined
  private needsRecovery = false
  private recovering: Promise<void> | undefined
  private lowOnDisk = false
  private failing = false
  private closed = false
  private clockSaved: SavedClock = { time: 0, corrections: [] }

  private constructor(
    private readonly options: SqliteOptions,
    private readonly lock: { close(): void },
  ) {
    const path = databasePath(options.stateDir)
    this.sql = new SqliteSql(path)
    this.reader = new StoreReader(this.sql)
    this.clock = new Clock(options.log, options.clock)
    this.backlog = this.storedBacklog()
    this.writer = new Worker(new URL('./writer.js', import.meta.url), { workerData: options.stateDir })
    this.writer.on('message', (report: WriterResult) => this.reported(report))
    this.upkeep = setInterval(() => this.keepUp(), UPKEEP_MS).unref()
    this.files = new OpenFiles(options.stateDir)
    this.fileCheck = setInterval(() => this.stopIfLost(this.files.lostAny()), FILE_CHECK_MS).unref()
  }

  static async open(options: SqliteOptions): Promise<SqliteStore> {
    const lock = lockStore(options.stateDir)
    try {
      const database = openForWriting(databasePath(options.stateDir))
      database.exec(`INSERT OR IGNORE INTO chains (chain) VALUES (${CHAIN})`).close()
    } catch (error) {
      lock.close()
      throw error
    }
    const store = new SqliteStore(options, lock)
    store.clock.resume(await readClock(store.reader))
    store.clock.observe(Date.now())
    await store.recover()
    return store
  }

  get healthy(): boolean {
    return !this.failing && !this.lowOnDisk && this.lost === undefined
  }

  get corrections(): Corrections {
    return this.clock.corrections
  }

  isLost(): boolean {
    this.stopIfLost(this.files.lostData())
    return this.lost !== undefined
  }

  now(): number {
    this.clock.observe(Date.now())
    return this.clock.now()
  }

  peek<V>(key: Key<V>): V | undefined {
    // A key's type is the type of what was put under it.
    return this.cache.get(key) as V | undefined
  }

  view<R>(_keys: readonly Key[], step: (rows: Rows) => R): R | Promise<R> {
    if (this.lost !== undefined) return Promise.reject(this.lost)
    return step({ now: this.now(), corrections: this.corrections, get: (key) => this.peek(key) })
  }

  transact<R>(_keys: readonly Key[], step: (tx: Tx) => R, commitOptions?: CommitOptions): Promise<R> {
    if (this.lost !== undefined) return Promise.reject(this.lost)
    if (this.journal === undefined) return Promise.reject(new StoreUnavailable('The last commit failed.'))
    if (this.lowOnDisk && !commitOptions?.allowOnLowDisk)
      return Promise.reject(new StoreUnavailable('The disk is nearly full.'))
    const { batch, durable } = this.gathering ?? this.gather(this.journal, commitOptions)
    if (!commitOptions?.lazy && !this.urgent) {
      this.urgent = true
      if (this.syncing === undefined) this.commitSoon()
    }
    try {
      batch.now = this.now()
      batch.corrections = this.corrections
      const result = step(batch)
      return durable.then(() => result)
    } catch (error) {
      this.fail(error)
      return Promise.reject(error)
    }
  }

  watch(changed: (key: Key) => void): () => void {
    this.watchers.add(changed)
    return () => this.watchers.delete(changed)
  }

  startRecovery(recovery: RecoveryHandler): Promise<void> {
    this.recovery = recovery
    return this.recover()
  }

  async flush(): Promise<void> {
    // A commit that fails has been logged, and leaves nothing to wait for.
    await this.transact([], () => undefined, { allowOnLowDisk: true }).catch(() => undefined)
  }

  async close(): Promise<void> {
    this.closed = true
    clearInterval(this.upkeep)
    clearInterval(this.fileCheck)
    await this.recovering
    await this.saveClock()
    while (this.journal !== undefined && (this.gathering ?? this.syncing) !== undefined) await this.flush()
    this.idle = true
    await this.workOffBacklog()
    this.journal = undefined
    clearTimeout(this.lazyTimer)
    this.sql.close()
    this.order('close')
    await once(this.writer, 'exit')
    this.lock.close()
  }

  private gather(journal: Journal, commitOptions: CommitOptions | undefined): PendingCommit {
    const group: PendingCommit = {
      batch: new Batch(this.cache, journal),
      durable: Promise.resolve(),
      resolve() {},
      reject() {},
    }
    group.durable = new Promise((resolve, reject) => Object.assign(group, { resolve, reject }))
    // Each step hears of a failure through its own promise, and a batch may have no such step.
    group.durable.catch(() => undefined)
    if (commitOptions?.lazy) this.lazyTimer.refresh()
    this.gathering = group
    return group
  }

  /**
   * A commit costs as much CPU as several requests do. So under load it waits a few turns of the event loop for more
   * steps to share it. With nothing else to do, those turns take microseconds.
   */
  private commitSoon(turns = this.busy ? GATHER_TURNS : 1, deadline = performance.now() + GATHER_MS): void {
    const group = this.gathering
    setImmediate(() => {
      if (this.gathering !== group) return
      if (turns > 1 && performance.now() < deadline) this.commitSoon(turns - 1, deadline)
      else this.commit()
    })
  }

  private commit(): void {
    const group = this.gathering
    if (group === undefined) return
    if (this.syncing !== undefined) {
      this.urgent = true
      return
    }
    this.gathering = undefined
    this.urgent = false
    const { batch } = group
    this.idle &&= batch.empty
    if (batch.empty && !this.canWorkOff) {
      this.publish(group)
      return
    }
    const { rows, block, segments } = batch.seal()
    const quiet = new Set<string>()
    for (const [key, json] of rows) {
      const existed = this.cache.weigh(key, json)
      if (existed && json !== null && !batch.published.has(key)) quiet.add(key)
    }
    this.syncing = group
    this.busy = (block?.count ?? 0) > BUSY_ENTRIES
    this.order({ block, segments, ...this.backlog.plan(rows, quiet, this.canWorkOff) })
  }

  /** Refuses every step from now on, if `path` names a file that was deleted or replaced. */
  private stopIfLost(path: string | undefined): void {
    if (path !== undefined && this.lost === undefined) {
      this.lost = new StoreLost(`${path} was deleted or replaced while the gateway was running`)
      const advice = 'Stop the gateway, restore the state directory from a backup if you need to, and start it again.'
      this.options.log.error(`${this.lost.message}, so requests are refused. ${advice}`)
      for (const group of [this.syncing, this.gathering]) group?.reject(this.lost)
      this.syncing = undefined
      this.gathering = undefined
      this.journal = undefined
      clearInterval(this.upkeep)
    }
    if (this.lost !== undefined) this.recovery?.cutOff()
  }

  private reported({ failure, lowOnDisk }: WriterResult): void {
    // A commit counts only if its files are still in place after it.
    if (this.isLost()) return
    if (lowOnDisk && !this.lowOnDisk) this.options.log.error('the disk is nearly full, so requests are refused')
    this.lowOnDisk = lowOnDisk
    if (failure !== undefined) this.committed(failure)
  }

  private committed(failure: string | null): void {
    const group = this.syncing
    this.syncing = undefined
    this.failing = failure !== null
    if (failure !== null) {
      group?.reject(new StoreUnavailable(failure))
      this.fail(failure)
      return
    }
    if (this.journal === undefined) this.reset()
    this.cache.trim()
    if (this.urgent) this.commitSoon()
    if (group !== undefined) this.publish(group)
  }

  private publish(group: PendingCommit): void {
    group.resolve()
    for (const key of group.batch.published) for (const changed of this.watchers) changed(key)
  }

  private fail(cause: unknown): void {
    logOnce(this.options.log, cause, 'a commit failed')
    this.gathering?.reject(new StoreUnavailable(String(cause)))
    this.gathering = undefined
    this.urgent = false
    this.journal = undefined
    if (this.syncing === undefined) this.reset()
  }

  /** Forgets all that was not committed. If the disk is at fault, recovery waits for the next upkeep. */
  private reset(): void {
    this.cache = this.newCache()
    this.backlog = this.storedBacklog()
    this.needsRecovery = true
    if (!this.failing) this.tryRecovery()
  }

  private tryRecovery(): void {
    if (this.closed) return
    this.recovering ??= this.recover()
      .catch((error) => this.options.log.error({ err: error }, 'recovery failed'))
      .finally(() => {
        this.recovering = undefined
      })
  }

  private async recover(): Promise<void> {
    this.needsRecovery = false
    try {
      this.journal ??= await Journal.open(this.reader, CHAIN, this.options.ledgerKey)
      await this.recovery?.settleOrphans(await this.journal.unsettledDraws(this.reader), this)
      this.failing = false
    } catch (error) {
      this.needsRecovery = true
      throw error
    }
  }

  private keepUp(): void {
    if (this.needsRecovery) this.tryRecovery()
    if ((this.gathering ?? this.syncing) === undefined) this.cache.trim()
    const now = this.now()
    if (now >= this.clockSaved.time + SAVE_CLOCK_MS || this.corrections !== this.clockSaved.corrections)
      this.saveClock()
    this.order({ dropBefore: now })
    this.workOffBacklog()
    this.idle = true
  }

  private async saveClock(): Promise<void> {
    const { saved } = this.clock
    try {
      await this.transact([CLOCK], (tx) => tx.put(CLOCK, saved), { allowOnLowDisk: true })
      this.clockSaved = saved
    } catch (error) {
      // An outage is logged where it starts, and the next upkeep tries again.
      if (!(error instanceof StoreUnavailable)) throw error
    }
  }

  private get canWorkOff(): boolean {
    return this.idle && !this.lowOnDisk && !this.backlog.empty
  }

  private async workOffBacklog(): Promise<void> {
    while (this.canWorkOff && this.journal !== undefined && this.syncing === undefined) await this.flush()
  }

  private storedBacklog(): MeterLog {
    return new MeterLog(this.sql.allNow('SELECT * FROM backlog ORDER BY id', []))
  }

  private newCache(): RowCache {
    const query = 'SELECT value FROM state WHERE key = ?'
    return new RowCache((key) => {
      const recent = this.backlog.find(key)
      return recent === undefined
        ? this.sql.allNow<{ value: string }>(query, [key])[0]?.value
        : (recent[1] ?? undefined)
    })
  }

  private order(order: WriterCommand): void {
    this.writer.postMessage(order)
  }
}
