// How both sides write a message. Every header line that leaves the gateway is made by `headerLine`.
import type { Socket } from 'node:net'

export const LAST_CHUNK = '0\r\n\r\n'
export const NO_BYTES = Buffer.alloc(0)

/** Up to this size, copying a body next to its head costs less than a write of several buffers. */
export const MAX_JOINED_BYTES = 16 * 1024

/** RFC 9110 §5.6.2. */
const TOKEN = /^[\w!#$%&'*+.^`|~-]+$/
/** RFC 9110 §5.5. A character above 255 is refused too, since Latin-1 would keep its low byte, which may be a line feed. */
const NOT_IN_A_VALUE = /[^\t\x20-\x7e\x80-\xff]/

export function isToken(text: string): boolean {
  return TOKEN.test(text)
}

/** Throws if the name or the value could break out of its line. The error leaves the value out, as it may be a secret. */
export function headerLine(name: string, value: string): string {
  if (!TOKEN.test(name)) throw new TypeError(`${JSON.stringify(name)} is not a valid header name`)
  if (NOT_IN_A_VALUE.test(value))
    throw new TypeError(`the header ${name} has a line break or another invalid character`)
  return `${name}: ${value}\r\n`
}

/** Whether the header is one that frames a message or steers its connection, and so is written only by this layer. */
export function isConnectionHeader(name: string): boolean {
  return name === 'connection' || name === 'transfer-encoding' || name === 'keep-alive'
}

/** The number in a `Content-Length`. Throws unless it is one. */
export function statedLength(value: string): number {
  if (!/^\d+$/.test(value)) throw new TypeError('the header content-length is not a number')
  return Number(value)
}

/** The line that goes before a chunk of this size. */
export function chunkLine(bytes: number): string {
  return `${bytes.toString(16)}\r\n`
}

/** Writes Latin-1 text, bytes of a body and more text, in one system call. */
export function writeParts(
  socket: Socket,
  before: string,
  body: Buffer,
  after: string,
  onWritten?: (error?: Error | null) => void,
): void {
  if (body.length === 0) socket.write(before + after, 'latin1', onWritten)
  else if (before === '' && after === '') socket.write(body, onWritten)
  else if (body.length <= MAX_JOINED_BYTES) {
    const joined = Buffer.allocUnsafe(before.length + body.length + after.length)
    joined.write(before, 0, 'latin1')
    joined.set(body, before.length)
    if (after !== '') joined.write(after, before.length + body.length, 'latin1')
    socket.write(joined, onWritten)
  } else {
    socket.cork()
    socket.write(before, 'latin1')
    socket.write(body)
    socket.write(after, 'latin1', onWritten)
    socket.uncork()
  }
}

/** Readies a socket for a new owner: nothing flows until that owner reads, and it first gets the bytes of `unread`. */
export function handOver(socket: Socket, unread: Buffer | undefined): Socket {
  // After `pause`, a new `data` listener would not start the flow. Node's own server resets the state in this way too.
  Reflect.set(socket, 'readableFlowing', null)
  if (unread !== undefined) socket.unshift(unread)
  return socket
}

/** An `error` listener. A TLS socket does not close by itself after every error. */
export function destroySocket(this: Socket): void {
  this.destroy()
}
