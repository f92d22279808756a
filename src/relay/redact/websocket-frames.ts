import { type SecretFinder, StreamRedactor } from './stream.js'

// The bits of a frame's first two bytes (RFC 6455, section 5.2).
const FIN = 0x80
const RESERVED = 0x70
const CONTROL = 0x08
const CLOSE = 0x08
const OPCODE = 0x0f
const MASKED = 0x80
/** The longest payload of a control frame (RFC 6455, section 5.5). */
const MAX_CONTROL_BYTES = 125
const KEY_BYTES = 4
/** The close status for a message that violates a policy (RFC 6455, section 7.4.1). */
const POLICY_VIOLATION = 1008

interface Frame {
  /** The frame's first byte, which holds `FIN` and the opcode. */
  readonly flags: number
  /** The frame's header, which ends with the masking key if a client sent it. */
  readonly header: Buffer
  readonly length: number
  /** How much of the payload came before the present piece. */
  offset: number
}

/** Splits one direction of a WebSocket into pieces of payload as they arrive, so that no message is buffered whole. */
class FrameReader {
  private unread: Buffer = Buffer.alloc(0)
  /** The frame whose payload has not all arrived. */
  private frame: Frame | undefined

  constructor(private readonly sender: 'client' | 'server') {}

  /** Throws on a frame that cannot be read. */
  read(chunk: Buffer, onPiece: (frame: Frame, piece: Buffer) => void): void {
    this.unread = this.unread.length === 0 ? chunk : Buffer.concat([this.unread, chunk])
    for (let frame = this.frame ?? this.beginFrame(); frame !== undefined; frame = this.beginFrame()) {
      const piece = this.unread.subarray(0, frame.length - frame.offset)
      this.unread = this.unread.subarray(piece.length)
      onPiece(frame, piece)
      frame.offset += piece.length
      this.frame = frame.offset < frame.length ? frame : undefined
    }
  }

  /** Consumes the next frame's header. Returns undefined if more bytes are needed first. */
  private beginFrame(): Frame | undefined {
    const { unread } = this
    const [flags, second] = unread
    if (flags === undefined || second === undefined) return undefined
    const isMasked = (second & MASKED) !== 0
    const isFromClient = this.sender === 'client'
    if (flags & RESERVED || isMasked !== isFromClient) throw new Error('a frame is compressed or wrongly masked')
    // The lengths 126 and 127 mean that the true length follows, in two or eight bytes.
    let length = second & ~MASKED
    const extendedBytes = length === 126 ? 2 : 8
    const headerBytes = 2 + (length < 126 ? 0 : extendedBytes) + (isMasked ? KEY_BYTES : 0)
    if (unread.length < headerBytes) return undefined
    if (length >= 126) length = length === 126 ? unread.readUInt16BE(2) : Number(unread.readBigUInt64BE(2))
    // A server's frames are written anew, and a control frame cannot be fragmented, so it is read in one piece.
    if (flags & CONTROL && !isFromClient) {
      if (length > MAX_CONTROL_BYTES) throw new Error('a control frame is too long')
      if (unread.length < headerBytes + length) return undefined
    }
    this.unread = unread.subarray(headerBytes)
    return { flags, header: unread.subarray(0, headerBytes), length, offset: 0 }
  }
}

/**
 * Overwrites secrets in what a WebSocket server sends. A secret may lie across the fragments of a message, and a
 * message must not wait for the next, so each piece that can be passed on goes out as a fragment of its own.
 */
export class WebSocketRedactor {
  private readonly reader = new FrameReader('server')
  private readonly redactor: StreamRedactor
  /** The opcode of the next fragment to send: first the message's own, and then 0, which means a continuation. */
  private opcode = 0

  constructor(private readonly finder: SecretFinder) {
    this.redactor = new StreamRedactor(finder)
  }

  /** Returns the frames that can be passed on now. Throws on a frame that cannot be read. */
  next(chunk: Buffer): Buffer {
    const frames: Buffer[] = []
    this.reader.read(chunk, (frame, piece) => frames.push(...this.redact(frame, piece)))
    return Buffer.concat(frames)
  }

  private redact({ flags, length, offset }: Frame, piece: Buffer): Buffer[] {
    if (flags & CONTROL) return encodeFrame(flags, new StreamRedactor(this.finder).next(piece, true))
    if (offset === 0 && flags & OPCODE) this.opcode = flags & OPCODE
    const endsMessage = (flags & FIN) !== 0 && offset + piece.length === length
    const redacted = this.redactor.next(piece, endsMessage)
    if (redacted.length === 0 && !endsMessage) return []
    const fragment = encodeFrame((endsMessage ? FIN : 0) | this.opcode, redacted)
    this.opcode = 0
    return fragment
  }
}

/** Unmasks the messages that a WebSocket client sends (RFC 6455, section 5.3). */
export class ClientFrames {
  private readonly reader = new FrameReader('client')

  /** Returns the bytes of messages in this chunk. Throws on a frame that cannot be read. */
  payloadOf(chunk: Buffer): Buffer {
    const pieces: Uint8Array[] = []
    this.reader.read(chunk, ({ flags, header, offset }, piece) => {
      const key = header.subarray(-KEY_BYTES)
      if (!(flags & CONTROL)) pieces.push(piece.map((byte, at) => byte ^ (key[(offset + at) % KEY_BYTES] ?? 0)))
    })
    return Buffer.concat(pieces)
  }
}

/** The frame with which a server closes a connection over a message that it will not take. */
export function policyClose(reason: string): Buffer {
  const status = Buffer.from([POLICY_VIOLATION >> 8, POLICY_VIOLATION & 0xff])
  return Buffer.concat(encodeFrame(FIN | CLOSE, Buffer.concat([status, Buffer.from(reason)])))
}

function encodeFrame(flags: number, payload: Buffer): Buffer[] {
  const { length } = payload
  if (length < 126) return [Buffer.from([flags, length]), payload]
  if (length < 2 ** 16) return [Buffer.from([flags, 126, length >> 8, length & 0xff]), payload]
  const header = Buffer.from([flags, 127, 0, 0, 0, 0, 0, 0, 0, 0])
  header.writeUInt32BE(length, 6)
  return [header, payload]
}
