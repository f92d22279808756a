import type { Duplex } from 'node:stream'
import { Refusal } from '../../../grants/refusal.js'
import type { ResponseHandler } from '../../../http/client/upstream-call.js'
import type { HeaderList } from '../../../http/headers.js'
import { INSPECT_BYTES } from '../block-detection/inspect.js'
import { MAX_BODY_BYTES } from '../cache/cache.js'
import { type CachedResponse, fieldsOf, mediaType, type ResponseHead } from '../cache/message.js'
import { isPersonal, mayShare } from '../cache/request.js'
import type { EgressRequest } from '../request.js'
import type { CacheServices, FetchPlan } from '../response-source.js'
import {
  checkResponse,
  needsInspection,
  type ResponseCheck,
  recordStatus,
  refusalFor,
} from '../upstream/response-check.js'
import { ALONE, regroup, sharesOfBlock, sharesOfReply, sharesOfRevalidation } from './follower-results.js'
import { type FollowerResult, MAX_GATHERED_BYTES, type SentFetch } from './pending-fetch.js'
import { MAX_BEHIND_BYTES, Subscriber, type SubscriberSource } from './subscriber.js'

/** A body that takes longer than this flows to everyone as it comes, and is broken off if it proves to be a block. */
const SLOW_MS = 1500

/** An answer may be given to many, and a sink may add to the headers that it is given. */
export function deliver(handler: ResponseHandler, { status, headers, body }: CachedResponse): void {
  handler.head(status, headers.slice())
  if (body.length > 0) handler.data(body, () => undefined)
  handler.end()
}

/**
 * An origin's reply on its way to those who asked for it. It is withheld until it has been judged, and gathered for
 * the cache and for joined requests. It is read as fast as the fastest of them takes it, while any of them is left.
 */
export class SharedResponse implements ResponseHandler, SubscriberSource, SentFetch {
  /** Of the caller who made the fetch. */
  readonly leader: Subscriber
  private taps: Subscriber[]
  private responseHead: ResponseHead | undefined
  private headers: HeaderList = []
  private verdict: ResponseCheck | undefined
  /** The body so far, for as long as it is withheld, unjudged or being gathered. */
  private chunks: Buffer[] = []
  private size = 0
  private isGathering = false
  private isWithheld = true
  private hasEnded = false
  /** The change that the head made to the site's standing or to the cache. The caller is told once the fleet knows. */
  private recorded: Promise<unknown> | undefined
  private resume: (() => void) | undefined
  private timer: NodeJS.Timeout | undefined

  /** `abort` stops the origin's side. */
  constructor(
    private readonly sharing: CacheServices,
    private readonly request: EgressRequest,
    private readonly plan: FetchPlan,
    private readonly client: ResponseHandler,
    private readonly abort: () => void,
  ) {
    this.leader = new Subscriber(request, plan.miss.status, this, client)
    this.taps = [this.leader]
    plan.join?.started(this)
  }

  head(status: number, headers: HeaderList): void {
    const { request } = this
    const { place, join } = this.plan
    const head = { status, headers: fieldsOf(headers) }
    this.responseHead = head
    this.headers = headers
    this.recorded =
      recordStatus(request, place.hostState, head) ?? this.sharing.cache.invalidate(request.cacheRequest, head)
    this.isGathering = join !== undefined && isGatherable(head, request.method)
    if (!this.isGathering) this.stopSharing()
    const isInspected = needsInspection(request, head)
    if (isInspected || this.isGathering) this.goLiveIfSlow(head)
    if (!isInspected) this.judge(head, undefined)
  }

  data(chunk: Buffer, resume: () => void): boolean {
    const { joins } = this.sharing
    this.resume = resume
    this.size += chunk.length
    if (this.isGathering) {
      joins.gatheredBytes += chunk.length
      const isTooLarge = this.size > MAX_BODY_BYTES
      // Its length is one at which no reader can fall too far behind. With no length, each had better fetch its own.
      if (isTooLarge && this.responseHead?.headers['content-length'] !== undefined) this.goLive(this.responseHead)
      if (isTooLarge || joins.gatheredBytes > MAX_GATHERED_BYTES) this.stopSharing()
    }
    if (this.isWithheld || this.verdict === undefined || this.isGathering) this.chunks.push(chunk)
    else this.chunks.length = 0
    if (!this.isWithheld) this.judgeBeforeLastChunk()
    let isWanted = this.isWithheld || this.isAwaited
    if (!this.isWithheld) for (const subscriber of this.taps) isWanted = subscriber.data(chunk) || isWanted
    if (this.size < INSPECT_BYTES) return isWanted
    if (this.verdict === undefined && this.responseHead !== undefined) this.judge(this.responseHead, this.body())
    return isWanted && !this.isWithheld
  }

  end(): void {
    const { cache } = this.sharing
    const { miss, join, place } = this.plan
    const head = this.responseHead
    if (head === undefined) return
    const isGathered = this.isGathering
    const wasWithheld = this.isWithheld
    this.close()
    const verdict = this.verdict ?? this.judge(head, this.body())
    if (this.isRevalidation(head) && verdict.refusal === undefined) {
      this.revalidated(head)
      return
    }
    const keeps = isGathered && verdict.cacheable && cache.wants(miss, head)
    const stored = verdict.refusal === undefined ? cache.update(miss, head, keeps ? this.body() : undefined) : undefined
    if (join !== undefined) place.hostState.uncachedInARow = keeps ? 0 : place.hostState.uncachedInARow + 1
    const isJoined = isGathered && this.isAwaited
    join?.end(isJoined ? sharesOfReply(miss, { ...head, body: this.body() }, verdict) : ALONE, stored)
    if (!wasWithheld) for (const subscriber of this.taps) subscriber.end()
  }

  fail(why: Refusal): void {
    this.close()
    this.plan.join?.end(() => why)
    for (const subscriber of this.taps) subscriber.fail(why)
  }

  upgrade(headers: HeaderList, socket: Duplex): void {
    this.close()
    if (this.client.upgrade === undefined) socket.destroy()
    else this.client.upgrade(headers, socket)
  }

  /** Sends away the requests that have joined, to fetch for themselves. */
  keepToLeader(): void {
    this.plan.join?.end(ALONE)
  }

  /** undici must not be resumed from inside the call that pauses it. */
  flow(): void {
    if (this.resume !== undefined) queueMicrotask(() => this.hasEnded || this.resume?.())
  }

  left(subscriber: Subscriber): void {
    this.taps = this.taps.filter((other) => other !== subscriber)
    this.audienceChanged()
  }

  audienceChanged(): void {
    if (this.hasEnded) return
    if (this.isAwaited) this.flow()
    else if (this.taps.length === 0) {
      this.close()
      this.plan.join?.end(undefined)
      this.abort()
    }
  }

  get isOutdated(): boolean {
    return this.sharing.cache.isOutdated(this.plan.miss)
  }

  /** Whether joined requests are waiting for the whole of it. */
  private get isAwaited(): boolean {
    return (this.plan.join?.waiting ?? 0) > 0
  }

  /** Joins the chunks, which is put off until somebody needs them whole. */
  private body(): Buffer {
    if (this.chunks.length > 1) this.chunks = [Buffer.concat(this.chunks)]
    return this.chunks[0] ?? Buffer.alloc(0)
  }

  /** A body of stated length looks complete with its last byte, after which it could not be broken off. */
  private judgeBeforeLastChunk(): void {
    const head = this.responseHead
    if (this.verdict !== undefined || head === undefined) return
    if (this.size === Number(head.headers['content-length'])) this.judge(head, this.body(), true)
  }

  private judge(head: ResponseHead, body: Buffer | undefined, whole = this.hasEnded): ResponseCheck {
    const { place, join } = this.plan
    const verdict = checkResponse(this.request, place.hostState, head, body, whole)
    this.verdict = verdict
    if (verdict.refusal !== undefined && !verdict.isShell) join?.end(sharesOfBlock(verdict))
    const recorded = verdict.recorded ?? this.recorded
    // What is already flowing must be broken off before it can look complete.
    if (recorded !== undefined && this.isWithheld) recorded.then(() => this.release(head))
    else if (!this.isRevalidation(head) || verdict.refusal !== undefined) this.release(head)
    return verdict
  }

  /** Gives each tap what has been withheld, or the refusal that takes its place. */
  private release(head: ResponseHead): void {
    for (const subscriber of this.taps) {
      const refusal = this.verdict && refusalFor(this.verdict, subscriber.request)
      if (refusal !== undefined) subscriber.fail(refusal)
    }
    if (!this.isWithheld) return
    this.isWithheld = false
    for (const subscriber of this.taps) this.catchUp(subscriber, head)
    if (this.size >= INSPECT_BYTES) this.flow()
  }

  private catchUp(subscriber: Subscriber, head: ResponseHead): void {
    subscriber.begin(head, this.headers)
    for (const chunk of this.chunks) subscriber.data(chunk)
    if (this.hasEnded) subscriber.end()
  }

  private async goLiveIfSlow(head: ResponseHead): Promise<void> {
    // Most replies end in the packet that brought their head, and then need no timer.
    await undefined
    if (!this.hasEnded) this.timer = setTimeout(() => this.goLive(head), SLOW_MS)
  }

  /** The reply may be a stream with no end, so joined requests stop waiting for the whole of it. */
  private goLive(head: ResponseHead): void {
    const { miss, join } = this.plan
    this.release(head)
    const open = (follower: EgressRequest): FollowerResult => {
      if (!mayShare(miss.request, follower.cacheRequest, head)) return regroup(follower, head)
      const subscriber = new Subscriber(follower, `${miss.status}; collapsed`, this)
      this.taps = [...this.taps, subscriber]
      this.catchUp(subscriber, head)
      return subscriber
    }
    join?.shareAtOnce(open)
    if (head.headers['content-length'] === undefined) join?.releaseClaim()
    this.audienceChanged()
  }

  private async revalidated(notModified: ResponseHead): Promise<void> {
    const { cache } = this.sharing
    const { miss, join } = this.plan
    const answer = await cache.update(miss, notModified)
    join?.end(sharesOfRevalidation(cache, miss, notModified))
    if (answer === undefined) this.leader.fail(new Refusal('upstream_failed', 'The stored reply could not be read.'))
    else if (this.taps.includes(this.leader)) deliver(this.client, answer)
  }

  private isRevalidation({ status }: ResponseHead): boolean {
    return status === 304 && this.plan.miss.stale !== undefined
  }

  private stopSharing(): void {
    this.stopGathering()
    this.keepToLeader()
    this.audienceChanged()
  }

  private stopGathering(): void {
    if (this.isGathering) this.sharing.joins.gatheredBytes -= this.size
    this.isGathering = false
  }

  private close(): void {
    this.hasEnded = true
    clearTimeout(this.timer)
    this.stopGathering()
  }
}

function isGatherable(head: ResponseHead, method: string): boolean {
  const length = method === 'HEAD' ? 0 : Number(head.headers['content-length'] ?? 0)
  return length <= MAX_BEHIND_BYTES && !isPersonal(head) && mediaType(head.headers) !== 'text/event-stream'
}
