import { type Amount, differs, exceeds, multiply } from './amount.js'
import { amountSpent, type PoolUsage, type Quota } from './meter.js'

/** The share of a pool that has to be spent before people are told. */
export const WARNING_PERCENT = 80

/** A total of a pool that is nearly spent. */
export interface PoolWarning {
  unit: string
  spent: Amount
  limit: Amount
}

/**
 * Finds the totals that have reached `WARNING_PERCENT`, and marks them in `usage`. So each is reported once in a
 * window, by whichever node sees it first, and again if its limit is changed.
 */
export function markNearlySpent({ totals }: Quota, usage: PoolUsage): PoolWarning[] {
  const warnings: PoolWarning[] = []
  for (const unit in totals) {
    const limit = totals[unit] ?? 0
    const warnedAt = usage.warned?.[unit]
    if (warnedAt !== undefined && !differs(warnedAt, limit)) continue
    const spent = amountSpent(usage, unit)
    if (!exceeds(spent, 0) || exceeds(multiply(limit, WARNING_PERCENT), multiply(spent, 100))) continue
    usage.warned = { ...usage.warned, [unit]: limit }
    warnings.push({ unit, spent, limit })
  }
  return warnings
}
