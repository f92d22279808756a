import type { Duplex } from 'node:stream'
import { Refusal } from '../../grants/refusal.js'
import { Decoding } from '../../http/decoding.js'
import type { HeaderList } from '../../http/headers.js'
import type { Sink } from '../../http/transfer.js'
import { INSPECT_BYTES } from './blocks/inspect.js'
import { type Cache, MAX_BODY_BYTES, type Miss } from './cache/cache.js'
import { decoderFor } from './cache/codings.js'
import { type Head, mediaType, type Reply } from './cache/message.js'
import { isPersonal } from './cache/request.js'
import type { Errand } from './errand.js'
import { fieldsOf, listOf } from './fields.js'
import { hearStatus, judge, needsInspection, refusalFor, type Verdict } from './hearing.js'
import { type Join, type Joins, MAX_GATHERED_BYTES } from './joins.js'
import type { Site } from './sites/site.js'
import { ALONE, spoilsOfBlock, spoilsOfReply, spoilsOfRevalidation } from './spoils.js'

/** A page that takes longer than this to arrive starts to flow, and is broken off if it turns out to be a block. */
const HOLD_BACK_MS = 2000
const ENDLESS_TYPES = ['text/event-stream', 'application/x-ndjson', 'multipart/x-mixed-replace']

export interface Terms {
  errand: Errand
  site: Site
  cache: Cache
  miss: Miss
  joins: Joins
  /** Present if the reply could be shared. */
  join: Join | undefined
  /** Stops the origin's side. */
  abort(): void
}

export function deliver(sink: Sink, { status, headers, body }: Reply): void {
  sink.head(status, listOf(headers))
  if (body.length > 0) sink.data(body, () => undefined)
  sink.end()
}

/**
 * An origin's reply on its way to the caller who fetched it. It is held back until it has been judged, and gathered
 * for the cache and for joined requests, who get it whole. So none of them can slow it down, and neither can that
 * caller, by reading slowly or by leaving.
 */
export class Exchange implements Sink {
  #head: Head | undefined
  verdict: Verdict | undefined
  #client: Sink | undefined
  #headers: HeaderList = []
  /** The body so far, for as long as it is withheld, unjudged or being gathered. */
  #chunks: Buffer[] = []
  #size = 0
  #gathered: number | undefined
  #withheld = true
  #ended = false
  #recorded: Promise<void> | undefined
  #resume: (() => void) | undefined
  #timer: NodeJS.Timeout | undefined

  constructor(
    private readonly terms: Terms,
    client: Sink,
  ) {
    this.#client = client
    if (terms.join !== undefined) terms.join.changed = () => this.#audienceChanged()
  }

  /** The caller has gone, or has been cut. The fetch goes on if others are waiting for it. */
  detach(): void {
    this.#client = undefined
    this.#audienceChanged()
  }

  head(status: number, headers: HeaderList): void {
    const { errand, site, join } = this.terms
    const head = { status, headers: fieldsOf(headers) }
    this.#head = head
    this.#headers = headers
    this.#recorded = hearStatus(errand, site, head)
    if (join !== undefined && isGatherable(head, errand.method)) this.#gathered = 0
    else this.#stopSharing()
    if (needsInspection(errand, head)) this.#timer = setTimeout(() => this.#release(), HOLD_BACK_MS)
    else this.#judge(head, undefined)
  }

  data(chunk: Buffer, resume: () => void): boolean {
    const { joins, join } = this.terms
    this.#resume = resume
    this.#size += chunk.length
    if (this.#gathered !== undefined) {
      this.#gathered += chunk.length
      joins.gatheredBytes += chunk.length
      if (this.#size > MAX_BODY_BYTES || joins.gatheredBytes > MAX_GATHERED_BYTES) this.#stopSharing()
    }
    if (this.#withheld || this.verdict === undefined || this.#gathered !== undefined) this.#chunks.push(chunk)
    else this.#chunks.length = 0
    const flows = this.#withheld || (this.#client?.data(chunk, resume) ?? true)
    if (this.verdict === undefined && this.#head !== undefined && this.#size >= INSPECT_BYTES) {
      this.#judge(this.#head, Buffer.concat(this.#chunks))
    }
    if (this.#withheld && this.#size >= INSPECT_BYTES) return false
    return flows || (join?.waiting ?? 0) > 0
  }

  end(): void {
    const { cache, miss, join } = this.terms
    const head = this.#head
    if (head === undefined) return
    const whole = this.#chunks.length === 1 ? this.#chunks[0] : undefined
    const body = whole ?? Buffer.concat(this.#chunks)
    const isGathered = this.#gathered !== undefined
    this.#ended = true
    const wasWithheld = this.#withheld
    const verdict = this.verdict ?? this.#judge(head, body)
    this.#stopGathering()
    if (this.#isRevalidation(head) && verdict.refusal === undefined) {
      this.#revalidated(head)
      return
    }
    const keeps = isGathered && verdict.cacheable && cache.wants(miss, head)
    const stored = verdict.refusal === undefined ? cache.update(miss, head, keeps ? body : undefined) : undefined
    const isWanted = isGathered && (join?.waiting ?? 0) > 0
    join?.end(isWanted ? spoilsOfReply(miss, { ...head, body }, verdict) : ALONE, stored)
    if (!wasWithheld) this.#client?.end()
  }

  fail(why: Refusal): void {
    this.#ended = true
    clearTimeout(this.#timer)
    this.#stopGathering()
    this.terms.join?.end(() => why)
    this.#client?.fail(why)
    this.#client = undefined
  }

  upgrade(headers: HeaderList, socket: Duplex): void {
    this.#ended = true
    if (this.#client?.upgrade === undefined) socket.destroy()
    else this.#client.upgrade(headers, socket)
  }

  #judge(head: Head, body: Buffer | undefined): Verdict {
    const { errand, site, join } = this.terms
    const verdict = judge(errand, site, head, body, this.#ended)
    this.verdict = verdict
    clearTimeout(this.#timer)
    if (verdict.refusal !== undefined && !verdict.isShell) join?.end(spoilsOfBlock(verdict))
    const recorded = verdict.recorded ?? this.#recorded
    if (recorded !== undefined) recorded.then(() => this.#release())
    else if (!this.#isRevalidation(head) || verdict.refusal !== undefined) this.#release()
    return verdict
  }

  /** Gives the caller what has been withheld, or the refusal that takes its place. */
  #release(): void {
    const { errand, miss } = this.terms
    const head = this.#head
    const refusal = this.verdict && refusalFor(this.verdict, errand)
    if (refusal !== undefined) {
      this.#client?.fail(refusal)
      this.detach()
    }
    if (!this.#withheld || head === undefined) return
    this.#withheld = false
    if (this.#client === undefined) {
      this.#resumeSoon()
      return
    }
    const decoder = errand.method === 'HEAD' ? undefined : decoderFor(head, errand.request.headers)
    const client = decoder === undefined ? this.#client : new Decoding(decoder.stream, this.#client)
    const headers = decoder === undefined ? this.#headers : listOf(decoder.headers)
    this.#client = client
    headers.push('cache-status', miss.status)
    client.head(head.status, headers)
    const resume = (): void => this.#resume?.()
    for (const chunk of this.#chunks) client.data(chunk, resume)
    if (this.#ended) client.end()
    else if (this.#size >= INSPECT_BYTES) this.#resumeSoon()
  }

  async #revalidated(notModified: Head): Promise<void> {
    const { cache, miss, join } = this.terms
    const reply = await cache.update(miss, notModified)
    join?.end(spoilsOfRevalidation(cache, miss, notModified))
    if (reply === undefined) this.#client?.fail(new Refusal('upstream_failed', 'The stored reply could not be read.'))
    else if (this.#client !== undefined) deliver(this.#client, reply)
  }

  #isRevalidation({ status }: Head): boolean {
    return status === 304 && this.terms.miss.stale !== undefined
  }

  #audienceChanged(): void {
    const { join } = this.terms
    if (this.#ended) return
    if ((join?.waiting ?? 0) > 0) this.#resumeSoon()
    else if (this.#client === undefined) {
      this.#ended = true
      clearTimeout(this.#timer)
      this.#stopGathering()
      join?.end(undefined)
      this.terms.abort()
    }
  }

  /** undici must not be resumed from inside the call that pauses it. */
  #resumeSoon(): void {
    if (this.#resume !== undefined) queueMicrotask(() => this.#ended || this.#resume?.())
  }

  #stopSharing(): void {
    this.#stopGathering()
    this.terms.join?.end(ALONE)
    if (this.#client === undefined) this.#audienceChanged()
  }

  #stopGathering(): void {
    this.terms.joins.gatheredBytes -= this.#gathered ?? 0
    this.#gathered = undefined
  }
}

function isGatherable(head: Head, method: string): boolean {
  const length = method === 'HEAD' ? 0 : Number(head.headers['content-length'] ?? 0)
  return length <= MAX_BODY_BYTES && !isPersonal(head) && !ENDLESS_TYPES.includes(mediaType(head.headers))
}
