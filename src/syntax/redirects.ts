export const REDIRECTS = [301, 302, 303, 307, 308]
const MAX_REDIRECTS = 20
const BODY_HEADERS = ['content-type', 'content-length', 'content-encoding', 'content-language', 'content-location']

/** Where an address in a header leads, unless that is not an http or https URL. */
export function addressIn(header: string, base: string): URL | undefined {
  // A header's bytes arrive as Latin-1, and servers send paths in UTF-8 without escaping them.
  const reference = header.replace(/[\x80-\xff]/g, (byte) => `%${byte.charCodeAt(0).toString(16).toUpperCase()}`)
  const url = URL.parse(reference, base)
  return url?.protocol === 'http:' || url?.protocol === 'https:' ? url : undefined
}

/**
 * Follows redirects by the rules of the Fetch standard, sending each hop afresh. `send` leaves the body unread, and
 * must heed the signal that it is given: a request's own stops working once any request that it came from is collected.
 */
export async function follow(
  input: string | URL | Request,
  init: RequestInit | undefined,
  send: (request: Request, signal: AbortSignal) => Promise<Response>,
): Promise<Response> {
  let request = new Request(input, init)
  const signal = init?.signal ?? (input instanceof Request ? input : request).signal
  for (let hops = 0; ; hops++) {
    const response = await send(request, signal)
    const location = response.headers.get('location')
    if (location === null || !REDIRECTS.includes(response.status) || request.redirect === 'manual') return response
    await response.body?.cancel()
    const url = hops < MAX_REDIRECTS && request.redirect !== 'error' ? addressIn(location, request.url) : undefined
    if (url === undefined) throw new TypeError(`Refused a redirect from ${request.url}`)
    request = redirected(request, response.status, url)
  }
}

function redirected(request: Request, status: number, url: URL): Request {
  const headers = new Headers(request.headers)
  if (url.origin !== new URL(request.url).origin) {
    for (const name of ['authorization', 'proxy-authorization', 'cookie', 'host']) headers.delete(name)
  }
  const becomesGet = status === 303 ? request.method !== 'HEAD' : status < 303 && request.method === 'POST'
  if (becomesGet) for (const name of BODY_HEADERS) headers.delete(name)
  const { method, body } = becomesGet ? { method: 'GET', body: null } : request
  return new Request(url, { method, body, headers, duplex: 'half' })
}
