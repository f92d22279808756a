import type { Quota } from './meters/meter.js'
import type { Class } from './operation.js'
import { compileRule, type Rule } from './scope/rule.js'
import { CompiledScope, patternsOf, type Scope } from './scope/scope.js'
import { ScopeIndex } from './scope/scope-index.js'

/** Who or what must vouch for a call (`approve`), more time (`extend`) or a fresh quota (`refill`). */
export type Attestation =
  'none' | 'orchestrator' | 'clean_record' | { policy: string } | { engine: string } | { quorum: number; from?: string }

export type AttestedAction = 'approve' | 'extend' | 'refill'

/** What a call costs in one unit: a constant, or an argument times `scale`. */
export type Price = { constant: string } | { field: string[]; scale?: string }

export interface Allowance extends Record<AttestedAction, Attestation> {
  name: string
  class: Class
  scope: Scope
  /** Set when a grant is narrowed at issue: what `scope` matches and this does not is refused. */
  within?: Scope
  quota: Quota
  cost?: Record<string, Price>
  /** False keeps the arguments and queries of its calls out of the ledger. */
  record_args?: boolean
  /** Without one it lasts as long as the grant. */
  ttl_ms?: number
  /** In a child grant, the parent's allowance that this one was cut from. */
  parent?: string
}

export interface Pool {
  quota: Quota
  /** The length of the fixed UTC window in which totals count. */
  per_ms?: number
}

/** A profile as a grant keeps it. */
export interface Terms {
  ttl_ms: number
  limits: Quota
  pool?: Pool
  allowances: Allowance[]
}

const PERSON: Attestation = { quorum: 1 }
const QUARTER_HOUR = 15 * 60_000

export const CLASS_DEFAULTS: Record<Class, Pick<Allowance, AttestedAction | 'ttl_ms'>> = {
  read: { approve: 'none', extend: 'none', refill: 'orchestrator' },
  write: { ttl_ms: QUARTER_HOUR, approve: 'none', extend: 'clean_record', refill: PERSON },
  irreversible: { ttl_ms: QUARTER_HOUR, approve: PERSON, extend: PERSON, refill: PERSON },
}

export interface CompiledAllowance {
  readonly allowance: Allowance
  readonly scope: CompiledScope
  readonly within: CompiledScope | undefined
}

/** Terms made ready to judge with. All grants that have the same terms share one. */
export class CompiledTerms {
  readonly allowances: CompiledAllowance[]
  readonly index: ScopeIndex<CompiledAllowance>
  private readonly byName: Map<string, Allowance>
  private readonly policies = new Map<string, Rule>()

  constructor(readonly terms: Terms) {
    this.allowances = terms.allowances.map((allowance) => ({
      allowance,
      scope: new CompiledScope(allowance.scope),
      within: allowance.within && new CompiledScope(allowance.within),
    }))
    this.index = new ScopeIndex(this.allowances, ({ allowance }) => patternsOf(allowance.scope))
    this.byName = new Map(terms.allowances.map((allowance) => [allowance.name, allowance]))
  }

  named(name: string): Allowance | undefined {
    return this.byName.get(name)
  }

  policy(source: string): Rule {
    const rule = this.policies.get(source) ?? compileRule(source)
    this.policies.set(source, rule)
    return rule
  }
}
