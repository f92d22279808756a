import { request as httpRequest, type IncomingMessage, type OutgoingHttpHeaders } from 'node:http'
import { pipeline } from 'node:stream/promises'
import { resultOf } from './refusal.js'

const BODILESS = [204, 205, 304]
/** The gateway holds a request to its own routes for five minutes at most. */
const MAX_SILENCE_MS = 6 * 60_000

export interface Sending {
  /** The request's body, if that has been read. */
  bytes?: Uint8Array
  /** To the port as a proxy, and not to the port itself. */
  proxied?: boolean
  signal?: AbortSignal
  silenceMs?: number
}

/** One of the gateway's two ports, and the token for it. */
export class Port {
  readonly origin: string
  private readonly token: string

  constructor(url: string, token: string) {
    this.origin = new URL(url).origin
    this.token = token.trim()
  }

  /** Calls one of the port's own routes. The input of a POST is its body; that of any other, its query. */
  async ask<T>(
    method: 'GET' | 'POST' | 'DELETE',
    path: string,
    input: object = {},
    { signal, headers }: { signal?: AbortSignal; headers?: Record<string, string> } = {},
  ): Promise<T> {
    const url = new URL(path, this.origin)
    const query = method === 'POST' ? [] : Object.entries(input)
    for (const [name, value] of query) if (value !== undefined) url.searchParams.set(name, value)
    const request = new Request(url, method === 'POST' ? posting(input, headers) : { method, headers })
    return resultOf(await this.send(request, { signal, silenceMs: MAX_SILENCE_MS }))
  }

  /**
   * One exchange. An https URL is sent whole and not tunnelled, so no CA needs trusting; the platform's `fetch` cannot
   * do that, and would give up on a quiet stream.
   */
  async send(request: Request, { bytes, proxied, signal, silenceMs }: Sending): Promise<Response> {
    const { method } = request
    signal?.throwIfAborted()
    const url = new URL(request.url)
    // With no coding on offer, the gateway sends none.
    const given = [...request.headers].filter(
      ([name, value]) => name !== 'accept-encoding' && !value.includes(this.token),
    )
    const headers = {
      accept: '*/*',
      ...Object.fromEntries(given),
      ...framing(request, bytes),
      ...(proxied && { host: url.host }),
      [proxied ? 'proxy-authorization' : 'authorization']: `Bearer ${this.token}`,
    }
    const path = (proxied ? url.origin : '') + url.pathname + url.search
    const send = this.origin.startsWith('https:') ? (await import('node:https')).request : httpRequest
    const { hostname } = new URL(this.origin)
    const options = { method, path, headers, servername: /^[\d.]+$|:/.test(hostname) ? '' : hostname }
    return new Promise((resolve, reject) => {
      const outgoing = send(this.origin, options)
      let incoming: IncomingMessage | undefined
      const stop = (why: Error): void => void (incoming ?? outgoing).destroy(why)
      const abort = (): void => stop(signal?.reason)
      signal?.addEventListener('abort', abort)
      if (silenceMs !== undefined) outgoing.setTimeout(silenceMs, () => stop(new Error('the gateway did not answer')))
      outgoing.on('close', () => signal?.removeEventListener('abort', abort))
      outgoing.on('error', (cause) =>
        reject(signal?.aborted ? signal.reason : new TypeError('fetch failed', { cause })),
      )
      outgoing.on('response', (reply) => {
        incoming = reply
        resolve(responseOf(reply, request))
      })
      if (request.body === null) outgoing.end()
      else if (bytes !== undefined) outgoing.end(bytes)
      else pipeline(request.body, outgoing).catch((cause) => reject(new TypeError('fetch failed', { cause })))
    })
  }
}

export function posting(input: object, headers?: Record<string, string>): RequestInit {
  return { method: 'POST', headers: { 'content-type': 'application/json', ...headers }, body: JSON.stringify(input) }
}

function framing({ body, headers }: Request, bytes: Uint8Array | undefined): OutgoingHttpHeaders {
  if (body === null) return {}
  if (bytes !== undefined) return { 'content-length': bytes.length }
  return headers.has('content-length') ? {} : { 'transfer-encoding': 'chunked' }
}

/** Rejects on a status that `Response` cannot hold. */
async function responseOf(incoming: IncomingMessage, request: Request): Promise<Response> {
  const { statusCode: status = 0, statusMessage: statusText, headersDistinct } = incoming
  const headers = Object.entries(headersDistinct).flatMap(([name, values = []]) => values.map((value) => [name, value]))
  const isBodiless = request.method === 'HEAD' || BODILESS.includes(status)
  if (isBodiless) incoming.resume()
  const response = new Response(isBodiless ? null : streamOf(incoming), { status, statusText, headers })
  return Object.defineProperty(response, 'url', { value: request.url })
}

/** Cancelling hangs up at once, even on a quiet stream, which frees the grant's slot. */
function streamOf(incoming: IncomingMessage): ReadableStream<Uint8Array> {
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

/** An option, or else the variable that `metegate run` and `metegate env` set for it. */
export function setting(given: string | undefined, option: string, variable: string): string {
  const value = given ?? process.env[variable]
  if (!value) throw new Error(`Give the option \`${option}\`, or set ${variable}.`)
  return value
}
