import { randomUUID } from 'node:crypto'
import type { Cancellation } from '../../../../async/cancellation.js'
import { canonicalJson, JsonObject } from '../../../../grants/json.js'
import { headerIn } from '../../../../http/headers.js'
import { SMALL_BYTES, type Undelivered } from '../../../../http/reply-memory.js'
import type { McpClientInfo } from '../../call.js'
import { PerGrantCache } from '../../per-grant-cache.js'
import { decodeHeader } from '../../protocol/mirrored-headers.js'
import {
  bodyOf,
  ERROR,
  errorCode,
  errorReply,
  isAtLeast,
  type JsonRpcReply,
  META,
  replyText,
} from '../../protocol/protocol.js'
import { fieldsOf, objectText, type RawJsonObject, sizeOf, stringOf } from '../../protocol/raw-json.js'
import type { EndpointScope } from '../../scope.js'
import { ClientRequest } from '../client-request.js'
import type { JsonRpcRequest } from '../message.js'
import type { ResponseWriter } from '../response-writer.js'

const PARKED = { total: 10_000, perGrant: 64, ttlMs: 10 * 60_000 }
const UNCOLLECTED = 'The call was carried out, but its result was dropped: other replies needed its memory.'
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

interface PendingInput {
  inputRequests: RawJsonObject
  answer(reply: JsonRpcReply): void
}

/**
 * A modern client answers a question by sending its request again. To the gate that is still one call, with one
 * draw and one approval: the exchange is parked in between, and the new request only brings it the answers.
 */
export class ModernRequest extends ClientRequest {
  /** A client takes a question to be about the call that brings it, so each call is a caller of its own. */
  readonly party = this
  readonly logLevel: string | undefined
  private readonly questions: PendingInput[] = []
  private current: JsonRpcRequest
  private parked = false
  /** A reply that came while the client was away. */
  private final: JsonRpcReply | undefined
  private undelivered: Undelivered | undefined

  constructor(
    scope: EndpointScope,
    client: McpClientInfo,
    request: JsonRpcRequest,
    writer: ResponseWriter,
    private readonly continuations: Continuations,
  ) {
    super(scope, client, request, writer)
    this.logLevel = stringOf(request.meta.get(META.logLevel))
    this.current = request
    this.cancelOnHangUp(writer)
  }

  override contradicts(mirrored: [string, string][]): boolean {
    const headers = this.writer.requestHeaders
    return mirrored.some(([name, value]) => {
      const header = headerIn(headers, name)
      if (header === undefined) return false
      const given = decodeHeader(header)
      return given !== value && !(/^-?\d+$/.test(value) && Number(given) === Number(value))
    })
  }

  resume(request: JsonRpcRequest, writer: ResponseWriter): void {
    this.parked = false
    this.current = request
    this.writer = writer
    this.progressToken = request.meta.get('progressToken')
    this.questions.shift()?.answer({ result: fieldsOf(request.params.get('inputResponses')) })
    if (this.final) {
      this.undelivered?.release()
      this.finish(this.final)
      return
    }
    this.cancelOnHangUp(writer)
    const [next] = this.questions
    if (next) this.park(next.inputRequests)
  }

  /** Over stdio, the question that the client is away with may be that of another of its calls, and so stays open. */
  finish(reply: JsonRpcReply): void {
    if (this.parked) this.keep(reply)
    else sendModern(this.writer, this.current, reply)
    if (!this.parked || this.cancellation.cancelled) this.dropQuestions()
  }

  override cancel(): void {
    super.cancel()
    this.undelivered?.release()
    if (this.final) this.dropQuestions()
  }

  protected async put(inputRequests: RawJsonObject, withdrawn: Cancellation): Promise<JsonRpcReply> {
    const isReachable = this.parked ? this.final === undefined : this.writer.isOpen
    if (!CAN_ASK.has(this.request.method) || !isReachable || this.cancellation.cancelled) {
      return errorReply(ERROR.internal, 'The client cannot be asked anything now.')
    }
    const answered = new Promise<JsonRpcReply>((answer) => this.questions.push({ inputRequests, answer }))
    if (!this.parked) this.park(inputRequests)
    return (await withdrawn.until(answered)) ?? errorReply(ERROR.internal, 'The question was withdrawn.')
  }

  protected hears(level: string | undefined): boolean {
    return this.logLevel !== undefined && isAtLeast(level, this.logLevel)
  }

  private keep(reply: JsonRpcReply): void {
    this.final = reply
    const size = sizeOf(bodyOf(reply))
    if (size <= SMALL_BYTES || this.gone) return
    this.undelivered = this.writer.memory.undelivered(() => {
      this.final = errorReply(ERROR.internal, UNCOLLECTED)
    })
    this.undelivered.add(size)
  }

  private dropQuestions(): void {
    for (const { answer } of this.questions.splice(0)) answer(errorReply(ERROR.internal, 'The call has ended.'))
  }

  private park(inputRequests: RawJsonObject): void {
    this.parked = true
    const state = this.continuations.park(this)
    const result = new Map([
      ['resultType', '"input_required"'],
      ['requestState', `"${state}"`],
    ])
    if (inputRequests.size > 0) result.set('inputRequests', objectText(inputRequests))
    this.writer.reply(replyText(this.current.id, { result }))
  }

  private cancelOnHangUp(writer: ResponseWriter): void {
    writer.onClose(() => {
      if (writer === this.writer && !this.parked) this.cancel()
    })
  }
}

/** Parked exchanges, by the `requestState` that the client must bring back. A server's own state never leaves. */
export class Continuations {
  private readonly parked = new PerGrantCache<ModernRequest>(PARKED, (exchange) => exchange.cancel())

  park(exchange: ModernRequest): string {
    const state = randomUUID()
    this.parked.set(exchange.grant.id, state, exchange)
    return state
  }

  resume(scope: EndpointScope, request: JsonRpcRequest, writer: ResponseWriter): void {
    const state = stringOf(request.params.get('requestState')) ?? ''
    const exchange = this.parked.get(scope.grant, state)
    const refuse = (why: string): void => sendModern(writer, request, errorReply(ERROR.invalidParams, why))
    if (exchange === undefined) {
      refuse('This requestState is unknown, used or expired. Send the request afresh, without it.')
    } else if (exchange.scope.serverName !== scope.serverName || subjectOf(exchange.request) !== subjectOf(request)) {
      refuse('This requestState belongs to a request with another name or other arguments.')
    } else {
      this.parked.delete(state)
      exchange.resume(request, writer)
    }
  }
}

/** What a request is about: equal for a request and its continuation. */
function subjectOf({ method, checked }: JsonRpcRequest): string {
  const parts = [checked.get('name') ?? null, checked.get('uri') ?? null, checked.get('arguments') ?? new JsonObject()]
  return canonicalJson([method, ...parts])
}

export function sendModern(
  writer: ResponseWriter,
  { id, method }: Pick<JsonRpcRequest, 'id' | 'method'>,
  reply: JsonRpcReply,
): void {
  const code = errorCode(reply)
  if ('error' in reply) {
    if (RETIRED_CODES.has(code)) reply.error.set('code', String(RETIRED_CODES.get(code)))
  } else {
    const { result } = reply
    if (!result.has('resultType')) result.set('resultType', '"complete"')
    // Whatever the server says, what one grant may see is no guide to what another may.
    if (CACHEABLE.test(method)) result.set('cacheScope', '"private"').set('ttlMs', result.get('ttlMs') ?? '0')
  }
  writer.reply(replyText(id, reply), STATUS.get(code))
}
