import type { Draw, Outcome } from '../../gate/draw.js'
import { Refusal } from '../../grants/refusal.js'
import { DownstreamResponse } from '../../relay/downstream-response.js'
import { type ClientHandler, HttpExchange } from '../../relay/relay.js'
import { deliver } from './cache/message.js'
import { SharedResponse } from './collapse/shared-response.js'
import { Subscriber } from './collapse/subscriber.js'
import { ContractCall } from './contracts/call.js'
import { ProcessClient } from './process-client.js'
import type { EgressClient, EgressRequest } from './request.js'
import type { EgressServices, FetchPlan, ResponseSource, SourcePlan } from './response-source.js'

/** A prepared egress request. It answers its client from the cache, from another's fetch, or by a fetch of its own. */
export class EgressExchange extends HttpExchange {
  /** These two are set once a fetch of its own has begun. They then release the permit and end the `PendingFetch`. */
  private response: SharedResponse | undefined
  private call: ContractCall | undefined

  constructor(
    private readonly egress: EgressServices,
    private readonly request: EgressRequest,
    private readonly client: EgressClient,
    private readonly source: ResponseSource,
    private readonly plan: SourcePlan,
  ) {
    // Only a socket client's own fetch sends a body upstream. A plan with an `answer` makes no fetch.
    super('answer' in plan || client instanceof ProcessClient ? undefined : client)
  }

  release(): void {
    this.source.abandon()
  }

  protected openReply(draw: Draw | undefined, closed: () => void): ClientHandler {
    if (this.client instanceof ProcessClient) return this.client.open(draw, closed)
    return new DownstreamResponse(this.client.res, draw, closed, this.request)
  }

  protected send(handler: ClientHandler, draw: Draw | undefined): void {
    const { plan } = this
    if (!('answer' in plan)) this.fetch(plan, handler, draw)
    else if (plan.answer instanceof Refusal) handler.fail(plan.answer)
    else if (plan.answer instanceof Subscriber) plan.answer.attach(handler)
    else deliver(handler, plan.answer)
  }

  /** A fetch that other requests are following goes on without this one. */
  protected stopSending(): void {
    if (this.response === undefined) this.release()
    else this.response.leader.leave()
  }

  protected outcomeOf(handler: ClientHandler): Outcome {
    // An answer from the cache or from another's fetch counts as sent, so that it is charged like any other.
    const outcome = handler.outcome('answer' in this.plan ? 'yes' : (this.call?.sent ?? 'no'))
    outcome.cache = this.plan.cacheResult
    outcome.dedupe_key = this.request.cacheRequest.key
    return outcome
  }

  private fetch(plan: FetchPlan, handler: ClientHandler, draw: Draw | undefined): void {
    const { egress, request } = this
    const { host, method, pathAndQuery: path } = request
    const downstream = this.client instanceof ProcessClient ? undefined : this.client
    const body = downstream?.body(draw) ?? null
    const webSocket = downstream?.req.isWebSocket
    const idempotent = request.isRead && body === null
    const originRequest = { host, method, path, headers: plan.miss.headers, body, webSocket, idempotent }
    this.response = new SharedResponse(egress, request, plan, handler, () => this.call?.abort())
    // Every fetch is a `ContractCall`, since any host may ask for a contract. For most, that passes everything through.
    this.call = new ContractCall(egress.contracts, request, originRequest, plan.reservation, this.response)
    this.call.send()
  }
}
