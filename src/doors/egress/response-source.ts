import { withTimeout } from '../../async/cancellation.js'
import type { Obstacle } from '../../gate/check.js'
import { type Precheck, withdrawn } from '../../gate/forwarder.js'
import { Refusal } from '../../grants/refusal.js'
import { LONGEST_QUEUED_HOLD_MS } from '../../hosts/pace/queue.js'
import { PaceReservation } from '../../hosts/pace/reservation.js'
import type { HostState } from '../../hosts/state.js'
import type { HostStates } from '../../hosts/states.js'
import { type PendingMessage, SMALL_BYTES } from '../../http/reply-memory.js'
import { type BodyMemory, NO_ROOM } from './body-memory.js'
import type { Cache, Miss } from './cache/cache.js'
import type { BufferedResponse } from './cache/message.js'
import type { FetchLocks } from './collapse/fetch-locks.js'
import { FETCH_ALONE, type FollowerResult, type SharedAnswer } from './collapse/follower-results.js'
import type { Follower, PendingFetch, PendingFetches } from './collapse/pending-fetch.js'
import { Subscriber } from './collapse/subscriber.js'
import type { ContractClient } from './contracts/contract-client.js'
import type { EgressRequest } from './request.js'
import type { RobotsCache } from './robots/robots-cache.js'

/** A node that has waited this many times for another node's fetch, and got nothing, fetches without the lock. */
const MAX_LOCK_ATTEMPTS = 2
/**
 * Nodes share responses only through the cache, so a lock is a mere cost for a host whose responses are not cached.
 * Locking stops after this many such responses in a row. The value is a round guess.
 */
const MAX_UNCACHED_IN_A_ROW = 16
/** How long a request waits for memory for a large body. It outlasts two rounds of cutting off stalled clients. */
const MAX_ROOM_WAIT_MS = 25_000

/** The parts that `EgressDoor` builds once, and that all egress requests on a node use. */
export interface EgressServices {
  readonly hostStates: HostStates
  readonly robots: RobotsCache
  readonly contracts: ContractClient
  readonly cache: Cache
  readonly bodies: BodyMemory
  readonly pendingFetches: PendingFetches
  /** Only nodes that share a PostgreSQL store have these. */
  readonly fetchLocks: FetchLocks | undefined
}

/** The plan of a request that makes a fetch of its own. */
export interface FetchPlan {
  cacheResult: 'miss' | 'stale'
  miss: Miss
  /** This already holds the permit to send. */
  reservation: PaceReservation
  /** The fetch as identical requests see it. It is undefined if none may follow it. */
  pending: PendingFetch | undefined
}

/** Where a request's answer comes from. `cacheResult` becomes the `cache` field of its settle entry. */
export type SourcePlan = FetchPlan | { cacheResult: 'hit' | 'joined'; answer: SharedAnswer }

/**
 * Finds where one request's answer will come from. After a cache miss, the request is in these states in turn:
 * - Following (`stopFollowing` is set): it waits for an identical fetch, which may answer it or send it on.
 * - Leading (`leading` is set): identical requests now wait for it. In a fleet it also takes the fetch's lock.
 * - Queued (`reservation` is set): it waits for a permit to send to the host, and then holds that.
 *
 * A request that may not be collapsed with others is only queued. `abandon` undoes any of the three.
 */
export class ResponseSource {
  /** A response that is cached after this time may answer the request even if it is already stale. */
  private readonly startedAt = Date.now()
  private isAbandoned = false
  private stopFollowing: (() => void) | undefined
  private following: PendingFetch | undefined
  private leading: PendingFetch | undefined
  private reservation: PaceReservation | undefined
  /** The request's place in the queue for memory. It is set once the request has met a large body. */
  private place: PendingMessage | undefined
  private roomDeadline: number | undefined

  constructor(
    private readonly egress: EgressServices,
    private readonly request: EgressRequest,
    private readonly hostState: HostState,
    private readonly crawlDelayMs: number | undefined,
    private readonly mayBurst: boolean,
  ) {}

  /** `precheck` is called only if the request has to wait for a leader, a lock or the host's queue. */
  async plan(precheck: Precheck): Promise<SourcePlan | Obstacle> {
    const { bodies, cache, pendingFetches } = this.egress
    const { cacheRequest, mayCollapse } = this.request
    let lookup = await cache.lookup(cacheRequest)
    if (lookup.hit) return this.planAnswer('hit', lookup.answer, precheck)
    // Room that was reserved for a hit must not be held through a wait for the origin.
    this.place?.release()

    let key = mayCollapse ? cacheRequest.key : undefined
    let maxWaitStart = performance.now()
    const willWait = key !== undefined && (this.needsLock || pendingFetches.has(key))
    const obstacle = willWait ? await precheck() : undefined
    if (obstacle !== undefined) return obstacle
    // Each round follows or leads one fetch. There is another round if that fetch was given up, or if its `Vary` gave
    // this request a new key.
    while (key !== undefined && !this.isAbandoned) {
      const pending = pendingFetches.find(key)
      const result = await (pending === undefined ? this.lead(key) : this.follow(pending))
      // A follower of a failed fetch was served nothing, so it is refused before it draws.
      if (result instanceof Refusal && result.code === 'upstream_failed') return result
      if (isAnswer(result)) return this.planAnswer('joined', result, precheck)
      // Time behind a leader that never sent its request counts toward `max_wait`. Time behind a real fetch does not.
      if (result !== undefined) maxWaitStart = performance.now()
      // A request that is regrouped under the key that it already has would gain nothing by another round.
      if (result === 'own_fetch' || result?.regroup === key) break
      key = result?.regroup ?? key
      lookup = await cache.lookup(cacheRequest, this.startedAt)
      if (lookup.hit) return this.planAnswer('joined', lookup.answer, precheck)
    }
    if (!this.isAbandoned) lookup = bodies.keepStale(this.request, lookup)
    return await this.planFetch(lookup, performance.now() - maxWaitStart, precheck)
  }

  /** Whether the request is waiting for a fetch that has not been sent yet: its own, or one that it follows. */
  get isQueued(): boolean {
    return this.reservation !== undefined || (this.leading ?? this.following)?.isSent === false
  }

  /** Gives up the permit, and stops leading or following. It must not be called once the planned fetch has begun. */
  abandon(): void {
    this.isAbandoned = true
    this.reservation?.leave()
    this.leading?.end(undefined)
    this.stopFollowing?.()
    this.place?.release()
    this.egress.bodies.release(this.request)
  }

  /**
   * Counts a large answer against the memory for replies. If it does not fit, the request is planned again once there is
   * room. The caller must return the result without awaiting it, so that the body is not kept during the wait.
   */
  private planAnswer(
    cacheResult: 'hit' | 'joined',
    answer: SharedAnswer,
    precheck: Precheck,
  ): SourcePlan | Promise<SourcePlan | Obstacle> {
    if ('body' in answer && answer.body.length > SMALL_BYTES && !this.isAbandoned) {
      const { bodies } = this.egress
      const { body } = answer
      this.place ??= bodies.placeFor(this.request)
      const fits = bodies.has(body) || this.place.grow(body.length, () => undefined)
      if (!fits) return this.planWithRoom(this.place.reserve(body.length), precheck)
      bodies.hold(this.request, body, body.length)
    }
    this.place?.release()
    return { cacheResult, answer }
  }

  private async planWithRoom(room: Promise<void>, precheck: Precheck): Promise<SourcePlan | Obstacle> {
    this.roomDeadline ??= performance.now() + MAX_ROOM_WAIT_MS
    const hasRoom = await withTimeout(
      this.roomDeadline - performance.now(),
      room.then(() => true),
    )
    return hasRoom && !this.isAbandoned ? this.plan(precheck) : new Refusal('overloaded', NO_ROOM)
  }

  private get needsLock(): boolean {
    const isLikelyCached =
      this.request.host.caching.retainMs !== false && this.hostState.uncachedInARow < MAX_UNCACHED_IN_A_ROW
    return this.egress.fetchLocks !== undefined && isLikelyCached
  }

  /** Waits for what an identical fetch gives this request. That is undefined if either of them is given up. */
  private follow(pending: PendingFetch): Promise<FollowerResult | undefined> {
    this.following = pending
    pending.reservation?.promote(this.request.owner)
    return new Promise((resolve) => {
      const follower: Follower = {
        request: this.request,
        resolve: (result) => {
          if (result instanceof Subscriber) this.stopFollowing = () => result.leave()
          resolve(result)
        },
      }
      this.stopFollowing = () => {
        pending.remove(follower)
        resolve(undefined)
      }
      pending.add(follower)
    })
  }

  /** Leads the fetch on this node, and locks it in the fleet. Returns the response if another node's fetch brings it. */
  private async lead(key: string): Promise<BufferedResponse | 'own_fetch'> {
    const { cache, fetchLocks, pendingFetches } = this.egress
    // A fetch that can no longer be followed still holds the lock, so the one that replaces it goes without.
    const isReplacement = pendingFetches.has(key)
    const pending = pendingFetches.begin(key)
    this.leading = pending
    if (fetchLocks === undefined || !this.needsLock || isReplacement) return 'own_fetch'
    for (let attempt = 0; attempt < MAX_LOCK_ATTEMPTS && pending.unlock === undefined; attempt++) {
      pending.unlock = await fetchLocks.takeOrAwait(key, 2 * this.request.host.maxWaitMs)
      if (this.isAbandoned) break
      const lookup = await cache.lookup(this.request.cacheRequest, this.startedAt)
      if (!lookup.hit) continue
      pending.end(undefined)
      return lookup.answer
    }
    if (this.isAbandoned) pending.releaseLock()
    return 'own_fetch'
  }

  /** Waits in the host's queue for a permit to send. `waitedMs` of the request's `max_wait` is already spent. */
  private async planFetch(miss: Miss, waitedMs: number, precheck: Precheck): Promise<FetchPlan | Obstacle> {
    const { hostState, request, crawlDelayMs, mayBurst, leading: pending } = this
    const { owner, host } = request
    const maxWaitMs = host.maxWaitMs - waitedMs
    const reservation = new PaceReservation(hostState, { owner, pace: host.pace, maxWaitMs, crawlDelayMs, mayBurst })
    const obstacle = !this.isAbandoned && reservation.mustQueue() ? await precheck() : undefined
    if (obstacle !== undefined || this.isAbandoned) return obstacle ?? withdrawn()

    this.reservation = reservation
    if (pending !== undefined) pending.reservation = reservation
    // The host may refuse this very URL to another request during any wait, so that is checked before and after.
    const refusal = hostState.refusal(request) ?? (await reservation.wait()) ?? hostState.refusal(request)
    if (refusal === undefined) return { cacheResult: miss.stale ? 'stale' : 'miss', miss, reservation, pending }
    // What stops the whole host stops the followers too. They are let go together, rather than each leading in turn.
    if (hostState.refusal() !== undefined || hostState.holdMs() > LONGEST_QUEUED_HOLD_MS) pending?.end(FETCH_ALONE)
    return refusal
  }
}

function isAnswer(result: FollowerResult | undefined): result is SharedAnswer {
  return typeof result === 'object' && !('regroup' in result)
}
