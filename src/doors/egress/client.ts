import type { Cancellation } from '../../async/cancellation.js'
import type { Draw, Outcome } from '../../gate/draw.js'
import { withdrawn } from '../../gate/forwarder.js'
import { Refusal } from '../../grants/refusal.js'
import { BufferingHandler } from '../../http/client/buffered.js'
import type { PendingMessage } from '../../http/reply-memory.js'
import type { DownstreamRequest } from '../../relay/downstream-request.js'
import { DownstreamResponse } from '../../relay/downstream-response.js'
import type { ClientHandler } from '../../relay/relay.js'

/** Whoever an egress request answers: a client on a socket, or `fetch` in this process. */
export interface EgressClient {
  readonly cancellation: Cancellation<Refusal>
  /** This is absent for a caller in this process, which sends no body. */
  readonly downstream?: DownstreamRequest
  /** `closed` is called once, when the client has all of the reply or is gone. */
  open(draw: Draw | undefined, closed: () => void): ClientHandler
}

export class SocketClient implements EgressClient {
  constructor(readonly downstream: DownstreamRequest) {}

  get cancellation(): Cancellation<Refusal> {
    return this.downstream.cancellation
  }

  open(draw: Draw | undefined, closed: () => void): ClientHandler {
    return new DownstreamResponse(this.downstream.res, draw, closed)
  }
}

/** A caller in this process, which takes the reply whole. */
export class ProcessClient implements EgressClient {
  collector: BufferingClientHandler | undefined

  constructor(
    private readonly maxBytes: number,
    readonly cancellation: Cancellation<Refusal>,
    private readonly reading: PendingMessage,
  ) {}

  open(draw: Draw | undefined, closed: () => void): ClientHandler {
    const { cancellation } = this
    this.collector = new BufferingClientHandler(this.maxBytes, closed, (bytes) => draw?.countBytes(bytes), this.reading)
    cancellation.onCancel = () => this.collector?.fail(cancellation.reason ?? withdrawn())
    return this.collector
  }
}

class BufferingClientHandler extends BufferingHandler implements ClientHandler {
  outcome(sent: Outcome['sent']): Outcome {
    if (!(this.result instanceof Refusal)) return { sent, status: this.status }
    return { sent, status: this.status, result: 'broken', code: this.result.code }
  }
}
