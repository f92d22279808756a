// TCP delivers a client's close behind all the bytes that it sent, so the close is seen only by reading those bytes.
import type { IncomingMessage, ServerResponse } from 'node:http'
import type { Socket } from 'node:net'
import type { MemoryBudget } from './memory-budget.js'

/** The most of one body that is buffered. It equals the limit on a body that is read whole, as for an approval. */
const MAX_BODY_AHEAD_BYTES = 32 * 2 ** 20
/** The most that is read from a raw socket before it is answered. A TLS hello or a first message fits in it. */
const MAX_EARLY_BYTES = 64 * 1024
/** How long a body goes untaken before it is read ahead, so that one that is forwarded promptly is never buffered. */
const START_AFTER_MS = 100
/** How soon a reset is noticed while the buffer is full. The value is a round guess. */
const CHECK_EVERY_MS = 1000
/** An upstream that takes nothing for this long is given up, since its client may have left unseen. nginx allows the same. */
export const UPSTREAM_STALL_MS = 60_000

/**
 * Buffers a request's body while nobody takes it: during a wait, or while the upstream has stopped reading.
 *
 * It starts idle. After `START_AFTER_MS` in which no chunk was taken, it fills its buffer and checks on the client every
 * `CHECK_EVERY_MS`. It is idle again once the consumer has emptied the buffer, and is done when the body has been
 * streamed or put back, or the response has closed.
 */
export class ReadAhead {
  private readonly chunks: Buffer[] = []
  private bytes = 0
  private readonly idleTimer = setTimeout(() => this.start(), START_AFTER_MS).unref()
  /** Set while the body is being read ahead. */
  private checkTimer: NodeJS.Timeout | undefined
  /** True while the consumer is waiting for the client's next chunk, when there is nothing to read ahead. */
  private isWaitingForClient = false
  private checksSinceProgress = 0
  private onStall: (() => void) | undefined

  constructor(
    private readonly req: IncomingMessage,
    private readonly res: ServerResponse,
    private readonly memory: MemoryBudget,
  ) {}

  /** Gives the whole body, in order. `onStall` is called if the buffer is full and nothing has been taken for too long. */
  async *stream(onStall: () => void): AsyncGenerator<Buffer> {
    this.onStall = onStall
    try {
      yield* this.takeBuffered()
      for await (const chunk of this.req.iterator({ destroyOnReturn: false })) {
        this.isWaitingForClient = false
        this.idleTimer.refresh()
        yield chunk
        if (this.checkTimer !== undefined) yield* this.takeBuffered()
        // The buffer is dropped when the reply closes, and what follows it must not be sent without it.
        if (this.res.destroyed) throw new Error('the reply has closed')
        this.isWaitingForClient = true
      }
    } finally {
      this.discard()
    }
  }

  /** Stops for good, and returns what was buffered to the request, for a caller that reads the body by itself. */
  putBack(): void {
    for (const chunk of this.chunks.toReversed()) this.req.unshift(chunk)
    this.release()
  }

  private async *takeBuffered(): AsyncGenerator<Buffer> {
    for (let chunk = this.chunks.shift(); chunk !== undefined; chunk = this.chunks.shift()) {
      this.bytes -= chunk.length
      this.memory.release(chunk.length)
      this.checksSinceProgress = 0
      this.fill()
      yield chunk
    }
    if (this.res.destroyed) throw new Error('the reply has closed')
    this.stop()
    this.isWaitingForClient = true
  }

  private start(): void {
    if (this.isWaitingForClient || this.req.complete || this.res.destroyed) return
    this.checksSinceProgress = 0
    this.checkTimer = setInterval(() => this.check(), CHECK_EVERY_MS).unref()
    this.req.on('readable', this.fill)
    this.res.on('close', this.discard)
    this.fill()
  }

  /** Node pauses the socket while a whole high-water mark is unread, unless the request is complete. */
  private readonly fill = (): void => {
    const { req, memory } = this
    const size = req.readableHighWaterMark
    // No body takes more than it leaves free, so that a few large ones do not crowd out all the small ones.
    while (!req.complete && this.bytes + size <= Math.min(MAX_BODY_AHEAD_BYTES, memory.freeBytes)) {
      const chunk: Buffer | null = req.read(size)
      if (chunk === null) return
      memory.take(chunk.length)
      this.bytes += chunk.length
      this.chunks.push(chunk)
    }
  }

  private check(): void {
    const { req } = this
    this.fill()
    if (req.complete || req.readableLength < req.readableHighWaterMark) return
    // A write of no bytes sends nothing, but fails if the client has reset the connection.
    if (req.socket.writable) req.socket.write('')
    if (++this.checksSinceProgress * CHECK_EVERY_MS >= UPSTREAM_STALL_MS) this.onStall?.()
  }

  private stop(): void {
    if (this.checkTimer === undefined) return
    clearInterval(this.checkTimer)
    this.checkTimer = undefined
    this.req.off('readable', this.fill)
    this.res.off('close', this.discard)
  }

  private release(): void {
    clearTimeout(this.idleTimer)
    this.stop()
    this.memory.release(this.bytes)
    this.bytes = 0
    this.chunks.length = 0
  }

  /** Drops the rest of the body. After an early answer it must be read, or many clients would never look at the answer. */
  private readonly discard = (): void => {
    this.release()
    this.req.resume()
  }
}

/** Closes the socket of a `CONNECT` or a WebSocket handshake if its client leaves before it is answered. */
export function closeIfAbandoned(socket: Socket): void {
  const writtenBefore = socket.bytesWritten
  const isAnswered = (): boolean => socket.bytesWritten > writtenBefore
  const checkForEnd = (): void => {
    if (isAnswered() || socket.readableLength > MAX_EARLY_BYTES) socket.off('readable', checkForEnd)
    // Asked for more than it holds, a stream reads on and gives nothing, unless it has ended.
    else if (socket.read(socket.readableLength + 1) !== null) socket.destroy()
  }
  socket.on('readable', checkForEnd).once('end', () => isAnswered() || socket.destroy())
}
