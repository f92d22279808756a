import { COUNTS, type Quota, tighter } from './meters/meter.js'
import type { Class } from './operation.js'
import { Refusal } from './refusal.js'
import { compileRule } from './scope/rule.js'
import { SCOPE_KINDS, type Scope, unusedException } from './scope/scope.js'
import { type Allowance, CLASS_DEFAULTS, type Terms } from './terms.js'

export const MAX_DEPTH = 8
export const MAX_DESCENDANTS = 20_000

/** An allowance as someone wrote it: what it leaves out comes from the class, or from the allowance it narrows. */
export type AllowanceSpec = Pick<Allowance, 'name' | 'scope' | 'quota'> & Partial<Allowance>

/** What is asked of a narrower grant. Omitted parts are inherited. */
export interface NarrowingSpec {
  ttl_ms?: number
  limits?: Quota
  allow?: AllowanceSpec[]
  classes?: Class[]
}

export function completeAllowance(draft: AllowanceSpec): Allowance {
  const kind = draft.class ?? 'read'
  return { class: kind, ...CLASS_DEFAULTS[kind], ...defined(draft) }
}

/** A child's terms. They need no proof of being narrower: every call is judged at each ancestor as well. */
export function childTerms(parent: Terms, asked: NarrowingSpec): Terms | Refusal {
  const allowances: Allowance[] = []
  for (const draft of asked.allow ?? parent.allowances.map(unchanged)) {
    const source = sourceOf(draft, parent.allowances)
    if (source === undefined) {
      return new Refusal(
        'out_of_scope',
        `"${draft.name}" is not within any ${draft.class ?? 'read'} allowance of this grant; a child only narrows.`,
      )
    }
    const flaw = flawIn(draft, source)
    if (flaw !== undefined) return flaw
    const own = {
      scope: namesTargets(draft.scope) ? draft.scope : { ...source.scope, ...defined(draft.scope) },
      quota: tighter(source.quota, draft.quota),
      cost: source.cost,
      parent: source.name,
    }
    // A literal that starts with a spread and adds a key gets a hidden class of its own each time, which is slow.
    allowances.push(Object.assign({}, source, defined(draft), own))
  }
  const kept = allowances.filter((allowance) => asked.classes?.includes(allowance.class) ?? true)
  return narrowed(parent, asked, kept)
}

/**
 * A profile narrowed at issue. There is no ancestor to judge it, so each allowance keeps its place, scope and rules,
 * and only gains a `within`: leaving out a strict one cannot open a later, wider one.
 */
export function narrowedTerms(profile: Terms, asked: NarrowingSpec): Terms | Refusal {
  for (const draft of asked.allow ?? []) {
    const source = profile.allowances.find(({ name }) => name === draft.name)
    if (source === undefined) return new Refusal('invalid_request', `The profile has no allowance "${draft.name}".`)
    const fixed = (['class', 'cost', 'approve', 'extend', 'refill'] as const).find(
      (key) => draft[key] !== undefined && JSON.stringify(draft[key]) !== JSON.stringify(source[key]),
    )
    if (fixed !== undefined) return new Refusal('invalid_request', `"${draft.name}.${fixed}" is the profile's to set.`)
    const flaw = flawIn(draft, source)
    if (flaw !== undefined) return flaw
  }
  const allowances = profile.allowances.map((source): Allowance => {
    const draft = asked.allow === undefined ? unchanged(source) : asked.allow.find(({ name }) => name === source.name)
    if (draft === undefined || asked.classes?.includes(source.class) === false) return { ...source, within: {} }
    const { tools, apis, urls, paths } = namesTargets(draft.scope) ? draft.scope : source.scope
    const narrows = Object.keys(defined(draft.scope)).length > 0
    const ttl_ms = Math.min(source.ttl_ms ?? Infinity, draft.ttl_ms ?? Infinity)
    return {
      ...source,
      within: narrows ? { ...draft.scope, tools, apis, urls, paths } : undefined,
      quota: tighter(source.quota, draft.quota),
      ttl_ms: ttl_ms === Infinity ? undefined : ttl_ms,
    }
  })
  return narrowed(profile, asked, allowances)
}

/** Says which unit `quota` limits in vain, if it does: its author believes that something is capped. */
export function unpricedLimit(quota: Quota | undefined, allowances: readonly Allowance[]): string | undefined {
  const priced = (unit: string): boolean => COUNTS.includes(unit) || allowances.some(({ cost }) => cost?.[unit])
  const unit = Object.keys(quota?.totals ?? {}).find((one) => !priced(one))
  return unit && `\`spend\` limits ${unit}, but \`cost\` does not say what a call costs in ${unit}`
}

/** Whether a scope names anything to touch, as opposed to only narrowing. */
export function namesTargets(scope: Scope): boolean {
  return SCOPE_KINDS.some((kind) => scope[kind] !== undefined)
}

function narrowed(terms: Terms, asked: NarrowingSpec, allowances: Allowance[]): Terms {
  return {
    ttl_ms: Math.min(terms.ttl_ms, asked.ttl_ms ?? Infinity),
    limits: tighter(terms.limits, asked.limits ?? { totals: {} }),
    pool: terms.pool,
    allowances,
  }
}

function unchanged({ name }: Allowance): AllowanceSpec {
  return { name, scope: {}, quota: { totals: {} } }
}

function rulesOf({ scope, approve, extend, refill }: AllowanceSpec): string[] {
  const policies = [approve, extend, refill].map((rule) =>
    typeof rule === 'object' && 'policy' in rule ? rule.policy : undefined,
  )
  return [scope.when, ...policies].filter((rule) => rule !== undefined)
}

function flawIn(draft: AllowanceSpec, source: Allowance): Refusal | undefined {
  const rules = [draft.approve, draft.extend, draft.refill]
  if (rules.some((rule) => typeof rule === 'object' && 'engine' in rule)) {
    return new Refusal('invalid_request', `"${draft.name}" names a policy engine, which only a profile may do.`)
  }
  if (draft.record_args !== undefined && draft.record_args !== (source.record_args ?? true)) {
    return new Refusal('invalid_request', `"${draft.name}.record_args" is the profile's to set.`)
  }
  // Loops within loops, or a pattern of its own, would let a holder keep the gateway busy for as long as it liked.
  const inherited = rulesOf(source)
  if (rulesOf(draft).some((rule) => !inherited.includes(rule) && compileRule(rule).loops)) {
    return new Refusal(
      'invalid_request',
      `"${draft.name}" has a rule that loops (all, exists, map, filter, matches), which only a profile may.`,
    )
  }
  const idle = unusedException({ ...source.scope, ...defined(draft.scope) })
  if (idle !== undefined) return new Refusal('invalid_request', `"${draft.name}": ${idle}.`)
  const units = Object.keys({ ...draft.cost, ...draft.quota.totals })
  const unpriced = units.find((unit) => !COUNTS.includes(unit) && !source.cost?.[unit])
  if (unpriced === undefined) return undefined
  return new Refusal('invalid_request', `"${draft.name}" counts ${unpriced}, but "${source.name}" has no such cost.`)
}

/** The parent's allowance of the same name; else the first of the class that takes in a target, or overlaps one. */
function sourceOf(draft: AllowanceSpec, allowances: Allowance[]): Allowance | undefined {
  const namesake = allowances.find(({ name }) => name === draft.name)
  if (namesake !== undefined && (draft.class ?? namesake.class) === namesake.class) return namesake
  const takesIn = (outer: Scope, inner: Scope): boolean =>
    SCOPE_KINDS.some((key) => outer[key]?.some((a) => inner[key]?.some((b) => b.startsWith(a.split('*')[0] ?? a))))
  const ofClass = allowances.filter((allowance) => allowance.class === (draft.class ?? 'read'))
  return (
    ofClass.find(({ scope }) => takesIn(scope, draft.scope)) ?? ofClass.find(({ scope }) => takesIn(draft.scope, scope))
  )
}

function defined<T extends object>(object: T): T {
  // Leaving out undefined members keeps the type.
  return Object.fromEntries(Object.entries(object).filter(([, value]) => value !== undefined)) as T
}
