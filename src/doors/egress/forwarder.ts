import type { Caller } from '../../gate/authenticate.js'
import type { Draw } from '../../gate/draw.js'
import type { Forwarder, Outcome } from '../../gate/forwarder.js'
import type { Gate } from '../../gate/gate.js'
import { JsonObject } from '../../grants/json.js'
import type { Args } from '../../grants/operation.js'
import { type Code, Refusal } from '../../grants/refusal.js'
import type { HostState } from '../../hosts/state.js'
import type { HostStates } from '../../hosts/states.js'
import type { FetchResult } from '../../hosts/stats/stats.js'
import type { HttpClient } from '../../http/client/client.js'
import { isWebSocket } from '../../http/server/listener.js'
import { listOf } from './cache/message.js'
import type { ClientHandler, EgressClient } from './client.js'
import { deliver, SharedResponse } from './collapse/shared-response.js'
import { Subscriber } from './collapse/subscriber.js'
import { ContractCall } from './contracts/call.js'
import type { ContractClient } from './contracts/contract-client.js'
import { isSubresource } from './identity.js'
import type { EgressRequest } from './request.js'
import { type CacheServices, type FetchPlan, ResponseSource, type SourcePlan } from './response-source.js'
import type { RobotsCache, Rules } from './robots/robots-cache.js'
import { checkAddress } from './upstream/origin-call.js'
import { isRefusal } from './upstream/response-check.js'

/** How long a request waits for one of its grant's `in_flight` slots. A page has many parts, and no way to retry. */
const SLOT_WAIT_MS = { page: 3000, subresource: 15_000 }
const ENDING_BY_CODE: Partial<Record<Code, FetchResult>> = {
  robots_disallowed: 'skipped',
  host_backoff: 'deferred',
  host_refused: 'refused',
  soft_block: 'blocked',
  upstream_failed: 'failed',
}

/** What all visits share. */
export interface EgressServices extends CacheServices {
  readonly gate: Gate
  readonly httpClient: HttpClient
  readonly sites: HostStates
  readonly robots: RobotsCache
  readonly contracts: ContractClient
}

/** The egress door's half of one request: whether it may go out, whether it needs to, and when. */
export class EgressForwarder implements Forwarder {
  readonly slotWaitMs: number
  private mayBurst: boolean
  private isWatchingClient = false
  private stopped = false
  private site: HostState | undefined
  /** Of robots.txt, once they have allowed the request. */
  private rules: Rules | undefined
  private source: ResponseSource | undefined
  private plan: SourcePlan | undefined
  private handler: ClientHandler | undefined
  private exchange: SharedResponse | undefined
  private call: ContractCall | undefined

  constructor(
    private readonly services: EgressServices,
    private readonly request: EgressRequest,
    private readonly client: EgressClient,
  ) {
    this.mayBurst = isSubresource(request.cacheRequest.headers)
    this.slotWaitMs = this.mayBurst ? SLOT_WAIT_MS.subresource : SLOT_WAIT_MS.page
  }

  /** Takes the request through the gate. If this gives a refusal, the client is yet to be told. */
  async run(caller: Caller): Promise<Refusal | undefined> {
    try {
      const result = await this.services.gate.pass(caller, this.request.operation, this)
      this.count(result)
      return result instanceof Refusal ? result : undefined
    } finally {
      this.stop()
      if (this.site !== undefined) this.services.sites.leave(this.site)
    }
  }

  get clientGone(): boolean {
    return this.client.gone
  }

  async readArgs(): Promise<Args | Refusal> {
    return this.client.downstream?.readArgs() ?? new JsonObject()
  }

  /** The steps of `prepare`, given up at the first that would wait or refuse. */
  prepareAtOnce(): boolean {
    const { services, request } = this
    const { origin, reach, isSite } = request.host
    if (services.contracts.refusal(request) || !services.httpClient.isCleared(origin.host, origin.port, reach))
      return false
    const site = this.enterSite()
    if (site.loading !== undefined || site.refusal(request) !== undefined) return false
    if (isSite) {
      const rules = services.robots.peek(request.host)
      if (rules === undefined || !allows(rules, request)) return false
      this.acceptRules(site, rules)
    }
    this.plan = this.startSourcing(site).planAtOnce()
    return this.plan !== undefined
  }

  async prepare(): Promise<Refusal | undefined> {
    const { services, request, client } = this
    if (!this.isWatchingClient) client.whenGone(() => this.stop())
    this.isWatchingClient = true
    const forbidden = services.contracts.refusal(request) ?? (await checkAddress(services.httpClient, request.host))
    if (forbidden !== undefined || this.stopped) return forbidden
    const site = this.enterSite()
    await site.loading
    const needsRules = request.host.isSite && this.rules === undefined
    const refusal = site.refusal(request) ?? (needsRules ? await this.obeyRobots(site) : undefined)
    if (refusal !== undefined || this.stopped || client.gone) return refusal
    const plan = await this.startSourcing(site).plan()
    if (plan instanceof Refusal) return plan
    this.plan = plan
    return undefined
  }

  release(): void {
    this.source?.abandon()
  }

  forward(draw: Draw): Promise<Outcome> {
    const plan = this.plan
    if (plan === undefined) throw new Error('a visit was forwarded unprepared')
    return new Promise((resolve) => {
      const handler = this.client.open(draw, () => {
        this.stop()
        const outcome = handler.outcome(plan.by === 'fetched' ? (this.call?.sent ?? 'no') : 'yes')
        outcome.cache = cacheWord(plan)
        outcome.dedupe_key = this.request.cacheRequest.key
        resolve(outcome)
      })
      this.handler = handler
      if (plan.by === 'fetched') {
        // An upload that is known not to fit is refused before any of it leaves.
        const fits = draw.reserveBytes(this.client.downstream?.length ?? 0)
        if (fits === true) this.fetch(plan, handler, draw)
        else fits.then((enough) => enough && this.fetch(plan, handler, draw))
      } else if (plan.answer instanceof Refusal) handler.fail(plan.answer)
      else if (plan.answer instanceof Subscriber) plan.answer.attach(handler)
      else deliver(handler, plan.answer)
    })
  }

  abort(why: Refusal): void {
    this.handler?.fail(why)
    this.stop()
  }

  private enterSite(): HostState {
    this.site ??= this.services.sites.enter(this.request.host.site)
    return this.site
  }

  private async obeyRobots(site: HostState): Promise<Refusal | undefined> {
    const { host } = this.request
    let madeUsAsk = false
    const rules = await this.services.robots.rulesFor(host, this.request, () => {
      madeUsAsk = true
    })
    if (rules instanceof Refusal) return outlasting(site.holdMs(), rules)
    if (!allows(rules, this.request)) {
      site.stats.noteRobots(true)
      return new Refusal('robots_disallowed', `${host.base}/robots.txt disallows this URL. Do not retry it.`)
    }
    // With a gap so long, the turn that robots.txt took would get the first request refused every time.
    this.mayBurst ||= madeUsAsk && Math.max(host.pace.gapMs, rules.crawlDelayMs ?? 0) >= host.maxWaitMs
    this.acceptRules(site, rules)
    return undefined
  }

  private acceptRules(site: HostState, rules: Rules): void {
    this.rules = rules
    site.stats.noteRobots(false)
  }

  private startSourcing(site: HostState): ResponseSource {
    this.source = new ResponseSource(this.services, this.request, site, this.rules?.crawlDelayMs, this.mayBurst)
    return this.source
  }

  private fetch(plan: FetchPlan, handler: ClientHandler, draw: Draw): void {
    if (this.stopped) return
    const { services, request: errand } = this
    const { host, method, path } = errand
    const { downstream } = this.client
    const body = downstream?.body(draw) ?? null
    const request = {
      host,
      method,
      path: path.raw + path.query,
      headers: listOf(plan.miss.headers),
      body,
      webSocket: downstream !== undefined && isWebSocket(downstream.req),
      idempotent: errand.isRead && body === null,
    }
    this.source?.handOver()
    this.exchange = new SharedResponse(services, errand, plan, handler, () => this.call?.abort())
    this.call = new ContractCall(services.contracts, errand, request, plan.place, this.exchange)
    this.call.send()
  }

  private stop(): void {
    this.stopped = true
    this.source?.abandon()
    this.exchange?.leader.leave()
  }

  private count(result: Refusal | Outcome): void {
    const ending = endingOf(result, this.plan)
    if (ending !== undefined) this.site?.stats.count(ending)
    if (result.code === undefined && (result.status ?? 400) < 400) this.site?.stats.noteServed(this.request.grant.task)
  }
}

/** Both the path as sent and the path with its dot segments resolved. */
function allows(rules: Rules, { path, resolved }: EgressRequest): boolean {
  return rules.allows(path.raw + path.query) && (resolved === path.raw || rules.allows(resolved + path.query))
}

/** A caller is never told to come back before the site's hold has ended. */
function outlasting(holdMs: number, refusal: Refusal): Refusal {
  if (holdMs <= (refusal.details.retry_after_ms ?? Infinity)) return refusal
  return refusal.with({ details: { retry_after_ms: holdMs } })
}

function cacheWord(plan: SourcePlan): string {
  if (plan.by === 'fetched') return plan.miss.stale === undefined ? 'miss' : 'stale'
  return plan.by === 'cached' ? 'hit' : 'joined'
}

/** Nothing, for a request that its own grant stopped or whose caller left: that says nothing about the site. */
function endingOf(result: Refusal | Outcome, plan: SourcePlan | undefined): FetchResult | undefined {
  if (result.code !== undefined) return ENDING_BY_CODE[result.code]
  const { status } = result
  if (status === undefined) return undefined
  if (status === 429) return 'deferred'
  if (isRefusal(status)) return 'refused'
  return status >= 500 ? 'failed' : plan?.by
}
