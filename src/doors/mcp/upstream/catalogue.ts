import type { Client } from '../call.js'
import type { Capabilities } from '../capabilities.js'
import { within } from '../patience.js'
import { ERROR, errorCode } from '../protocol.js'
import { type Fields, fieldsOf, itemsOf, stringOf } from '../raw-json.js'
import { asFailure } from './greeting.js'
import type { Sent } from './peer.js'
import { type Failure, MAX_REPLY_BYTES } from './wire.js'

const MAX_PAGES = 1000
const PAGE_TIMEOUT_MS = 60_000

/** The lists that a server keeps, by their key in a result. */
export const LISTS = {
  tools: { method: 'tools/list', capability: 'tools', namedBy: 'name' },
  prompts: { method: 'prompts/list', capability: 'prompts', namedBy: 'name' },
  resources: { method: 'resources/list', capability: 'resources', namedBy: 'uri' },
  resourceTemplates: { method: 'resources/templates/list', capability: 'resources', namedBy: 'uriTemplate' },
} as const

export type ListKind = keyof typeof LISTS

/** By the notification that announces one: the lists that it concerns, and how a modern client asks for it. */
export const LIST_CHANGES = new Map<string, { kinds: ListKind[]; filter: string }>([
  ['notifications/tools/list_changed', { kinds: ['tools'], filter: 'toolsListChanged' }],
  ['notifications/prompts/list_changed', { kinds: ['prompts'], filter: 'promptsListChanged' }],
  [
    'notifications/resources/list_changed',
    { kinds: ['resources', 'resourceTemplates'], filter: 'resourcesListChanged' },
  ],
])

/** Entries by name or URI, in the server's order. */
export type Listing = Map<string, Fields>

export interface Lister {
  capabilities: Capabilities
  request(method: string, params: Fields, client: Client): Sent
  toolsListed(tools: Listing): Promise<void>
}

/** A server's lists, each read whole, with one reading under way at a time. */
export class Catalogue {
  private readonly known = new Map<ListKind, Listing>()
  private readonly reading = new Map<ListKind, Promise<Listing | Failure>>()

  constructor(private readonly server: Lister) {}

  /** As last read, if it has been and has not changed since. */
  peek(kind: ListKind): Listing | undefined {
    return this.known.get(kind)
  }

  /** Asks the server, because many change their lists without saying so. */
  read(kind: ListKind, client: Client): Promise<Listing | Failure> {
    const underWay = this.reading.get(kind)
    if (underWay) return underWay
    const reading = this.pages(kind, client)
      .catch((): Failure => ({ failure: `sent a list of ${kind} that is not JSON`, sent: 'no' }))
      .then(async (listing) => {
        if (listing instanceof Map && kind === 'tools') await this.server.toolsListed(listing)
        if (this.reading.get(kind) !== reading) return listing
        this.reading.delete(kind)
        if (listing instanceof Map) this.known.set(kind, listing)
        return listing
      })
    this.reading.set(kind, reading)
    return reading
  }

  forget(kind: ListKind): void {
    this.known.delete(kind)
    this.reading.delete(kind)
  }

  private async pages(kind: ListKind, client: Client): Promise<Listing | Failure> {
    const { method, capability, namedBy } = LISTS[kind]
    const listing: Listing = new Map()
    // Tools are asked for regardless: small servers often forget to declare them.
    if (kind !== 'tools' && !this.server.capabilities[capability]) return listing

    const cursors = new Set<string>()
    let params: Fields = new Map()
    for (let size = 0; cursors.size < MAX_PAGES && size < MAX_REPLY_BYTES; ) {
      const sent = this.server.request(method, params, client)
      const reply = await within(PAGE_TIMEOUT_MS, sent.reply)
      if (reply === undefined) {
        sent.cancel()
        return { failure: `did not answer ${method}`, sent: 'no' }
      }
      if ('error' in reply && errorCode(reply) === ERROR.methodNotFound) return listing
      if (!('result' in reply)) return asFailure(method, reply)

      for (const item of itemsOf(reply.result.get(kind))) {
        // Entries are passed on beside those of other servers, so one that is not JSON must stop here.
        JSON.parse(item)
        const entry = fieldsOf(item)
        const name = stringOf(entry.get(namedBy))
        if (name !== undefined && !listing.has(name)) listing.set(name, entry)
        size += item.length
      }
      const cursor = stringOf(reply.result.get('nextCursor'))
      if (cursor === undefined || cursors.has(cursor)) return listing
      cursors.add(cursor)
      params = new Map([['cursor', JSON.stringify(cursor)]])
    }
    return { failure: `lists more ${kind} than ${MAX_PAGES} pages or ${MAX_REPLY_BYTES / 2 ** 20} MiB`, sent: 'no' }
  }
}
