// Works out the terms of a narrower grant: a child of another grant, or a profile that is narrowed at issue.
import { COUNT_UNITS, type Quota, tighter } from './meters/meter.js'
import type { Class } from './operation.js'
import { Refusal } from './refusal.js'
import { compileRule } from './scope/rule.js'
import { SCOPE_KINDS, type Scope, unusedException } from './scope/scope.js'
import { type Allowance, CLASS_DEFAULTS, spendUnits, type Terms } from './terms.js'

/** The most levels of delegation. Every draw reads and writes each ancestor. The value is a round guess. */
export const MAX_DELEGATION_DEPTH = 8
/** The most live descendants of a root grant, which bounds the rows that a runaway creates. It is a round guess. */
export const MAX_DESCENDANTS = 20_000

/** An allowance as someone wrote it. Omitted parts come from its class, or from the allowance that it narrows. */
export type AllowanceSpec = Pick<Allowance, 'name' | 'scope' | 'quota'> & Partial<Allowance>

/** A request for a narrower grant. Omitted parts are inherited. */
export interface NarrowingSpec {
  ttl_ms?: number
  limits?: Quota
  allow?: AllowanceSpec[]
  classes?: Class[]
}

/** Fills in a profile's allowance with the defaults of its class. */
export function completeAllowance(spec: AllowanceSpec): Allowance {
  const kind = spec.class ?? 'read'
  return { class: kind, ...CLASS_DEFAULTS[kind], ...withoutUndefined(spec) }
}

/** A child grant's terms. They need not be proved narrower, because every call is checked at each ancestor as well. */
export function childTerms(parent: Terms, narrowing: NarrowingSpec): Terms | Refusal {
  const allowances: Allowance[] = []
  for (const spec of narrowing.allow ?? parent.allowances.map(inheritingSpec)) {
    const source = sourceOf(spec, parent.allowances)
    if (source === undefined) {
      return new Refusal(
        'out_of_scope',
        `"${spec.name}" is not within any ${spec.class ?? 'read'} allowance of this grant; a child only narrows.`,
      )
    }
    const refusal = checkSpec(spec, source)
    if (refusal !== undefined) return refusal
    const overrides = {
      scope: namesTargets(spec.scope) ? spec.scope : { ...source.scope, ...withoutUndefined(spec.scope) },
      quota: tighter(source.quota, spec.quota),
      cost: source.cost,
      parent: source.name,
    }
    // A literal that starts with a spread and adds a key gets a hidden class of its own each time, which is slow.
    allowances.push(Object.assign({}, source, withoutUndefined(spec), overrides))
  }
  const kept = allowances.filter((allowance) => narrowing.classes?.includes(allowance.class) ?? true)
  return withAllowances(parent, narrowing, kept)
}

/**
 * The terms of a root grant that is issued narrower than its profile. No ancestor checks its calls, so each allowance
 * keeps its position, scope and rules, and only gains a `within`. Otherwise, leaving out a strict allowance would let
 * its calls fall through to a later, wider one. An allowance that is left out gets an empty `within`.
 */
export function narrowedTerms(profile: Terms, narrowing: NarrowingSpec): Terms | Refusal {
  for (const spec of narrowing.allow ?? []) {
    const source = profile.allowances.find(({ name }) => name === spec.name)
    if (source === undefined) return new Refusal('invalid_request', `The profile has no allowance "${spec.name}".`)
    const changedKey = (['class', 'cost', 'approve', 'extend', 'refill'] as const).find(
      (key) => spec[key] !== undefined && JSON.stringify(spec[key]) !== JSON.stringify(source[key]),
    )
    if (changedKey !== undefined)
      return new Refusal('invalid_request', `"${spec.name}.${changedKey}" is the profile's to set.`)
    const refusal = checkSpec(spec, source)
    if (refusal !== undefined) return refusal
  }
  const allowances = profile.allowances.map((source): Allowance => {
    const spec =
      narrowing.allow === undefined ? inheritingSpec(source) : narrowing.allow.find(({ name }) => name === source.name)
    if (spec === undefined || narrowing.classes?.includes(source.class) === false) return { ...source, within: {} }
    const { models, tools, apis, urls, paths } = namesTargets(spec.scope) ? spec.scope : source.scope
    const narrows = Object.keys(withoutUndefined(spec.scope)).length > 0
    const ttl_ms = Math.min(source.ttl_ms ?? Infinity, spec.ttl_ms ?? Infinity)
    return {
      ...source,
      within: narrows ? { ...spec.scope, models, tools, apis, urls, paths } : undefined,
      quota: tighter(source.quota, spec.quota),
      ttl_ms: ttl_ms === Infinity ? undefined : ttl_ms,
    }
  })
  return withAllowances(profile, narrowing, allowances)
}

/** An error message if `quota` limits a unit in which no call has a cost. Such a limit would cap nothing. */
export function unpricedLimit(quota: Quota | undefined, allowances: readonly Allowance[]): string | undefined {
  const priced = (unit: string): boolean =>
    COUNT_UNITS.includes(unit) || allowances.some((allowance) => spendUnits(allowance).includes(unit))
  const unit = Object.keys(quota?.totals ?? {}).find((one) => !priced(one))
  return unit && `\`spend\` limits ${unit}, but \`cost\` does not say what a call costs in ${unit}`
}

/** Whether a scope names models, tools, APIs, URLs or paths, as opposed to having only conditions. */
export function namesTargets(scope: Scope): boolean {
  return SCOPE_KINDS.some((kind) => scope[kind] !== undefined)
}

function withAllowances(terms: Terms, narrowing: NarrowingSpec, allowances: Allowance[]): Terms {
  return {
    ttl_ms: Math.min(terms.ttl_ms, narrowing.ttl_ms ?? Infinity),
    limits: tighter(terms.limits, narrowing.limits ?? { totals: {} }),
    pool: terms.pool,
    allowances,
  }
}

/** A spec that takes everything from the allowance of the same name. */
function inheritingSpec({ name }: Allowance): AllowanceSpec {
  return { name, scope: {}, quota: { totals: {} } }
}

/** The source of each CEL rule in an allowance. */
function rulesOf({ scope, approve, extend, refill }: AllowanceSpec): string[] {
  const policies = [approve, extend, refill].filter((rule) => typeof rule === 'object' && 'policy' in rule)
  return [scope.when, ...policies.map(({ policy }) => policy)].filter((rule) => rule !== undefined)
}

/** Refuses a spec that sets what only a profile may set, or that has an exception or a limit with no effect. */
function checkSpec(spec: AllowanceSpec, source: Allowance): Refusal | undefined {
  const rules = [spec.approve, spec.extend, spec.refill]
  if (rules.some((rule) => typeof rule === 'object' && 'engine' in rule)) {
    return new Refusal('invalid_request', `"${spec.name}" names a policy engine, which only a profile may do.`)
  }
  if (spec.record_args !== undefined && spec.record_args !== (source.record_args ?? true)) {
    return new Refusal('invalid_request', `"${spec.name}.record_args" is the profile's to set.`)
  }
  // Nested loops or a regular expression would let a holder keep the gateway busy for as long as it liked.
  const inherited = rulesOf(source)
  if (rulesOf(spec).some((rule) => !inherited.includes(rule) && compileRule(rule).loops)) {
    return new Refusal(
      'invalid_request',
      `"${spec.name}" has a rule that loops or parses (all, exists, map, filter, matches, emails, graphql, sql), which only a profile may.`,
    )
  }
  const unused = unusedException({ ...source.scope, ...withoutUndefined(spec.scope) })
  if (unused !== undefined) return new Refusal('invalid_request', `"${spec.name}": ${unused}.`)
  const units = Object.keys({ ...spec.cost, ...spec.quota.totals })
  const unpriced = units.find((unit) => !COUNT_UNITS.includes(unit) && !spendUnits(source).includes(unit))
  if (unpriced === undefined) return undefined
  return new Refusal('invalid_request', `"${spec.name}" counts ${unpriced}, but "${source.name}" has no such cost.`)
}

/**
 * Picks the parent's allowance that a child's spec narrows. That is the one with the same name and class, or else the
 * first of the class that includes one of the spec's targets, or else the first that has a target within the spec.
 */
function sourceOf(spec: AllowanceSpec, allowances: Allowance[]): Allowance | undefined {
  const sameName = allowances.find(({ name }) => name === spec.name)
  if (sameName !== undefined && (spec.class ?? sameName.class) === sameName.class) return sameName
  const ofClass = allowances.filter((allowance) => allowance.class === (spec.class ?? 'read'))
  const wider = ofClass.find(({ scope }) => seemsToInclude(scope, spec.scope))
  return wider ?? ofClass.find(({ scope }) => seemsToInclude(spec.scope, scope))
}

/**
 * Whether some pattern of `inner` starts with the literal start of some pattern of `outer`. A guess is enough, since
 * every call is matched against the chosen allowance as well.
 */
function seemsToInclude(outer: Scope, inner: Scope): boolean {
  const includes = (wide: string, narrow: string): boolean => narrow.startsWith(wide.split('*')[0] ?? wide)
  return SCOPE_KINDS.some((kind) => outer[kind]?.some((wide) => inner[kind]?.some((narrow) => includes(wide, narrow))))
}

function withoutUndefined<T extends object>(object: T): T {
  // The cast is safe because a member that is undefined is an optional one.
  return Object.fromEntries(Object.entries(object).filter(([, value]) => value !== undefined)) as T
}
