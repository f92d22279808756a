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
import type { LegacySession } from './downstream/legacy/session.js'
import { LegacySide } from './downstream/legacy/side.js'
import { isRequest, type JsonRpcMessage, readMessages, refusedCall, textOf } from './downstream/message.js'
import { sendModern } from './downstream/modern/request.js'
import { ModernSide } from './downstream/modern/side.js'
import { NotificationStreams } from './downstream/notification-stream.js'
import { ResponseWriter } from './downstream/response-writer.js'
import { budgetTool, renewTool } from './methods/builtin-tools.js'
import { Methods } from './methods/methods.js'
import { LEGACY_VERSIONS, META } from './protocol/protocol.js'
import { EndpointScope, type McpServices } from './scope.js'
import { McpServers } from './upstream/server.js'
import { wireResources } from './upstream/transport/transport.js'

const ROUTE = /^\/mcp(?:\/([^/?]+))?\/?(?:\?|$)/
/** Any other page that reaches this port has done so by rebinding its name. */
const LOCAL_ORIGIN = /^https?:\/\/(localhost|127\.0\.0\.1|\[::1\])(:\d+)?$/

/**
 * MCP over Streamable HTTP: `/mcp` for all the servers in a grant's scope, and `/mcp/NAME` for one. `downstream/` turns
 * a request of either era into an exchange, `methods.ts` says what it means, `passage.ts` takes it through the gate,
 * and `upstream/` runs the servers and speaks to them.
 */
export class McpDoor {
  private readonly feeds = new NotificationStreams()
  private readonly servers: McpServers
  private readonly legacy: LegacySide
  private readonly modern: ModernSide

  /** `extraTools` are listed beside `metegate__budget` and `metegate__renew`. */
  constructor(
    private readonly services: McpServices,
    extraTools: BuiltinTool[],
    private readonly memory: ReplyMemory,
  ) {
    this.servers = new McpServers(services, wireResources(services.httpClient, memory))
    const methods = new Methods([budgetTool(services, this.servers), renewTool(services), ...extraTools])
    this.legacy = new LegacySide(methods, this.feeds)
    this.modern = new ModernSide(methods, this.feeds)
    services.config.watch(() => {
      this.servers.configure()
      this.feeds.refresh()
    })
  }

  async handle(req: HttpRequest, res: HttpResponse): Promise<void> {
    const origin = headerIn(req.headers, 'origin')
    const route = ROUTE.exec(req.target)
    const only = route?.[1]
    const caller =
      origin === undefined || LOCAL_ORIGIN.test(origin)
        ? await this.services.gate.identify(bearerToken(headerIn(req.headers, 'authorization')))
        : new Refusal('forbidden', 'MCP is not served to web pages of other origins.')
    let refusal: Refusal | undefined
    if (caller instanceof Refusal) {
      refusal = caller
    } else if (route === null || (only !== undefined && this.servers.named(only) === undefined)) {
      refusal = new Refusal('not_found', 'There is no such MCP server.')
    } else {
      const scope = new EndpointScope(this.services, caller, this.servers, only)
      refusal = await (req.method === 'POST' ? this.post(scope, req, res) : this.ofSession(scope, req, res))
    }
    if (refusal === undefined) return
    const attempted = { door: 'tools', method: req.method, target: only ?? 'mcp' } as const
    sendRefusal(
      res,
      await this.services.gate.refuse(caller instanceof Refusal ? undefined : caller, attempted, refusal),
    )
  }

  close(): Promise<void> {
    return this.servers.close()
  }

  /** `GET` opens a legacy session's stream, and `DELETE` ends the session. */
  private async ofSession(scope: EndpointScope, req: HttpRequest, res: HttpResponse): Promise<Refusal | undefined> {
    const id = headerIn(req.headers, 'mcp-session-id')
    if (id === undefined || (req.method !== 'GET' && req.method !== 'DELETE')) {
      res.writeHead(405, ['allow', 'POST']).end()
      return undefined
    }
    const session = this.sessionOf(scope, req)
    if (session instanceof Refusal) return session
    if (req.method === 'DELETE') {
      this.legacy.sessions.end(id, session)
      res.end()
      return undefined
    }
    const ended = await scope.ended()
    if (ended === undefined) await this.legacy.stream(scope, session, this.writer(scope, res))
    return ended
  }

  /** Gives a refusal if the request as a whole is refused. One that concerns a call is that call's reply. */
  private async post(scope: EndpointScope, req: HttpRequest, res: HttpResponse): Promise<Refusal | undefined> {
    const downstream = new DownstreamRequest(req, res)
    const body = await downstream.readBody()
    if (body instanceof Refusal) return body
    const text = textOf(body)
    if (text instanceof Refusal) return text
    const atCapacity = downstream.reserveMemory(text, memoryOfJson)
    if (atCapacity !== undefined) return atCapacity
    const read = readMessages(text)
    if (read instanceof Refusal) {
      const call = refusedCall(text)
      if (call === undefined) return read
      sendModern(this.writer(scope, res), call, await scope.refuse(call.method, read))
      return undefined
    }

    const messages = Array.isArray(read) ? read : [read]
    const requests = messages.filter(isRequest)
    if (headerIn(req.headers, 'traceparent') !== undefined) for (const request of requests) carryTrace(request, req)
    // A tool call is left to the gate, so that its model is told in words. A notification asks for nothing.
    const ended = messages.some(({ id, method }) => id !== undefined && method !== 'tools/call')
      ? await scope.ended()
      : undefined
    if (ended !== undefined) return ended

    if (messages.some((message) => isModern(message, req))) {
      if (Array.isArray(read)) return new Refusal('invalid_request', 'Since 2025-06-18, MCP has no batches.')
      if (isRequest(read)) await this.modern.serve(scope, read, this.writer(scope, res))
      else res.writeHead(202, []).end()
      return undefined
    }

    const opening = requests[0]?.method === 'initialize'
    const session = opening ? this.legacy.passing(scope) : this.sessionOf(scope, req)
    if (session instanceof Refusal) return session
    for (const message of messages) this.legacy.take(session, message)
    const [first] = requests
    if (first === undefined) {
      res.writeHead(202, []).end()
    } else if (Array.isArray(read)) {
      const writer = this.writer(scope, res, requests.length)
      writer.stream()
      await Promise.all(requests.map((request) => this.legacy.serve(scope, session, request, writer)))
    } else {
      await this.legacy.serve(scope, session, first, this.writer(scope, res))
    }
    return undefined
  }

  private writer({ caller }: EndpointScope, res: HttpResponse, replies?: number): ResponseWriter {
    const { services } = this
    const recorder = new MarkerRecorder(services, caller.grant, MCP_SOURCE, () => res.abort())
    return new ResponseWriter(res, services.redactor, recorder, this.memory, replies)
  }

  private sessionOf(scope: EndpointScope, { headers }: HttpRequest): LegacySession | Refusal {
    const id = headerIn(headers, 'mcp-session-id')
    const session = id === undefined ? this.legacy.passing(scope) : this.legacy.sessions.find(scope, id)
    return session ?? new Refusal('not_found', 'This grant has no such MCP session. Initialize a new one.')
  }
}

/** A server behind stdio has no headers, so the trace travels in `_meta`, unless the client put one there itself. */
function carryTrace(request: JsonRpcMessage, { headers }: HttpRequest): void {
  if (request.meta.has('traceparent')) return
  for (const [name, value] of traceIn((name) => headerIn(headers, name))) request.meta.set(name, JSON.stringify(value))
}

function isModern({ meta, method }: JsonRpcMessage, { headers }: HttpRequest): boolean {
  const version = headerIn(headers, 'mcp-protocol-version')
  const claimed = version !== undefined && !LEGACY_VERSIONS.includes(version) && method !== 'initialize'
  return claimed || meta.has(META.version)
}
