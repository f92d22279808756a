// What a grant could do as things stand. Nothing here spends or records.
import { type Budget, budgetOf } from '../grants/budget.js'
import { steppedDownFrom, whyEnded } from '../grants/grant.js'
import { baseCost, candidates } from '../grants/match.js'
import type { Address, Class, Operation } from '../grants/operation.js'
import { Refusal } from '../grants/refusal.js'
import { metersAlong, totalShortage } from '../grants/shortage.js'
import type { Allowance } from '../grants/terms.js'
import type { Rows } from '../store/store.js'
import { linksOf } from './assess.js'
import { type Lineage, membersOf, unknownToken } from './callers.js'
import type { Core } from './core.js'
import { addSharedMeters, meterKeys, poolOf } from './ticket.js'

const ALLOWANCES_IN_REFUSAL = 20

export interface Reach {
  /** Whether some call of a class to an address could be in scope. */
  couldCall(address: Address, kind: Class): boolean
  /** Equal only where `couldCall` gives the same answers. */
  key: string
}

export class Outlook {
  constructor(private readonly core: Core) {}

  /** `allowances` picks those to describe; all, if omitted. */
  async budget(grant: Lineage, allowances?: string[]): Promise<Budget | undefined> {
    const pool = poolOf(grant, this.core.config.value)
    return this.core.store.view(meterKeys(grant, pool), (rows) => {
      const members = membersOf(rows, grant)
      return (
        members && budgetOf(members, addSharedMeters([], rows, grant, pool), rows.now, rows.corrections, allowances)
      )
    })
  }

  /** Why the grant is no longer active, if it is not. For what is served without a draw. */
  ended(grant: Lineage): Refusal | undefined | Promise<Refusal | undefined> {
    return this.core.store.view(grant.keys, (rows) => endedIn(rows, grant))
  }

  /** Why a request would be refused whatever its body held, if it would. */
  async hopeless(
    grant: Lineage,
    operation: Operation,
    allowances: Allowance[] | 'unread',
  ): Promise<Refusal | undefined> {
    if (allowances === 'unread') return this.ended(grant)
    return this.core.store.view(grant.keys, (rows) => {
      const links = linksOf(rows, { grant, operation, allowances })
      return links instanceof Refusal ? links : totalShortage(metersAlong(links), baseCost(operation), rows.now)
    })
  }

  /** Adds the budget. That a grant has ended matters more than whatever else was wrong with its request. */
  async explain(grant: Lineage, refusal: Refusal): Promise<Refusal> {
    const { terms } = grant.members[0] ?? {}
    const named = refusal.particulars.allowance
    const some = terms?.terms.allowances.slice(0, ALLOWANCES_IN_REFUSAL).map(({ name }) => name)
    const budget = await this.budget(grant, named !== undefined && terms?.named(named) ? [named] : some)
    const cause = budget?.status === 'active' ? refusal : ((await this.ended(grant)) ?? refusal)
    return new Refusal(cause.code, cause.detail, cause.particulars, budget)
  }

  /** What a grant could call; or why it has ended. */
  async reach(grant: Lineage): Promise<Reach | Refusal> {
    return this.core.store.view(grant.keys, (rows) => {
      const members = membersOf(rows, grant) ?? []
      const couldCall = (address: Address, kind: Class): boolean =>
        members.every((member) =>
          candidates(member.terms, address, kind).some((allowance) => !steppedDownFrom(member.grant, allowance)),
        )
      const key = JSON.stringify(members.map(({ grant: { terms, only } }) => [terms, only]))
      return endedIn(rows, grant) ?? { couldCall, key }
    })
  }
}

function endedIn(rows: Rows, grant: Lineage): Refusal | undefined {
  const grants = membersOf(rows, grant)?.map((member) => member.grant)
  return grants === undefined ? unknownToken() : whyEnded(grants, rows.now)
}
