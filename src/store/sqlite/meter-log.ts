import type { RowWrite } from '../batch.js'
import { GRANTS, POOLS, WORKLOADS } from '../tables.js'

/** The rows that every request changes. Only their meters can be out of date in `state`. */
const METERED_PREFIXES = [GRANTS, POOLS, WORKLOADS].map(({ prefix }) => prefix)
/** A commit with no more rows than this writes them all in place, which is then as cheap as logging them. */
const MAX_ROWS_IN_PLACE = 12
/** Compaction starts when the log has this many characters, even under load. A start has to read the whole log. */
const COMPACT_AT_LENGTH = 24_000_000
/** The fewest rows that a commit moves to `state` during compaction. A round guess. */
const MIN_COMPACTED_ROWS = 256
/** About how many characters one commit deletes. SQLite overwrites them, which for a whole log held commits up for 110 ms. */
const CLEARED_LENGTH = 500_000

/** How a commit stores its rows. */
export interface RowPlan {
  /** The rows to write to `state`. */
  rows: RowWrite[]
  /** The record to append to the log: an id, and a JSON array of `[key, value, drop_at]`. */
  append?: [number, string]
  /** The log's records up to this id are now in `state`, and can be deleted. */
  clearTo?: number
}

/**
 * With many grants at work, writing each one's row in place costs a page of disk per draw and another per settle. So a
 * busy commit appends its changed meters to this log, in one record. Later commits compact the log: they move its rows
 * to `state` in the order of their keys, many to a page. A row's value is its last one in the log, or else the one in
 * `state`. The stored name of the log's table is `backlog`.
 *
 * Without this log, 10,000 busy grants measured 12,200 requests a second against 13,800 (Node 20).
 */
export class MeterLog {
  /** The last write of each key in the log, with the id of its record. */
  private readonly latest = new Map<string, { write: RowWrite; id: number }>()
  private lastId = 0
  /** The records that have not been deleted, oldest first. */
  private readonly records: { id: number; length: number }[] = []
  /** The characters that were appended since the last compaction started. */
  private length = 0
  /** The compaction under way: the keys that it has yet to move, and the last record that it covers. */
  private compaction: { keys: string[]; upTo: number } | undefined

  constructor(
    stored: { id: number; writes: string }[],
    private readonly clearedLength = CLEARED_LENGTH,
  ) {
    for (const { id, writes } of stored) {
      for (const [key, value, dropAt] of JSON.parse(writes)) {
        this.latest.set(key, { write: [key, value === null ? null : JSON.stringify(value), dropAt], id })
      }
      this.noteRecord(id, writes)
    }
  }

  get empty(): boolean {
    return this.latest.size === 0
  }

  find(key: string): RowWrite | undefined {
    return this.latest.get(key)?.write
  }

  /**
   * Decides where a commit writes its rows. `deferrable` has the keys of the rows that existed, still do, and were not
   * published. `idle` says that there is time to compact.
   */
  plan(writes: RowWrite[], deferrable: ReadonlySet<string>, idle: boolean): RowPlan {
    const rows: RowWrite[] = []
    const logged: string[] = []
    for (const write of writes) {
      const [key, json, dropAt] = write
      const isMetered = METERED_PREFIXES.some((prefix) => key.startsWith(prefix))
      const deferred = writes.length > MAX_ROWS_IN_PLACE && deferrable.has(key) && isMetered
      if (!deferred) rows.push(write)
      // A key that is in the log must stay current there, or its older value would win.
      if (!deferred && !this.latest.has(key)) continue
      this.latest.set(key, { write, id: this.lastId + 1 })
      logged.push(`[${JSON.stringify(key)},${json},${dropAt}]`)
    }
    const append: RowPlan['append'] = logged.length > 0 ? [this.lastId + 1, `[${logged.join(',')}]`] : undefined
    if (append !== undefined) this.noteRecord(...append)
    if (this.compaction === undefined && !this.empty && (idle || this.length > COMPACT_AT_LENGTH)) {
      this.length = 0
      this.compaction = { keys: [...this.latest.keys()].sort(), upTo: this.lastId }
    }
    if (this.compaction === undefined) return { rows, append }
    // Compaction keeps ahead of what is appended, however large the commits are.
    const { keys, upTo } = this.compaction
    for (const key of keys.splice(-Math.max(MIN_COMPACTED_ROWS, 2 * logged.length))) {
      const write = this.find(key)
      if (write !== undefined) rows.push(write)
    }
    if (keys.length > 0) return { rows, append }
    return { rows, append, clearTo: this.clearOldest(upTo, this.clearedLength + (append?.[1].length ?? 0)) }
  }

  private noteRecord(id: number, { length }: string): void {
    this.records.push({ id, length })
    this.lastId = id
    this.length += length
  }

  /**
   * Returns the id up to which to delete records, which hold about `maxLength` characters. The compaction ends when that
   * is `upTo`. Keys stay in `latest` until then, so the records that are left are never out of date.
   */
  private clearOldest(upTo: number, maxLength: number): number {
    let clearedLength = 0
    let count = 0
    for (const { id, length } of this.records) {
      if (id > upTo || clearedLength >= maxLength) break
      clearedLength += length
      count++
    }
    const clearTo = this.records.splice(0, count).at(-1)?.id ?? upTo
    if (clearTo < upTo) return clearTo
    for (const [key, { id }] of this.latest) if (id <= upTo) this.latest.delete(key)
    this.compaction = undefined
    return upTo
  }
}
