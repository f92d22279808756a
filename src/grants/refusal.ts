import type { Budget } from './budget.js'
import type { Amount } from './meters/amount.js'

/** What the caller should do after a refusal. */
export type Next = 'stop' | 'authenticate' | 'renew' | 'await_approval' | 'wait'

/** Every refusal code. A code has a status that clients retry (429 or 503) only if waiting can cure its cause. */
export const CATALOGUE = {
  ambiguous_request: { status: 400, next: 'stop', title: 'The request can be read in more than one way' },
  invalid_cost: { status: 400, next: 'stop', title: 'The cost of the call cannot be worked out' },
  invalid_request: { status: 400, next: 'stop', title: 'The request is not valid' },
  no_grant: { status: 401, next: 'authenticate', title: 'A valid token is required' },
  token_expired: { status: 401, next: 'authenticate', title: 'The token has expired' },
  out_of_scope: { status: 403, next: 'stop', title: 'The grant does not cover this' },
  revoked: { status: 403, next: 'stop', title: 'The grant was revoked' },
  approval_denied: { status: 403, next: 'stop', title: 'Approval was denied' },
  address_forbidden: { status: 403, next: 'stop', title: 'The address may not be reached' },
  robots_disallowed: { status: 403, next: 'stop', title: 'robots.txt disallows this' },
  host_refused: { status: 403, next: 'stop', title: 'The host has refused us' },
  soft_block: { status: 403, next: 'stop', title: 'The host answered with a block page' },
  forbidden: { status: 403, next: 'stop', title: 'This is not yours to do' },
  exhausted: { status: 403, next: 'stop', title: 'The budget is spent' },
  expired: { status: 403, next: 'stop', title: 'The time is up' },
  approval_required: { status: 403, next: 'await_approval', title: 'An approval is required' },
  not_found: { status: 404, next: 'stop', title: 'There is no such thing' },
  gave_up: { status: 408, next: 'stop', title: 'The client gave up while the request was waiting' },
  conflict: { status: 409, next: 'stop', title: 'The request conflicts with an earlier one' },
  too_large: { status: 413, next: 'stop', title: 'The request is past a limit of size' },
  too_many_headers: { status: 431, next: 'stop', title: 'The request has too many headers' },
  rate_limited: { status: 429, next: 'wait', title: 'Too many calls in too short a time' },
  too_many_in_flight: { status: 429, next: 'wait', title: 'Too many calls at once' },
  budget_held: { status: 429, next: 'wait', title: 'Running calls have reserved what is left' },
  pool_exhausted: { status: 429, next: 'wait', title: 'The shared pool is spent for this window' },
  host_backoff: { status: 429, next: 'wait', title: 'The host needs a pause' },
  internal_error: { status: 500, next: 'stop', title: 'The gateway failed' },
  upstream_failed: { status: 502, next: 'stop', title: 'The server behind the gateway failed' },
  store_unavailable: { status: 503, next: 'wait', title: 'The ledger cannot be written' },
  overloaded: { status: 503, next: 'wait', title: 'The gateway cannot take this now' },
} as const satisfies Record<string, { status: number; next: Next; title: string }>

export type Code = keyof typeof CATALOGUE

/** The refusals that a larger grant would have avoided. */
export const CURED_BY_LARGER_GRANT: readonly string[] = [
  'out_of_scope',
  'exhausted',
  'expired',
  'pool_exhausted',
] satisfies Code[]

/** The facts of a refusal that a program can act on. They are sent under these names. */
export interface RefusalDetails {
  /** Overrides the catalogue's `next` for the code. */
  next?: Next
  retry_after_ms?: number
  /** The meter that ran out, such as `allow.lookup.calls`, `limits.usd` or `pool.in_flight`. */
  meter?: string
  /** What the call would have cost in the unit of `meter`, if that is a total. */
  needed?: Amount
  /** The grant whose meter or status caused the refusal. It may be an ancestor of the caller's grant. */
  grant?: string
  allowance?: string
  approval?: string
  /** The ledger entry that spoilt a clean record. */
  entry?: string
  /** The reason that a person gave, or the kind of block that a host put up. */
  reason?: string
  /** Set if the request had already been drawn when it was aborted, so the upstream may have carried it out. */
  admitted?: true
}

/** A refusal as it is sent: a problem document (RFC 9457). */
export interface Problem extends Omit<RefusalDetails, 'retry_after_ms'> {
  title: string
  status: number
  code: Code
  next: Next
  detail: string
  /** The wait in seconds. It is present only when `next` is `wait`. */
  retry_after?: number
  budget?: Budget
  /** The code and the detail again, where OpenAI's and Anthropic's SDKs look for them. Only HTTP replies have it. */
  error?: { type: Code; code: Code; message: string }
}

/**
 * The reason why a request is not carried out. A refusal is returned as a value, and never thrown. `detail` is a
 * sentence for a person or a model.
 */
export class Refusal {
  constructor(
    readonly code: Code,
    readonly detail: string,
    readonly details: RefusalDetails = {},
    /** The caller's budget, which the gate adds when it records the refusal. */
    readonly budget?: Budget,
  ) {}

  get status(): number {
    return CATALOGUE[this.code].status
  }

  get next(): Next {
    return this.details.next ?? CATALOGUE[this.code].next
  }

  /** A copy with the given changes. `details` are added to the present ones. */
  with(changes: Partial<Pick<Refusal, 'detail' | 'details' | 'budget'>>): Refusal {
    const { detail = this.detail, details, budget = this.budget } = changes
    return new Refusal(this.code, detail, { ...this.details, ...details }, budget)
  }

  toProblem(): Problem {
    const { retry_after_ms = 1000, ...details } = this.details
    const { code, status, next, detail, budget } = this
    const retry_after = next === 'wait' ? Math.max(1, Math.ceil(retry_after_ms / 1000)) : undefined
    return { title: CATALOGUE[code].title, status, code, detail, ...details, next, retry_after, budget }
  }
}
