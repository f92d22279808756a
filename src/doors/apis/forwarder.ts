import type { Duplex } from 'node:stream'
import type { Cancellation } from '../../async/cancellation.js'
import type { Obstacle } from '../../gate/check.js'
import { type Forwarder, type Precheck, type PreparedRequest, withdrawn } from '../../gate/forwarder.js'
import type { Lineage } from '../../gate/lineage.js'
import type { Services } from '../../gate/services.js'
import type { Args } from '../../grants/operation.js'
import { Refusal } from '../../grants/refusal.js'
import type { ApiPermit } from '../../hosts/pace/api-permit.js'
import { PassThroughHandler, type ResponseHandler } from '../../http/client/upstream-call.js'
import { type HeaderList, headerIn, without } from '../../http/headers.js'
import { retryAfterMs } from '../../http/retry-after.js'
import type { DownstreamRequest } from '../../relay/downstream-request.js'
import { RedactingHandler } from '../../relay/redact/handler.js'
import { Relay } from '../../relay/relay.js'
import { relink } from './links.js'
import type { UpstreamApi } from './registry.js'

export interface ApiRequest {
  readonly services: Services
  readonly grant: Lineage
  readonly api: UpstreamApi
  /** The path and query at the API's origin. */
  readonly target: string
  readonly headers: HeaderList
  readonly downstream: DownstreamRequest
  /** Whether the client uses the API's own URL, and not `/api/NAME/`. */
  readonly proxied: boolean
}

/** Prepares one call to an API: its turn, its credentials, and a reply without them. The call is never retried. */
export class ApiForwarder implements Forwarder {
  constructor(
    private readonly request: ApiRequest,
    private readonly permit: ApiPermit,
  ) {}

  get cancellation(): Cancellation<Refusal> {
    return this.request.downstream.cancellation
  }

  readArgs(): Promise<Args | Refusal> {
    return this.request.downstream.readArgs()
  }

  async prepare(precheck: Precheck): Promise<PreparedRequest | Obstacle> {
    const { permit } = this
    const { api } = this.request
    const waitsForNothing = permit.free && api.sharedTokens === undefined
    if (waitsForNothing) return this.relay(undefined)
    const obstacle = await precheck()
    if (obstacle !== undefined) return obstacle
    while (!this.cancellation.cancelled) {
      const token = (await permit.wait()) ?? (await api.tokens?.get())
      if (token instanceof Refusal) {
        permit.release()
        return token
      }
      await api.sharedTokens?.load()
      // The API may have asked for a pause while the tokens were being fetched.
      if (!permit.held) return this.relay(token)
      permit.release()
    }
    return withdrawn()
  }

  private relay(token: string | undefined): Relay {
    const { request, permit } = this
    const { api, target, downstream } = request
    const { httpClient } = request.services
    const headers = token === undefined ? request.headers : [...request.headers, 'authorization', `Bearer ${token}`]
    return new Relay(downstream, {
      httpClient,
      origin: api.origin,
      path: target,
      headers,
      wrapResponse: (reply) => new ApiResponseHandler(request, permit, token, reply),
      release: () => permit.release(),
    })
  }
}

/** Acts on what the API answers, before the client can. */
class ApiResponseHandler extends PassThroughHandler {
  constructor(
    private readonly request: ApiRequest,
    private readonly permit: ApiPermit,
    private readonly token: string | undefined,
    reply: ResponseHandler,
  ) {
    const { services, grant, api } = request
    const { secrets, hostname } = api
    super(secrets === undefined ? reply : new RedactingHandler({ services, grant, hostname, secrets, token }, reply))
  }

  sending(): void {
    this.permit.sent()
  }

  override head(status: number, headers: HeaderList): void {
    const { api, target, downstream, proxied } = this.request
    if (status === 401 && this.token !== undefined) api.tokens?.discard(this.token)
    // Below 400 it says when to poll one resource, not that the API needs a rest.
    const field = status >= 400 ? headerIn(headers, 'retry-after') : undefined
    const holdMs = field && retryAfterMs(field, Date.now(), headerIn(headers, 'date'))
    if (holdMs) this.permit.backOff(holdMs)
    if (!proxied) relink(headers, api, target, downstream.req)
    this.next.head(status, this.shown(headers))
  }

  override upgrade(headers: HeaderList, socket: Duplex): void {
    this.next.upgrade?.(this.shown(headers), socket)
  }

  private shown(headers: HeaderList): HeaderList {
    // The cookie of a session that our credential opened is as good as the credential.
    const opensSession = this.request.api.hasCredentials && headers.includes('set-cookie')
    return opensSession ? without(headers, (header) => header === 'set-cookie') : headers
  }
}
