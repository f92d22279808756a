import { type Sought, StreamRedactor } from './stream.js'

const FIN = 0x80
const RESERVED = 0x70
const CONTROL = 0x08
const CLOSE = 0x08
const OPCODE = 0x0f
const KEYED = 0x80
const MAX_CONTROL_BYTES = 125
const KEY_BYTES = 4
/** The status of a close for a message that violates a policy (RFC 6455, section 7.4.1). */
const POLICY_VIOLATION = 1008

interface Frame {
  /** `FIN` and the opcode. */
  first: number
  headBytes: number
  bytesLeft: number
}

/**
 * Masks secrets in what a WebSocket server sends (RFC 6455, section 5.2). A secret may lie across the fragments of a
 * message, and a message must not wait for the next, so each piece that can be shown goes out as a fragment of its own.
 */
export class WebSocketRedactor {
  private readonly mask: StreamRedactor
  private unread: Buffer = Buffer.alloc(0)
  private frame: Frame | undefined
  /** Of the next fragment: the message's own, and after that 0 for a continuation. */
  private opcode = 0

  constructor(private readonly sought: Sought) {
    this.mask = new StreamRedactor(sought)
  }

  /** Throws on a frame that it cannot read. */
  next(chunk: Buffer): Buffer {
    const out: Buffer[] = []
    this.unread = this.unread.length === 0 ? chunk : Buffer.concat([this.unread, chunk])
    for (let frame = this.frame ?? this.begin(); frame !== undefined; frame = this.begin()) {
      const piece = this.take(frame.bytesLeft)
      frame.bytesLeft -= piece.length
      this.frame = frame.bytesLeft > 0 ? frame : undefined
      if (frame.first & CONTROL) out.push(...framed(frame.first, new StreamRedactor(this.sought).next(piece, true)))
      else out.push(...this.fragment(piece, frame.bytesLeft === 0 && (frame.first & FIN) !== 0))
    }
    return Buffer.concat(out)
  }

  /** A control frame cannot be fragmented, so it begins only when all of it is here. */
  private begin(): Frame | undefined {
    const frame = readHead(this.unread, false)
    if (frame === undefined) return undefined
    if (frame.first & CONTROL) {
      if (frame.bytesLeft > MAX_CONTROL_BYTES) throw new Error('a control frame is too long')
      if (this.unread.length < frame.headBytes + frame.bytesLeft) return undefined
    } else if (frame.first & OPCODE) {
      this.opcode = frame.first & OPCODE
    }
    this.take(frame.headBytes)
    return frame
  }

  private fragment(piece: Buffer, last: boolean): Buffer[] {
    const shown = this.mask.next(piece, last)
    if (shown.length === 0 && !last) return []
    const first = (last ? FIN : 0) | this.opcode
    this.opcode = 0
    return framed(first, shown)
  }

  private take(bytes: number): Buffer {
    const taken = this.unread.subarray(0, bytes)
    this.unread = this.unread.subarray(taken.length)
    return taken
  }
}

/** Reads the messages in what a WebSocket client sends, which its frames hide under a key (RFC 6455, section 5.3). */
export class ClientFrames {
  private unread: Buffer = Buffer.alloc(0)
  private frame: Frame | undefined
  private key: Buffer = Buffer.alloc(0)
  private position = 0

  /** The bytes of messages in this chunk. Throws on a frame that it cannot read. */
  payloadOf(chunk: Buffer): Buffer {
    const pieces: Uint8Array[] = []
    this.unread = this.unread.length === 0 ? chunk : Buffer.concat([this.unread, chunk])
    for (let frame = this.frame ?? this.begin(); frame !== undefined; frame = this.begin()) {
      const { key, position } = this
      const piece = this.unread.subarray(0, frame.bytesLeft)
      if (!(frame.first & CONTROL)) pieces.push(piece.map((byte, at) => byte ^ (key[(position + at) % KEY_BYTES] ?? 0)))
      this.unread = this.unread.subarray(piece.length)
      this.position += piece.length
      frame.bytesLeft -= piece.length
      this.frame = frame.bytesLeft > 0 ? frame : undefined
    }
    return Buffer.concat(pieces)
  }

  private begin(): Frame | undefined {
    const frame = readHead(this.unread, true)
    if (frame === undefined) return undefined
    this.key = this.unread.subarray(frame.headBytes - KEY_BYTES, frame.headBytes)
    this.unread = this.unread.subarray(frame.headBytes)
    this.position = 0
    return frame
  }
}

/** The frame with which a server closes a connection over a message that it will not take. */
export function policyClose(reason: string): Buffer {
  const status = Buffer.from([POLICY_VIOLATION >> 8, POLICY_VIOLATION & 0xff])
  return Buffer.concat(framed(FIN | CLOSE, Buffer.concat([status, Buffer.from(reason)])))
}

/** A client's frames have a key, and a server's have none. */
function readHead(bytes: Buffer, hasKey: boolean): Frame | undefined {
  const [first, second] = bytes
  if (first === undefined || second === undefined) return undefined
  if (first & RESERVED || second >= KEYED !== hasKey) throw new Error('a frame is compressed or wrongly masked')
  const length = second & ~KEYED
  const lengthBytes = length === 126 ? 2 : 8
  const headBytes = 2 + (length < 126 ? 0 : lengthBytes) + (hasKey ? KEY_BYTES : 0)
  if (bytes.length < headBytes) return undefined
  if (length < 126) return { first, headBytes, bytesLeft: length }
  return { first, headBytes, bytesLeft: length === 126 ? bytes.readUInt16BE(2) : Number(bytes.readBigUInt64BE(2)) }
}

function framed(first: number, payload: Buffer): Buffer[] {
  const { length } = payload
  if (length < 126) return [Buffer.from([first, length]), payload]
  if (length < 2 ** 16) return [Buffer.from([first, 126, length >> 8, length & 0xff]), payload]
  const head = Buffer.from([first, 127, 0, 0, 0, 0, 0, 0, 0, 0])
  head.writeUInt32BE(length, 6)
  return [head, payload]
}
