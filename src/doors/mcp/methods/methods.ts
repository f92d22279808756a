import { OWN_SERVER } from '../../../config/sections/tools.js'
import type { BuiltinTool } from '../../../gate/builtin-tool.js'
import { refusalOfMarker } from '../../../gate/markers.js'
import { JsonObject } from '../../../grants/json.js'
import { Refusal } from '../../../grants/refusal.js'
import { holdsMarker } from '../../../redaction/spelling-search.js'
import type { ClientRequest } from '../downstream/client-request.js'
import type { Followed } from '../downstream/notification-stream.js'
import { type MeteredCall, pass } from '../forwarder.js'
import { addStanding } from '../messages.js'
import { climbs, joinedName, scopeName } from '../protocol/names.js'
import { ERROR, errorReply, type JsonRpcReply, resultReply } from '../protocol/protocol.js'
import { fieldsFrom, fieldsOf, objectText, type RawJsonObject, stringOf } from '../protocol/raw-json.js'
import type { ServerSession } from '../upstream/session.js'
import { CANCELLED, type Failure } from '../upstream/transport/transport.js'
import { Lists } from './lists.js'
import { type CallRoute, route } from './routing.js'
import { Tasks } from './tasks.js'

const MAX_FOLLOWED_URI_LENGTH = 8192

/** What each MCP method means, whichever era it came in. A method that is not here never reaches a server. */
export class Methods {
  readonly tasks = new Tasks()
  private readonly lists = new Lists()
  private readonly own: Map<string, BuiltinTool>

  constructor(own: BuiltinTool[]) {
    this.own = new Map(own.map((tool) => [joinedName(OWN_SERVER, tool.name), tool]))
  }

  async answer(exchange: ClientRequest): Promise<JsonRpcReply> {
    const { scope, client, request } = exchange
    switch (request.method) {
      case 'tools/call':
        return this.callTool(exchange)
      case 'tools/list':
        return this.lists.answer(exchange, 'tools', scope.serverName === undefined ? this.ownEntries(exchange) : [])
      case 'prompts/list':
        return this.lists.answer(exchange, 'prompts')
      case 'resources/list':
        return this.lists.answer(exchange, 'resources')
      case 'resources/templates/list':
        return this.lists.answer(exchange, 'resourceTemplates')
      case 'prompts/get':
        return this.read(exchange, 'prompts')
      case 'resources/read':
        return this.read(exchange, 'resources')
      case 'completion/complete':
        return this.complete(exchange)
      case 'tasks/get':
      case 'tasks/result':
      case 'tasks/update':
      case 'tasks/cancel':
        return this.tasks.relay(exchange)
      case 'tasks/list':
        return client.era === 'legacy' ? this.tasks.list(exchange) : unknownMethod(exchange)
      default:
        return unknownMethod(exchange)
    }
  }

  /** Subscribing to a resource is one read of it. */
  async follow(exchange: ClientRequest, uri: string | undefined, followed: Followed): Promise<JsonRpcReply> {
    if (uri !== undefined && uri.length > MAX_FOLLOWED_URI_LENGTH) {
      return errorReply(ERROR.invalidParams, `A URI to follow has at most ${MAX_FOLLOWED_URI_LENGTH} characters.`)
    }
    const found = await route(exchange, 'resources', fieldsFrom({ uri }))
    if ('error' in found) return found
    const { server, name } = found
    const uris = followed.at(server.name)
    const had = uris.has(name)
    const instead = async (link: ServerSession): Promise<JsonRpcReply | Failure> => {
      uris.add(name)
      const upstream = server.pool.find(exchange.grant.root, exchange.client)
      upstream?.pruneSubscriptions()
      const reply = await exchange.cancellation.until(link.subscribe(name, exchange))
      if (reply === undefined) upstream?.checkLiveness()
      return reply ?? CANCELLED
    }
    const metered = reading(exchange, 'resources', found)
    const reply = await pass(exchange, { ...metered, instead, offered: (has) => has.resources?.subscribe }, this.tasks)
    if ('error' in reply && !had) uris.delete(name)
    return reply
  }

  private async callTool(exchange: ClientRequest): Promise<JsonRpcReply> {
    const { params, checked } = exchange.request
    const args = checked.get('arguments') ?? new JsonObject()
    if (!(args instanceof JsonObject)) return errorReply(ERROR.invalidParams, "A tool's arguments are an object.")
    const own = exchange.scope.serverName === undefined ? this.own.get(stringOf(params.get('name')) ?? '') : undefined
    if (own !== undefined) return callOwn(exchange, own, args)
    if (!holdsMarker(params.get('arguments') ?? '')) return this.sendCall(exchange, args)
    const { services, caller } = exchange.scope
    return refusalOfMarker(services.store, caller.grant).then((refusal) => this.sendCall(exchange, args, refusal))
  }

  /** A call that is no read gets `refusalOfWrite`, if there is one. */
  private sendCall(exchange: ClientRequest, args: JsonObject, refusalOfWrite?: Refusal): Promise<JsonRpcReply> {
    return this.send(exchange, 'tools', exchange.request.params, ({ server, name, named }) => {
      const kind = server.classes.of(name, args)
      const target = scopeName(server.name, 'tools', name)
      return { target, class: kind === 'read' ? kind : (refusalOfWrite ?? kind), args, server, params: named }
    })
  }

  private read(exchange: ClientRequest, kind: 'prompts' | 'resources'): Promise<JsonRpcReply> {
    return this.send(exchange, kind, exchange.request.params, (found) => reading(exchange, kind, found))
  }

  /** A completion is a read of the prompt or the template that it is for. */
  private complete(exchange: ClientRequest): Promise<JsonRpcReply> {
    const { params } = exchange.request
    const ref = fieldsOf(params.get('ref'))
    const isPrompt = stringOf(ref.get('type')) === 'ref/prompt'
    const kind = isPrompt ? 'prompts' : 'resources'
    // Made anew, so that it names nothing but what is judged.
    const subject = isPrompt
      ? { type: 'ref/prompt', name: stringOf(ref.get('name')) }
      : { type: 'ref/resource', uri: stringOf(ref.get('uri')) }
    return this.send(exchange, kind, fieldsFrom(subject), (found) => ({
      ...reading(exchange, kind, found),
      params: new Map(params).set('ref', objectText(found.named)),
      offered: (has) => has.completions,
    }))
  }

  /** Finds the server of what `subject` names, and passes the gate to it. */
  private async send(
    exchange: ClientRequest,
    kind: 'tools' | 'prompts' | 'resources',
    subject: RawJsonObject,
    errandFor: (found: CallRoute) => MeteredCall,
  ): Promise<JsonRpcReply> {
    const found = await route(exchange, kind, subject)
    return 'error' in found ? found : await pass(exchange, errandFor(found), this.tasks)
  }

  private ownEntries({ scope }: ClientRequest): string[] {
    return [...this.own]
      .filter(([, tool]) => tool.offered?.(scope.caller) ?? true)
      .map(([name, { description, inputSchema, annotations }]) =>
        JSON.stringify({ name, description, inputSchema, annotations }),
      )
  }
}

function reading(
  { request }: ClientRequest,
  kind: 'prompts' | 'resources',
  { server, name, named }: CallRoute,
): MeteredCall {
  const unsafe = kind === 'resources' && climbs(name)
  return {
    target: scopeName(server.name, kind, name),
    class: unsafe ? new Refusal('ambiguous_request', 'The URI has a dot segment or stray white space.') : 'read',
    args: kind === 'prompts' ? (request.checked.get('arguments') ?? new JsonObject()) : new JsonObject([['uri', name]]),
    server,
    params: named,
    offered: (has) => has[kind],
  }
}

async function callOwn(
  { scope, cancellation }: ClientRequest,
  tool: BuiltinTool,
  args: JsonObject,
): Promise<JsonRpcReply> {
  const answer = await tool.call(scope.caller, args, cancellation)
  if (answer instanceof Refusal) return scope.refusalReply('tools/call', answer)
  const { text, structured, isError, draw } = answer
  const reply = resultReply({ content: [{ type: 'text', text }], structuredContent: structured, isError })
  if (draw !== undefined) addStanding(reply.result, draw)
  return reply
}

async function unknownMethod({ scope, request: { method } }: ClientRequest): Promise<JsonRpcReply> {
  // Not `out_of_scope`: hosts probe for methods on their own, and that must not spoil an agent's record.
  const refusal = new Refusal('not_found', 'Metegate cannot classify this method, so it passes it to no server.')
  await scope.services.gate.refuse(scope.caller, { door: 'tools', method, target: scope.serverName ?? 'mcp' }, refusal)
  return errorReply(ERROR.methodNotFound, `Method not found. ${refusal.detail}`, {
    'metegate/refusal': refusal.toProblem(),
  })
}
