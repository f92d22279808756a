// What a site offers, and its counter-offer to an ask.
import { LRUCache } from 'lru-cache'
import type { OfferConfig } from '../../../config/sections/sites.js'
import type { BarTarget } from '../../../gate/lifecycle/bars.js'
import { type AllowanceSpec, narrowedTerms } from '../../../grants/delegation.js'
import type { Holder } from '../../../grants/identity.js'
import { multiply } from '../../../grants/meters/amount.js'
import type { Quota } from '../../../grants/meters/meter.js'
import { CLASSES, type Class } from '../../../grants/operation.js'
import { Refusal } from '../../../grants/refusal.js'
import { normalisePath } from '../../../grants/scope/path.js'
import { prefixTest } from '../../../grants/scope/pattern.js'
import { compileRule, type Rule } from '../../../grants/scope/rule.js'
import type { Allowance, Terms } from '../../../grants/terms.js'
import { MAX_NAME_LENGTH, type WorkloadIdentity } from '../auth/workload.js'
import type { AuthorizationDetails } from './authorization-details.js'

const DEFAULT_CALLS = 1000
const DEFAULT_IN_FLIGHT = 8
const MOST_DEFAULT_WRITES = 100
const POOL_FACTOR = 10
/** Of the asks whose narrowed terms an offer keeps, and of their characters. */
const REMEMBERED_ASKS = { max: 16, maxSize: 2 ** 17 }

export interface Offer {
  config: OfferConfig
  terms: Terms
  when: Rule | undefined
  /** A fleet asks for the same again and again, and terms that are the same object are hashed only once. */
  narrowed: LRUCache<string, Terms>
}

/** A counter-offer: all that is needed to make the contract, or to find it if it exists. It is JSON. */
export interface AgreedTerms {
  holder: Required<Holder>
  /** Its names under every entry of `issuers` that vouches for it. A bar on any of them holds. */
  knownAs: BarTarget[]
  profile: string
  purpose?: string
  terms: Terms
  /** The classes of the token. The contract may have more. */
  actions: Class[]
  dpop: boolean
}

/** `seesEnds` is false for a forward-auth check, which cannot count what is in flight. */
export function compileOffer(config: OfferConfig, profile: Terms, seesEnds: boolean): Offer {
  const allowances = profile.allowances.filter(({ scope }) => scope.paths !== undefined)
  const limits = boundedLimits(profile.limits, allowances, seesEnds)
  const pool = profile.pool ?? { quota: times(limits, POOL_FACTOR), per_ms: profile.ttl_ms }
  const when = config.when === undefined ? undefined : compileRule(config.when)
  return { config, terms: { ...profile, allowances, limits, pool }, when, narrowed: new LRUCache(REMEMBERED_ASKS) }
}

/** No offer is without a bound, and writes always have a quota of their own. */
function boundedLimits(written: Quota, allowances: Allowance[], seesEnds: boolean): Quota {
  const limits = { ...written, totals: { ...written.totals } }
  if (Object.keys(limits.totals).length === 0 && limits.rate === undefined && limits.in_flight === undefined) {
    const uncounted = allowances.filter(({ quota }) => quota.totals.calls === undefined)
    const counted = allowances.reduce((sum, { quota }) => sum + Number(quota.totals.calls ?? 0), 0)
    limits.totals.calls = counted + (uncounted.length > 0 ? DEFAULT_CALLS : 0)
    if (seesEnds && uncounted.some(({ quota }) => quota.in_flight === undefined)) limits.in_flight = DEFAULT_IN_FLIGHT
  }
  const unboundedWrite = ({ class: kind, quota }: Allowance): boolean =>
    kind !== 'read' && (quota.totals.calls ?? quota.totals.writes) === undefined
  if (allowances.some(unboundedWrite)) {
    limits.totals.writes ??= Math.min(MOST_DEFAULT_WRITES, Math.ceil(Number(limits.totals.calls ?? Infinity) / 10))
  }
  return limits
}

function times({ totals, rate, in_flight }: Quota, factor: number): Quota {
  return {
    totals: Object.fromEntries(Object.entries(totals).map(([unit, limit]) => [unit, multiply(limit, factor)])),
    rate: rate && { ...rate, count: rate.count * factor },
    in_flight: in_flight && in_flight * factor,
  }
}

/** The paths that an allowance leaves open; none if it was closed by narrowing. */
export function pathsOf({ scope, within }: Allowance): string[] {
  return (within ?? scope).paths ?? []
}

export function classesOf({ allowances }: Terms): Class[] {
  return CLASSES.filter((kind) =>
    allowances.some((allowance) => allowance.class === kind && pathsOf(allowance).length > 0),
  )
}

/** The part of the terms that is of these classes. */
export function onlyOf(terms: Terms, classes: readonly Class[]): Terms {
  return { ...terms, allowances: terms.allowances.filter((allowance) => classes.includes(allowance.class)) }
}

export interface CounterOffer {
  deal: AgreedTerms
  offer: Offer
  identity: WorkloadIdentity
}

/**
 * The lesser of the ask and an offer: of the offers open to this identity, the first that grants most of the actions.
 * `ineligible`: none is open to it. `disjoint`: none has anything that was asked for.
 */
export function counterOffer(
  site: string,
  offers: Offer[],
  identities: WorkloadIdentity[],
  ask: AuthorizationDetails,
): CounterOffer | 'ineligible' | 'disjoint' {
  let best: CounterOffer | 'ineligible' | 'disjoint' = 'ineligible'
  for (const offer of offers) {
    const identity = identities.find(({ issuer }) => issuer === offer.config.issuer)
    if (identity === undefined || (offer.when && offer.when.test({ claims: identity.claims }) !== true)) continue
    if (best === 'ineligible') best = 'disjoint'
    const wanted = ask.actions ?? classesOf(offer.terms).slice(0, 1)
    const met = classesMet(offer.terms, ask)
    const actions = met.filter((kind) => wanted.includes(kind))
    if (actions.length <= (typeof best === 'string' ? 0 : best.deal.actions.length)) continue
    const { profile, dpop } = offer.config
    const narrowed = met.filter((kind) => kind === 'read' || actions.includes(kind))
    const asked = JSON.stringify([ask.paths, ask.limits, narrowed])
    const terms = offer.narrowed.get(asked) ?? lesser(offer.terms, ask, narrowed)
    offer.narrowed.set(asked, terms, { size: asked.length })
    const [holder, knownAs] = [holderOf(identity, site), identities.flatMap((one) => partiesOf(holderOf(one, site)))]
    best = { offer, identity, deal: { holder, knownAs, profile, purpose: ask.purpose, terms, actions, dpop } }
  }
  return best
}

/** Where a class has no locations of its own in the ask, those of another stand for it. */
function pathsMet({ class: kind, scope }: Allowance, ask: AuthorizationDetails): string[] {
  const asked = ask.paths[kind] ?? Object.values(ask.paths)[0] ?? ['/']
  return [...new Set(scope.paths?.flatMap((path) => overlap(path, asked)))]
}

/** The classes that are on offer somewhere within the locations asked for. */
function classesMet({ allowances }: Terms, ask: AuthorizationDetails): Class[] {
  return CLASSES.filter((kind) => allowances.some((one) => one.class === kind && pathsMet(one, ask).length > 0))
}

/** Classes other than `narrowed` stay as they are offered, so that asking for one later needs no second contract. */
function lesser(offered: Terms, ask: AuthorizationDetails, narrowed: Class[]): Terms {
  const allow = offered.allowances.flatMap((allowance): AllowanceSpec[] => {
    const { name, class: kind, scope } = allowance
    const paths = narrowed.includes(kind) ? pathsMet(allowance, ask) : (scope.paths ?? [])
    if (paths.length === 0) return []
    const whole = scope.paths?.every((path) => paths.includes(path))
    return [{ name, scope: whole ? {} : { paths }, quota: { totals: {} } }]
  })
  const terms = narrowedTerms(offered, { allow, limits: ask.limits })
  if (terms instanceof Refusal) throw new Error(`an offer could not be narrowed: ${terms.detail}`)
  return terms
}

function overlap(offered: string, asked: string[]): string[] {
  if (asked.some((path) => prefixTest(path)(normalisePath(encodeURI(offered))))) return [offered]
  return asked.filter((path) => prefixTest(offered)(normalisePath(path)))
}

/** Two issuers may use one name for different things, so names carry their issuer's. */
function holderOf({ issuer, subject, workload, task, claims }: WorkloadIdentity, site: string): Required<Holder> {
  const agent = String(claims.sub).slice(0, MAX_NAME_LENGTH)
  return { agent, task, workload: `${issuer}:${workload}`, subject: `${issuer}:${subject}`, site }
}

function partiesOf({ workload, subject }: Required<Holder>): BarTarget[] {
  return [
    { kind: 'workload', name: workload },
    { kind: 'subject', name: subject },
  ]
}
