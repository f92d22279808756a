import type { Draw, Outcome } from '../../../gate/draw.js'
import { Refusal } from '../../../grants/refusal.js'
import type { ResponseHandler } from '../../../http/client/upstream-call.js'
import type { HeaderList } from '../../../http/headers.js'
import type { PendingMessage } from '../../../http/reply-memory.js'
import { type BufferedResponse, fieldsOf } from '../cache/message.js'

export interface Collected extends BufferedResponse {
  /** Whether the body went on past the limit, and was cut there. */
  truncated: boolean
}

/** Gathers a reply in memory, counting its bytes against a draw if there is one. */
export class BufferingHandler implements ResponseHandler {
  result: Collected | Refusal | undefined
  cause: Error | undefined
  private status: number | undefined
  private headers: HeaderList = []
  private readonly chunks: Buffer[] = []
  private size = 0
  /** Chunks are counted one after another, since drawing bytes may take a commit. */
  private counted: Promise<unknown> = Promise.resolve()

  /** `closed` is called once, when there is a result. With `reading`, the body waits for memory as it comes. */
  constructor(
    private readonly maxBytes: number,
    private readonly draw: Draw | undefined,
    private readonly closed: () => void,
    private readonly reading?: PendingMessage,
  ) {}

  outcome(sent: Outcome['sent']): Outcome {
    if (!(this.result instanceof Refusal)) return { sent, status: this.status }
    return { sent, status: this.status, result: 'broken', code: this.result.code }
  }

  head(status: number, headers: HeaderList): void {
    this.status = status
    this.headers = headers
  }

  data(chunk: Buffer, resume: () => void): boolean {
    const kept = chunk.subarray(0, this.maxBytes - this.size)
    this.chunks.push(kept)
    this.size += kept.length
    this.counted = this.counted.then(() => this.result === undefined && this.draw?.countBytes(kept.length))
    if (kept.length === chunk.length) return this.hasRoom(resume)
    this.complete(true)
    return false
  }

  end(): void {
    this.complete(false)
  }

  fail(why: Refusal, cause?: Error): void {
    this.cause ??= cause
    this.close(why)
  }

  private hasRoom(resume: () => void): boolean {
    if (this.reading === undefined || this.result !== undefined) return true
    return this.reading.grow(this.size, resume)
  }

  /** If the bytes cannot be drawn, the passage is cut, which calls `fail` before this goes on. */
  private async complete(truncated: boolean): Promise<void> {
    await this.counted
    const body = Buffer.concat(this.chunks.splice(0))
    this.close({ status: this.status ?? 0, headers: fieldsOf(this.headers), body, truncated })
  }

  private close(result: Collected | Refusal): void {
    if (this.result !== undefined) return
    this.result = result
    queueMicrotask(this.closed)
  }
}
