import { setImmediate } from 'node:timers/promises'
import type pg from 'pg'
import type { Logger } from 'pino'
import type { Head } from '../../ledger/chain.js'
import type { Recorded } from '../../ledger/entry.js'
import type { Clock } from '../clock.js'
import { logOnce } from '../faults.js'
import { Journal } from '../ledger/journal.js'
import type { StoreReader } from '../reader.js'
import {
  type CommitOptions,
  type Key,
  type RecoveryHandler,
  StoreUnavailable,
  type Transactor,
  type Tx,
} from '../store.js'
import { asUnavailable, withConnection } from './database.js'
import type { Lease } from './lease.js'
import { PendingTransaction } from './pending-transaction.js'
import { beginAndLock, storable, writeAndCommit } from './statements.js'
import { follow } from './time.js'

const MAX_STEPS_PER_COMMIT = 2000
const MAX_WAITING_COMMITS = 50

export interface WriterOptions {
  pool: pg.Pool
  reader: StoreReader
  ledgerKey: Buffer
  clock: Clock
  log: Logger
  /** Called with the keys that a commit wrote and announced, before its steps resolve. */
  committed(written: string[], announced: string[]): void
}

/** A commit that has been sent: where it leaves the chain if it went through, and how to say so. */
interface Sent {
  end: Head | undefined
  succeed(): void
}

/** Commits steps to one leased chain: one transaction at a time, for all the steps that arrived during the last. */
export class Writer implements Transactor {
  /** Undefined until the chain has been read, and again from a failure. It runs ahead of the database. */
  private journal: Journal | undefined
  /** The first is being committed, or is about to be. */
  private readonly rounds: PendingTransaction[] = []
  private gathering: PendingTransaction | undefined
  private working: Promise<void> | undefined
  private sent: Sent | undefined
  private orphans: Recorded[] = []

  constructor(
    private readonly lease: Lease,
    private readonly options: WriterOptions,
  ) {}

  get ready(): boolean {
    return this.journal !== undefined
  }

  get busy(): boolean {
    return this.rounds.length > 0
  }

  /** Whether a step that has not been committed yet has one of these keys. */
  touches(keys: readonly Key[]): boolean {
    return this.rounds.some((round) => keys.some((key) => round.keys.has(key)))
  }

  transact<R>(keys: readonly Key[], run: (tx: Tx) => R, commitOptions?: CommitOptions): Promise<R> {
    if (this.journal === undefined) return Promise.reject(new StoreUnavailable('The last commit failed.'))
    if (this.rounds.length >= MAX_WAITING_COMMITS && !commitOptions?.allowOnLowDisk) {
      return Promise.reject(new StoreUnavailable('Too many steps are waiting for the database.'))
    }
    const unfit = keys.find((key) => !this.gathering?.keys.has(key) && !storable(key))
    if (unfit !== undefined) return Promise.reject(new Error(`PostgreSQL cannot hold the key ${JSON.stringify(unfit)}`))
    if (this.gathering === undefined || this.gathering.steps.length >= MAX_STEPS_PER_COMMIT) {
      this.gathering = new PendingTransaction()
      this.rounds.push(this.gathering)
    }
    const round = this.gathering
    this.working ??= this.work()
    // Even a lazy step goes at once: until a settle is committed, other nodes see its slot as taken.
    return new Promise<R>((resolve, reject) => round.add({ keys, run, resolve, reject }))
  }

  /** Reads the chain, to write on from its true end. The lease must be fresh, so that no commit is still under way. */
  async open(chain: number): Promise<void> {
    const { reader, ledgerKey, clock } = this.options
    const journal = await Journal.open(reader, chain, ledgerKey)
    this.orphans = await journal.unsettledDraws(reader)
    clock.notBefore(journal.time)
    this.journal = journal
  }

  /** Hands over what was unsettled when the chain was last read, until that has succeeded once. */
  async settleOrphans(recovery: RecoveryHandler): Promise<void> {
    const { orphans } = this
    if (orphans.length > 0) await recovery.settleOrphans(orphans, this)
    if (this.orphans === orphans) this.orphans = []
  }

  /** Ends the steps that are waiting, and takes no more until it is opened again. Says whether no draw is left open. */
  async stop(): Promise<boolean> {
    while (this.working !== undefined) await this.working
    const settled = this.journal?.settled === true
    this.journal = undefined
    return settled
  }

  async close(): Promise<void> {
    await this.lease.release(await this.stop())
  }

  private async work(): Promise<void> {
    for (;;) {
      // Lets in what the last commit set off, and what else has arrived.
      await setImmediate()
      const [round] = this.rounds
      if (round === undefined) break
      if (round === this.gathering) this.gathering = undefined
      try {
        await withConnection(this.options.pool, (connection) => this.commit(connection, round))
      } catch (error) {
        await this.failed(round, error)
      }
      this.sent = undefined
      this.rounds.shift()
    }
    this.working = undefined
  }

  private async commit(connection: pg.PoolClient, round: PendingTransaction): Promise<void> {
    const { journal, options } = this
    if (journal === undefined) throw new Error('the chain is not open')
    const keys = [...round.keys]
    const askedAt = performance.now()
    const { rows, fence } = await beginAndLock(connection, keys, journal.head.chain, this.lease.owner)
    if (fence === undefined) throw new Error(`another node has taken over chain ${journal.head.chain}`)
    if (fence.seq !== journal.head.seq) {
      throw new Error(`chain ${journal.head.chain} ends at entry ${fence.seq}, but ${journal.head.seq} were committed`)
    }
    follow(options.clock, fence, askedAt)
    options.clock.notBefore(journal.time)
    const batch = round.run(rows, journal, options.clock)
    if (batch.empty && batch.announced.size === 0) {
      round.resolve()
      await connection.query('ROLLBACK')
      return
    }
    const commit = batch.seal()
    const announced = [...batch.announced]
    const succeed = (): void => {
      options.committed(
        commit.rows.map(([key]) => key),
        announced,
      )
      round.resolve()
    }
    this.sent = { end: commit.block, succeed }
    await writeAndCommit(
      connection,
      commit,
      keys.filter((key) => !rows.has(key)),
      announced,
    )
    succeed()
  }

  /**
   * A COMMIT whose answer was lost is never sent again: the chain says whether it went through. If the database cannot
   * be asked, the steps fail, and a draw among them that was committed after all is settled as an orphan.
   */
  private async failed(round: PendingTransaction, error: unknown): Promise<void> {
    logOnce(this.options.log, error, 'a commit failed')
    const { sent } = this
    try {
      const chain = await this.lease.renew()
      if (chain === undefined || chain !== this.journal?.head.chain) throw error
      const end = await this.options.reader.head(chain)
      await this.open(chain)
      if (sent?.end !== undefined && sent.end.mac === end?.mac) sent.succeed()
      else round.reject(asUnavailable(error))
    } catch (cause) {
      logOnce(this.options.log, cause, 'the chain was not read again after a failed commit')
      this.journal = undefined
      this.gathering = undefined
      for (const waiting of [round, ...this.rounds.splice(1)]) waiting.reject(asUnavailable(error))
    }
  }
}
