import { Cancellation, withTimeout } from '../../../async/cancellation.js'
import { SingleFlight } from '../../../async/single-flight.js'
import type { McpClientInfo } from '../protocol/capabilities.js'
import { ERROR, errorCode } from '../protocol/json-rpc.js'
import { LISTS, type ListKind } from '../protocol/protocol.js'
import { fieldsFrom, stringOf } from '../protocol/raw-json.js'
import type { ToolDrift } from './drift.js'
import { asFailure, type ServerInfo } from './handshake.js'
import type { OutgoingRequest } from './json-rpc-client.js'
import { Listing } from './listing.js'
import { type Failure, MAX_REPLY_BYTES, type ReplyOrFailure } from './transport/transport.js'

/** Limits the pages of one list, in case a server makes up cursors for ever. It is a round guess. */
const MAX_PAGES = 1000
/** Limits the wait for one page. The SDKs' clients wait no longer than this for a reply. */
const PAGE_TIMEOUT_MS = 60_000

/** The lists of one server session. Each is read whole, and concurrent callers share one read. */
export class ListCache {
  private readonly cached = new Map<ListKind, Listing>()
  private readonly reads = new SingleFlight<Listing | Failure, ListKind>()

  constructor(
    private readonly serverInfo: ServerInfo,
    private readonly send: (request: OutgoingRequest, client: McpClientInfo) => Promise<ReplyOrFailure>,
    private readonly drift: ToolDrift | undefined,
  ) {}

  /** The list as it was last read, unless the server has announced a change since. */
  peek(kind: ListKind): Listing | undefined {
    return this.cached.get(kind)
  }

  async cachedOrRead(kind: ListKind, client: McpClientInfo): Promise<Listing | Failure> {
    return this.peek(kind) ?? this.read(kind, client)
  }

  /** Asks the server even if the list is cached, because many servers change their lists without announcing it. */
  read(kind: ListKind, client: McpClientInfo): Promise<Listing | Failure> {
    return this.reads.run(async (isCurrent) => {
      const listing = await this.readPages(kind, client).catch((error): Failure => {
        if (!(error instanceof SyntaxError)) throw error
        return { failure: `sent a list of ${kind} that cannot be read (${error.message})`, sent: 'no' }
      })
      if (listing instanceof Listing && kind === 'tools') await this.drift?.compare(this.serverInfo.era, listing)
      if (listing instanceof Listing && isCurrent()) this.cached.set(kind, listing)
      return listing
    }, kind)
  }

  forget(kind: ListKind): void {
    this.cached.delete(kind)
    this.reads.forget(kind)
  }

  private async readPages(kind: ListKind, client: McpClientInfo): Promise<Listing | Failure> {
    const { method, capability } = LISTS[kind]
    const pages: string[] = []
    // Tools are always asked for, because small servers often forget to declare them.
    if (kind !== 'tools' && !this.serverInfo.capabilities[capability]) return this.listingOf(kind, pages)

    const cursors = new Set<string>()
    const cancellation = new Cancellation()
    let cursor: string | undefined
    for (let size = 0; pages.length < MAX_PAGES && size < MAX_REPLY_BYTES; ) {
      const request = { method, params: fieldsFrom({ cursor }), cancellation }
      const reply = await withTimeout(PAGE_TIMEOUT_MS, this.send(request, client))
      if (reply === undefined) {
        cancellation.cancel()
        return { failure: `did not answer ${method}`, sent: 'no' }
      }
      if ('error' in reply && errorCode(reply) === ERROR.methodNotFound) return this.listingOf(kind, pages)
      if (!('result' in reply)) return asFailure(method, reply)

      const page = reply.result.get(kind) ?? '[]'
      pages.push(page)
      size += page.length
      cursor = stringOf(reply.result.get('nextCursor'))
      if (cursor === undefined || cursors.has(cursor)) return this.listingOf(kind, pages)
      cursors.add(cursor)
    }
    return { failure: `lists more ${kind} than ${MAX_PAGES} pages or ${MAX_REPLY_BYTES / 2 ** 20} MiB`, sent: 'no' }
  }

  /** Reuses the cached listing if the pages are unchanged, which saves parsing them again. */
  private listingOf(kind: ListKind, pages: string[]): Listing {
    const cached = this.peek(kind)
    return cached?.consistsOf(pages) ? cached : new Listing(kind, pages)
  }
}
