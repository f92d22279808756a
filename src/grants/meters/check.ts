// Checks a cost against all the meters that a request draws on, and words the refusal.
import type { Grant, LineageAllowance } from '../grant.js'
import { Refusal } from '../refusal.js'
import { type Amounts, exceeds, least } from './amount.js'
import {
  amountLeft,
  amountsSpent,
  amountUnspent,
  type Quota,
  type Rate,
  rateWaitMs,
  recentCalls,
  type Usage,
  unitInShortage,
} from './meter.js'

/** How long a client is told to wait for other calls' reservations. Few model calls end sooner. A round guess. */
const HELD_RETRY_MS = 2000

/** One quota with its usage. All the meters of a request are drawn together or not at all. */
export interface Meter {
  readonly kind: 'allow' | 'limits' | 'pool' | 'workload'
  readonly quota: Quota
  readonly usage: Usage
  readonly grant?: string
  readonly allowance?: string
  /** When a pool's totals next start afresh. Other meters have no window. */
  readonly windowEnd?: number
}

/**
 * The refusal for a cost that cannot be drawn, or undefined if it can. `meters` starts with the caller's own allowance,
 * which is the only meter that a renewal refills. A shortage that nothing can cure is reported first, then one that a
 * renewal cures, and then one that waiting cures.
 */
export function checkMeters(meters: readonly Meter[], cost: Amounts, now: number): Refusal | undefined {
  return checkTotals(meters, cost, now) ?? checkRateAndSlots(meters, now)
}

/** Like `checkMeters`, but it ignores rates and slots. */
export function checkTotals(meters: readonly Meter[], cost: Amounts, now: number): Refusal | undefined {
  let curable: Refusal | undefined
  let held: Refusal | undefined
  for (const meter of meters) {
    const lacking = unitInShortage(meter.quota, meter.usage, cost)
    if (lacking === undefined) continue
    const unit = unitInShortage(meter.quota, { used: amountsSpent(meter.usage), in_flight: 0 }, cost)
    if (unit === undefined) {
      held ??= heldByOthers(meter, lacking, cost)
      continue
    }
    const limit = meter.quota.totals[unit] ?? 0
    const needed = cost[unit] ?? 1
    const details = { ...refusalDetails(meter, unit), needed }
    const state = `${details.meter} has ${amountUnspent(meter.quota, meter.usage, unit)} of ${limit} left, and this needs ${needed}.`
    const canRefill = meter === meters[0] || meter.windowEnd !== undefined
    if (exceeds(needed, limit) || !canRefill) {
      return new Refusal('exhausted', `${state} No renewal can help; do not retry.`, details)
    }
    curable ??=
      meter.windowEnd === undefined
        ? new Refusal('exhausted', `${state} Ask for a renewal, or stop.`, { next: 'renew', ...details })
        : new Refusal('pool_exhausted', state, { retry_after_ms: meter.windowEnd - now, ...details })
  }
  return curable ?? held
}

/**
 * The refusal for a call that fits, but must let one go first that has waited longer for the same meter. A call that
 * has not waited has no `waitingSince`.
 */
export function checkTurn(
  meters: readonly Meter[],
  cost: Amounts,
  now: number,
  waitingSince = Infinity,
): Refusal | undefined {
  for (const meter of meters) {
    const { waiting, held = {} } = meter.usage
    if (waiting === undefined || waiting.until <= now || waiting.since >= waitingSince) continue
    const unit = Object.keys(meter.quota.totals).find((limited) => limited in held)
    if (unit !== undefined) return heldByOthers(meter, unit, cost)
  }
  return undefined
}

function heldByOthers(meter: Meter, unit: string, cost: Amounts): Refusal {
  const { quota, usage } = meter
  const details = { retry_after_ms: HELD_RETRY_MS, ...refusalDetails(meter, unit) }
  const state = `${details.meter} has ${amountUnspent(quota, usage, unit)} of ${quota.totals[unit]} left`
  const held = `running calls have reserved ${usage.held?.[unit]} of that, and this needs ${cost[unit]}`
  return new Refusal('budget_held', `${state}, but ${held}. Wait for them to end, then retry.`, details)
}

function checkRateAndSlots(meters: readonly Meter[], now: number): Refusal | undefined {
  let slowest: Meter | undefined
  let longestWaitMs = 0
  let full: Meter | undefined
  for (const meter of meters) {
    const { rate, in_flight } = meter.quota
    const waitMs = rate === undefined ? 0 : rateWaitMs(rate, meter.usage, now)
    if (waitMs > longestWaitMs) [slowest, longestWaitMs] = [meter, waitMs]
    if (in_flight !== undefined && meter.usage.in_flight >= in_flight) full ??= meter
  }
  if (slowest !== undefined) {
    const details = { retry_after_ms: longestWaitMs, ...refusalDetails(slowest, 'rate') }
    return new Refusal('rate_limited', `${details.meter} is used up for now. Wait, then retry.`, details)
  }
  if (full === undefined) return undefined
  const details = refusalDetails(full, 'in_flight')
  return new Refusal(
    'too_many_in_flight',
    `${details.meter} allows ${full.quota.in_flight} at once. Let one end.`,
    details,
  )
}

function refusalDetails(meter: Meter, unit: string): { meter: string; grant?: string; allowance?: string } {
  return { meter: meterName(meter, unit), grant: meter.grant, allowance: meter.allowance }
}

/** How a refusal names one limit of a meter, such as `limits.usd` or `allow.lookup.rate`. */
export function meterName({ kind, allowance }: Meter, unit: string): string {
  return kind === 'allow' ? `allow.${allowance}.${unit}` : `${kind}.${unit}`
}

/** What a caller can count on: the least that is left in any of its meters, for each unit, the rate and the slots. */
export interface Remaining {
  remaining: Amounts
  /** The limit of the meter that `remaining` comes from, by unit. */
  limits: Amounts
  rate?: { quota: Rate; left: number }
  in_flight?: { limit: number; left: number }
}

export function remainingOf(meters: readonly Meter[], now: number): Remaining {
  const tightest: Remaining = { remaining: {}, limits: {}, rate: undefined, in_flight: undefined }
  for (const { quota, usage } of meters) {
    for (const unit in quota.totals) {
      const rest = least(tightest.remaining[unit], amountLeft(quota, usage, unit) ?? 0)
      if (rest === tightest.remaining[unit]) continue
      tightest.remaining[unit] = rest
      tightest.limits[unit] = quota.totals[unit] ?? 0
    }
    if (quota.rate !== undefined) {
      const rest = Math.max(0, quota.rate.count - recentCalls(quota.rate, usage, now))
      if (rest < (tightest.rate?.left ?? Infinity)) tightest.rate = { quota: quota.rate, left: rest }
    }
    if (quota.in_flight !== undefined) {
      const rest = Math.max(0, quota.in_flight - usage.in_flight)
      if (rest < (tightest.in_flight?.left ?? Infinity)) tightest.in_flight = { limit: quota.in_flight, left: rest }
    }
  }
  return tightest
}

/** The meter of each grant's `limits`. */
export function limitMeters(grants: readonly Grant[]): Meter[] {
  return grants.map(({ id, limits, usage }) => ({ kind: 'limits', quota: limits, usage, grant: id }))
}

/** The meters that a call draws on along a lineage: for each grant, its allowance and then its `limits`. */
export function metersAlong(lineage: readonly LineageAllowance[]): Meter[] {
  const meters: Meter[] = []
  for (const { grant, allowance, usage } of lineage) {
    meters.push({ kind: 'allow', quota: allowance.quota, usage, grant: grant.id, allowance: allowance.name })
    meters.push({ kind: 'limits', quota: grant.limits, usage: grant.usage, grant: grant.id, allowance: undefined })
  }
  return meters
}
