import { randomInt, randomUUID } from 'node:crypto'
import { Turnover } from '../../gate/roster.js'
import type { Client, Recipient } from './call.js'
import { Exchange, isAtLeast } from './exchange.js'
import { type Feed, Followed } from './feed.js'
import type { Request } from './message.js'
import type { Outlet } from './outlet.js'
import { ERROR, errorReply, notificationText, type Reply, replyText, requestText } from './protocol.js'
import { type Fields, fieldsOf, itemsOf, objectText, stringOf } from './raw-json.js'
import type { View } from './view.js'

const FIRST_WITH_LINKS = '2025-06-18'
const MODERN_ONLY_FIELDS = ['resultType', 'ttlMs', 'cacheScope']

/** What the gateway remembers of a legacy client between its requests. */
export class Session implements Recipient {
  readonly wantsProgress = false
  readonly followed = new Followed()
  /** By request id. */
  readonly running = new Turnover<string, LegacyExchange>()
  logLevel: string | undefined
  stream: { outlet: Outlet; feed: Feed } | undefined
  private readonly asked = new Map<string, (reply: Reply) => void>()

  constructor(
    readonly client: Client,
    /** Its id. */
    readonly party: string,
    /** The server of `/mcp/NAME`, if the session began there. */
    readonly endpoint: string | undefined,
  ) {}

  hears(level: string | undefined): boolean {
    return this.logLevel === undefined || isAtLeast(level, this.logLevel)
  }

  notify(method: string, params: Fields): void {
    if (method === 'notifications/message' && !this.hears(stringOf(params.get('level')))) return
    this.stream?.outlet.send(notificationText(method, objectText(params)))
  }

  /** Sends each question as a request of its own, and gathers the answers. */
  async ask(questions: Fields, withdrawn?: AbortSignal, outlet = this.stream?.outlet): Promise<Reply> {
    if (!outlet?.isOpen) return errorReply(ERROR.internal, 'The client has no stream open.')
    const asked = [...questions].map(([key, question]) => ({ key, reply: this.askOne(question, outlet, withdrawn) }))
    const answers: Fields = new Map()
    for (const { key, reply } of asked) {
      const answer = await reply
      if ('error' in answer) return answer
      answers.set(key, objectText(answer.result))
    }
    return { result: answers }
  }

  answered(id: string, reply: Reply): void {
    this.asked.get(id)?.(reply)
    this.asked.delete(id)
  }

  end(): void {
    this.stream?.outlet.end()
    for (const exchange of this.running.values()) exchange.cancel()
  }

  private askOne(question: string, outlet: Outlet, withdrawn: AbortSignal | undefined): Promise<Reply> {
    // Not counted up: an answer that a balancer brings to another node must fit no question there.
    const id = String(randomInt(1, 2 ** 31))
    const fields = fieldsOf(question)
    const params = fieldsOf(fields.get('params'))
    // 2025-11-25 requires this id, and a modern server has none to give.
    if (params.has('url') && !params.has('elicitationId')) params.set('elicitationId', `"${randomUUID()}"`)
    outlet.send(requestText(id, stringOf(fields.get('method')) ?? '', objectText(params)))

    const giveUp = (): void => {
      if (this.asked.has(id)) outlet.send(notificationText('notifications/cancelled', `{"requestId":${id}}`))
      this.answered(id, errorReply(ERROR.internal, 'The client left without answering.'))
    }
    const answer = new Promise<Reply>((resolve) => this.asked.set(id, resolve))
    withdrawn?.addEventListener('abort', giveUp)
    return answer.finally(outlet.onClose(giveUp))
  }
}

export class LegacyExchange extends Exchange {
  constructor(
    view: View,
    readonly session: Session,
    request: Request,
    outlet: Outlet,
  ) {
    super(view, session.client, request, outlet)
    session.running.set(request.id, this)
    // Streams cannot be resumed here, so nobody is left to take the result of a call whose stream has closed.
    outlet.onClose(() => this.cancel())
  }

  get party(): string {
    return this.session.party
  }

  get logLevel(): string | undefined {
    return this.session.logLevel
  }

  ask(questions: Fields, withdrawn?: AbortSignal): Promise<Reply> {
    return this.session.ask(questions, withdrawn, this.outlet)
  }

  finish(reply: Reply): void {
    const { id } = this.request
    this.onCancel = undefined
    if (this.session.running.get(id) === this) this.session.running.delete(id)
    if ('result' in reply) downgrade(reply.result, this.client.version)
    this.outlet.reply(this.cancelled ? undefined : replyText(id, reply))
  }

  protected hears(level: string | undefined): boolean {
    return this.session.hears(level)
  }
}

/** Takes out of a result what would make a client of an earlier revision reject it. */
function downgrade(result: Fields, version: string): void {
  for (const field of MODERN_ONLY_FIELDS) result.delete(field)
  // Only since 2026-07-28 may it be something other than an object.
  if (!result.get('structuredContent')?.startsWith('{')) result.delete('structuredContent')
  const content = result.get('content')
  if (version >= FIRST_WITH_LINKS || !content?.includes('"resource_link"')) return
  const asText = (item: string): string =>
    fieldsOf(item).get('type') === '"resource_link"' ? JSON.stringify({ type: 'text', text: item }) : item
  result.set('content', `[${itemsOf(content).map(asText).join(',')}]`)
}
