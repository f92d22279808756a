import { field, fieldsOf } from '#metegate/doors/egress/cache/message'
import { CacheRequest, normalise } from '#metegate/doors/egress/cache/request'

export const PAGE = 'http://site.test/page'
export const SITE = { retainMs: undefined, adaptive: true }
export const FRESH = { 'cache-control': 'max-age=60' }

export function readRequest(method: string, url: URL, headers = {}, ignored = [], policy = SITE) {
  const sent = Object.fromEntries(Object.entries<string>(headers).filter(([, value]) => value !== undefined))
  return new CacheRequest(method, normalise(url.origin, url.pathname, url.search), sent, ignored, policy)
}

/** An answer of the cache with its headers by name, as a client would join them. */
export function asReply(answer) {
  if (answer === undefined) return undefined
  const fields = fieldsOf(answer.headers)
  return { ...answer, headers: Object.fromEntries(Object.keys(fields).map((name) => [name, field(fields, name)])) }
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
    const head = { status: origin.status ?? 200, headers: origin.headers ?? {} }
    const body = Buffer.from(origin.body ?? '')
    await cache.invalidate(found.request, head)
    reply = asReply(await cache.update(found, head, cache.wants(found, head) ? body : undefined)) ?? { ...head, body }
  }
  return { ...reply, text: reply.body.toString(), hit: found.hit, sent: found.headers }
}
