import { OWN_SERVER } from '../../config/tools.js'
import type { OwnTool } from '../../gate/own-tool.js'
import { type Json, JsonObject } from '../../grants/json.js'
import type { Class } from '../../grants/operation.js'
import { Refusal } from '../../grants/refusal.js'
import type { Exchange } from './exchange.js'
import type { Followed } from './feed.js'
import { list } from './lists.js'
import { climbs, joinedName, scopeName } from './names.js'
import { type Errand, McpPassage } from './passage.js'
import { ERROR, errorReply, type Reply, resultReply } from './protocol.js'
import { type Fields, fieldsFrom, fieldsOf, objectText, stringOf } from './raw-json.js'
import { type Route, routeName, routeUri } from './routing.js'
import { Tasks } from './tasks.js'
import type { ListKind } from './upstream/catalogue.js'
import type { Link } from './upstream/link.js'
import type { Sent } from './upstream/peer.js'
import { addStanding } from './wording.js'

const MAX_FOLLOWED_URI_LENGTH = 8192

/** A request in the gate's terms. */
interface Use extends Errand {
  method: string
  target: string
  class: Class | Refusal
  args: Json
}

/** What each MCP method means, whichever era it came in. A method that is not here never reaches a server. */
export class Methods {
  readonly tasks = new Tasks()
  private readonly own: Map<string, OwnTool>

  constructor(own: OwnTool[]) {
    this.own = new Map(own.map((tool) => [joinedName(OWN_SERVER, tool.name), tool]))
  }

  answer(exchange: Exchange): Reply | Promise<Reply> {
    const { view, client, request } = exchange
    switch (request.method) {
      case 'tools/call':
        return this.callTool(exchange)
      case 'tools/list':
        return list(view, client, 'tools', view.only === undefined ? this.ownEntries(exchange) : [])
      case 'prompts/list':
        return list(view, client, 'prompts')
      case 'resources/list':
        return list(view, client, 'resources')
      case 'resources/templates/list':
        return list(view, client, 'resourceTemplates')
      case 'prompts/get':
        return this.read(exchange, 'prompts', request.params, (named) => named)
      case 'resources/read':
        return this.read(exchange, 'resources', request.params, (named) => named)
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
  async follow(exchange: Exchange, uri: string | undefined, followed: Followed): Promise<Reply> {
    if (uri !== undefined && uri.length > MAX_FOLLOWED_URI_LENGTH) {
      return errorReply(ERROR.invalidParams, `A URI to follow has at most ${MAX_FOLLOWED_URI_LENGTH} characters.`)
    }
    const params = fieldsFrom({ uri })
    const route = await locate(exchange, 'resources', params)
    if (!('server' in route)) return route
    const { view, client } = exchange
    const uris = followed.at(route.server.name)
    const had = uris.has(route.name)
    const instead = (link: Link): Sent => {
      uris.add(route.name)
      route.server.pool.find(view.caller.grant.root, client)?.pruneSubscriptions()
      return link.subscribe(route.name, client)
    }
    const use = reading(exchange, 'resources', route, params)
    const reply = await this.pass(exchange, { ...use, instead, offered: ({ resources }) => resources?.subscribe })
    if ('error' in reply && !had) uris.delete(route.name)
    return reply
  }

  private async callTool(exchange: Exchange): Promise<Reply> {
    const { method, params, checked } = exchange.request
    const args = checked.get('arguments') ?? new JsonObject()
    if (!(args instanceof JsonObject)) return errorReply(ERROR.invalidParams, "A tool's arguments are an object.")
    const own = exchange.view.only === undefined ? this.own.get(stringOf(params.get('name')) ?? '') : undefined
    if (own !== undefined) return callOwn(exchange, own, args)

    const route = await locate(exchange, 'tools', params)
    if (!('server' in route)) return route
    const { server, name } = route
    return this.pass(exchange, {
      server,
      params: new Map(params).set('name', JSON.stringify(name)),
      method,
      target: scopeName(server.name, 'tools', name),
      class: server.classes.of(name, args),
      args,
    })
  }

  /** A completion is a read of the prompt or the template that it is for. */
  private complete(exchange: Exchange): Promise<Reply> {
    const { params } = exchange.request
    const ref = fieldsOf(params.get('ref'))
    const kind = stringOf(ref.get('type')) === 'ref/prompt' ? 'prompts' : 'resources'
    const type = kind === 'prompts' ? '"ref/prompt"' : '"ref/resource"'
    const subject = new Map([...ref].filter(([key]) => key === (kind === 'prompts' ? 'name' : 'uri'))).set('type', type)
    return this.read(exchange, kind, subject, (named) => new Map(params).set('ref', objectText(named)))
  }

  /** `subject` names what is read; `paramsWith` makes the params from it, once it bears the server's own name. */
  private async read(
    exchange: Exchange,
    kind: 'prompts' | 'resources',
    subject: Fields,
    paramsWith: (named: Fields) => Fields,
  ): Promise<Reply> {
    const route = await locate(exchange, kind, subject)
    if (!('server' in route)) return route
    const named = kind === 'prompts' ? new Map(subject).set('name', JSON.stringify(route.name)) : subject
    return this.pass(exchange, reading(exchange, kind, route, paramsWith(named)))
  }

  private pass(exchange: Exchange, use: Use): Promise<Reply> {
    const { view } = exchange
    const { method, target, args } = use
    if (use.class instanceof Refusal) return view.refuse(method, use.class, target)
    const address = { kind: 'tools', name: target } as const
    const operation = { door: 'tools', class: use.class, method, address, target, args } as const
    return new Promise((resolve, reject) => {
      const answer = (reply: Reply | Refusal): void =>
        resolve(reply instanceof Refusal ? view.word(method, reply) : reply)
      const passage = new McpPassage(exchange, use, this.tasks, answer)
      view.gate.pass(view.caller, operation, passage).then(
        (end) => {
          passage.release()
          // Nearly always the passage has answered already.
          if (end instanceof Refusal) answer(end)
          else if (exchange.cancelled) answer(errorReply(ERROR.internal, 'Cancelled.'))
        },
        (error) => {
          passage.release()
          reject(error)
        },
      )
    })
  }

  private ownEntries({ view }: Exchange): string[] {
    return [...this.own]
      .filter(([, tool]) => tool.offered?.(view.caller) ?? true)
      .map(([name, { description, inputSchema, annotations }]) =>
        JSON.stringify({ name, description, inputSchema, annotations }),
      )
  }
}

async function locate(
  { view, client }: Exchange,
  kind: 'tools' | 'prompts' | 'resources',
  subject: Fields,
): Promise<Route | Reply> {
  const key = kind === 'resources' ? 'uri' : 'name'
  const name = stringOf(subject.get(key))
  if (name === undefined) return errorReply(ERROR.invalidParams, `The request needs a ${key}.`)
  if (kind === 'resources') {
    const route = await routeUri(view, client, name)
    return route ?? errorReply(ERROR.legacyResourceNotFound, 'Resource not found', { uri: name })
  }
  const route = await routeName(view, client, kind, name)
  return route ?? errorReply(ERROR.invalidParams, `Nothing is named ${JSON.stringify(name)}. See ${kind}/list.`)
}

function reading({ request }: Exchange, kind: ListKind, { server, name }: Route, params: Fields): Use {
  const { method, checked } = request
  const unsafe = kind === 'resources' && climbs(name)
  return {
    server,
    params,
    offered: (capabilities) => capabilities[method === 'completion/complete' ? 'completions' : kind],
    method,
    target: scopeName(server.name, kind, name),
    class: unsafe ? new Refusal('ambiguous_request', 'The URI has a dot segment or stray white space.') : 'read',
    args: kind === 'prompts' ? (checked.get('arguments') ?? new JsonObject()) : new JsonObject([['uri', name]]),
  }
}

async function callOwn(exchange: Exchange, tool: OwnTool, args: JsonObject): Promise<Reply> {
  const abort = new AbortController()
  exchange.onCancel = () => abort.abort()
  if (exchange.cancelled) abort.abort()
  const answer = await tool.call(exchange.view.caller, args, abort.signal)
  if (answer instanceof Refusal) return exchange.view.word('tools/call', answer)
  const { text, structured, isError, draw } = answer
  const reply = resultReply({ content: [{ type: 'text', text }], structuredContent: structured, isError })
  if (draw !== undefined) addStanding(reply.result, draw)
  return reply
}

async function unknownMethod({ view, request: { method } }: Exchange): Promise<Reply> {
  // Not `out_of_scope`: hosts probe for methods on their own, and that must not spoil an agent's record.
  const refusal = new Refusal('not_found', 'Metegate cannot classify this method, so it passes it to no server.')
  await view.gate.refuse(view.caller, { door: 'tools', method, target: view.only ?? 'mcp' }, refusal)
  return errorReply(ERROR.methodNotFound, `Method not found. ${refusal.detail}`, {
    'metegate/refusal': refusal.toProblem(),
  })
}
