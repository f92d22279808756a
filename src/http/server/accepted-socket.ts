import { type OnReadOpts, Socket, type SocketConstructorOpts } from 'node:net'

/** All accepted sockets read into this buffer. It has the size of one read of any socket of Node's. */
const READ_BUFFER = Buffer.allocUnsafeSlow(64 * 1024)

/**
 * A client's socket whose reads need no buffer of their own. Node offers that (`onread`) only to sockets that a program
 * constructs itself, so this one takes over the handle of the socket that the server made.
 */
export class AcceptedSocket extends Socket {
  /** Is given each read, in a buffer that the next read overwrites. While it is unset, the socket is an ordinary stream. */
  onRead: ((bytes: Buffer) => void) | undefined

  /** `accepted` must never have been read. It is destroyed, and its connection stays open. */
  constructor(accepted: Socket) {
    const callback = (length: number): boolean => this.deliver(READ_BUFFER.subarray(0, length))
    const options: SocketConstructorOpts & { handle: unknown; onread: OnReadOpts } = {
      handle: Reflect.get(accepted, '_handle'),
      allowHalfOpen: accepted.allowHalfOpen,
      onread: { buffer: READ_BUFFER, callback },
    }
    super(options)
    // The server counts `accepted` as open until it is destroyed, and would never emit `close`.
    Reflect.set(accepted, '_handle', null)
    accepted.destroy()
  }

  /** Returns whether to go on reading. */
  private deliver(bytes: Buffer): boolean {
    if (this.onRead === undefined) return this.push(Buffer.from(bytes))
    this.onRead(bytes)
    return true
  }
}
