import type { CalendarPeriod } from './dates.js'
import { MODEL_UNITS, type Quota } from './meters/meter.js'
import type { Class } from './operation.js'
import { compileRule, type Rule } from './scope/rule.js'
import { CompiledScope, patternsOf, type Scope } from './scope/scope.js'
import { ScopeIndex } from './scope/scope-index.js'

/** A rule that says who or what must vouch for an action. */
export type Attestation =
  'none' | 'orchestrator' | 'clean_record' | { policy: string } | { engine: string } | { quorum: number; from?: string }

/** The actions that have an attestation rule: a call (`approve`), more time (`extend`) and a fresh quota (`refill`). */
export type AttestedAction = 'approve' | 'extend' | 'refill'

/** What a call costs in one unit: a constant, or an argument times `scale`. */
export type Price = { constant: string } | { field: string[]; scale?: string }

/** One named part of a grant: the operations of one class within a scope, and how many of them may be drawn. */
export interface Allowance extends Record<AttestedAction, Attestation> {
  name: string
  class: Class
  scope: Scope
  /** Set when a grant is narrowed at issue. An operation that matches `scope` but not `within` is refused. */
  within?: Scope
  quota: Quota
  /** The price of a call, by unit of spend. */
  cost?: Record<string, Price>
  /** False keeps the arguments and queries of the allowance's calls out of the ledger. */
  record_args?: boolean
  /** How long the allowance lasts before it needs an extension. Without this it lasts as long as the grant. */
  ttl_ms?: number
  /** In a child grant, the name of the parent's allowance that this one narrows. */
  parent?: string
}

/** The units of spend that an allowance's calls draw: those that it prices, and those that the models door measures. */
export function spendUnits({ cost, scope }: Allowance): string[] {
  return [...Object.keys(cost ?? {}), ...(scope.models === undefined ? [] : MODEL_UNITS)]
}

/** A quota that several grants of one profile share. */
export interface Pool {
  quota: Quota
  /** The length of the fixed UTC window in which totals count. */
  per_ms?: number
  /** Set if the windows follow the calendar. `per_ms` is then only their usual length. */
  calendar?: CalendarPeriod
}

/** What a grant may do: a copy of its profile at the time of issue, perhaps narrowed. It is stored as JSON. */
export interface Terms {
  ttl_ms: number
  limits: Quota
  pool?: Pool
  allowances: Allowance[]
}

const ONE_PERSON: Attestation = { quorum: 1 }
/**
 * Allowances that change things expire soon by default, so that an agent must renew them. The value is a round guess.
 */
const WRITE_TTL_MS = 15 * 60_000

/** The rules of an allowance that does not state its own. */
export const CLASS_DEFAULTS: Record<Class, Pick<Allowance, AttestedAction | 'ttl_ms'>> = {
  read: { approve: 'none', extend: 'none', refill: 'orchestrator' },
  write: { ttl_ms: WRITE_TTL_MS, approve: 'none', extend: 'clean_record', refill: ONE_PERSON },
  irreversible: { ttl_ms: WRITE_TTL_MS, approve: ONE_PERSON, extend: ONE_PERSON, refill: ONE_PERSON },
}

export interface CompiledAllowance {
  readonly allowance: Allowance
  readonly scope: CompiledScope
  readonly within: CompiledScope | undefined
}

/** Terms with their patterns and rules compiled for matching. All grants with the same terms share one instance. */
export class CompiledTerms {
  readonly allowances: CompiledAllowance[]
  readonly index: ScopeIndex<CompiledAllowance>
  private readonly byName: Map<string, Allowance>
  private readonly policies = new Map<string, Rule>()

  /** `source` is the terms as they are stored, before compiling. */
  constructor(readonly source: Terms) {
    this.allowances = source.allowances.map((allowance) => ({
      allowance,
      scope: new CompiledScope(allowance.scope),
      within: allowance.within && new CompiledScope(allowance.within),
    }))
    this.index = new ScopeIndex(this.allowances, ({ allowance }) => patternsOf(allowance.scope))
    this.byName = new Map(source.allowances.map((allowance) => [allowance.name, allowance]))
  }

  named(name: string): Allowance | undefined {
    return this.byName.get(name)
  }

  /** The compiled form of an attestation policy. It is compiled on first use. */
  policy(source: string): Rule {
    const rule = this.policies.get(source) ?? compileRule(source)
    this.policies.set(source, rule)
    return rule
  }
}
