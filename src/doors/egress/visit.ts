import type { Draw } from '../../gate/draw.js'
import type { Outcome, Passage } from '../../gate/passage.js'
import type { Args } from '../../grants/operation.js'
import { type Code, Refusal } from '../../grants/refusal.js'
import type { Dialler } from '../../http/dialler.js'
import type { Cache, Hit, Miss } from './cache/cache.js'
import type { Reply } from './cache/message.js'
import type { Claims } from './claims.js'
import type { Client, ClientSink } from './client.js'
import { ContractCall } from './contracts/call.js'
import type { Contracts } from './contracts/contracts.js'
import type { Errand } from './errand.js'
import { deliver, Exchange } from './exchange.js'
import { listOf } from './fields.js'
import { isRefusal } from './hearing.js'
import { isSubresource } from './identity.js'
import type { Join, Joins, Share, Spoils } from './joins.js'
import { checkAddress } from './origin.js'
import { Place } from './pace/place.js'
import type { RobotsKeeper } from './robots/keeper.js'
import type { Ending } from './sites/figures.js'
import type { Site } from './sites/site.js'
import type { Sites } from './sites/sites.js'
import { ALONE } from './spoils.js'

/** How long a request waits for one of its grant's `in_flight` slots. A page has many parts, and no way to retry. */
const SLOT_WAIT_MS = { page: 3000, subresource: 15_000 }
/** A node that has waited this often for another's fetch, and got nothing from it, fetches for itself. */
const CLAIM_ATTEMPTS = 2
const UNCACHED = { retainMs: false, adaptive: false } as const
const ENDING_BY_CODE: Partial<Record<Code, Ending>> = {
  robots_disallowed: 'skipped',
  host_backoff: 'deferred',
  host_refused: 'refused',
  soft_block: 'blocked',
  upstream_failed: 'failed',
}

/** What all visits share. */
export interface Web {
  readonly dialler: Dialler
  readonly sites: Sites
  readonly robots: RobotsKeeper
  readonly cache: Cache
  readonly joins: Joins
  readonly contracts: Contracts
  /** Only in a fleet. */
  readonly claims: Claims | undefined
}

type Plan =
  { by: 'cached' | 'joined'; answer: Reply | Refusal } | { by: 'fetched'; miss: Miss; site: Site; place: Place }

/** The egress door's half of one request: whether it may go out, whether it needs to, and when. */
export class Visit implements Passage {
  readonly queueMs: number
  readonly #startedAt = Date.now()
  #site: Site | undefined
  #plan: Plan | undefined
  #crawlDelayMs: number | undefined
  #mayBurst: boolean
  #stopped = false
  /** What this visit holds until it is forwarded. */
  #place: Place | undefined
  #leading: Join | undefined
  #leaveJoin: (() => void) | undefined
  #sink: ClientSink | undefined
  #exchange: Exchange | undefined

  constructor(
    private readonly web: Web,
    private readonly errand: Errand,
    private readonly client: Client,
  ) {
    this.#mayBurst = isSubresource(errand.request.headers)
    this.queueMs = this.#mayBurst ? SLOT_WAIT_MS.subresource : SLOT_WAIT_MS.page
  }

  get gone(): boolean {
    return this.client.gone
  }

  readArgs(): Promise<Args | Refusal> {
    return this.client.readArgs()
  }

  async prepare(): Promise<Refusal | undefined> {
    const { web, errand } = this
    const forbidden = web.contracts.refusal(errand) ?? (await checkAddress(web.dialler, errand.host))
    if (forbidden !== undefined || this.#stopped) return forbidden
    const isFirstTime = this.#site === undefined
    this.#site ??= web.sites.enter(errand.host.site)
    const site = this.#site
    if (site.loading !== undefined) await site.loading
    const refusal =
      site.refusal(errand.urlId) ?? (errand.host.isSite && isFirstTime ? await this.#obeyRobots(site) : undefined)
    if (refusal !== undefined) return refusal
    const found = this.#lookUp()
    const lookup = found instanceof Promise ? await found : found
    const plan = lookup.hit ? ({ by: 'cached', answer: lookup.reply } as const) : await this.#planFetch(site, lookup)
    if (plan instanceof Refusal) return plan
    this.#plan = plan
    return undefined
  }

  stepAside(): void {
    this.#place?.leave()
    this.#place = undefined
    this.#leading?.end(undefined)
    this.#leading = undefined
    this.#leaveJoin?.()
  }

  forward(draw: Draw): Promise<Outcome> {
    const plan = this.#plan
    if (plan === undefined) throw new Error('a visit was forwarded unprepared')
    return new Promise((resolve) => {
      let call: ContractCall | undefined
      const sink = this.client.open(draw, () => {
        this.#exchange?.detach()
        const outcome = sink.outcome(plan.by === 'fetched' ? (call?.sent ?? 'no') : 'yes')
        outcome.cache = cacheWord(plan)
        outcome.dedupe_key = this.errand.request.key
        resolve(outcome)
      })
      this.#sink = sink
      if (plan.by !== 'fetched') {
        if (plan.answer instanceof Refusal) sink.fail(plan.answer)
        else deliver(sink, plan.answer)
        return
      }
      const send = (enough: boolean): void => {
        if (enough && !this.#stopped) call = this.#fetch(plan, sink, draw)
      }
      // An upload that is known not to fit is refused before any of it leaves.
      const fits = draw.expect(this.client.length ?? 0)
      if (fits === true) send(true)
      else fits.then(send)
    })
  }

  cut(why: Refusal): void {
    this.#sink?.fail(why)
    this.stop()
  }

  /** Gives up whatever is still held. A fetch that others have joined goes on without this caller. */
  stop(): void {
    this.#stopped = true
    this.stepAside()
    this.#exchange?.detach()
  }

  /** Called once, with what the gate made of the request. */
  finish(result: Refusal | Outcome): void {
    this.stop()
    const site = this.#site
    if (site === undefined) return
    const ending = endingOf(result, this.#plan)
    if (ending !== undefined) site.count(ending)
    if (!(result instanceof Refusal) && result.code === undefined && (result.status ?? 400) < 400)
      site.noteServed(this.errand.grant.task)
    this.web.sites.leave(site)
  }

  async #obeyRobots(site: Site): Promise<Refusal | undefined> {
    const { host, url, path } = this.errand
    let madeUsAsk = false
    const found = this.web.robots.rulesFor(host, this.errand, () => {
      madeUsAsk = true
    })
    const rules = found instanceof Promise ? await found : found
    if (rules instanceof Refusal) return rules
    this.#crawlDelayMs = rules.crawlDelayMs
    // With a gap so long, the turn that robots.txt took would get the first request refused every time.
    this.#mayBurst ||= madeUsAsk && Math.max(host.pace.gapMs, rules.crawlDelayMs ?? 0) >= host.maxWaitMs
    const allowed =
      rules.allows(path.raw + path.query) && (url.pathname === path.raw || rules.allows(url.pathname + path.query))
    site.noteRobots(!allowed)
    return allowed
      ? undefined
      : new Refusal('robots_disallowed', `${host.base}/robots.txt disallows this URL. Do not retry it.`)
  }

  #lookUp(joinedAt?: number): Hit | Miss | Promise<Hit | Miss> {
    const { request, host, shareable } = this.errand
    return this.web.cache.lookup(request, shareable ? host.caching : UNCACHED, joinedAt)
  }

  /** Joins an identical fetch if there is one, here or on another node. Otherwise waits for a turn at the site. */
  async #planFetch(site: Site, firstMiss: Miss): Promise<Plan | Refusal | undefined> {
    const { errand, web } = this
    let miss = firstMiss
    let waitingSince = performance.now()
    this.client.whenGone(() => this.stop())
    for (let name = errand.shareable ? errand.request.key : undefined; name !== undefined && !this.#stopped; ) {
      const join = web.joins.open.get(name)
      if (join === undefined) this.#leading = web.joins.begin(name)
      const share = join === undefined ? await this.#claim(name) : await this.#follow(join)
      if (share instanceof Refusal && share.code === 'upstream_failed') return share
      if (share instanceof Refusal || (typeof share === 'object' && 'status' in share))
        return { by: 'joined', answer: share }
      // Time behind a leader that never got its turn counts toward `max_wait`; time behind a fetch does not.
      if (join === undefined || share !== undefined) waitingSince = performance.now()
      if (join === undefined || share === 'alone' || share?.regroup === name) break
      name = share?.regroup ?? name
      const lookup = await this.#lookUp(this.#startedAt)
      if (lookup.hit) return { by: 'joined', answer: lookup.reply }
      miss = lookup
    }
    if (this.#stopped) return undefined
    const { owner, host } = errand
    const maxWaitMs = host.maxWaitMs - (performance.now() - waitingSince)
    const want = { owner, pace: host.pace, maxWaitMs, crawlDelayMs: this.#crawlDelayMs, mayBurst: this.#mayBurst }
    const place = new Place(site, want)
    this.#place = place
    if (this.#leading !== undefined) this.#leading.place = place
    // The site may have refused this very URL to another caller while this one waited.
    const refusal = site.refusal(errand.urlId) ?? (await place.wait()) ?? site.refusal(errand.urlId)
    return refusal ?? { by: 'fetched', miss, site, place }
  }

  async #follow(join: Join): Promise<Share | undefined> {
    join.place?.sponsor(this.errand.owner)
    const spoils = await new Promise<Spoils>((resolve) => {
      join.add(resolve)
      this.#leaveJoin = () => {
        join.remove(resolve)
        resolve(undefined)
      }
    })
    return spoils?.(this.errand)
  }

  /** Gets the fleet's claim on the fetch that this visit leads, unless another node's fetch answers it first. */
  async #claim(name: string): Promise<Reply | undefined> {
    const { claims } = this.web
    const { host } = this.errand
    const join = this.#leading
    if (claims === undefined || join === undefined || host.caching.retainMs === false) return undefined
    for (let attempt = 0; attempt < CLAIM_ATTEMPTS && join.release === undefined && !this.#stopped; attempt++) {
      join.release = await claims.takeOrAwait(name, 2 * host.maxWaitMs)
      if (this.#stopped) join.release?.()
      const lookup = await this.#lookUp(this.#startedAt)
      if (!lookup.hit) continue
      this.stepAside()
      return lookup.reply
    }
    return undefined
  }

  #fetch({ miss, site, place }: Plan & { by: 'fetched' }, sink: ClientSink, draw: Draw): ContractCall {
    const { errand, client, web } = this
    const { host, method, path } = errand
    const terms = {
      errand,
      site,
      cache: web.cache,
      miss,
      joins: web.joins,
      join: this.#leading,
      abort: () => call.abort(),
    }
    this.#exchange = new Exchange(terms, sink)
    this.#leading = undefined
    this.#place = undefined
    const body = client.body(draw)
    const repeatable = errand.isRead && body === null
    const request = {
      host,
      method,
      path: path.raw + path.query,
      headers: listOf(miss.headers),
      body,
      webSocket: client.webSocket,
      repeatable,
    }
    const audience = { sink: this.#exchange, alone: () => terms.join?.end(ALONE) }
    const call = new ContractCall(web.contracts, errand, request, place, audience)
    call.send()
    return call
  }
}

function cacheWord(plan: Plan): string {
  if (plan.by === 'fetched') return plan.miss.stale === undefined ? 'miss' : 'stale'
  return plan.by === 'cached' ? 'hit' : 'joined'
}

/** Nothing, for a request that its own grant stopped or whose caller left: that says nothing about the site. */
function endingOf(result: Refusal | Outcome, plan: Plan | undefined): Ending | undefined {
  if (result.code !== undefined) return ENDING_BY_CODE[result.code]
  const { status } = result
  if (status === undefined) return undefined
  if (status === 429) return 'deferred'
  if (isRefusal(status)) return 'refused'
  return status >= 500 ? 'failed' : plan?.by
}
