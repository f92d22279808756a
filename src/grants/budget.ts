// The budget: the view of a grant that its holder reads in order to plan. The field names are part of the API. A refusal
// carries a budget, so this file spells its types out instead of importing them from modules that refuse.
import type { GrantHeader } from './identity.js'
import type { Amounts } from './meters/amount.js'

/** What can still be drawn: the least that is left at the grant, at any ancestor or in the pool. */
export interface Headroom {
  /** A unit that is absent has no limit. */
  remaining: Amounts
  /** For each unit in `remaining`, the limit that it is left of. */
  of: Amounts
  /** What this grant and its descendants have spent. */
  used: Amounts
  /** What their running calls have reserved besides. It is in neither `used` nor `remaining`. */
  held: Amounts
  rate?: { limit: number; per_seconds: number; remaining: number }
  in_flight?: { limit: number; remaining: number }
}

type ScopeView = Partial<Record<'models' | 'tools' | 'apis' | 'urls' | 'paths' | 'methods' | 'except', string[]>> & {
  when?: string
}

export interface AllowanceBudget extends Headroom {
  class: 'read' | 'write' | 'irreversible'
  scope: ScopeView
  /** A further scope that a call must be inside, from narrowing at issue. */
  within?: ScopeView
  cost?: Record<string, string>
  /** The time until the allowance needs an extension or the grant ends. It is 0 from then on. */
  seconds_left: number
  /** The attestation that a call, an extension and a refill would each need, in words. */
  needs: Record<'approve' | 'extend' | 'refill', string>
}

export interface Budget extends GrantHeader {
  seconds_left: number
  revoked?: { at: string; by: string; reason?: string }
  limits: Headroom
  pool?: Headroom & { resets_at?: string }
  allowances: Record<string, AllowanceBudget>
}
