// What the SDK sends to the gateway's routes, and gets back from them.
import type { ApprovalView } from '../api/views.js'
import type { Fetched } from '../doors/egress/fetch/schema.js'
import type { Renewal } from '../grants/attestation/approval.js'
import type { Budget } from '../grants/budget.js'
import type { Class } from '../grants/operation.js'
import type { Scope } from '../grants/scope/scope.js'
import type { Attestation } from '../grants/terms.js'

export type Approval = ApprovalView
export type Page = Fetched
export type Issued = Budget & { token: string }
export type Renewed = Budget & { renewed: Renewal[] }

/** Limits are written as in a profile: `bytes: '200MB'`, `rate: '60/min'`, `spend: { usd: '19.99' }`. */
export interface Limits {
  calls?: number
  writes?: number
  bytes?: number | string
  spend?: Record<string, number | string>
  rate?: string
  in_flight?: number
}

export interface AllowanceTerms extends Scope, Limits {
  class?: Class
  ttl?: string
  approve?: Attestation
  extend?: Attestation
  refill?: Attestation
}

/** The terms of a new grant. Whatever is left out is inherited from its profile or its parent. */
export interface Narrowing {
  purpose?: string
  ttl?: string
  limits?: Limits
  /** The names of the allowances to keep, or their narrower terms. */
  allow?: string[] | Record<string, AllowanceTerms>
  classes?: Class[]
}

export interface RenewalRequest {
  allowance: string
  reason?: string
  action?: Renewal['action']
  /** How long to wait for a person, such as `30s`. */
  wait?: string
}
