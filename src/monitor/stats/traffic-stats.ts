import { randomBytes } from 'node:crypto'
import type { Logger } from 'pino'
import { dateOf } from '../../grants/dates.js'
import type { Door } from '../../grants/operation.js'
import type { Entry } from '../../ledger/entry.js'
import { logFault } from '../../store/faults.js'
import { type Store, Table } from '../../store/store.js'
import {
  byDoor,
  DOORS,
  emptyShare,
  RANGES,
  type TimeRange,
  TrafficBreakdown,
  type TrafficShare,
  type TrafficStep,
} from './breakdown.js'

const MINUTE = 60_000
const LEADERS = 20
const MAX_SHARES = 20_000
const SHARES_AFTER_PRUNING = 200

/** Each range has rows of its own, by `START NODE`, so reading one costs the same however long the ledger is. */
export const SCALES: Record<TimeRange, { stepMs: number; steps: number; rows: Table<TrafficStep> }> = {
  '15m': { stepMs: 10_000, steps: 90, rows: new Table('activity-15m') },
  '3h': { stepMs: 2 * MINUTE, steps: 90, rows: new Table('activity-3h') },
  '24h': { stepMs: 15 * MINUTE, steps: 96, rows: new Table('activity-24h') },
  '7d': { stepMs: 120 * MINUTE, steps: 84, rows: new Table('activity-7d') },
}

type TrafficOwner = Pick<Entry, 'grant' | 'agent' | 'task' | 'workload'>

/**
 * Counts this node's requests by door and grant. A request costs one lookup; the rest happens in `save`. Each process
 * writes rows of its own, so nodes never wait for each other and a row that failed is simply written again.
 */
export class TrafficStats {
  private readonly node = randomBytes(6).toString('hex')
  private readonly fresh = byDoor(() => new Map<string | undefined, TrafficShare>())
  private readonly open = new Map<TimeRange, OpenStep>()
  private unsaved = false

  constructor(
    private readonly store: Store,
    private readonly log: Logger,
  ) {}

  shareOf(door: Door, holder: TrafficOwner): TrafficShare {
    const shares = this.fresh[door]
    let share = shares.get(holder.grant)
    if (share === undefined) {
      share = emptyShare(holder)
      shares.set(holder.grant, share)
    }
    return share
  }

  async save(): Promise<void> {
    if (!this.unsaved && DOORS.every((door) => this.fresh[door].size === 0)) return
    const now = this.store.now()
    const date = dateOf(now, this.store.corrections)
    const rows = RANGES.map((range) => {
      const { stepMs, steps, rows } = SCALES[range]
      const start = date - (date % stepMs)
      let step = this.open.get(range)
      if (step?.start !== start) step = new OpenStep(start)
      this.open.set(range, step)
      for (const door of DOORS) for (const share of this.fresh[door].values()) step.add(door, share)
      return { key: rows.key(`${start} ${this.node}`), value: step.row(), dropAt: now + (steps + 1) * stepMs }
    })
    for (const door of DOORS) this.fresh[door].clear()
    this.unsaved = false
    const keys = rows.map(({ key }) => key)
    const saving = this.store.transact(
      keys,
      (tx) => {
        for (const { key, value, dropAt } of rows) tx.put(key, value, dropAt)
      },
      { lazy: true },
    )
    await saving.catch((error) => {
      logFault(this.log, error, 'the activity of this node was not saved')
      this.unsaved = true
    })
  }
}

/** The step of time that a range is in. */
class OpenStep {
  private readonly doors = byDoor(() => ({
    allowed: 0,
    refused: 0,
    grants: new TrafficBreakdown('grant'),
    agents: new TrafficBreakdown('agent'),
  }))

  constructor(readonly start: number) {}

  add(door: Door, share: TrafficShare): void {
    const sums = this.doors[door]
    sums.allowed += share.allowed
    sums.refused += share.refused
    if (sums.grants.size >= MAX_SHARES) sums.grants.prune(SHARES_AFTER_PRUNING)
    if (sums.agents.size >= MAX_SHARES) sums.agents.prune(SHARES_AFTER_PRUNING)
    sums.grants.add(share)
    sums.agents.add(share)
  }

  row(): TrafficStep {
    const row: TrafficStep = {}
    for (const door of DOORS) {
      const { allowed, refused, grants, agents } = this.doors[door]
      if (grants.size > 0)
        row[door] = { allowed, refused, grants: grants.leaders(LEADERS), agents: agents.leaders(LEADERS) }
    }
    return row
  }
}
