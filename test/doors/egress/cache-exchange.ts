import { CacheRequest, normalise } from '#metegate/doors/egress/cache/request'
import { headerIn, headerPairs } from '#metegate/http/headers'

export const PAGE = 'http://site.test/page'
export const SITE = { retainMs: undefined, adaptive: true }
export const FRESH = { 'cache-control': 'max-age=60' }

/** Headers by name, as tests write them, turned into the gateway's list. An array stands for several lines. */
export function headerList(headers = {}): string[] {
  return Object.entries<string | string[]>(headers).flatMap(([name, lines]) =>
    [lines ?? []].flat().flatMap((line) => [name, line]),
  )
}

function byName(headers: string[]) {
  return Object.fromEntries(headerPairs(headers).map(([name]) => [name, headerIn(headers, name)]))
}

export function readRequest(method: string, url: URL, headers = {}, ignored = [], policy = SITE) {
  const sent = headerList(headers)
  return new CacheRequest(method, normalise(url.origin, url.pathname, url.search), sent, ignored, policy)
}

/** An answer of the cache with its headers by name, as a client would join them. */
export function asReply(answer) {
  if (answer === undefined) return undefined
  return { ...answer, headers: byName(answer.headers) }
}

/** One request through a cache. On a miss the origin answers as `origin` says, and `sent` is what it was asked. */
export async function exchange(
  cache,
  origin,
  { method = 'GET', url = PAGE, headers = {}, policy = SITE, since }: Untyped = {},
) {
  const found = await cache.lookup(readRequest(method, new URL(url, PAGE), headers, [], policy), since)
  let reply = asReply(found.answer)
  if (!found.hit) {
    const head = { status: origin.status ?? 200, headers: headerList(origin.headers) }
    const body = Buffer.from(origin.body ?? '')
    await cache.invalidate(found.request, head)
    const notStored = cache.checkHead(found, head) ?? cache.checkBody(head, body)
    reply = asReply((await cache.update(found, head, notStored ? undefined : body)) ?? { ...head, body })
  }
  return { ...reply, text: reply.body.toString(), hit: found.hit, sent: found.headers && byName(found.headers) }
}
