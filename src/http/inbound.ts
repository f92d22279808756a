import { isUtf8 } from 'node:buffer'
import type { IncomingMessage, ServerResponse } from 'node:http'
import type { Draw } from '../gate/draw.js'
import { JsonObject, readJson } from '../grants/json.js'
import { type Args, readForm } from '../grants/operation.js'
import { Refusal } from '../grants/refusal.js'

/** Of a body that has to be read whole. One that no rule reads is streamed, and has no limit. */
export const MAX_BODY_BYTES = 32 * 2 ** 20
const SMALL_BODY_BYTES = 64 * 1024

export type BodyFormat = 'json' | 'form' | undefined

/** A client's request and the reply owed to it. The body is left on the wire until someone asks for it. */
export class Inbound {
  private whole: Promise<Buffer | Refusal> | undefined
  private buffered: Buffer | undefined

  constructor(
    readonly req: IncomingMessage,
    readonly res: ServerResponse,
  ) {}

  get gone(): boolean {
    return this.res.destroyed || this.req.socket.destroyed
  }

  /** Undefined if it is sent in chunks. */
  get length(): number | undefined {
    const { headers } = this.req
    return headers['transfer-encoding'] === undefined ? Number(headers['content-length'] ?? 0) : undefined
  }

  /** Whether the body is short and on its way unasked, so that reading it costs next to nothing. */
  get small(): boolean {
    return (this.length ?? Infinity) <= SMALL_BODY_BYTES && this.req.headers.expect === undefined
  }

  /** Only plain UTF-8 is readable: under any other label the origin would see other text than we do. */
  get format(): BodyFormat {
    const { 'content-type': type = '', 'content-encoding': coding = 'identity' } = this.req.headers
    if (coding !== 'identity' || /charset\s*=(?!\s*"?(utf-?8|us-ascii)\b)/i.test(type)) return undefined
    if (/^application\/([\w.+-]+\+)?json\s*(;|$)/i.test(type)) return 'json'
    return /^application\/x-www-form-urlencoded\s*(;|$)/i.test(type) ? 'form' : undefined
  }

  readBody(limit = MAX_BODY_BYTES): Promise<Buffer | Refusal> {
    this.whole ??= this.collect(limit)
    return this.whole
  }

  async readArgs(): Promise<Args | Refusal> {
    const body = await this.readBody()
    if (body instanceof Refusal) return body
    if (body.length === 0) return new JsonObject()
    const { format } = this
    if (format === undefined) return body
    if (!isUtf8(body)) return new Refusal('ambiguous_request', 'The body is not valid UTF-8.')
    const text = body.toString()
    if (format === 'json') return readJson(text)
    if (/^\s*[{[]/.test(text)) {
      return new Refusal('ambiguous_request', 'The body looks like JSON but is labelled as a form; set Content-Type.')
    }
    return readForm(text)
  }

  /** The body to forward, counted against `draw`: the very bytes that were read, or else a stream. */
  body(draw: Draw | undefined): Buffer | AsyncIterable<Buffer> | null {
    if (this.length === 0) return null
    if (this.buffered === undefined) return metered(this.chunks(), draw)
    const taken = draw?.take(this.buffered.length) ?? true
    return taken === true ? this.buffered : once(this.buffered, taken)
  }

  private async *chunks(): AsyncGenerator<Buffer> {
    this.invite()
    try {
      yield* this.req.iterator({ destroyOnReturn: false })
    } finally {
      // An origin that answers early leaves a rest, which must be read before the client will look at the answer.
      this.req.resume()
    }
  }

  private invite(): void {
    if (this.req.headers.expect !== undefined && !this.res.headersSent) this.res.writeContinue()
  }

  private collect(limit: number): Promise<Buffer | Refusal> {
    const tooLarge = (): Refusal =>
      new Refusal('too_large', `This body has to be read whole, and is past the limit of ${limit / 2 ** 20} MiB.`)
    if (this.length === 0) return Promise.resolve(Buffer.alloc(0))
    if ((this.length ?? 0) > limit) return Promise.resolve(tooLarge())
    this.invite()
    const { req } = this
    return new Promise((resolve) => {
      const chunks: Buffer[] = []
      let size = 0
      req.on('data', (chunk: Buffer) => {
        size += chunk.length
        if (size <= limit) chunks.push(chunk)
        else if (chunks.splice(0).length > 0) resolve(tooLarge())
      })
      req.on('end', () => {
        this.buffered = chunks.length === 1 ? chunks[0] : Buffer.concat(chunks)
        resolve(this.buffered ?? Buffer.alloc(0))
      })
      const closed = (): void => {
        if (this.buffered === undefined) resolve(new Refusal('invalid_request', 'The body broke off.'))
      }
      if (req.destroyed) closed()
      else req.on('close', closed)
    })
  }
}

async function* metered(chunks: AsyncIterable<Buffer>, draw: Draw | undefined): AsyncGenerator<Buffer> {
  for await (const chunk of chunks) yield* once(chunk, draw?.take(chunk.length) ?? true)
}

async function* once(chunk: Buffer, taken: true | Promise<boolean>): AsyncGenerator<Buffer> {
  if (!(await taken)) throw new Error('the request was cut')
  yield chunk
}
