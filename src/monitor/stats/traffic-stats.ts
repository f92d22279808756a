import { randomBytes } from 'node:crypto'
import type { Logger } from 'pino'
import { dateOf } from '../../grants/dates.js'
import type { Door } from '../../grants/operation.js'
import { logFault } from '../../store/faults.js'
import type { Store, Tx } from '../../store/store.js'
import { Table } from '../../store/table.js'
import type { TimeRange, TrafficOwner, TrafficShare, TrafficStep } from './breakdown.js'
import { byDoor, DOORS, emptyShare, RANGES, TrafficBreakdown } from './breakdown.js'

const MINUTE_MS = 60_000
/** The grants and agents that a step's row keeps for each measure. It is twice what a ranking shows. */
const STORED_LEADERS = 20
/** A step that has this many grants or agents in memory is pruned to its leaders. Both numbers are round guesses. */
const MAX_SHARES = 20_000
const SHARES_AFTER_PRUNING = 200

/**
 * The steps of each range. A range has its own rows, keyed `START NODE`, so reading it costs the same however long the
 * ledger is.
 */
export const SCALES: Record<TimeRange, { stepMs: number; steps: number; rows: Table<TrafficStep> }> = {
  '15m': { stepMs: 10_000, steps: 90, rows: new Table('activity-15m') },
  '3h': { stepMs: 2 * MINUTE_MS, steps: 90, rows: new Table('activity-3h') },
  '24h': { stepMs: 15 * MINUTE_MS, steps: 96, rows: new Table('activity-24h') },
  '7d': { stepMs: 120 * MINUTE_MS, steps: 84, rows: new Table('activity-7d') },
}

/**
 * Counts this node's requests by door and grant. A request costs one lookup; the rest happens in `save`. Each process
 * writes rows of its own, so nodes never wait for each other and a row that failed is simply written again.
 */
export class TrafficStats {
  private readonly node = randomBytes(6).toString('hex')
  private readonly sinceLastSave = byDoor(() => new Map<string | undefined, TrafficShare>())
  private readonly openSteps = new Map<TimeRange, OpenStep>()
  private lastSaveFailed = false

  constructor(
    private readonly store: Store,
    private readonly log: Logger,
  ) {}

  shareOf(door: Door, owner: TrafficOwner): TrafficShare {
    const shares = this.sinceLastSave[door]
    let share = shares.get(owner.grant)
    if (share === undefined) {
      share = emptyShare(owner)
      shares.set(owner.grant, share)
    }
    return share
  }

  async save(): Promise<void> {
    if (!this.lastSaveFailed && DOORS.every((door) => this.sinceLastSave[door].size === 0)) return
    const now = this.store.now()
    const date = dateOf(now, this.store.corrections)
    const rows = RANGES.map((range) => {
      const { stepMs, steps, rows } = SCALES[range]
      const start = date - (date % stepMs)
      let step = this.openSteps.get(range)
      if (step?.start !== start) step = new OpenStep(start)
      this.openSteps.set(range, step)
      for (const door of DOORS) for (const share of this.sinceLastSave[door].values()) step.add(door, share)
      return { key: rows.key(`${start} ${this.node}`), value: step.row(), dropAt: now + (steps + 1) * stepMs }
    })
    for (const door of DOORS) this.sinceLastSave[door].clear()
    this.lastSaveFailed = false
    const keys = rows.map(({ key }) => key)
    const putRows = (tx: Tx): void => {
      for (const { key, value, dropAt } of rows) tx.put(key, value, dropAt)
    }
    await this.store.transact(keys, putRows, { lazy: true }).catch((error) => {
      logFault(this.log, error, 'the activity of this node was not saved')
      this.lastSaveFailed = true
    })
  }
}

/** The sums of a range's current step of time, which is still being added to. */
class OpenStep {
  private readonly doors = byDoor(() => ({
    allowed: 0,
    refused: 0,
    grants: new TrafficBreakdown('grant'),
    agents: new TrafficBreakdown('agent'),
  }))

  constructor(readonly start: number) {}

  add(door: Door, share: TrafficShare): void {
    const totals = this.doors[door]
    totals.allowed += share.allowed
    totals.refused += share.refused
    if (totals.grants.sums.size >= MAX_SHARES) totals.grants.prune(SHARES_AFTER_PRUNING)
    if (totals.agents.sums.size >= MAX_SHARES) totals.agents.prune(SHARES_AFTER_PRUNING)
    totals.grants.add(share)
    totals.agents.add(share)
  }

  row(): TrafficStep {
    const row: TrafficStep = {}
    for (const door of DOORS) {
      const { allowed, refused, grants, agents } = this.doors[door]
      if (grants.sums.size > 0)
        row[door] = { allowed, refused, grants: grants.leaders(STORED_LEADERS), agents: agents.leaders(STORED_LEADERS) }
    }
    return row
  }
}
