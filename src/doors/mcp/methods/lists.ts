import { LRUCache } from 'lru-cache'
import type { CallableScope } from '../../../gate/lifecycle/queries.js'
import { Refusal } from '../../../grants/refusal.js'
import type { ToolClasses } from '../classify.js'
import type { ClientRequest } from '../downstream/client-request.js'
import { joinedName, LISTS, type ListKind, scopeName } from '../protocol/names.js'
import { ERROR, type Era, errorReply, type JsonRpcReply } from '../protocol/protocol.js'
import { fieldsOf, objectText, type RawJsonObject } from '../protocol/raw-json.js'
import type { Listing } from '../upstream/listing.js'
import type { McpServer } from '../upstream/server.js'
import { absence, fanOut } from './fan-out.js'

const WRITTEN = { max: 1000, maxSize: 32_000_000 }

/** The entries of a list as one kind of caller sees them, and what they were made from. */
interface Written {
  text: string
  sources: { classes: ToolClasses; pages: readonly string[] }[]
}

/** Lists of what a grant could use. The servers are asked each time; what is made of an unchanged answer is kept. */
export class Lists {
  private readonly written = new LRUCache<string, Written>({ ...WRITTEN, sizeCalculation: lengthOf })

  /** `own` are entries of the gateway's, as JSON text. */
  async answer(exchange: ClientRequest, kind: ListKind, own: string[] = []): Promise<JsonRpcReply> {
    const { scope, client, grant, request } = exchange
    const { capability } = LISTS[kind]
    const reach = await scope.services.queries.callable(grant)
    if (reach instanceof Refusal) return scope.refuse(request.method, reach)
    let offered = scope.serverName === undefined || kind === 'tools'
    const gathered = await fanOut(scope, client, (link) => {
      offered ||= link.serverInfo.capabilities[capability] !== undefined
      return link.lists.read(kind, client)
    })
    const refusal = absence(scope, gathered)
    if (refusal) return refusal
    if (!offered) return errorReply(ERROR.methodNotFound, `This server has no ${capability}.`)

    const { found, missing } = gathered
    const key = JSON.stringify([kind, client.era, scope.serverName, scope.caller.token?.classes, reach.key])
    let written = this.written.get(key)
    if (written === undefined || !isOf(written, found)) {
      const sources = found.map(([{ classes }, { pages }]) => ({ classes, pages }))
      written = { text: entriesOf(exchange, kind, found, reach).join(','), sources }
      this.written.set(key, written)
    }
    await exchange.writer.memory.roomFor(written.text.length)
    const entries = written.text === '' ? own : [written.text, ...own]
    const result: RawJsonObject = new Map([[kind, `[${entries.join(',')}]`]])
    if (Object.keys(missing).length > 0) result.set('_meta', JSON.stringify({ 'metegate/unavailable': missing }))
    return { result }
  }
}

function lengthOf({ text, sources }: Written): number {
  return sources.flatMap(({ pages }) => pages).reduce((sum, page) => sum + page.length, text.length + 1)
}

/** A reload gives every server new classes, and so makes all that was written stale. */
function isOf({ sources }: Written, found: [McpServer, Listing][]): boolean {
  const same = ([server, listing]: [McpServer, Listing], index: number): boolean =>
    sources[index]?.classes === server.classes && listing.consistsOf(sources[index].pages)
  return sources.length === found.length && found.every(same)
}

/** Those of which some use could be in scope, whatever its arguments. */
function entriesOf(
  { scope, client }: ClientRequest,
  kind: ListKind,
  found: [McpServer, Listing][],
  reach: CallableScope,
): string[] {
  const narrowed = scope.caller.token?.classes
  const renamed = scope.serverName === undefined && LISTS[kind].namedBy === 'name'
  const entries = new Map<string, string>()
  for (const [server, listing] of found) {
    for (const [name, text] of listing.entries) {
      const address = { kind: 'tools', name: scopeName(server.name, kind, name) } as const
      const classes = kind === 'tools' ? server.classes.possible(name) : (['read'] as const)
      if (!classes.some((one) => narrowed?.includes(one) !== false && reach.couldCall(address, one))) continue
      const shownAs = renamed ? joinedName(server.name, name) : name
      const entry = fieldsOf(text)
      if (renamed) entry.set('name', `"${shownAs}"`)
      if (kind === 'tools') fitSchemas(entry, client.era)
      // Where two servers list one URI, the first serves it.
      if (!entries.has(shownAs)) entries.set(shownAs, objectText(entry))
    }
  }
  return [...entries.values()]
}

/** A client rejects a whole list over one schema that is not an object's, and the list may hold many servers' tools. */
function fitSchemas(tool: RawJsonObject, era: Era): void {
  const input = fieldsOf(tool.get('inputSchema'))
  if (input.get('type') !== '"object"') tool.set('inputSchema', objectText(input.set('type', '"object"')))
  if (era === 'legacy' && fieldsOf(tool.get('outputSchema')).get('type') !== '"object"') tool.delete('outputSchema')
}
