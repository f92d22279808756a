import type { Socket } from 'node:net'
import { type HeaderList, headerIn } from '../headers.js'
import { type MessageHead, MessageParser } from '../wire/parser.js'
import { handOver } from '../wire/writer.js'
import { asError, closedEarly, errorForParser, invalidResponse } from './failures.js'

/** How long an idle connection is kept if its server names no limit. Node and Apache close one after five seconds. */
const DEFAULT_IDLE_MS = 4000
/** Limits how long an idle connection is kept, whatever its server offers. The value is a round guess. */
const MAX_IDLE_MS = 30_000
/** A connection is given up this long before its server said that it would close it, so that the two do not cross. */
const IDLE_MARGIN_MS = 2000
/** No other transfer coding is asked for, and nothing further on could undo one. */
const KNOWN_CODINGS = /^(chunked|identity|[\t ,])*$/i

/** The call that is using a connection. */
export interface ConnectionUser {
  /** Whether the request has been sent in full, and was of a kind that another may follow. */
  readonly allowsReuse: boolean
  /** Bytes have arrived, whatever they turn out to be. */
  onActivity(): void
  onHead(head: MessageHead): void
  onBody(chunk: Buffer): void
  /** The response is complete, and the connection is no longer the user's. */
  onEnd(): void
  /** The server has switched protocols, and the socket is now the user's. */
  onUpgrade(headers: HeaderList, socket: Socket): void
  onDrain(): void
  /** The connection has failed, and is no longer the user's. */
  onError(error: Error): void
  /** Makes the error for a `deadline` that has passed. */
  timeoutError(): Error
}

/** What a connection needs of its pool. */
export interface ConnectionHome {
  release(connection: UpstreamConnection): void
  forget(connection: UpstreamConnection): void
}

/**
 * One connection to a server. It carries one call at a time, and is used again only if it is known to be clean: the
 * request was sent in full, the response ended by its own framing, and not one byte has arrived since.
 */
export class UpstreamConnection {
  /** `IndexedSet` keeps this member's position here. */
  indexInSet = 0
  /** When the user's wait runs out, or else when the idle connection is closed. It is a `performance.now()`. */
  deadline = performance.now() + DEFAULT_IDLE_MS
  /** Whether the server has had time to close this connection for being idle. */
  wasIdle = false
  /** Set if a write has failed. The connection is still read, since the server may have answered before it closed. */
  writeError: Error | undefined
  private readonly parser = new MessageParser('response')
  private user: ConnectionUser | undefined
  /** The head of the final response, once it has come. */
  private head: MessageHead | undefined
  private hasReceived = false
  private isGuardingWrites = false

  constructor(
    readonly socket: Socket,
    private readonly home: ConnectionHome,
  ) {
    socket.on('data', this.onData).on('end', this.onPeerClose).on('error', this.onPeerClose).on('close', this.onClose)
    socket.on('drain', () => this.user?.onDrain())
  }

  /** Gives the connection to a call, which then writes its request. */
  begin(user: ConnectionUser, method: string): void {
    this.user = user
    this.head = undefined
    this.hasReceived = false
    this.parser.expectsNoBody = method === 'HEAD'
    this.socket.ref()
  }

  /** Closes the connection, and tells its user nothing more. */
  destroy(): void {
    this.user = undefined
    this.socket.destroy()
  }

  fail(error: Error): void {
    const { user } = this
    this.destroy()
    user?.onError(error)
  }

  /** The pool calls this now and then, which spares every call a timer. */
  checkDeadline(now: number): void {
    if (now < this.deadline) return
    if (this.user === undefined) this.destroy()
    else this.fail(this.user.timeoutError())
  }

  /**
   * Call this before an upload. A server that refuses one early and closes makes our next write fail, and Node would
   * then close the socket with the server's answer still unread. So a failed write is noted, and reported as done.
   */
  keepReadingIfWritesFail(): void {
    if (this.isGuardingWrites) return
    this.isGuardingWrites = true
    const { socket } = this
    const [write, writev] = [socket._write.bind(socket), socket._writev?.bind(socket)]
    const noting = (done: () => void) => (error?: Error | null) => {
      this.writeError ??= error ?? undefined
      done()
    }
    socket._write = (chunk, encoding, done) => write(chunk, encoding, noting(done))
    socket._writev = writev && ((chunks, done) => writev(chunks, noting(done)))
  }

  /** Takes bytes from the socket. `isBorrowed` says that they will be overwritten after this call. */
  read(bytes: Buffer, isBorrowed: boolean): void {
    const { user } = this
    try {
      // Bytes that no call has asked for would otherwise become the start of the next caller's response.
      if (user === undefined) this.destroy()
      else this.parse(bytes, isBorrowed, user)
    } catch (thrown) {
      this.fail(asError(thrown))
    }
  }

  private readonly onData = (bytes: Buffer): void => this.read(bytes, false)

  private readonly onPeerClose = (reset?: Error): void => {
    const { user, head } = this
    const error = reset ?? this.writeError
    // A reset cuts a body of unstated length, except that a server which refuses an upload always ends with one.
    const isOrderly = error === undefined || (this.isGuardingWrites && head !== undefined && head.status >= 400)
    if (isOrderly && head !== undefined && this.parser.finish()) {
      this.destroy()
      user?.onEnd()
    } else this.fail(error ?? closedEarly())
  }

  private readonly onClose = (): void => {
    this.parser.free()
    this.home.forget(this)
    if (this.user !== undefined) this.fail(closedEarly())
  }

  private parse(bytes: Buffer, isBorrowed: boolean, user: ConnectionUser): void {
    const { parser } = this
    const isFirst = !this.hasReceived
    this.hasReceived = true
    user.onActivity()
    let rest = parser.parse(bytes, isBorrowed)
    // An interim response, such as a `100 Continue`, is skipped whether or not it was asked for (RFC 9110 §15.2).
    while (parser.error === undefined && parser.head !== undefined && isInterim(parser.head)) {
      if (!parser.isComplete || parser.body !== undefined) throw invalidResponse('an interim response has a body')
      if (rest === undefined) return
      rest = parser.parse(rest, isBorrowed)
    }
    const { head, body, isComplete, error } = parser
    if (error !== undefined) throw errorForParser(error, isFirst ? bytes : undefined)
    if (head?.status === 101) {
      this.upgrade(head, rest, user)
      return
    }
    if (head !== undefined) {
      checkHead(head)
      this.head = head
      user.onHead(head)
    }
    // The user may abort at each step.
    if (body !== undefined && this.user === user) user.onBody(body)
    if (!isComplete || this.user !== user) return
    if (rest === undefined && user.allowsReuse) this.release()
    else this.destroy()
    user.onEnd()
  }

  private release(): void {
    const { head, socket } = this
    const idleMs = head === undefined || this.writeError || socket.writableNeedDrain ? 0 : idleMsAfter(head)
    if (idleMs <= 0) {
      this.destroy()
      return
    }
    this.user = undefined
    this.head = undefined
    this.deadline = performance.now() + idleMs
    // An idle connection is read, so that a close or a stray byte is seen, and does not keep the process alive.
    if (socket.isPaused()) socket.resume()
    socket.unref()
    this.home.release(this)
  }

  private upgrade({ headers, isUpgrade }: MessageHead, rest: Buffer | undefined, user: ConnectionUser): void {
    if (!isUpgrade) throw invalidResponse('it switched protocols without naming one')
    const { socket } = this
    socket.off('data', this.onData).off('end', this.onPeerClose).off('error', this.onPeerClose)
    this.user = undefined
    this.deadline = Infinity
    user.onUpgrade(headers, handOver(socket, rest))
  }
}

function isInterim({ status }: MessageHead): boolean {
  return status >= 100 && status < 200 && status !== 101
}

function checkHead({ status, headers }: MessageHead): void {
  if (status < 100) throw invalidResponse(`its status is ${status}`)
  const codings = headerIn(headers, 'transfer-encoding')
  if (codings !== undefined && !KNOWN_CODINGS.test(codings)) throw invalidResponse('it has an unknown transfer coding')
}

/** For how long the connection may be used again after this response. It is zero or less if it may not. */
function idleMsAfter({ status, headers, keepAlive }: MessageHead): number {
  if (!keepAlive) return 0
  if (status === 204 || status === 304) {
    // These have no body, but a server that announces one may be about to send it.
    const length = headerIn(headers, 'transfer-encoding') ?? headerIn(headers, 'content-length') ?? '0'
    if (length !== '0') return 0
  }
  const seconds = headerIn(headers, 'keep-alive')?.match(/timeout=(\d+)/)?.[1]
  return seconds === undefined ? DEFAULT_IDLE_MS : Math.min(Number(seconds) * 1000 - IDLE_MARGIN_MS, MAX_IDLE_MS)
}
