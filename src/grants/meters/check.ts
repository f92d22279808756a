import type { LineageAllowance } from '../grant.js'
import { Refusal } from '../refusal.js'
import { type Amounts, exceeds, least } from './amount.js'
import { left, type Quota, type Rate, rateWait, recentCalls, shortUnit, type Usage } from './meter.js'

/** One quota with its usage. All the meters of a request are drawn together or not at all. */
export interface Meter {
  readonly kind: 'allow' | 'limits' | 'pool' | 'workload'
  readonly quota: Quota
  readonly usage: Usage
  readonly grant?: string
  readonly allowance?: string
  /** For a pool: when its totals start afresh. */
  readonly windowEnd?: number
}

/**
 * Why `cost` cannot be drawn, if it cannot. `meters` starts with the caller's own allowance, the only one that it can
 * have refilled. What nothing cures is reported first, then what a renewal cures, then what waiting does.
 */
export function checkMeters(meters: readonly Meter[], cost: Amounts, now: number): Refusal | undefined {
  return checkTotals(meters, cost, now) ?? checkRateAndSlots(meters, now)
}

export function checkTotals(meters: readonly Meter[], cost: Amounts, now: number): Refusal | undefined {
  let curable: Refusal | undefined
  for (const meter of meters) {
    const unit = shortUnit(meter.quota, meter.usage, cost)
    if (unit === undefined) continue
    const limit = meter.quota.totals[unit] ?? 0
    const wanted = cost[unit] ?? 1
    const about = details(meter, unit)
    const state = `${about.meter} has ${left(meter.quota, meter.usage, unit)} of ${limit} left, and this needs ${wanted}.`
    if (exceeds(wanted, limit) || (meter !== meters[0] && meter.windowEnd === undefined)) {
      return new Refusal('exhausted', `${state} No renewal can help; do not retry.`, about)
    }
    curable ??=
      meter.windowEnd === undefined
        ? new Refusal('exhausted', `${state} Ask for a renewal, or stop.`, { next: 'renew', ...about })
        : new Refusal('pool_exhausted', state, { retry_after_ms: meter.windowEnd - now, ...about })
  }
  return curable
}

function checkRateAndSlots(meters: readonly Meter[], now: number): Refusal | undefined {
  let slowest: Meter | undefined
  let longest = 0
  let full: Meter | undefined
  for (const meter of meters) {
    const { rate, in_flight } = meter.quota
    const wait = rate === undefined ? 0 : rateWait(rate, meter.usage, now)
    if (wait > longest) [slowest, longest] = [meter, wait]
    if (in_flight !== undefined && meter.usage.in_flight >= in_flight) full ??= meter
  }
  if (slowest !== undefined) {
    const about = { retry_after_ms: longest, ...details(slowest, 'rate') }
    return new Refusal('rate_limited', `${about.meter} is used up for now. Wait, then retry.`, about)
  }
  if (full === undefined) return undefined
  const about = details(full, 'in_flight')
  return new Refusal('too_many_in_flight', `${about.meter} allows ${full.quota.in_flight} at once. Let one end.`, about)
}

function details(meter: Meter, unit: string): { meter: string; grant?: string; allowance?: string } {
  const { kind, grant, allowance } = meter
  return { meter: kind === 'allow' ? `allow.${allowance}.${unit}` : `${kind}.${unit}`, grant, allowance }
}

/** The tightest of each kind of meter: what a caller can count on. */
export interface Remaining {
  remaining: Amounts
  /** The limit of the meter that `remaining` comes from, by unit. */
  limits: Amounts
  rate?: { quota: Rate; left: number }
  in_flight?: { limit: number; left: number }
}

export function remainingOf(meters: readonly Meter[], now: number): Remaining {
  const standing: Remaining = { remaining: {}, limits: {}, rate: undefined, in_flight: undefined }
  for (const { quota, usage } of meters) {
    for (const unit in quota.totals) {
      const rest = least(standing.remaining[unit], left(quota, usage, unit) ?? 0)
      if (rest === standing.remaining[unit]) continue
      standing.remaining[unit] = rest
      standing.limits[unit] = quota.totals[unit] ?? 0
    }
    if (quota.rate !== undefined) {
      const rest = Math.max(0, quota.rate.count - recentCalls(quota.rate, usage, now))
      if (rest < (standing.rate?.left ?? Infinity)) standing.rate = { quota: quota.rate, left: rest }
    }
    if (quota.in_flight !== undefined) {
      const rest = Math.max(0, quota.in_flight - usage.in_flight)
      if (rest < (standing.in_flight?.left ?? Infinity)) standing.in_flight = { limit: quota.in_flight, left: rest }
    }
  }
  return standing
}

/** The meters of a call along a lineage: each link's allowance, then its grant's `limits`. */
export function metersAlong(links: readonly LineageAllowance[]): Meter[] {
  const meters: Meter[] = []
  for (const { grant, allowance, line } of links) {
    meters.push({ kind: 'allow', quota: allowance.quota, usage: line, grant: grant.id, allowance: allowance.name })
    meters.push({ kind: 'limits', quota: grant.limits, usage: grant.usage, grant: grant.id, allowance: undefined })
  }
  return meters
}
