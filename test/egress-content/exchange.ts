import { readRequest } from '#metegate/doors/egress/cache/request'

export const PAGE = 'http://site.test/page'
export const SITE = { retainMs: undefined, adaptive: true }
export const FRESH = { 'cache-control': 'max-age=60' }

/** One request through a cache. On a miss the origin answers as `origin` says, and `sent` is what it was asked. */
export async function exchange(cache, origin, { method = 'GET', url = PAGE, headers = {}, policy = SITE, since } = {}) {
  const found = await cache.lookup(readRequest(method, new URL(url, PAGE), headers), policy, since)
  let { reply } = found
  if (!found.hit) {
    const head = { status: origin.status ?? 200, headers: origin.headers ?? {} }
    const body = Buffer.from(origin.body ?? '')
    reply = (await cache.update(found, head, cache.wants(found, head) ? body : undefined)) ?? { ...head, body }
  }
  return { ...reply, text: reply.body.toString(), hit: found.hit, sent: found.headers }
}
