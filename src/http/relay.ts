import type { Draw } from '../gate/draw.js'
import type { Outcome, Passage } from '../gate/passage.js'
import type { Args } from '../grants/operation.js'
import type { Refusal } from '../grants/refusal.js'
import type { Inbound } from './inbound.js'
import { isWebSocket } from './listener.js'
import { Reply } from './reply.js'
import { type Outbound, type Sink, Transfer } from './transfer.js'

/** Where a request goes, and under which headers. */
export interface Route extends Omit<Outbound, 'method' | 'body' | 'webSocket'> {
  /** Lets the door see or change the reply on its way to the client. */
  through?(reply: Sink): Sink
}

/** The passage of an HTTP request, or a WebSocket, from a client's socket to an origin and back. */
export class Relay implements Passage {
  private reply: Reply | undefined
  private transfer: Transfer | undefined

  constructor(
    protected readonly inbound: Inbound,
    protected readonly route: Route,
  ) {}

  get gone(): boolean {
    return this.inbound.gone
  }

  readArgs(): Promise<Args | Refusal> {
    return this.inbound.readArgs()
  }

  /** Without a draw, nothing is counted: for what a door lets through uncharged. */
  forward(draw: Draw | undefined): Promise<Outcome> {
    if (this.gone) return Promise.resolve({ sent: 'no' })
    return new Promise((resolve) => {
      const reply = new Reply(this.inbound.res, draw, () => {
        this.transfer?.abort()
        resolve(reply.outcome(this.transfer?.sent ?? 'no'))
      })
      this.reply = reply
      // An upload that is known not to fit is refused before any of it leaves.
      const fits = draw?.expect(this.inbound.length ?? 0) ?? true
      if (fits === true) this.send(reply, draw)
      else fits.then((enough) => enough && !this.gone && !this.inbound.res.headersSent && this.send(reply, draw))
    })
  }

  cut(why: Refusal): void {
    this.transfer?.abort()
    this.reply?.fail(why)
  }

  private send(reply: Reply, draw: Draw | undefined): void {
    const { inbound, route } = this
    const { dispatcher, origin, path, headers, headersTimeout, bodyTimeout } = route
    const method = inbound.req.method ?? 'GET'
    const body = inbound.body(draw)
    const webSocket = isWebSocket(inbound.req)
    const outbound = { dispatcher, origin, method, path, headers, body, webSocket, headersTimeout, bodyTimeout }
    this.transfer = new Transfer(outbound, route.through?.(reply) ?? reply)
  }
}
