import type { Duplex } from 'node:stream'
import type { Dispatcher } from 'undici'
import { Refusal } from '../../grants/refusal.js'
import { endToEnd, headerIn } from '../headers.js'
import { MinorGcTrigger } from '../minor-gc.js'
import { RefusedError, type ResponseHandler, type UpstreamCall, type UpstreamRequest } from './upstream-call.js'

/** Limits a response's headers. It is four times Node's default, since some hosts send large cookies and policies. */
export const MAX_REPLY_HEADER_BYTES = 64 * 1024
/** The default wait for a response's head. It is a round guess, and long because an upstream may work for minutes. */
const HEADERS_TIMEOUT_MS = 15 * 60_000

/**
 * Dispatches one request through undici, and passes undici's events on to a `ResponseHandler`.
 * It uses undici's raw handler methods, since the others parse every header into an object that we would not use.
 */
export class UndiciCall implements UpstreamCall, Dispatcher.DispatchHandler {
  sent: UpstreamCall['sent'] = 'no'
  /** Set once undici has given the request a connection. */
  private abortRequest: ((error: Error) => void) | undefined
  private resume: () => void = () => undefined
  /** True once the call has ended, failed, been upgraded or been aborted. The handler is not called after that. */
  private finished = false
  private readonly minorGc = new MinorGcTrigger()
  private bodiless = false
  /** The bytes that are still to come, if the upstream has stated a length. */
  private bytesLeft = Number.POSITIVE_INFINITY

  constructor(
    dispatcher: Dispatcher,
    request: UpstreamRequest,
    private readonly handler: ResponseHandler,
  ) {
    const options = {
      origin: request.origin,
      method: request.method,
      path: request.path,
      headers: request.headers,
      // undici takes an async iterable as a body, though its types do not say so.
      body: request.body as Buffer,
      upgrade: request.webSocket ? 'websocket' : null,
      headersTimeout: request.headersTimeoutMs ?? HEADERS_TIMEOUT_MS,
      // By default a body has no time limit, since a stream may be quiet for as long as its grant lasts.
      bodyTimeout: request.bodyTimeoutMs ?? 0,
    }
    dispatcher.dispatch(options, this)
  }

  abort(): void {
    if (this.finish()) this.abortRequest?.(new Error('aborted'))
  }

  onConnect(abortRequest: (error: Error) => void): void {
    if (this.finished) {
      abortRequest(new Error('aborted'))
      return
    }
    this.abortRequest = abortRequest
    this.sent = 'maybe'
    this.handler.sending?.()
  }

  onHeaders(status: number, raw: Buffer[], resume: () => void): boolean {
    if (status < 200 || this.finished) return true
    this.sent = 'yes'
    this.resume = resume
    this.bodiless = status === 204 || status === 304
    const headers = endToEnd(raw)
    this.bytesLeft = Number(headerIn(headers, 'content-length') ?? this.bytesLeft)
    this.handler.head(status, headers)
    return true
  }

  onData(chunk: Buffer): boolean {
    this.minorGc.add(chunk.length)
    if (this.finished) return true
    this.bytesLeft -= chunk.length
    if (this.bytesLeft > 0) return this.handler.data(chunk, this.resume)
    // The last chunk never pauses: undici fails a response that is paused there if the upstream then closes the connection.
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
    // A 204 or 304 is complete with its head. undici fails one that has a Content-Length, which RFC 9110 §8.6 allows a 304.
    if (this.bodiless) this.onComplete()
    else if (this.finish()) this.handler.fail(this.refusalFor(error), error)
  }

  private refusalFor(error: Error): Refusal {
    if (error instanceof RefusedError) return error.refusal
    const code = 'code' in error ? error.code : error.name
    const overflow = `its headers are past the limit of ${MAX_REPLY_HEADER_BYTES / 1024} KiB`
    const cause = code === 'UND_ERR_HEADERS_OVERFLOW' ? overflow : code
    const consequence =
      this.sent === 'no' ? 'Nothing was sent, and nothing was charged.' : 'The request may have been carried out.'
    return new Refusal('upstream_failed', `The server did not answer in full (${cause}). ${consequence}`)
  }

  /** Marks the call as finished. Returns false if it already was. */
  private finish(): boolean {
    const isFirst = !this.finished
    this.finished = true
    return isFirst
  }
}
