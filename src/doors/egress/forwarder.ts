import type { Cancellation } from '../../async/cancellation.js'
import { isObstacle, type Obstacle } from '../../gate/check.js'
import type { Outcome } from '../../gate/draw.js'
import { type Forwarder, type Precheck, type PreparedRequest, withdrawn } from '../../gate/forwarder.js'
import { JsonObject } from '../../grants/json.js'
import type { Args } from '../../grants/operation.js'
import { type Code, Refusal } from '../../grants/refusal.js'
import { gaveUpAt } from '../../hosts/pace/gave-up.js'
import type { HostState } from '../../hosts/state.js'
import type { FetchResult } from '../../hosts/stats/stats.js'
import { EgressExchange } from './exchange.js'
import { ProcessClient } from './process-client.js'
import type { EgressClient, EgressRequest } from './request.js'
import { isSubresource } from './request-headers.js'
import { type EgressServices, ResponseSource } from './response-source.js'
import type { RobotsRules } from './robots/rules.js'
import { checkAddress } from './upstream/origin-call.js'
import { isRefusalStatus } from './upstream/response-check.js'

/**
 * How long a request waits for one of its grant's `in_flight` slots. The parts of a page wait longer, since they come
 * many at once and a browser does not retry them. Both values are round guesses.
 */
const SLOT_WAIT_MS = { page: 3000, subresource: 15_000 }
const RESULT_BY_CODE: Partial<Record<Code, FetchResult>> = {
  robots_disallowed: 'skipped',
  host_backoff: 'deferred',
  host_refused: 'refused',
  soft_block: 'blocked',
  upstream_failed: 'failed',
}

/** The egress door's half of one request: whether it may go out, whether it needs to, and when. */
export class EgressForwarder implements Forwarder {
  readonly slotWaitMs: number
  /** Whether the request may skip the gap between requests to its host, by using a turn that was saved while idle. */
  private mayBurst: boolean
  /** Set, and held in memory until `close`, once the request has passed the address guard. */
  private hostState: HostState | undefined
  /** The robots.txt rules that allowed this request. Unset until they have been checked. */
  private rules: RobotsRules | undefined
  /** This is set while `prepare` waits for a source, which must be abandoned if the request ends meanwhile. */
  private pendingSource: ResponseSource | undefined

  constructor(
    private readonly egress: EgressServices,
    private readonly request: EgressRequest,
    private readonly client: EgressClient,
  ) {
    this.mayBurst = isSubresource(request.cacheRequest.headers)
    this.slotWaitMs = this.mayBurst ? SLOT_WAIT_MS.subresource : SLOT_WAIT_MS.page
  }

  get cancellation(): Cancellation<Refusal> {
    return this.client.cancellation
  }

  async readArgs(): Promise<Args | Refusal> {
    return this.client instanceof ProcessClient ? new JsonObject() : this.client.readArgs()
  }

  /**
   * Checks the contract, the address, the host's state and robots.txt, and then finds where the answer will come from.
   * The gate calls this again after a wait for a slot or an approval. `hostState` and `rules` are kept from before.
   */
  async prepare(precheck: Precheck): Promise<PreparedRequest | Obstacle> {
    const { egress, request } = this
    const { httpClient } = request.services
    const { host } = request
    const needsLookup = !httpClient.isKnownToPass(host.origin.host, host.origin.port, host.addressPolicy)
    const earlyObstacle =
      egress.contracts.refusal(request) ??
      // A name lookup is traffic, which a request that will be refused must not cause.
      (needsLookup ? ((await precheck()) ?? (await checkAddress(httpClient, host))) : undefined)
    if (earlyObstacle !== undefined) return earlyObstacle
    if (this.cancellation.cancelled) return withdrawn()

    this.hostState ??= egress.hostStates.enter(host.stateName)
    const { hostState } = this
    if (hostState.loading !== undefined) await hostState.loading
    const needsRules = host.isWebsite && this.rules === undefined
    const obstacle =
      hostState.refusal(request) ?? (needsRules ? await this.checkRobots(hostState, precheck) : undefined)
    if (obstacle !== undefined) return obstacle
    if (this.cancellation.cancelled) return withdrawn()

    const source = new ResponseSource(egress, request, hostState, this.rules?.crawlDelayMs, this.mayBurst)
    this.pendingSource = source
    const plan = await source.plan(precheck)
    this.pendingSource = undefined
    if (!isObstacle(plan)) return new EgressExchange(egress, request, this.client, source, plan)
    source.abandon()
    return plan
  }

  private async checkRobots(hostState: HostState, precheck: Precheck): Promise<Obstacle | undefined> {
    const { host } = this.request
    let causedDownload = false
    const rules = await this.egress.robots.rulesFor(this.request, precheck, () => {
      causedDownload = true
    })
    if (isObstacle(rules)) return rules instanceof Refusal ? retryAfterHold(hostState.holdMs(), rules) : rules
    if (!allows(rules, this.request)) {
      return new Refusal('robots_disallowed', `${host.base}/robots.txt disallows this URL. Do not retry it.`)
    }
    // The download began a new gap. If that outlasts `max_wait`, the request that caused it would always be refused.
    const gapMs = Math.max(host.pace.gapMs, rules.crawlDelayMs ?? 0)
    this.mayBurst ||= causedDownload && gapMs >= host.maxWaitMs
    this.rules = rules
    hostState.stats.noteRobots('allowed')
    return undefined
  }

  gaveUp(): Refusal | undefined {
    const { hostState, request } = this
    if (hostState === undefined) return undefined
    // The download of robots.txt waits in the same queue.
    const awaitsRobots = request.host.isWebsite && this.rules === undefined && hostState.queue.waiting > 0
    return awaitsRobots || this.pendingSource?.isQueued ? gaveUpAt(hostState, request.host.maxWaitMs) : undefined
  }

  /** Adds the request's result to its host's statistics. */
  countResult(result: Refusal | Outcome): void {
    const stats = this.hostState?.stats
    if (result.code === 'robots_disallowed') stats?.noteRobots('disallowed')
    const counted = fetchResultOf(result)
    if (counted !== undefined) stats?.count(counted)
  }

  /** Must be called when the request is over, however it ended. */
  close(): void {
    this.pendingSource?.abandon()
    if (this.hostState !== undefined) this.egress.hostStates.leave(this.hostState)
  }
}

/** The rules must allow both the path as sent and the path with its dot segments resolved. */
function allows(rules: RobotsRules, { path, pathAndQuery, resolvedPath }: EgressRequest): boolean {
  return rules.allows(pathAndQuery) && (resolvedPath === path.raw || rules.allows(resolvedPath + path.query))
}

/** Lengthens a refusal's `retry_after_ms`, so that a client is never told to return before the host's hold ends. */
function retryAfterHold(holdMs: number, refusal: Refusal): Refusal {
  if (holdMs <= (refusal.details.retry_after_ms ?? Infinity)) return refusal
  return refusal.with({ details: { retry_after_ms: holdMs } })
}

/** Undefined for a request that its own grant stopped or whose client left, which says nothing about the host. */
function fetchResultOf(result: Refusal | Outcome): FetchResult | undefined {
  if (result instanceof Refusal) return RESULT_BY_CODE[result.code]
  const { code, status, cache } = result
  if (code !== undefined) return RESULT_BY_CODE[code]
  if (status === undefined) return undefined
  if (status === 429) return 'deferred'
  if (isRefusalStatus(status)) return 'refused'
  if (status >= 500) return 'failed'
  if (cache === 'hit') return 'cached'
  return cache === 'joined' ? 'joined' : 'fetched'
}
