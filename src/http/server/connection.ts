import type { Socket } from 'node:net'
import type { Refusal } from '../../grants/refusal.js'
import { bodyLength, headerIn, isWebSocketHandshake } from '../headers.js'
import type { HttpConnection, HttpRequest } from '../message.js'
import { type MessageHead, MessageParser } from '../wire/parser.js'
import { destroySocket, handOver, NO_BYTES } from '../wire/writer.js'
import { AcceptedSocket } from './accepted-socket.js'
import { checkRequestHeaders, refusalForParseError } from './header-limits.js'
import type { MemoryBudget } from './memory-budget.js'
import { MAX_EARLY_BYTES, ReadAhead } from './read-ahead.js'
import { sendRefusal } from './refusal-response.js'
import { IncomingBody } from './request-body.js'
import { IDLE_TIMEOUT_S, type ResponseChannel, SocketResponse } from './response.js'
import type { WriteBatch } from './write-batch.js'

/** How long a client may take over a request's head. Bodies and responses are bounded by their grant's end instead. */
const HEAD_TIMEOUT_S = 60
/**
 * How long a connection is still read after its last response. Closing on a client that is still sending would reset
 * the connection, and the client might never read its answer. The value is a round guess.
 */
const LINGER_S = 2

/** What a connection needs of its port. */
export interface ServingPort {
  readonly bodyMemory: MemoryBudget
  readonly readAheadMemory: MemoryBudget
  readonly writes: WriteBatch
  readonly isDraining: boolean
  date(): string
  /** Has the request answered. */
  serve(res: SocketResponse): void
  /** Takes over the socket of a `CONNECT`. `res` is for a refusal. */
  serveConnect(res: SocketResponse, socket: Socket, headerRefusal: Refusal | undefined): void
  forget(connection: DownstreamConnection): void
}

/**
 * One client's connection. It serves one request at a time, and is in one of these states:
 *
 *   idle      no request has begun
 *   head      a request's head is arriving
 *   body      its body is arriving, and it may be answered meanwhile
 *   answer    all of it has arrived. Any further bytes wait unparsed until the response is over
 *   closing   the last response is decided, and whatever arrives is dropped
 *   detached  the socket carries a tunnel or a WebSocket, and has another owner
 */
export class DownstreamConnection implements HttpConnection, ResponseChannel {
  /** `IndexedSet` keeps this member's position here. */
  indexInSet = 0
  readonly encrypted: boolean
  private state: 'idle' | 'head' | 'body' | 'answer' | 'closing' | 'detached' = 'idle'
  private readonly parser = new MessageParser('request')
  /** Set from a request's head until its response is over. */
  private response: SocketResponse | undefined
  private body: IncomingBody | undefined
  private unread: Buffer | undefined
  /** Whether the client is waiting for `100 Continue` before it sends its body. */
  private awaitsContinue = false
  private hasServed = false
  private secondsLeft = HEAD_TIMEOUT_S

  constructor(
    readonly socket: Socket,
    private readonly port: ServingPort,
  ) {
    this.encrypted = 'encrypted' in socket
    socket.on('data', this.onData).on('end', this.onEnd).on('error', destroySocket)
    socket.on('drain', () => this.response?.emitDrain()).on('close', () => this.onClose())
    if (socket instanceof AcceptedSocket) socket.onRead = (bytes) => this.onData(bytes, true)
    socket.resume()
    // A socket that is adopted may have had its `close` event already.
    if (socket.destroyed) process.nextTick(() => this.onClose())
  }

  get remoteAddress(): string | undefined {
    return this.socket.remoteAddress
  }

  get localPort(): number | undefined {
    return this.socket.localPort
  }

  get bodyMemory(): MemoryBudget {
    return this.port.bodyMemory
  }

  get writes(): WriteBatch {
    return this.port.writes
  }

  /** A client that was never told to continue may or may not send its body, so what follows could not be framed. */
  get mayKeepAlive(): boolean {
    return !this.port.isDraining && !this.awaitsContinue
  }

  date(): string {
    return this.port.date()
  }

  /** The port calls this each second, which spares every request a timer. */
  tick(): void {
    if (this.secondsLeft-- > 0) return
    if (this.state === 'head' || (this.state === 'idle' && !this.hasServed)) {
      this.answerAndClose().writeHead(408, []).end()
    } else this.socket.destroy()
  }

  closeIfIdle(): void {
    if (this.state === 'idle' && this.hasServed) this.socket.destroy()
  }

  sendContinue(): void {
    if (!this.awaitsContinue || this.response === undefined || this.response.hasHead) return
    this.awaitsContinue = false
    this.socket.write('HTTP/1.1 100 Continue\r\n\r\n')
  }

  detach(): Socket {
    const { socket, unread } = this
    this.state = 'detached'
    this.unread = undefined
    this.parser.free()
    if (socket instanceof AcceptedSocket) socket.onRead = undefined
    return handOver(socket.off('data', this.onData).off('end', this.onEnd), unread)
  }

  readonly onFlushed = (error?: Error | null): void => {
    const { response } = this
    // After an error the socket closes, which ends the response.
    if (error || response === undefined || this.socket.destroyed) return
    this.closeResponse(true)
    if (!response.keepAlive) this.close()
    else if (this.state === 'body') this.secondsLeft = IDLE_TIMEOUT_S
    else if (this.state === 'answer') this.nextRequest()
  }

  /** `isBorrowed` says that the bytes will be overwritten after this call. */
  private readonly onData = (bytes: Buffer, isBorrowed = false): void => {
    if (this.state === 'answer') this.hold(bytes)
    else if (this.state !== 'closing') this.parse(bytes, isBorrowed)
  }

  /** A client that stops sending cannot be told from one that has left, so it gets only a response that has ended. */
  private readonly onEnd = (): void => {
    const { response } = this
    this.state = 'closing'
    if (response === undefined) this.socket.destroySoon()
    else if (response.ended) response.disableKeepAlive()
    else response.abort()
  }

  private onClose(): void {
    this.state = 'closing'
    this.parser.free()
    this.port.forget(this)
    this.closeResponse(false)
  }

  private parse(bytes: Buffer, isBorrowed: boolean): void {
    const { parser } = this
    const rest = parser.parse(bytes, isBorrowed)
    const { head, body, isComplete, error } = parser
    if (error !== undefined) {
      this.refuse(refusalForParseError(error))
      return
    }
    if (head !== undefined) this.begin(head)
    else if (this.state === 'idle' && parser.isInMessage) {
      this.state = 'head'
      this.secondsLeft = HEAD_TIMEOUT_S
    }
    const { response } = this
    if (isComplete) {
      this.state = 'answer'
      this.awaitsContinue = false
    }
    if (body !== undefined) this.body?.add(body)
    if (isComplete) this.body?.end()
    if (rest !== undefined) this.hold(rest)
    if (response !== undefined) {
      if (head !== undefined) this.dispatch(head, response)
    } else if (isComplete) this.nextRequest()
    else if (this.state === 'body') this.secondsLeft = IDLE_TIMEOUT_S
  }

  private begin(head: MessageHead): void {
    const { method, target, headers, isUpgrade } = head
    const length = method === 'CONNECT' ? 0 : bodyLength(headers)
    const body =
      length === 0 ? undefined : new IncomingBody(length, new ReadAhead(this.socket, this.port.readAheadMemory), this)
    // An offer of any other protocol, such as h2c, is declined by answering as usual.
    const isWebSocket = isUpgrade && isWebSocketHandshake(method, headers)
    const request: HttpRequest = { method, target, headers, body, isWebSocket, connection: this }
    // What a client sent behind a handshake or a `CONNECT` that is then refused must never be read as a request.
    const keepAlive = head.keepAlive && !isWebSocket && method !== 'CONNECT'
    this.response = new SocketResponse(request, this, head.isHttp10, keepAlive)
    this.body = body
    this.state = 'body'
    this.hasServed = true
    this.secondsLeft = Infinity
  }

  private dispatch(head: MessageHead, res: SocketResponse): void {
    const refusal = checkRequestHeaders(head)
    const expectation = head.isHttp10 ? undefined : headerIn(head.headers, 'expect')
    this.awaitsContinue = expectation !== undefined && this.state === 'body'
    if (head.method === 'CONNECT') this.port.serveConnect(res, this.detach(), refusal)
    else if (refusal !== undefined) {
      res.disableKeepAlive()
      sendRefusal(res, refusal)
    } else if (expectation !== undefined && expectation.toLowerCase() !== '100-continue') res.writeHead(417, []).end()
    else this.port.serve(res)
  }

  /** Keeps a copy of bytes that came behind a request. The socket is still read for a while, so that a client's close is seen. */
  private hold(bytes: Buffer): void {
    this.unread = Buffer.concat([this.unread ?? NO_BYTES, bytes])
    if (this.unread.length > MAX_EARLY_BYTES) this.socket.pause()
  }

  private nextRequest(): void {
    this.secondsLeft = IDLE_TIMEOUT_S
    if (this.unread === undefined) this.state = 'idle'
    // By the next turn of the event loop, the request before has given back its slot of the grant's `in_flight`.
    else setImmediate(() => this.parseUnread())
  }

  private parseUnread(): void {
    const { unread } = this
    if (unread === undefined || this.state !== 'answer' || this.socket.destroyed) return
    this.unread = undefined
    this.state = 'idle'
    this.socket.resume()
    this.parse(unread, false)
  }

  private closeResponse(hasFlushed: boolean): void {
    const { response, body } = this
    this.response = undefined
    this.body = undefined
    body?.discard()
    response?.emitClose(hasFlushed)
  }

  /** Ends a connection whose bytes are not HTTP. The client is told why, unless this request has had an answer. */
  private refuse(why: Refusal): void {
    const { response } = this
    if (this.state === 'body' && response === undefined) this.close()
    else if (response?.hasBegun) response.abort()
    else sendRefusal(this.answerAndClose(), why)
  }

  /** Makes a last response that belongs to no handler, in place of any that a handler has. */
  private answerAndClose(): SocketResponse {
    this.state = 'closing'
    this.secondsLeft = LINGER_S
    this.closeResponse(false)
    const request = { method: '', target: '', headers: [], body: undefined, isWebSocket: false, connection: this }
    this.response = new SocketResponse(request, this, false, false)
    return this.response
  }

  private close(): void {
    const hasSentAll = this.state === 'detached' || (this.state === 'answer' && this.unread === undefined)
    this.state = 'closing'
    this.unread = undefined
    this.secondsLeft = LINGER_S
    if (hasSentAll) this.socket.destroySoon()
    else this.socket.end().resume()
  }
}
