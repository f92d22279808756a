import { RecycledMap } from '../../../async/indexed-set.js'
import type { Refusal } from '../../../grants/refusal.js'
import type { PaceReservation } from '../../../hosts/pace/reservation.js'
import type { CachedResponse } from '../cache/message.js'
import type { EgressRequest } from '../request.js'
import type { Release } from './fetch-locks.js'
import type { Subscriber } from './subscriber.js'

/** Of all the bodies that are being gathered for the cache and for joined requests. */
export const MAX_GATHERED_BYTES = 128 * 2 ** 20
/** Past this a fetch may have hung, and a stream of callers who give up and ask again would keep it open. */
const JOINABLE_MS = 30_000

/** An answer, whole or still arriving; or a name under which to join others with the same needs; or `alone`. */
export type FollowerResult = CachedResponse | Subscriber | Refusal | { regroup: string } | 'alone'

/** What a fetch gives to each request that joined it. Undefined if it was never made, so that another must lead. */
export type FollowerResults = ((follower: EgressRequest) => FollowerResult | Promise<FollowerResult>) | undefined

export interface Follower {
  readonly request: EgressRequest
  take(share: FollowerResult | Promise<FollowerResult> | undefined): void
}

/** A fetch that has been sent, as those who join it see it. */
export interface SentFetch {
  /** Whether a write has come since, so that it may bring what that write replaced. */
  readonly isOutdated: boolean
  /** A request has joined or left. */
  audienceChanged(): void
}

/** A fetch that identical requests wait for, in place of making their own. */
export class PendingFetch {
  /** The fleet's claim on this fetch. */
  claim: Release | undefined
  /** Its place in the site's queue. */
  place: PaceReservation | undefined
  private fetch: SentFetch | undefined
  private sentAt = 0
  /** Most fetches are joined by nobody, and a set is dear to make. */
  private waiters: Set<Follower> | undefined
  private atOnce: FollowerResults
  private hasEnded = false

  constructor(private readonly forget: () => void) {}

  get waiting(): number {
    return this.waiters?.size ?? 0
  }

  get isJoinable(): boolean {
    return this.fetch === undefined || (performance.now() - this.sentAt <= JOINABLE_MS && !this.fetch.isOutdated)
  }

  started(fetch: SentFetch): void {
    this.sentAt = performance.now()
    this.fetch = fetch
  }

  add(follower: Follower): void {
    this.waiters ??= new Set()
    if (this.atOnce === undefined) this.waiters.add(follower)
    else follower.take(this.atOnce(follower.request))
    this.fetch?.audienceChanged()
  }

  remove(follower: Follower): void {
    if (this.waiters?.delete(follower)) this.fetch?.audienceChanged()
  }

  /** Serves those who wait, and from now on those who come. */
  shareAtOnce(shares: FollowerResults): void {
    this.atOnce = shares
    for (const follower of this.waiters ?? []) follower.take(shares?.(follower.request))
    this.waiters = undefined
  }

  /** Only the first call counts. Other nodes are woken once `stored` has resolved, so that they find the reply. */
  end(shares: FollowerResults, stored?: Promise<unknown>): void {
    if (this.hasEnded) return
    this.hasEnded = true
    this.forget()
    this.shareAtOnce(shares)
    if (stored === undefined) this.releaseClaim()
    else if (this.claim !== undefined) stored.then(() => this.releaseClaim())
  }

  releaseClaim(): void {
    this.claim?.()
    this.claim = undefined
  }
}

/** The fetches under way on this node. */
export class PendingFetches {
  gatheredBytes = 0
  private readonly open = new RecycledMap<string, PendingFetch>()

  find(name: string): PendingFetch | undefined {
    const join = this.open.get(name)
    return join?.isJoinable ? join : undefined
  }

  has(name: string): boolean {
    return this.open.has(name)
  }

  begin(name: string): PendingFetch {
    const join: PendingFetch = new PendingFetch(() => this.open.get(name) === join && this.open.delete(name))
    this.open.set(name, join)
    return join
  }
}
