import { OWN_SERVER } from '../../config/tools.js'
import { refusalOfMarker } from '../../gate/markers.js'
import type { OwnTool } from '../../gate/own-tool.js'
import { JsonObject } from '../../grants/json.js'
import { Refusal } from '../../grants/refusal.js'
import { holdsMarker } from '../../ledger/spelling-search.js'
import type { Exchange } from './downstream/exchange.js'
import type { Followed } from './downstream/feed.js'
import { Lists } from './lists.js'
import { climbs, joinedName, scopeName } from './names.js'
import { type Errand, pass } from './passage.js'
import { ERROR, errorReply, type Reply, resultReply } from './protocol.js'
import { type Fields, fieldsFrom, fieldsOf, objectText, stringOf } from './raw-json.js'
import { type Route, route } from './routing.js'
import { Tasks } from './tasks.js'
import type { Link } from './upstream/link.js'
import { CANCELLED, type Failure } from './upstream/wire.js'
import { addStanding } from './wording.js'

const MAX_FOLLOWED_URI_LENGTH = 8192

/** What each MCP method means, whichever era it came in. A method that is not here never reaches a server. */
export class Methods {
  readonly tasks = new Tasks()
  private readonly lists = new Lists()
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
        return this.lists.answer(exchange, 'tools', view.only === undefined ? this.ownEntries(exchange) : [])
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
  async follow(exchange: Exchange, uri: string | undefined, followed: Followed): Promise<Reply> {
    if (uri !== undefined && uri.length > MAX_FOLLOWED_URI_LENGTH) {
      return errorReply(ERROR.invalidParams, `A URI to follow has at most ${MAX_FOLLOWED_URI_LENGTH} characters.`)
    }
    const found = await route(exchange, 'resources', fieldsFrom({ uri }))
    if ('error' in found) return found
    const { server, name } = found
    const uris = followed.at(server.name)
    const had = uris.has(name)
    const instead = async (link: Link): Promise<Reply | Failure> => {
      uris.add(name)
      const upstream = server.pool.find(exchange.grant.root, exchange.client)
      upstream?.pruneSubscriptions()
      const reply = await exchange.cancellation.until(link.subscribe(name, exchange))
      if (reply === undefined) upstream?.checkLiveness()
      return reply ?? CANCELLED
    }
    const errand = reading(exchange, 'resources', found)
    const reply = await pass(exchange, { ...errand, instead, offered: (has) => has.resources?.subscribe }, this.tasks)
    if ('error' in reply && !had) uris.delete(name)
    return reply
  }

  private callTool(exchange: Exchange): Reply | Promise<Reply> {
    const { params, checked } = exchange.request
    const args = checked.get('arguments') ?? new JsonObject()
    if (!(args instanceof JsonObject)) return errorReply(ERROR.invalidParams, "A tool's arguments are an object.")
    const own = exchange.view.only === undefined ? this.own.get(stringOf(params.get('name')) ?? '') : undefined
    if (own !== undefined) return callOwn(exchange, own, args)
    if (!holdsMarker(params.get('arguments') ?? '')) return this.sendCall(exchange, args)
    const { gate, caller } = exchange.view
    return refusalOfMarker(gate.core.store, caller.grant).then((refusal) => this.sendCall(exchange, args, refusal))
  }

  /** A call that is no read gets `refusalOfWrite`, if there is one. */
  private sendCall(exchange: Exchange, args: JsonObject, refusalOfWrite?: Refusal): Reply | Promise<Reply> {
    return this.send(exchange, 'tools', exchange.request.params, ({ server, name, named }) => {
      const kind = server.classes.of(name, args)
      const target = scopeName(server.name, 'tools', name)
      return { target, class: kind === 'read' ? kind : (refusalOfWrite ?? kind), args, server, params: named }
    })
  }

  private read(exchange: Exchange, kind: 'prompts' | 'resources'): Reply | Promise<Reply> {
    return this.send(exchange, kind, exchange.request.params, (found) => reading(exchange, kind, found))
  }

  /** A completion is a read of the prompt or the template that it is for. */
  private complete(exchange: Exchange): Reply | Promise<Reply> {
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

  /** Finds the server of what `subject` names, which is nearly always known at once, and passes the gate to it. */
  private send(
    exchange: Exchange,
    kind: 'tools' | 'prompts' | 'resources',
    subject: Fields,
    errandFor: (found: Route) => Errand,
  ): Reply | Promise<Reply> {
    const go = (found: Route | { error: Fields }): Reply | Promise<Reply> =>
      'error' in found ? found : pass(exchange, errandFor(found), this.tasks)
    const routing = route(exchange, kind, subject)
    return routing instanceof Promise ? routing.then(go) : go(routing)
  }

  private ownEntries({ view }: Exchange): string[] {
    return [...this.own]
      .filter(([, tool]) => tool.offered?.(view.caller) ?? true)
      .map(([name, { description, inputSchema, annotations }]) =>
        JSON.stringify({ name, description, inputSchema, annotations }),
      )
  }
}

function reading({ request }: Exchange, kind: 'prompts' | 'resources', { server, name, named }: Route): Errand {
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

async function callOwn({ view, cancellation }: Exchange, tool: OwnTool, args: JsonObject): Promise<Reply> {
  const abort = new AbortController()
  cancellation.onCancel = () => abort.abort()
  if (cancellation.cancelled) abort.abort()
  const answer = await tool.call(view.caller, args, abort.signal)
  cancellation.onCancel = undefined
  if (answer instanceof Refusal) return view.word('tools/call', answer)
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
