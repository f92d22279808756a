import type { RowWrite } from '../batch.js'
import { GRANTS, POOLS, WORKLOADS } from '../tables.js'

/** The rows that every request changes. Only their meters can be out of date in `state`. */
const METERED = [GRANTS, POOLS, WORKLOADS].map(({ prefix }) => prefix)
/** So few rows are as cheap to write in place. */
const FEW = 12
/** The backlog starts to be worked off at this many characters. */
const MAX_LENGTH = 24_000_000
const WORKED_OFF_PER_COMMIT = 256

/** How a commit stores its rows. */
export interface RowPlan {
  /** Written to `state`. */
  rows: RowWrite[]
  /** Appended to `backlog`: an id, and a JSON array of `[key, value, drop_at]`. */
  append?: [number, string]
  /** The backlog up to this id is now in `state`. */
  clearTo?: number
}

/**
 * With many grants at work, writing each one's row in place costs a page of disk per draw and another per settle. So a
 * busy commit appends its changed meters to the table `backlog`, in one piece, and later commits move them to `state`
 * in the order of their keys, many to a page. A row's value is its last one in the backlog, or else the one in `state`.
 */
export class MeterLog {
  private readonly latest = new Map<string, { write: RowWrite; id: number }>()
  private lastId = 0
  private length = 0
  private working: { keys: string[]; upTo: number } | undefined

  constructor(stored: { id: number; writes: string }[]) {
    for (const { id, writes } of stored) {
      for (const [key, value, dropAt] of JSON.parse(writes)) {
        this.latest.set(key, { write: [key, value === null ? null : JSON.stringify(value), dropAt], id })
      }
      this.lastId = id
      this.length += writes.length
    }
  }

  get empty(): boolean {
    return this.latest.size === 0
  }

  find(key: string): RowWrite | undefined {
    return this.latest.get(key)?.write
  }

  /** `quiet` has the keys of rows that existed and still do, with nothing announced. `idle`: there is time to spare. */
  plan(writes: RowWrite[], quiet: ReadonlySet<string>, idle: boolean): RowPlan {
    const rows: RowWrite[] = []
    const logged: string[] = []
    for (const write of writes) {
      const [key, json, dropAt] = write
      const deferred = writes.length > FEW && quiet.has(key) && METERED.some((prefix) => key.startsWith(prefix))
      if (!deferred) rows.push(write)
      // A key that is in the backlog stays current there, or its older value would win.
      if (!deferred && !this.latest.has(key)) continue
      this.latest.set(key, { write, id: this.lastId + 1 })
      logged.push(`[${JSON.stringify(key)},${json},${dropAt}]`)
    }
    const append: RowPlan['append'] = logged.length > 0 ? [++this.lastId, `[${logged.join(',')}]`] : undefined
    this.length += append?.[1].length ?? 0
    if (!this.empty && (idle || this.length > MAX_LENGTH)) this.working ??= this.startWork()
    // It keeps ahead of what is appended, however large the commits.
    const clearTo = this.workOff(rows, Math.max(WORKED_OFF_PER_COMMIT, 2 * logged.length))
    return { rows, append, clearTo }
  }

  private startWork(): MeterLog['working'] {
    this.length = 0
    return { keys: [...this.latest.keys()].sort(), upTo: this.lastId }
  }

  private workOff(rows: RowWrite[], count: number): number | undefined {
    if (this.working === undefined) return undefined
    const { keys, upTo } = this.working
    for (const key of keys.splice(-count)) {
      const write = this.find(key)
      if (write !== undefined) rows.push(write)
    }
    if (keys.length > 0) return undefined
    for (const [key, { id }] of this.latest) if (id <= upTo) this.latest.delete(key)
    this.working = undefined
    return upTo
  }
}
