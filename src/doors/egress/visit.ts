import type { Caller } from '../../gate/callers.js'
import type { Draw } from '../../gate/draw.js'
import type { Gate } from '../../gate/gate.js'
import type { Outcome, Passage } from '../../gate/passage.js'
import { JsonObject } from '../../grants/json.js'
import type { Args } from '../../grants/operation.js'
import { type Code, Refusal } from '../../grants/refusal.js'
import type { Dialler } from '../../http/dialler.js'
import { isWebSocket } from '../../http/listener.js'
import { listOf } from './cache/message.js'
import type { Client, ClientSink } from './client.js'
import { ContractCall } from './contracts/call.js'
import type { Contracts } from './contracts/contracts.js'
import type { Errand } from './errand.js'
import { deliver, Exchange } from './exchange.js'
import { isSubresource } from './identity.js'
import { Tap } from './joins/tap.js'
import { checkAddress } from './origin.js'
import type { RobotsKeeper, Rules } from './robots/keeper.js'
import type { Ending } from './sites/figures.js'
import type { Site } from './sites/site.js'
import type { Sites } from './sites/sites.js'
import { type FetchPlan, type Plan, type Sharing, Sourcing } from './sourcing.js'
import { isRefusal } from './verdict.js'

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
  readonly gate: Gate
  readonly dialler: Dialler
  readonly sites: Sites
  readonly robots: RobotsKeeper
  readonly contracts: Contracts
}

/** The egress door's half of one request: whether it may go out, whether it needs to, and when. */
export class Visit implements Passage {
  readonly queueMs: number
  #mayBurst: boolean
  #isWatchingClient = false
  #stopped = false
  #site: Site | undefined
  /** Of robots.txt, once they have allowed the request. */
  #rules: Rules | undefined
  #sourcing: Sourcing | undefined
  #plan: Plan | undefined
  #sink: ClientSink | undefined
  #exchange: Exchange | undefined
  #call: ContractCall | undefined

  constructor(
    private readonly web: Web,
    private readonly errand: Errand,
    private readonly client: Client,
  ) {
    this.#mayBurst = isSubresource(errand.request.headers)
    this.queueMs = this.#mayBurst ? SLOT_WAIT_MS.subresource : SLOT_WAIT_MS.page
  }

  /** Takes the request through the gate. If this gives a refusal, the client is yet to be told. */
  async run(caller: Caller): Promise<Refusal | undefined> {
    try {
      const result = await this.web.gate.pass(caller, this.errand.operation, this)
      this.#count(result)
      return result instanceof Refusal ? result : undefined
    } finally {
      this.#stop()
      if (this.#site !== undefined) this.web.sites.leave(this.#site)
    }
  }

  get gone(): boolean {
    return this.client.gone
  }

  async readArgs(): Promise<Args | Refusal> {
    return this.client.inbound?.readArgs() ?? new JsonObject()
  }

  /** The steps of `prepare`, given up at the first that would wait or refuse. */
  prepareAtOnce(): boolean {
    const { web, errand } = this
    const { origin, reach, isSite } = errand.host
    if (web.contracts.refusal(errand) || !web.dialler.isCleared(origin.host, origin.port, reach)) return false
    const site = this.#enterSite()
    if (site.loading !== undefined || site.refusal(errand) !== undefined) return false
    if (isSite) {
      const rules = web.robots.atHand(errand.host)
      if (rules === undefined || !allows(rules, errand)) return false
      this.#acceptRules(site, rules)
    }
    this.#plan = this.#startSourcing(site).planAtOnce()
    return this.#plan !== undefined
  }

  async prepare(): Promise<Refusal | undefined> {
    const { web, errand, client } = this
    if (!this.#isWatchingClient) client.whenGone(() => this.#stop())
    this.#isWatchingClient = true
    const forbidden = web.contracts.refusal(errand) ?? (await checkAddress(web.dialler, errand.host))
    if (forbidden !== undefined || this.#stopped) return forbidden
    const site = this.#enterSite()
    await site.loading
    const needsRules = errand.host.isSite && this.#rules === undefined
    const refusal = site.refusal(errand) ?? (needsRules ? await this.#obeyRobots(site) : undefined)
    if (refusal !== undefined || this.#stopped || client.gone) return refusal
    const plan = await this.#startSourcing(site).plan()
    if (plan instanceof Refusal) return plan
    this.#plan = plan
    return undefined
  }

  stepAside(): void {
    this.#sourcing?.abandon()
  }

  forward(draw: Draw): Promise<Outcome> {
    const plan = this.#plan
    if (plan === undefined) throw new Error('a visit was forwarded unprepared')
    return new Promise((resolve) => {
      const sink = this.client.open(draw, () => {
        this.#stop()
        const outcome = sink.outcome(plan.by === 'fetched' ? (this.#call?.sent ?? 'no') : 'yes')
        outcome.cache = cacheWord(plan)
        outcome.dedupe_key = this.errand.request.key
        resolve(outcome)
      })
      this.#sink = sink
      if (plan.by === 'fetched') {
        // An upload that is known not to fit is refused before any of it leaves.
        const fits = draw.expect(this.client.inbound?.length ?? 0)
        if (fits === true) this.#fetch(plan, sink, draw)
        else fits.then((enough) => enough && this.#fetch(plan, sink, draw))
      } else if (plan.answer instanceof Refusal) sink.fail(plan.answer)
      else if (plan.answer instanceof Tap) plan.answer.attach(sink)
      else deliver(sink, plan.answer)
    })
  }

  cut(why: Refusal): void {
    this.#sink?.fail(why)
    this.#stop()
  }

  #enterSite(): Site {
    this.#site ??= this.web.sites.enter(this.errand.host.site)
    return this.#site
  }

  async #obeyRobots(site: Site): Promise<Refusal | undefined> {
    const { host } = this.errand
    let madeUsAsk = false
    const rules = await this.web.robots.rulesFor(host, this.errand, () => {
      madeUsAsk = true
    })
    if (rules instanceof Refusal) return outlasting(site.holdMs(), rules)
    if (!allows(rules, this.errand)) {
      site.observer.noteRobots(true)
      return new Refusal('robots_disallowed', `${host.base}/robots.txt disallows this URL. Do not retry it.`)
    }
    // With a gap so long, the turn that robots.txt took would get the first request refused every time.
    this.#mayBurst ||= madeUsAsk && Math.max(host.pace.gapMs, rules.crawlDelayMs ?? 0) >= host.maxWaitMs
    this.#acceptRules(site, rules)
    return undefined
  }

  #acceptRules(site: Site, rules: Rules): void {
    this.#rules = rules
    site.observer.noteRobots(false)
  }

  #startSourcing(site: Site): Sourcing {
    this.#sourcing = new Sourcing(this.web, this.errand, site, this.#rules?.crawlDelayMs, this.#mayBurst)
    return this.#sourcing
  }

  #fetch(plan: FetchPlan, sink: ClientSink, draw: Draw): void {
    if (this.#stopped) return
    const { web, errand } = this
    const { host, method, path } = errand
    const { inbound } = this.client
    const body = inbound?.body(draw) ?? null
    const request = {
      host,
      method,
      path: path.raw + path.query,
      headers: listOf(plan.miss.headers),
      body,
      webSocket: inbound !== undefined && isWebSocket(inbound.req),
      repeatable: errand.isRead && body === null,
    }
    this.#sourcing?.handOver()
    this.#exchange = new Exchange(web, errand, plan, sink, () => this.#call?.abort())
    this.#call = new ContractCall(web.contracts, errand, request, plan.place, this.#exchange)
    this.#call.send()
  }

  #stop(): void {
    this.#stopped = true
    this.#sourcing?.abandon()
    this.#exchange?.leader.leave()
  }

  #count(result: Refusal | Outcome): void {
    const ending = endingOf(result, this.#plan)
    if (ending !== undefined) this.#site?.observer.count(ending)
    if (result.code === undefined && (result.status ?? 400) < 400)
      this.#site?.observer.noteServed(this.errand.grant.task)
  }
}

/** Both the path as sent and the path with its dot segments resolved. */
function allows(rules: Rules, { path, resolved }: Errand): boolean {
  return rules.allows(path.raw + path.query) && (resolved === path.raw || rules.allows(resolved + path.query))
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
