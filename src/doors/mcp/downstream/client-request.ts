import { Cancellation } from '../../../async/cancellation.js'
import type { Lineage } from '../../../gate/lineage.js'
import { foldCase } from '../../../grants/json.js'
import type { Refusal } from '../../../grants/refusal.js'
import type { CallContext } from '../call.js'
import type { EndpointView } from '../endpoint-view.js'
import type { McpClientInfo } from '../protocol/capabilities.js'
import { ERROR, errorReply, type JsonRpcReply, notificationText } from '../protocol/json-rpc.js'
import { META, wantsLog } from '../protocol/protocol.js'
import { type RawJsonObject, sizeOf, stringOf } from '../protocol/raw-json.js'
import type { JsonRpcRequest } from './message.js'
import type { ResponseWriter } from './response-writer.js'

/** These keys of `_meta` describe the hop from the client to the gateway, so no spelling of them is forwarded. */
const HOP_KEYS = ['progressToken', META.version, META.capabilities, META.clientInfo, META.logLevel, META.relatedTask]
const HOP_META = new Set([...HOP_KEYS, ...HOP_KEYS.map(foldCase)])
const OUT_OF_BYTES = 'This is past the bytes that the grant has left.'

/**
 * One request of a client, from its arrival to its reply. Each era's subclass says how input requests and the reply
 * travel.
 */
export abstract class ClientRequest implements CallContext {
  abstract readonly callerKey: object
  abstract readonly logLevel: string | undefined
  readonly grant: Lineage
  /** The members of `_meta` that are forwarded. */
  readonly meta: RawJsonObject = new Map()
  /** Stops the work, either because the client has given up or because the gate has aborted the request. */
  readonly cancellation = new Cancellation<Refusal>()
  /** The draw or the task against which notifications, input requests and their responses are counted. */
  countedAgainst: { countBytes(bytes: number): boolean | Promise<boolean> } | undefined
  /** Whether the client has given up. */
  protected isAbandoned = false
  protected progressToken: string | undefined

  constructor(
    readonly view: EndpointView,
    readonly client: McpClientInfo,
    readonly message: JsonRpcRequest,
    public writer: ResponseWriter,
  ) {
    this.grant = view.caller.grant
    this.progressToken = message.meta.get('progressToken')
    for (const [key, value] of message.meta) {
      if (!HOP_META.has(key) && !HOP_META.has(foldCase(key))) this.meta.set(key, value)
    }
  }

  get wantsProgress(): boolean {
    return this.progressToken !== undefined
  }

  /** Whether the client's `Mcp-Param` headers disagree with these arguments. Only a modern request has such headers. */
  headersContradict?(mirrored: [string, string][]): boolean

  protected abstract sendInputRequests(inputRequests: RawJsonObject, cancellation: Cancellation): Promise<JsonRpcReply>

  async requestInput(inputRequests: RawJsonObject, cancellation: Cancellation): Promise<JsonRpcReply> {
    const size = sizeOf(inputRequests)
    if (!(await this.countBytes(size))) return errorReply(ERROR.refused, OUT_OF_BYTES)
    const sending = this.sendInputRequests(inputRequests, cancellation)
    const responses = await this.writer.replyMemory.during(sending, size, () => this.cancel())
    if ('error' in responses || (await this.countBytes(sizeOf(responses.result)))) return responses
    return errorReply(ERROR.refused, OUT_OF_BYTES)
  }

  /** Passes on a progress notification or a log message, if the client has asked for it. */
  notify(method: string, params: RawJsonObject): void {
    if (!this.writer.acceptsEvents || !this.writer.isOpen) return
    if (method === 'notifications/progress') {
      if (this.progressToken === undefined) return
      params.set('progressToken', this.progressToken)
    } else if (!wantsLog(this.client.era, this.logLevel, stringOf(params.get('level')))) {
      return
    }
    const text = notificationText(method, params)
    const bytes = Buffer.byteLength(text)
    const counted = this.countBytes(bytes)
    if (counted instanceof Promise) this.writer.sendWhenAllowed(counted, bytes, () => this.writer.send(text))
    else if (counted) this.writer.send(text)
  }

  /** Is called when the client has given up on the request. */
  cancel(): void {
    this.isAbandoned = true
    this.cancellation.cancel()
  }

  /**
   * Counts a message's bytes, and says whether it may pass. Its memory stays reserved while that waits for the store.
   */
  countBytes(bytes: number, countedAgainst = this.countedAgainst): boolean | Promise<boolean> {
    const counted = countedAgainst?.countBytes(bytes) ?? true
    return counted instanceof Promise ? this.writer.replyMemory.pinned(counted, bytes) : counted
  }
}
