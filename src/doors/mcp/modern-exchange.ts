import { randomUUID } from 'node:crypto'
import type { Client } from './call.js'
import { Exchange, isAtLeast } from './exchange.js'
import type { Request } from './message.js'
import { subjectOf } from './message.js'
import { decodeHeader } from './mirrored-headers.js'
import type { Outlet } from './outlet.js'
import { Owned } from './owned.js'
import { ERROR, errorCode, errorReply, META, type Reply, replyText } from './protocol.js'
import { type Fields, fieldsOf, objectText, stringOf } from './raw-json.js'
import type { View } from './view.js'

const PARKED = { total: 10_000, perGrant: 64, ttl_ms: 10 * 60_000 }
const CAN_ASK = new Set(['tools/call', 'prompts/get', 'resources/read'])
const CACHEABLE = /\/list$|^resources\/read$|^server\/discover$/
const STATUS = new Map<number | undefined, number>([
  [ERROR.methodNotFound, 404],
  [ERROR.headerMismatch, 400],
  [ERROR.missingCapability, 400],
  [ERROR.unsupportedVersion, 400],
])
/** Codes that a modern server must not send. */
const RETIRED_CODES = new Map<number | undefined, number>([
  [ERROR.legacyResourceNotFound, ERROR.invalidParams],
  [ERROR.legacyUrlElicitation, ERROR.internal],
])

interface Question {
  inputRequests: Fields
  answer(reply: Reply): void
}

/**
 * A modern client answers a question by sending its request again. To the gate that is still one call, with one
 * draw and one approval: the exchange is parked in between, and the new request only brings it the answers.
 */
export class ModernExchange extends Exchange {
  readonly logLevel: string | undefined
  private readonly questions: Question[] = []
  private current: Request
  private parked = false
  /** A reply that came while the client was away. */
  private final: Reply | undefined

  constructor(
    view: View,
    client: Client,
    request: Request,
    outlet: Outlet,
    private readonly continuations: Continuations,
  ) {
    super(view, client, request, outlet)
    this.logLevel = stringOf(request.meta.get(META.logLevel))
    this.current = request
    this.cancelOnHangUp(outlet)
  }

  get party(): string {
    return this.view.grant
  }

  override contradicts(mirrored: () => [string, string][]): boolean {
    const headers = this.outlet.requestHeaders
    if (!Object.keys(headers).some((name) => name.startsWith('mcp-param-'))) return false
    return mirrored().some(([name, value]) => {
      const given = decodeHeader(String(headers[name] ?? value))
      return given !== value && !(/^-?\d+$/.test(value) && Number(given) === Number(value))
    })
  }

  ask(inputRequests: Fields): Promise<Reply> {
    if (!CAN_ASK.has(this.request.method) || this.cancelled) {
      return Promise.resolve(errorReply(ERROR.internal, 'The client cannot be asked anything now.'))
    }
    return new Promise((answer) => {
      this.questions.push({ inputRequests, answer })
      if (!this.parked) this.park(inputRequests)
    })
  }

  resume(request: Request, outlet: Outlet): void {
    this.parked = false
    this.current = request
    this.outlet = outlet
    this.progressToken = request.meta.get('progressToken')
    if (this.final) {
      this.finish(this.final)
      return
    }
    this.cancelOnHangUp(outlet)
    this.questions.shift()?.answer({ result: fieldsOf(request.params.get('inputResponses')) })
    const [next] = this.questions
    if (next) this.park(next.inputRequests)
  }

  finish(reply: Reply): void {
    this.onCancel = undefined
    if (this.parked) this.final = reply
    else sendModern(this.outlet, this.current, reply)
    this.dropQuestions()
  }

  protected hears(level: string | undefined): boolean {
    return this.logLevel !== undefined && isAtLeast(level, this.logLevel)
  }

  private park(inputRequests: Fields): void {
    this.parked = true
    const state = this.continuations.park(this)
    const result = new Map([
      ['resultType', '"input_required"'],
      ['requestState', `"${state}"`],
    ])
    if (inputRequests.size > 0) result.set('inputRequests', objectText(inputRequests))
    this.outlet.reply(replyText(this.current.id, { result }))
  }

  private dropQuestions(): void {
    for (const { answer } of this.questions.splice(0)) answer(errorReply(ERROR.internal, 'The call has ended.'))
  }

  private cancelOnHangUp(outlet: Outlet): void {
    outlet.onClose(() => {
      if (outlet === this.outlet && !this.parked) this.cancel()
    })
  }
}

/** Parked exchanges, by the `requestState` that the client must bring back. A server's own state never leaves. */
export class Continuations {
  private readonly parked = new Owned<{ exchange: ModernExchange; claimed: boolean }>(
    PARKED,
    ({ exchange, claimed }) => {
      if (!claimed) exchange.cancel()
    },
  )

  park(exchange: ModernExchange): string {
    const state = randomUUID()
    this.parked.set(exchange.view.grant, state, { exchange, claimed: false })
    return state
  }

  resume(view: View, request: Request, outlet: Outlet): void {
    const state = stringOf(request.params.get('requestState')) ?? ''
    const parked = this.parked.get(view.grant, state)
    if (parked === undefined) {
      const message = 'This requestState is unknown, used or expired. Send the request afresh, without it.'
      sendModern(outlet, request, errorReply(ERROR.invalidParams, message))
      return
    }
    const { exchange } = parked
    if (exchange.view.only !== view.only || subjectOf(exchange.request) !== subjectOf(request)) {
      const message = 'This requestState belongs to a request with another name or other arguments.'
      sendModern(outlet, request, errorReply(ERROR.invalidParams, message))
      return
    }
    parked.claimed = true
    this.parked.delete(view.grant, state)
    exchange.resume(request, outlet)
  }

  clear(): void {
    this.parked.clear()
  }
}

export function sendModern(outlet: Outlet, { id, method }: Pick<Request, 'id' | 'method'>, reply: Reply): void {
  const code = errorCode(reply)
  if ('error' in reply) {
    if (RETIRED_CODES.has(code)) reply.error.set('code', String(RETIRED_CODES.get(code)))
  } else {
    const { result } = reply
    if (!result.has('resultType')) result.set('resultType', '"complete"')
    // Whatever the server says, what one grant may see is no guide to what another may.
    if (CACHEABLE.test(method)) result.set('cacheScope', '"private"').set('ttlMs', result.get('ttlMs') ?? '0')
  }
  outlet.reply(replyText(id, reply), STATUS.get(code))
}
