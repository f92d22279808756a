import type { Cancellation } from '../../async/cancellation.js'
import { isObstacle, type Obstacle } from '../../gate/check.js'
import type { Draw, Outcome } from '../../gate/draw.js'
import type { Forwarder, Precheck, PreparedRequest } from '../../gate/forwarder.js'
import type { Json } from '../../grants/json.js'
import type { Args, Class } from '../../grants/operation.js'
import { Refusal } from '../../grants/refusal.js'
import { logFault } from '../../store/faults.js'
import type { ClientRequest } from './downstream/client-request.js'
import { aboutServer, addRemainingBudget, failureRefusal } from './messages.js'
import type { Task, Tasks } from './methods/tasks.js'
import type { Capabilities } from './protocol/capabilities.js'
import { bodyOf, ERROR, errorReply, type JsonRpcReply } from './protocol/json-rpc.js'
import { type RawJsonObject, sizeOf } from './protocol/raw-json.js'
import { ServerInstance } from './upstream/instance.js'
import type { McpServer } from './upstream/server.js'
import { ServerSession } from './upstream/session.js'
import { type Failure, NOT_CALLED, type ReplyOrFailure } from './upstream/transport/transport.js'

/** A request that draws on the grant. The gate judges the first three members, and the server gets the params. */
export interface MeteredCall {
  target: string
  /** A call that cannot be classified has a refusal here, which `passGate` records. */
  class: Class | Refusal
  args: Json
  server: McpServer
  params: RawJsonObject
  /** Picks the capability that the server needs. `/mcp` offers every method, but some servers exit on one they lack. */
  neededCapability?(capabilities: Capabilities): unknown
  /** If present, this is called in place of sending the client's request. */
  subscribe?(session: ServerSession): Promise<ReplyOrFailure>
}

/**
 * Takes a call through the gate. Resolves as soon as the client can be answered, which for a task is before it settles.
 */
export function passGate(request: ClientRequest, call: MeteredCall, tasks: Tasks): Promise<JsonRpcReply> {
  const { view, message } = request
  const { target, class: callClass } = call
  if (callClass instanceof Refusal) return view.refuse(message.method, callClass, target)
  return new Promise((resolve, reject) => {
    new McpForwarder(request, call, tasks, resolve).run(callClass).catch((error) => {
      // The fault is logged here, because the rejection reaches nobody if the client already has its reply.
      logFault(view.services.log, error, 'a request failed')
      reject(error)
    })
  })
}

/**
 * The door's half of one metered request. `prepare` makes sure that the server is up, and `forward` sends the request
 * and answers the client. Preparing takes nothing that must be given back, so this is also its own `PreparedRequest`.
 */
class McpForwarder implements Forwarder, PreparedRequest {
  readonly cancellation: Cancellation<Refusal>
  /** The instance is held until the request ends, so that it is not stopped for being idle. */
  private instance: ServerInstance | undefined
  /** The session that `prepare` or `send` found last. */
  private session: ServerSession | undefined
  private task: Task | undefined
  /** This is kept apart from the cancellation's reason, since a task can be aborted after its client has left. */
  private abortedBy: Refusal | undefined

  /** `answerClient` resolves the promise of `passGate`, so only its first call counts. */
  constructor(
    private readonly request: ClientRequest,
    private readonly call: MeteredCall,
    private readonly tasks: Tasks,
    private readonly answerClient: (reply: JsonRpcReply) => void,
  ) {
    this.cancellation = request.cancellation
    this.setInstance(request.view.findInstance(call.server, request.client))
  }

  async run(callClass: Class): Promise<void> {
    const { view, message } = this.request
    const { target, args } = this.call
    const address = { kind: 'tools', name: target } as const
    const operation = { door: 'tools', class: callClass, method: message.method, address, target, args } as const
    try {
      const result = await view.services.gate.pass(view.caller, operation, this)
      if (result instanceof Refusal) this.answerWithRefusal(result)
      else if (this.cancellation.cancelled) this.answerClient(errorReply(ERROR.internal, 'Cancelled.'))
    } finally {
      this.request.countedAgainst = undefined
      this.setInstance(undefined)
    }
  }

  /** The gate never needs to call this, since the operation has its arguments from the start. */
  async readArgs(): Promise<Args> {
    return this.call.args
  }

  /**
   * Starts the server if it is not ready, unless the precheck says that the draw would fail anyway. A server that
   * cannot start therefore costs the grant nothing, and uses up no approval.
   */
  async prepare(precheck: Precheck): Promise<PreparedRequest | Obstacle> {
    const session = this.readySession() ?? (await precheck()) ?? (await this.connect())
    if (isObstacle(session)) return session
    if (!(session instanceof ServerSession)) return failureRefusal(this.call.server.name, session)
    this.session = session
    return this
  }

  release(): void {}

  abort(why: Refusal): void {
    this.abortedBy = why
    this.cancellation.cancel(why)
    this.task?.cancel()
  }

  async forward(draw: Draw): Promise<Outcome> {
    const { request, call } = this
    request.countedAgainst = draw
    request.writer.remaining = draw.remaining
    const maySend = draw.countBytes(sizeOf(call.params) + sizeOf(request.meta))
    // Awaiting a plain `true` would cost every call a turn of the microtask queue.
    if (maySend !== true && !(await maySend)) return this.answerWithFailure(NOT_CALLED, draw)

    let reply = await this.send()
    // A request that provably never arrived, as when an HTTP server has forgotten its session, may be sent once more.
    if ('failure' in reply && reply.sent === 'no' && !this.session?.isOpen) reply = await this.send()
    if ('failure' in reply) return this.answerWithFailure(reply, draw)

    const mayReply = request.countBytes(sizeOf(bodyOf(reply)), draw)
    if (mayReply !== true && !(await mayReply)) {
      this.answerWithRefusal(this.abortedBy)
      return { sent: 'yes' }
    }
    // The reply to a subscription is shared by all who follow the resource, so nothing is added to it.
    if (call.subscribe === undefined) call.server.restartNotices.addTo(reply, request.grant.id)
    if (call.subscribe === undefined && 'result' in reply) {
      this.task = this.session && this.tasks.register(request, call.server.name, this.session, reply.result, draw)
      addRemainingBudget(reply.result, draw, request.client)
    }
    this.answerClient(reply)
    if (this.abortedBy !== undefined) this.task?.cancel()
    const isError = 'error' in reply || reply.result.get('isError') === 'true'
    // A reply that announces a task does not end the call. The draw is settled when the task ends.
    return this.task?.outcome ?? { sent: 'yes', result: isError ? 'error' : 'ok' }
  }

  /** The session is found once more, since the server may have gone down while the request waited for its draw. */
  private async send(): Promise<ReplyOrFailure> {
    const { request, cancellation } = this
    const { view, client, message, meta } = request
    const session = this.readySession() ?? (await cancellation.until(this.connect())) ?? NOT_CALLED
    if (!(session instanceof ServerSession)) return session
    this.session = session
    // The tools' schemas say which arguments a modern HTTP server wants as headers.
    if (session.isModernHttp && !session.lists.peek('tools'))
      await cancellation.until(session.lists.read('tools', client))

    const { method } = message
    const { server, params, neededCapability, subscribe } = this.call
    if (cancellation.cancelled) return NOT_CALLED
    if (neededCapability && view.serverName === undefined && !neededCapability(session.serverInfo.capabilities)) {
      this.answerClient(errorReply(ERROR.methodNotFound, aboutServer(server.name, `does not offer ${method}`)))
      return NOT_CALLED
    }
    if (request.headersContradict?.(session.mirroredArguments(method, params))) {
      this.answerClient(errorReply(ERROR.headerMismatch, 'An Mcp-Param header differs from the body.'))
      return NOT_CALLED
    }
    if (!session.isModernHttp) server.restartNotices.recordUse(request.grant.id, session.rpc.lifetime)
    return await (subscribe?.(session) ?? session.call({ method, params, meta, context: request, cancellation }))
  }

  /** The session, unless the server has yet to start, has crashed, may have hung, or was replaced by a reload. */
  private readySession(): ServerSession | undefined {
    const { view, client } = this.request
    if (this.instance?.server !== view.configured(this.call.server.name)) return undefined
    return this.instance?.readySession(client)
  }

  /** Starts the server or connects to it, if need be. */
  private async connect(): Promise<ServerSession | Failure> {
    const { view, client } = this.request
    if (this.cancellation.cancelled) return NOT_CALLED
    const instance = view.obtainInstance(this.call.server, client)
    if (!(instance instanceof ServerInstance)) return instance
    this.setInstance(instance)
    return instance.session(client)
  }

  /** Holds this instance, and releases the one that was held before. */
  private setInstance(instance: ServerInstance | undefined): void {
    this.instance?.release()
    this.instance = instance
    instance?.hold()
  }

  private answerWithFailure(failure: Failure, draw: Draw): Outcome {
    const { sent, status } = failure
    if (!this.cancellation.cancelled) {
      const refusal = failureRefusal(this.call.server.name, failure)
      this.answerWithRefusal(refusal)
      return { sent, status, code: refusal.code, result: 'error' }
    }
    this.answerWithRefusal(this.abortedBy)
    // A server may ignore a cancellation. Unless the call is a read, the ledger must say that nobody knows whether it
    // ran.
    return sent === 'maybe' && draw.matched.operation.class === 'read' ? { sent: 'yes', result: 'cut' } : { sent }
  }

  /** This records nothing. The ledger has the refusal from the gate, or gets its code in the settle. */
  private answerWithRefusal(refusal: Refusal | undefined): void {
    if (refusal !== undefined) this.answerClient(this.request.view.refusalReply(this.request.message.method, refusal))
  }
}
