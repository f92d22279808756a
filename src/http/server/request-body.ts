import type { RequestBody } from '../message.js'
import type { ReadAhead } from './read-ahead.js'

/** A request's body. Its connection calls `add`, `end` and `discard`, and a door takes it through `RequestBody`. */
export class IncomingBody implements RequestBody {
  hasArrived = false
  private isDiscarded = false
  /** Tells whoever is taking the body that there is a chunk, or an end, or that there will be neither. */
  private onChange: (() => void) | undefined

  constructor(
    readonly length: number | undefined,
    private readonly buffer: ReadAhead,
    private readonly client: { sendContinue(): void },
  ) {}

  add(chunk: Buffer): void {
    if (this.isDiscarded) return
    this.buffer.add(chunk)
    this.onChange?.()
  }

  end(): void {
    this.hasArrived = true
    this.buffer.stopPausing()
    this.onChange?.()
  }

  /** Drops the rest of the body. After an early answer it must be read, or many clients would never look at the answer. */
  discard(): void {
    this.isDiscarded = true
    this.buffer.clear()
    this.onChange?.()
  }

  readAhead(): void {
    this.buffer.mayGrow = true
  }

  stream(onStall: () => void): AsyncIterable<Buffer> {
    this.client.sendContinue()
    this.readAhead()
    this.buffer.onStall = onStall
    return this.chunks()
  }

  receive(onChunk: (chunk: Buffer) => void, onEnd: () => void): () => void {
    this.client.sendContinue()
    const deliver = (): void => {
      for (let chunk = this.buffer.take(); chunk !== undefined; chunk = this.buffer.take()) onChunk(chunk)
      if (!this.hasArrived || this.isDiscarded) return
      this.onChange = undefined
      onEnd()
    }
    // The caller is given the function that stops the callbacks before it gets the first of them.
    process.nextTick(() => {
      this.onChange = deliver
      deliver()
    })
    return () => {
      this.onChange = undefined
      this.discard()
    }
  }

  private async *chunks(): AsyncGenerator<Buffer> {
    try {
      while (!this.isDiscarded) {
        const chunk = this.buffer.take()
        if (chunk !== undefined) yield chunk
        else if (this.hasArrived) return
        else await new Promise<void>((resolve) => (this.onChange = resolve))
      }
      throw new Error('the reply has closed')
    } finally {
      this.discard()
    }
  }
}
