import { type Corrections, dateOf } from '../grants/dates.js'
import type { Entry } from '../ledger/entry.js'
import type { Journal, Sealed } from './ledger/journal.js'
import type { Tx } from './store.js'
import type { Key } from './table.js'

/** The rows that a batch works on. */
export interface RowSet {
  get(key: string): unknown
  set(key: string, value: unknown): void
}

/** Key, stored text (null to delete), and when to drop it. */
export type RowWrite = [string, string | null, number | null]

/** All that one commit writes, together or not at all. */
export interface Commit extends Sealed {
  rows: RowWrite[]
}

/**
 * Throws if a step touches a key that it did not declare. PostgreSQL would read such a row as absent, since it was
 * never loaded, and a limit would then hold on no node. With no `declared`, every key passes.
 */
export function checkDeclared(declared: readonly Key[] | undefined, key: Key): void {
  if (declared?.includes(key) === false) throw new Error(`a step touched the key "${key}" without declaring it`)
}

/** The steps that share a commit. However many of them change a row, it is written once. */
export class Batch implements Tx {
  now = 0
  corrections: Corrections = []
  /** The keys that the running step declared. While this is set, the step may touch no others. */
  declaredKeys: readonly Key[] | undefined = undefined
  readonly published = new Set<string>()
  /** The keys that were written, each with the time after which its row may be dropped. */
  private readonly changed = new Map<string, number | null>()
  private readonly entries: Entry[] = []

  constructor(
    private readonly rows: RowSet,
    private readonly journal: Journal,
  ) {}

  get empty(): boolean {
    return this.changed.size === 0 && this.entries.length === 0
  }

  get<V>(key: Key<V>): V | undefined {
    checkDeclared(this.declaredKeys, key)
    // A key's type is the type of what was put under it.
    return this.rows.get(key) as V | undefined
  }

  put<V>(key: Key<V>, value: V, dropAt?: number): void {
    checkDeclared(this.declaredKeys, key)
    this.rows.set(key, value)
    this.changed.set(key, dropAt === undefined ? null : Math.ceil(dropAt))
  }

  delete(key: Key): void {
    this.put(key, undefined)
  }

  publish(key: Key): void {
    this.published.add(key)
  }

  record(entry: Entry): string {
    // The journal sets the time, which is an entry's first field. Draws and settles have it, to spare the copy.
    const dated = 'time' in entry ? entry : { time: undefined, ...entry }
    this.entries.push(dated)
    return this.journal.append(dated, dateOf(this.now, this.corrections))
  }

  isUnsettled(draw: string): boolean {
    return this.journal.isUnsettled(draw)
  }

  /** Ends the batch: serialises its rows, and signs its entries as one block. */
  seal(): Commit {
    const rows: RowWrite[] = []
    for (const [key, dropAt] of this.changed) {
      const value = this.rows.get(key)
      rows.push([key, value === undefined ? null : this.journal.keychain.protect(key, JSON.stringify(value)), dropAt])
    }
    return { rows, ...this.journal.seal(this.entries, this.now) }
  }
}
