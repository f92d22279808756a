import { Cancellation } from '../../../async/cancellation.js'
import type { CallContext, McpClientInfo, Watcher } from '../call.js'
import {
  ERROR,
  errorReply,
  type JsonRpcReply,
  META,
  notificationText,
  replyText,
  requestText,
} from '../protocol/protocol.js'
import { fieldsOf, itemsOf, objectText, type RawJsonObject, stringOf, TooManyMembers } from '../protocol/raw-json.js'
import { type ActiveCall, CallAttribution } from './attribution.js'
import type { Life } from './restarts.js'
import {
  CANCELLED,
  type Failure,
  NOT_CALLED,
  type Outgoing,
  type Transport,
  type TransportEvents,
} from './transport/transport.js'

const MAX_OPEN_QUESTIONS = 256
const NOBODY_TO_ASK =
  'Metegate cannot tell which of its callers this request is for, so it asked none of them. The request names no ' +
  'call, and this server has served more than one grant or client. The operator can run the server over HTTP ' +
  '(`url`), use one that speaks MCP 2026-07-28, or give this agent a root grant and a server that is not `shared`.'

export interface OutgoingRequest {
  method: string
  params: RawJsonObject
  meta: RawJsonObject
  /** Present on a modern request. */
  headers?: Outgoing['headers']
  recipient?: CallContext
  cancellation?: Cancellation
  /** Called when the server acknowledges a `subscriptions/listen`. */
  acknowledged?: () => void
}

interface JsonRpcEvents {
  /** A notification that belongs to no call. */
  notified(method: string, params: RawJsonObject): void
  /** Whom to ask when the server has a question and no call is in flight. */
  bystander(): Promise<Watcher | undefined>
  /** An error if these questions may not be put to this client. */
  forbidden(client: McpClientInfo, questions: RawJsonObject): JsonRpcReply | undefined
  unreadable(text: string): void
  /** The gateway itself failed while it handled a message of the server. */
  fault(error: unknown): void
  /** A request was given up before its reply came. */
  cancelled(): void
  closed(reason: string): void
}

/** For a server that is started only to be looked at. */
export const UNATTENDED: JsonRpcEvents = {
  notified: () => undefined,
  bystander: async () => undefined,
  forbidden: () => undefined,
  unreadable: () => undefined,
  fault: () => undefined,
  cancelled: () => undefined,
  closed: () => undefined,
}

interface PendingRequest {
  request: OutgoingRequest
  seat: ActiveCall | undefined
  resolve(reply: JsonRpcReply | Failure): void
}

/** JSON-RPC with one server. Ids and progress tokens are our own, so those of different callers never meet. */
export class JsonRpcClient {
  readonly attribution = new CallAttribution()
  readonly life: Life = { ended: undefined }
  /** Counts replies and reports of progress. Logs do not count, since a hung server may still write them. */
  signsOfLife = 0
  private readonly transport: Transport
  /** By id. Not a `Map`, for the reason that there is a `Roster`. */
  private readonly pending: Record<string, PendingRequest> = Object.create(null)
  private readonly questions = new Map<string, Cancellation>()
  private readonly closeListeners = new Set<() => void>()
  private lastId = 0
  private whyClosed: string | undefined

  constructor(
    open: (events: TransportEvents) => Transport,
    private readonly events: JsonRpcEvents,
  ) {
    this.transport = open({
      message: (text, during) => this.receive(text, during),
      ended: (id, failure) => this.finish(id, failure),
      awaits: (id) => id in this.pending,
      closed: (reason) => this.close(reason),
    })
  }

  /** Why it closed, once it has. */
  get closed(): string | undefined {
    return this.whyClosed
  }

  get overHttp(): boolean {
    return this.transport.isHttp
  }

  get isPaused(): boolean {
    return this.transport.isPaused === true
  }

  request(request: OutgoingRequest): Promise<JsonRpcReply | Failure> {
    const { method, params, meta, headers, recipient, cancellation } = request
    return new Promise((resolve) => {
      if (cancellation?.cancelled) return resolve(NOT_CALLED)
      if (this.whyClosed !== undefined) return resolve({ failure: this.whyClosed, sent: 'no' })
      const id = String(++this.lastId)
      const task = method === 'tasks/result' ? stringOf(params.get('taskId')) : undefined
      this.pending[id] = {
        request,
        resolve,
        seat: recipient && this.attribution.join(recipient, task),
      }
      if (cancellation !== undefined) cancellation.onCancel = () => this.cancel(id)
      const fullMeta = recipient?.wantsProgress ? new Map(meta).set('progressToken', id) : meta
      const full = fullMeta.size === 0 ? params : new Map(params).set('_meta', objectText(fullMeta))
      this.transport.send({ id, headers, meta, text: requestText(id, method, objectText(full)) })
    })
  }

  /** Gives a function that says whether any of the calls that are in flight now is still awaited. */
  watchCalls(): () => boolean {
    const ids = Object.keys(this.pending).filter((id) => this.pending[id]?.seat !== undefined)
    return () => ids.some((id) => id in this.pending)
  }

  async notify(method: string, params?: string): Promise<void> {
    if (this.whyClosed === undefined) await this.transport.send({ text: notificationText(method, params) })
  }

  /** Completes a legacy handshake. */
  async established(version: string): Promise<void> {
    if (this.whyClosed === undefined) this.transport.established?.(version)
    await this.notify('notifications/initialized')
  }

  close(reason: string): void {
    if (this.whyClosed !== undefined) return
    this.whyClosed = reason
    this.life.ended ??= reason
    this.events.closed(reason)
    for (const id of Object.keys(this.pending)) this.finish(id, { failure: reason, sent: 'maybe' })
    for (const question of this.questions.values()) question.cancel()
    for (const closed of this.closeListeners) closed()
  }

  onClose(closed: () => void): () => void {
    if (this.whyClosed === undefined) this.closeListeners.add(closed)
    else queueMicrotask(closed)
    return () => this.closeListeners.delete(closed)
  }

  /** Resolves once the process or the session behind a closed peer is gone. */
  release(): Promise<void> {
    return this.transport.close()
  }

  private finish(id: string, reply: JsonRpcReply | Failure): void {
    const pending = this.pending[id]
    if (pending === undefined) return
    delete this.pending[id]
    if (pending.seat) this.attribution.leave(pending.seat)
    pending.resolve(reply)
  }

  private cancel(id: string): void {
    const pending = this.pending[id]
    if (pending === undefined) return
    delete this.pending[id]
    if (pending.seat) this.attribution.cancel(pending.seat)
    this.transport.abandon?.(id)
    const told = this.overHttp && pending.request.headers !== undefined
    if (!told) void this.notify('notifications/cancelled', `{"requestId":${id}}`)
    // Cancelling is how a `subscriptions/listen` always ends.
    if (pending.request.method !== 'subscriptions/listen') this.events.cancelled()
    pending.resolve(CANCELLED)
  }

  /** The failure for an exception that arose while `what` was handled. Only a `SyntaxError` is the server's doing. */
  failureFor(error: unknown, what: string, sent: Failure['sent']): Failure {
    if (error instanceof SyntaxError) return { failure: `sent ${what} that is not JSON`, sent }
    this.events.fault(error)
    return { failure: `sent ${what} that the gateway failed on (its log has the cause)`, sent }
  }

  private receive(text: string, during: string | undefined): void {
    try {
      for (const message of text.startsWith('[') ? itemsOf(text) : [text]) this.dispatch(fieldsOf(message), during)
    } catch (error) {
      if (!(error instanceof SyntaxError)) throw error
      this.events.unreadable(text)
    }
  }

  private dispatch(message: RawJsonObject, during: string | undefined): void {
    // Servers log to standard output too, some of them in JSON with an `id` or a `method`.
    if (!message.has('jsonrpc') && during === undefined) throw new SyntaxError('not a JSON-RPC message')
    const id = message.get('id')
    const method = stringOf(message.get('method'))
    if (method === undefined) {
      // An HTTP server that rejects a request before reading it has no id to answer under.
      this.replied(id === undefined || id === 'null' ? (during ?? '') : (stringOf(id) ?? id), message)
    } else if (id === undefined) {
      this.notified(method, fieldsOf(message.get('params')), during)
    } else {
      void this.answer(id, method, message.get('params') ?? '{}', during)
    }
  }

  private replied(id: string, message: RawJsonObject): void {
    this.signsOfLife++
    try {
      this.finish(id, replyIn(message))
    } catch (error) {
      if (!(error instanceof TooManyMembers)) throw error
      this.finish(id, { failure: `sent ${error.message}`, sent: 'maybe' })
    }
  }

  private notified(method: string, params: RawJsonObject, during: string | undefined): void {
    if (method === 'notifications/progress') {
      this.signsOfLife++
      this.pending[params.get('progressToken') ?? '']?.request.recipient?.notify(method, params)
    } else if (method === 'notifications/subscriptions/acknowledged') {
      this.pending[fieldsOf(params.get('_meta')).get(META.subscription) ?? '']?.request.acknowledged?.()
    } else if (method === 'notifications/cancelled') {
      this.questions.get(params.get('requestId') ?? '')?.cancel()
    } else if (method !== 'notifications/message') {
      this.events.notified(method, params)
    } else if (during === undefined && this.attribution.isEmpty) {
      this.events.notified(method, params)
    } else if (during === undefined) {
      this.attribution.listener(relatedTask(params))?.notify(method, params)
    } else {
      this.pending[during]?.request.recipient?.notify(method, params)
    }
  }

  /** A legacy server asks the client something. */
  private async answer(id: string, method: string, params: string, during: string | undefined): Promise<void> {
    const withdrawn = new Cancellation()
    let reply: JsonRpcReply = { result: new Map() }
    if (this.questions.size >= MAX_OPEN_QUESTIONS) {
      reply = errorReply(ERROR.internal, `Metegate relays at most ${MAX_OPEN_QUESTIONS} open requests of a server.`)
    } else if (method !== 'ping') {
      this.questions.set(id, withdrawn)
      reply = await this.put(method, params, during, withdrawn).catch((error) => {
        if (error instanceof SyntaxError) return errorReply(ERROR.invalidParams, 'The request is not valid JSON.')
        this.events.fault(error)
        return errorReply(ERROR.internal, 'The gateway failed on this request. Its log has the cause.')
      })
      this.questions.delete(id)
    }
    if (!withdrawn.cancelled) await this.transport.send({ text: replyText(id, reply) })
  }

  private async put(
    method: string,
    params: string,
    during: string | undefined,
    withdrawn: Cancellation,
  ): Promise<JsonRpcReply> {
    const asked = await this.addressee(relatedTask(fieldsOf(params)), during)
    if (asked?.ask === undefined || withdrawn.cancelled) return errorReply(ERROR.internal, NOBODY_TO_ASK)
    const questions = new Map([['input', `{"method":${JSON.stringify(method)},"params":${params}}`]])
    const answers = this.events.forbidden(asked.client, questions) ?? (await asked.ask(questions, withdrawn))
    if ('error' in answers) return answers
    const answer = answers.result.get('input')
    return answer === undefined
      ? errorReply(ERROR.internal, 'The client gave no answer.')
      : { result: fieldsOf(answer) }
  }

  private async addressee(
    task: string | undefined,
    during: string | undefined,
  ): Promise<CallContext | Watcher | undefined> {
    if (during !== undefined) return this.pending[during]?.request.recipient
    if (!this.attribution.isEmpty) return this.attribution.addressee(task)
    const bystander = await this.events.bystander()
    if (bystander === undefined || !this.attribution.mayHear(bystander.grant)) return undefined
    this.attribution.served(bystander.grant)
    return bystander
  }
}

/** An error that is not well formed is made so: the call is over all the same. */
function replyIn(message: RawJsonObject): JsonRpcReply {
  const text = message.get('error') ?? 'null'
  const error = fieldsOf(text)
  // Many HTTP APIs, this gateway among them, refuse with an `error` whose code is a word.
  const isJsonRpc = message.has('jsonrpc') || stringOf(error.get('code')) === undefined
  if (isJsonRpc && error.has('code') && error.has('message')) return { error }
  if (message.has('result')) return { result: fieldsOf(message.get('result')) }
  // What is not JSON-RPC is the body of an HTTP error, whose status says more.
  if (text === 'null' || !message.has('jsonrpc')) throw new SyntaxError('not a JSON-RPC reply')
  return errorReply(Number(error.get('code')) || ERROR.internal, stringOf(error.get('message') ?? text) ?? text)
}

function relatedTask(params: RawJsonObject): string | undefined {
  return stringOf(fieldsOf(fieldsOf(params.get('_meta')).get(META.relatedTask)).get('taskId'))
}
