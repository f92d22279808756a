import type { Corrections } from '../grants/dates.js'
import { Refusal } from '../grants/refusal.js'
import type { Entry, Recorded } from '../ledger/entry.js'
import type { StoreReader } from './reader.js'

/** `KIND/ID`. The type of the row's value travels with it. */
export type Key<V = unknown> = string & { readonly value?: V }

/** A family of rows. Values are JSON. */
export class Table<V> {
  readonly prefix: string

  constructor(name: string) {
    this.prefix = `${name}/`
  }

  key(id: string): Key<V> {
    return this.prefix + id
  }

  /** The id in `key`, if the key is of this kind. */
  idOf(key: string): string | undefined {
    return key.startsWith(this.prefix) ? key.slice(this.prefix.length) : undefined
  }
}

/** What a step sees: the rows whose keys it declared, and the store's clock, which never runs backwards. */
export interface Rows {
  readonly now: number
  /** What turns the store's times into dates. */
  readonly corrections: Corrections
  get<V>(key: Key<V>): V | undefined
}

/**
 * A step decides first and writes after: there is no rolling back, and one that throws fails its whole commit.
 * It may change a value in place, and must then `put` it.
 */
export interface Tx extends Rows {
  /** The row may be deleted any time after `dropAt`. It may also outlive it, so a value carries its own expiry. */
  put<V>(key: Key<V>, value: V, dropAt?: number): void
  delete(key: Key): void
  /** Tells the watchers on every node, once committed. Changes are otherwise silent. */
  publish(key: Key): void
  /** Appends to the ledger, and gives the entry's id. */
  record(entry: Entry): string
  /** Whether this is a draw of our chain that has not been settled. */
  unsettled(draw: string): boolean
}

export interface CommitOptions {
  /** Rides on the next commit, or on one a few milliseconds away. */
  lazy?: boolean
  /** Is taken even when the disk is nearly full. */
  allowOnLowDisk?: boolean
  /** Waits for a database that is out of reach, for as long as the node's lease lasts. */
  retryDuringOutage?: boolean
}

export interface Transactor {
  /** Runs a synchronous step with `keys` locked; resolves once durable. Rejects with `StoreUnavailable`. */
  transact<R>(keys: readonly Key[], step: (tx: Tx) => R, commitOptions?: CommitOptions): Promise<R>
}

/** The gate's part in recovery. */
export interface RecoveryHandler {
  /** Unsettled draws, found at start, after a failed commit, or in the chain of a dead node; `chain` writes to it. */
  settleOrphans(draws: Recorded[], chain: Transactor): Promise<void>
  /** The store is silent, so the node could miss a revocation. It is called again and again while that lasts. */
  pause(): void
  /** The store answers, and the lease has held. It is called again and again while that lasts. */
  resume(): Promise<void>
  /** The store is lost, or other nodes may have settled this node's draws. */
  cutOff(): void
}

export interface Store extends Transactor {
  /**
   * Listings and the ledger. They see what is committed; `flush` first to see all that came before. Outside a snapshot,
   * the meters in a listed row may be some seconds old.
   */
  readonly reader: StoreReader
  /** False while commits fail. */
  readonly healthy: boolean
  /** Whether the store's files have been deleted or replaced. Only a store that has files has this. */
  isLost?(): boolean
  now(): number
  /** What turns the store's times into dates. */
  readonly corrections: Corrections
  /** From memory when it can, so on many nodes it may be stale until the key is announced. Do not change the value. */
  peek<V>(key: Key<V>): V | undefined | Promise<V | undefined>
  /** Runs a step that only reads, on current rows, without locks. */
  view<R>(keys: readonly Key[], step: (rows: Rows) => R): R | Promise<R>
  /** Calls back with each announced key, after `peek` has stopped giving the old value. */
  watch(changed: (key: Key) => void): () => void
  /** Recovers, and from then on keeps recovering. */
  startRecovery(recovery: RecoveryHandler): Promise<void>
  flush(): Promise<void>
  close(): Promise<void>
}

export class StoreUnavailable extends Error {}

/** The store's files were deleted or replaced. Unlike other outages, this one lasts until the gateway is restarted. */
export class StoreLost extends StoreUnavailable {}

export function unavailable(cause?: StoreUnavailable): Refusal {
  if (cause instanceof StoreLost) {
    const detail = "The gateway's ledger was deleted or replaced, so nothing was sent. Its operator must restart it."
    return new Refusal('store_unavailable', detail)
  }
  return new Refusal('store_unavailable', 'The gateway cannot reach its ledger, so nothing was sent. Retry shortly.')
}
