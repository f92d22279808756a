import type { LineageAllowance } from '../grant.js'
import { plainJson } from '../json.js'
import type { Amounts } from '../meters/amount.js'
import { factsOf, interpretationsOf, OPERATION_VARIABLES, type Operation, targetAs } from '../operation.js'
import { Refusal } from '../refusal.js'
import type { Facts } from '../scope/rule.js'
import type { AttestedAction } from '../terms.js'

/** An engine is asked once for each reading that differs in these. It finds the query in `target`. */
const ENGINE_VARIABLES = new Set(['method', 'path'])
const MAX_ENGINE_READINGS = 8

/** Why something was let through, as the ledger keeps it. */
export interface Evidence {
  rule: 'none' | 'clean_record' | 'policy' | 'engine' | 'approval'
  policy?: string
  engine?: string
  /** The engine's own id for its decision. */
  decision?: string
  approval?: string
  by?: string[]
}

/** Whose word is needed. An orchestrator's part can always be taken by a person. */
export type RequiredApproval =
  | { kind: 'people'; quorum: number; from?: string }
  | { kind: 'orchestrator' /** The grant whose holder may attest. */; parent?: string }

/** A question for a policy engine. It is asked outside any transaction, and the answer kept under `id`. */
export interface EngineQuery {
  id: string
  url: string
  input: Facts
}

export interface EngineDecision {
  allow: boolean
  decision?: string
}

/** What is being vouched for. */
export interface AttestationContext {
  operation?: Operation
  cost?: Amounts
  /** The holder's own words, on a request for renewal. */
  reason?: string
  answers: ReadonlyMap<string, EngineDecision>
}

/** What a set of rules came to. It has passed when there are neither questions nor needs. */
export class AttestationResult {
  readonly evidence: Evidence[] = []
  readonly queries: EngineQuery[] = []
  readonly needs: RequiredApproval[] = []
  /** Why rules failed and fell to a person, in words. */
  readonly notes: string[] = []
  /** The ledger entry that spoilt a clean record. */
  strike: string | undefined

  /** Adds the rule that `link` has for `action`. */
  evaluate(action: AttestedAction, link: LineageAllowance, occasion: AttestationContext): this {
    const { grant, allowance, line } = link
    const rule = allowance[action]
    if (rule === 'none') return action === 'approve' ? this : this.pass({ rule })
    if (rule === 'orchestrator') return this.need({ kind: 'orchestrator', parent: grant.ancestors[0] })
    if (rule === 'clean_record') {
      if (line.strikes === grant.strikes) return this.pass({ rule })
      this.strike = grant.strike
      return this.requirePerson(`The record is not clean: see ledger entry ${grant.strike}.`)
    }
    if ('quorum' in rule) return this.need({ kind: 'people', ...rule })
    if ('policy' in rule) return this.weighPolicy(rule.policy, action, link, occasion)
    return this.weighEngine(rule.engine, action, link, occasion)
  }

  /** A rule that fails falls to a person. */
  requirePerson(note: string): this {
    addOnce(this.notes, note)
    return this.need({ kind: 'people', quorum: 1 })
  }

  need(need: RequiredApproval): this {
    addOnce(this.needs, need)
    return this
  }

  /** Takes on all that another verdict lacks. */
  merge(other: AttestationResult): void {
    this.queries.push(...other.queries)
    for (const need of other.needs) this.need(need)
    for (const note of other.notes) addOnce(this.notes, note)
    this.strike ??= other.strike
  }

  private weighPolicy(
    source: string,
    action: AttestedAction,
    link: LineageAllowance,
    occasion: AttestationContext,
  ): this {
    const policy = link.terms.policy(source)
    const known = facts(action, link, occasion)
    const passes = (call: Facts | Refusal): boolean =>
      !(call instanceof Refusal) && policy.test({ ...call, ...known }) === true
    if (callFacts(occasion.operation, policy.variables).every(passes))
      return this.pass({ rule: 'policy', policy: source })
    return this.requirePerson(`The policy did not pass: ${source}`)
  }

  private weighEngine(url: string, action: AttestedAction, link: LineageAllowance, occasion: AttestationContext): this {
    const { operation, answers } = occasion
    const calls = callFacts(operation, ENGINE_VARIABLES)
    if (calls.length > MAX_ENGINE_READINGS)
      return this.requirePerson('The request can be read in too many ways to ask the engine.')
    const idOf = (reading: number): string => `${action} ${link.grant.id} ${link.allowance.name} ${reading}`
    const had = calls.map((_, reading) => answers.get(idOf(reading)))
    if (had.includes(undefined)) {
      const args =
        operation?.args === undefined || Buffer.isBuffer(operation.args) ? undefined : plainJson(operation.args)
      const known = { ...facts(action, link, occasion), args }
      this.queries.push(...calls.map((call, reading) => ({ id: idOf(reading), url, input: { ...call, ...known } })))
      return this
    }
    if (!had.every((answer) => answer?.allow)) return this.requirePerson('The policy engine did not allow it.')
    return this.pass({ rule: 'engine', engine: new URL(url).pathname, decision: had[0]?.decision })
  }

  private pass(evidence: Evidence): this {
    addOnce(this.evidence, evidence)
    return this
  }
}

export const POLICY_VARIABLES = [
  ...OPERATION_VARIABLES,
  'action',
  'allowance',
  'class',
  'grant',
  'target',
  'cost',
  'used',
  'refills',
  'extensions',
  'clean_record',
  'reason',
]

/** The facts of each reading of a call. A renewal has no call, and is judged once. */
function callFacts(operation: Operation | undefined, variables: ReadonlySet<string>): (Facts | Refusal)[] {
  if (operation === undefined) return [{}]
  return interpretationsOf(operation, variables).map(({ method, path }) => {
    const call = factsOf({ ...operation, method }, variables, path)
    return call instanceof Refusal ? call : { ...call, target: targetAs(operation, path) }
  })
}

function facts(
  action: AttestedAction,
  { grant, allowance, line }: LineageAllowance,
  { cost, reason }: AttestationContext,
): Facts {
  const { id, profile, agent, task, purpose, workload } = grant
  return {
    action,
    allowance: allowance.name,
    class: allowance.class,
    grant: { id, profile, agent, task, purpose, workload, depth: grant.ancestors.length },
    cost: cost && numbers(cost),
    used: numbers({ calls: 0, writes: 0, bytes: 0, ...line.used }),
    refills: line.period,
    extensions: line.extensions,
    clean_record: line.strikes === grant.strikes,
    reason,
  }
}

function numbers(amounts: Amounts): Record<string, number> {
  return Object.fromEntries(Object.entries(amounts).map(([unit, amount]) => [unit, Number(amount)]))
}

function addOnce<T>(list: T[], item: T): void {
  if (!list.some((other) => JSON.stringify(other) === JSON.stringify(item))) list.push(item)
}
