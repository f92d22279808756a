import { type Usage, unused } from './meter.js'
import type { Pool } from './terms.js'

export interface PoolUsage extends Usage {
  /** When the window that `used` belongs to closes; 0 for a pool without one. */
  window_end: number
}

/** The pool as it stands at `now`. A new window clears the totals; slots and the rate carry over. */
export function currentUsage(pool: Pool, stored: PoolUsage | undefined, now: number): PoolUsage {
  const usage = stored ?? { window_end: 0, ...unused() }
  if (pool.per_ms === undefined || now < usage.window_end) return usage
  return { ...usage, used: {}, window_end: (Math.floor(now / pool.per_ms) + 1) * pool.per_ms }
}
