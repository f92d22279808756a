import { STATUS_CODES } from 'node:http'
import type { Socket } from 'node:net'
import type { Duplex } from 'node:stream'
import type { HeaderList } from '../headers.js'
import type { HttpRequest, HttpResponse } from '../message.js'
import {
  chunkLine,
  headerLine,
  isConnectionHeader,
  LAST_CHUNK,
  MAX_JOINED_BYTES,
  NO_BYTES,
  statedLength,
  writeParts,
} from '../wire/writer.js'
import type { WriteBatch } from './write-batch.js'

/** This is longer than the 60 s that load balancers commonly keep an idle connection, so that they close it first. */
export const IDLE_TIMEOUT_S = 75

const KEEP_ALIVE_LINES = `connection: keep-alive\r\nkeep-alive: timeout=${IDLE_TIMEOUT_S}\r\n\r\n`
const CLOSE_LINES = 'connection: close\r\n\r\n'
const UPGRADE_LINES = 'connection: upgrade\r\nupgrade: websocket\r\n\r\n'

/** What a response needs of its connection. */
export interface ResponseChannel {
  readonly socket: Socket
  readonly encrypted: boolean
  readonly writes: WriteBatch
  /** Whether the connection may serve another request, as far as it knows itself. */
  readonly mayKeepAlive: boolean
  /** The value of `Date` for a response that is made now. */
  date(): string
  /** Is called when the operating system has taken the last byte of the response, or has failed to. */
  readonly onFlushed: (error?: Error | null) => void
  /** Stops reading HTTP, and gives up the socket. */
  detach(): Socket
}

/** Writes one response straight to its socket. The head is held back, so that it leaves in one write with the body. */
export class SocketResponse implements HttpResponse {
  hasHead = false
  ended = false
  needsDrain = false
  refusalForm: HttpResponse['refusalForm']
  /** The status line and the given headers, from `writeHead` until they are sent. */
  private unsentHead = ''
  private framing: 'none' | 'length' | 'chunks' | 'close' | 'undecided' = 'undecided'
  /** How much of a stated length is still to be written. */
  private bytesLeft = 0
  private isCorked = false
  private hasFlushed = false
  private hasClosed = false
  private closeListeners: (() => void)[] = []
  private drainListeners: (() => void)[] | undefined

  constructor(
    readonly request: HttpRequest,
    private readonly channel: ResponseChannel,
    private readonly isHttp10: boolean,
    /** Whether the connection will serve another request. It is final once the head has been sent. */
    public keepAlive: boolean,
  ) {}

  get flushed(): boolean {
    // Only a write shows whether the operating system will take what is held for the batch.
    if (this.ended) this.flush()
    return this.hasFlushed || (this.ended && !this.closed && this.channel.socket.writableLength === 0)
  }

  get closed(): boolean {
    return this.hasClosed || this.channel.socket.destroyed
  }

  get bufferedBytes(): number {
    return this.hasClosed ? 0 : this.channel.socket.writableLength
  }

  /** Whether any of the response has been written to the socket. */
  get hasBegun(): boolean {
    return this.hasHead && this.unsentHead === ''
  }

  writeHead(status: number, headers: HeaderList): this {
    if (this.hasHead) throw new Error('the response already has a head')
    let head = statusLine(status)
    let length: number | undefined
    let hasDate = false
    for (let index = 0; index < headers.length; index += 2) {
      const name = headers[index]?.toLowerCase() ?? ''
      const value = headers[index + 1] ?? ''
      if (name === 'content-length') length = statedLength(value)
      else if (!isConnectionHeader(name)) head += headerLine(name, value)
      hasDate ||= name === 'date'
    }
    if (length !== undefined) head += `content-length: ${length}\r\n`
    this.unsentHead = hasDate ? head : `${head}date: ${this.channel.date()}\r\n`
    this.hasHead = true
    if (status < 200 || status === 204 || status === 304 || this.request.method === 'HEAD') this.framing = 'none'
    else if (length !== undefined) {
      this.framing = 'length'
      this.bytesLeft = length
    }
    return this
  }

  flushHead(): void {
    if (!this.hasBegun) this.write(NO_BYTES)
  }

  write(chunk: Buffer | string, onWritten?: (error?: Error | null) => void): boolean {
    const bytes = typeof chunk === 'string' ? Buffer.from(chunk) : chunk
    if (!this.hasHead) this.writeHead(200, [])
    if (this.ended || !this.admit(bytes, false)) {
      if (onWritten !== undefined) process.nextTick(onWritten, new Error('the response is over'))
      return false
    }
    const { socket } = this.channel
    this.send(bytes, false, onWritten)
    this.needsDrain ||= socket.writableLength >= socket.writableHighWaterMark
    // A caller that waits for this write would otherwise get only one write in each turn of the event loop.
    if (this.needsDrain || onWritten !== undefined) this.flush()
    return !this.needsDrain
  }

  onceDrained(listener: () => void): void {
    this.drainListeners ??= []
    this.drainListeners.push(listener)
  }

  end(chunk: Buffer | string = NO_BYTES): void {
    if (this.ended) return
    const bytes = typeof chunk === 'string' ? Buffer.from(chunk) : chunk
    if (!this.hasHead) this.writeHead(200, [])
    const isAdmitted = this.admit(bytes, true)
    this.ended = true
    this.needsDrain = false
    if (isAdmitted) this.send(bytes, true, this.channel.onFlushed)
  }

  abort(): void {
    // The connection may be serving another request by now.
    if (this.closed) return
    const { socket, encrypted } = this.channel
    this.flush()
    // An HTTP/1.0 client takes an orderly close for the end of the body, so it gets a reset. TLS sockets cannot be reset.
    if (this.isHttp10 && !encrypted) socket.resetAndDestroy()
    else socket.destroy()
  }

  disableKeepAlive(): void {
    this.keepAlive = false
  }

  upgrade(headers: HeaderList): Duplex {
    if (!this.request.isWebSocket) throw new Error('the request is not a WebSocket handshake')
    this.writeHead(101, headers)
    const socket = this.channel.detach()
    socket.write(this.unsentHead + UPGRADE_LINES, 'latin1')
    this.unsentHead = ''
    return socket
  }

  on(_event: 'close', listener: () => void): void {
    this.closeListeners.push(listener)
  }

  off(_event: 'close', listener: () => void): void {
    // The list is replaced and not changed, since `emitClose` may be walking it.
    this.closeListeners = this.closeListeners.filter((other) => other !== listener)
  }

  /** Sends what has been held back for the port's batch of writes. */
  flush(): void {
    if (this.isCorked) this.channel.socket.uncork()
    this.isCorked = false
  }

  /** The connection calls this when its socket's buffer has emptied. */
  emitDrain(): void {
    const listeners = this.drainListeners ?? []
    this.drainListeners = undefined
    this.needsDrain = false
    if (!this.ended) for (const listener of listeners) listener()
  }

  /** The connection calls this once, when the response is over. Nothing more of it can reach the socket after that. */
  emitClose(hasFlushed: boolean): void {
    this.hasClosed = true
    this.hasFlushed = hasFlushed
    this.needsDrain = false
    const listeners = this.closeListeners
    this.closeListeners = []
    for (const listener of listeners) listener()
  }

  /** Whether the bytes may be written. A body that breaks its stated length is aborted, as it would run into the next. */
  private admit(bytes: Buffer, isLast: boolean): boolean {
    if (this.framing === 'length') {
      this.bytesLeft -= bytes.length
      if (this.bytesLeft < 0 || (isLast && this.bytesLeft > 0)) this.abort()
    }
    return !this.closed
  }

  private send(bytes: Buffer, isLast: boolean, onWritten: ((error?: Error | null) => void) | undefined): void {
    const { socket } = this.channel
    if (bytes.length > MAX_JOINED_BYTES) this.flush()
    else this.cork()
    const head = this.unsentHead === '' ? '' : this.completeHead(isLast ? bytes.length : undefined)
    if (this.framing !== 'chunks') writeParts(socket, head, this.framing === 'none' ? NO_BYTES : bytes, '', onWritten)
    else if (bytes.length === 0) writeParts(socket, head, bytes, isLast ? LAST_CHUNK : '', onWritten)
    else writeParts(socket, head + chunkLine(bytes.length), bytes, isLast ? `\r\n${LAST_CHUNK}` : '\r\n', onWritten)
  }

  /** Adds the lines that frame the body and steer the connection. `wholeLength` is given if all the body is at hand. */
  private completeHead(wholeLength: number | undefined): string {
    let head = this.unsentHead
    this.unsentHead = ''
    if (this.framing === 'undecided' && wholeLength !== undefined) {
      this.framing = 'length'
      head += `content-length: ${wholeLength}\r\n`
    } else if (this.framing === 'undecided') {
      this.framing = this.isHttp10 ? 'close' : 'chunks'
      if (!this.isHttp10) head += 'transfer-encoding: chunked\r\n'
    }
    this.keepAlive &&= this.framing !== 'close' && this.channel.mayKeepAlive
    return head + (this.keepAlive ? KEEP_ALIVE_LINES : CLOSE_LINES)
  }

  private cork(): void {
    if (this.isCorked) return
    this.isCorked = true
    this.channel.socket.cork()
    this.channel.writes.add(this)
  }
}

function statusLine(status: number): string {
  if (status === 200) return 'HTTP/1.1 200 OK\r\n'
  if (!Number.isInteger(status) || status < 100 || status > 999) throw new RangeError(`${status} is not a status`)
  return `HTTP/1.1 ${status} ${STATUS_CODES[status] ?? 'Unknown'}\r\n`
}
