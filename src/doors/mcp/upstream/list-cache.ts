import { Cancellation, withTimeout } from '../../../async/cancellation.js'
import { SingleFlight } from '../../../async/single-flight.js'
import type { McpClientInfo } from '../call.js'
import { LISTS, type ListKind } from '../protocol/names.js'
import type { JsonRpcReply } from '../protocol/protocol.js'
import { ERROR, errorCode } from '../protocol/protocol.js'
import { fieldsFrom, type RawJsonObject, stringOf } from '../protocol/raw-json.js'
import type { ServerInfo } from './handshake.js'
import { asFailure } from './handshake.js'
import { Listing } from './listing.js'
import { type Failure, MAX_REPLY_BYTES } from './transport/transport.js'

const MAX_PAGES = 1000
const PAGE_TIMEOUT_MS = 60_000

/** By the notification that announces one: the lists that it concerns, and how a modern client asks for it. */
export const LIST_CHANGES = new Map<string, { kinds: ListKind[]; filter: string }>([
  ['notifications/tools/list_changed', { kinds: ['tools'], filter: 'toolsListChanged' }],
  ['notifications/prompts/list_changed', { kinds: ['prompts'], filter: 'promptsListChanged' }],
  [
    'notifications/resources/list_changed',
    { kinds: ['resources', 'resourceTemplates'], filter: 'resourcesListChanged' },
  ],
])

/** What the cache needs of the `ServerSession` that owns it. */
interface ListSource {
  readonly serverInfo: ServerInfo
  request(
    method: string,
    params: RawJsonObject,
    client: McpClientInfo,
    cancellation: Cancellation,
  ): Promise<JsonRpcReply | Failure>
}

/** A server's lists, each read whole, with one reading under way at a time. */
export class ListCache {
  private readonly known = new Map<ListKind, Listing>()
  private readonly reading = new SingleFlight<Listing | Failure, ListKind>()

  constructor(
    private readonly link: ListSource,
    private readonly toolsListed: (tools: Listing) => Promise<void>,
  ) {}

  /** As last read, if it has been and has not changed since. */
  peek(kind: ListKind): Listing | undefined {
    return this.known.get(kind)
  }

  /** As last read, or else as read now. */
  async recall(kind: ListKind, client: McpClientInfo): Promise<Listing | Failure> {
    return this.peek(kind) ?? this.read(kind, client)
  }

  /** Asks the server, because many change their lists without saying so. */
  read(kind: ListKind, client: McpClientInfo): Promise<Listing | Failure> {
    return this.reading.run(async (isCurrent) => {
      const listing = await this.listing(kind, client)
      if (listing instanceof Listing && kind === 'tools') await this.toolsListed(listing)
      if (listing instanceof Listing && isCurrent()) this.known.set(kind, listing)
      return listing
    }, kind)
  }

  forget(kind: ListKind): void {
    this.known.delete(kind)
    this.reading.forget(kind)
  }

  private async listing(kind: ListKind, client: McpClientInfo): Promise<Listing | Failure> {
    try {
      const pages = await this.pages(kind, client)
      if (!Array.isArray(pages)) return pages
      const last = this.peek(kind)
      return last?.consistsOf(pages) ? last : new Listing(kind, pages)
    } catch (error) {
      if (!(error instanceof SyntaxError)) throw error
      return { failure: `sent a list of ${kind} that cannot be read (${error.message})`, sent: 'no' }
    }
  }

  private async pages(kind: ListKind, client: McpClientInfo): Promise<string[] | Failure> {
    const { method, capability } = LISTS[kind]
    const pages: string[] = []
    // Tools are asked for regardless: small servers often forget to declare them.
    if (kind !== 'tools' && !this.link.serverInfo.capabilities[capability]) return pages

    const cursors = new Set<string>()
    const tooSlow = new Cancellation()
    let params: RawJsonObject = new Map()
    for (let size = 0; pages.length < MAX_PAGES && size < MAX_REPLY_BYTES; ) {
      const reply = await withTimeout(PAGE_TIMEOUT_MS, this.link.request(method, params, client, tooSlow))
      if (reply === undefined) {
        tooSlow.cancel()
        return { failure: `did not answer ${method}`, sent: 'no' }
      }
      if ('error' in reply && errorCode(reply) === ERROR.methodNotFound) return pages
      if (!('result' in reply)) return asFailure(method, reply)

      const page = reply.result.get(kind) ?? '[]'
      pages.push(page)
      size += page.length
      const cursor = stringOf(reply.result.get('nextCursor'))
      if (cursor === undefined || cursors.has(cursor)) return pages
      cursors.add(cursor)
      params = fieldsFrom({ cursor })
    }
    return { failure: `lists more ${kind} than ${MAX_PAGES} pages or ${MAX_REPLY_BYTES / 2 ** 20} MiB`, sent: 'no' }
  }
}
