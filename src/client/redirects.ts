const REDIRECTS = [301, 302, 303, 307, 308]
const MAX_REDIRECTS = 20

/** Follows redirects by the rules of the Fetch standard, sending each hop afresh. `send` leaves the body unread. */
export async function follow(
  request: Request,
  send: (request: Request) => Promise<Response>,
  hops = MAX_REDIRECTS,
): Promise<Response> {
  const response = await send(request)
  const { status } = response
  const location = response.headers.get('location')
  if (location === null || !REDIRECTS.includes(status) || request.redirect === 'manual') return response
  await response.body?.cancel()
  if (hops === 0 || request.redirect === 'error') throw new TypeError(`Refused a redirect from ${request.url}`)
  const url = new URL(location, request.url)
  const headers = new Headers(request.headers)
  if (url.origin !== new URL(request.url).origin) {
    for (const name of ['authorization', 'proxy-authorization', 'cookie']) headers.delete(name)
  }
  const becomesGet = status === 303 ? request.method !== 'HEAD' : status < 303 && request.method === 'POST'
  if (becomesGet) for (const name of ['content-type', 'content-length']) headers.delete(name)
  const { method, body } = becomesGet ? { method: 'GET', body: null } : request
  return follow(new Request(url, { method, body, headers, signal: request.signal, duplex: 'half' }), send, hops - 1)
}
