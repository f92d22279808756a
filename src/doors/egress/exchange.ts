import type { Duplex } from 'node:stream'
import { Refusal } from '../../grants/refusal.js'
import type { HeaderList } from '../../http/headers.js'
import type { Sink } from '../../http/transfer.js'
import { INSPECT_BYTES } from './blocks/inspect.js'
import { type Cache, MAX_BODY_BYTES, type Miss } from './cache/cache.js'
import { type Head, mediaType, type Reply } from './cache/message.js'
import { isPersonal, mayShare } from './cache/request.js'
import type { Errand } from './errand.js'
import { fieldsOf, listOf } from './fields.js'
import { hearStatus, judge, needsInspection, refusalFor, type Verdict } from './hearing.js'
import { type Join, type Joins, MAX_GATHERED_BYTES, type Share } from './joins.js'
import type { Site } from './sites/site.js'
import { ALONE, regroup, spoilsOfBlock, spoilsOfReply, spoilsOfRevalidation } from './spoils.js'
import { MAX_BEHIND_BYTES, type Source, Tap } from './tap.js'

/** A body that takes longer than this flows to everyone as it comes, and is broken off if it proves to be a block. */
const SLOW_MS = 1500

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
 * An origin's reply on its way to those who asked for it. It is withheld until it has been judged, and gathered for
 * the cache and for joined requests. It is read as fast as the fastest of them takes it, while any of them is left.
 */
export class Exchange implements Sink, Source {
  /** Of the caller who made the fetch. */
  readonly leader: Tap
  #taps: Tap[]
  #head: Head | undefined
  #headers: HeaderList = []
  #verdict: Verdict | undefined
  /** The body so far, for as long as it is withheld, unjudged or being gathered. */
  readonly #chunks: Buffer[] = []
  #size = 0
  #isGathering = false
  #isWithheld = true
  #hasEnded = false
  /** The change that the status made to the site's standing. */
  #recorded: Promise<void> | undefined
  #resume: (() => void) | undefined
  #timer: NodeJS.Timeout | undefined

  constructor(
    private readonly terms: Terms,
    private readonly client: Sink,
  ) {
    this.leader = new Tap(terms.errand, terms.miss.status, this)
    this.leader.attach(client)
    this.#taps = [this.leader]
    terms.join?.started(() => this.#audienceChanged())
  }

  head(status: number, headers: HeaderList): void {
    const { errand, site, join, joins } = this.terms
    const head = { status, headers: fieldsOf(headers) }
    this.#head = head
    this.#headers = headers
    this.#recorded = hearStatus(errand, site, head)
    if (!errand.isRead) joins.written(errand.request.resource)
    this.#isGathering = join !== undefined && isGatherable(head, errand.method)
    if (!this.#isGathering) this.#stopSharing()
    const isInspected = needsInspection(errand, head)
    if (isInspected || this.#isGathering) {
      // Most replies end in the packet that brought their head, and then need no timer.
      queueMicrotask(() => {
        if (!this.#hasEnded) this.#timer = setTimeout(() => this.#goLive(head), SLOW_MS)
      })
    }
    if (!isInspected) this.#judge(head, undefined)
  }

  data(chunk: Buffer, resume: () => void): boolean {
    const { joins, join } = this.terms
    this.#resume = resume
    this.#size += chunk.length
    if (this.#isGathering) {
      joins.gatheredBytes += chunk.length
      const isTooLarge = this.#size > MAX_BODY_BYTES
      // Its length is one at which no reader can fall too far behind. With no length, each had better fetch its own.
      if (isTooLarge && this.#head?.headers['content-length'] !== undefined) this.#goLive(this.#head)
      if (isTooLarge || joins.gatheredBytes > MAX_GATHERED_BYTES) this.#stopSharing()
    }
    if (this.#isWithheld || this.#verdict === undefined || this.#isGathering) this.#chunks.push(chunk)
    else this.#chunks.length = 0
    if (!this.#isWithheld) this.#judgeBeforeLastChunk()
    let isWanted = this.#isWithheld || (join?.waiting ?? 0) > 0
    if (!this.#isWithheld) for (const tap of this.#taps) isWanted = tap.data(chunk) || isWanted
    if (this.#size < INSPECT_BYTES) return isWanted
    if (this.#verdict === undefined && this.#head !== undefined) this.#judge(this.#head, Buffer.concat(this.#chunks))
    return isWanted && !this.#isWithheld
  }

  end(): void {
    const { cache, miss, join, site } = this.terms
    const head = this.#head
    if (head === undefined) return
    const body = (this.#chunks.length === 1 && this.#chunks[0]) || Buffer.concat(this.#chunks)
    const isGathered = this.#isGathering
    const wasWithheld = this.#isWithheld
    this.#close()
    const verdict = this.#verdict ?? this.#judge(head, body)
    if (this.#isRevalidation(head) && verdict.refusal === undefined) {
      this.#revalidated(head)
      return
    }
    const keeps = isGathered && verdict.cacheable && cache.wants(miss, head)
    const stored = verdict.refusal === undefined ? cache.update(miss, head, keeps ? body : undefined) : undefined
    if (join !== undefined) site.unkeptInARow = keeps ? 0 : site.unkeptInARow + 1
    join?.end(isGathered && join.waiting > 0 ? spoilsOfReply(miss, { ...head, body }, verdict) : ALONE, stored)
    if (!wasWithheld) for (const tap of this.#taps) tap.end()
  }

  fail(why: Refusal): void {
    this.#close()
    this.terms.join?.end(() => why)
    for (const tap of this.#taps) tap.fail(why)
  }

  upgrade(headers: HeaderList, socket: Duplex): void {
    this.#close()
    if (this.client.upgrade === undefined) socket.destroy()
    else this.client.upgrade(headers, socket)
  }

  /** undici must not be resumed from inside the call that pauses it. */
  flow(): void {
    if (this.#resume !== undefined) queueMicrotask(() => this.#hasEnded || this.#resume?.())
  }

  left(tap: Tap): void {
    this.#taps = this.#taps.filter((other) => other !== tap)
    this.#audienceChanged()
  }

  /** A body of stated length looks complete with its last byte, after which it could not be broken off. */
  #judgeBeforeLastChunk(): void {
    const head = this.#head
    if (this.#verdict !== undefined || head === undefined) return
    if (this.#size === Number(head.headers['content-length'])) this.#judge(head, Buffer.concat(this.#chunks), true)
  }

  #judge(head: Head, body: Buffer | undefined, whole = this.#hasEnded): Verdict {
    const { errand, site, join } = this.terms
    const verdict = judge(errand, site, head, body, whole)
    this.#verdict = verdict
    if (verdict.refusal !== undefined && !verdict.isShell) join?.end(spoilsOfBlock(verdict))
    const recorded = verdict.recorded ?? this.#recorded
    // What is already flowing must be broken off before it can look complete.
    if (recorded !== undefined && this.#isWithheld) recorded.then(() => this.#release(head))
    else if (!this.#isRevalidation(head) || verdict.refusal !== undefined) this.#release(head)
    return verdict
  }

  /** Gives each tap what has been withheld, or the refusal that takes its place. */
  #release(head: Head): void {
    for (const tap of this.#taps) {
      const refusal = this.#verdict && refusalFor(this.#verdict, tap.errand)
      if (refusal !== undefined) tap.fail(refusal)
    }
    if (!this.#isWithheld) return
    this.#isWithheld = false
    for (const tap of this.#taps) this.#catchUp(tap, head)
    if (this.#size >= INSPECT_BYTES) this.flow()
  }

  #catchUp(tap: Tap, head: Head): void {
    tap.begin(head, this.#headers)
    for (const chunk of this.#chunks) tap.data(chunk)
    if (this.#hasEnded) tap.end()
  }

  /** The reply may be a stream with no end, so joined requests stop waiting for the whole of it. */
  #goLive(head: Head): void {
    const { miss, join } = this.terms
    this.#release(head)
    const open = (joiner: Errand): Share => {
      if (!mayShare(miss.request, joiner.request, head)) return regroup(joiner, head)
      const tap = new Tap(joiner, `${miss.status}; collapsed`, this)
      this.#taps = [...this.#taps, tap]
      this.#catchUp(tap, head)
      return tap
    }
    join?.shareAtOnce(open)
    if (head.headers['content-length'] === undefined) join?.releaseClaim()
    this.#audienceChanged()
  }

  async #revalidated(notModified: Head): Promise<void> {
    const { cache, miss, join } = this.terms
    const reply = await cache.update(miss, notModified)
    join?.end(spoilsOfRevalidation(cache, miss, notModified))
    if (reply === undefined) this.leader.fail(new Refusal('upstream_failed', 'The stored reply could not be read.'))
    else if (this.#taps.includes(this.leader)) deliver(this.client, reply)
  }

  #isRevalidation({ status }: Head): boolean {
    return status === 304 && this.terms.miss.stale !== undefined
  }

  #audienceChanged(): void {
    const { join } = this.terms
    if (this.#hasEnded) return
    if ((join?.waiting ?? 0) > 0) this.flow()
    else if (this.#taps.length === 0) {
      this.#close()
      join?.end(undefined)
      this.terms.abort()
    }
  }

  #stopSharing(): void {
    this.#stopGathering()
    this.terms.join?.end(ALONE)
    this.#audienceChanged()
  }

  #stopGathering(): void {
    if (this.#isGathering) this.terms.joins.gatheredBytes -= this.#size
    this.#isGathering = false
  }

  #close(): void {
    this.#hasEnded = true
    clearTimeout(this.#timer)
    this.#stopGathering()
  }
}

function isGatherable(head: Head, method: string): boolean {
  const length = method === 'HEAD' ? 0 : Number(head.headers['content-length'] ?? 0)
  return length <= MAX_BEHIND_BYTES && !isPersonal(head) && mediaType(head.headers) !== 'text/event-stream'
}
