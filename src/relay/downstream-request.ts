import { isUtf8 } from 'node:buffer'
import { type Cancellation, ConnectionCancellation } from '../async/cancellation.js'
import type { Draw } from '../gate/draw.js'
import { JsonObject, memoryOfJson, readJson } from '../grants/json.js'
import { type Args, readForm } from '../grants/operation.js'
import { Refusal } from '../grants/refusal.js'
import { RefusedError } from '../http/client/upstream-call.js'
import { headerIn } from '../http/headers.js'
import type { HttpRequest, HttpResponse, RequestBody } from '../http/message.js'
import { MinorGcTrigger } from '../http/minor-gc.js'
import { BODY_MEMORY_BYTES } from '../http/server/memory-budget.js'
import { UPSTREAM_STALL_MS } from '../http/server/read-ahead.js'

/** Of a body that has to be read whole. One that no rule reads is streamed, and has no limit. */
export const MAX_BODY_BYTES = 32 * 2 ** 20
const SMALL_BODY_BYTES = 64 * 1024
/** A body that is being read whole may be waiting outside the gate, where the end of no grant would cut it. */
const STALLED_MS = 60_000
/** A text this short cannot become much when it is parsed. */
const SLIGHT_LENGTH = 4096
/** Of a form once it is parsed: for each character, and at its limit of fields. */
const FORM_MEMORY = { perCharacter: 24, most: 24 * 2 ** 20 }
const NOTHING = Buffer.alloc(0)

export type BodyFormat = 'json' | 'form' | undefined

/** Sees each piece of a body before it is forwarded. `last` is true once, before the origin can have all of it. */
export type BodyInspector = (chunk: Buffer, last: boolean, draw: Draw | undefined) => Refusal | undefined

/** A client's request and the reply owed to it. A client that waits to be asked for its body is asked when it is wanted. */
export class DownstreamRequest {
  /** Is cancelled when the reply closes, whether it was sent or the client left. */
  readonly cancellation: Cancellation<Refusal>
  inspector: BodyInspector | undefined
  private whole: Promise<Buffer | Refusal> | undefined
  private buffered: Buffer | undefined
  private isCollecting = false

  constructor(
    readonly req: HttpRequest,
    readonly res: HttpResponse,
  ) {
    this.cancellation = new ConnectionCancellation(this, res)
    req.body?.readAhead()
  }

  get gone(): boolean {
    return this.res.closed
  }

  /** Undefined if it is sent in chunks. */
  get length(): number | undefined {
    const { body } = this.req
    return body === undefined ? 0 : body.length
  }

  /** Whether the body is short and on its way unasked, so that reading it costs next to nothing. */
  get small(): boolean {
    return (this.length ?? Infinity) <= SMALL_BODY_BYTES && headerIn(this.req.headers, 'expect') === undefined
  }

  /** False once a reading of the whole body has been given up half way: what is left of it must not be forwarded. */
  get intact(): boolean {
    return this.buffered !== undefined || !this.isCollecting
  }

  /** Only plain UTF-8 is readable: under any other label the origin would see other text than we do. */
  get format(): BodyFormat {
    const type = headerIn(this.req.headers, 'content-type') ?? ''
    const coding = headerIn(this.req.headers, 'content-encoding') ?? 'identity'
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
    if (format === 'json') return this.reserveMemory(text, memoryOfJson) ?? readJson(text)
    if (/^\s*[{[]/.test(text)) {
      return new Refusal('ambiguous_request', 'The body looks like JSON but is labelled as a form; set Content-Type.')
    }
    return this.reserveMemory(text, memoryOfForm) ?? readForm(text)
  }

  /** Takes room for what parsing the body will make of it, which can be a hundred times its size. */
  reserveMemory(text: string, memoryOf: (text: string) => number): Refusal | undefined {
    if (text.length <= SLIGHT_LENGTH) return undefined
    if (this.gone) return brokenOff()
    const bytes = memoryOf(text)
    const { bodyMemory } = this.req.connection
    if (!bodyMemory.take(bytes)) return noRoom()
    this.res.on('close', () => bodyMemory.release(bytes))
    return undefined
  }

  /** The body to forward, counted against `draw`: the very bytes that were read, or else a stream. */
  body(draw: Draw | undefined): Buffer | AsyncIterable<Buffer> | null {
    const { buffered, req } = this
    if (req.body === undefined) return null
    if (buffered === undefined) return this.stream(req.body, draw)
    const cleared = this.checkChunk(buffered, true, draw)
    return cleared === true ? buffered : once(buffered, cleared)
  }

  private async *stream(body: RequestBody, draw: Draw | undefined): AsyncGenerator<Buffer> {
    const { length } = body
    const churn = new MinorGcTrigger()
    let size = 0
    for await (const chunk of body.stream(() => draw?.cut(upstreamStalled()))) {
      size += chunk.length
      churn.add(chunk.length)
      const cleared = this.checkChunk(chunk, size === length, draw)
      if (cleared === true) yield chunk
      else yield* once(chunk, cleared)
    }
    const refusal = length === undefined ? this.inspector?.(NOTHING, true, draw) : undefined
    if (refusal !== undefined) throw new RefusedError(refusal)
  }

  private checkChunk(chunk: Buffer, last: boolean, draw: Draw | undefined): true | Refusal | Promise<boolean> {
    return this.inspector?.(chunk, last, draw) ?? draw?.countBytes(chunk.length) ?? true
  }

  /** Room is taken as bytes come, not as they are promised, and is held until the reply has closed. */
  private collect(limit: number): Promise<Buffer | Refusal> {
    const { body, connection } = this.req
    if (body === undefined) return Promise.resolve(NOTHING)
    if ((body.length ?? 0) > limit) return Promise.resolve(tooLarge(limit))
    if (this.gone) return Promise.resolve(brokenOff())
    this.isCollecting = true
    return new Promise((resolve) => {
      const chunks: Buffer[] = []
      let size = 0
      let taken = 0
      const stalled = body.hasArrived ? undefined : setTimeout(() => stop(brokenOff()), STALLED_MS).unref()
      const stop = (result: Buffer | Refusal): void => {
        stopReceiving()
        clearTimeout(stalled)
        chunks.length = 0
        resolve(result)
      }
      const add = (chunk: Buffer): void => {
        size += chunk.length
        chunks.push(chunk)
        stalled?.refresh()
        if (size > limit) stop(tooLarge(limit))
        else if (size <= SMALL_BODY_BYTES) return
        else if (!connection.bodyMemory.take(chunk.length)) stop(noRoom())
        else taken += chunk.length
      }
      const end = (): void => {
        this.buffered = (chunks.length === 1 ? chunks[0] : undefined) ?? Buffer.concat(chunks)
        stop(this.buffered)
      }
      const stopReceiving = body.receive(add, end)
      this.res.on('close', () => {
        if (this.buffered === undefined) stop(brokenOff())
        connection.bodyMemory.release(taken)
      })
    })
  }
}

async function* once(chunk: Buffer, cleared: Refusal | Promise<boolean>): AsyncGenerator<Buffer> {
  if (cleared instanceof Refusal) throw new RefusedError(cleared)
  if (!(await cleared)) throw new Error('the request was cut')
  yield chunk
}

function memoryOfForm(text: string): number {
  return Math.min(text.length * FORM_MEMORY.perCharacter, FORM_MEMORY.most)
}

function tooLarge(limit: number): Refusal {
  const size = limit < 2 ** 20 ? `${limit / 2 ** 10} KiB` : `${limit / 2 ** 20} MiB`
  return new Refusal('too_large', `This body has to be read whole, and is past the limit of ${size}.`)
}

function noRoom(): Refusal {
  const detail = `Bodies that have to be read whole have filled the limit of ${BODY_MEMORY_BYTES / 2 ** 20} MiB for this port.`
  return new Refusal('overloaded', `${detail} Wait, then retry.`)
}

function upstreamStalled(): Refusal {
  const detail = `The server took none of the body for ${UPSTREAM_STALL_MS / 1000} s, and so never had all of it.`
  return new Refusal('upstream_failed', detail)
}

function brokenOff(): Refusal {
  return new Refusal('invalid_request', `The body broke off, or paused for over ${STALLED_MS / 1000} s.`)
}
