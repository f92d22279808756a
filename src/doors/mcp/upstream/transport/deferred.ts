import type { Outgoing, Transport, TransportEvents } from './transport.js'

/** A stdio transport that takes a while to open. Messages wait for it, in order. */
export class DeferredTransport implements Transport {
  readonly isHttp = false
  private transport: Transport | undefined
  private readonly opened: Promise<unknown>

  /** If `opening` rejects, the server counts as one that could not be started. */
  constructor(opening: Promise<Transport>, events: TransportEvents) {
    this.opened = opening.then(
      (transport) => {
        this.transport = transport
      },
      (error) => events.closed(`could not be started (${error.code ?? error.message})`),
    )
  }

  get isPaused(): boolean {
    return this.transport?.isPaused === true
  }

  send(message: Outgoing): Promise<void> | undefined {
    if (this.transport !== undefined) return this.transport.send(message)
    return this.opened.then(() => this.transport?.send(message))
  }

  async close(): Promise<void> {
    await this.opened
    await this.transport?.close()
  }
}
