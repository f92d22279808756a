import { LRUCache } from 'lru-cache'
import type { CallableScope } from '../../../gate/lifecycle/queries.js'
import { Refusal } from '../../../grants/refusal.js'
import type { ToolClasses } from '../classify.js'
import type { ClientRequest } from '../downstream/client-request.js'
import { ERROR, errorReply, type JsonRpcReply } from '../protocol/json-rpc.js'
import { joinedName, scopeName } from '../protocol/names.js'
import { type Era, LISTS, type ListKind } from '../protocol/protocol.js'
import { fieldsOf, objectText, type RawJsonObject } from '../protocol/raw-json.js'
import { allowStructuredNote, wantsStructuredNotes } from '../structured-notes.js'
import type { Listing } from '../upstream/listing.js'
import type { McpServer } from '../upstream/server.js'
import { fanOut } from './fan-out.js'

/** Limits the cached lists by number, and by the characters in them and their sources. Both are round guesses. */
const CACHE_BOUNDS = { max: 1000, maxSize: 32_000_000 }

/** The entries of a list as one kind of caller sees them, and the servers' lists that they were made from. */
interface MergedList {
  text: string
  sources: { classes: ToolClasses; pages: readonly string[] }[]
}

/** Merges the servers' lists and filters them for a grant. The servers are always asked; only the merging is cached. */
export class MergedLists {
  private readonly cache = new LRUCache<string, MergedList>({ ...CACHE_BOUNDS, sizeCalculation: lengthOf })

  /** `builtin` holds the entries of the gateway's own tools, as JSON text. */
  async list(request: ClientRequest, kind: ListKind, builtin: string[] = []): Promise<JsonRpcReply> {
    const { view, client, grant, message } = request
    const { capability } = LISTS[kind]
    const callable = await view.services.queries.callable(grant)
    if (callable instanceof Refusal) return view.refuse(message.method, callable)
    let isOffered = view.serverName === undefined || kind === 'tools'
    const { found, missing, error } = await fanOut(view, client, (session) => {
      isOffered ||= session.serverInfo.capabilities[capability] !== undefined
      return session.lists.read(kind, client)
    })
    if (error) return error
    if (!isOffered) return errorReply(ERROR.methodNotFound, `This server has no ${capability}.`)

    const key = JSON.stringify([
      kind,
      client.era,
      wantsStructuredNotes(client),
      view.serverName,
      view.caller.token?.classes,
      callable.key,
    ])
    let merged = this.cache.get(key)
    if (merged === undefined || !isMadeFrom(merged, found)) {
      const sources = found.map(([{ classes }, { pages }]) => ({ classes, pages }))
      merged = { text: visibleEntries(request, kind, found, callable).join(','), sources }
      this.cache.set(key, merged)
    }
    await request.writer.replyMemory.roomFor(merged.text.length)
    const entries = merged.text === '' ? builtin : [merged.text, ...builtin]
    const result: RawJsonObject = new Map([[kind, `[${entries.join(',')}]`]])
    if (Object.keys(missing).length > 0) result.set('_meta', JSON.stringify({ 'metegate/unavailable': missing }))
    return { result }
  }
}

function lengthOf({ text, sources }: MergedList): number {
  return sources.flatMap(({ pages }) => pages).reduce((sum, page) => sum + page.length, text.length + 1)
}

/**
 * Whether a cached list was made from these listings. A reload gives every server new classes, so it makes all stale.
 */
function isMadeFrom({ sources }: MergedList, found: [McpServer, Listing][]): boolean {
  const same = ([server, listing]: [McpServer, Listing], index: number): boolean =>
    sources[index]?.classes === server.classes && listing.consistsOf(sources[index].pages)
  return sources.length === found.length && found.every(same)
}

/** The entries that the grant could use with at least some arguments, as JSON text. */
function visibleEntries(
  { view, client }: ClientRequest,
  kind: ListKind,
  found: [McpServer, Listing][],
  callable: CallableScope,
): string[] {
  const tokenClasses = view.caller.token?.classes
  const renamed = view.serverName === undefined && LISTS[kind].namedBy === 'name'
  const entries = new Map<string, string>()
  for (const [server, listing] of found) {
    for (const [name, text] of listing.entries) {
      const address = { kind: 'tools', name: scopeName(server.name, kind, name) } as const
      const classes = kind === 'tools' ? server.classes.possible(name) : (['read'] as const)
      if (!classes.some((one) => (tokenClasses?.includes(one) ?? true) && callable.couldCall(address, one))) continue
      const shownAs = renamed ? joinedName(server.name, name) : name
      const entry = fieldsOf(text)
      if (renamed) entry.set('name', `"${shownAs}"`)
      if (kind === 'tools') repairSchemas(entry, client.era)
      if (kind === 'tools' && wantsStructuredNotes(client)) allowStructuredNote(entry)
      // Where two servers list one URI, the first serves it.
      if (!entries.has(shownAs)) entries.set(shownAs, objectText(entry))
    }
  }
  return [...entries.values()]
}

/**
 * Repairs schemas whose type is not `object`. A client would reject the whole list for one, with all servers' tools.
 */
function repairSchemas(tool: RawJsonObject, era: Era): void {
  const input = fieldsOf(tool.get('inputSchema'))
  if (input.get('type') !== '"object"') tool.set('inputSchema', objectText(input.set('type', '"object"')))
  if (era === 'legacy' && fieldsOf(tool.get('outputSchema')).get('type') !== '"object"') tool.delete('outputSchema')
}
