import type { Draw } from '../../gate/draw.js'
import type { Outcome } from '../../gate/passage.js'
import { JsonObject } from '../../grants/json.js'
import type { Args } from '../../grants/operation.js'
import { Refusal } from '../../grants/refusal.js'
import type { Inbound } from '../../http/inbound.js'
import { isWebSocket } from '../../http/listener.js'
import { Reply } from '../../http/reply.js'
import type { Outbound, Sink } from '../../http/transfer.js'
import { Collector } from './collector.js'

export interface ClientSink extends Sink {
  outcome(sent: Outcome['sent']): Outcome
}

/** Whoever a visit answers: a client on a socket, or `fetch` in this process. */
export interface Client {
  readonly gone: boolean
  readonly webSocket: boolean
  /** Of the request's body, if known. */
  readonly length: number | undefined
  readArgs(): Promise<Args | Refusal>
  body(draw: Draw): Outbound['body']
  /** Replaces an earlier listener. */
  whenGone(listener: () => void): void
  /** `closed` is called once, when the client has all of the reply or is gone. */
  open(draw: Draw, closed: () => void): ClientSink
}

export class SocketClient implements Client {
  #listener: (() => void) | undefined

  constructor(private readonly inbound: Inbound) {}

  get gone(): boolean {
    return this.inbound.gone
  }

  get webSocket(): boolean {
    return isWebSocket(this.inbound.req)
  }

  get length(): number | undefined {
    return this.inbound.length
  }

  readArgs(): Promise<Args | Refusal> {
    return this.inbound.readArgs()
  }

  body(draw: Draw): Outbound['body'] {
    return this.inbound.body(draw)
  }

  whenGone(listener: () => void): void {
    if (this.gone) listener()
    else if (this.#listener === undefined) this.inbound.res.on('close', () => this.#listener?.())
    this.#listener = listener
  }

  open(draw: Draw, closed: () => void): ClientSink {
    return new Reply(this.inbound.res, draw, closed)
  }
}

/** Sends no body, and takes the reply whole. */
export class ProcessClient implements Client {
  readonly webSocket = false
  readonly length = 0
  collector: Collector | undefined
  #listener: (() => void) | undefined

  constructor(
    private readonly maxBytes: number,
    private readonly signal: AbortSignal | undefined,
  ) {}

  get gone(): boolean {
    return this.signal?.aborted ?? false
  }

  /** For the signal's `abort` event. */
  readonly leave = (): void => {
    this.collector?.fail(withdrawn())
    this.#listener?.()
  }

  async readArgs(): Promise<Args> {
    return new JsonObject()
  }

  body(): null {
    return null
  }

  whenGone(listener: () => void): void {
    this.#listener = listener
    if (this.gone) listener()
  }

  open(draw: Draw, closed: () => void): ClientSink {
    this.collector = new Collector(this.maxBytes, draw, closed)
    return this.collector
  }
}

export function withdrawn(): Refusal {
  return new Refusal('invalid_request', 'The caller withdrew the request.')
}
