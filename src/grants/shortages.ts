// Finds the meters that stop a grant, and whose they are. A child's budget may be spent at any of its ancestors.
import { allowancesAlong, type LineageGrant, steppedDownFrom } from './grant.js'
import { type Amount, exceeds } from './meters/amount.js'
import { limitMeters, type Meter, meterName, metersAlong, remainingOf } from './meters/check.js'
import type { Quota } from './meters/meter.js'
import type { RefusalDetails } from './refusal.js'

/** One limit of a quota. `unit` is that of a total, or else `rate` or `in_flight`. */
export interface Limit {
  unit: string
  limit: Amount
  /** The window of a rate. */
  per_seconds?: number
}

/** A limit that stops a grant. `name` is the one that refusals give it, such as `limits.usd` or `allow.lookup.calls`. */
export interface MeterShortage extends Limit, Pick<Meter, 'kind' | 'grant' | 'allowance' | 'windowEnd'> {
  name: string
  left: Amount
  /** What a call that it refused would have cost. */
  needed?: Amount
}

export type PastRefusal = Pick<RefusalDetails, 'meter' | 'allowance' | 'needed'>

export function limitsOf({ totals, rate, in_flight }: Quota): Limit[] {
  const limits: Limit[] = Object.entries(totals).map(([unit, limit]) => ({ unit, limit }))
  if (rate !== undefined) limits.push({ unit: 'rate', limit: rate.count, per_seconds: rate.per_ms / 1000 })
  if (in_flight !== undefined) limits.push({ unit: 'in_flight', limit: in_flight })
  return limits
}

/**
 * Lists what stops a lineage's first grant: each total that has been used up, and each limit that would give one of
 * `refusals` again. `shared` holds the meters of its pool and its workload.
 */
export function shortagesOf(
  lineage: readonly LineageGrant[],
  shared: Meter[],
  refusals: PastRefusal[],
  now: number,
): MeterShortage[] {
  const meters = [...limitMeters(lineage.map(({ grant }) => grant)), ...allowanceMeters(lineage, refusals), ...shared]
  const shortages = new Map<string, MeterShortage>()
  for (const meter of meters) {
    const { kind, grant, allowance, windowEnd, quota, usage } = meter
    const { remaining, rate, in_flight } = remainingOf([meter], now)
    for (const limit of limitsOf(quota)) {
      const { unit } = limit
      const name = meterName(meter, unit)
      const left = remaining[unit] ?? (unit === 'rate' ? rate : in_flight)?.left ?? 0
      const refusal = refusals.find((one) => one.meter === name)
      const needed = refusal?.needed !== undefined && exceeds(refusal.needed, left) ? refusal.needed : undefined
      // A limit of zero, a full rate and full slots are all ordinary, until they refuse a call.
      const isSpent = !exceeds(left, 0) && (refusal !== undefined || exceeds(usage.used[unit] ?? 0, 0))
      if (!isSpent && needed === undefined) continue
      shortages.set(`${grant} ${name}`, { ...limit, kind, grant, allowance, windowEnd, name, left, needed })
    }
  }
  return [...shortages.values()]
}

/** The meters of the grant's allowances, and of those that they narrow. A root may have thousands that are unused. */
function allowanceMeters(lineage: readonly LineageGrant[], refusals: PastRefusal[]): Meter[] {
  const [own] = lineage
  if (own === undefined) return []
  const names =
    lineage.length === 1
      ? [...Object.keys(own.grant.lines), ...refusals.map(({ allowance }) => allowance)]
      : own.terms.source.allowances.map(({ name }) => name)
  const chains = names.map((name) => allowancesAlong(lineage, name))
  const open = chains.filter((chain) => !chain.some(({ grant, allowance }) => steppedDownFrom(grant, allowance)))
  return open.flatMap(metersAlong).filter(({ kind }) => kind === 'allow')
}
