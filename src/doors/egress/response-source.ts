import type { Obstacle } from '../../gate/check.js'
import { type Precheck, withdrawn } from '../../gate/forwarder.js'
import { Refusal } from '../../grants/refusal.js'
import type { CachePolicy } from '../../hosts/host-config.js'
import { LONGEST_QUEUED_HOLD_MS } from '../../hosts/pace/queue.js'
import { PaceReservation } from '../../hosts/pace/reservation.js'
import type { HostState } from '../../hosts/state.js'
import type { Cache, Hit, Miss } from './cache/cache.js'
import type { CachedResponse } from './cache/message.js'
import type { FetchLocks } from './collapse/fetch-locks.js'
import { ALONE } from './collapse/follower-results.js'
import type { Follower, FollowerResult, PendingFetch, PendingFetches } from './collapse/pending-fetch.js'
import { Subscriber } from './collapse/subscriber.js'
import type { EgressRequest } from './request.js'

/** A node that has waited this often for another's fetch, and got nothing from it, fetches for itself. */
const CLAIM_ATTEMPTS = 2
/** Nodes share replies through the cache. After this many in a row that it would not keep, claims are only a cost. */
const UNKEPT_THAT_STOP_CLAIMS = 16
const UNCACHED = { retainMs: false, adaptive: false } as const

export interface CacheServices {
  readonly cache: Cache
  readonly joins: PendingFetches
  /** Only in a fleet. */
  readonly claims: FetchLocks | undefined
}

export interface FetchPlan {
  by: 'fetched'
  miss: Miss
  /** It has the turn. */
  place: PaceReservation
  join: PendingFetch | undefined
}

export type SourcePlan = { by: 'cached' | 'joined'; answer: CachedResponse | Subscriber | Refusal } | FetchPlan

/** Finds where one request's answer will come from: the cache, an identical fetch, or a turn of its own at the site. */
export class ResponseSource {
  private startedAt = 0
  private isAbandoned = false
  private place: PaceReservation | undefined
  private leading: PendingFetch | undefined
  private leaveJoin: (() => void) | undefined

  constructor(
    private readonly sharing: CacheServices,
    private readonly request: EgressRequest,
    private readonly site: HostState,
    private readonly crawlDelayMs: number | undefined,
    private readonly mayBurst: boolean,
  ) {}

  /** A hit, or a fetch that needs no queue, claim or leader, is planned without the precheck. */
  async plan(precheck: Precheck): Promise<SourcePlan | Obstacle> {
    const { request, sharing } = this
    this.startedAt = Date.now()
    const first = await this.lookUp()
    if (first.hit) return { by: 'cached', answer: first.answer }
    let miss = first
    let waitingSince = performance.now()
    let name = request.shareable ? request.cacheRequest.key : undefined
    if (name !== undefined && (this.needsClaim || sharing.joins.has(name))) {
      const obstacle = await precheck()
      if (obstacle !== undefined) return obstacle
    }
    while (name !== undefined && !this.isAbandoned) {
      const join = sharing.joins.find(name)
      const share = await (join === undefined ? this.lead(name) : this.follow(join))
      // Nothing was served, so nothing is drawn.
      if (share instanceof Refusal && share.code === 'upstream_failed') return share
      if (isAnswer(share)) return { by: 'joined', answer: share }
      // Time behind a leader that never got its turn counts toward `max_wait`; time behind a fetch does not.
      if (join === undefined || share !== undefined) waitingSince = performance.now()
      if (join === undefined || share === 'alone' || share?.regroup === name) break
      name = share?.regroup ?? name
      const lookup = await this.lookUp(this.startedAt)
      if (lookup.hit) return { by: 'joined', answer: lookup.answer }
      miss = lookup
    }
    const place = this.newPlace(performance.now() - waitingSince)
    const obstacle = !this.isAbandoned && place.mustQueue() ? await precheck() : undefined
    return obstacle ?? (this.isAbandoned ? withdrawn() : await this.awaitTurn(miss, place))
  }

  /** Gives up the turn, and the lead or the share of a fetch. It must not be called once the planned fetch has begun. */
  abandon(): void {
    this.isAbandoned = true
    this.place?.leave()
    this.leading?.end(undefined)
    this.leaveJoin?.()
  }

  private lookUp(joinedAt?: number): Promise<Hit | Miss> {
    return this.sharing.cache.lookup(this.request.cacheRequest, this.policy, joinedAt)
  }

  private newPlace(waitedMs: number): PaceReservation {
    const { owner, host } = this.request
    const { crawlDelayMs, mayBurst } = this
    return new PaceReservation(this.site, {
      owner,
      pace: host.pace,
      maxWaitMs: host.maxWaitMs - waitedMs,
      crawlDelayMs,
      mayBurst,
    })
  }

  private get policy(): CachePolicy {
    return this.request.shareable ? this.request.host.caching : UNCACHED
  }

  private get needsClaim(): boolean {
    const isKeepable =
      this.request.host.caching.retainMs !== false && this.site.uncachedInARow < UNKEPT_THAT_STOP_CLAIMS
    return this.sharing.claims !== undefined && isKeepable
  }

  private async awaitTurn(miss: Miss, place: PaceReservation): Promise<SourcePlan | Refusal> {
    const { site, request } = this
    const join = this.leading
    this.place = place
    if (join !== undefined) join.place = place
    // The site may have refused this very URL to another caller while this one waited.
    const refusal = site.refusal(request) ?? (await place.wait()) ?? site.refusal(request)
    // What stops the whole site stops those who joined too. They are told together, and not as each comes to lead.
    if (refusal !== undefined && (site.refusal() !== undefined || site.holdMs() > LONGEST_QUEUED_HOLD_MS))
      join?.end(ALONE)
    return refusal ?? { by: 'fetched', miss, place, join }
  }

  private follow(join: PendingFetch): Promise<FollowerResult | undefined> {
    join.place?.promote(this.request.owner)
    return new Promise((resolve) => {
      const follower: Follower = {
        request: this.request,
        take: (share) => {
          if (share instanceof Subscriber) this.leaveJoin = () => share.leave()
          resolve(share)
        },
      }
      this.leaveJoin = () => {
        join.remove(follower)
        resolve(undefined)
      }
      join.add(follower)
    })
  }

  /** Leads the fetch on this node, and claims it in the fleet. Gives the reply if another node's fetch brings it. */
  private async lead(name: string): Promise<CachedResponse | undefined> {
    const { claims, joins } = this.sharing
    const { maxWaitMs } = this.request.host
    const isReplacement = joins.has(name)
    const join = joins.begin(name)
    this.leading = join
    // The claim is still held by the fetch that can no longer be joined.
    if (claims === undefined || !this.needsClaim || isReplacement) return undefined
    for (let attempt = 0; attempt < CLAIM_ATTEMPTS && join.claim === undefined; attempt++) {
      join.claim = await claims.takeOrAwait(name, 2 * maxWaitMs)
      if (this.isAbandoned) break
      const lookup = await this.lookUp(this.startedAt)
      if (!lookup.hit) continue
      join.end(undefined)
      return lookup.answer
    }
    if (this.isAbandoned) join.releaseClaim()
    return undefined
  }
}

function isAnswer(share: FollowerResult | undefined): share is CachedResponse | Subscriber | Refusal {
  return typeof share === 'object' && !('regroup' in share)
}
