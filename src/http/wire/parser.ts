import type { HeaderList } from '../headers.js'
import { type LlhttpEvents, llhttp } from './llhttp.js'

/** The limit on a target and its headers together. It is four times Node's default, for long cookies and tokens. */
export const MAX_HEADER_BYTES = 64 * 1024
/**
 * The limit on header lines, which bounds each search of the list, and the memory of many short ones. It is a round
 * number far above any real message.
 */
export const MAX_HEADERS = 1000
/** The limit on bytes in a row that are not body. Beyond a whole head, it allows for padding, chunk extensions and trailers. */
const MAX_FRAMING_BYTES = 2 * MAX_HEADER_BYTES
/**
 * A head is decoded in pieces of this size, and its names and values are slices of them, which is far cheaper than
 * decoding each. A slice keeps its whole piece in memory, so a piece is no larger than a usual head.
 */
const TEXT_PIECE_BYTES = 1024

/** The `error` of a message that is past `MAX_HEADER_BYTES` or `MAX_FRAMING_BYTES`. */
export const HEADERS_TOO_LARGE = 'Headers too large'
/** The `error` of a message that is past `MAX_HEADERS`. */
export const TOO_MANY_HEADERS = 'Too many headers'

export interface MessageHead {
  /** Empty in a response, as is `target`. */
  method: string
  target: string
  /** Zero in a request. */
  status: number
  headers: HeaderList
  isHttp10: boolean
  /** Whether it is a `CONNECT`, a request that offers another protocol, or a 101 that accepts one. */
  isUpgrade: boolean
  /** Whether the sender lets the connection carry another message. */
  keepAlive: boolean
}

/**
 * Reads the messages of one connection. `parse` only fills in the four public fields, which the caller then reads. So
 * no code of a door runs inside llhttp, and none can disturb the memory that all parsers share. Trailers are dropped.
 */
export class MessageParser implements LlhttpEvents {
  /** The head, if the latest `parse` reached its end. */
  head: MessageHead | undefined
  /** All the body that the latest `parse` found, without the framing of its chunks. It may be kept. */
  body: Buffer | undefined
  /** Whether the latest `parse` reached the end of the message. */
  isComplete = false
  /** Why the bytes are not HTTP. Once it is set, the other fields mean nothing and no more is parsed. */
  error: string | undefined
  /** Makes the next response end with its head, as the answer to a `HEAD` or a `CONNECT` does. */
  expectsNoBody = false

  private state: number
  private part: 'none' | 'target' | 'name' | 'value' | 'body' = 'none'
  private target = ''
  private name = ''
  private value = ''
  private headers: HeaderList = []
  private headBytes = 0
  private framingBytes = 0
  /** The decoded piece of the input, and where it starts in llhttp's memory. */
  private text = ''
  private textStart = 0
  private bodyStart = 0
  private bodyEnd = 0

  constructor(private readonly type: 'request' | 'response') {
    this.state = llhttp.createState(type)
  }

  /** Whether a message has begun and not ended. */
  get isInMessage(): boolean {
    return this.part !== 'none'
  }

  /**
   * Parses up to the end of one message, and returns the bytes that follow it, if any. `isBorrowed` says that the
   * caller will overwrite `bytes`, so that the body must be a copy.
   */
  parse(bytes: Buffer, isBorrowed = false): Buffer | undefined {
    this.head = undefined
    this.body = undefined
    this.isComplete = false
    if (this.error !== undefined) return undefined
    this.bodyStart = 0
    this.bodyEnd = 0
    const taken = llhttp.execute(this.state, bytes, this)
    this.text = ''
    if (typeof taken === 'string') {
      this.error ??= taken
      return undefined
    }
    const bodyBytes = this.bodyEnd - this.bodyStart
    if (bodyBytes > 0) this.body = bodyBytes === bytes.length && !isBorrowed ? bytes : this.copyBody()
    this.framingBytes = bodyBytes > 0 || this.isComplete ? 0 : this.framingBytes + taken
    if (this.headBytes > MAX_HEADER_BYTES || this.framingBytes > MAX_FRAMING_BYTES) this.error ??= HEADERS_TOO_LARGE
    return taken < bytes.length ? bytes.subarray(taken) : undefined
  }

  /** Notes that the peer has closed. Returns whether that ended a message, as it does a body of unstated length. */
  finish(): boolean {
    if (this.error !== undefined || this.part !== 'body') return false
    llhttp.finish(this.state, this)
    return this.isComplete
  }

  /** Gives back the parser's state in llhttp's memory. The owner must call this when its connection closes. */
  free(): void {
    if (this.state !== 0) llhttp.freeState(this.state)
    this.state = 0
    this.error ??= 'The connection has closed'
  }

  onBegin(): void {
    this.part = 'target'
    this.headBytes = 0
  }

  onTarget(start: number, end: number): void {
    this.target += this.textAt(start, end)
  }

  // A name or a value that is split between two reads comes in two calls. An empty value still has its call.
  onName(start: number, end: number): void {
    if (this.part === 'body') return
    if (this.part === 'value') this.endHeader()
    this.part = 'name'
    this.name += this.textAt(start, end)
  }

  onValue(start: number, end: number): void {
    if (this.part === 'body') return
    this.part = 'value'
    this.value += this.textAt(start, end)
  }

  onHead(status: number, isUpgrade: boolean, keepAlive: boolean): boolean {
    if (this.part === 'value') this.endHeader()
    const { target, headers } = this
    const version = llhttp.version(this.state)
    if (version !== 11 && version !== 10) this.error = 'The version is not HTTP/1.1 or HTTP/1.0'
    const method = this.type === 'request' ? llhttp.method(this.state) : ''
    this.head = { method, target, status, headers, isHttp10: version === 10, isUpgrade, keepAlive }
    this.part = 'body'
    this.target = ''
    this.headers = []
    return this.expectsNoBody
  }

  /** The chunks of one input are moved together over the framing between them, which llhttp has finished with. */
  onBody(start: number, end: number): void {
    if (this.bodyEnd === 0) {
      this.bodyStart = start
      this.bodyEnd = end
    } else {
      llhttp.memory.copyWithin(this.bodyEnd, start, end)
      this.bodyEnd += end - start
    }
  }

  onEnd(): void {
    this.part = 'none'
    this.isComplete = true
  }

  private endHeader(): void {
    if (this.headers.length === MAX_HEADERS * 2) this.error ??= TOO_MANY_HEADERS
    else this.headers.push(this.name.toLowerCase(), withoutTrailingBlanks(this.value))
    this.name = ''
    this.value = ''
  }

  private textAt(start: number, end: number): string {
    this.headBytes += end - start
    if (this.text === '' || end > this.textStart + this.text.length) {
      const pieceEnd = Math.max(end, Math.min(start + TEXT_PIECE_BYTES, llhttp.inputEnd))
      this.text = llhttp.memory.toString('latin1', start, pieceEnd)
      this.textStart = start
    }
    return this.text.slice(start - this.textStart, end - this.textStart)
  }

  private copyBody(): Buffer {
    const body = Buffer.allocUnsafe(this.bodyEnd - this.bodyStart)
    llhttp.memory.copy(body, 0, this.bodyStart, this.bodyEnd)
    return body
  }
}

/** `trimEnd` would also take the byte 0xA0, which may be the end of a character in UTF-8. */
function withoutTrailingBlanks(value: string): string {
  let end = value.length
  while (end > 0 && (value[end - 1] === ' ' || value[end - 1] === '\t')) end--
  return end === value.length ? value : value.slice(0, end)
}
