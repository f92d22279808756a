import type { Draw, Outcome } from '../gate/draw.js'
import type { PreparedRequest } from '../gate/forwarder.js'
import type { Refusal } from '../grants/refusal.js'
import type { HttpClient } from '../http/client/client.js'
import type { ResponseHandler, UpstreamCall, UpstreamRequest } from '../http/client/upstream-call.js'
import type { DownstreamRequest } from './downstream-request.js'
import { DownstreamResponse } from './downstream-response.js'

/** The methods that ask for nothing to change (RFC 9110 §9.2.1). */
const SAFE_METHODS = ['GET', 'HEAD', 'OPTIONS']

/** Passes a reply on to the client, and knows afterwards how that went. */
export interface ClientHandler extends ResponseHandler {
  outcome(sent: Outcome['sent']): Outcome
}

/**
 * The forwarding of one HTTP request, as every HTTP door does it: open the reply to the client, make sure that the
 * upload fits the grant, send it, and resolve when the reply has closed. A subclass says where the answer comes from.
 */
export abstract class HttpExchange implements PreparedRequest {
  private handler: ClientHandler | undefined
  private isOver = false

  /** `upload` is the client's request, if its body is to be sent upstream. */
  constructor(private readonly upload: DownstreamRequest | undefined) {}

  abstract release(): void

  /** Opens the reply to the client. `closed` must be called once, when the client has all of it or is gone. */
  protected abstract openReply(draw: Draw | undefined, closed: () => void): ClientHandler

  /** Gets the answer, and gives it to `handler`. */
  protected abstract send(handler: ClientHandler, draw: Draw | undefined): void

  /** Stops whatever `send` started. It may be called before `send`, and more than once. */
  protected abstract stopSending(): void

  protected abstract outcomeOf(handler: ClientHandler): Outcome

  /** Without a draw nothing is counted. That is for what a door lets through uncharged. */
  forward(draw: Draw | undefined): Promise<Outcome> {
    const { upload } = this
    if (upload?.gone) {
      this.release()
      return Promise.resolve({ sent: 'no' })
    }
    return new Promise((resolve) => {
      const handler = this.openReply(draw, () => {
        this.stop()
        resolve(this.outcomeOf(handler))
      })
      this.handler = handler
      // An upload that is known not to fit is refused before any of it leaves.
      const fits = draw?.reserveBytes(upload?.length ?? 0) ?? true
      if (fits === true) this.send(handler, draw)
      else fits.then((enough) => enough && !this.isOver && !upload?.gone && this.send(handler, draw))
    })
  }

  abort(why: Refusal): void {
    this.handler?.fail(why)
    this.stop()
  }

  private stop(): void {
    this.isOver = true
    this.stopSending()
  }
}

/** Where a request goes, and under which headers. */
export interface UpstreamTarget extends Pick<UpstreamRequest, 'origin' | 'path' | 'headers'> {
  httpClient: HttpClient
  /** Lets the door see or change the reply on its way to the client. */
  wrapResponse?(reply: ResponseHandler): ResponseHandler
  /** Gives back what the door took for this request, if it is not sent after all. */
  release?(): void
}

/** Forwards an HTTP request or a WebSocket from a client's socket straight to one upstream, and the reply back. */
export class Relay extends HttpExchange {
  private call: UpstreamCall | undefined

  constructor(
    private readonly downstream: DownstreamRequest,
    private readonly target: UpstreamTarget,
  ) {
    super(downstream)
  }

  release(): void {
    this.target.release?.()
  }

  protected openReply(draw: Draw | undefined, closed: () => void): ClientHandler {
    return new DownstreamResponse(this.downstream.res, draw, closed)
  }

  protected send(handler: ClientHandler, draw: Draw | undefined): void {
    const { downstream, target } = this
    const { httpClient, origin, path, headers } = target
    const { method, isWebSocket: webSocket } = downstream.req
    const body = downstream.body(draw)
    // A rule may class a GET as a write. A POST that is classed as a read, such as a search, may still cost money.
    const isRepeatable = SAFE_METHODS.includes(method) && (draw?.matched.operation.class ?? 'read') === 'read'
    const request: UpstreamRequest = {
      addressPolicy: 'private',
      origin,
      method,
      path,
      headers,
      body,
      webSocket,
      isRelayed: true,
      isRepeatable,
    }
    this.call = httpClient.send(request, target.wrapResponse?.(handler) ?? handler)
  }

  protected stopSending(): void {
    this.call?.abort()
  }

  protected outcomeOf(handler: ClientHandler): Outcome {
    return handler.outcome(this.call?.sent ?? 'no')
  }
}
