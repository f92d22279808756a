// TCP delivers a client's close behind all the bytes that it sent, so the close is seen only by reading those bytes.
import type { IncomingMessage, ServerResponse } from 'node:http'
import type { Socket } from 'node:net'
import type { MemoryBudget } from './memory-budget.js'

/** As much as a body that is read whole may have, so that a wait for approval is no different from another wait. */
const MAX_BODY_AHEAD_BYTES = 32 * 2 ** 20
/** Enough for a TLS hello or a first message, which is all that a client has reason to send before it is answered. */
const MAX_EARLY_BYTES = 64 * 1024
/** A body that is forwarded promptly is never buffered. */
const START_AFTER_MS = 100
/** How soon a reset is noticed while the buffer is full. */
const CHECK_EVERY_MS = 1000
/** An upstream that takes nothing for this long is given up, since its client may have left unseen. nginx allows the same. */
export const UPSTREAM_STALL_MS = 60_000

/** Buffers a request's body while nobody takes it: during a wait, or while the upstream has stopped reading. */
export class ReadAhead {
  private readonly chunks: Buffer[] = []
  private bytes = 0
  private readonly idle = setTimeout(() => this.start(), START_AFTER_MS).unref()
  /** Set while the body is being read ahead. */
  private checking: NodeJS.Timeout | undefined
  private isWaitingForClient = false
  private checksSinceProgress = 0
  private onStall: (() => void) | undefined

  constructor(
    private readonly req: IncomingMessage,
    private readonly res: ServerResponse,
    private readonly room: MemoryBudget,
  ) {}

  /** The whole body, in order. `onStall` is called if the buffer is full and nothing has been taken for too long. */
  async *stream(onStall: () => void): AsyncGenerator<Buffer> {
    this.onStall = onStall
    try {
      yield* this.catchUp()
      for await (const chunk of this.req.iterator({ destroyOnReturn: false })) {
        this.isWaitingForClient = false
        this.idle.refresh()
        yield chunk
        if (this.checking !== undefined) yield* this.catchUp()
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

  private async *catchUp(): AsyncGenerator<Buffer> {
    for (let chunk = this.chunks.shift(); chunk !== undefined; chunk = this.chunks.shift()) {
      this.bytes -= chunk.length
      this.room.giveBack(chunk.length)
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
    this.checking = setInterval(() => this.check(), CHECK_EVERY_MS).unref()
    this.req.on('readable', this.fill)
    this.res.on('close', this.discard)
    this.fill()
  }

  /** Node pauses the socket while a whole high-water mark is unread, unless the request is complete. */
  private readonly fill = (): void => {
    const { req, room } = this
    const size = req.readableHighWaterMark
    // No body takes more than it leaves free, so that a few large ones do not crowd out all the small ones.
    while (!req.complete && this.bytes + size <= Math.min(MAX_BODY_AHEAD_BYTES, room.free)) {
      const chunk: Buffer | null = req.read(size)
      if (chunk === null) return
      room.take(chunk.length)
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
    if (this.checking === undefined) return
    clearInterval(this.checking)
    this.checking = undefined
    this.req.off('readable', this.fill)
    this.res.off('close', this.discard)
  }

  private release(): void {
    clearTimeout(this.idle)
    this.stop()
    this.room.giveBack(this.bytes)
    this.bytes = 0
    this.chunks.length = 0
  }

  /** After an early answer the rest of the body must be read, or many clients would never look at the answer. */
  private readonly discard = (): void => {
    this.release()
    this.req.resume()
  }
}

/** Closes the socket of a `CONNECT` or a WebSocket handshake if its client leaves before it is answered. */
export function closeIfAbandoned(socket: Socket): void {
  const writtenBefore = socket.bytesWritten
  const isAnswered = (): boolean => socket.bytesWritten > writtenBefore
  const look = (): void => {
    if (isAnswered() || socket.readableLength > MAX_EARLY_BYTES) socket.off('readable', look)
    // Asked for more than it holds, a stream reads on and gives nothing, unless it has ended.
    else if (socket.read(socket.readableLength + 1) !== null) socket.destroy()
  }
  socket.on('readable', look).once('end', () => isAnswered() || socket.destroy())
}
