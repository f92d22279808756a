import type { Draw, Outcome } from '../../gate/draw.js'
import { Refusal } from '../../grants/refusal.js'
import { isWebSocket } from '../../http/server/listener.js'
import { type ClientHandler, HttpExchange } from '../../relay/relay.js'
import { listOf } from './cache/message.js'
import type { EgressClient } from './client.js'
import { deliver, SharedResponse } from './collapse/shared-response.js'
import { Subscriber } from './collapse/subscriber.js'
import { ContractCall } from './contracts/call.js'
import type { ContractClient } from './contracts/contract-client.js'
import type { EgressRequest } from './request.js'
import type { CacheServices, FetchPlan, ResponseSource, SourcePlan } from './response-source.js'

/** A prepared egress request. It answers its client from the cache, from another's fetch, or by a fetch of its own. */
export class EgressExchange extends HttpExchange {
  /** These two are set once a fetch of its own has begun. That fetch then owns what `source` took for it. */
  private shared: SharedResponse | undefined
  private call: ContractCall | undefined

  constructor(
    private readonly services: CacheServices & { readonly contracts: ContractClient },
    private readonly request: EgressRequest,
    private readonly client: EgressClient,
    private readonly source: ResponseSource,
    private readonly plan: SourcePlan,
  ) {
    super(plan.by === 'fetched' ? client.downstream : undefined)
  }

  release(): void {
    this.source.abandon()
  }

  protected openReply(draw: Draw | undefined, closed: () => void): ClientHandler {
    return this.client.open(draw, closed)
  }

  protected send(handler: ClientHandler, draw: Draw | undefined): void {
    const { plan } = this
    if (plan.by === 'fetched') this.fetch(plan, handler, draw)
    else if (plan.answer instanceof Refusal) handler.fail(plan.answer)
    else if (plan.answer instanceof Subscriber) plan.answer.attach(handler)
    else deliver(handler, plan.answer)
  }

  /** A fetch that other requests have joined goes on without this one. */
  protected stopSending(): void {
    if (this.shared === undefined) this.release()
    else this.shared.leader.leave()
  }

  protected outcomeOf(handler: ClientHandler): Outcome {
    const outcome = handler.outcome(this.plan.by === 'fetched' ? (this.call?.sent ?? 'no') : 'yes')
    outcome.cache = cacheResultOf(this.plan)
    outcome.dedupe_key = this.request.cacheRequest.key
    return outcome
  }

  private fetch(plan: FetchPlan, handler: ClientHandler, draw: Draw | undefined): void {
    const { services, request } = this
    const { host, method, path } = request
    const { downstream } = this.client
    const body = downstream?.body(draw) ?? null
    const originRequest = {
      host,
      method,
      path: path.raw + path.query,
      headers: listOf(plan.miss.headers),
      body,
      webSocket: downstream !== undefined && isWebSocket(downstream.req),
      idempotent: request.isRead && body === null,
    }
    this.shared = new SharedResponse(services, request, plan, handler, () => this.call?.abort())
    this.call = new ContractCall(services.contracts, request, originRequest, plan.place, this.shared)
    this.call.send()
  }
}

/** The `cache` field of the settle entry. */
function cacheResultOf(plan: SourcePlan): string {
  if (plan.by === 'fetched') return plan.miss.stale === undefined ? 'miss' : 'stale'
  return plan.by === 'cached' ? 'hit' : 'joined'
}
