import { setImmediate } from 'node:timers/promises'
import type pg from 'pg'
import type { Head } from '../../ledger/chain.js'
import type { Recorded } from '../../ledger/entry.js'
import type { Clock } from '../clock.js'
import { logOnce } from '../faults.js'
import { KEY_RECORD } from '../keys/keychain.js'
import { Journal } from '../ledger/journal.js'
import type { Packer } from '../ledger/packer.js'
import type { StoreReader } from '../reader.js'
import type { CommitOptions, RecoveryHandler, StoreOptions, Transactor, Tx } from '../store.js'
import { StoreUnavailable } from '../store.js'
import type { Key } from '../table.js'
import { asUnavailable, withConnection } from './database.js'
import type { Lease } from './lease.js'
import { PendingTransaction } from './pending-transaction.js'
import { lockAndRead, storable, writeAndCommit } from './statements.js'
import { applyReading } from './time.js'

/** Bounds the keys that one transaction locks, and so how long other nodes wait for them. A round guess. */
const MAX_STEPS_PER_COMMIT = 2000
/** Bounds the queue, and so its memory, at 100,000 steps. A round guess. */
const MAX_WAITING_COMMITS = 50

export interface WriterOptions extends Pick<StoreOptions, 'keychain' | 'log'> {
  pool: pg.Pool
  reader: StoreReader
  clock: Clock
  packer: Packer
  /** Called with the keys that a commit wrote and published, before its steps resolve. */
  committed(written: string[], published: string[]): void
}

/** A commit that has been sent: where the chain ends if it went through, and the function that resolves its steps. */
interface SentCommit {
  end: Head | undefined
  succeed(): void
}

/**
 * Commits steps to one leased chain: one transaction at a time, for all the steps that arrived during the last.
 * A writer is in one of three states:
 * - Stopped (no `journal`): steps are rejected. `open` makes it idle.
 * - Idle: the first step starts `drain`. `stop` stops it.
 * - Draining (`draining` is set): `drain` commits the queue in order, and is idle again when that is empty. After a
 *   failed commit it reads the chain again and goes on. If it cannot, it rejects the whole queue and stops.
 */
export class Writer implements Transactor {
  /** The writing end of the chain, which runs ahead of the database. It is undefined while the writer is stopped. */
  private journal: Journal | undefined
  /** The transactions in order. The first is being committed, or is about to be. */
  private readonly queue: PendingTransaction[] = []
  /** The last transaction of the queue, for as long as it takes more steps. */
  private gathering: PendingTransaction | undefined
  private draining: Promise<void> | undefined
  /** Set from when a COMMIT is sent until its outcome has been dealt with. */
  private sent: SentCommit | undefined
  /** The draws that were unsettled when the chain was last read. */
  private orphans: Recorded[] = []

  constructor(
    private readonly lease: Lease,
    private readonly options: WriterOptions,
  ) {}

  get ready(): boolean {
    return this.journal !== undefined
  }

  get busy(): boolean {
    return this.queue.length > 0
  }

  /** Whether a step that has not been committed yet has one of these keys. */
  touches(keys: readonly Key[]): boolean {
    return this.queue.some((transaction) => keys.some((key) => transaction.keys.has(key)))
  }

  transact<R>(keys: readonly Key[], run: (tx: Tx) => R, options?: CommitOptions): Promise<R> {
    if (this.journal === undefined) return Promise.reject(new StoreUnavailable('The last commit failed.'))
    if (this.queue.length >= MAX_WAITING_COMMITS && !options?.allowOnLowDisk) {
      return Promise.reject(new StoreUnavailable('Too many steps are waiting for the database.'))
    }
    const unstorable = keys.find((key) => !this.gathering?.keys.has(key) && !storable(key))
    if (unstorable !== undefined)
      return Promise.reject(new Error(`PostgreSQL cannot hold the key ${JSON.stringify(unstorable)}`))
    if (this.gathering === undefined || this.gathering.steps.length >= MAX_STEPS_PER_COMMIT) {
      this.gathering = new PendingTransaction()
      this.queue.push(this.gathering)
    }
    const transaction = this.gathering
    this.draining ??= this.drain()
    // Even a lazy step goes at once: until a settle is committed, other nodes see its slot as taken.
    return new Promise<R>((resolve, reject) => transaction.add({ keys, run, resolve, reject }))
  }

  /** Reads the chain, to write on from its true end. The lease must be fresh, so that no commit is still under way. */
  async open(chain: number): Promise<void> {
    const { reader, keychain, clock } = this.options
    const journal = await Journal.open(reader, chain, keychain)
    this.orphans = await journal.unsettledDraws(reader)
    clock.notBefore(journal.time)
    this.journal = journal
  }

  /** Has the orphaned draws settled. They are kept for another try until that has succeeded once. */
  async settleOrphans(recovery: RecoveryHandler): Promise<void> {
    const { orphans } = this
    if (orphans.length > 0) await recovery.settleOrphans(orphans, this)
    if (this.orphans === orphans) this.orphans = []
  }

  /** Waits for the queue to drain, and takes no more steps until `open`. Returns whether every draw is settled. */
  async stop(): Promise<boolean> {
    while (this.draining !== undefined) await this.draining
    const settled = this.journal?.settled === true
    this.journal = undefined
    return settled
  }

  async close(): Promise<void> {
    await this.lease.release(await this.stop())
  }

  private async drain(): Promise<void> {
    for (;;) {
      // The wait lets steps join that the last commit set off, or that have arrived meanwhile.
      await setImmediate()
      const [transaction] = this.queue
      if (transaction === undefined) break
      if (transaction === this.gathering) this.gathering = undefined
      try {
        await withConnection(this.options.pool, (connection) => this.commit(connection, transaction))
      } catch (error) {
        await this.recoverFromFailure(transaction, error)
      }
      this.sent = undefined
      this.queue.shift()
    }
    this.draining = undefined
  }

  private async commit(connection: pg.PoolClient, transaction: PendingTransaction): Promise<void> {
    const { journal, options } = this
    if (journal === undefined) throw new Error('the chain is not open')
    const keys = [...transaction.keys]
    const askedAt = performance.now()
    const { rows, fence } = await lockAndRead(connection, keys, journal.head.chain, this.lease.owner)
    if (fence === undefined) throw new Error(`another node has taken over chain ${journal.head.chain}`)
    if (fence.seq !== journal.head.seq) {
      throw new Error(`chain ${journal.head.chain} ends at entry ${fence.seq}, but ${journal.head.seq} were committed`)
    }
    const record = rows.get(KEY_RECORD)
    if (record === undefined) throw new Error(`the row ${KEY_RECORD} is missing`)
    options.keychain.follow(record)
    applyReading(options.clock, options.keychain, fence, askedAt)
    options.clock.notBefore(journal.time)
    const batch = transaction.run(rows, journal, options.clock)
    if (batch.empty && batch.published.size === 0) {
      transaction.resolve()
      await connection.query('ROLLBACK')
      return
    }
    const commit = batch.seal()
    const published = [...batch.published]
    const written = commit.rows.map(([key]) => key)
    const absent = keys.filter((key) => !rows.has(key))
    const succeed = (): void => {
      options.committed(written, published)
      if (commit.filled !== undefined) options.packer.add(commit.filled)
      transaction.resolve()
    }
    this.sent = { end: commit.block, succeed }
    await writeAndCommit(connection, commit, absent, published)
    succeed()
  }

  /**
   * A COMMIT whose answer was lost is never sent again: the chain says whether it went through. If the database cannot
   * be asked, the steps fail, and a draw among them that was committed after all is settled as an orphan.
   */
  private async recoverFromFailure(transaction: PendingTransaction, error: unknown): Promise<void> {
    logOnce(this.options.log, error, 'a commit failed')
    const { sent } = this
    try {
      const chain = await this.lease.renew()
      if (chain === undefined || chain !== this.journal?.head.chain) throw error
      const end = await this.options.reader.head(chain)
      await this.open(chain)
      if (sent?.end !== undefined && sent.end.mac === end?.mac) sent.succeed()
      else transaction.reject(asUnavailable(error))
    } catch (cause) {
      logOnce(this.options.log, cause, 'the chain was not read again after a failed commit')
      this.journal = undefined
      this.gathering = undefined
      for (const waiting of [transaction, ...this.queue.splice(1)]) waiting.reject(asUnavailable(error))
    }
  }
}
