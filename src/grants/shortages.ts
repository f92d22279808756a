// Finds the meters that stop a grant, and whose they are. A child's budget may be spent at any of its ancestors.
import { allowancesAlong, type LineageGrant, steppedDownFrom } from './grant.js'
import { type Amount, exceeds } from './meters/amount.js'
import { limitMeters, type Meter, metersAlong } from './meters/check.js'
import { amountLeft } from './meters/meter.js'

/** One total of one meter. `name` is the one that refusals give it, such as `limits.usd` or `allow.lookup.calls`. */
export interface MeterTotal extends Pick<Meter, 'kind' | 'grant' | 'allowance' | 'windowEnd'> {
  name: string
  unit: string
  limit: Amount
  left: Amount
}

/**
 * Lists the totals that bind a lineage's first grant and have been drawn on. `shared` holds the meters of its pool and
 * its workload.
 */
export function totalsInUse(lineage: readonly LineageGrant[], shared: Meter[]): MeterTotal[] {
  const limits = limitMeters(lineage.map(({ grant }) => grant))
  const totals = new Map<string, MeterTotal>()
  for (const { kind, grant, allowance, windowEnd, quota, usage } of [
    ...limits,
    ...allowanceMeters(lineage),
    ...shared,
  ]) {
    for (const [unit, limit] of Object.entries(quota.totals)) {
      if (!exceeds(usage.used[unit] ?? 0, 0)) continue
      const name = kind === 'allow' ? `allow.${allowance}.${unit}` : `${kind}.${unit}`
      const left = amountLeft(quota, usage, unit) ?? limit
      totals.set(`${grant} ${name}`, { kind, grant, allowance, windowEnd, name, unit, limit, left })
    }
  }
  return [...totals.values()]
}

export function isSpent({ left }: MeterTotal): boolean {
  return !exceeds(left, 0)
}

/** The meters of the grant's allowances, and of those that they narrow. A grant may have thousands that are unused. */
function allowanceMeters(lineage: readonly LineageGrant[]): Meter[] {
  const [own] = lineage
  if (own === undefined) return []
  const names =
    lineage.length === 1 ? Object.keys(own.grant.lines) : own.terms.source.allowances.map(({ name }) => name)
  const chains = names.map((name) => allowancesAlong(lineage, name))
  const open = chains.filter((chain) => !chain.some(({ grant, allowance }) => steppedDownFrom(grant, allowance)))
  return open.flatMap(metersAlong).filter(({ kind }) => kind === 'allow')
}
