import { randomBytes } from 'node:crypto'
import type { Logger } from 'pino'
import { dateOf } from '../../grants/dates.js'
import type { Door } from '../../grants/operation.js'
import { logFault } from '../../store/faults.js'
import type { Store, Tx } from '../../store/store.js'
import { type Key, Table } from '../../store/table.js'
import type { TimeRange, TrafficOwner, TrafficShare, TrafficStep } from './breakdown.js'
import { byDoor, DOORS, emptyShare, RANGES, TrafficBreakdown } from './breakdown.js'

const MINUTE_MS = 60_000

/** How much of a step is kept. All the numbers are round guesses. */
interface StepBounds {
  /** The grants and agents that its row keeps for each measure. */
  stored: number
  /** With this many grants or agents in memory, it is pruned to `pruned` leaders. */
  held: number
  pruned: number
}

/** The whole gateway's row keeps twice what a ranking shows. Profiles are many, so each keeps less. */
const WHOLE: StepBounds = { stored: 20, held: 20_000, pruned: 200 }
const OF_PROFILE: StepBounds = { stored: 10, held: 1000, pruned: 50 }

interface Scale {
  stepMs: number
  steps: number
  /** The whole gateway's traffic, keyed `START NODE`. */
  rows: Table<TrafficStep>
  /** Each profile's traffic, for users who may see only some, keyed `START NODE PROFILE`. */
  profileRows: Table<TrafficStep>
}

function scale(range: TimeRange, stepMs: number, steps: number): Scale {
  return { stepMs, steps, rows: new Table(`activity-${range}`), profileRows: new Table(`profile-activity-${range}`) }
}

/** The steps of each range. A range has its own rows, so reading it costs the same however long the ledger is. */
export const SCALES: Record<TimeRange, Scale> = {
  '15m': scale('15m', 10_000, 90),
  '3h': scale('3h', 2 * MINUTE_MS, 90),
  '24h': scale('24h', 15 * MINUTE_MS, 96),
  '7d': scale('7d', 120 * MINUTE_MS, 84),
}

interface StepRow {
  key: Key<TrafficStep>
  value: TrafficStep
  dropAt: number
}

/**
 * Counts this node's requests by door and grant. A request costs one lookup; the rest happens in `save`. Each process
 * writes rows of its own, so nodes never wait for each other and a row that failed is simply written again.
 */
export class TrafficStats {
  private readonly node = randomBytes(6).toString('hex')
  private readonly sinceLastSave = byDoor(
    () => new Map<string | undefined, { share: TrafficShare; profile?: string }>(),
  )
  /** Each range's current step of time, with its sums by profile. Those of the whole gateway are under undefined. */
  private readonly openSteps = new Map<TimeRange, { start: number; sums: Map<string | undefined, StepSums> }>()
  private lastSaveFailed = false

  constructor(
    private readonly store: Store,
    private readonly log: Logger,
  ) {}

  shareOf(door: Door, owner: TrafficOwner, profile: string | undefined): TrafficShare {
    const shares = this.sinceLastSave[door]
    let counted = shares.get(owner.grant)
    if (counted === undefined) {
      counted = { share: emptyShare(owner), profile }
      shares.set(owner.grant, counted)
    }
    return counted.share
  }

  async save(): Promise<void> {
    if (!this.lastSaveFailed && DOORS.every((door) => this.sinceLastSave[door].size === 0)) return
    const rows = RANGES.flatMap((range) => this.addToRange(range))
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

  /** Adds what was counted since the last save to a range's current step, and returns the rows that must be written. */
  private addToRange(range: TimeRange): StepRow[] {
    const { stepMs, steps, rows, profileRows } = SCALES[range]
    const now = this.store.now()
    const date = dateOf(now, this.store.corrections)
    const start = date - (date % stepMs)
    let step = this.openSteps.get(range)
    if (step?.start !== start) step = { start, sums: new Map() }
    this.openSteps.set(range, step)

    const changed = new Map(this.lastSaveFailed ? step.sums : [])
    const add = (profile: string | undefined, door: Door, share: TrafficShare): void => {
      const sums = step.sums.get(profile) ?? new StepSums(profile === undefined ? WHOLE : OF_PROFILE)
      sums.add(door, share)
      step.sums.set(profile, sums)
      changed.set(profile, sums)
    }
    for (const door of DOORS) {
      for (const { share, profile } of this.sinceLastSave[door].values()) {
        add(undefined, door, share)
        if (profile !== undefined) add(profile, door, share)
      }
    }
    return [...changed].map(([profile, sums]) => ({
      key:
        profile === undefined ? rows.key(`${start} ${this.node}`) : profileRows.key(`${start} ${this.node} ${profile}`),
      value: sums.row(),
      dropAt: now + (steps + 1) * stepMs,
    }))
  }
}

/** The sums of a range's current step of time, which is still being added to. */
class StepSums {
  private readonly doors = byDoor(() => ({
    allowed: 0,
    refused: 0,
    grants: new TrafficBreakdown('grant'),
    agents: new TrafficBreakdown('agent'),
  }))

  constructor(private readonly bounds: StepBounds) {}

  add(door: Door, share: TrafficShare): void {
    const totals = this.doors[door]
    totals.allowed += share.allowed
    totals.refused += share.refused
    if (totals.grants.sums.size >= this.bounds.held) totals.grants.prune(this.bounds.pruned)
    if (totals.agents.sums.size >= this.bounds.held) totals.agents.prune(this.bounds.pruned)
    totals.grants.add(share)
    totals.agents.add(share)
  }

  row(): TrafficStep {
    const row: TrafficStep = {}
    for (const door of DOORS) {
      const { allowed, refused, grants, agents } = this.doors[door]
      if (grants.sums.size > 0)
        row[door] = {
          allowed,
          refused,
          grants: grants.leaders(this.bounds.stored),
          agents: agents.leaders(this.bounds.stored),
        }
    }
    return row
  }
}
