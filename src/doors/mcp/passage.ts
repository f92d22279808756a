import type { Draw } from '../../gate/draw.js'
import type { Outcome, Passage } from '../../gate/passage.js'
import { Refusal } from '../../grants/refusal.js'
import type { Capabilities } from './capabilities.js'
import type { Exchange } from './exchange.js'
import { ERROR, errorReply, type Reply } from './protocol.js'
import { type Fields, sizeOf } from './raw-json.js'
import { known } from './routing.js'
import type { Tasks } from './tasks.js'
import { Link } from './upstream/link.js'
import type { Sent } from './upstream/peer.js'
import type { Server } from './upstream/server.js'
import { Upstream } from './upstream/upstream.js'
import type { Failure } from './upstream/wire.js'
import { addStanding, unavailable } from './wording.js'

const NOT_SENT: Outcome = { sent: 'no' }
const NOT_CALLED: Failure = { failure: 'was not called', sent: 'no' }

export interface Errand {
  server: Server
  /** As the server is to get them. */
  params: Fields
  /** Whether a server offers this. `/mcp` offers what any might, and some exit on a method that they lack. */
  offered?(capabilities: Capabilities): unknown
  /** In place of passing the request on. */
  instead?(link: Link): Sent
}

/** The passage of one metered MCP request to its server and back. */
export class McpPassage implements Passage {
  /** Only where the server has yet to start, since preparing costs the gate a second look at the meters. */
  readonly prepare: (() => Promise<Refusal | undefined>) | undefined
  private server: Server
  private link: Link | undefined
  private unhold: (() => void) | undefined
  private stop: (() => void) | undefined
  private cutBy: Refusal | undefined

  /** `answer` is called as soon as there is something to tell the client, which for a task is long before the end. */
  constructor(
    private readonly exchange: Exchange,
    private readonly errand: Errand,
    private readonly tasks: Tasks,
    private readonly answer: (reply: Reply | Refusal) => void,
  ) {
    const { view, client } = exchange
    this.server = errand.server
    const upstream = errand.server.pool.find(view.caller.grant.root, client)
    this.unhold = upstream?.hold(view.grant)
    this.link = upstream?.ready(client)
    this.prepare = this.link === undefined ? () => this.start() : undefined
  }

  get gone(): boolean {
    return this.exchange.cancelled
  }

  /** Lets the server be reaped again. */
  release(): void {
    this.unhold?.()
  }

  cut(why: Refusal): void {
    this.cutBy = why
    this.stop?.()
  }

  async forward(draw: Draw): Promise<Outcome> {
    const { exchange, errand } = this
    exchange.onCancel = () => this.stop?.()
    exchange.admitted(draw)
    const sending = draw.take(sizeOf(errand.params))
    if (sending !== true && !(await sending)) return this.refuse(this.cutBy, NOT_SENT)

    let reply = await this.send()
    // A request that provably never arrived, as when an HTTP server has forgotten its session, may go once more.
    if ('failure' in reply && reply.sent === 'no' && this.link?.isOpen === false) reply = await this.send()
    if ('failure' in reply) return this.failed(reply, draw)

    const receiving = draw.take(sizeOf('result' in reply ? reply.result : reply.error))
    if (receiving !== true && !(await receiving)) return this.refuse(this.cutBy, { sent: 'yes' })
    if ('error' in reply) {
      this.answer(reply)
      return { sent: 'yes', result: 'error' }
    }
    const task = this.link && this.tasks.adopt(exchange, this.server, this.link, reply.result, draw)
    if (errand.instead === undefined) addStanding(reply.result, draw)
    this.answer(reply)
    if (task === undefined) return { sent: 'yes', result: reply.result.get('isError') === 'true' ? 'error' : 'ok' }
    this.stop = task.cancel
    if (this.cutBy !== undefined) task.cancel()
    return task.outcome
  }

  private async start(): Promise<Refusal | undefined> {
    const link = await this.connect()
    return link instanceof Link ? undefined : refusalFor(this.errand.server, link)
  }

  private async connect(): Promise<Link | Failure> {
    const { view, client } = this.exchange
    const upstream = view.upstream(this.errand.server, client)
    if (!(upstream instanceof Upstream)) return upstream
    this.release()
    this.unhold = upstream.hold(view.grant)
    this.server = upstream.server
    const link = await upstream.link(client)
    if (link instanceof Link) this.link = link
    return link
  }

  /** The link, if the request can go on it at once. */
  private get ready(): Link | undefined {
    const { link, server } = this
    if (!link?.isOpen || this.exchange.view.configured(server.name) !== server) return undefined
    return this.needsList(link) && link.catalogue.peek('tools') === undefined ? undefined : link
  }

  /** Which arguments a modern HTTP server wants as headers is in its list of tools. */
  private needsList(link: Link): boolean {
    return link.greeting.era === 'modern' && this.server.settings.url !== undefined
  }

  private async sendWhenReady(): Promise<Reply | Failure> {
    const readying = this.connect().then(async (link) => {
      if (link instanceof Link && this.needsList(link)) await known(link, 'tools', this.exchange.client)
      return link
    })
    const link = await new Promise<Link | Failure>((resolve, reject) => {
      this.stop = () => resolve(NOT_CALLED)
      readying.then(resolve, reject)
    })
    return link instanceof Link ? this.sendOn(link) : link
  }

  private send(): Failure | Promise<Reply | Failure> {
    if (this.gone || this.cutBy !== undefined) return NOT_CALLED
    const link = this.ready
    return link === undefined ? this.sendWhenReady() : this.sendOn(link)
  }

  private sendOn(link: Link): Failure | Promise<Reply | Failure> {
    const { exchange, errand } = this
    const { method } = exchange.request
    const { params, offered } = errand
    if (this.gone || this.cutBy !== undefined) return NOT_CALLED
    if (offered && exchange.view.only === undefined && !offered(link.greeting.capabilities)) {
      this.answer(errorReply(ERROR.methodNotFound, unavailable(this.server.name, `does not offer ${method}`)))
      return NOT_CALLED
    }
    if (exchange.contradicts(() => link.mirroredArguments(method, params))) {
      this.answer(errorReply(ERROR.headerMismatch, 'An Mcp-Param header differs from the body.'))
      return NOT_CALLED
    }
    const sent = errand.instead?.(link) ?? link.call({ method, params, meta: exchange.meta, recipient: exchange })
    this.stop = sent.cancel
    return sent.reply
  }

  private failed(failure: Failure, draw: Draw): Outcome {
    const { sent, status } = failure
    if (this.cutBy === undefined && !this.gone) {
      const refusal = refusalFor(this.errand.server, failure)
      const ending = isRejection(failure) ? ({ sent: 'yes', result: 'error' } as const) : { sent }
      return this.refuse(refusal, { ...ending, status, code: refusal.code })
    }
    // Cancelling is only a request. Where it matters whether the call ran, the ledger must say that nobody knows.
    const harmless = sent === 'maybe' && draw.ticket.operation.class === 'read'
    return this.refuse(this.cutBy, harmless ? { sent: 'yes', result: 'cut' } : { sent })
  }

  private refuse(refusal: Refusal | undefined, outcome: Outcome): Outcome {
    if (refusal !== undefined) this.answer(refusal)
    return outcome
  }
}

function isRejection({ sent, status = 500 }: Failure): boolean {
  return sent !== 'no' && status < 500
}

function refusalFor({ name }: Server, failure: Failure): Refusal {
  let fate = 'The call may or may not have taken effect: find out before you repeat it.'
  if (failure.sent === 'no') fate = 'The call was not made and cost nothing.'
  if (isRejection(failure)) fate = 'It did not take the call.'
  return new Refusal(
    failure.crowded ? 'overloaded' : 'upstream_failed',
    `${unavailable(name, failure.failure)} ${fate}`,
  )
}
