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
import { resolveHttpUrl } from '../../syntax/redirects.js'
import { isBelow, type UpstreamApi } from './registry.js'

/** One call to an API, once the door has checked it. */
export interface ApiRequest {
  readonly services: Services
  readonly grant: Lineage
  readonly api: UpstreamApi
  /** The path and query at the API's origin. */
  readonly target: string
  /** The headers to send, which lack only an OAuth access token. */
  readonly headers: HeaderList
  readonly downstream: DownstreamRequest
  /** Whether the client uses the API's own URL, and not `/api/NAME/`. */
  readonly proxied: boolean
  readonly permit: ApiPermit
}

/** Prepares one call to an API by waiting for the API's pace and its access token. The call is never retried. */
export class ApiForwarder implements Forwarder {
  constructor(private readonly request: ApiRequest) {}

  get cancellation(): Cancellation<Refusal> {
    return this.request.downstream.cancellation
  }

  readArgs(): Promise<Args | Refusal> {
    return this.request.downstream.readArgs()
  }

  gaveUp(): Refusal | undefined {
    return this.request.permit.gaveUp()
  }

  async prepare(precheck: Precheck): Promise<PreparedRequest | Obstacle> {
    const { api, permit } = this.request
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
    const { request } = this
    const { services, api, target, headers, downstream, permit } = request
    return new Relay(downstream, {
      httpClient: services.httpClient,
      origin: api.origin,
      path: target,
      headers: token === undefined ? headers : [...headers, 'authorization', `Bearer ${token}`],
      wrapResponse: (reply) => new ApiResponseHandler(request, token, reply),
      release: () => permit.release(),
    })
  }
}

/** Acts on an API's response before the client sees it: a rejected token, a request to back off, links and secrets. */
class ApiResponseHandler extends PassThroughHandler {
  constructor(
    private readonly request: ApiRequest,
    private readonly token: string | undefined,
    reply: ResponseHandler,
  ) {
    const { services, grant, api } = request
    const { secrets, hostname } = api
    super(secrets === undefined ? reply : new RedactingHandler({ services, grant, hostname, secrets, token }, reply))
  }

  sending(): void {
    this.request.permit.sent()
  }

  override head(status: number, headers: HeaderList): void {
    const { api, proxied, permit } = this.request
    if (status === 401 && this.token !== undefined) api.tokens?.discard(this.token)
    // With a status below 400, `Retry-After` says when to poll one resource, and not that all calls must wait.
    const retryAfter = status >= 400 ? headerIn(headers, 'retry-after') : undefined
    const holdMs = retryAfter && retryAfterMs(retryAfter, Date.now(), headerIn(headers, 'date'))
    if (holdMs) permit.backOff(holdMs, status)
    if (!proxied) rewriteLinks(headers, this.request)
    this.next.head(status, this.withoutSessionCookies(headers))
  }

  override upgrade(headers: HeaderList, socket: Duplex): void {
    this.next.upgrade?.(this.withoutSessionCookies(headers), socket)
  }

  private withoutSessionCookies(headers: HeaderList): HeaderList {
    // The cookie of a session that our credential opened is as good as the credential.
    const opensSession = this.request.api.hasCredentials && headers.includes('set-cookie')
    return opensSession ? without(headers, (header) => header === 'set-cookie') : headers
  }
}

/**
 * Rewrites, in place, the links in a response to a request that came by `/api/NAME/`. The gateway follows no redirect,
 * so the client must be able to, as a new request.
 */
function rewriteLinks(headers: HeaderList, request: ApiRequest): void {
  const { req } = request.downstream
  for (let index = 0; index < headers.length; index += 2) {
    const name = headers[index]
    const value = headers[index + 1] ?? ''
    if (name === 'location' || name === 'content-location') headers[index + 1] = rewriteLink(value, request, '')
    if (name !== 'link') continue
    // Clients that page by the `Link` header expect whole URLs in it.
    const gateway = `${req.connection.encrypted ? 'https' : 'http'}://${headerIn(req.headers, 'host')}`
    headers[index + 1] = value.replace(/(?<=<)[^<>]*(?=>)/g, (link) => rewriteLink(link, request, gateway))
  }
}

/** A link inside the API is made to lead back through the gateway. Any other is made absolute, as the API meant it. */
function rewriteLink(reference: string, { api, target }: ApiRequest, gateway: string): string {
  const url = resolveHttpUrl(reference, api.origin + target)
  if (url === undefined) return reference
  const path = url.pathname + url.search + url.hash
  if (url.origin === api.origin && isBelow(path, api)) return `${gateway}/api/${api.name}${path.slice(api.base.length)}`
  return URL.canParse(reference) ? reference : url.href
}
