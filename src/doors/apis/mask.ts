import { REDACTED } from '../../ledger/redactor.js'

const STAR = '*'.charCodeAt(0)
const NOTHING = Buffer.alloc(0)
const EXACT_BYTES = 2
const IS_KEY_CHARACTER = Array.from({ length: 256 }, (_, byte) => /[\w+/=.-]/.test(String.fromCharCode(byte)))

/**
 * Overwrites secrets in a stream of bytes, wherever it is cut into chunks. The length stays the same, so a reply keeps
 * its `Content-Length`. Only an end that could be the start of a secret is held back, so a whole event never waits.
 */
export class Mask {
  /** What is held back, as it came and as it will be shown: it may overlap a secret that is already complete. */
  private held: Buffer = NOTHING
  private heldShown: Buffer = NOTHING

  constructor(private readonly secrets: readonly Buffer[]) {}

  /** Gives what can be passed on now. With `last`, that is everything. */
  next(chunk: Buffer, last: boolean): Buffer {
    const bytes = this.held.length === 0 ? chunk : Buffer.concat([this.held, chunk])
    let shown = this.held.length === 0 ? chunk : Buffer.concat([this.heldShown, chunk])
    let end = bytes.length
    for (const secret of this.secrets) {
      for (let at = bytes.indexOf(secret); at !== -1; at = bytes.indexOf(secret, at + 1)) {
        if (shown === bytes) shown = Buffer.from(bytes)
        shown.fill(STAR, at, at + secret.length)
        if (secret.length >= REDACTED.length) shown.write(REDACTED, at)
      }
      if (!last) end = Math.min(end, startOfUnfinished(bytes, secret))
    }
    if (end === bytes.length) {
      this.held = NOTHING
      return shown
    }
    this.held = bytes.subarray(end)
    this.heldShown = shown.subarray(end)
    return shown.subarray(0, end)
  }
}

/** Where the longest end of `bytes` begins that could start `secret`; their length if there is none. */
function startOfUnfinished(bytes: Buffer, secret: Buffer): number {
  for (let at = Math.max(0, bytes.length - secret.length + 1); at < bytes.length; at++) {
    if (bytes[at] === secret[0] && resembles(bytes.subarray(at), secret)) return at
  }
  return bytes.length
}

/**
 * An agent can see what is held back, and can have most APIs echo its own text across the ends of chunks. If only a
 * true start were held, it could guess a secret one character at a time. So past the first two, any characters will do.
 */
function resembles(end: Buffer, secret: Buffer): boolean {
  return end.every((byte, at) => {
    const wanted = secret[at] ?? 0
    return byte === wanted || (at >= EXACT_BYTES && IS_KEY_CHARACTER[byte] && IS_KEY_CHARACTER[wanted])
  })
}
