import { aheadMs, type Corrections } from '../dates.js'
import type { Pool } from '../terms.js'
import { type Amount, type Amounts, add, addAll, exceeds, least, subtract, zeroLike } from './amount.js'

/** The units that every call is counted in. All others are units of spend. */
export const COUNTS = ['calls', 'writes', 'bytes']

export interface Rate {
  count: number
  per_ms: number
}

/** How much. What is not named is not limited. */
export interface Quota {
  /** `calls`, `writes`, `bytes` and units of spend. */
  totals: Amounts
  rate?: Rate
  in_flight?: number
}

/** What has been drawn against one quota. */
export interface Usage {
  used: Amounts
  in_flight: number
  /** Calls inside the rate's window, oldest group first: `[time of the group's last call, calls]`. */
  recent?: [number, number][]
}

/** The rate is a true sliding window. Grouping its calls bounds the state, and errs only towards waiting. */
const RATE_GROUPS = 20

export function unused(): Usage {
  return { used: {}, in_flight: 0 }
}

export function left(quota: Quota, usage: Usage, unit: string): Amount | undefined {
  const limit = quota.totals[unit]
  if (limit === undefined) return undefined
  const rest = subtract(limit, usage.used[unit])
  return exceeds(0, rest) ? zeroLike(limit) : rest
}

/** The first unit of which `cost` is more than what is left. */
export function shortUnit(quota: Quota, usage: Usage, cost: Amounts): string | undefined {
  for (const unit in quota.totals) {
    // A call must find at least one byte left, though what it will move is not known yet.
    const wanted = unit === 'bytes' ? (cost.bytes ?? 1) : cost[unit]
    if (wanted !== undefined && exceeds(add(usage.used[unit], wanted), quota.totals[unit] ?? 0)) return unit
  }
  return undefined
}

export function recentCalls(rate: Rate, usage: Usage, now: number): number {
  let calls = 0
  for (const [time, count] of usage.recent ?? []) if (time + rate.per_ms > now) calls += count
  return calls
}

/** Milliseconds until the rate admits one more call; 0 if it does now. */
export function rateWait(rate: Rate, usage: Usage, now: number): number {
  let calls = recentCalls(rate, usage, now)
  if (calls < rate.count) return 0
  for (const [time, count] of usage.recent ?? []) {
    if (time + rate.per_ms <= now) continue
    calls -= count
    if (calls < rate.count) return time + rate.per_ms - now
  }
  return rate.per_ms
}

/** Takes the cost, a slot and a place in the rate. The caller has checked all three. */
export function charge(quota: Quota, usage: Usage, cost: Amounts, now: number): void {
  addAll(usage.used, cost)
  usage.in_flight++
  if (quota.rate === undefined) return
  const { per_ms } = quota.rate
  const groupMs = per_ms / RATE_GROUPS
  const last = usage.recent?.at(-1)
  if (last !== undefined && Math.floor(last[0] / groupMs) >= Math.floor(now / groupMs)) {
    last[0] = Math.max(last[0], now)
    last[1]++
  } else {
    usage.recent = [...(usage.recent ?? []).filter(([time]) => time + per_ms > now), [now, 1]]
  }
}

/** The quota that is within both. */
export function tighter(a: Quota, b: Quota): Quota {
  const totals = { ...a.totals }
  for (const [unit, limit] of Object.entries(b.totals)) totals[unit] = least(totals[unit], limit)
  const slots = Math.min(a.in_flight ?? Infinity, b.in_flight ?? Infinity)
  return { totals, rate: slower(a.rate, b.rate), in_flight: slots === Infinity ? undefined : slots }
}

/** Within both in burst and on average: `60/min` and `2/s` give two calls in two seconds. */
function slower(a: Rate | undefined, b: Rate | undefined): Rate | undefined {
  if (a === undefined || b === undefined) return a ?? b
  const count = Math.min(a.count, b.count)
  const span = (rate: Rate): number => Math.ceil(rate.per_ms / Math.floor(rate.count / count))
  return { count, per_ms: Math.max(span(a), span(b)) }
}

export interface PoolUsage extends Usage {
  /** When the window that `used` belongs to closes; 0 for a pool without one. */
  window_end: number
}

/**
 * The pool as it stands at `now`. A new window clears the totals; slots and the rate carry over. Windows end on
 * round dates.
 */
export function currentUsage(
  pool: Pool,
  stored: PoolUsage | undefined,
  now: number,
  corrections: Corrections = [],
): PoolUsage {
  const usage = stored ?? { window_end: 0, ...unused() }
  if (pool.per_ms === undefined || now < usage.window_end) return usage
  // After a correction the next round date may be moments away, and a window that short would be a second budget.
  const from = corrections.length > 0 ? Math.max(now, usage.window_end + pool.per_ms / 2) : now
  const leadMs = aheadMs(corrections)
  return { ...usage, used: {}, window_end: (Math.floor((from - leadMs) / pool.per_ms) + 1) * pool.per_ms + leadMs }
}
