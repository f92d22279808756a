import type { Cancellation } from '../../async/cancellation.js'
import type { Caller } from '../../gate/authenticate.js'
import { isObstacle, type Obstacle } from '../../gate/check.js'
import type { Outcome } from '../../gate/draw.js'
import { type Forwarder, type Precheck, type PreparedRequest, withdrawn } from '../../gate/forwarder.js'
import type { Gate } from '../../gate/gate.js'
import { JsonObject } from '../../grants/json.js'
import type { Args } from '../../grants/operation.js'
import { type Code, Refusal } from '../../grants/refusal.js'
import type { HostState } from '../../hosts/state.js'
import type { HostStates } from '../../hosts/states.js'
import type { FetchResult } from '../../hosts/stats/stats.js'
import type { HttpClient } from '../../http/client/client.js'
import type { EgressClient } from './client.js'
import type { ContractClient } from './contracts/contract-client.js'
import { EgressExchange } from './exchange.js'
import { isSubresource } from './identity.js'
import type { EgressRequest } from './request.js'
import { type CacheServices, ResponseSource } from './response-source.js'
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
  private site: HostState | undefined
  /** The robots.txt rules that allowed this request. Unset until they have been checked. */
  private rules: Rules | undefined
  /** This is set while `prepare` waits for a source, which must be abandoned if the request ends meanwhile. */
  private pendingSource: ResponseSource | undefined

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
      this.pendingSource?.abandon()
      if (this.site !== undefined) this.services.sites.leave(this.site)
    }
  }

  get cancellation(): Cancellation<Refusal> {
    return this.client.cancellation
  }

  async readArgs(): Promise<Args | Refusal> {
    return this.client.downstream?.readArgs() ?? new JsonObject()
  }

  /** Checks the contract, the address, the host's state and robots.txt, and then finds where the answer will come from. */
  async prepare(precheck: Precheck): Promise<PreparedRequest | Obstacle> {
    const { services, request } = this
    const { httpClient } = services
    const { host } = request
    const forbidden =
      services.contracts.refusal(request) ??
      // A name lookup is traffic, which a request that will be refused must not cause.
      (httpClient.hasResolved(host.origin.host) ? undefined : await precheck()) ??
      (await checkAddress(httpClient, host))
    if (forbidden !== undefined) return forbidden
    if (this.cancellation.cancelled) return withdrawn()

    this.site ??= services.sites.enter(host.stateName)
    const { site } = this
    if (site.loading !== undefined) await site.loading
    const needsRules = host.isWebsite && this.rules === undefined
    const obstacle = site.refusal(request) ?? (needsRules ? await this.checkRobots(site, precheck) : undefined)
    if (obstacle !== undefined) return obstacle
    if (this.cancellation.cancelled) return withdrawn()

    const source = new ResponseSource(services, request, site, this.rules?.crawlDelayMs, this.mayBurst)
    this.pendingSource = source
    const plan = await source.plan(precheck)
    this.pendingSource = undefined
    if (!isObstacle(plan)) return new EgressExchange(services, request, this.client, source, plan)
    source.abandon()
    return plan
  }

  private async checkRobots(site: HostState, precheck: Precheck): Promise<Obstacle | undefined> {
    const { host } = this.request
    let causedDownload = false
    const rules = await this.services.robots.rulesFor(host, this.request, precheck, () => {
      causedDownload = true
    })
    if (isObstacle(rules)) return rules instanceof Refusal ? outlasting(site.holdMs(), rules) : rules
    if (!allows(rules, this.request)) {
      return new Refusal('robots_disallowed', `${host.base}/robots.txt disallows this URL. Do not retry it.`)
    }
    // With a gap so long, the turn that robots.txt took would get the first request refused every time.
    this.mayBurst ||= causedDownload && Math.max(host.pace.gapMs, rules.crawlDelayMs ?? 0) >= host.maxWaitMs
    this.rules = rules
    site.stats.noteRobots(false)
    return undefined
  }

  private count(result: Refusal | Outcome): void {
    if (result.code === 'robots_disallowed') this.site?.stats.noteRobots(true)
    const ending = endingOf(result)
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

/** Nothing, for a request that its own grant stopped or whose caller left: that says nothing about the site. */
function endingOf(result: Refusal | Outcome): FetchResult | undefined {
  if (result instanceof Refusal) return ENDING_BY_CODE[result.code]
  const { code, status, cache } = result
  if (code !== undefined) return ENDING_BY_CODE[code]
  if (status === undefined) return undefined
  if (status === 429) return 'deferred'
  if (isRefusal(status)) return 'refused'
  if (status >= 500) return 'failed'
  if (cache === 'hit') return 'cached'
  return cache === 'joined' ? 'joined' : 'fetched'
}
