import type { Draw } from '../../gate/draw.js'
import type { Outcome, Passage } from '../../gate/passage.js'
import type { Args } from '../../grants/operation.js'
import { type Code, Refusal } from '../../grants/refusal.js'
import type { Dialler } from '../../http/dialler.js'
import type { Miss } from './cache/cache.js'
import type { Client, ClientSink } from './client.js'
import { ContractCall } from './contracts/call.js'
import type { Contracts } from './contracts/contracts.js'
import type { Errand } from './errand.js'
import { deliver, Exchange } from './exchange.js'
import { listOf } from './fields.js'
import { isRefusal } from './hearing.js'
import { isSubresource } from './identity.js'
import { checkAddress } from './origin.js'
import type { Want } from './pace/place.js'
import type { RobotsKeeper, Rules } from './robots/keeper.js'
import type { Ending } from './sites/figures.js'
import type { Site } from './sites/site.js'
import type { Sites } from './sites/sites.js'
import { type FetchPlan, type Plan, type Sharing, Sourcing } from './sourcing.js'
import { ALONE } from './spoils.js'
import { Tap } from './tap.js'

/** How long a request waits for one of its grant's `in_flight` slots. A page has many parts, and no way to retry. */
const SLOT_WAIT_MS = { page: 3000, subresource: 15_000 }
const ENDING_BY_CODE: Partial<Record<Code, Ending>> = {
  robots_disallowed: 'skipped',
  host_backoff: 'deferred',
  host_refused: 'refused',
  soft_block: 'blocked',
  upstream_failed: 'failed',
}

/** What all visits share. */
export interface Web extends Sharing {
  readonly dialler: Dialler
  readonly sites: Sites
  readonly robots: RobotsKeeper
  readonly contracts: Contracts
}

/** The egress door's half of one request: whether it may go out, whether it needs to, and when. */
export class Visit implements Passage {
  readonly queueMs: number
  #site: Site | undefined
  #planned: Plan | undefined
  /** Of robots.txt, once they have allowed the request. */
  #rules: Rules | undefined
  #mayBurst: boolean
  #stopped = false
  #sourcing: Sourcing | undefined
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

  /** The steps of `prepare`, given up at the first that would wait or refuse. */
  prepareAtOnce(): boolean {
    const { web, errand } = this
    const { origin, reach, isSite } = errand.host
    if (web.contracts.refusal(errand) || !web.dialler.isCleared(origin.host, origin.port, reach)) return false
    const site = this.#enterSite()
    if (site.loading !== undefined || site.refusal(errand.urlId) !== undefined) return false
    if (isSite) {
      const rules = web.robots.atHand(errand.host)
      if (rules === undefined || !allows(rules, errand)) return false
      this.#acceptRules(site, rules)
    }
    this.#sourcing = new Sourcing(web, errand, site)
    this.#planned = this.#sourcing.planAtOnce(this.#want())
    return this.#planned !== undefined
  }

  async prepare(): Promise<Refusal | undefined> {
    const { web, errand } = this
    const forbidden = web.contracts.refusal(errand) ?? (await checkAddress(web.dialler, errand.host))
    if (forbidden !== undefined || this.#stopped) return forbidden
    const site = this.#enterSite()
    if (site.loading !== undefined) await site.loading
    const refusal =
      site.refusal(errand.urlId) ??
      (errand.host.isSite && this.#rules === undefined ? await this.#obeyRobots(site) : undefined)
    if (refusal !== undefined || this.#stopped) return refusal
    const sourcing = new Sourcing(web, errand, site)
    this.#sourcing = sourcing
    const found = sourcing.lookUp()
    const lookup = found instanceof Promise ? await found : found
    const plan: Plan | Refusal | undefined = lookup.hit
      ? { by: 'cached', answer: lookup.reply }
      : await this.#plan(sourcing, lookup)
    if (plan instanceof Refusal) return plan
    this.#planned = plan
    return undefined
  }

  stepAside(): void {
    this.#sourcing?.abandon()
  }

  forward(draw: Draw): Promise<Outcome> {
    const plan = this.#planned
    if (plan === undefined) throw new Error('a visit was forwarded unprepared')
    return new Promise((resolve) => {
      let call: ContractCall | undefined
      const sink = this.client.open(draw, () => {
        this.#stop()
        const outcome = sink.outcome(plan.by === 'fetched' ? (call?.sent ?? 'no') : 'yes')
        outcome.cache = cacheWord(plan)
        outcome.dedupe_key = this.errand.request.key
        resolve(outcome)
      })
      this.#sink = sink
      if (plan.by !== 'fetched') {
        if (plan.answer instanceof Refusal) sink.fail(plan.answer)
        else if (plan.answer instanceof Tap) plan.answer.attach(sink)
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
    this.#stop()
  }

  /** Called once, with what the gate made of the request. */
  finish(result: Refusal | Outcome): void {
    this.#stop()
    const site = this.#site
    if (site === undefined) return
    const ending = endingOf(result, this.#planned)
    if (ending !== undefined) site.count(ending)
    if (result.code === undefined && (result.status ?? 400) < 400) site.noteServed(this.errand.grant.task)
    this.web.sites.leave(site)
  }

  #enterSite(): Site {
    this.#site ??= this.web.sites.enter(this.errand.host.site)
    return this.#site
  }

  async #obeyRobots(site: Site): Promise<Refusal | undefined> {
    const { host } = this.errand
    let madeUsAsk = false
    const found = this.web.robots.rulesFor(host, this.errand, () => {
      madeUsAsk = true
    })
    const rules = found instanceof Promise ? await found : found
    if (rules instanceof Refusal) return outlasting(site.holdMs(), rules)
    if (!allows(rules, this.errand)) {
      site.noteRobots(true)
      return new Refusal('robots_disallowed', `${host.base}/robots.txt disallows this URL. Do not retry it.`)
    }
    // With a gap so long, the turn that robots.txt took would get the first request refused every time.
    this.#mayBurst ||= madeUsAsk && Math.max(host.pace.gapMs, rules.crawlDelayMs ?? 0) >= host.maxWaitMs
    this.#acceptRules(site, rules)
    return undefined
  }

  #acceptRules(site: Site, rules: Rules): void {
    this.#rules = rules
    site.noteRobots(false)
  }

  #plan(sourcing: Sourcing, miss: Miss): Promise<Plan | Refusal | undefined> {
    this.client.whenGone(() => this.#stop())
    return sourcing.plan(miss, this.#want())
  }

  #want(): Want {
    const { owner, host } = this.errand
    const { pace, maxWaitMs } = host
    return { owner, pace, maxWaitMs, crawlDelayMs: this.#rules?.crawlDelayMs, mayBurst: this.#mayBurst }
  }

  #stop(): void {
    this.#stopped = true
    this.#sourcing?.abandon()
    this.#exchange?.leader.leave()
  }

  #fetch({ miss, site, place, join }: FetchPlan, sink: ClientSink, draw: Draw): ContractCall {
    const { errand, client, web } = this
    const { host, method, path } = errand
    const { cache, joins } = web
    this.#exchange = new Exchange({ errand, site, cache, miss, joins, join, abort: () => call.abort() }, sink)
    this.#sourcing?.handOver()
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
    const audience = { sink: this.#exchange, alone: () => join?.end(ALONE) }
    const call = new ContractCall(web.contracts, errand, request, place, audience)
    call.send()
    return call
  }
}

/** Both the path as sent and the path with its dot segments resolved. */
function allows(rules: Rules, { url, path }: Errand): boolean {
  return rules.allows(path.raw + path.query) && (url.pathname === path.raw || rules.allows(url.pathname + path.query))
}

/** A caller is never told to come back before the site's hold has ended. */
function outlasting(holdMs: number, refusal: Refusal): Refusal {
  const { code, detail, particulars } = refusal
  if (holdMs <= (particulars.retry_after_ms ?? Infinity)) return refusal
  return new Refusal(code, detail, { ...particulars, retry_after_ms: holdMs })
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
