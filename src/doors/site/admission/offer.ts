// What a site offers, and how an offer is narrowed to what a workload requests.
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
import { aboveVisitor } from './visitor-share.js'

// These bound an offer whose profile does not. They are round guesses.
const DEFAULT_CALLS = 1000
const DEFAULT_IN_FLIGHT = 8
const MAX_DEFAULT_WRITES = 100
/** By default, all of a subject's contracts together get this many times the quota of one. It is a round guess. */
const POOL_FACTOR = 10
/** Bounds an offer's cache of narrowed terms, in requests and in their characters. A fleet makes few distinct ones. */
const NARROWED_CACHE = { max: 16, maxSize: 2 ** 17 }

/** One entry of a site's `offers`, compiled. */
export interface Offer {
  config: OfferConfig
  terms: Terms
  when: Rule | undefined
  /** Narrowed terms by request. A fleet repeats its requests, and terms that are the same object are hashed once. */
  narrowed: LRUCache<string, Terms>
}

/** All that is needed to make a contract, or to find it if it exists. It is stored as JSON, in a `Proposal`. */
export interface AgreedTerms {
  holder: Required<Holder>
  /** The holder's names under every entry of `issuers` that verified it. A bar on any of them applies. */
  knownAs: BarTarget[]
  profile: string
  purpose?: string
  terms: Terms
  /** The classes of the token. The contract may have more. */
  actions: Class[]
  dpop: boolean
}

/** `countsInFlight` is false under forward auth, which never learns when a request ends. See also `visitorTermsOf`. */
export function compileOffer(
  config: OfferConfig,
  profile: Terms,
  countsInFlight: boolean,
  visitor: Terms | undefined,
): Offer {
  const allowances = profile.allowances.filter(({ scope }) => scope.paths !== undefined)
  const limits = boundedLimits({ ...profile, allowances }, countsInFlight, visitor)
  const pool = profile.pool ?? { quota: multiplyQuota(limits, POOL_FACTOR), per_ms: profile.ttl_ms }
  const when = config.when === undefined ? undefined : compileRule(config.when)
  return { config, terms: { ...profile, allowances, limits, pool }, when, narrowed: new LRUCache(NARROWED_CACHE) }
}

/** Adds defaults to a profile's limits, so that every offer is bounded and writes always have a quota of their own. */
function boundedLimits(
  { limits: written, allowances, ttl_ms }: Terms,
  countsInFlight: boolean,
  visitor: Terms | undefined,
): Quota {
  let limits = { ...written, totals: { ...written.totals } }
  if (Object.keys(limits.totals).length === 0 && limits.rate === undefined && limits.in_flight === undefined) {
    const uncounted = allowances.filter(({ quota }) => quota.totals.calls === undefined)
    const counted = allowances.reduce((sum, { quota }) => sum + Number(quota.totals.calls ?? 0), 0)
    limits.totals.calls = counted + (uncounted.length > 0 ? DEFAULT_CALLS : 0)
    if (countsInFlight && uncounted.some(({ quota }) => quota.in_flight === undefined))
      limits.in_flight = DEFAULT_IN_FLIGHT
    if (visitor !== undefined && uncounted.length > 0) limits = aboveVisitor(limits, ttl_ms, visitor)
  }
  const isUnboundedWrite = ({ class: kind, quota }: Allowance): boolean =>
    kind !== 'read' && (quota.totals.calls ?? quota.totals.writes) === undefined
  if (allowances.some(isUnboundedWrite)) {
    limits.totals.writes ??= Math.min(MAX_DEFAULT_WRITES, Math.ceil(Number(limits.totals.calls ?? Infinity) / 10))
  }
  return limits
}

function multiplyQuota({ totals, rate, in_flight }: Quota, factor: number): Quota {
  return {
    totals: Object.fromEntries(Object.entries(totals).map(([unit, limit]) => [unit, multiply(limit, factor)])),
    rate: rate && { ...rate, count: rate.count * factor },
    in_flight: in_flight && in_flight * factor,
  }
}

/** The paths that an allowance leaves open. There are none if narrowing has closed it. */
export function pathsOf({ scope, within }: Allowance): string[] {
  return (within ?? scope).paths ?? []
}

/** The classes in which some allowance has a path. By default, the paths that it leaves open count. */
export function classesOf({ allowances }: Terms, pathsIn = pathsOf): Class[] {
  return CLASSES.filter((kind) => allowances.some((one) => one.class === kind && pathsIn(one).length > 0))
}

/** The terms with only the allowances of these classes. */
export function withOnlyClasses(terms: Terms, classes: readonly Class[]): Terms {
  return { ...terms, allowances: terms.allowances.filter((allowance) => classes.includes(allowance.class)) }
}

/** The terms that a site would give, with the offer and the identity that they come from. */
export interface CounterOffer {
  agreed: AgreedTerms
  offer: Offer
  identity: WorkloadIdentity
}

/**
 * Narrows an offer to what was requested. Of the offers that are open to one of the identities, it takes the first that
 * grants the most actions. The result is `ineligible` if no offer is open, and `disjoint` if none overlaps the request.
 */
export function counterOffer(
  site: string,
  offers: Offer[],
  identities: WorkloadIdentity[],
  requested: AuthorizationDetails,
): CounterOffer | 'ineligible' | 'disjoint' {
  let best: CounterOffer | 'ineligible' | 'disjoint' = 'ineligible'
  for (const offer of offers) {
    const identity = identities.find(({ issuer }) => issuer === offer.config.issuer)
    if (identity === undefined || (offer.when && offer.when.test({ claims: identity.claims }) !== true)) continue
    if (best === 'ineligible') best = 'disjoint'
    // A request that names no actions gets the mildest class on offer.
    const requestedActions = requested.actions ?? classesOf(offer.terms).slice(0, 1)
    const available = classesOf(offer.terms, (allowance) => requestedPathsOf(allowance, requested))
    const actions = available.filter((kind) => requestedActions.includes(kind))
    if (actions.length <= (typeof best === 'string' ? 0 : best.agreed.actions.length)) continue
    const { profile, dpop } = offer.config
    const classesToNarrow = available.filter((kind) => kind === 'read' || actions.includes(kind))
    const cacheKey = JSON.stringify([requested.paths, requested.limits, classesToNarrow])
    const terms = offer.narrowed.get(cacheKey) ?? narrow(offer.terms, requested, classesToNarrow)
    offer.narrowed.set(cacheKey, terms, { size: cacheKey.length })
    const holder = holderOf(identity, site)
    const knownAs = identities.flatMap((one) => barTargetsOf(holderOf(one, site)))
    best = { offer, identity, agreed: { holder, knownAs, profile, purpose: requested.purpose, terms, actions, dpop } }
  }
  return best
}

/** The allowance's paths that were requested. A class with no requested locations of its own uses another class's. */
function requestedPathsOf({ class: kind, scope }: Allowance, requested: AuthorizationDetails): string[] {
  const requestedPaths = requested.paths[kind] ?? Object.values(requested.paths)[0] ?? ['/']
  return [...new Set(scope.paths?.flatMap((path) => overlap(path, requestedPaths)))]
}

/** Narrows the paths of `classes`. Others stay as offered, so that asking for one later needs no second contract. */
function narrow(offered: Terms, requested: AuthorizationDetails, classes: Class[]): Terms {
  const allow = offered.allowances.flatMap((allowance): AllowanceSpec[] => {
    const { name, class: kind, scope } = allowance
    const paths = classes.includes(kind) ? requestedPathsOf(allowance, requested) : (scope.paths ?? [])
    if (paths.length === 0) return []
    const isWhole = scope.paths?.every((path) => paths.includes(path))
    return [{ name, scope: isWhole ? {} : { paths }, quota: { totals: {} } }]
  })
  const terms = narrowedTerms(offered, { allow, limits: requested.limits })
  if (terms instanceof Refusal) throw new Error(`an offer could not be narrowed: ${terms.detail}`)
  return terms
}

/** The path prefixes that lie both within the offered prefix and within a requested one. */
function overlap(offered: string, requestedPaths: string[]): string[] {
  if (requestedPaths.some((path) => prefixTest(path)(normalisePath(encodeURI(offered))))) return [offered]
  return requestedPaths.filter((path) => prefixTest(offered)(normalisePath(path)))
}

/** Two issuers may use one name for different things, so the workload and the subject are prefixed with the issuer. */
function holderOf({ issuer, subject, workload, task, claims }: WorkloadIdentity, site: string): Required<Holder> {
  const agent = String(claims.sub).slice(0, MAX_NAME_LENGTH)
  return { agent, task, workload: `${issuer}:${workload}`, subject: `${issuer}:${subject}`, site }
}

function barTargetsOf({ workload, subject }: Required<Holder>): BarTarget[] {
  return [
    { kind: 'workload', name: workload },
    { kind: 'subject', name: subject },
  ]
}
