import type { Draw } from '../gate/draw.js'
import type { Forwarder, Outcome } from '../gate/forwarder.js'
import type { Args } from '../grants/operation.js'
import type { Refusal } from '../grants/refusal.js'
import type { HttpClient } from '../http/client/client.js'
import type { ResponseHandler, UpstreamCall, UpstreamRequest } from '../http/client/upstream-call.js'
import { isWebSocket } from '../http/server/listener.js'
import type { DownstreamRequest } from './downstream-request.js'
import { DownstreamResponse } from './downstream-response.js'

/** Where a request goes, and under which headers. */
export interface UpstreamTarget extends Pick<UpstreamRequest, 'origin' | 'path' | 'headers'> {
  httpClient: HttpClient
  /** Lets the door see or change the reply on its way to the client. */
  wrapResponse?(reply: ResponseHandler): ResponseHandler
}

/** The passage of an HTTP request, or a WebSocket, from a client's socket to an origin and back. */
export class Relay implements Forwarder {
  private reply: DownstreamResponse | undefined
  private transfer: UpstreamCall | undefined

  constructor(
    protected readonly downstream: DownstreamRequest,
    protected readonly route: UpstreamTarget,
  ) {}

  get clientGone(): boolean {
    return this.downstream.gone
  }

  readArgs(): Promise<Args | Refusal> {
    return this.downstream.readArgs()
  }

  /** Without a draw, nothing is counted: for what a door lets through uncharged. */
  forward(draw: Draw | undefined): Promise<Outcome> {
    if (this.clientGone) return Promise.resolve({ sent: 'no' })
    return new Promise((resolve) => {
      const reply = new DownstreamResponse(this.downstream.res, draw, () => {
        this.transfer?.abort()
        resolve(reply.outcome(this.transfer?.sent ?? 'no'))
      })
      this.reply = reply
      // An upload that is known not to fit is refused before any of it leaves.
      const fits = draw?.reserveBytes(this.downstream.length ?? 0) ?? true
      if (fits === true) this.send(reply, draw)
      else
        fits.then((enough) => enough && !this.clientGone && !this.downstream.res.headersSent && this.send(reply, draw))
    })
  }

  abort(why: Refusal): void {
    this.transfer?.abort()
    this.reply?.fail(why)
  }

  private send(reply: DownstreamResponse, draw: Draw | undefined): void {
    const { downstream, route } = this
    const { httpClient, origin, path, headers } = route
    const method = downstream.req.method ?? 'GET'
    const body = downstream.body(draw)
    const webSocket = isWebSocket(downstream.req)
    const request: UpstreamRequest = { addressPolicy: 'private', origin, method, path, headers, body, webSocket }
    this.transfer = httpClient.send(request, route.wrapResponse?.(reply) ?? reply)
  }
}
