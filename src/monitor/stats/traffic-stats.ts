import { randomBytes } from 'node:crypto'
import type { Logger } from 'pino'
import { SerialQueue } from '../../async/serial-queue.js'
import { lineageRows } from '../../gate/lineage.js'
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
  inMemory: number
  pruned: number
}

/** The whole gateway's row keeps twice what a ranking shows. Profiles are many, so each keeps less. */
const WHOLE: StepBounds = { stored: 20, inMemory: 20_000, pruned: 200 }
const OF_PROFILE: StepBounds = { stored: 10, inMemory: 1000, pruned: 50 }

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

/** What one grant did at one door since the last save. `tree` is the same share in the name of its root grant. */
interface CountedShare {
  door: Door
  share: TrafficShare
  tree: TrafficShare
  profile?: string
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
  private readonly saves = new SerialQueue()
  private lastSaveFailed = false

  constructor(
    private readonly store: Store,
    private readonly log: Logger,
    /** How long the ledger keeps entries in the store, if it does not keep them all. */
    private readonly retentionMs: () => number | undefined,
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

  /** Resolves once all that has been counted so far is saved, or has failed to be. */
  save(): Promise<void> {
    return this.saves.run(() => this.saveNow())
  }

  private async saveNow(): Promise<void> {
    if (!this.lastSaveFailed && DOORS.every((door) => this.sinceLastSave[door].size === 0)) return
    const taken = DOORS.flatMap((door) => [...this.sinceLastSave[door].values()].map((one) => ({ door, ...one })))
    for (const door of DOORS) this.sinceLastSave[door].clear()
    const counted = await Promise.all(taken.map(async (one) => ({ ...one, tree: await this.asTree(one.share) })))
    const rows = RANGES.flatMap((range) => this.addToRange(range, counted))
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

  /** While the store is out of reach and the root is not in memory, a share stays its own grant's. */
  private async asTree(share: TrafficShare): Promise<TrafficShare> {
    const root = (await lineageRows(this.store, share.grant).catch(() => [])).at(-1)
    return root === undefined ? share : { ...share, grant: root.id, agent: root.agent, task: root.task }
  }

  /** Adds what was counted since the last save to a range's current step, and returns the rows that must be written. */
  private addToRange(range: TimeRange, counted: CountedShare[]): StepRow[] {
    const { stepMs, steps, rows, profileRows } = SCALES[range]
    const now = this.store.now()
    const date = dateOf(now, this.store.corrections)
    const start = date - (date % stepMs)
    let step = this.openSteps.get(range)
    if (step?.start !== start) step = { start, sums: new Map() }
    this.openSteps.set(range, step)

    const changed = new Map(this.lastSaveFailed ? step.sums : [])
    const add = (profile: string | undefined, one: CountedShare): void => {
      const sums = step.sums.get(profile) ?? new StepSums(profile === undefined ? WHOLE : OF_PROFILE)
      sums.add(one)
      step.sums.set(profile, sums)
      changed.set(profile, sums)
    }
    const keepsAddresses = (steps + 1) * stepMs <= (this.retentionMs() ?? Infinity)
    for (const one of keepsAddresses ? counted : counted.map(withoutAddress)) {
      add(undefined, one)
      if (one.profile !== undefined) add(one.profile, one)
    }
    return [...changed].map(([profile, sums]) => ({
      key:
        profile === undefined ? rows.key(`${start} ${this.node}`) : profileRows.key(`${start} ${this.node} ${profile}`),
      value: sums.row(),
      dropAt: now + (steps + 1) * stepMs,
    }))
  }
}

/** An anonymous visitor's task is its address, which must not stay in the store for longer than its entries do. */
function withoutAddress(counted: CountedShare): CountedShare {
  const { share, tree } = counted
  if (tree.agent !== 'anonymous') return counted
  return { ...counted, share: { ...share, task: undefined }, tree: { ...tree, task: undefined } }
}

/** The sums of a range's current step of time, which is still being added to. */
class StepSums {
  private readonly doors = byDoor(() => ({
    allowed: 0,
    refused: 0,
    grants: new TrafficBreakdown('grant'),
    trees: new TrafficBreakdown('grant'),
    agents: new TrafficBreakdown('agent'),
  }))

  constructor(private readonly bounds: StepBounds) {}

  add({ door, share, tree }: CountedShare): void {
    const totals = this.doors[door]
    totals.allowed += share.allowed
    totals.refused += share.refused
    for (const shares of [totals.grants, totals.trees, totals.agents]) {
      if (shares.sums.size >= this.bounds.inMemory) shares.prune(this.bounds.pruned)
    }
    totals.grants.add(share)
    totals.trees.add(tree)
    totals.agents.add(tree)
  }

  row(): TrafficStep {
    const row: TrafficStep = {}
    for (const door of DOORS) {
      const { allowed, refused, grants, trees, agents } = this.doors[door]
      if (grants.sums.size === 0) continue
      const leaders = (shares: TrafficBreakdown): TrafficShare[] => shares.leaders(this.bounds.stored)
      row[door] = { allowed, refused, grants: leaders(grants), trees: leaders(trees), agents: leaders(agents) }
    }
    return row
  }
}
