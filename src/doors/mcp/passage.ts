import type { Draw } from '../../gate/draw.js'
import type { Outcome, Passage } from '../../gate/passage.js'
import type { Json } from '../../grants/json.js'
import type { Class } from '../../grants/operation.js'
import { Refusal } from '../../grants/refusal.js'
import { logFault } from '../../store/faults.js'
import type { Capabilities } from './capabilities.js'
import type { Exchange } from './downstream/exchange.js'
import { bodyOf, ERROR, errorReply, type Reply } from './protocol.js'
import { type Fields, sizeOf } from './raw-json.js'
import type { Task, Tasks } from './tasks.js'
import { Link } from './upstream/link.js'
import type { Server } from './upstream/server.js'
import { Upstream } from './upstream/upstream.js'
import { type Failure, NOT_CALLED } from './upstream/wire.js'
import { addStanding, failureRefusal, unavailable } from './wording.js'

/** A request that draws on the grant: what the gate judges, and what its server is to get. */
export interface Errand {
  target: string
  class: Class | Refusal
  args: Json
  server: Server
  params: Fields
  /** Whether a server offers this. `/mcp` offers what any might, and some exit on a method that they lack. */
  offered?(capabilities: Capabilities): unknown
  /** In place of passing the request on. */
  instead?(link: Link): Promise<Reply | Failure>
}

/** Resolves as soon as there is something to tell the client, which for a task is long before its passage ends. */
export function pass(exchange: Exchange, errand: Errand, tasks: Tasks): Promise<Reply> {
  const { view, request } = exchange
  const { target, class: kind } = errand
  if (kind instanceof Refusal) return view.refuse(request.method, kind, target)
  return new Promise((resolve, reject) => {
    new McpPassage(exchange, errand, tasks, resolve).run(kind).catch((error) => {
      // Once the client has its answer, the rejection reaches nobody.
      logFault(view.gate.core.log, error, 'a request failed')
      reject(error)
    })
  })
}

/** The passage of one metered MCP request to its server and back. */
class McpPassage implements Passage {
  /** It is held, so that it is not reaped meanwhile. */
  private upstream: Upstream | undefined
  private link: Link | undefined
  private task: Task | undefined
  private cutBy: Refusal | undefined

  constructor(
    private readonly exchange: Exchange,
    private readonly errand: Errand,
    private readonly tasks: Tasks,
    private readonly answer: (reply: Reply) => void,
  ) {
    const { grant, client } = exchange
    this.hold(errand.server.pool.find(grant.root, client))
    this.link = this.upstream?.ready(client)
  }

  get gone(): boolean {
    return this.exchange.gone
  }

  async run(kind: Class): Promise<void> {
    const { view, request, cancellation } = this.exchange
    const { target, args } = this.errand
    const address = { kind: 'tools', name: target } as const
    const operation = { door: 'tools', class: kind, method: request.method, address, target, args } as const
    try {
      const end = await view.gate.pass(view.caller, operation, this)
      if (end instanceof Refusal) this.refuse(end)
      else if (cancellation.cancelled) this.answer(errorReply(ERROR.internal, 'Cancelled.'))
    } finally {
      this.exchange.meter = undefined
      this.hold(undefined)
    }
  }

  prepareAtOnce(): boolean {
    return this.link !== undefined
  }

  async prepare(): Promise<Refusal | undefined> {
    const link = await this.connect()
    return link instanceof Link ? undefined : failureRefusal(this.errand.server.name, link)
  }

  /** The server may go down during a wait, so the link is found again before a draw uses up an approval. */
  stepAside(): void {
    this.link = undefined
  }

  cut(why: Refusal): void {
    this.cutBy = why
    this.exchange.cancellation.cancel()
    this.task?.cancel()
  }

  async forward(draw: Draw): Promise<Outcome> {
    const { exchange, errand } = this
    exchange.admitted(draw)
    const sending = draw.take(sizeOf(errand.params) + sizeOf(exchange.meta))
    if (sending !== true && !(await sending)) return this.failed(NOT_CALLED, draw)

    let reply = await this.send()
    // A request that provably never arrived, as when an HTTP server has forgotten its session, may go once more.
    if ('failure' in reply && reply.sent === 'no' && this.link?.isOpen === false) reply = await this.send()
    if ('failure' in reply) return this.failed(reply, draw)

    const receiving = exchange.count(sizeOf(bodyOf(reply)), draw)
    if (receiving !== true && !(await receiving)) {
      this.refuse(this.cutBy)
      return { sent: 'yes' }
    }
    // The reply to a subscription is shared by all who follow the resource, so nothing is added to it.
    if (errand.instead === undefined) errand.server.restarts.tell(exchange.grant.id, reply)
    if ('result' in reply && errand.instead === undefined) {
      this.task = this.link && this.tasks.adopt(exchange, errand.server.name, this.link, reply.result, draw)
      addStanding(reply.result, draw)
    }
    this.answer(reply)
    if (this.cutBy !== undefined) this.task?.cancel()
    const isError = 'error' in reply || reply.result.get('isError') === 'true'
    return this.task?.outcome ?? { sent: 'yes', result: isError ? 'error' : 'ok' }
  }

  private hold(upstream: Upstream | undefined): void {
    this.upstream?.release()
    this.upstream = upstream
    upstream?.hold()
  }

  private async connect(): Promise<Link | Failure> {
    const { view, client, cancellation } = this.exchange
    if (cancellation.cancelled) return NOT_CALLED
    const upstream = view.upstream(this.errand.server, client)
    if (!(upstream instanceof Upstream)) return upstream
    this.hold(upstream)
    const link = await upstream.link(client)
    if (link instanceof Link) this.link = link
    return link
  }

  /** The server may have crashed or fallen silent, or a reload have replaced it, while the request waited for its draw. */
  private send(): Failure | Promise<Reply | Failure> {
    const { link, upstream } = this
    const current = upstream?.server === this.exchange.view.configured(this.errand.server.name)
    const isReady = current && link?.isOpen && link === upstream?.ready(this.exchange.client)
    return isReady && !link.lacksTools ? this.sendOn(link) : this.sendWhenReady()
  }

  private async sendWhenReady(): Promise<Reply | Failure> {
    const { client, cancellation } = this.exchange
    const link = (await cancellation.until(this.connect())) ?? NOT_CALLED
    if (!(link instanceof Link)) return link
    if (link.lacksTools) await cancellation.until(link.catalogue.read('tools', client))
    return this.sendOn(link)
  }

  private sendOn(link: Link): Failure | Promise<Reply | Failure> {
    const { exchange } = this
    const { view, request, meta, cancellation } = exchange
    const { method } = request
    const { server, params, offered, instead } = this.errand
    if (cancellation.cancelled) return NOT_CALLED
    if (offered && view.only === undefined && !offered(link.greeting.capabilities)) {
      this.answer(errorReply(ERROR.methodNotFound, unavailable(server.name, `does not offer ${method}`)))
      return NOT_CALLED
    }
    if (exchange.contradicts(link.mirroredArguments(method, params))) {
      this.answer(errorReply(ERROR.headerMismatch, 'An Mcp-Param header differs from the body.'))
      return NOT_CALLED
    }
    if (link.life !== undefined) server.restarts.used(exchange.grant.id, link.life)
    return instead?.(link) ?? link.call({ method, params, meta, recipient: exchange, cancellation })
  }

  private failed(failure: Failure, draw: Draw): Outcome {
    const { sent, status } = failure
    if (!this.exchange.cancellation.cancelled) {
      const refusal = failureRefusal(this.errand.server.name, failure)
      this.refuse(refusal)
      return { sent, status, code: refusal.code, result: 'error' }
    }
    this.refuse(this.cutBy)
    // Cancelling is only a request. Where it matters whether the call ran, the ledger must say that nobody knows.
    return sent === 'maybe' && draw.ticket.operation.class === 'read' ? { sent: 'yes', result: 'cut' } : { sent }
  }

  private refuse(refusal: Refusal | undefined): void {
    if (refusal !== undefined) this.answer(this.exchange.view.word(this.exchange.request.method, refusal))
  }
}
