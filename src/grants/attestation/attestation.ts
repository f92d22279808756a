// Evaluates an allowance's attestation rules. The result says whether an action may go ahead, or what it still needs.
import { hasCleanRecord, type LineageAllowance } from '../grant.js'
import { plainJson } from '../json.js'
import type { Amounts } from '../meters/amount.js'
import { factsOf, interpretationsOf, OPERATION_VARIABLES, type Operation, targetAs } from '../operation.js'
import { Refusal } from '../refusal.js'
import type { Facts } from '../scope/rule.js'
import type { AttestedAction } from '../terms.js'

/** An engine is asked once for each interpretation that differs in these. It finds the URL's query in `target`. */
const ENGINE_VARIABLES = new Set(['method', 'path'])
/**
 * The most queries to an engine for one rule and one request. Past this a person decides. The value is a round guess.
 */
const MAX_ENGINE_QUERIES = 8

/** The reason why an attestation passed, as the ledger records it. */
export interface Evidence {
  rule: 'none' | 'clean_record' | 'policy' | 'engine' | 'approval'
  policy?: string
  engine?: string
  /** The engine's own id for its decision. */
  decision?: string
  approval?: string
  by?: string[]
}

/**
 * Whose approval is needed: `quorum` people, from the group `from` if it is set; or the orchestrator, which is an
 * issuer or the holder of the grant `parent`. A person can always approve in place of the orchestrator.
 */
export type RequiredApproval =
  { kind: 'people'; quorum: number; from?: string } | { kind: 'orchestrator'; parent?: string }

/** A query for a policy engine. It is sent outside any transaction, and its decision is kept under `id`. */
export interface EngineQuery {
  id: string
  url: string
  input: Facts
}

export interface EngineDecision {
  allow: boolean
  decision?: string
}

/** The call or the renewal that is being attested. */
export interface AttestationContext {
  operation?: Operation
  cost?: Amounts
  /** The reason that the holder gave in a request for renewal. */
  reason?: string
  /** The decisions that policy engines have given so far, by the id of their query. */
  answers: ReadonlyMap<string, EngineDecision>
}

/**
 * The combined outcome of one or more attestation rules. They have all passed when `queries` and `needs` are both
 * empty. If there are queries, the caller sends them and evaluates the rules again with the decisions.
 */
export class AttestationResult {
  readonly evidence: Evidence[] = []
  readonly queries: EngineQuery[] = []
  readonly needs: RequiredApproval[] = []
  /** Sentences that say why rules failed, and so need a person. */
  readonly notes: string[] = []
  /** The ledger entry that spoilt a clean record. */
  strike: string | undefined

  /** Evaluates the rule that one allowance has for `action`, and adds the outcome to this result. */
  evaluate(action: AttestedAction, level: LineageAllowance, context: AttestationContext): this {
    const { grant, allowance } = level
    const rule = allowance[action]
    if (rule === 'none') return action === 'approve' ? this : this.pass({ rule })
    if (rule === 'orchestrator') return this.need({ kind: 'orchestrator', parent: grant.ancestors[0] })
    if (rule === 'clean_record') {
      if (hasCleanRecord(level)) return this.pass({ rule })
      this.strike = grant.strike
      return this.requirePerson(`The record is not clean: see ledger entry ${grant.strike}.`)
    }
    if ('quorum' in rule) return this.need({ kind: 'people', ...rule })
    const facts = grantFacts(action, level, context)
    if ('policy' in rule) return this.evaluatePolicy(rule.policy, level, facts, context)
    return this.evaluateEngine(rule.engine, `${action} ${grant.id} ${allowance.name}`, facts, context)
  }

  /** Requires one person's approval, which is what a rule that fails falls back to. `note` says why. */
  requirePerson(note: string): this {
    addOnce(this.notes, note)
    return this.need({ kind: 'people', quorum: 1 })
  }

  private need(need: RequiredApproval): this {
    addOnce(this.needs, need)
    return this
  }

  /** Adds everything that another result still requires. Its evidence is not copied. */
  merge(other: AttestationResult): void {
    this.queries.push(...other.queries)
    for (const need of other.needs) this.need(need)
    for (const note of other.notes) addOnce(this.notes, note)
    this.strike ??= other.strike
  }

  private evaluatePolicy(source: string, level: LineageAllowance, facts: Facts, context: AttestationContext): this {
    const policy = level.terms.policy(source)
    const passes = (call: Facts | Refusal): boolean =>
      !(call instanceof Refusal) && policy.test({ ...call, ...facts }) === true
    const allPass = callFacts(context.operation, policy.variables).every(passes)
    return allPass
      ? this.pass({ rule: 'policy', policy: source })
      : this.requirePerson(`The policy did not pass: ${source}`)
  }

  /** Uses the engine's decisions if `context` has them all. Otherwise it adds the queries that the caller must send. */
  private evaluateEngine(url: string, ruleId: string, facts: Facts, { operation, answers }: AttestationContext): this {
    const calls = callFacts(operation, ENGINE_VARIABLES)
    if (calls.length > MAX_ENGINE_QUERIES)
      return this.requirePerson('The request can be read in too many ways to ask the engine.')
    const queryId = (index: number): string => `${ruleId} ${index}`
    const decisions = calls.map((_, index) => answers.get(queryId(index)))
    if (decisions.includes(undefined)) {
      const body = operation?.args
      const args = body === undefined || Buffer.isBuffer(body) ? undefined : plainJson(body)
      this.queries.push(
        ...calls.map((call, index) => ({ id: queryId(index), url, input: { ...call, ...facts, args } })),
      )
      return this
    }
    if (!decisions.every((decision) => decision?.allow))
      return this.requirePerson('The policy engine did not allow it.')
    return this.pass({ rule: 'engine', engine: new URL(url).pathname, decision: decisions[0]?.decision })
  }

  private pass(evidence: Evidence): this {
    addOnce(this.evidence, evidence)
    return this
  }
}

/** The variables that an attestation policy may read. */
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

/** The facts of each interpretation of a call. A renewal has no call, so it gets one empty set of facts. */
function callFacts(operation: Operation | undefined, variables: ReadonlySet<string>): (Facts | Refusal)[] {
  if (operation === undefined) return [{}]
  return interpretationsOf(operation, variables).map(({ method, path }) => {
    const call = factsOf({ ...operation, method }, variables, path)
    return call instanceof Refusal ? call : { ...call, target: targetAs(operation, path) }
  })
}

/** The values that a policy or an engine is given about the grant and the allowance. */
function grantFacts(action: AttestedAction, level: LineageAllowance, { cost, reason }: AttestationContext): Facts {
  const { grant, allowance, usage } = level
  const { id, profile, agent, task, purpose, workload } = grant
  return {
    action,
    allowance: allowance.name,
    class: allowance.class,
    grant: { id, profile, agent, task, purpose, workload, depth: grant.ancestors.length },
    cost: cost && asNumbers(cost),
    used: asNumbers({ calls: 0, writes: 0, bytes: 0, ...usage.used }),
    refills: usage.period,
    extensions: usage.extensions,
    clean_record: hasCleanRecord(level),
    reason,
  }
}

function asNumbers(amounts: Amounts): Record<string, number> {
  return Object.fromEntries(Object.entries(amounts).map(([unit, amount]) => [unit, Number(amount)]))
}

function addOnce<T>(list: T[], item: T): void {
  if (!list.some((other) => JSON.stringify(other) === JSON.stringify(item))) list.push(item)
}
