// TCP delivers a client's close behind all the bytes that it sent, so the close is seen only by reading those bytes.
import type { Socket } from 'node:net'
import type { MemoryBudget } from './memory-budget.js'

/** The most that is read ahead of a request's answer, beyond its body. A TLS hello or a first message fits in it. */
export const MAX_EARLY_BYTES = 64 * 1024
/** A client is paused once this much of its body is untaken. It is the size of one read from a socket. */
const BUFFER_BYTES = 64 * 1024
/** A buffer may pass `BUFFER_BYTES` by one read. Only what is beyond that counts against the port's memory. */
const UNCOUNTED_BYTES = 2 * BUFFER_BYTES
/** The least that a chunk counts for, since a short one takes far more memory than its length. */
const MIN_CHUNK_BYTES = 4096
/** The most of one body that is read ahead. It equals the limit on a body that is read whole, as for an approval. */
const MAX_BODY_AHEAD_BYTES = 32 * 2 ** 20
/** How long a body goes untaken before it is read ahead, so that one that is forwarded promptly is never buffered. */
const START_AFTER_MS = 100
/** How soon a reset is noticed while the buffer is full. The value is a round guess. */
const CHECK_EVERY_MS = 1000
/** An upstream that takes nothing for this long is given up, since its client may have left unseen. nginx allows the same. */
export const UPSTREAM_STALL_MS = 60_000

/**
 * Holds the chunks of a body that have arrived and not been taken, and pauses the client while it is full. It is small
 * at first. If nothing is taken for `START_AFTER_MS`, it grows, until it has been emptied. A timer runs only while the
 * client is paused, so a usual request has none.
 */
export class ReadAhead {
  /** Whether the buffer may grow. That is allowed only once a door has taken the request on. */
  mayGrow = false
  /** Called if the buffer is full and nothing has been taken for `UPSTREAM_STALL_MS`. */
  onStall: (() => void) | undefined
  private readonly chunks: Buffer[] = []
  private bytes = 0
  private hasGrown = false
  private isPaused = false
  private timer: NodeJS.Timeout | undefined
  private checksSinceProgress = 0

  constructor(
    private readonly socket: Socket,
    private readonly memory: MemoryBudget,
  ) {}

  add(chunk: Buffer): void {
    this.chunks.push(chunk)
    this.resize(Math.max(chunk.length, MIN_CHUNK_BYTES))
    if (this.hasRoom) return
    this.isPaused = true
    this.socket.pause()
    this.timer ??= setTimeout(() => this.check(), START_AFTER_MS).unref()
  }

  take(): Buffer | undefined {
    const chunk = this.chunks.shift()
    if (chunk === undefined) return undefined
    this.resize(-Math.max(chunk.length, MIN_CHUNK_BYTES))
    this.checksSinceProgress = 0
    if (this.bytes === 0) this.hasGrown = false
    if (this.hasRoom) this.resume()
    return chunk
  }

  /** Lets the socket be read for good, since no more chunks will be added. */
  stopPausing(): void {
    clearTimeout(this.timer)
    this.resume()
  }

  clear(): void {
    this.stopPausing()
    this.resize(-this.bytes)
    this.chunks.length = 0
  }

  /** No body takes more than it leaves free, so that a few large ones do not crowd out all the small ones. */
  private get hasRoom(): boolean {
    if (this.bytes < BUFFER_BYTES) return true
    return this.hasGrown && this.bytes < Math.min(MAX_BODY_AHEAD_BYTES, this.memory.freeBytes)
  }

  /** The bytes have been read already, so they are counted even if that overdraws the port's memory. */
  private resize(change: number): void {
    const countedBefore = Math.max(0, this.bytes - UNCOUNTED_BYTES)
    this.bytes += change
    this.memory.freeBytes -= Math.max(0, this.bytes - UNCOUNTED_BYTES) - countedBefore
  }

  private resume(): void {
    if (this.isPaused) this.socket.resume()
    this.isPaused = false
  }

  /** The first check after a chunk was taken proves nothing, since that may have been a moment ago. */
  private check(): void {
    this.timer = undefined
    if (!this.isPaused) return
    const isStalled = ++this.checksSinceProgress > 1
    if (isStalled) this.hasGrown = this.mayGrow
    if (this.hasRoom) {
      this.resume()
      return
    }
    this.timer = setTimeout(() => this.check(), isStalled ? CHECK_EVERY_MS : START_AFTER_MS).unref()
    // A write of no bytes sends nothing, but fails if the client has reset the connection.
    if (isStalled && this.socket.writable) this.socket.write('')
    if ((this.checksSinceProgress - 2) * CHECK_EVERY_MS >= UPSTREAM_STALL_MS) this.onStall?.()
  }
}

/** Closes the socket of a `CONNECT` if its client leaves before it is answered. */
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
