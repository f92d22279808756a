import type { Cancellation } from '../../async/cancellation.js'
import { isObstacle, type Obstacle } from '../../gate/check.js'
import type { Draw, Outcome } from '../../gate/draw.js'
import type { Forwarder, Precheck, PreparedRequest } from '../../gate/forwarder.js'
import type { Json } from '../../grants/json.js'
import type { Args, Class } from '../../grants/operation.js'
import { Refusal } from '../../grants/refusal.js'
import { logFault } from '../../store/faults.js'
import type { ClientRequest } from './downstream/client-request.js'
import { addStanding, failureRefusal, unavailable } from './messages.js'
import type { Task, Tasks } from './methods/tasks.js'
import type { Capabilities } from './protocol/capabilities.js'
import { bodyOf, ERROR, errorReply, type JsonRpcReply } from './protocol/protocol.js'
import { type RawJsonObject, sizeOf } from './protocol/raw-json.js'
import { ServerInstance } from './upstream/instance.js'
import type { McpServer } from './upstream/server.js'
import { ServerSession } from './upstream/session.js'
import { type Failure, NOT_CALLED } from './upstream/transport/transport.js'

/** A request that draws on the grant: what the gate judges, and what its server is to get. */
export interface MeteredCall {
  target: string
  class: Class | Refusal
  args: Json
  server: McpServer
  params: RawJsonObject
  /** Whether a server offers this. `/mcp` offers what any might, and some exit on a method that they lack. */
  offered?(capabilities: Capabilities): unknown
  /** In place of passing the request on. */
  instead?(link: ServerSession): Promise<JsonRpcReply | Failure>
}

/** Resolves as soon as there is something to tell the client, which for a task is long before its passage ends. */
export function pass(exchange: ClientRequest, metered: MeteredCall, tasks: Tasks): Promise<JsonRpcReply> {
  const { scope, request } = exchange
  const { target, class: kind } = metered
  if (kind instanceof Refusal) return scope.refuse(request.method, kind, target)
  return new Promise((resolve, reject) => {
    new McpForwarder(exchange, metered, tasks, resolve).run(kind).catch((error) => {
      // Once the client has its answer, the rejection reaches nobody.
      logFault(scope.services.log, error, 'a request failed')
      reject(error)
    })
  })
}

/** Takes one metered MCP request through the gate, and finds the server that is to get it. */
class McpForwarder implements Forwarder {
  /** The server's instance is held until the request ends, so that it is not reaped meanwhile. */
  private upstream: ServerInstance | undefined

  constructor(
    private readonly exchange: ClientRequest,
    private readonly metered: MeteredCall,
    private readonly tasks: Tasks,
    readonly answer: (reply: JsonRpcReply) => void,
  ) {
    const { grant, client } = exchange
    this.hold(metered.server.pool.find(grant.root, client))
  }

  get cancellation(): Cancellation<Refusal> {
    return this.exchange.cancellation
  }

  async run(kind: Class): Promise<void> {
    const { scope, request, cancellation } = this.exchange
    const { target, args } = this.metered
    const address = { kind: 'tools', name: target } as const
    const operation = { door: 'tools', class: kind, method: request.method, address, target, args } as const
    try {
      const end = await scope.services.gate.pass(scope.caller, operation, this)
      if (end instanceof Refusal) this.refuse(end)
      else if (cancellation.cancelled) this.answer(errorReply(ERROR.internal, 'Cancelled.'))
    } finally {
      this.exchange.meter = undefined
      this.hold(undefined)
    }
  }

  async readArgs(): Promise<Args> {
    return this.metered.args
  }

  /** The server may go down while the request waits, so the link is found anew before a draw uses up an approval. */
  async prepare(precheck: Precheck): Promise<PreparedRequest | Obstacle> {
    const link = this.readyLink() ?? (await precheck()) ?? (await this.connect())
    if (link instanceof ServerSession) return new PreparedCall(this, this.exchange, this.metered, this.tasks, link)
    return isObstacle(link) ? link : failureRefusal(this.metered.server.name, link)
  }

  /** The link to the server, unless that has yet to start, has crashed or fallen silent, or was replaced by a reload. */
  readyLink(): ServerSession | undefined {
    const { scope, client } = this.exchange
    if (this.upstream?.server !== scope.configured(this.metered.server.name)) return undefined
    const link = this.upstream?.ready(client)
    return link?.isOpen ? link : undefined
  }

  /** Starts the server or connects to it, if need be. */
  async connect(): Promise<ServerSession | Failure> {
    const { scope, client, cancellation } = this.exchange
    if (cancellation.cancelled) return NOT_CALLED
    const upstream = scope.upstream(this.metered.server, client)
    if (!(upstream instanceof ServerInstance)) return upstream
    this.hold(upstream)
    return upstream.link(client)
  }

  refuse(refusal: Refusal | undefined): void {
    if (refusal !== undefined) this.answer(this.exchange.scope.refusalReply(this.exchange.request.method, refusal))
  }

  private hold(upstream: ServerInstance | undefined): void {
    this.upstream?.release()
    this.upstream = upstream
    upstream?.hold()
  }
}

/** Sends a drawn MCP request to its server, and the reply to the client. */
class PreparedCall implements PreparedRequest {
  private task: Task | undefined
  /** This is kept apart from the cancellation's reason, since a task can be aborted after its client has left. */
  private abortedBy: Refusal | undefined

  constructor(
    private readonly forwarder: McpForwarder,
    private readonly exchange: ClientRequest,
    private readonly metered: MeteredCall,
    private readonly tasks: Tasks,
    private link: ServerSession,
  ) {}

  /** There is nothing to give back: a link is shared, and the forwarder holds the server until the request ends. */
  release(): void {}

  abort(why: Refusal): void {
    this.abortedBy = why
    this.exchange.cancellation.cancel(why)
    this.task?.cancel()
  }

  async forward(draw: Draw): Promise<Outcome> {
    const { exchange, metered } = this
    exchange.admitted(draw)
    const sending = draw.countBytes(sizeOf(metered.params) + sizeOf(exchange.meta))
    if (sending !== true && !(await sending)) return this.failed(NOT_CALLED, draw)

    let reply = await this.send()
    // A request that provably never arrived, as when an HTTP server has forgotten its session, may go once more.
    if ('failure' in reply && reply.sent === 'no' && this.link.isOpen === false) reply = await this.send()
    if ('failure' in reply) return this.failed(reply, draw)

    const receiving = exchange.count(sizeOf(bodyOf(reply)), draw)
    if (receiving !== true && !(await receiving)) {
      this.forwarder.refuse(this.abortedBy)
      return { sent: 'yes' }
    }
    // The reply to a subscription is shared by all who follow the resource, so nothing is added to it.
    if (metered.instead === undefined) metered.server.restarts.tell(exchange.grant.id, reply)
    if ('result' in reply && metered.instead === undefined) {
      this.task = this.tasks.adopt(exchange, metered.server.name, this.link, reply.result, draw)
      addStanding(reply.result, draw)
    }
    this.forwarder.answer(reply)
    if (this.abortedBy !== undefined) this.task?.cancel()
    const isError = 'error' in reply || reply.result.get('isError') === 'true'
    return this.task?.outcome ?? { sent: 'yes', result: isError ? 'error' : 'ok' }
  }

  /** The link is found again, since the server may have gone while the request waited for its draw. */
  private async send(): Promise<JsonRpcReply | Failure> {
    const { exchange } = this
    const { scope, client, request, meta, cancellation } = exchange
    const link = this.forwarder.readyLink() ?? (await cancellation.until(this.forwarder.connect())) ?? NOT_CALLED
    if (!(link instanceof ServerSession)) return link
    this.link = link
    if (link.lacksTools) await cancellation.until(link.lists.read('tools', client))

    const { method } = request
    const { server, params, offered, instead } = this.metered
    if (cancellation.cancelled) return NOT_CALLED
    if (offered && scope.serverName === undefined && !offered(link.serverInfo.capabilities)) {
      this.forwarder.answer(errorReply(ERROR.methodNotFound, unavailable(server.name, `does not offer ${method}`)))
      return NOT_CALLED
    }
    if (exchange.contradicts(link.mirroredArguments(method, params))) {
      this.forwarder.answer(errorReply(ERROR.headerMismatch, 'An Mcp-Param header differs from the body.'))
      return NOT_CALLED
    }
    if (link.life !== undefined) server.restarts.used(exchange.grant.id, link.life)
    return await (instead?.(link) ?? link.call({ method, params, meta, recipient: exchange, cancellation }))
  }

  private failed(failure: Failure, draw: Draw): Outcome {
    const { sent, status } = failure
    if (!this.exchange.cancellation.cancelled) {
      const refusal = failureRefusal(this.metered.server.name, failure)
      this.forwarder.refuse(refusal)
      return { sent, status, code: refusal.code, result: 'error' }
    }
    this.forwarder.refuse(this.abortedBy)
    // Cancelling is only a request. Where it matters whether the call ran, the ledger must say that nobody knows.
    return sent === 'maybe' && draw.matched.operation.class === 'read' ? { sent: 'yes', result: 'cut' } : { sent }
  }
}
