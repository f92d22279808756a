import { type NodeResponse, sendWithNode } from '../http/client/node-request.js'
import { resultOf } from './refusal.js'

/** `Response` refuses a body under these statuses. */
const BODILESS_STATUSES = [204, 205, 304]
/** Limits the silence of a call to the gateway's own routes. The gateway holds such a call for five minutes at most. */
const ROUTE_IDLE_TIMEOUT_MS = 6 * 60_000

export interface SendOptions {
  /** The request's body, if that has been read. Otherwise the body is streamed. */
  bytes?: Uint8Array
  /** Whether to use the port as a proxy to the request's URL. */
  proxied?: boolean
  signal?: AbortSignal
  idleTimeoutMs?: number
}

/** Sends requests to one of the gateway's two ports, with the token for that port. */
export class GatewayPort {
  readonly origin: string
  private readonly token: string

  constructor(url: string, token: string) {
    this.origin = new URL(url).origin
    this.token = token.trim()
  }

  /** Calls one of the port's own routes. `input` is the body of a POST, and otherwise the query. */
  async call<T>(
    method: 'GET' | 'POST' | 'DELETE',
    path: string,
    input: object = {},
    { signal, headers }: { signal?: AbortSignal; headers?: Record<string, string> } = {},
  ): Promise<T> {
    const url = new URL(path, this.origin)
    const query = method === 'POST' ? [] : Object.entries(input)
    for (const [name, value] of query) if (value !== undefined) url.searchParams.set(name, value)
    const request = new Request(url, method === 'POST' ? jsonPost(input, headers) : { method, headers })
    return resultOf(await this.send(request, { signal, idleTimeoutMs: ROUTE_IDLE_TIMEOUT_MS }))
  }

  /**
   * Sends one request. A proxied https URL goes in the request line and not through a tunnel, so the caller need not
   * trust the gateway's CA. The platform's `fetch` cannot do that, and it would give up on a quiet stream.
   */
  async send(request: Request, { bytes, proxied, signal, idleTimeoutMs }: SendOptions): Promise<Response> {
    signal?.throwIfAborted()
    const url = new URL(request.url)
    // Without `accept-encoding` the gateway sends no coded body. A header that holds the token must not reach an upstream.
    const callerHeaders = [...request.headers].filter(
      ([name, value]) => name !== 'accept-encoding' && !value.includes(this.token),
    )
    const headers = {
      accept: '*/*',
      ...Object.fromEntries(callerHeaders),
      ...framingHeaders(request, bytes),
      ...(proxied && { host: url.host }),
      [proxied ? 'proxy-authorization' : 'authorization']: `Bearer ${this.token}`,
    }
    const path = (proxied ? url.origin : '') + url.pathname + url.search
    const body = request.body === null ? undefined : (bytes ?? request.body)
    const connectionError = (cause: Error): Error => new TypeError('fetch failed', { cause })
    const outgoing = { method: request.method, path, headers, body, signal, idleTimeoutMs, connectionError }
    return toFetchResponse(await sendWithNode(this.origin, outgoing), request)
  }
}

export function jsonPost(input: object, headers?: Record<string, string>): RequestInit {
  return { method: 'POST', headers: { 'content-type': 'application/json', ...headers }, body: JSON.stringify(input) }
}

function framingHeaders({ body, headers }: Request, bytes: Uint8Array | undefined): Record<string, string> {
  if (body === null) return {}
  if (bytes !== undefined) return { 'content-length': String(bytes.length) }
  return headers.has('content-length') ? {} : { 'transfer-encoding': 'chunked' }
}

/** Throws if the status is one that `Response` cannot hold. */
function toFetchResponse(incoming: NodeResponse, request: Request): Response {
  const { statusCode: status = 0, statusMessage: statusText, headersDistinct } = incoming
  const headers = Object.entries(headersDistinct).flatMap(([name, values = []]) => values.map((value) => [name, value]))
  const isBodiless = request.method === 'HEAD' || BODILESS_STATUSES.includes(status)
  if (isBodiless) incoming.resume()
  const response = new Response(isBodiless ? null : toWebStream(incoming), { status, statusText, headers })
  return Object.defineProperty(response, 'url', { value: request.url })
}

/** Cancelling the stream closes the connection at once, even if it is quiet, which frees the grant's in-flight slot. */
function toWebStream(incoming: NodeResponse): ReadableStream<Uint8Array> {
  const chunks = incoming[Symbol.asyncIterator]()
  return new ReadableStream({
    async pull(controller) {
      const { done, value } = await chunks.next()
      if (done) controller.close()
      else controller.enqueue(value)
    },
    cancel: () => void incoming.destroy(),
  })
}

/** Returns the option, or else the variable that `metegate run` and `metegate env` set for it. Throws if neither is set. */
export function optionOrVariable(given: string | undefined, option: string, variable: string): string {
  const value = given ?? process.env[variable]
  if (!value) throw new Error(`Give the option \`${option}\`, or set ${variable}.`)
  return value
}
