import type { Transform } from 'node:stream'
import { Refusal } from '../../../grants/refusal.js'
import type { ResponseHandler } from '../../../http/client/upstream-call.js'
import { DecodingHandler } from '../../../http/content-coding.js'
import type { HeaderList } from '../../../http/headers.js'
import { decoderFor } from '../cache/codings.js'
import { listOf, type ResponseHead } from '../cache/message.js'
import type { EgressRequest } from '../request.js'

/** How far a caller may fall behind the fastest reader of a shared stream. */
export const MAX_BEHIND_BYTES = 32 * 2 ** 20

export interface SubscriberSource {
  /** A tap can take more. */
  flow(): void
  left(subscriber: Subscriber): void
}

/** One caller's outlet from a reply that is still arriving. It holds what comes until the caller has drawn. */
export class Subscriber {
  private early: (() => unknown)[] = []
  private decoder: Transform | undefined
  private behindBytes = 0
  private hasLeft = false

  constructor(
    readonly request: EgressRequest,
    private readonly cacheStatus: string,
    private readonly source: SubscriberSource,
    private handler?: ResponseHandler,
  ) {}

  attach(handler: ResponseHandler): void {
    this.handler = handler
    const early = this.early.splice(0)
    if (early.length === 0) return
    this.behindBytes = 0
    for (const step of early) step()
    if (this.behindBytes === 0) this.source.flow()
  }

  /** `headers` are those of `head`, as they came. */
  begin(head: ResponseHead, headers: HeaderList): void {
    if (this.handler === undefined) {
      this.early.push(() => this.begin(head, headers))
      return
    }
    const decoder = this.request.method === 'HEAD' ? undefined : decoderFor(head, this.request.cacheRequest.headers)
    this.decoder = decoder?.stream
    if (decoder !== undefined) this.handler = new DecodingHandler(decoder.stream, this.handler)
    this.handler.head(head.status, [...(decoder ? listOf(decoder.headers) : headers), 'cache-status', this.cacheStatus])
  }

  /** Whether it would take more at once. */
  data(chunk: Buffer): boolean {
    if (this.hasLeft) return false
    if (this.handler === undefined) this.early.push(() => this.data(chunk))
    else if (this.handler.data(chunk, this.caughtUp)) return true
    this.behindBytes += chunk.length
    if (this.behindBytes > MAX_BEHIND_BYTES) {
      this.early = []
      this.fail(new Refusal('overloaded', 'This reply is shared, and was read too slowly to keep up. Ask again.'))
    }
    return false
  }

  end(): void {
    if (this.handler === undefined) this.early.push(() => this.end())
    else if (!this.hasLeft) this.handler.end()
  }

  fail(why: Refusal): void {
    if (this.handler === undefined) this.early = [() => this.handler?.fail(why)]
    else this.handler.fail(why)
    this.leave()
  }

  leave(): void {
    if (this.hasLeft) return
    this.hasLeft = true
    this.decoder?.destroy()
    this.source.left(this)
  }

  private readonly caughtUp = (): void => {
    this.behindBytes = 0
    this.source.flow()
  }
}
