import type { Transform } from 'node:stream'
import { Refusal } from '../../../grants/refusal.js'
import type { ResponseHandler } from '../../../http/client/upstream-call.js'
import { DecodingHandler } from '../../../http/content-coding.js'
import { decoderFor } from '../cache/codings.js'
import type { ResponseHead } from '../cache/message.js'
import type { EgressRequest } from '../request.js'

/** How far a client may fall behind the fastest reader of a shared response. The value is a round guess. */
export const MAX_BEHIND_BYTES = 32 * 2 ** 20
/** A longer backlog counts against the memory for replies. Only a client that others have outrun gets this far behind. */
const UNCOUNTED_BEHIND_BYTES = 2 ** 20

/** What a `Subscriber` needs of its `SharedResponse`. */
export interface SubscriberSource {
  /** Called when a subscriber can take more data. */
  resumeUpstream(): void
  onSubscriberLeft(subscriber: Subscriber): void
  holdBacklog(request: EgressRequest, bytes: number): void
}

/**
 * Passes a response that is still arriving to one client, decoded if that client needs it. A follower gets its
 * subscriber before it has drawn, and so before it has a handler. Until `attach`, calls are kept and replayed later.
 */
export class Subscriber {
  /** The calls that came before `attach`. */
  private deferred: (() => unknown)[] = []
  private decoder: Transform | undefined
  /** The bytes that have been given to this subscriber since its client last kept up. */
  private behindBytes = 0
  private hasLeft = false

  constructor(
    readonly request: EgressRequest,
    private readonly source: SubscriberSource,
    private handler?: ResponseHandler,
  ) {}

  attach(handler: ResponseHandler): void {
    this.handler = handler
    const deferred = this.deferred.splice(0)
    if (deferred.length === 0) return
    this.behindBytes = 0
    for (const step of deferred) step()
    if (this.behindBytes === 0) this.source.resumeUpstream()
  }

  /** Sends the response's head. */
  start(head: ResponseHead, cacheStatus: string): void {
    if (this.handler === undefined) {
      this.deferred.push(() => this.start(head, cacheStatus))
      return
    }
    const decoder = this.request.method === 'HEAD' ? undefined : decoderFor(head, this.request.cacheRequest.headers)
    this.decoder = decoder?.stream
    if (decoder !== undefined) this.handler = new DecodingHandler(decoder.stream, this.handler)
    this.handler.head(head.status, [...(decoder ?? head).headers, 'cache-status', cacheStatus])
  }

  /** Returns whether the client can take more at once. */
  data(chunk: Buffer): boolean {
    if (this.hasLeft) return false
    if (this.handler === undefined) this.deferred.push(() => this.data(chunk))
    else if (this.handler.data(chunk, this.onDrain)) return true
    this.behindBytes += chunk.length
    if (this.behindBytes > UNCOUNTED_BEHIND_BYTES) this.source.holdBacklog(this.request, this.behindBytes)
    if (this.behindBytes > MAX_BEHIND_BYTES) {
      this.deferred = []
      this.fail(new Refusal('overloaded', 'This reply is shared, and was read too slowly to keep up. Ask again.'))
    }
    return false
  }

  end(): void {
    if (this.handler === undefined) this.deferred.push(() => this.end())
    else if (!this.hasLeft) this.handler.end()
  }

  fail(why: Refusal): void {
    if (this.handler === undefined) this.deferred = [() => this.handler?.fail(why)]
    else this.handler.fail(why)
    this.leave()
  }

  leave(): void {
    if (this.hasLeft) return
    this.hasLeft = true
    this.decoder?.destroy()
    this.source.onSubscriberLeft(this)
  }

  private readonly onDrain = (): void => {
    this.behindBytes = 0
    this.request.releaseBody()
    this.source.resumeUpstream()
  }
}
