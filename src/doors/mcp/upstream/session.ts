import { setTimeout as sleep } from 'node:timers/promises'
import { Cancellation, withTimeout } from '../../../async/cancellation.js'
import type { McpCall, MessageRecipient } from '../call.js'
import type { McpClientInfo, PermittedInputs } from '../protocol/capabilities.js'
import { checkInputRequests, relayedCapabilities } from '../protocol/capabilities.js'
import { resultReply } from '../protocol/json-rpc.js'
import { mirroredArguments, mirroredValues, modernHeaders } from '../protocol/mirrored-headers.js'
import { LISTS, META } from '../protocol/protocol.js'
import { fieldsFrom, fieldsOf, objectText, type RawJsonObject, stringOf } from '../protocol/raw-json.js'
import type { ToolDrift } from './drift.js'
import { modernMeta, type ServerInfo } from './handshake.js'
import type { JsonRpcClient, OutgoingRequest } from './json-rpc-client.js'
import { ListCache } from './list-cache.js'
import { CANCELLED, type ReplyOrFailure } from './transport/transport.js'

/** Limits the rounds of input requests in one call, so that a server cannot loop for ever. It is a round guess. */
const MAX_INPUT_ROUNDS = 64
/** Limits the subscribed resources, each of which holds a request open at a modern server. It is a round guess. */
const MAX_SUBSCRIPTIONS = 1000
/** A server that has not acknowledged a `subscriptions/listen` after this long is assumed to have accepted it. */
const ACKNOWLEDGE_TIMEOUT_MS = 2000
/** This pause keeps a server that ends every `subscriptions/listen` at once from causing a busy loop. */
const LISTEN_RETRY_MS = 1000

/**
 * A server with which a handshake has succeeded. It hides the server's era from the rest of the door.
 *
 * A session is open for as long as its `JsonRpcClient` is, and never reopens. While open it gathers three kinds of
 * state: the server's lists, one subscription for each resource that any client follows, and, for a legacy server,
 * whether logging has been turned on. A restarted server gets a new session, which starts with none of them.
 */
export class ServerSession {
  readonly lists: ListCache
  private readonly subscriptions = new Map<string, { reply: Promise<ReplyOrFailure>; cancellation: Cancellation }>()
  private isLoggingOn = false

  constructor(
    readonly rpc: JsonRpcClient,
    readonly serverInfo: ServerInfo,
    readonly permitted: PermittedInputs,
    drift?: ToolDrift,
  ) {
    this.lists = new ListCache(serverInfo, (request, client) => this.request(request, client), drift)
  }

  get isOpen(): boolean {
    return this.rpc.closeReason === undefined
  }

  /** A modern HTTP server keeps no state for the gateway, and wants parts of each request mirrored in headers. */
  get isModernHttp(): boolean {
    return this.serverInfo.era === 'modern' && this.rpc.transport.isHttp
  }

  /** Runs a client's call to its end, through however many rounds of input requests the server makes. */
  call(call: McpCall): Promise<ReplyOrFailure> {
    const { era, capabilities } = this.serverInfo
    if (era === 'modern') {
      return this.callInRounds(call).catch((error) => this.rpc.failureFor(error, 'a request for input', 'maybe'))
    }
    if (call.context.logLevel !== undefined && capabilities.logging && !this.isLoggingOn) {
      // A legacy server has one level for all its callers, so it sends everything, and each caller's level filters
      // that.
      this.isLoggingOn = true
      void this.rpc.request({ method: 'logging/setLevel', params: fieldsFrom({ level: 'debug' }) })
    }
    return this.rpc.request(call)
  }

  /** Sends one request. For a modern server, it adds the `_meta` and the headers that every request must have. */
  request(request: OutgoingRequest, client: McpClientInfo): Promise<ReplyOrFailure> {
    if (this.serverInfo.era === 'legacy') return this.rpc.request(request)
    const { method, params = new Map<string, string>(), context, cancellation, onAcknowledged } = request
    const meta = modernMeta(client, relayedCapabilities(client.capabilities, this.permitted, client.era), request.meta)
    // A legacy client expects logs even if it has set no level.
    const level = context?.logLevel ?? (context && client.era === 'legacy' ? 'info' : undefined)
    if (level !== undefined) meta.set(META.logLevel, `"${level}"`)
    const headers = this.isModernHttp
      ? modernHeaders([...mirroredValues(method, params), ...this.mirroredArguments(method, params)])
      : undefined
    return this.rpc.request({ method, params, meta, context, cancellation, headers, onAcknowledged })
  }

  /** Provokes a reply by asking for a list that the server offers. Some servers exit on a real `ping`. */
  ping(client: McpClientInfo): Promise<ReplyOrFailure> {
    const offered = Object.values(LISTS).find(({ capability }) => this.serverInfo.capabilities[capability])
    return this.request({ method: (offered ?? LISTS.tools).method }, client)
  }

  /** The arguments of a tool call that the tool's schema wants repeated as headers. */
  mirroredArguments(method: string, params: RawJsonObject): [string, string][] {
    if (method !== 'tools/call') return []
    const tool = this.lists.peek('tools')?.entries.get(stringOf(params.get('name')) ?? '')
    if (!tool?.includes('x-mcp-header')) return []
    return mirroredArguments(fieldsOf(tool).get('inputSchema'), params.get('arguments'))
  }

  /** A modern server announces changes to its lists only if it is asked to. */
  async listenForListChanges(client: McpClientInfo): Promise<void> {
    const { era, capabilities } = this.serverInfo
    const filter = {
      toolsListChanged: capabilities.tools?.listChanged,
      promptsListChanged: capabilities.prompts?.listChanged,
      resourcesListChanged: capabilities.resources?.listChanged,
    }
    if (era === 'modern' && Object.values(filter).some(Boolean)) await this.listen(filter, client)
  }

  /** Subscribes to a resource. All clients that follow the resource share one subscription, and so one reply. */
  async subscribe(uri: string, { grant, client }: MessageRecipient): Promise<ReplyOrFailure> {
    this.rpc.attribution.markServed(grant)
    let subscription = this.subscriptions.get(uri)
    if (subscription === undefined) {
      if (this.subscriptions.size >= MAX_SUBSCRIPTIONS) {
        return { failure: `is at the limit of ${MAX_SUBSCRIPTIONS} subscriptions`, sent: 'no' }
      }
      const cancellation = new Cancellation()
      subscription = { reply: this.openSubscription(uri, client, cancellation), cancellation }
      this.subscriptions.set(uri, subscription)
    }
    const reply = await subscription.reply
    if (!('result' in reply)) this.subscriptions.delete(uri)
    return reply
  }

  unsubscribeExcept(uris: ReadonlySet<string>): void {
    for (const [uri, { cancellation }] of this.subscriptions) {
      if (uris.has(uri)) continue
      this.subscriptions.delete(uri)
      cancellation.cancel()
    }
  }

  private openSubscription(uri: string, client: McpClientInfo, cancellation: Cancellation): Promise<ReplyOrFailure> {
    if (this.serverInfo.era === 'modern') return this.listen({ resourceSubscriptions: [uri] }, client, cancellation)
    const params = fieldsFrom({ uri })
    cancellation.onCancel = () => this.rpc.request({ method: 'resources/unsubscribe', params })
    return this.rpc.request({ method: 'resources/subscribe', params })
  }

  /**
   * Keeps a `subscriptions/listen` open until it is cancelled or refused. Resolves on the first acknowledgement or end.
   */
  private async listen(filter: object, client: McpClientInfo, cancellation?: Cancellation): Promise<ReplyOrFailure> {
    const request = { method: 'subscriptions/listen', params: fieldsFrom({ notifications: filter }), cancellation }
    const keepOpen = async (resolve: (reply: ReplyOrFailure) => void): Promise<void> => {
      while (!cancellation?.cancelled && this.isOpen) {
        const reply = await this.request({ ...request, onAcknowledged: () => resolve(resultReply()) }, client)
        resolve(reply)
        if ('error' in reply) return
        await sleep(LISTEN_RETRY_MS, undefined, { ref: false })
      }
    }
    return (await withTimeout(ACKNOWLEDGE_TIMEOUT_MS, new Promise(keepOpen))) ?? resultReply()
  }

  /** A modern server asks for input by replying `input_required`. The call is then sent again, with the responses. */
  private async callInRounds(call: McpCall): Promise<ReplyOrFailure> {
    const { context, cancellation } = call
    let next = call
    for (let round = 0; round < MAX_INPUT_ROUNDS; round++) {
      const reply = await this.request(next, context.client)
      // Whatever became of this round, an earlier one did reach the server.
      if ('failure' in reply && round > 0) return { failure: reply.failure, sent: 'maybe' }
      if (!('result' in reply) || stringOf(reply.result.get('resultType')) !== 'input_required') return reply
      const inputRequests = fieldsOf(reply.result.get('inputRequests'))
      const forbidden = checkInputRequests(context.client, this.permitted, inputRequests)
      const responses = forbidden ?? (await context.requestInput(inputRequests, cancellation))
      if (cancellation.cancelled) return CANCELLED
      if ('error' in responses) return responses
      next = { ...call, params: withInputResponses(call.params, responses.result, reply.result.get('requestState')) }
    }
    return { failure: `still wanted input after ${MAX_INPUT_ROUNDS} rounds`, sent: 'maybe' }
  }
}

function withInputResponses(original: RawJsonObject, responses: RawJsonObject, requestState?: string): RawJsonObject {
  const params = new Map(original)
  params.delete('inputResponses')
  if (responses.size > 0) params.set('inputResponses', objectText(responses))
  if (requestState !== undefined) params.set('requestState', requestState)
  return params
}
