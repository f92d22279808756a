import { Duplex, type Transform } from 'node:stream'
import { createBrotliDecompress, createUnzip } from 'node:zlib'
import { Refusal } from '../../grants/refusal.js'
import { Decoding } from '../../http/decoding.js'
import { type HeaderList, headerIn, without } from '../../http/headers.js'
import type { Sink } from '../../http/transfer.js'
import { FrameMask } from './frames.js'
import { Mask } from './mask.js'
import type { Secrets } from './secrets.js'

const DECODERS = new Map<string, () => Transform>([
  ['gzip', createUnzip],
  ['x-gzip', createUnzip],
  ['deflate', createUnzip],
  ['br', createBrotliDecompress],
])
const OF_CODED_BYTES = /^(content-(encoding|length|md5|digest)|repr-digest)$/
const WIDE_CHARSET = /charset\s*=\s*"?(utf-?16|ucs-?2|unicode)/i
const NOTHING = Buffer.alloc(0)

/** Passes a body on with its secrets overwritten. One that cannot be searched does not pass. */
export class Masked implements Sink {
  /** Undefined until the head has been accepted. */
  private body: Sink | undefined

  constructor(
    private readonly secrets: Secrets,
    private readonly sink: Sink,
  ) {}

  head(status: number, headers: HeaderList): void {
    const coding = headerIn(headers, 'content-encoding')?.toLowerCase() || 'identity'
    const decoder = DECODERS.get(coding)
    if (decoder === undefined && coding !== 'identity') this.withhold('in a content coding that was not asked for')
    else if (isByteRange(status, headers)) this.withhold('with a range of bytes')
    else {
      const { bytes, wideBytes } = this.secrets
      const isWide = WIDE_CHARSET.test(headerIn(headers, 'content-type') ?? '')
      const plain = new MaskedBody(new Mask(isWide ? [...bytes, ...wideBytes] : bytes), this.sink)
      this.body = decoder === undefined ? plain : new Decoding(decoder(), plain)
      this.body.head(status, decoder === undefined ? headers : without(headers, (name) => OF_CODED_BYTES.test(name)))
    }
  }

  data(chunk: Buffer, resume: () => void): boolean {
    return this.body?.data(chunk, resume) ?? false
  }

  end(): void {
    this.body?.end()
  }

  fail(why: Refusal, cause?: Error): void {
    const sink = this.body ?? this.sink
    sink.fail(why, cause)
  }

  upgrade(headers: HeaderList, socket: Duplex): void {
    this.sink.upgrade?.(headers, maskedSocket(socket, new FrameMask(this.secrets.bytes)))
  }

  private withhold(how: string): void {
    const detail = `The API answered ${how}, which cannot be searched for its credentials. The request was carried out.`
    this.sink.fail(new Refusal('upstream_failed', detail))
  }
}

class MaskedBody implements Sink {
  /** Knowing the last chunk for what it is saves a write. */
  private bytesToCome = Number.NaN

  constructor(
    private readonly mask: Mask,
    private readonly sink: Sink,
  ) {}

  head(status: number, headers: HeaderList): void {
    this.bytesToCome = Number(headerIn(headers, 'content-length'))
    this.sink.head(status, headers)
  }

  data(chunk: Buffer, resume: () => void): boolean {
    this.bytesToCome -= chunk.length
    const shown = this.mask.next(chunk, this.bytesToCome === 0)
    return shown.length === 0 || this.sink.data(shown, resume)
  }

  end(): void {
    const rest = this.mask.next(NOTHING, true)
    if (rest.length > 0) this.sink.data(rest, () => undefined)
    this.sink.end()
  }

  fail(why: Refusal, cause?: Error): void {
    this.sink.fail(why, cause)
  }
}

function isByteRange(status: number, headers: HeaderList): boolean {
  if (status !== 206) return false
  return /^(bytes|multipart\/byteranges)/i.test(
    headerIn(headers, 'content-range') ?? headerIn(headers, 'content-type') ?? '',
  )
}

function maskedSocket(socket: Duplex, frames: FrameMask): Duplex {
  const masked = new Duplex({
    read: () => socket.resume(),
    write: (chunk, _encoding, done) => socket.write(chunk, done),
    final: (done) => socket.end(done),
    destroy: (_error, done) => {
      socket.destroy()
      done(null)
    },
  })
  socket.on('data', (chunk: Buffer) => {
    try {
      if (!masked.push(frames.next(chunk))) socket.pause()
    } catch {
      socket.destroy()
    }
  })
  socket.on('close', () => masked.push(null))
  return masked
}
