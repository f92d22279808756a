import { Cancellation } from '../../../async/cancellation.js'
import type { Draw } from '../../../gate/draw.js'
import type { Lineage } from '../../../gate/lineage.js'
import { foldCase } from '../../../grants/json.js'
import type { Refusal } from '../../../grants/refusal.js'
import type { CallContext, McpClientInfo } from '../call.js'
import { ERROR, errorReply, type JsonRpcReply, META, notificationText } from '../protocol/protocol.js'
import { objectText, type RawJsonObject, sizeOf, stringOf } from '../protocol/raw-json.js'
import type { EndpointScope } from '../scope.js'
import type { JsonRpcRequest } from './message.js'
import type { ResponseWriter } from './response-writer.js'

/** These describe the hop between the client and us, so they go no further, in any spelling that a server might read. */
const HOP_KEYS = ['progressToken', META.version, META.capabilities, META.clientInfo, META.logLevel, META.relatedTask]
const HOP_META = new Set([...HOP_KEYS, ...HOP_KEYS.map(foldCase)])
const PAST_BYTES = 'This is past the bytes that the grant has left.'

/** One request of a client, from its arrival to its reply. Each era says how questions and the reply travel. */
export abstract class ClientRequest implements CallContext {
  abstract readonly party: object
  abstract readonly logLevel: string | undefined
  readonly grant: Lineage
  readonly meta: RawJsonObject = new Map()
  /** Stops the work, whether the client has given up or the gate has cut it. */
  readonly cancellation = new Cancellation<Refusal>()
  /** Whether the client has given up. */
  gone = false
  /** What the bytes of notifications, questions and answers count against. */
  meter: { countBytes(bytes: number): boolean | Promise<boolean> } | undefined
  protected progressToken: string | undefined

  constructor(
    readonly scope: EndpointScope,
    readonly client: McpClientInfo,
    readonly request: JsonRpcRequest,
    public writer: ResponseWriter,
  ) {
    this.grant = scope.caller.grant
    this.progressToken = request.meta.get('progressToken')
    for (const [key, value] of request.meta) {
      if (!HOP_META.has(key) && !HOP_META.has(foldCase(key))) this.meta.set(key, value)
    }
  }

  get wantsProgress(): boolean {
    return this.progressToken !== undefined
  }

  /** Whether the client's own headers deny these values of the arguments. */
  contradicts(_mirrored: [string, string][]): boolean {
    return false
  }

  abstract finish(reply: JsonRpcReply): void

  protected abstract put(questions: RawJsonObject, withdrawn: Cancellation): Promise<JsonRpcReply>

  /** Whether the client wants log lines of this level. */
  protected abstract hears(level: string | undefined): boolean

  admitted(draw: Draw): void {
    this.meter = draw
    this.writer.standing = draw.remaining
  }

  async ask(questions: RawJsonObject, withdrawn: Cancellation): Promise<JsonRpcReply> {
    const size = sizeOf(questions)
    if (!(await this.count(size))) return errorReply(ERROR.refused, PAST_BYTES)
    const answers = await this.writer.memory.during(this.put(questions, withdrawn), size, () => this.cancel())
    return 'error' in answers || (await this.count(sizeOf(answers.result)))
      ? answers
      : errorReply(ERROR.refused, PAST_BYTES)
  }

  notify(method: string, params: RawJsonObject): void {
    if (!this.writer.takesEvents || !this.writer.isOpen) return
    if (method === 'notifications/progress') {
      if (this.progressToken === undefined) return
      params.set('progressToken', this.progressToken)
    } else if (!this.hears(stringOf(params.get('level')))) {
      return
    }
    const text = notificationText(method, objectText(params))
    const bytes = Buffer.byteLength(text)
    const counted = this.count(bytes)
    if (counted instanceof Promise) this.writer.hold(counted, bytes, () => this.writer.send(text))
    else if (counted) this.writer.send(text)
  }

  cancel(): void {
    this.gone = true
    this.cancellation.cancel()
  }

  /** Takes a message's bytes from a meter. The message stays in memory while that waits for the store. */
  count(bytes: number, meter = this.meter): boolean | Promise<boolean> {
    const taken = meter?.countBytes(bytes) ?? true
    return taken instanceof Promise ? this.writer.memory.pinned(taken, bytes) : taken
  }
}
