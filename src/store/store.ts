import type { Logger } from 'pino'
import type { Corrections } from '../grants/dates.js'
import { Refusal } from '../grants/refusal.js'
import type { Entry, Recorded } from '../ledger/entry.js'
import type { Keychain } from './keys/keychain.js'
import type { Amender, StoreReader } from './reader.js'
import type { Key } from './table.js'

/** What a step sees: the rows whose keys it declared, and the store's clock, which never runs backwards. */
export interface Rows {
  readonly now: number
  /** The corrections that turn the store's times into dates. */
  readonly corrections: Corrections
  get<V>(key: Key<V>): V | undefined
}

/**
 * What a step can read and write. A step is a synchronous function that runs inside a commit. It decides first and
 * writes after: there is no rolling back, and a step that throws fails its whole commit. A step may change a value in
 * place, and must then `put` it.
 */
export interface Tx extends Rows {
  /** The row may be deleted any time after `dropAt`. It may also outlive it, so a value carries its own expiry. */
  put<V>(key: Key<V>, value: V, dropAt?: number): void
  delete(key: Key): void
  /** Notifies the watchers on every node once the step is committed. Other changes notify nobody. */
  publish(key: Key): void
  /** Appends to the ledger, and gives the entry's id. */
  record(entry: Entry): string
  /** Whether this is a draw of this node's chain that has not been settled. */
  isUnsettled(draw: string): boolean
}

export interface CommitOptions {
  /** The step starts no commit at once. It joins the next one, or one that starts a few milliseconds later. */
  lazy?: boolean
  /** The step is accepted even when the disk is nearly full, or the queue for PostgreSQL is. */
  allowOnLowDisk?: boolean
  /** The step waits for a database that is out of reach, for as long as the node's lease lasts. */
  retryDuringOutage?: boolean
}

export interface Transactor {
  /** Runs a synchronous step with `keys` locked; resolves once durable. Rejects with `StoreUnavailable`. */
  transact<R>(keys: readonly Key[], step: (tx: Tx) => R, commitOptions?: CommitOptions): Promise<R>
}

/** What the store calls in the gate when it fails and when it recovers. */
export interface RecoveryHandler {
  /**
   * Settles draws that were found open at start, after a failed commit, or in a dead node's chain. `chain` writes to
   * their chain.
   */
  settleOrphans(draws: Recorded[], chain: Transactor): Promise<void>
  /** Called repeatedly while the store does not answer, since the node could miss a revocation. */
  pause(): void
  /** Called repeatedly while the store answers and the lease has held. */
  resume(): Promise<void>
  /** Called when the store is lost, or when other nodes may have settled this node's draws. */
  cutOff(): void
}

export interface StoreOptions {
  /** The store loads it, and keeps it in step with the key record. */
  keychain: Keychain
  /** Replaces the machine's or the database's clock, for tests. */
  clock?: () => number
  log: Logger
}

/** Rows and the ledger, changed together by steps. SQLite and PostgreSQL each implement it. */
export interface Store extends Transactor, Amender {
  /**
   * Reads listings and the ledger. It sees only what is committed, so `flush` first to see all earlier steps. Outside a
   * snapshot, the meters in a listed row may be some seconds old.
   */
  readonly reader: StoreReader
  /** The chain that this node writes, if it has one now. */
  readonly chain: number | undefined
  /** False while commits fail. */
  readonly healthy: boolean
  /** Whether the store's files were deleted or replaced, or cannot be checked. Only a store that has files has this. */
  isLost?(): boolean
  /** Makes new connections with the credentials in this URL. Only a store that has connections has this. */
  connectWith?(url: string): void
  now(): number
  /** The corrections that turn the store's times into dates. */
  readonly corrections: Corrections
  /**
   * Reads a row, from memory if possible. With many nodes the value may be stale until its key is published. Do not
   * change the value.
   */
  peek<V>(key: Key<V>): V | undefined | Promise<V | undefined>
  /** Runs a step that only reads, on current rows, without locks. */
  view<R>(keys: readonly Key[], step: (rows: Rows) => R): R | Promise<R>
  /** Calls back with each published key, after `peek` has stopped giving the old value. */
  watch(changed: (key: Key) => void): () => void
  /** Settles the draws that were left open, and from then on reports every failure and recovery to `recovery`. */
  startRecovery(recovery: RecoveryHandler): Promise<void>
  /** Resolves once every earlier step has been committed or has failed. */
  flush(): Promise<void>
  /** Resolves once every commit that any node has begun has ended. */
  awaitCommits(): Promise<void>
  close(): Promise<void>
}

/** An outage: the store cannot commit or read for now. */
export class StoreUnavailable extends Error {}

/** The store's files were deleted or replaced, or cannot be checked. This outage lasts until a restart. */
export class StoreLost extends StoreUnavailable {}

/** The refusal that a request gets during an outage. */
export function unavailable(cause?: StoreUnavailable): Refusal {
  if (cause instanceof StoreLost) {
    const detail =
      "The gateway's ledger was deleted or replaced, or cannot be checked, so nothing was sent. Its operator must restart it."
    return new Refusal('store_unavailable', detail)
  }
  return new Refusal('store_unavailable', 'The gateway cannot reach its ledger, so nothing was sent. Retry shortly.')
}
