// Traffic without a contract: each address prefix gets an implicit one.

import { hash } from 'node:crypto'
import { createRequire } from 'node:module'
import ipaddr from 'ipaddr.js'
import type { AnonymousConfig } from '../../../config/sections/sites.js'
import type { Caller } from '../../../gate/authenticate.js'
import type { ServicesWith } from '../../../gate/open.js'
import { digestOf } from '../../../gate/tokens.js'
import type { Operation } from '../../../grants/operation.js'
import { Refusal } from '../../../grants/refusal.js'
import { matchAllowance } from '../../../grants/scope/match.js'
import { compileRule, type Rule } from '../../../grants/scope/rule.js'
import { CompiledTerms, type Terms } from '../../../grants/terms.js'
import { combinedHeaders, type HeaderList, headerLines, isWebSocketHandshake } from '../../../http/headers.js'
import type { HttpRequest } from '../../../http/message.js'
import { refusalForOutage } from '../../../store/faults.js'
import { Table } from '../../../store/table.js'
import { type IpAddress, type IpRange, inRanges, prefixOf } from './client-address.js'

/**
 * Each address prefix hashes to a bucket. If another prefix has that bucket, the prefix shares an overflow bucket with
 * others. So a rule's state has a fixed size, however many addresses come. Both counts are round guesses.
 */
export const BUCKETS = 16_384
export const OVERFLOW_BUCKETS = 1024
/** What all of a rule's clients may use together, if its profile has no pool. Both are round guesses. */
const DEFAULT_POOL = { totals: {}, in_flight: 256 }
const DEFAULT_FORWARD_AUTH_POOL = { totals: {}, rate: { count: 1000, per_ms: 1000 } }
/** Only this much of a `User-Agent` is searched, so that a long one costs no more. */
const MAX_USER_AGENT_LENGTH = 512

// The package's ES module imports JSON, which some releases of Node 20 and 22 answer with a warning.
const crawlers: { pattern: string; tags?: string[] }[] = createRequire(import.meta.url)('crawler-user-agents')
const patterns = crawlers.filter(({ tags }) => tags?.includes('ai-crawler')).map(({ pattern }) => pattern)
/** Matches a client that says that it is an AI agent. Search engines, git, probes and feed readers do not match. */
const AI_AGENT = new RegExp([...patterns, '\\b[Mm]etegate/'].join('|'))

/** One entry of a site's `anonymous`, compiled. */
export interface AnonymousRule {
  config: AnonymousConfig
  /** Names the rule's buckets in the store. It is a digest of the terms, so changed terms get new buckets. */
  id: string
  /** How long a prefix keeps one implicit contract. */
  windowMs: number
  terms: CompiledTerms
  from: IpRange[] | undefined
  when: Rule | undefined
  /** This node's cache of the buckets, by index. The overflow buckets are numbered after the others. */
  buckets: Map<number, Promise<AnonymousCaller>>
}

/** Says which prefix has a bucket, under which implicit contract, and until when. */
interface Bucket {
  prefix: string
  grant: string
  until: number
}

export interface AnonymousCaller extends Caller {
  bucket: Bucket
}

/** Whether a caller has a contract of its own, and not the implicit one of an address prefix. */
export function holdsContract(caller: Caller | undefined): boolean {
  return caller !== undefined && !('bucket' in caller)
}

/** Buckets by site, rule and index. `seat` is the stored name. */
const BUCKET_ROWS = new Table<Bucket>('seat')

/** `countsInFlight` is false under forward auth, which never learns when a request ends. */
export function compileAnonymousRule(config: AnonymousConfig, profile: Terms, countsInFlight: boolean): AnonymousRule {
  const pool = profile.pool ?? { quota: countsInFlight ? DEFAULT_POOL : DEFAULT_FORWARD_AUTH_POOL }
  // The grant outlives its window, or its end would cut a download that began just before.
  const terms = { ...profile, pool, ttl_ms: profile.ttl_ms * 2 }
  return {
    config,
    id: digestOf(JSON.stringify([config.profile, terms])).slice(0, 12),
    windowMs: profile.ttl_ms,
    terms: new CompiledTerms(terms),
    from: config.from?.map((range) => ipaddr.parseCIDR(range)),
    when: config.when === undefined ? undefined : compileRule(config.when),
    buckets: new Map(),
  }
}

export function userAgentIn(headers: HeaderList): string {
  return headerLines(headers, 'user-agent')[0] ?? ''
}

/** Whether a client says that it is an AI agent. */
export function declaresAgent(headers: HeaderList): boolean {
  return AI_AGENT.test(userAgentIn(headers).slice(0, MAX_USER_AGENT_LENGTH))
}

/** The first rule that applies to this client, if its profile covers the operation. Anything else needs a contract. */
export function anonymousRuleFor(
  rules: AnonymousRule[],
  address: IpAddress,
  req: HttpRequest,
  operation: Operation,
): AnonymousRule | undefined {
  const isAgent = rules.length > 0 && declaresAgent(req.headers)
  const rule = rules.find(({ config, from, when }) => {
    const isExcluded = isAgent ? config.agents === false : config.agents === 'only'
    if (isExcluded || (from !== undefined && !inRanges(address, from))) return false
    if (when === undefined) return true
    // An edge that asks for a check may take `Upgrade` and `Connection` out of a handshake, so they are put back.
    const wasStripped = req.isWebSocket && !isWebSocketHandshake(req.method, req.headers)
    const restored = wasStripped && { upgrade: 'websocket', connection: 'upgrade' }
    const headers = { ...Object.fromEntries(combinedHeaders(req.headers)), ...restored }
    return when.test({ address: address.toString(), user_agent: userAgentIn(req.headers), headers }) === true
  })
  return rule === undefined || matchAllowance(rule.terms, operation) instanceof Refusal ? undefined : rule
}

/** Gives each anonymous client the implicit contract of its address prefix. All nodes share them through the store. */
export class AnonymousAccess {
  constructor(private readonly services: ServicesWith<'authenticator' | 'issuer'>) {}

  async admit(site: string, rule: AnonymousRule, address: IpAddress): Promise<AnonymousCaller | Refusal> {
    const prefix = prefixOf(address, { ipv4: rule.config.ipv4_prefix, ipv6: rule.config.ipv6_prefix })
    const index = Number.parseInt(hash('sha1', prefix).slice(0, 8), 16) % BUCKETS
    try {
      const owner = await this.ownerOf(site, rule, index, prefix)
      if (owner.bucket.prefix === prefix) return owner
      return await this.ownerOf(site, rule, BUCKETS + (index % OVERFLOW_BUCKETS), `shared-${index % OVERFLOW_BUCKETS}`)
    } catch (error) {
      return refusalForOutage(error)
    }
  }

  /** An anonymous client can do nothing but wait, so a 403 becomes a 429 that lasts until its window ends. */
  asRateLimit({ bucket }: AnonymousCaller, refusal: Refusal, hasOffers: boolean): Refusal {
    const { details, budget } = refusal
    // The pool shows how much all of the site's readers use, which strangers must not learn.
    if (refusal.status !== 403) return refusal.with({ budget: budget && { ...budget, pool: undefined } })
    const detail = `This address has had its share for now. ${hasOffers ? 'Wait, or get a contract.' : 'Wait.'}`
    const retry_after_ms = bucket.until - this.services.store.now()
    return new Refusal('rate_limited', detail, { meter: details.meter, retry_after_ms })
  }

  /** Returns the caller that has the bucket. If the bucket is free or has expired, `prefix` takes it. */
  private async ownerOf(site: string, rule: AnonymousRule, index: number, prefix: string): Promise<AnonymousCaller> {
    const cached = rule.buckets.get(index)
    // A failure goes to the request that began to take the bucket. This request tries again.
    const owner = await cached?.catch(() => undefined)
    if (owner !== undefined && this.services.store.now() < owner.bucket.until) return owner
    // Requests that arrive together share one transaction.
    const taking = rule.buckets.get(index)
    if (taking !== undefined && taking !== cached) return taking
    const taken = this.take(site, rule, index, prefix)
    rule.buckets.set(index, taken)
    return taken
  }

  /** Takes the bucket in the store and creates its contract, unless another node has done so. */
  private async take(site: string, rule: AnonymousRule, index: number, prefix: string): Promise<AnonymousCaller> {
    const { issuer, authenticator, store } = this.services
    const { profile } = rule.config
    const key = BUCKET_ROWS.key(`${site} ${rule.id} ${index}`)
    const holder = { agent: 'anonymous', task: prefix, site }
    const prepared = issuer.prepare({ holder, profile, terms: rule.terms.source, door: 'site', transient: true })
    const bucket = await store.transact([key, ...prepared.keys], (tx) => {
      const stored = tx.get(key)
      if (stored !== undefined && tx.now < stored.until) return stored
      const fresh = { prefix, grant: prepared.create(tx).id, until: tx.now + rule.windowMs }
      tx.put(key, fresh, fresh.until)
      return fresh
    })
    const grant = await authenticator.lineage(bucket.grant)
    if (grant === undefined) throw new Error(`the grant of seat ${key} is missing`)
    return { grant, bucket }
  }
}
