import { randomUUID } from 'node:crypto'
import type { Cancellation } from '../../../../async/cancellation.js'
import { canonicalJson, JsonObject } from '../../../../grants/json.js'
import { headerIn } from '../../../../http/headers.js'
import { SMALL_BYTES, type Undelivered } from '../../../../http/reply-memory.js'
import type { EndpointView } from '../../endpoint-view.js'
import { PerGrantCache } from '../../per-grant-cache.js'
import type { McpClientInfo } from '../../protocol/capabilities.js'
import { bodyOf, ERROR, errorCode, errorReply, type JsonRpcReply, replyText } from '../../protocol/json-rpc.js'
import { decodeHeader } from '../../protocol/mirrored-headers.js'
import { META } from '../../protocol/protocol.js'
import { fieldsOf, objectText, type RawJsonObject, sizeOf, stringOf } from '../../protocol/raw-json.js'
import { ClientRequest } from '../client-request.js'
import type { JsonRpcRequest } from '../message.js'
import type { ResponseWriter } from '../response-writer.js'

/**
 * Limits the parked requests, each of which holds a draw. All are round guesses; the time is for a person to answer.
 */
const PARKED_BOUNDS = { total: 10_000, perGrant: 64, ttlMs: 10 * 60_000 }
const UNCOLLECTED = 'The call was carried out, but its result was dropped: other replies needed its memory.'
/** Only these methods may be answered with `input_required`. */
const METHODS_WITH_INPUT = new Set(['tools/call', 'prompts/get', 'resources/read'])
const CACHEABLE = /\/list$|^resources\/read$|^server\/discover$/
/** The errors that the specification sends under an HTTP status other than 200. */
const HTTP_STATUS = new Map<number | undefined, number>([
  [ERROR.methodNotFound, 404],
  [ERROR.headerMismatch, 400],
  [ERROR.missingCapability, 400],
  [ERROR.unsupportedVersion, 400],
])
/** The codes that a modern server must not send, and their replacements. */
const RETIRED_CODES = new Map<number | undefined, number>([
  [ERROR.legacyResourceNotFound, ERROR.invalidParams],
  [ERROR.legacyUrlElicitation, ERROR.internal],
])

interface PendingInput {
  inputRequests: RawJsonObject
  resolve(responses: JsonRpcReply): void
}

/**
 * A modern client responds to input requests by sending its request again. To the gate that is still one call, with
 * one draw and one approval. The call is in one of three states:
 * - Attached: an HTTP response is open. The reply ends the call, a hang-up cancels it, and an input request parks it.
 * - Parked: the client was sent `input_required`. The repeated request attaches its own response, through `resume`.
 * - Parked and finished: the reply came while the client was away, and is kept until `resume` delivers it.
 */
export class ModernRequest extends ClientRequest {
  /** A client assumes that an input request concerns the call that brings it, so each call counts as its own caller. */
  readonly callerKey = this
  readonly logLevel: string | undefined
  private readonly pendingInputs: PendingInput[] = []
  /** The client's latest repetition of the request. The reply must have its id. */
  private current: JsonRpcRequest
  private isParked = false
  /** A reply that came while the client was away. */
  private keptReply: JsonRpcReply | undefined
  /** The memory that is reserved for `keptReply`. */
  private undelivered: Undelivered | undefined

  constructor(
    view: EndpointView,
    client: McpClientInfo,
    message: JsonRpcRequest,
    writer: ResponseWriter,
    private readonly parkedRequests: ParkedRequests,
  ) {
    super(view, client, message, writer)
    this.logLevel = stringOf(message.meta.get(META.logLevel))
    this.current = message
    this.cancelOnHangUp(writer)
  }

  override headersContradict(mirrored: [string, string][]): boolean {
    return mirrored.some(([name, value]) => {
      const header = headerIn(this.writer.requestHeaders, name)
      if (header === undefined) return false
      const given = decodeHeader(header)
      const isSameInteger = /^-?\d+$/.test(value) && Number(given) === Number(value)
      return given !== value && !isSameInteger
    })
  }

  resume(message: JsonRpcRequest, writer: ResponseWriter): void {
    this.isParked = false
    this.current = message
    this.writer = writer
    this.progressToken = message.meta.get('progressToken')
    this.pendingInputs.shift()?.resolve({ result: fieldsOf(message.params.get('inputResponses')) })
    if (this.keptReply) {
      this.undelivered?.release()
      this.finish(this.keptReply)
      return
    }
    this.cancelOnHangUp(writer)
    const [next] = this.pendingInputs
    if (next) this.park(next.inputRequests)
  }

  /**
   * Over stdio, a parked call's input request may belong to another call of the client, so it stays open after the
   * reply.
   */
  finish(reply: JsonRpcReply): void {
    if (this.isParked) this.keep(reply)
    else sendModern(this.writer, this.current, reply)
    if (!this.isParked || this.cancellation.cancelled) this.failPendingInputs()
  }

  override cancel(): void {
    super.cancel()
    this.undelivered?.release()
    if (this.keptReply) this.failPendingInputs()
  }

  protected async sendInputRequests(inputRequests: RawJsonObject, cancellation: Cancellation): Promise<JsonRpcReply> {
    const isReachable = this.isParked ? this.keptReply === undefined : this.writer.isOpen
    if (!METHODS_WITH_INPUT.has(this.message.method) || !isReachable || this.cancellation.cancelled) {
      return errorReply(ERROR.internal, 'The client cannot be asked anything now.')
    }
    const answered = new Promise<JsonRpcReply>((resolve) => this.pendingInputs.push({ inputRequests, resolve }))
    if (!this.isParked) this.park(inputRequests)
    return (await cancellation.until(answered)) ?? errorReply(ERROR.internal, 'The question was withdrawn.')
  }

  private keep(reply: JsonRpcReply): void {
    this.keptReply = reply
    const size = sizeOf(bodyOf(reply))
    if (size <= SMALL_BYTES || this.isAbandoned) return
    this.undelivered = this.writer.replyMemory.undelivered(() => {
      this.keptReply = errorReply(ERROR.internal, UNCOLLECTED)
    })
    this.undelivered.add(size)
  }

  private failPendingInputs(): void {
    for (const { resolve } of this.pendingInputs.splice(0)) resolve(errorReply(ERROR.internal, 'The call has ended.'))
  }

  private park(inputRequests: RawJsonObject): void {
    this.isParked = true
    const state = this.parkedRequests.park(this)
    const result = new Map([
      ['resultType', '"input_required"'],
      ['requestState', `"${state}"`],
    ])
    if (inputRequests.size > 0) result.set('inputRequests', objectText(inputRequests))
    this.writer.reply(replyText(this.current.id, { result }))
  }

  private cancelOnHangUp(writer: ResponseWriter): void {
    writer.onClose(() => {
      if (writer === this.writer && !this.isParked) this.cancel()
    })
  }
}

/**
 * The parked requests, by the `requestState` that the client must send back. A server's own `requestState` never
 * reaches a client.
 */
export class ParkedRequests {
  private readonly parked = new PerGrantCache<ModernRequest>(PARKED_BOUNDS, (request) => request.cancel())

  park(request: ModernRequest): string {
    const state = randomUUID()
    this.parked.set(request.grant.id, state, request)
    return state
  }

  resume(view: EndpointView, message: JsonRpcRequest, writer: ResponseWriter): void {
    const state = stringOf(message.params.get('requestState')) ?? ''
    const request = this.parked.get(view.caller.grant.id, state)
    const refuse = (why: string): void => sendModern(writer, message, errorReply(ERROR.invalidParams, why))
    if (request === undefined) {
      refuse('This requestState is unknown, used or expired. Send the request afresh, without it.')
    } else if (request.view.serverName !== view.serverName || subjectOf(request.message) !== subjectOf(message)) {
      refuse('This requestState belongs to a request with another name or other arguments.')
    } else {
      this.parked.delete(state)
      request.resume(message, writer)
    }
  }
}

/** The parts of a request that must be the same when it is repeated. */
function subjectOf({ method, parsedParams }: JsonRpcRequest): string {
  const parts = [
    parsedParams.get('name') ?? null,
    parsedParams.get('uri') ?? null,
    parsedParams.get('arguments') ?? new JsonObject(),
  ]
  return canonicalJson([method, ...parts])
}

/** Sends a reply in the modern form, whichever era of server it came from. */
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
    // Whatever the server says, grants may see different things, so no shared cache may keep this.
    if (CACHEABLE.test(method)) result.set('cacheScope', '"private"').set('ttlMs', result.get('ttlMs') ?? '0')
  }
  writer.reply(replyText(id, reply), HTTP_STATUS.get(code))
}
