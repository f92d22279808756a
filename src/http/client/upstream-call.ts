import type { Duplex } from 'node:stream'
import type { Dispatcher } from 'undici'
import type { Outcome } from '../../gate/forwarder.js'
import { Refusal } from '../../grants/refusal.js'
import { endToEnd, type HeaderList, headerIn } from '../headers.js'
import { MinorGcTrigger } from '../minor-gc.js'

/** Unless a request has its own. A reply may be long in coming, and a stream may be quiet for as long as its grant lasts. */
export const UPSTREAM_TIMEOUTS = {
  connectTimeout: 10_000,
  headersTimeout: 15 * 60_000,
  bodyTimeout: 0,
  keepAliveMaxTimeout: 30_000,
}

export const MAX_REPLY_HEADER_BYTES = 64 * 1024

/** What a dial or a request's body throws in order to break the request off, and to have the client told why. */
export class RefusedError extends Error {
  constructor(readonly refusal: Refusal) {
    super(refusal.detail)
  }
}

export interface UpstreamRequest extends Pick<Dispatcher.DispatchOptions, 'headersTimeout' | 'bodyTimeout'> {
  dispatcher: Dispatcher
  /** `SCHEME://HOST[:PORT]`. It gives the `Host` header, unless `headers` has one. */
  origin: string
  method: string
  /** With the query; sent byte for byte. */
  path: string
  headers: HeaderList
  body: Buffer | AsyncIterable<Buffer> | null
  webSocket?: boolean
}

/** Where a reply goes: `head`, any number of `data`, then `end`; or `fail` at any point; or `upgrade` alone. */
export interface ResponseHandler {
  /** The connection is open, and the request is about to be written. */
  sending?(): void
  head(status: number, headers: HeaderList): void
  /** False asks for no more until `resume` is called, though `end` may still come. The chunk may be kept. */
  data(chunk: Buffer, resume: () => void): boolean
  end(): void
  fail(why: Refusal, cause?: Error): void
  upgrade?(headers: HeaderList, socket: Duplex): void
}

/**
 * One request to an origin, streamed into a sink. It is never retried here.
 * It uses undici's raw handler methods, since the others parse every header into an object that we would not use.
 */
export class UpstreamCall implements Dispatcher.DispatchHandler {
  /** `maybe` from just before the first byte is written, `yes` once the origin has answered. */
  sent: Outcome['sent'] = 'no'
  private stop: ((error: Error) => void) | undefined
  private resume: () => void = () => undefined
  private over = false
  private readonly churn = new MinorGcTrigger()
  private bodiless = false
  /** The bytes that are still to come, if the origin has stated a length. */
  private bytesLeft = Number.POSITIVE_INFINITY

  constructor(
    upstreamRequest: UpstreamRequest,
    private readonly handler: ResponseHandler,
  ) {
    const { dispatcher, origin, method, path, headers, body, webSocket } = upstreamRequest
    const { headersTimeout = UPSTREAM_TIMEOUTS.headersTimeout, bodyTimeout = UPSTREAM_TIMEOUTS.bodyTimeout } =
      upstreamRequest
    const upgrade = webSocket ? 'websocket' : null
    // undici takes an async iterable as a body, though its types do not say so.
    const options = { origin, method, path, headers, body: body as Buffer, upgrade, headersTimeout, bodyTimeout }
    dispatcher.dispatch(options, this)
  }

  /** The sink hears no more. */
  abort(): void {
    if (this.over) return
    this.over = true
    this.stop?.(new Error('aborted'))
  }

  onConnect(stop: (error: Error) => void): void {
    if (this.over) {
      stop(new Error('aborted'))
      return
    }
    this.stop = stop
    this.sent = 'maybe'
    this.handler.sending?.()
  }

  onHeaders(status: number, raw: Buffer[], resume: () => void): boolean {
    if (status < 200 || this.over) return true
    this.sent = 'yes'
    this.resume = resume
    this.bodiless = status === 204 || status === 304
    const headers = endToEnd(raw)
    this.bytesLeft = Number(headerIn(headers, 'content-length') ?? this.bytesLeft)
    this.handler.head(status, headers)
    return true
  }

  onData(chunk: Buffer): boolean {
    this.churn.add(chunk.length)
    if (this.over) return true
    this.bytesLeft -= chunk.length
    if (this.bytesLeft > 0) return this.handler.data(chunk, this.resume)
    // undici fails a reply that is paused on its last byte if the origin then closes the idle connection.
    this.handler.data(chunk, () => undefined)
    return true
  }

  onComplete(): void {
    if (this.finish()) this.handler.end()
  }

  onUpgrade(_status: number, raw: Buffer[] | string[] | null, socket: Duplex): void {
    this.sent = 'yes'
    socket.on('error', () => socket.destroy())
    if (this.finish() && this.handler.upgrade !== undefined) this.handler.upgrade(endToEnd(raw ?? []), socket)
    else socket.destroy()
  }

  onError(error: Error): void {
    // Such a reply is whole with its head. undici faults one that has a Content-Length, which RFC 9110 §8.6 allows a 304.
    if (this.bodiless) this.onComplete()
    else if (this.finish()) this.handler.fail(this.refusalFor(error), error)
  }

  private refusalFor(error: Error): Refusal {
    if (error instanceof RefusedError) return error.refusal
    const code = 'code' in error ? error.code : error.name
    const overflow = `its headers are past the limit of ${MAX_REPLY_HEADER_BYTES / 1024} KiB`
    const cause = code === 'UND_ERR_HEADERS_OVERFLOW' ? overflow : code
    const fate =
      this.sent === 'no' ? 'Nothing was sent, and nothing was charged.' : 'The request may have been carried out.'
    return new Refusal('upstream_failed', `The server did not answer in full (${cause}). ${fate}`)
  }

  /** True the first time. */
  private finish(): boolean {
    const first = !this.over
    this.over = true
    return first
  }
}
