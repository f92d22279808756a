import type { Cancellation } from '../../async/cancellation.js'
import type { Draw, Outcome } from '../../gate/draw.js'
import { withdrawn } from '../../gate/forwarder.js'
import { Refusal } from '../../grants/refusal.js'
import { type BoundedResponse, BufferingHandler } from '../../http/client/buffered.js'
import type { PendingMessage } from '../../http/reply-memory.js'
import type { ClientHandler } from '../../relay/relay.js'

/** The client of one egress request that is made in this process. It sends no body, and buffers the response. */
export class ProcessClient {
  private handler: BufferingClientHandler | undefined

  constructor(
    /** The response's body is cut at this size. */
    private readonly maxBytes: number,
    /** If this is cancelled with a refusal, that refusal becomes the result. */
    readonly cancellation: Cancellation<Refusal>,
    /** Counts the body against the memory for replies. */
    readonly memory: PendingMessage,
  ) {}

  /** What the request got. Read it once the request has passed the gate. */
  get result(): BoundedResponse | Refusal {
    return this.handler?.result ?? withdrawn()
  }

  /** Gives the handler for the response. `closed` is called once, when there is a result. */
  open(draw: Draw | undefined, closed: () => void): ClientHandler {
    this.handler = new BufferingClientHandler(this.maxBytes, closed, (bytes) => draw?.countBytes(bytes), this.memory)
    this.cancellation.onCancel = () => this.handler?.fail(this.cancellation.reason ?? withdrawn())
    return this.handler
  }
}

class BufferingClientHandler extends BufferingHandler implements ClientHandler {
  outcome(sent: Outcome['sent']): Outcome {
    if (!(this.result instanceof Refusal)) return { sent, status: this.status }
    return { sent, status: this.status, result: 'broken', code: this.result.code }
  }
}
