// Sums traffic by grant and by agent, and finds the largest shares. The file does no I/O.

import { type Amount, type Amounts, add } from '../../grants/meters/amount.js'
import type { Door } from '../../grants/operation.js'
import type { Entry } from '../../ledger/entry.js'

export const DOORS = ['models', 'tools', 'egress', 'site'] as const satisfies Door[]

export const RANGES = ['15m', '3h', '24h', '7d'] as const
export type TimeRange = (typeof RANGES)[number]

export interface TrafficCounts {
  allowed: number
  refused: number
}

export type TrafficOwner = Pick<Entry, 'grant' | 'agent' | 'task' | 'workload'>

/** The part of one grant, or of one agent with all its grants. Requests that had no valid token have neither. */
export interface TrafficShare extends TrafficCounts, TrafficOwner {
  /** Units other than calls, writes and bytes. */
  spend?: Amounts
}

/** What one door saw in one step of time. The totals are whole; the shares are only the leading ones. */
export interface DoorStep extends TrafficCounts {
  grants: TrafficShare[]
  /** By root grant, each with all that it delegated. Rows that were written in store format 1 lack this. */
  trees?: TrafficShare[]
  /** By the agent of the root grant. */
  agents: TrafficShare[]
}

export type TrafficStep = Partial<Record<Door, DoorStep>>

export function byDoor<T>(make: (door: Door) => T): Record<Door, T> {
  return { models: make('models'), tools: make('tools'), egress: make('egress'), site: make('site') }
}

/** Every share is made here, so that all have one hidden class. */
export function emptyShare({ grant, agent, task, workload }: TrafficOwner): TrafficShare {
  return { grant, agent, task, workload, allowed: 0, refused: 0, spend: undefined }
}

export function requestsOf({ allowed, refused }: TrafficCounts): number {
  return allowed + refused
}

export function addSpend(into: { spend?: Amounts }, unit: string, amount: Amount): void {
  into.spend ??= {}
  into.spend[unit] = add(into.spend[unit], amount)
}

/** Sums shares by grant or by agent. */
export class TrafficBreakdown {
  readonly sums = new Map<string | undefined, TrafficShare>()

  constructor(private readonly by: 'grant' | 'agent') {}

  all(): Iterable<TrafficShare> {
    return this.sums.values()
  }

  add(share: TrafficShare): void {
    let sum = this.sums.get(share[this.by])
    if (sum === undefined) {
      sum = emptyShare(this.by === 'grant' ? share : { agent: share.agent })
      this.sums.set(share[this.by], sum)
    }
    sum.allowed += share.allowed
    sum.refused += share.refused
    for (const unit in share.spend) addSpend(sum, unit, share.spend[unit] ?? '0')
  }

  /** Copies of those that are among the first `count` in calls, in refusals, or in any unit of spend. */
  leaders(count: number): TrafficShare[] {
    const units = new Set<string>()
    for (const { spend } of this.all()) for (const unit in spend) units.add(unit)
    const measures = [
      ({ allowed }: TrafficShare): number => allowed,
      ({ refused }: TrafficShare): number => refused,
      ...[...units].map((unit) => (share: TrafficShare) => Number(share.spend?.[unit] ?? 0)),
    ]
    return structuredClone([...new Set(measures.flatMap((measure) => largest(this.all(), measure, count)))])
  }

  /** Forgets all but the leaders. */
  prune(count: number): void {
    const kept = this.leaders(count)
    this.sums.clear()
    for (const share of kept) this.add(share)
  }
}

/**
 * The `count` largest items above zero, in order. It makes one pass, since sorting ten thousand would hold up requests.
 */
export function largest<T>(items: Iterable<T>, measure: (item: T) => number, count: number): T[] {
  const top: { item: T; size: number }[] = []
  for (const item of items) {
    const size = measure(item)
    if (size <= (top[count - 1]?.size ?? 0)) continue
    top.splice(top.findLastIndex((other) => other.size >= size) + 1, 0, { item, size })
    if (top.length > count) top.pop()
  }
  return top.map(({ item }) => item)
}
