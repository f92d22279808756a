import { randomInt, randomUUID } from 'node:crypto'
import type { Cancellation } from '../../../../async/cancellation.js'
import { IndexedSet } from '../../../../async/indexed-set.js'
import type { EndpointView } from '../../endpoint-view.js'
import type { McpClientInfo } from '../../protocol/capabilities.js'
import {
  ERROR,
  errorReply,
  type JsonRpcReply,
  notificationText,
  replyText,
  requestText,
} from '../../protocol/json-rpc.js'
import { fieldsOf, itemsOf, objectText, type RawJsonObject, stringOf } from '../../protocol/raw-json.js'
import { ClientRequest } from '../client-request.js'
import type { JsonRpcRequest } from '../message.js'
import { type NotificationStream, SubscribedUris } from '../notification-stream.js'
import type { ResponseWriter } from '../response-writer.js'

const FIRST_VERSION_WITH_LINKS = '2025-06-18'
const MODERN_ONLY_FIELDS = ['resultType', 'ttlMs', 'cacheScope']

/** What the gateway remembers of a legacy client between its requests. */
export class LegacySession {
  readonly subscribed = new SubscribedUris()
  readonly running = new IndexedSet<LegacyRequest>()
  /** The function that takes the client's response to each open input request, by the id that the gateway gave it. */
  readonly awaitedResponses = new Map<string, (reply: JsonRpcReply) => void>()
  logLevel: string | undefined
  stream: NotificationStream | undefined

  constructor(
    readonly client: McpClientInfo,
    /** The NAME of `/mcp/NAME`, if the session began there. */
    readonly serverName: string | undefined,
  ) {}

  /**
   * Sends each input request on `writer` as a JSON-RPC request, and waits for the responses while any of `streams` is
   * open.
   */
  async requestInput(
    inputRequests: RawJsonObject,
    cancellation: Cancellation,
    writer: ResponseWriter,
    streams = [writer],
  ): Promise<JsonRpcReply> {
    if (!writer.isOpen) return errorReply(ERROR.internal, 'The client has no stream open.')
    const ids: string[] = []
    const responses: RawJsonObject = new Map()
    let closeListeners: (() => void)[] = []
    const answered = new Promise<JsonRpcReply | undefined>((resolve) => {
      for (const [key, inputRequest] of inputRequests) {
        // The id is random, so that a response which a load balancer brings to another node matches no request there.
        const id = String(randomInt(1, 2 ** 31))
        ids.push(id)
        this.awaitedResponses.set(id, (reply) => {
          this.awaitedResponses.delete(id)
          if ('error' in reply) return resolve(reply)
          responses.set(key, objectText(reply.result))
          if (responses.size === inputRequests.size) resolve({ result: responses })
        })
        writer.send(inputRequestText(id, inputRequest))
      }
      if (inputRequests.size === 0) resolve({ result: responses })
      const giveUpIfAllClosed = (): unknown => streams.some(({ isOpen }) => isOpen) || resolve(undefined)
      closeListeners = streams.map((stream) => stream.onClose(giveUpIfAllClosed))
    })
    try {
      return (await cancellation.until(answered)) ?? errorReply(ERROR.internal, 'The client left without answering.')
    } finally {
      for (const remove of closeListeners) remove()
      for (const id of ids) {
        const wasOpen = this.awaitedResponses.delete(id)
        if (wasOpen) writer.send(notificationText('notifications/cancelled', new Map([['requestId', id]])))
      }
    }
  }

  end(): void {
    this.stream?.writer.end()
    for (const request of this.running.all()) request.cancel()
  }
}

/** A request in a legacy session. Input requests go to the client as events on the response stream. */
export class LegacyRequest extends ClientRequest {
  /** `IndexedSet` keeps this member's position here. */
  indexInSet = 0

  constructor(
    view: EndpointView,
    readonly session: LegacySession,
    message: JsonRpcRequest,
    writer: ResponseWriter,
  ) {
    super(view, session.client, message, writer)
    session.running.add(this)
    // The gateway does not let streams be resumed, so nobody could collect the result once the stream has closed.
    writer.onClose(() => session.running.delete(this) && this.cancel())
  }

  get callerKey(): object {
    return this.session
  }

  get logLevel(): string | undefined {
    return this.session.logLevel
  }

  finish(reply: JsonRpcReply): void {
    this.session.running.delete(this)
    if ('result' in reply) downgrade(reply.result, this.client.version)
    this.writer.reply(this.isAbandoned ? undefined : replyText(this.message.id, reply))
  }

  /** Over stdio an input request may belong to any call of the session, so it stays open while any of them does. */
  protected sendInputRequests(inputRequests: RawJsonObject, cancellation: Cancellation): Promise<JsonRpcReply> {
    const calls = this.session.running.all().filter(({ writer }) => writer.isOpen)
    const streams = calls.map((call) => call.writer)
    const { writer } = calls.includes(this) ? this : (calls[0] ?? this)
    return this.session.requestInput(inputRequests, cancellation, writer, streams)
  }
}

function inputRequestText(id: string, inputRequest: string): string {
  const fields = fieldsOf(inputRequest)
  const params = fieldsOf(fields.get('params'))
  // 2025-11-25 requires this id in a URL elicitation, and a modern server has none to give.
  if (params.has('url') && !params.has('elicitationId')) params.set('elicitationId', `"${randomUUID()}"`)
  return requestText(id, stringOf(fields.get('method')) ?? '', params)
}

/** Removes from a result whatever would make a client of an earlier revision reject it. */
function downgrade(result: RawJsonObject, version: string): void {
  for (const field of MODERN_ONLY_FIELDS) result.delete(field)
  // Before 2026-07-28, structured content had to be an object.
  if (!result.get('structuredContent')?.startsWith('{')) result.delete('structuredContent')
  const content = result.get('content')
  if (version >= FIRST_VERSION_WITH_LINKS || !content?.includes('"resource_link"')) return
  const asText = (item: string): string =>
    fieldsOf(item).get('type') === '"resource_link"' ? JSON.stringify({ type: 'text', text: item }) : item
  result.set('content', `[${itemsOf(content).map(asText).join(',')}]`)
}
