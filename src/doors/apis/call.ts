import type { Duplex } from 'node:stream'
import type { Dispatcher } from 'undici'
import type { Lineage } from '../../gate/callers.js'
import type { Core } from '../../gate/core.js'
import type { Draw } from '../../gate/draw.js'
import type { Outcome, Passage } from '../../gate/passage.js'
import type { Args } from '../../grants/operation.js'
import { Refusal } from '../../grants/refusal.js'
import { type HeaderList, headerIn, without } from '../../http/headers.js'
import type { Inbound } from '../../http/inbound.js'
import type { Stay } from '../../http/pacer.js'
import { Relay } from '../../http/relay.js'
import { retryAfterMs } from '../../http/retry-after.js'
import type { Sink } from '../../http/transfer.js'
import type { Api } from './catalogue.js'
import { relink } from './links.js'
import { Masked } from './masked.js'
import { headersFor } from './request.js'

export interface Errand {
  readonly core: Core
  readonly grant: Lineage
  readonly api: Api
  /** The path and query at the API's origin. */
  readonly target: string
  readonly inbound: Inbound
  /** Whether the client uses the API's own URL, and not `/api/NAME/`. */
  readonly proxied: boolean
}

/** The passage of one call to an API: its turn, its credentials, and a reply without them. It is never retried. */
export class Call implements Passage {
  private isWatchingClient = false
  private token: string | undefined
  private relay: Relay | undefined

  constructor(
    private readonly errand: Errand,
    private readonly dispatcher: Dispatcher,
    private readonly stay: Stay,
  ) {}

  get gone(): boolean {
    return this.errand.inbound.gone
  }

  readArgs(): Promise<Args | Refusal> {
    return this.errand.inbound.readArgs()
  }

  prepareAtOnce(): boolean {
    return this.stay.free && this.errand.api.loadTokens === undefined
  }

  async prepare(): Promise<Refusal | undefined> {
    const { stay } = this
    const { api, inbound } = this.errand
    if (!this.isWatchingClient) inbound.res.on('close', () => stay.stepAside())
    this.isWatchingClient = true
    while (!this.gone) {
      const token = (await stay.wait()) ?? (await api.tokens?.get())
      if (token instanceof Refusal) return token
      this.token = token
      await api.loadTokens?.()
      // The API may have asked for a pause while the tokens were being fetched.
      if (!stay.held) break
      stay.stepAside()
    }
    return undefined
  }

  stepAside(): void {
    this.stay.stepAside()
  }

  forward(draw: Draw): Promise<Outcome> {
    const { errand, dispatcher, stay, token } = this
    const { api, target, inbound } = errand
    const headers = headersFor(api, inbound.req)
    if (token !== undefined) headers.push('authorization', `Bearer ${token}`)
    const through = (reply: Sink): Sink => new Hearing(errand, stay, token, reply)
    this.relay = new Relay(inbound, { dispatcher, origin: api.origin, path: target, headers, through })
    return this.relay.forward(draw)
  }

  cut(why: Refusal): void {
    this.relay?.cut(why)
  }
}

/** Acts on what the API answers, before the client can. */
class Hearing implements Sink {
  private readonly sink: Sink

  constructor(
    private readonly errand: Errand,
    private readonly stay: Stay,
    private readonly token: string | undefined,
    reply: Sink,
  ) {
    const { core, grant, api } = errand
    const { secrets, hostname } = api
    this.sink = secrets === undefined ? reply : new Masked({ core, grant, hostname, secrets, token }, reply)
  }

  sending(): void {
    this.stay.sent()
  }

  head(status: number, headers: HeaderList): void {
    const { api, target, inbound, proxied } = this.errand
    if (status === 401 && this.token !== undefined) api.tokens?.discard(this.token)
    // Below 400 it says when to poll one resource, not that the API needs a rest.
    const field = status >= 400 ? headerIn(headers, 'retry-after') : undefined
    const holdMs = field && retryAfterMs(field, Date.now(), headerIn(headers, 'date'))
    if (holdMs) this.stay.hold(holdMs)
    if (!proxied) relink(headers, api, target, inbound.req)
    this.sink.head(status, this.shown(headers))
  }

  data(chunk: Buffer, resume: () => void): boolean {
    return this.sink.data(chunk, resume)
  }

  end(): void {
    this.sink.end()
  }

  fail(why: Refusal, cause?: Error): void {
    this.sink.fail(why, cause)
  }

  upgrade(headers: HeaderList, socket: Duplex): void {
    this.sink.upgrade?.(this.shown(headers), socket)
  }

  private shown(headers: HeaderList): HeaderList {
    // The cookie of a session that our credential opened is as good as the credential.
    const opensSession = this.errand.api.hasCredentials && headers.includes('set-cookie')
    return opensSession ? without(headers, (header) => header === 'set-cookie') : headers
  }
}
