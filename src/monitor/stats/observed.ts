// Counts what sites in observe mode would have refused, by visitor. The ledger cannot say, because it folds a flood of
// refusals into entries that name nobody.

import { randomBytes } from 'node:crypto'
import type { Logger } from 'pino'
import { z } from 'zod'
import { dateOf } from '../../grants/dates.js'
import type { Entry } from '../../ledger/entry.js'
import { logFault } from '../../store/faults.js'
import type { Store } from '../../store/store.js'
import { Table } from '../../store/table.js'
import { DAY_MS } from '../../syntax/duration.js'
import { largest } from './breakdown.js'

/** The counts cover today and the days before it, in UTC. A week is long enough to judge a site's rules by. */
const DAYS = 7
/** A row keeps this many groups, and a reply as many. The value is a round guess. */
const MAX_STORED_GROUPS = 100
/** A day that has this many groups in memory is pruned to its largest. Both numbers are round guesses. */
const MAX_GROUPS = 20_000
const GROUPS_AFTER_PRUNING = 1000
/** A group's latest target is cut to this length, so that a row stays small. */
const MAX_TARGET_LENGTH = 200

const groupSchema = z.object({
  host: z.string().optional().describe("The site's host"),
  visitor: z.string().describe('A workload, an address prefix, a User-Agent or an address'),
  code: z.string().optional(),
  requests: z.number(),
  latest: z.object({ time: z.string(), operation: z.string().optional(), target: z.string().optional() }),
})
type Group = z.output<typeof groupSchema>

export const observedSchema = z.object({
  since: z.string(),
  requests: z.number().describe('All of them, including those of visitors who are not listed'),
  groups: z.array(groupSchema).describe('By site, visitor and code, the largest first'),
})
export type Observed = z.output<typeof observedSchema>

/** One process's counts of one day, keyed `START NODE`. */
const OBSERVED = new Table<Omit<Observed, 'since'>>('observed')

/** Counts in memory, and writes a row of its own for each day, as `TrafficStats` does. */
export class ObservedRefusals {
  private readonly node = randomBytes(6).toString('hex')
  private day = { start: 0, requests: 0, groups: new Map<string, Group>() }
  private hasUnsavedCounts = false

  constructor(
    private readonly store: Store,
    private readonly log: Logger,
    /** How long the ledger keeps entries in the store, if it does not keep them all. */
    private readonly retentionMs: () => number | undefined,
  ) {}

  count({ host, workload, task, data, code, operation, target }: Entry): void {
    const date = this.date()
    if (date >= this.day.start + DAY_MS) {
      this.save()
      this.day = { start: date - (date % DAY_MS), requests: 0, groups: new Map() }
    }
    const { day } = this
    if (day.groups.size >= MAX_GROUPS) day.groups = merge(leaders(day.groups, GROUPS_AFTER_PRUNING))
    // An anonymous visitor's task is its address, which must not stay in the store for longer than its entries do.
    const keepsAddresses = DAYS * DAY_MS <= (this.retentionMs() ?? Infinity)
    const [prefix, address] = keepsAddresses ? [task, data?.address] : []
    const visitor = workload ?? prefix ?? String(data?.user_agent || address || 'Unknown')
    const latest = { time: new Date(date).toISOString(), operation, target: target?.slice(0, MAX_TARGET_LENGTH) }
    addGroup(day.groups, { host, visitor, code, requests: 1, latest })
    day.requests++
    this.hasUnsavedCounts = true
  }

  async save(): Promise<void> {
    if (!this.hasUnsavedCounts) return
    this.hasUnsavedCounts = false
    const { start, requests, groups } = this.day
    const key = OBSERVED.key(`${start} ${this.node}`)
    const row = { requests, groups: leaders(groups, MAX_STORED_GROUPS) }
    const dropAt = this.store.now() + (start + DAYS * DAY_MS - this.date())
    await this.store
      .transact([key], (tx) => tx.put(key, row, dropAt), { lazy: true })
      .catch((error) => {
        logFault(this.log, error, 'what observe mode would have refused was not saved')
        this.hasUnsavedCounts = true
      })
  }

  /** Sums the counts of all nodes. This node's own are saved first, so that they are up to date. */
  async read(): Promise<Observed> {
    await Promise.all([this.save(), this.store.flush()])
    const date = this.date()
    const since = date - (date % DAY_MS) - (DAYS - 1) * DAY_MS
    const groups = new Map<string, Group>()
    let requests = 0
    for await (const [, row] of this.store.reader.rows(OBSERVED, 'forward', String(since))) {
      requests += row.requests
      for (const group of row.groups) addGroup(groups, group)
    }
    return { since: new Date(since).toISOString(), requests, groups: leaders(groups, MAX_STORED_GROUPS) }
  }

  private date(): number {
    return dateOf(this.store.now(), this.store.corrections)
  }
}

/** Replaces the group and does not change it, since a row that is being saved may hold the old one. */
function addGroup(groups: Map<string, Group>, group: Group): void {
  const key = `${group.host} ${group.code} ${group.visitor}`
  const known = groups.get(key)
  const latest = known !== undefined && known.latest.time > group.latest.time ? known.latest : group.latest
  groups.set(key, { ...group, requests: group.requests + (known?.requests ?? 0), latest })
}

function merge(list: Group[]): Map<string, Group> {
  const groups = new Map<string, Group>()
  for (const group of list) addGroup(groups, group)
  return groups
}

function leaders(groups: Map<string, Group>, count: number): Group[] {
  return largest(groups.values(), ({ requests }) => requests, count)
}
