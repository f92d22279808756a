import type { HttpResponse } from '../message.js'
import { type ReplyMemory, SMALL_BYTES, type Undelivered } from '../reply-memory.js'

/** The size of one write. Only a finished write shows that the client is reading, so a large text goes out in pieces. */
const PIECE_BYTES = 256 * 2 ** 10
/** An estimate of what a buffer costs beside its bytes, which matters when there are many short ones. */
const OVERHEAD_BYTES = 256

/** Writes texts to a response as fast as its client reads, and counts what is left against the memory for replies. */
export class SendQueue {
  /** The memory that the queue takes. */
  bytes = 0
  private readonly queue: Buffer[] = []
  /** How many bytes of the first buffer in the queue have been written. */
  private offset = 0
  private undelivered: Undelivered | undefined
  private isEnding = false

  constructor(
    private readonly response: HttpResponse,
    private readonly memory: ReplyMemory,
  ) {}

  get isOpen(): boolean {
    return !this.isEnding && !this.response.ended && !this.response.closed
  }

  write(text: string): void {
    if (!this.isOpen) return
    if (this.canWriteAtOnce(text)) this.response.write(text)
    else this.enqueue(text)
  }

  end(text = ''): void {
    if (!this.isOpen) return
    this.isEnding = true
    if (this.canWriteAtOnce(text)) this.response.end(text)
    else this.enqueue(text)
  }

  private canWriteAtOnce(text: string): boolean {
    return this.queue.length === 0 && this.response.bufferedBytes + text.length <= SMALL_BYTES
  }

  /** Queues the text as a buffer, so that it waits outside the heap. */
  private enqueue(text: string): void {
    if (this.undelivered === undefined) {
      this.undelivered = this.memory.undelivered(() => this.response.abort())
      this.response.on('close', this.undelivered.release)
    }
    const bytes = Buffer.from(text)
    if (this.queue.push(bytes) === 1) this.writeNext()
    this.bytes += bytes.length + OVERHEAD_BYTES
    this.undelivered.add(bytes.length + OVERHEAD_BYTES)
  }

  private writeNext(): void {
    const [first] = this.queue
    if (first === undefined) {
      if (this.isEnding) this.response.end()
      return
    }
    const piece = first.subarray(this.offset, this.offset + PIECE_BYTES)
    this.response.write(piece, (error) => {
      if (error) return
      this.undelivered?.moved(piece.length)
      this.offset += piece.length
      if (this.offset === first.length) {
        this.queue.shift()
        this.offset = 0
        this.bytes -= first.length + OVERHEAD_BYTES
        this.undelivered?.remove(first.length + OVERHEAD_BYTES)
      }
      this.writeNext()
    })
  }
}
