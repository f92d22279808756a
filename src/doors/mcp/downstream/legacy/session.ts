import { randomInt, randomUUID } from 'node:crypto'
import type { Cancellation } from '../../../../async/cancellation.js'
import { IndexedSet } from '../../../../async/indexed-set.js'
import type { McpClientInfo } from '../../call.js'
import {
  ERROR,
  errorReply,
  isAtLeast,
  type JsonRpcReply,
  notificationText,
  replyText,
  requestText,
} from '../../protocol/protocol.js'
import { fieldsOf, itemsOf, objectText, type RawJsonObject, stringOf } from '../../protocol/raw-json.js'
import type { EndpointScope } from '../../scope.js'
import { ClientRequest } from '../client-request.js'
import type { JsonRpcRequest } from '../message.js'
import { Followed, type NotificationStream } from '../notification-stream.js'
import type { ResponseWriter } from '../response-writer.js'

const FIRST_WITH_LINKS = '2025-06-18'
const MODERN_ONLY_FIELDS = ['resultType', 'ttlMs', 'cacheScope']

/** What the gateway remembers of a legacy client between its requests. */
export class LegacySession {
  readonly followed = new Followed()
  readonly running = new IndexedSet<LegacyRequest>()
  logLevel: string | undefined
  /** Its one stream for what belongs to no request. */
  feed: NotificationStream | undefined
  /** Who waits for the answer to each open question, by its id. */
  readonly asked = new Map<string, (reply: JsonRpcReply) => void>()

  constructor(
    readonly client: McpClientInfo,
    /** The server of `/mcp/NAME`, if the session began there. */
    readonly endpoint: string | undefined,
  ) {}

  hears(level: string | undefined): boolean {
    return this.logLevel === undefined || isAtLeast(level, this.logLevel)
  }

  /** Sends each question as a request of its own, and gathers the answers for as long as one of `streams` is open. */
  async ask(
    questions: RawJsonObject,
    withdrawn: Cancellation,
    writer: ResponseWriter,
    streams = [writer],
  ): Promise<JsonRpcReply> {
    if (!writer.isOpen) return errorReply(ERROR.internal, 'The client has no stream open.')
    const open = new Set<string>()
    const answers: RawJsonObject = new Map()
    let unwatch: (() => void)[] = []
    const answered = new Promise<JsonRpcReply | undefined>((resolve) => {
      for (const [key, question] of questions) {
        // Not counted up: an answer that a balancer brings to another node must fit no question there.
        const id = String(randomInt(1, 2 ** 31))
        open.add(id)
        this.asked.set(id, (reply) => {
          this.asked.delete(id)
          if ('error' in reply) resolve(reply)
          else if (answers.set(key, objectText(reply.result)).size === questions.size) resolve({ result: answers })
        })
        writer.send(questionText(id, question))
      }
      if (questions.size === 0) resolve({ result: answers })
      unwatch = streams.map((stream) =>
        stream.onClose(() => streams.some(({ isOpen }) => isOpen) || resolve(undefined)),
      )
    })
    try {
      return (await withdrawn.until(answered)) ?? errorReply(ERROR.internal, 'The client left without answering.')
    } finally {
      for (const stop of unwatch) stop()
      for (const id of open) {
        if (this.asked.delete(id)) writer.send(notificationText('notifications/cancelled', `{"requestId":${id}}`))
      }
    }
  }

  end(): void {
    this.feed?.writer.end()
    for (const exchange of this.running.all()) exchange.cancel()
  }
}

export class LegacyRequest extends ClientRequest {
  place = 0

  constructor(
    scope: EndpointScope,
    readonly party: LegacySession,
    request: JsonRpcRequest,
    writer: ResponseWriter,
  ) {
    super(scope, party.client, request, writer)
    party.running.add(this)
    // Streams cannot be resumed here, so nobody is left to take the result of a call whose stream has closed.
    writer.onClose(() => party.running.delete(this) && this.cancel())
  }

  get logLevel(): string | undefined {
    return this.party.logLevel
  }

  finish(reply: JsonRpcReply): void {
    this.party.running.delete(this)
    if ('result' in reply) downgrade(reply.result, this.client.version)
    this.writer.reply(this.gone ? undefined : replyText(this.request.id, reply))
  }

  /** Over stdio a question may be that of any call of the session, and so outlast the stream that it went on. */
  protected put(questions: RawJsonObject, withdrawn: Cancellation): Promise<JsonRpcReply> {
    const calls = this.party.running.all().filter(({ writer }) => writer.isOpen)
    const { writer } = calls.includes(this) ? this : (calls[0] ?? this)
    return this.party.ask(
      questions,
      withdrawn,
      writer,
      calls.map((call) => call.writer),
    )
  }

  protected hears(level: string | undefined): boolean {
    return this.party.hears(level)
  }
}

function questionText(id: string, question: string): string {
  const fields = fieldsOf(question)
  const params = fieldsOf(fields.get('params'))
  // 2025-11-25 requires this id, and a modern server has none to give.
  if (params.has('url') && !params.has('elicitationId')) params.set('elicitationId', `"${randomUUID()}"`)
  return requestText(id, stringOf(fields.get('method')) ?? '', objectText(params))
}

/** Takes out of a result what would make a client of an earlier revision reject it. */
function downgrade(result: RawJsonObject, version: string): void {
  for (const field of MODERN_ONLY_FIELDS) result.delete(field)
  // Only since 2026-07-28 may it be something other than an object.
  if (!result.get('structuredContent')?.startsWith('{')) result.delete('structuredContent')
  const content = result.get('content')
  if (version >= FIRST_WITH_LINKS || !content?.includes('"resource_link"')) return
  const asText = (item: string): string =>
    fieldsOf(item).get('type') === '"resource_link"' ? JSON.stringify({ type: 'text', text: item }) : item
  result.set('content', `[${itemsOf(content).map(asText).join(',')}]`)
}
