/**
 * The MCP door serves Streamable HTTP: `/mcp` merges all the servers in a grant's scope, and `/mcp/NAME` is just one.
 * Clients and servers may each be of either era: `legacy` (a handshake, then a session) or `modern` (stateless).
 *
 * - `downstream/` reads clients' messages and writes the responses. `legacy/` and `modern/` hold what differs by era.
 * - `methods/` implements each MCP method once for both eras: routing, lists, tasks and the gateway's own tools.
 * - `forwarder.ts` takes a metered call through the gate. `classify.ts` gives a tool call its class.
 * - `upstream/` runs the servers: registry, pool, instance, connection, session, JSON-RPC client, transport.
 *   Its `login/` signs the gateway in to hosted servers.
 * - `protocol/` holds the specification's names and formats. `messages.ts` holds what the gateway says to a model.
 * - `endpoint-view.ts` is one caller's view of the servers, and `call.ts` has the types in which the two sides meet.
 *
 * The path of a `tools/call`: `McpDoor.handle` identifies the caller and parses the body. `LegacySide` or `ModernSide`
 * wraps the message in a `ClientRequest`. `McpMethods` finds the server and the class, and calls `passGate`. The gate
 * has `McpForwarder` start the server, draws, and has it send the call through a `ServerSession`. The reply returns
 * the same way, and leaves through a `ResponseWriter`. The gate settles the draw without making the reply wait.
 */
import { OWN_SERVER } from '../../config/sections/tools.js'
import type { BuiltinTool } from '../../gate/builtin-tool.js'
import { MarkerRecorder, MCP_SOURCE } from '../../gate/markers.js'
import { memoryOfJson } from '../../grants/json.js'
import { Refusal } from '../../grants/refusal.js'
import { bearerToken, headerIn } from '../../http/headers.js'
import type { HttpRequest, HttpResponse } from '../../http/message.js'
import type { ReplyMemory } from '../../http/reply-memory.js'
import { sendRefusal } from '../../http/server/refusal-response.js'
import { traceIn } from '../../http/trace.js'
import { DownstreamRequest } from '../../relay/downstream-request.js'
import { LegacySide } from './downstream/legacy/side.js'
import { decodeUtf8, isRequest, type JsonRpcMessage, readMessages, recoverToolCall } from './downstream/message.js'
import { sendModern } from './downstream/modern/request.js'
import { ModernSide } from './downstream/modern/side.js'
import { NotificationStreams } from './downstream/notification-stream.js'
import { ResponseWriter } from './downstream/response-writer.js'
import { EndpointView, type McpServices } from './endpoint-view.js'
import { budgetTool, renewTool } from './methods/builtin-tools.js'
import { McpMethods } from './methods/methods.js'
import { LEGACY_VERSIONS, META } from './protocol/protocol.js'
import { Logins } from './upstream/login/logins.js'
import { ServerRegistry } from './upstream/registry.js'
import { type OwnPorts, ServerEgress } from './upstream/server-egress.js'
import { transportResources } from './upstream/transport/transport.js'

const ROUTE = /^\/mcp(?:\/([^/?]+))?\/?(?:\?|$)/
/** A web page of any other origin can only have reached this port by DNS rebinding. */
const LOCAL_ORIGIN = /^https?:\/\/(localhost|127\.0\.0\.1|\[::1\])(:\d+)?$/

/** Handles the HTTP requests under `/mcp`, and owns the servers behind them. */
export class McpDoor {
  readonly logins: Logins
  private readonly registry: ServerRegistry
  private readonly legacy: LegacySide
  private readonly modern: ModernSide

  /** `extraTools` are listed beside `metegate__budget` and `metegate__renew`. */
  constructor(
    private readonly services: McpServices,
    extraTools: BuiltinTool[],
    private readonly replyMemory: ReplyMemory,
    ownPorts: () => OwnPorts,
  ) {
    const streams = new NotificationStreams()
    const resources = transportResources(services.httpClient, replyMemory)
    this.registry = new ServerRegistry(services, resources, new ServerEgress(services, ownPorts), () =>
      streams.refresh(),
    )
    this.logins = new Logins(services, (server) => this.registry.applyLogin(server))
    const methods = new McpMethods([budgetTool(services, this.registry), renewTool(services), ...extraTools])
    this.legacy = new LegacySide(methods, streams)
    this.modern = new ModernSide(methods, streams)
    services.config.watch(() => {
      this.registry.configure()
      streams.refresh()
    })
  }

  async handle(req: HttpRequest, res: HttpResponse): Promise<void> {
    const { gate } = this.services
    const origin = headerIn(req.headers, 'origin')
    const route = ROUTE.exec(req.target)
    const serverName = route?.[1]
    const caller =
      origin === undefined || LOCAL_ORIGIN.test(origin)
        ? await gate.identify(bearerToken(headerIn(req.headers, 'authorization')))
        : new Refusal('forbidden', 'MCP is not served to web pages of other origins.')
    let refusal: Refusal | undefined
    if (caller instanceof Refusal) {
      refusal = caller
    } else if (
      route === null ||
      (serverName !== undefined && serverName !== OWN_SERVER && !this.registry.pools.has(serverName))
    ) {
      refusal = new Refusal('not_found', 'There is no such MCP server.')
    } else {
      const view = new EndpointView(this.services, caller, this.registry, serverName)
      refusal = await (req.method === 'POST' ? this.post(view, req, res) : this.getOrDelete(view, req, res))
    }
    if (refusal === undefined) return
    const attempted = { door: 'tools', method: req.method, target: serverName ?? 'mcp' } as const
    sendRefusal(res, await gate.refuse(caller instanceof Refusal ? undefined : caller, attempted, refusal))
  }

  close(): Promise<void> {
    return this.registry.close()
  }

  /** `GET` opens a legacy session's notification stream, and `DELETE` ends the session. */
  private async getOrDelete(view: EndpointView, req: HttpRequest, res: HttpResponse): Promise<Refusal | undefined> {
    const id = headerIn(req.headers, 'mcp-session-id')
    if (id === undefined || (req.method !== 'GET' && req.method !== 'DELETE')) {
      res.writeHead(405, ['allow', 'POST']).end()
      return undefined
    }
    const session = this.legacy.sessions.find(view, id)
    if (session === undefined) return unknownSession()
    if (req.method === 'DELETE') {
      this.legacy.sessions.end(id, session)
      res.end()
      return undefined
    }
    const refusal = await view.checkGrant()
    if (refusal === undefined) await this.legacy.openStream(view, session, this.newWriter(view, res))
    return refusal
  }

  /** Returns a refusal only if the HTTP request as a whole is refused. A refusal of one call is that call's reply. */
  private async post(view: EndpointView, req: HttpRequest, res: HttpResponse): Promise<Refusal | undefined> {
    const downstream = new DownstreamRequest(req, res)
    const body = await downstream.readBody()
    if (body instanceof Refusal) return body
    const text = decodeUtf8(body)
    if (text instanceof Refusal) return text
    const atCapacity = downstream.reserveMemory(text, memoryOfJson)
    if (atCapacity !== undefined) return atCapacity
    const parsed = readMessages(text)
    if (parsed instanceof Refusal) {
      const call = recoverToolCall(text)
      if (call === undefined) return parsed
      // The client's era is unknown here, and a legacy client accepts the modern form of a result too.
      sendModern(this.newWriter(view, res), call, await view.refuse(call.method, parsed))
      return undefined
    }

    const isBatch = Array.isArray(parsed)
    const messages = isBatch ? parsed : [parsed]
    const requests = messages.filter(isRequest)
    if (headerIn(req.headers, 'traceparent') !== undefined)
      for (const request of requests) copyTraceToMeta(req, request)
    // A grant that has ended is refused here, with an HTTP error. Tool calls are left to the gate, whose refusal is a
    // result that the model reads. Notifications are never refused.
    const mustCheckGrant = messages.some(({ id, method }) => id !== undefined && method !== 'tools/call')
    const grantEnded = mustCheckGrant ? await view.checkGrant() : undefined
    if (grantEnded !== undefined) return grantEnded

    const [first] = requests
    if (messages.some((message) => isModern(message, req))) {
      if (isBatch) return new Refusal('invalid_request', 'Since 2025-06-18, MCP has no batches.')
      if (first !== undefined) await this.modern.serve(view, first, this.newWriter(view, res))
    } else {
      const sessionId = first?.method === 'initialize' ? undefined : headerIn(req.headers, 'mcp-session-id')
      const session = this.legacy.sessions.find(view, sessionId)
      if (session === undefined) return unknownSession()
      for (const message of messages) this.legacy.handleUnlessRequest(session, message)
      if (first !== undefined) {
        const writer = this.newWriter(view, res, requests.length)
        if (isBatch) writer.startStream()
        const replies = requests.map((request) => this.legacy.serve(view, session, request, writer))
        await (isBatch ? Promise.all(replies) : replies[0])
      }
    }
    if (first === undefined) res.writeHead(202, []).end()
    return undefined
  }

  private newWriter({ caller }: EndpointView, res: HttpResponse, replyCount?: number): ResponseWriter {
    const recorder = new MarkerRecorder(this.services, caller.grant, MCP_SOURCE, () => res.abort())
    return new ResponseWriter(res, this.services.redactor, recorder, this.replyMemory, replyCount)
  }
}

function unknownSession(): Refusal {
  return new Refusal('not_found', 'This grant has no such MCP session. Initialize a new one.')
}

/** A stdio server has no headers, so the trace context travels in `_meta`. One that the client put there is kept. */
function copyTraceToMeta({ headers }: HttpRequest, { meta }: JsonRpcMessage): void {
  if (meta.has('traceparent')) return
  for (const [name, value] of traceIn((name) => headerIn(headers, name))) meta.set(name, JSON.stringify(value))
}

/** A message is modern if its `_meta` names a version, or if its header names one that is not a legacy version. */
function isModern({ meta, method }: JsonRpcMessage, { headers }: HttpRequest): boolean {
  const version = headerIn(headers, 'mcp-protocol-version')
  const hasModernHeader = version !== undefined && !LEGACY_VERSIONS.includes(version) && method !== 'initialize'
  return hasModernHeader || meta.has(META.version)
}
