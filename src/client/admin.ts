import type { GrantPage, GrantSummary } from '../api/admin/grants.js'
import type { Budget } from '../grants/budget.js'
import type { GrantStatus } from '../grants/grant.js'
import type { Filter, Recorded } from '../ledger/entry.js'
import type { Approval, Issued, Limits, Narrowing, RenewalRequest, Renewed } from './api-types.js'
import { GatewayPort, optionOrVariable } from './gateway-port.js'

const DEFAULT_URL = 'http://127.0.0.1:7401'

/** Selects the grants that match every field that is given. */
type Selection = Partial<Record<'agent' | 'task' | 'profile' | 'workload' | 'subject' | 'site', string>>
export type GrantFilter = Selection & { parent?: string; status?: GrantStatus }
/** Selects ledger entries. `root` selects a grant with its descendants. `since` and `until` are times, or ages such as `1h`. */
export type LedgerFilter = Partial<Record<keyof Filter, string>>

interface VoteOptions {
  reason?: string
  /** The decision's signature, which a user who has a key must give. */
  signature?: string
}

/** Calls the admin port as one user: an orchestrator, an approver or an auditor. A refusal is thrown as `RefusalError`. */
export class Admin {
  // The language hides `#` fields, so a user who logs or serialises this object does not print the token.
  readonly #port: GatewayPort

  /** The defaults are `METEGATE_ADMIN_URL`, or else the default port, and `METEGATE_USER_TOKEN`. */
  constructor({ url, token }: { url?: string; token?: string } = {}) {
    this.#port = new GatewayPort(
      url ?? (process.env.METEGATE_ADMIN_URL || DEFAULT_URL),
      optionOrVariable(token, 'token', 'METEGATE_USER_TOKEN'),
    )
  }

  /** Issues a grant. A repeat with the same `idempotencyKey` gives the same grant and token. */
  issue(terms: Narrowing & { profile: string; agent: string; task: string }, idempotencyKey?: string): Promise<Issued> {
    const headers = idempotencyKey === undefined ? undefined : { 'idempotency-key': encodeURIComponent(idempotencyKey) }
    return this.#port.call('POST', '/v1/grants', terms, { headers })
  }

  grant(id: string): Promise<Budget> {
    return this.#port.call('GET', `/v1/grants/${encodeURIComponent(id)}`)
  }

  /** Lists the grants that match, the newest first. */
  async *grants(filter: GrantFilter = {}): AsyncGenerator<GrantSummary> {
    let before: string | undefined
    do {
      const page = await this.#port.call<GrantPage>('GET', '/v1/grants', { ...filter, before })
      yield* page.grants
      before = page.next
    } while (before !== undefined)
  }

  /** Revokes one grant, or every active one that matches, each with its descendants. Resolves to their ids. */
  async revoke(which: string | Selection, reason?: string): Promise<string[]> {
    const input = typeof which === 'string' ? { id: which, reason } : { ...which, reason }
    return (await this.#port.call<{ revoked: string[] }>('POST', '/v1/grants/revoke', input)).revoked
  }

  renew(id: string, request: RenewalRequest): Promise<Renewed> {
    return this.#port.call('POST', `/v1/grants/${encodeURIComponent(id)}/renew`, request)
  }

  /** Gives a grant higher limits or a later end. Only an operator may do this. */
  raise(
    id: string,
    change: { limits?: Limits; extend?: string; ancestors?: boolean; reason?: string },
  ): Promise<Budget> {
    return this.#port.call('POST', `/v1/grants/${encodeURIComponent(id)}/raise`, change)
  }

  /** Lists the pending approvals, the oldest first. */
  async approvals(): Promise<Approval[]> {
    const all: Approval[] = []
    for (;;) {
      const after = all.at(-1)?.id
      const page = await this.#port.call<Approval[]>('GET', '/v1/approvals', { after })
      // A gateway that does not page would give the same list for ever.
      if (page.length === 0 || page.some(({ id }) => id === after)) return all
      all.push(...page)
    }
  }

  approve(id: string, vote: VoteOptions = {}): Promise<Approval> {
    return this.#port.call('POST', `/v1/approvals/${encodeURIComponent(id)}/approve`, vote)
  }

  deny(id: string, vote: VoteOptions = {}): Promise<Approval> {
    return this.#port.call('POST', `/v1/approvals/${encodeURIComponent(id)}/deny`, vote)
  }

  /** Lists the ledger entries that match, the oldest first. */
  async *ledger(filter: LedgerFilter = {}): AsyncGenerator<Recorded> {
    let page: { entries: Recorded[]; cursor: string; more: boolean } | undefined
    do {
      page = await this.#port.call<NonNullable<typeof page>>('GET', '/v1/ledger', { ...filter, cursor: page?.cursor })
      yield* page.entries
    } while (page.more)
  }
}
