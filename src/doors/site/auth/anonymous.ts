// Traffic without a contract: each address prefix gets an implicit one.

import { hash } from 'node:crypto'
import type { IncomingHttpHeaders } from 'node:http'
import { createRequire } from 'node:module'
import ipaddr from 'ipaddr.js'
import type { AnonymousConfig } from '../../../config/sections/sites.js'
import { type Caller, refusalForOutage } from '../../../gate/authenticate.js'
import type { ServicesWith } from '../../../gate/open.js'
import { digestOf } from '../../../gate/tokens.js'
import type { Operation } from '../../../grants/operation.js'
import { Refusal } from '../../../grants/refusal.js'
import { matchAllowance } from '../../../grants/scope/match.js'
import { compileRule, type Rule } from '../../../grants/scope/rule.js'
import { CompiledTerms, type Terms } from '../../../grants/terms.js'
import { Table } from '../../../store/table.js'
import { type IpAddress, type IpRange, inRanges, prefixOf } from './client-address.js'

/** A prefix hashes to one seat. If another prefix has it, it shares a bench with strangers. So state has a fixed size. */
export const BUCKETS = 16_384
export const OVERFLOW_BUCKETS = 1024
const DEFAULT_CEILING = { totals: {}, in_flight: 256 }
const DEFAULT_CHECK_CEILING = { totals: {}, rate: { count: 1000, per_ms: 1000 } }

/** One entry of `anonymous`. */
export interface AnonymousRule {
  config: AnonymousConfig
  /** Names its seats in the store; other terms mean other seats. */
  id: string
  /** How long a prefix keeps one implicit contract. */
  windowMs: number
  terms: CompiledTerms
  from: IpRange[] | undefined
  when: Rule | undefined
  /** This node's copy of the seats, and then the benches. */
  seats: Map<number, Promise<Visitor>>
}

interface Bucket {
  prefix: string
  grant: string
  until: number
}

export interface Visitor extends Caller {
  seat: Bucket
}

const SEATED = new Table<Bucket>('seat')

export function compileAnonymousRule(config: AnonymousConfig, profile: Terms, seesEnds: boolean): AnonymousRule {
  const pool = profile.pool ?? { quota: seesEnds ? DEFAULT_CEILING : DEFAULT_CHECK_CEILING }
  // The grant outlives its window, or its end would cut a download that began just before.
  const terms = { ...profile, pool, ttl_ms: profile.ttl_ms * 2 }
  return {
    config,
    id: digestOf(JSON.stringify([config.profile, terms])).slice(0, 12),
    windowMs: profile.ttl_ms,
    terms: new CompiledTerms(terms),
    from: config.from?.map((range) => ipaddr.parseCIDR(range)),
    when: config.when === undefined ? undefined : compileRule(config.when),
    seats: new Map(),
  }
}

/** The first lane for this client, if its profile covers the operation. Anything else needs a contract. */
export function anonymousRuleFor(
  lanes: AnonymousRule[],
  address: IpAddress,
  headers: IncomingHttpHeaders,
  operation: Operation,
): AnonymousRule | undefined {
  const isAgent = lanes.length > 0 && declaresAgent(headers)
  const rule = lanes.find(({ config, from, when }) => {
    if ((isAgent && !config.agents) || (from !== undefined && !inRanges(address, from))) return false
    return (
      when === undefined ||
      when.test({ address: address.toString(), user_agent: headers['user-agent'] ?? '', headers }) === true
    )
  })
  return rule === undefined || matchAllowance(rule.terms, operation) instanceof Refusal ? undefined : rule
}

export class AnonymousAccess {
  constructor(private readonly services: ServicesWith<'authenticator' | 'issuer'>) {}

  async admit(site: string, rule: AnonymousRule, address: IpAddress): Promise<Visitor | Refusal> {
    const prefix = prefixOf(address, { ipv4: rule.config.ipv4_prefix, ipv6: rule.config.ipv6_prefix })
    const place = Number.parseInt(hash('sha1', prefix).slice(0, 8), 16) % BUCKETS
    try {
      const seated = await this.occupant(site, rule, place, prefix)
      if (seated.seat.prefix === prefix) return seated
      return await this.occupant(site, rule, BUCKETS + (place % OVERFLOW_BUCKETS), `shared-${place % OVERFLOW_BUCKETS}`)
    } catch (error) {
      return refusalForOutage(error)
    }
  }

  /** A visitor can only wait, so whatever stops it is told as a 429, and one that lasts ends with its window. */
  asWait({ seat }: Visitor, refusal: Refusal): Refusal {
    const { details, budget } = refusal
    // The pool counts all of the site's readers, which is no stranger's business.
    if (refusal.status !== 403) return refusal.with({ budget: budget && { ...budget, pool: undefined } })
    const detail = 'This address has had its share for now. Wait, or get a contract.'
    const about = { meter: details.meter, retry_after_ms: seat.until - this.services.store.now() }
    return new Refusal('rate_limited', detail, about)
  }

  private async occupant(site: string, rule: AnonymousRule, place: number, prefix: string): Promise<Visitor> {
    const known = rule.seats.get(place)
    // A failure goes to the request that began to take the seat. This request tries again.
    const visitor = await known?.catch(() => undefined)
    if (visitor !== undefined && this.services.store.now() < visitor.seat.until) return visitor
    // Requests that arrive together share one transaction.
    const taking = rule.seats.get(place)
    if (taking !== undefined && taking !== known) return taking
    const taken = this.take(site, rule, place, prefix)
    rule.seats.set(place, taken)
    return taken
  }

  private async take(site: string, rule: AnonymousRule, place: number, prefix: string): Promise<Visitor> {
    const { issuer, authenticator, store } = this.services
    const key = SEATED.key(`${site} ${rule.id} ${place}`)
    const holder = { agent: 'anonymous', task: prefix, site }
    const prepared = issuer.prepare({
      holder,
      profile: rule.config.profile,
      terms: rule.terms.terms,
      door: 'site',
      transient: true,
    })
    const seat = await store.transact([key, ...prepared.keys], (tx) => {
      const stored = tx.get(key)
      if (stored !== undefined && tx.now < stored.until) return stored
      const fresh = { prefix, grant: prepared.create(tx).id, until: tx.now + rule.windowMs }
      tx.put(key, fresh, fresh.until)
      return fresh
    })
    const grant = await authenticator.lineage(seat.grant)
    if (grant === undefined) throw new Error(`the grant of seat ${key} is missing`)
    return { grant, seat }
  }
}

const MAX_READ = 512

// The package's ES module imports JSON, which some releases of Node 20 and 22 answer with a warning.
const crawlers: { pattern: string; tags?: string[] }[] = createRequire(import.meta.url)('crawler-user-agents')
const patterns = crawlers.filter(({ tags }) => tags?.includes('ai-crawler')).map(({ pattern }) => pattern)
const AI_AGENT = new RegExp([...patterns, '\\b[Mm]etegate/'].join('|'))

/** Whether a client says of itself that it is an AI agent. Search engines, git, probes and feed readers do not. */
export function declaresAgent(headers: IncomingHttpHeaders): boolean {
  return AI_AGENT.test(headers['user-agent']?.slice(0, MAX_READ) ?? '')
}
