import type { Duplex } from 'node:stream'
import type { Refusal } from '../../grants/refusal.js'
import type { HeaderList } from '../headers.js'
import type { AddressPolicy } from './address.js'

export interface UpstreamRequest {
  addressPolicy: AddressPolicy
  /** `SCHEME://HOST[:PORT]`. It gives the `Host` header, unless `headers` has one. */
  origin: string
  method: string
  /** The path and query, which are sent byte for byte. */
  path: string
  headers: HeaderList
  body: Buffer | AsyncIterable<Buffer> | null
  webSocket?: boolean
  /** Set for a client's request, whose headers go as they are. Any other gets our `User-Agent` if it has none. */
  isRelayed?: boolean
  /**
   * Set if sending the request twice can do no harm and cost nothing. It is then sent again, once, if a connection that
   * had been idle closes before any of the response. A streamed body is never sent again.
   */
  isRepeatable?: boolean
  /** Set by a caller that retries by itself. The request then gets a new connection, which cannot be stale. */
  isRetry?: boolean
  /** How long to wait for the response's head. Zero means no limit. */
  headersTimeoutMs?: number
  /** How long the response's body may be silent. By default there is no limit. */
  bodyTimeoutMs?: number
}

/** A request in flight. */
export interface UpstreamCall {
  /** `no` at first, `maybe` from just before the first byte is written, and `yes` once the upstream has answered. */
  readonly sent: 'no' | 'maybe' | 'yes'
  /** Breaks the call off. Its handler is not called again. */
  abort(): void
}

/** Receives a response: `head`, any number of `data`, then `end`; or `fail` at any point; or `upgrade` alone. */
export interface ResponseHandler {
  /** The connection is open, and the request is about to be written. */
  sending?(): void
  head(status: number, headers: HeaderList): void
  /** Returns false to get no more data until it calls `resume`, though `end` may still come. The chunk may be kept. */
  data(chunk: Buffer, resume: () => void): boolean
  end(): void
  fail(why: Refusal, cause?: Error): void
  upgrade?(headers: HeaderList, socket: Duplex): void
}

/** Passes a response on to the next handler. A subclass overrides only the parts that it changes. */
export class PassThroughHandler implements ResponseHandler {
  constructor(protected readonly next: ResponseHandler) {}

  head(status: number, headers: HeaderList): void {
    this.next.head(status, headers)
  }

  data(chunk: Buffer, resume: () => void): boolean {
    return this.next.data(chunk, resume)
  }

  end(): void {
    this.next.end()
  }

  fail(why: Refusal, cause?: Error): void {
    this.next.fail(why, cause)
  }

  upgrade(headers: HeaderList, socket: Duplex): void {
    this.next.upgrade?.(headers, socket)
  }
}

/** Thrown by the address guard or by a request's body, to break the call off and give its handler this refusal. */
export class RefusedError extends Error {
  constructor(readonly refusal: Refusal) {
    super(refusal.detail)
  }
}
