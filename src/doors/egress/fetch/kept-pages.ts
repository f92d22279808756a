import { LRUCache } from 'lru-cache'
import type { Caller } from '../../../gate/authenticate.js'
import type { Cache } from '../cache/cache.js'
import { digest } from '../cache/request.js'
import type { FetchRequest, WholePage } from './schema.js'

/** How long a model may take over a long page. It is a round guess. */
const KEEP_MS = 30 * 60_000
/** Bounds the pages in memory, in characters. It fits the largest that can be fetched. */
const MAX_CHARACTERS = 33 * 2 ** 20
/** Added to each page's size, so that their number is bounded too. */
const OVERHEAD_CHARACTERS = 1024

/**
 * Keeps each page that a grant is reading in parts, so that all parts come from one download. Only that grant sees it,
 * so it does not matter whether the page may be cached. In a fleet the next part may be asked of another node, so the
 * page also goes to the storage that the nodes share.
 */
export class KeptPages {
  private readonly pages = new LRUCache<string, WholePage>({
    maxSize: MAX_CHARACTERS,
    sizeCalculation: ({ content, url, title = '' }) => OVERHEAD_CHARACTERS + content.length + url.length + title.length,
    ttl: KEEP_MS,
  })

  constructor(private readonly cache: Cache) {}

  /** The shared copy comes first, since the grant may have begun the page anew on another node. */
  async find(caller: Caller, request: FetchRequest): Promise<WholePage | undefined> {
    const key = keyOf(caller, request)
    const shared = await this.cache.readShared(key, new URL(request.url).origin)
    return shared === undefined ? this.pages.get(key) : JSON.parse(shared.toString())
  }

  async keep(caller: Caller, request: FetchRequest, page: WholePage): Promise<void> {
    const key = keyOf(caller, request)
    this.pages.set(key, page)
    await this.cache.share(key, new URL(request.url).origin, KEEP_MS, () => Buffer.from(JSON.stringify(page)))
  }
}

function keyOf({ grant }: Caller, { url, format, whole_page }: FetchRequest): string {
  return `reading-${digest(`${grant.id} ${format} ${whole_page} ${url}`)}`
}
