import { aheadMs, type Corrections } from './dates.js'
import { type Usage, unused } from './meter.js'
import type { Pool } from './terms.js'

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
