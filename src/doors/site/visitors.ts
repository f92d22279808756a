// Traffic without a contract: each address prefix gets an implicit one.

import { hash } from 'node:crypto'
import type { IncomingHttpHeaders } from 'node:http'
import ipaddr from 'ipaddr.js'
import type { AnonymousConfig } from '../../config/sites.js'
import { type Caller, refusalForOutage } from '../../gate/callers.js'
import type { Gate } from '../../gate/gate.js'
import { digestOf } from '../../gate/tokens.js'
import { matchAllowance } from '../../grants/match.js'
import type { Operation } from '../../grants/operation.js'
import { Refusal } from '../../grants/refusal.js'
import { compileRule, type Rule } from '../../grants/rule.js'
import { CompiledTerms, type Terms } from '../../grants/terms.js'
import { Kind } from '../../store/store.js'
import { type Address, inRanges, prefixOf, type Range } from './client-address.js'
import { declaresAgent } from './declared-agents.js'

/** A prefix hashes to one seat. If another prefix has it, it shares a bench with strangers. So state has a fixed size. */
export const SEATS = 16_384
export const BENCHES = 1024
const DEFAULT_CEILING = { totals: {}, in_flight: 256 }
const DEFAULT_CHECK_CEILING = { totals: {}, rate: { count: 1000, per_ms: 1000 } }

/** One entry of `anonymous`. */
export interface Lane {
  config: AnonymousConfig
  /** Names its seats in the store; other terms mean other seats. */
  id: string
  /** How long a prefix keeps one implicit contract. */
  windowMs: number
  terms: CompiledTerms
  from: Range[] | undefined
  when: Rule | undefined
  /** This node's copy of the seats, and then the benches. */
  seats: Map<number, Promise<Visitor>>
}

interface Seat {
  prefix: string
  grant: string
  until: number
}

export interface Visitor extends Caller {
  seat: Seat
}

const SEATED = new Kind<Seat>('seat')

export function compileLane(config: AnonymousConfig, profile: Terms, seesEnds: boolean): Lane {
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
export function laneFor(
  lanes: Lane[],
  address: Address,
  headers: IncomingHttpHeaders,
  operation: Operation,
): Lane | undefined {
  const isAgent = lanes.length > 0 && declaresAgent(headers)
  const lane = lanes.find(({ config, from, when }) => {
    if ((isAgent && !config.agents) || (from !== undefined && !inRanges(address, from))) return false
    return (
      when === undefined ||
      when.test({ address: address.toString(), user_agent: headers['user-agent'] ?? '', headers }) === true
    )
  })
  return lane === undefined || matchAllowance(lane.terms, operation) instanceof Refusal ? undefined : lane
}

export class Visitors {
  constructor(private readonly gate: Gate) {}

  async admit(site: string, lane: Lane, address: Address): Promise<Visitor | Refusal> {
    const prefix = prefixOf(address, { ipv4: lane.config.ipv4_prefix, ipv6: lane.config.ipv6_prefix })
    const place = Number.parseInt(hash('sha1', prefix).slice(0, 8), 16) % SEATS
    try {
      const seated = await this.occupant(site, lane, place, prefix)
      if (seated.seat.prefix === prefix) return seated
      return await this.occupant(site, lane, SEATS + (place % BENCHES), `shared-${place % BENCHES}`)
    } catch (error) {
      return refusalForOutage(error)
    }
  }

  /** A visitor can only wait, so whatever stops it is told as a 429, and one that lasts ends with its window. */
  asWait({ seat }: Visitor, refusal: Refusal): Refusal {
    const { code, particulars, budget } = refusal
    // The pool counts all of the site's readers, which is no stranger's business.
    if (refusal.status !== 403)
      return new Refusal(code, refusal.detail, particulars, budget && { ...budget, pool: undefined })
    const detail = 'This address has had its share for now. Wait, or get a contract.'
    const about = { meter: particulars.meter, retry_after_ms: seat.until - this.gate.core.store.now() }
    return new Refusal('rate_limited', detail, about)
  }

  private async occupant(site: string, lane: Lane, place: number, prefix: string): Promise<Visitor> {
    const known = lane.seats.get(place)
    // A failure goes to the request that began to take the seat. This request tries again.
    const visitor = await known?.catch(() => undefined)
    if (visitor !== undefined && this.gate.core.store.now() < visitor.seat.until) return visitor
    // Requests that arrive together share one transaction.
    const taking = lane.seats.get(place)
    if (taking !== undefined && taking !== known) return taking
    const taken = this.take(site, lane, place, prefix)
    lane.seats.set(place, taken)
    return taken
  }

  private async take(site: string, lane: Lane, place: number, prefix: string): Promise<Visitor> {
    const { issuing, callers, core } = this.gate
    const key = SEATED.key(`${site} ${lane.id} ${place}`)
    const holder = { agent: 'anonymous', task: prefix, site }
    const blueprint = issuing.blueprint({
      holder,
      profile: lane.config.profile,
      terms: lane.terms.terms,
      door: 'site',
      transient: true,
    })
    const seat = await core.store.transact([key, ...blueprint.keys], (tx) => {
      const stored = tx.get(key)
      if (stored !== undefined && tx.now < stored.until) return stored
      const fresh = { prefix, grant: blueprint.create(tx).id, until: tx.now + lane.windowMs }
      tx.put(key, fresh, fresh.until)
      return fresh
    })
    const grant = await callers.lineage(seat.grant)
    if (grant === undefined) throw new Error(`the grant of seat ${key} is missing`)
    return { grant, seat }
  }
}
