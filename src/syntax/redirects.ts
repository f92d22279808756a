export const REDIRECT_STATUSES = [301, 302, 303, 307, 308]
/** The limit of the Fetch standard. */
const MAX_REDIRECTS = 20
/** These headers are dropped with the body when a redirect turns a request into a GET. */
const BODY_HEADERS = ['content-type', 'content-length', 'content-encoding', 'content-language', 'content-location']

/** Resolves a URL in a header such as `Location` against `base`. Gives undefined unless the result is http or https. */
export function resolveHttpUrl(header: string, base: string): URL | undefined {
  // A header's bytes arrive as Latin-1, and servers send paths in UTF-8 without escaping them.
  const reference = header.replace(/[\x80-\xff]/g, (byte) => `%${byte.charCodeAt(0).toString(16).toUpperCase()}`)
  const url = URL.parse(reference, base)
  return url?.protocol === 'http:' || url?.protocol === 'https:' ? url : undefined
}

/**
 * Follows redirects by the rules of the Fetch standard, sending each hop afresh. `send` must leave the request's
 * body unread. It must use the signal that it is given, because `request.signal` stops working once a `Request` that
 * it was copied from has been garbage-collected.
 */
export async function followRedirects(
  input: string | URL | Request,
  init: RequestInit | undefined,
  send: (request: Request, signal: AbortSignal) => Promise<Response>,
): Promise<Response> {
  let request = new Request(input, init)
  const signal = init?.signal ?? (input instanceof Request ? input : request).signal
  for (let hops = 0; ; hops++) {
    const response = await send(request, signal)
    const location = response.headers.get('location')
    if (location === null || !REDIRECT_STATUSES.includes(response.status) || request.redirect === 'manual')
      return response
    await response.body?.cancel()
    const url = hops < MAX_REDIRECTS && request.redirect !== 'error' ? resolveHttpUrl(location, request.url) : undefined
    if (url === undefined) throw new TypeError(`Refused a redirect from ${request.url}`)
    request = redirectedRequest(request, response.status, url)
  }
}

function redirectedRequest(request: Request, status: number, url: URL): Request {
  const headers = new Headers(request.headers)
  if (url.origin !== new URL(request.url).origin) {
    for (const name of ['authorization', 'proxy-authorization', 'cookie', 'host']) headers.delete(name)
  }
  const becomesGet = status === 303 ? request.method !== 'HEAD' : status < 303 && request.method === 'POST'
  if (becomesGet) for (const name of BODY_HEADERS) headers.delete(name)
  const { method, body } = becomesGet ? { method: 'GET', body: null } : request
  return new Request(url, { method, body, headers, duplex: 'half' })
}
