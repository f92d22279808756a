import { Cancellation } from '../../../async/cancellation.js'
import type { McpCall, MessageRecipient, Watcher } from '../call.js'
import type { McpClientInfo } from '../protocol/capabilities.js'
import { ERROR, errorReply, type JsonRpcReply, notificationText, replyText, requestText } from '../protocol/json-rpc.js'
import { META } from '../protocol/protocol.js'
import { fieldsOf, itemsOf, objectText, type RawJsonObject, stringOf, TooManyMembers } from '../protocol/raw-json.js'
import { type ActiveCall, CallAttribution } from './attribution.js'
import type { StateLifetime } from './restarts.js'
import type { Failure, ReplyOrFailure, Transport, TransportEvents } from './transport/transport.js'
import { CANCELLED, NOT_CALLED } from './transport/transport.js'

/**
 * Limits the input requests of one server that wait for a client, since each is kept in memory. It is a round guess.
 */
const MAX_OPEN_INPUT_REQUESTS = 256
const NO_RECIPIENT =
  'Metegate cannot tell which of its callers this request is for, so it asked none of them. The request names no ' +
  'call, and this server has served more than one grant or client. The operator can run the server over HTTP ' +
  '(`url`), use one that speaks MCP 2026-07-28, or give this agent a root grant and a server that is not `shared`.'

/** A request to a server. It has a `context` if it serves a client's call, and the gateway's own requests have none. */
export interface OutgoingRequest extends Partial<McpCall> {
  method: string
  /** The headers that mirror the body. Only a modern request has them. */
  headers?: Record<string, string>
  /** Is called when the server acknowledges a `subscriptions/listen`. */
  onAcknowledged?: () => void
}

/** What a `JsonRpcClient` needs from the instance that owns it. */
interface JsonRpcEvents {
  /** The server sent a notification that belongs to no call. */
  notified(method: string, params: RawJsonObject): void
  /** Finds the client that gets an input request which arrives while no call is in flight. */
  soleWatcher(): Promise<Watcher | undefined>
  /** Returns an error if these input requests may not be passed to this client. */
  checkInput(client: McpClientInfo, inputRequests: RawJsonObject): JsonRpcReply | undefined
  /** The server wrote something that is not a JSON-RPC message. */
  unreadable(text: string): void
  /** The gateway itself failed while it handled a message of the server. */
  fault(error: unknown): void
  /** A request was cancelled before its reply came. */
  cancelled(): void
}

interface PendingRequest {
  request: OutgoingRequest
  call: ActiveCall | undefined
  resolve(reply: ReplyOrFailure): void
}

/**
 * Speaks JSON-RPC with one server over one transport. It matches replies to requests, and delivers the server's own
 * requests and notifications. It assigns its own ids and progress tokens, so those of different callers never collide.
 *
 * It is open from its construction until `close`, which the transport also calls when the server goes away. Closing is
 * final: pending requests fail as possibly sent, and later ones as not sent. The owner then closes the transport.
 * While it is open, a request is pending until its reply comes, its response stream ends, or it is cancelled.
 */
export class JsonRpcClient {
  readonly transport: Transport
  readonly attribution = new CallAttribution()
  readonly lifetime: StateLifetime = { ended: undefined }
  /** The reason for closing, which completes the sentence "The server ...". It is unset while this is open. */
  closeReason: string | undefined
  /** Counts replies and progress notifications. Logs do not count, since a hung server may still write them. */
  signsOfLife = 0
  /** The pending requests by id. This is not a `Map`, for the reason given in `async/indexed-set.ts`. */
  private readonly pending: Record<string, PendingRequest> = Object.create(null)
  /** The server's requests that wait for a client's response, by the server's id. */
  private readonly openInputRequests = new Map<string, Cancellation>()
  private readonly closeListeners = new Set<(reason: string) => void>()
  private lastId = 0

  /** A server that is started only to be inspected needs no `events`. */
  constructor(
    openTransport: (events: TransportEvents) => Transport,
    private readonly events?: JsonRpcEvents,
  ) {
    this.transport = openTransport({
      message: (text, requestId) => this.receive(text, requestId),
      ended: (id, failure) => this.finish(id, failure),
      awaits: (id) => id in this.pending,
      closed: (reason) => this.close(reason),
    })
  }

  request(request: OutgoingRequest): Promise<ReplyOrFailure> {
    const { method, params = new Map<string, string>(), meta, headers, context, cancellation } = request
    return new Promise((resolve) => {
      if (cancellation?.cancelled) return resolve(NOT_CALLED)
      if (this.closeReason !== undefined) return resolve({ failure: this.closeReason, sent: 'no' })
      const id = String(++this.lastId)
      const taskId = method === 'tasks/result' ? stringOf(params.get('taskId')) : undefined
      this.pending[id] = { request, resolve, call: context && this.attribution.add(context, taskId) }
      if (cancellation !== undefined) cancellation.onCancel = () => this.cancel(id)
      const fullMeta = context?.wantsProgress ? new Map(meta).set('progressToken', id) : meta
      const fullParams = fullMeta?.size ? new Map(params).set('_meta', objectText(fullMeta)) : params
      this.transport.send({ id, headers, meta, text: requestText(id, method, fullParams) })
    })
  }

  async notify(method: string, params?: RawJsonObject): Promise<void> {
    if (this.closeReason === undefined) await this.transport.send({ text: notificationText(method, params) })
  }

  /** Returns a function that says whether any of the clients' calls that are in flight now is still pending. */
  trackCurrentCalls(): () => boolean {
    const ids = Object.keys(this.pending).filter((id) => this.pending[id]?.call !== undefined)
    return () => ids.some((id) => id in this.pending)
  }

  close(reason: string): void {
    if (this.closeReason !== undefined) return
    this.closeReason = reason
    this.lifetime.ended ??= reason
    for (const listener of this.closeListeners) listener(reason)
    for (const id of Object.keys(this.pending)) this.finish(id, { failure: reason, sent: 'maybe' })
    for (const cancellation of this.openInputRequests.values()) cancellation.cancel()
  }

  /** Calls the listener when this closes, or soon if it has closed already. Returns a function that removes it. */
  onClose(listener: (reason: string) => void): () => void {
    if (this.closeReason === undefined) this.closeListeners.add(listener)
    else queueMicrotask(listener.bind(undefined, this.closeReason))
    return () => this.closeListeners.delete(listener)
  }

  /**
   * Turns an exception that arose while `what` was handled into a failure. Only a `SyntaxError` is the server's fault.
   */
  failureFor(error: unknown, what: string, sent: Failure['sent']): Failure {
    if (error instanceof SyntaxError) return { failure: `sent ${what} that is not JSON`, sent }
    this.events?.fault(error)
    return { failure: `sent ${what} that the gateway failed on (its log has the cause)`, sent }
  }

  private finish(id: string, reply: ReplyOrFailure): void {
    const pending = this.pending[id]
    if (pending === undefined) return
    delete this.pending[id]
    if (pending.call) this.attribution.remove(pending.call, reply === CANCELLED)
    pending.resolve(reply)
  }

  private cancel(id: string): void {
    const request = this.pending[id]?.request
    if (request === undefined) return
    this.finish(id, CANCELLED)
    this.transport.abandon?.(id)
    const closingStreamCancels = this.transport.isHttp && request.headers !== undefined
    if (!closingStreamCancels) void this.notify('notifications/cancelled', new Map([['requestId', id]]))
    // A `subscriptions/listen` always ends by being cancelled, so that is no sign of a hung server.
    if (request.method !== 'subscriptions/listen') this.events?.cancelled()
  }

  /** Here and below, `requestId` names the request on whose HTTP response the message came, if there is one. */
  private receive(text: string, requestId: string | undefined): void {
    try {
      for (const message of text.startsWith('[') ? itemsOf(text) : [text]) this.dispatch(fieldsOf(message), requestId)
    } catch (error) {
      if (!(error instanceof SyntaxError)) throw error
      this.events?.unreadable(text)
    }
  }

  private dispatch(message: RawJsonObject, requestId: string | undefined): void {
    // Servers also log to standard output, and some of them log JSON that has an `id` or a `method`.
    if (!message.has('jsonrpc') && requestId === undefined) throw new SyntaxError('not a JSON-RPC message')
    const id = message.get('id')
    const method = stringOf(message.get('method'))
    if (method === undefined) {
      // An HTTP server that rejects a request before reading it has no id to reply under.
      const hasId = id !== undefined && id !== 'null'
      this.signsOfLife++
      this.finish(hasId ? (stringOf(id) ?? id) : (requestId ?? ''), readReply(message))
    } else if (id === undefined) {
      this.handleNotification(method, fieldsOf(message.get('params')), requestId)
    } else {
      void this.handleRequest(id, method, message.get('params') ?? '{}', requestId)
    }
  }

  private handleNotification(method: string, params: RawJsonObject, requestId: string | undefined): void {
    const isLog = method === 'notifications/message'
    if (method === 'notifications/progress') {
      this.signsOfLife++
      this.pending[params.get('progressToken') ?? '']?.request.context?.notify(method, params)
    } else if (method === 'notifications/subscriptions/acknowledged') {
      this.pending[fieldsOf(params.get('_meta')).get(META.subscription) ?? '']?.request.onAcknowledged?.()
    } else if (method === 'notifications/cancelled') {
      this.openInputRequests.get(params.get('requestId') ?? '')?.cancel()
    } else if (isLog && requestId !== undefined) {
      this.pending[requestId]?.request.context?.notify(method, params)
    } else if (isLog && this.attribution.hasCalls) {
      this.attribution.logRecipient(relatedTaskId(params))?.notify(method, params)
    } else {
      this.events?.notified(method, params)
    }
  }

  /** Handles a request from a legacy server. The gateway answers `ping` itself; anything else is an input request. */
  private async handleRequest(id: string, method: string, params: string, requestId?: string): Promise<void> {
    const cancellation = new Cancellation()
    let reply: JsonRpcReply = { result: new Map() }
    if (this.openInputRequests.size >= MAX_OPEN_INPUT_REQUESTS) {
      const message = `Metegate relays at most ${MAX_OPEN_INPUT_REQUESTS} open requests of a server.`
      reply = errorReply(ERROR.internal, message)
    } else if (method !== 'ping') {
      this.openInputRequests.set(id, cancellation)
      reply = await this.requestInput(method, params, requestId, cancellation).catch((error) => {
        if (error instanceof SyntaxError) return errorReply(ERROR.invalidParams, 'The request is not valid JSON.')
        this.events?.fault(error)
        return errorReply(ERROR.internal, 'The gateway failed on this request. Its log has the cause.')
      })
      this.openInputRequests.delete(id)
    }
    if (!cancellation.cancelled) await this.transport.send({ text: replyText(id, reply) })
  }

  /** Passes a legacy server's request to a client in the modern form, as a set of input requests with one member. */
  private async requestInput(
    method: string,
    params: string,
    requestId: string | undefined,
    cancellation: Cancellation,
  ): Promise<JsonRpcReply> {
    const recipient = await this.inputRecipient(relatedTaskId(fieldsOf(params)), requestId)
    if (recipient?.requestInput === undefined || cancellation.cancelled) return errorReply(ERROR.internal, NO_RECIPIENT)
    const inputRequests = new Map([['input', `{"method":${JSON.stringify(method)},"params":${params}}`]])
    const forbidden = this.events?.checkInput(recipient.client, inputRequests)
    const responses = forbidden ?? (await recipient.requestInput(inputRequests, cancellation))
    if ('error' in responses) return responses
    if (!responses.result.has('input')) return errorReply(ERROR.internal, 'The client gave no answer.')
    return { result: fieldsOf(responses.result.get('input')) }
  }

  private async inputRecipient(taskId?: string, requestId?: string): Promise<MessageRecipient | undefined> {
    if (requestId !== undefined) return this.pending[requestId]?.request.context
    if (this.attribution.hasCalls) return this.attribution.inputRecipient(taskId)
    const watcher = await this.events?.soleWatcher()
    if (watcher === undefined || !this.attribution.servedOnly(watcher.grant)) return undefined
    this.attribution.markServed(watcher.grant)
    return watcher
  }
}

/**
 * Reads a reply. A malformed error is repaired, since the call is over either way. Throws if this is no reply at all.
 */
function readReply(message: RawJsonObject): ReplyOrFailure {
  try {
    const text = message.get('error') ?? 'null'
    const error = fieldsOf(text)
    // Many HTTP APIs, this gateway among them, refuse with an `error` whose code is a word.
    const isJsonRpc = message.has('jsonrpc') || stringOf(error.get('code')) === undefined
    if (isJsonRpc && error.has('code') && error.has('message')) return { error }
    if (message.has('result')) return { result: fieldsOf(message.get('result')) }
    // A message that is not JSON-RPC is the body of an HTTP error, and the status describes that error better.
    if (text === 'null' || !message.has('jsonrpc')) throw new SyntaxError('not a JSON-RPC reply')
    return errorReply(Number(error.get('code')) || ERROR.internal, stringOf(error.get('message') ?? text) ?? text)
  } catch (error) {
    if (!(error instanceof TooManyMembers)) throw error
    return { failure: `sent ${error.message}`, sent: 'maybe' }
  }
}

function relatedTaskId(params: RawJsonObject): string | undefined {
  return stringOf(fieldsOf(fieldsOf(params.get('_meta')).get(META.relatedTask)).get('taskId'))
}
