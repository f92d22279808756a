// The content codings (RFC 9110 §8.4.1) that Metegate can undo.
import type { Transform } from 'node:stream'
import { promisify } from 'node:util'
import zlib from 'node:zlib'
import { Refusal } from '../grants/refusal.js'
import { PassThroughHandler, type ResponseHandler } from './client/upstream-call.js'
import { type HeaderList, headerIn } from './headers.js'

/** Three ways to decode one coding. `whole` and `start` fail with a `RangeError` past `maxOutputLength`. */
export interface ContentDecoder {
  stream(): Transform
  whole(body: Buffer, options: { maxOutputLength: number }): Promise<Buffer>
  /** Decodes as much as it can of a body that was cut short. */
  start(body: Buffer, maxOutputLength: number): Buffer
}

const zlibDecoder: ContentDecoder = {
  stream: () => zlib.createUnzip(),
  whole: promisify(zlib.unzip),
  start: (body, maxOutputLength) => zlib.unzipSync(body, { finishFlush: zlib.constants.Z_SYNC_FLUSH, maxOutputLength }),
}

const brotliDecoder: ContentDecoder = {
  stream: () => zlib.createBrotliDecompress(),
  whole: promisify(zlib.brotliDecompress),
  start: (body, maxOutputLength) =>
    zlib.brotliDecompressSync(body, { finishFlush: zlib.constants.BROTLI_OPERATION_FLUSH, maxOutputLength }),
}

/** The decoders by their coding's name, in lower case. */
export const CONTENT_DECODERS: ReadonlyMap<string, ContentDecoder> = new Map([
  ['gzip', zlibDecoder],
  ['x-gzip', zlibDecoder],
  ['deflate', zlibDecoder],
  ['br', brotliDecoder],
])

/** Software often puts a charset or a mail encoding in `Content-Encoding`. None of these changes a body's bytes. */
const NOT_A_CODING =
  /^"?(|identity|none|null|binary|[78]bit|(charset=)?(utf-?8|(us-)?ascii|iso[-_]?8859[-_]\d+|latin-?1|(windows-|cp)125\d))"?$/

/** A message's content codings in lower case, joined by commas. It is empty if the body is not coded. */
export function contentCodingOf(headers: HeaderList): string {
  const header = headerIn(headers, 'content-encoding')
  if (header === undefined) return ''
  const names = header.toLowerCase().split(',')
  return names.flatMap((name) => (NOT_A_CODING.test(name.trim()) ? [] : name.trim())).join()
}

/** The headers that describe a body's coded bytes, and so become false once the body is decoded. */
export const CODED_BODY_HEADERS = ['content-encoding', 'content-length', 'content-md5', 'content-digest', 'repr-digest']

export function corruptCoding(): Refusal {
  return new Refusal('upstream_failed', "The reply's content coding is corrupt, or it unpacks to too much.")
}

/** Decodes a response's body on its way to the next handler, with backpressure. The headers pass unchanged. */
export class DecodingHandler extends PassThroughHandler {
  /** Unset until the first chunk has come. */
  private resumeUpstream: (() => void) | undefined

  constructor(
    private readonly decoder: Transform,
    next: ResponseHandler,
  ) {
    super(next)
    const resumeDecoder = (): void => void decoder.resume()
    decoder.on('data', (chunk: Buffer) => next.data(chunk, resumeDecoder) || decoder.pause())
    decoder.on('drain', () => this.resumeUpstream?.())
    decoder.on('end', () => next.end())
    decoder.on('error', () => next.fail(corruptCoding()))
  }

  override data(chunk: Buffer, resume: () => void): boolean {
    this.resumeUpstream = resume
    return this.decoder.write(chunk)
  }

  override end(): void {
    // A response with no body, such as the answer to a HEAD, bypasses the decoder, which would call it corrupt.
    if (this.resumeUpstream === undefined) this.next.end()
    else this.decoder.end()
  }

  override fail(why: Refusal): void {
    this.decoder.destroy()
    this.next.fail(why)
  }
}
