import type { Budget } from '../../grants/budget.js'
import { budgetOf } from '../../grants/budget-view.js'
import { steppedDownFrom, whyEnded } from '../../grants/grant.js'
import { checkTotals, metersAlong } from '../../grants/meters/check.js'
import type { Address, Class, Operation } from '../../grants/operation.js'
import { Refusal } from '../../grants/refusal.js'
import { baseCost, candidateAllowances } from '../../grants/scope/match.js'
import type { Allowance } from '../../grants/terms.js'
import type { Rows } from '../../store/store.js'
import { unknownToken } from '../authenticate.js'
import { lineageAllowances } from '../check.js'
import { type Lineage, membersOf } from '../lineage.js'
import { addSharedMeters, meterKeys, poolOf } from '../match.js'
import type { Services } from '../services.js'

/** How many allowances the budget in a refusal describes, so that the refusal stays short. It is a round guess. */
const ALLOWANCES_IN_REFUSAL = 20

/** What an active grant could call, whatever the arguments. */
export interface CallableScope {
  /** Whether some call of a class to an address could be in scope. */
  couldCall(address: Address, kind: Class): boolean
  /** A cache key. Two scopes have the same key only if `couldCall` gives the same answers for both. */
  key: string
}

/** Answers what a grant could do as things stand. No method here spends or records anything. */
export class GrantQueries {
  constructor(private readonly services: Services) {}

  /** Describes the named `allowances`, or all of them. Gives undefined if the grant's row has been dropped. */
  async budget(grant: Lineage, allowances?: string[]): Promise<Budget | undefined> {
    const pool = poolOf(grant, this.services.config.value)
    return this.services.store.view(meterKeys(grant, pool), (rows) => {
      const members = membersOf(rows, grant)
      const sharedMeters = addSharedMeters([], rows, grant, pool)
      return members && budgetOf(members, sharedMeters, rows.now, rows.corrections, allowances)
    })
  }

  /** Why the grant is no longer active, if it is not. Whatever is served without a draw must check this. */
  ended(grant: Lineage): Refusal | undefined | Promise<Refusal | undefined> {
    return this.services.store.view(grant.keys, (rows) => endedIn(rows, grant))
  }

  /** Why a request would be refused whatever its body held, if it would. */
  async refusalBeforeBody(
    grant: Lineage,
    operation: Operation,
    allowances: Allowance[] | 'needs_body',
  ): Promise<Refusal | undefined> {
    if (allowances === 'needs_body') return this.ended(grant)
    return this.services.store.view(grant.keys, (rows) => {
      const lineage = lineageAllowances(rows, { grant, operation, allowances })
      return lineage instanceof Refusal ? lineage : checkTotals(metersAlong(lineage), baseCost(operation), rows.now)
    })
  }

  /** Adds the grant's budget to a refusal. If the grant has ended, that replaces whatever else was wrong. */
  async withBudget(grant: Lineage, refusal: Refusal): Promise<Refusal> {
    const { terms } = grant.members[0] ?? {}
    const named = refusal.details.allowance
    const firstNames = terms?.source.allowances.slice(0, ALLOWANCES_IN_REFUSAL).map(({ name }) => name)
    const budget = await this.budget(grant, named !== undefined && terms?.named(named) ? [named] : firstNames)
    const cause = budget?.status === 'active' ? refusal : ((await this.ended(grant)) ?? refusal)
    return cause.with({ budget })
  }

  /** Gives what a grant could call, or why it has ended. */
  async callable(grant: Lineage): Promise<CallableScope | Refusal> {
    return this.services.store.view(grant.keys, (rows) => {
      const members = membersOf(rows, grant) ?? []
      const couldCall = (address: Address, kind: Class): boolean =>
        members.every((member) =>
          candidateAllowances(member.terms, address, kind).some(
            (allowance) => !steppedDownFrom(member.grant, allowance),
          ),
        )
      const key = JSON.stringify(members.map(({ grant: { terms, only } }) => [terms, only]))
      return endedIn(rows, grant) ?? { couldCall, key }
    })
  }
}

/** Why a grant is no longer active, if it is not, in a step that has declared the lineage's keys. */
export function endedIn(rows: Rows, grant: Lineage): Refusal | undefined {
  const grants = membersOf(rows, grant)?.map((member) => member.grant)
  return grants === undefined ? unknownToken() : whyEnded(grants, rows.now)
}
