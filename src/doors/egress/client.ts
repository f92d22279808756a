import type { Draw } from '../../gate/draw.js'
import type { Outcome } from '../../gate/forwarder.js'
import { Refusal } from '../../grants/refusal.js'
import type { ResponseHandler } from '../../http/client/upstream-call.js'
import type { PendingMessage } from '../../http/reply-memory.js'
import type { DownstreamRequest } from '../../relay/downstream-request.js'
import { DownstreamResponse } from '../../relay/downstream-response.js'
import { BufferingHandler } from './upstream/buffering-handler.js'

export interface ClientHandler extends ResponseHandler {
  outcome(sent: Outcome['sent']): Outcome
}

/** Whoever a visit answers: a client on a socket, or `fetch` in this process. */
export interface EgressClient {
  readonly gone: boolean
  /** Absent for a caller in this process, which sends no body. */
  readonly downstream?: DownstreamRequest
  /** Takes one listener. */
  whenGone(listener: () => void): void
  /** `closed` is called once, when the client has all of the reply or is gone. */
  open(draw: Draw, closed: () => void): ClientHandler
}

export class SocketClient implements EgressClient {
  constructor(readonly downstream: DownstreamRequest) {}

  get gone(): boolean {
    return this.downstream.gone
  }

  whenGone(listener: () => void): void {
    this.downstream.res.on('close', listener)
  }

  open(draw: Draw, closed: () => void): ClientHandler {
    return new DownstreamResponse(this.downstream.res, draw, closed)
  }
}

/** Takes the reply whole. */
export class ProcessClient implements EgressClient {
  collector: BufferingHandler | undefined
  private listener: (() => void) | undefined

  constructor(
    private readonly maxBytes: number,
    private readonly signal: AbortSignal | undefined,
    private readonly reading: PendingMessage,
  ) {}

  get gone(): boolean {
    return this.signal?.aborted ?? false
  }

  /** For the signal's `abort` event. */
  readonly leave = (): void => {
    const reason: unknown = this.signal?.reason
    this.collector?.fail(reason instanceof Refusal ? reason : withdrawn())
    this.listener?.()
  }

  whenGone(listener: () => void): void {
    this.listener = listener
  }

  open(draw: Draw, closed: () => void): ClientHandler {
    this.collector = new BufferingHandler(this.maxBytes, draw, closed, this.reading)
    return this.collector
  }
}

export function withdrawn(): Refusal {
  return new Refusal('invalid_request', 'The caller withdrew the request.')
}
