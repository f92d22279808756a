import type { Draw } from '../../gate/draw.js'
import type { Outcome } from '../../gate/passage.js'
import { Refusal } from '../../grants/refusal.js'
import type { Inbound } from '../../http/inbound.js'
import { Reply } from '../../http/reply.js'
import type { Reading } from '../../http/reply-memory.js'
import type { Sink } from '../../http/transfer.js'
import { Collector } from './collector.js'

export interface ClientSink extends Sink {
  outcome(sent: Outcome['sent']): Outcome
}

/** Whoever a visit answers: a client on a socket, or `fetch` in this process. */
export interface Client {
  readonly gone: boolean
  /** Absent for a caller in this process, which sends no body. */
  readonly inbound?: Inbound
  /** Takes one listener. */
  whenGone(listener: () => void): void
  /** `closed` is called once, when the client has all of the reply or is gone. */
  open(draw: Draw, closed: () => void): ClientSink
}

export class SocketClient implements Client {
  constructor(readonly inbound: Inbound) {}

  get gone(): boolean {
    return this.inbound.gone
  }

  whenGone(listener: () => void): void {
    this.inbound.res.on('close', listener)
  }

  open(draw: Draw, closed: () => void): ClientSink {
    return new Reply(this.inbound.res, draw, closed)
  }
}

/** Takes the reply whole. */
export class ProcessClient implements Client {
  collector: Collector | undefined
  #listener: (() => void) | undefined

  constructor(
    private readonly maxBytes: number,
    private readonly signal: AbortSignal | undefined,
    private readonly reading: Reading,
  ) {}

  get gone(): boolean {
    return this.signal?.aborted ?? false
  }

  /** For the signal's `abort` event. */
  readonly leave = (): void => {
    const reason: unknown = this.signal?.reason
    this.collector?.fail(reason instanceof Refusal ? reason : withdrawn())
    this.#listener?.()
  }

  whenGone(listener: () => void): void {
    this.#listener = listener
  }

  open(draw: Draw, closed: () => void): ClientSink {
    this.collector = new Collector(this.maxBytes, draw, closed, this.reading)
    return this.collector
  }
}

export function withdrawn(): Refusal {
  return new Refusal('invalid_request', 'The caller withdrew the request.')
}
