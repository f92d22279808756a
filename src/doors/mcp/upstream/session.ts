import { setTimeout as sleep } from 'node:timers/promises'
import { Cancellation, withTimeout } from '../../../async/cancellation.js'
import type { CallContext, McpCall, McpClientInfo } from '../call.js'
import { forbiddenQuestion, type Permitted, relayed } from '../protocol/capabilities.js'
import { mirroredArguments, mirroredValues, modernHeaders } from '../protocol/mirrored-headers.js'
import { LISTS } from '../protocol/names.js'
import { type JsonRpcReply, META, resultReply } from '../protocol/protocol.js'
import { fieldsFrom, fieldsOf, objectText, type RawJsonObject, stringOf } from '../protocol/raw-json.js'
import { envelope, type ServerInfo } from './handshake.js'
import type { JsonRpcClient, OutgoingRequest } from './json-rpc.js'
import { ListCache } from './list-cache.js'
import type { Listing } from './listing.js'
import type { Life } from './restarts.js'
import { CANCELLED, type Failure } from './transport/transport.js'

const MAX_ROUNDS = 64
const MAX_SUBSCRIPTIONS = 1000
const ACKNOWLEDGE_MS = 2000
const LISTEN_AGAIN_MS = 1000

/** A server that has been greeted. This hides the era that it speaks from the rest of the door. */
export class ServerSession {
  readonly lists: ListCache
  private readonly subscriptions = new Map<string, { reply: Promise<JsonRpcReply | Failure>; end: Cancellation }>()
  private logsWanted = false

  constructor(
    private readonly peer: JsonRpcClient,
    readonly serverInfo: ServerInfo,
    readonly permitted: Permitted,
    toolsListed: (tools: Listing) => Promise<void>,
  ) {
    this.lists = new ListCache(this, toolsListed)
  }

  get isOpen(): boolean {
    return this.peer.closed === undefined
  }

  /** The life of whatever holds the server's state. A modern HTTP server has no session, and so none to lose. */
  get life(): Life | undefined {
    return this.serverInfo.era === 'modern' && this.peer.overHttp ? undefined : this.peer.life
  }

  /** Whether a call must wait for the list of tools, which says what a modern HTTP server wants as headers. */
  get lacksTools(): boolean {
    return this.serverInfo.era === 'modern' && this.peer.overHttp && this.lists.peek('tools') === undefined
  }

  /** Calls back when the link closes, until the function returned is called. */
  onClose(closed: () => void): () => void {
    return this.peer.onClose(closed)
  }

  /** One call from start to finish, however many rounds of questions the server makes of it. */
  call(call: McpCall): Promise<JsonRpcReply | Failure> {
    const { recipient } = call
    if (this.serverInfo.era === 'modern') {
      return this.rounds(call).catch((error) => this.peer.failureFor(error, 'a request for input', 'maybe'))
    }
    if (recipient.logLevel !== undefined) this.wantLogs(recipient.client)
    return this.peer.request(call)
  }

  /** A request of the gateway's own. */
  request(
    method: string,
    params: RawJsonObject,
    client: McpClientInfo,
    cancellation?: Cancellation,
  ): Promise<JsonRpcReply | Failure> {
    return this.peer.request(this.addRequestMeta({ method, params, meta: new Map(), cancellation }, client))
  }

  /** Asks for a list that the server offers. It does not send `ping`, because some servers exit on that. */
  ping(client: McpClientInfo): Promise<JsonRpcReply | Failure> {
    const offered = Object.values(LISTS).find(({ capability }) => this.serverInfo.capabilities[capability])
    return this.request((offered ?? LISTS.tools).method, new Map(), client)
  }

  mirroredArguments(method: string, params: RawJsonObject): [string, string][] {
    if (method !== 'tools/call') return []
    const tool = this.lists.peek('tools')?.entries.get(stringOf(params.get('name')) ?? '')
    return tool?.includes('x-mcp-header')
      ? mirroredArguments(fieldsOf(tool).get('inputSchema'), params.get('arguments'))
      : []
  }

  /** A modern server tells of changes to its lists only when asked to. */
  async followLists(client: McpClientInfo): Promise<void> {
    const { era, capabilities } = this.serverInfo
    const filter = {
      toolsListChanged: capabilities.tools?.listChanged,
      promptsListChanged: capabilities.prompts?.listChanged,
      resourcesListChanged: capabilities.resources?.listChanged,
    }
    if (era === 'modern' && Object.values(filter).some(Boolean)) await this.listen(filter, client, new Cancellation())
  }

  /** One subscription serves all who follow a resource. */
  async subscribe(
    uri: string,
    { grant, client }: Pick<CallContext, 'grant' | 'client'>,
  ): Promise<JsonRpcReply | Failure> {
    this.peer.attribution.served(grant)
    let subscription = this.subscriptions.get(uri)
    if (subscription === undefined) {
      if (this.subscriptions.size >= MAX_SUBSCRIPTIONS) {
        return { failure: `is at the limit of ${MAX_SUBSCRIPTIONS} subscriptions`, sent: 'no' }
      }
      const end = new Cancellation()
      subscription = { reply: this.follow(uri, client, end), end }
      this.subscriptions.set(uri, subscription)
    }
    const reply = await subscription.reply
    if (!('result' in reply)) this.subscriptions.delete(uri)
    return reply
  }

  keepSubscriptions(wanted: ReadonlySet<string>): void {
    for (const [uri, { end }] of this.subscriptions) {
      if (wanted.has(uri)) continue
      this.subscriptions.delete(uri)
      end.cancel()
    }
  }

  private follow(uri: string, client: McpClientInfo, end: Cancellation): Promise<JsonRpcReply | Failure> {
    if (this.serverInfo.era === 'modern') return this.listen({ resourceSubscriptions: [uri] }, client, end)
    const params = fieldsFrom({ uri })
    end.onCancel = () => this.request('resources/unsubscribe', params, client)
    return this.request('resources/subscribe', params, client)
  }

  /** Keeps a `subscriptions/listen` open until it is cancelled or refused. The reply is its acknowledgement. */
  private async listen(
    notifications: object,
    client: McpClientInfo,
    cancellation: Cancellation,
  ): Promise<JsonRpcReply | Failure> {
    const params = fieldsFrom({ notifications })
    const request = this.addRequestMeta(
      { method: 'subscriptions/listen', params, meta: new Map(), cancellation },
      client,
    )
    const keepOpen = async (answer: (reply: JsonRpcReply | Failure) => void): Promise<void> => {
      while (!cancellation.cancelled && this.isOpen) {
        const end = await this.peer.request({ ...request, acknowledged: () => answer(resultReply()) })
        answer(end)
        if ('error' in end) return
        await sleep(LISTEN_AGAIN_MS, undefined, { ref: false })
      }
    }
    return (await withTimeout(ACKNOWLEDGE_MS, new Promise(keepOpen))) ?? resultReply()
  }

  /** A legacy server has one level for all its callers, so it sends everything and each caller's level filters. */
  private wantLogs(client: McpClientInfo): void {
    if (this.logsWanted || !this.serverInfo.capabilities.logging) return
    this.logsWanted = true
    void this.request('logging/setLevel', fieldsFrom({ level: 'debug' }), client)
  }

  private async rounds(call: McpCall): Promise<JsonRpcReply | Failure> {
    const { recipient, cancellation } = call
    let next = call
    for (let round = 0; round < MAX_ROUNDS; round++) {
      const reply = await this.peer.request(this.addRequestMeta(next, recipient.client))
      // Whatever became of this round, an earlier one did reach the server.
      if ('failure' in reply && round > 0) return { failure: reply.failure, sent: 'maybe' }
      if (!('result' in reply) || stringOf(reply.result.get('resultType')) !== 'input_required') return reply
      const questions = fieldsOf(reply.result.get('inputRequests'))
      const answers =
        forbiddenQuestion(recipient.client, this.permitted, questions) ?? (await recipient.ask(questions, cancellation))
      if (cancellation.cancelled) return CANCELLED
      if ('error' in answers) return answers
      next = { ...call, params: continued(call.params, answers.result, reply.result.get('requestState')) }
    }
    return { failure: `still wanted input after ${MAX_ROUNDS} rounds`, sent: 'maybe' }
  }

  /** Adds what a modern server expects on every request. */
  private addRequestMeta(request: OutgoingRequest, client: McpClientInfo): OutgoingRequest {
    if (this.serverInfo.era === 'legacy') return request
    const { method, params, recipient, cancellation } = request
    const meta = envelope(client, relayed(client.capabilities, this.permitted, client.era), request.meta)
    // A legacy client that has set no level expects logs all the same.
    const level = recipient?.logLevel ?? (recipient && client.era === 'legacy' ? 'info' : undefined)
    if (level !== undefined) meta.set(META.logLevel, `"${level}"`)
    const headers = this.peer.overHttp
      ? modernHeaders([...mirroredValues(method, params), ...this.mirroredArguments(method, params)])
      : undefined
    return { method, params, meta, recipient, cancellation, headers }
  }
}

function continued(original: RawJsonObject, answers: RawJsonObject, state: string | undefined): RawJsonObject {
  const params = new Map(original)
  params.delete('inputResponses')
  if (answers.size > 0) params.set('inputResponses', objectText(answers))
  if (state !== undefined) params.set('requestState', state)
  return params
}
