import type { Transform } from 'node:stream'
import { Refusal } from '../../../grants/refusal.js'
import { Decoding } from '../../../http/decoding.js'
import type { HeaderList } from '../../../http/headers.js'
import type { Sink } from '../../../http/transfer.js'
import { decoderFor } from '../cache/codings.js'
import { type Head, listOf } from '../cache/message.js'
import type { Errand } from '../errand.js'

/** How far a caller may fall behind the fastest reader of a shared stream. */
export const MAX_BEHIND_BYTES = 32 * 2 ** 20

export interface Source {
  /** A tap can take more. */
  flow(): void
  left(tap: Tap): void
}

/** One caller's outlet from a reply that is still arriving. It holds what comes until the caller has drawn. */
export class Tap {
  #early: (() => unknown)[] = []
  #decoder: Transform | undefined
  #behindBytes = 0
  #hasLeft = false

  constructor(
    readonly errand: Errand,
    private readonly cacheStatus: string,
    private readonly source: Source,
    private sink?: Sink,
  ) {}

  attach(sink: Sink): void {
    this.sink = sink
    const early = this.#early.splice(0)
    if (early.length === 0) return
    this.#behindBytes = 0
    for (const step of early) step()
    if (this.#behindBytes === 0) this.source.flow()
  }

  /** `headers` are those of `head`, as they came. */
  begin(head: Head, headers: HeaderList): void {
    if (this.sink === undefined) {
      this.#early.push(() => this.begin(head, headers))
      return
    }
    const decoder = this.errand.method === 'HEAD' ? undefined : decoderFor(head, this.errand.request.headers)
    this.#decoder = decoder?.stream
    if (decoder !== undefined) this.sink = new Decoding(decoder.stream, this.sink)
    this.sink.head(head.status, [...(decoder ? listOf(decoder.headers) : headers), 'cache-status', this.cacheStatus])
  }

  /** Whether it would take more at once. */
  data(chunk: Buffer): boolean {
    if (this.#hasLeft) return false
    if (this.sink === undefined) this.#early.push(() => this.data(chunk))
    else if (this.sink.data(chunk, this.#caughtUp)) return true
    this.#behindBytes += chunk.length
    if (this.#behindBytes > MAX_BEHIND_BYTES) {
      this.#early = []
      this.fail(new Refusal('overloaded', 'This reply is shared, and was read too slowly to keep up. Ask again.'))
    }
    return false
  }

  end(): void {
    if (this.sink === undefined) this.#early.push(() => this.end())
    else if (!this.#hasLeft) this.sink.end()
  }

  fail(why: Refusal): void {
    if (this.sink === undefined) this.#early = [() => this.sink?.fail(why)]
    else this.sink.fail(why)
    this.leave()
  }

  leave(): void {
    if (this.#hasLeft) return
    this.#hasLeft = true
    this.#decoder?.destroy()
    this.source.left(this)
  }

  readonly #caughtUp = (): void => {
    this.#behindBytes = 0
    this.source.flow()
  }
}
