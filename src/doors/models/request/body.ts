// Reads a request's body, undoes its compression, and accounts for the memory that it takes until it has been sent.
import type { ZSTDDecoder } from 'zstddec'
import { Refusal } from '../../../grants/refusal.js'
import { CONTENT_DECODERS } from '../../../http/content-coding.js'
import { headerIn } from '../../../http/headers.js'
import { type DownstreamRequest, MAX_BODY_BYTES } from '../../../relay/downstream-request.js'

export class BodyReader {
  /** Codex compresses its requests with Zstandard, which Node 20 lacks. The decoder is loaded on first use. */
  private zstd: Promise<ZSTDDecoder> | undefined

  async read(downstream: DownstreamRequest): Promise<Buffer | Refusal> {
    const body = await downstream.readBody()
    const coding = headerIn(downstream.req.headers, 'content-encoding')?.toLowerCase() || 'identity'
    if (body instanceof Refusal || coding === 'identity') return body
    const decoder = CONTENT_DECODERS.get(coding)
    if (decoder === undefined && coding !== 'zstd') {
      return new Refusal('invalid_request', 'The body must be plain, or compressed by gzip, deflate, br or zstd.')
    }
    const decoding = decoder?.whole(body, { maxOutputLength: MAX_BODY_BYTES }) ?? this.decodeZstd(body)
    const decoded = await decoding.catch(() => undefined)
    if (decoded !== undefined && decoded.length > 0) return downstream.holdMemory(decoded.length) ?? decoded
    const limit = `${MAX_BODY_BYTES / 2 ** 20} MiB`
    return new Refusal(
      'invalid_request',
      `The body's ${coding} coding is corrupt, or it unpacks to more than ${limit}.`,
    )
  }

  /** The result is empty if the body is corrupt or too large. */
  private async decodeZstd(body: Buffer): Promise<Buffer> {
    this.zstd ??= import('zstddec').then(async ({ ZSTDDecoder }) => {
      const decoder = new ZSTDDecoder()
      await decoder.init()
      return decoder
    })
    const { buffer, byteOffset, byteLength } = (await this.zstd).decode(body, MAX_BODY_BYTES)
    return Buffer.from(buffer, byteOffset, byteLength)
  }
}
