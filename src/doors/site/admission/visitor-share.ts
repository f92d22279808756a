// Compares an offer with what any visitor gets. An agent that would get more by hiding has no reason to say who it is.
import type { SiteConfig } from '../../../config/sections/sites.js'
import type { Quota, Rate } from '../../../grants/meters/meter.js'
import type { Terms } from '../../../grants/terms.js'

/** An offer that sets no limits of its own gets at least this many times a visitor's. The value is a round guess. */
const CONTRACT_FACTOR = 2

/** The terms that a client gets by saying nothing about itself, if the site admits such clients. */
export function visitorTermsOf({ anonymous }: SiteConfig, profiles: Map<string, Terms>): Terms | undefined {
  const rule = anonymous.find(({ from, when, agents }) => from === undefined && when === undefined && agents !== 'only')
  return rule && profiles.get(rule.profile)
}

/** Raises the default limits of a contract that lasts `ttlMs` above a visitor's. They stay bounded. */
export function aboveVisitor(defaults: Quota, ttlMs: number, visitor: Terms): Quota {
  const { rate, in_flight = 0 } = visitor.limits
  const calls = CONTRACT_FACTOR * mostCalls(visitor, ttlMs)
  return {
    ...defaults,
    totals: { ...defaults.totals, ...(calls < Infinity && { calls: Math.max(Number(defaults.totals.calls), calls) }) },
    // The rate keeps a contract from spending a whole term's calls in one burst.
    rate: rate && calls > Number(defaults.totals.calls) ? { ...rate, count: CONTRACT_FACTOR * rate.count } : undefined,
    in_flight: defaults.in_flight && Math.max(defaults.in_flight, CONTRACT_FACTOR * in_flight),
  }
}

/** The limits in which a contract gets less than a visitor. */
export function limitsBelowVisitor(contract: Terms, visitor: Terms): string[] {
  const { totals, rate, in_flight = Infinity } = contract.limits
  const isBelow = {
    calls: Number(totals.calls ?? Infinity) < mostCalls(visitor, contract.ttl_ms),
    writes: Number(totals.writes ?? Infinity) < mostWrites(visitor, contract.ttl_ms),
    rate: rate !== undefined && callsAt(rate, contract.ttl_ms) < mostCalls(visitor, contract.ttl_ms),
    in_flight: in_flight < (visitor.limits.in_flight ?? 0),
  }
  return Object.entries(isBelow).flatMap(([limit, below]) => (below ? limit : []))
}

/** How many calls a visitor can make in this long. It gets a new share with each `ttl`. */
function mostCalls({ limits: { totals, rate }, ttl_ms }: Pick<Terms, 'limits' | 'ttl_ms'>, spanMs: number): number {
  const byTotal = Number(totals.calls ?? Infinity) * Math.ceil(spanMs / ttl_ms)
  return Math.min(byTotal, rate === undefined ? Infinity : callsAt(rate, spanMs))
}

function mostWrites(visitor: Terms, spanMs: number): number {
  const { allowances, limits, ttl_ms } = visitor
  const writing = allowances.filter((allowance) => allowance.class !== 'read')
  const byAllowances = writing.reduce((sum, { quota }) => sum + mostCalls({ limits: quota, ttl_ms }, spanMs), 0)
  const byTotal = Number(limits.totals.writes ?? Infinity) * Math.ceil(spanMs / ttl_ms)
  return Math.min(byAllowances, byTotal, mostCalls(visitor, spanMs))
}

function callsAt({ count, per_ms }: Rate, spanMs: number): number {
  return count * Math.ceil(spanMs / per_ms)
}
