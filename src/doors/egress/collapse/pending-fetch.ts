import { RecycledMap } from '../../../async/indexed-set.js'
import type { PaceReservation } from '../../../hosts/pace/reservation.js'
import type { EgressRequest } from '../request.js'
import type { FollowerResult, FollowerResults } from './follower-results.js'

/**
 * How long after it is sent a fetch takes new followers. By then it may have hung, and clients that give up and ask
 * again would keep it open for ever. The value is a round guess.
 */
const TAKES_FOLLOWERS_MS = 30_000

/** A request that waits for an identical one's fetch. */
export interface Follower {
  readonly request: EgressRequest
  /** The result is undefined if the fetch was given up, so that one of its followers must lead another. */
  resolve(result: FollowerResult | Promise<FollowerResult> | undefined): void
}

/** What a `PendingFetch` needs of the `SharedResponse` that receives its response. */
export interface SentFetch {
  /** Whether the URL has been written to since, so that the fetch may bring what that write replaced. */
  readonly isOutdated: boolean
  /** Called when a follower has come or gone, so that the upstream is resumed, or aborted if nobody is left. */
  onReadersChanged(): void
}

/**
 * One request's fetch, which identical requests follow instead of making their own. Its states, in order:
 * - Unsent: the leader waits for the fleet's lock, the host's permit or its draw. Followers wait.
 * - Sent (`fetch` is set): followers wait for the whole response.
 * - Streaming (`results` is set): the response is slow or large, so each follower gets it at once as a stream.
 * - Ended: the followers have their results, the lock is released, and no request can find the fetch.
 *
 * `end` may be called in any state.
 */
export class PendingFetch {
  /** Releases the fleet's lock on this fetch. It is set while this node holds that lock. */
  unlock: (() => void) | undefined
  /** The leader's reservation in the host's queue, which each follower may promote. */
  reservation: PaceReservation | undefined
  private fetch: SentFetch | undefined
  private sentAt = 0
  /** The set is made only for the first follower, since most fetches have none. */
  private followers: Set<Follower> | undefined
  private results: FollowerResults | undefined
  private hasEnded = false

  constructor(private readonly unregister: () => void) {}

  /** Whether any followers are waiting for the whole response. */
  get hasFollowers(): boolean {
    return this.followers !== undefined && this.followers.size > 0
  }

  get isSent(): boolean {
    return this.fetch !== undefined
  }

  get takesFollowers(): boolean {
    return this.fetch === undefined || (performance.now() - this.sentAt <= TAKES_FOLLOWERS_MS && !this.fetch.isOutdated)
  }

  started(fetch: SentFetch): void {
    this.sentAt = performance.now()
    this.fetch = fetch
  }

  add(follower: Follower): void {
    this.followers ??= new Set()
    if (this.results === undefined) this.followers.add(follower)
    else follower.resolve(this.results(follower.request))
    this.fetch?.onReadersChanged()
  }

  remove(follower: Follower): void {
    if (this.followers?.delete(follower)) this.fetch?.onReadersChanged()
  }

  /** Gives their results to the followers that are waiting, and from now on to each one that comes. */
  answerFollowers(results: FollowerResults | undefined): void {
    this.results = results
    for (const follower of this.followers ?? []) follower.resolve(results?.(follower.request))
    this.followers = undefined
  }

  /**
   * Ends the fetch, unless it has ended already. Without `results`, the followers start again. The lock is held until
   * `stored` resolves, so that the nodes that it wakes find the response in the cache.
   */
  end(results: FollowerResults | undefined, stored?: Promise<unknown>): void {
    if (this.hasEnded) return
    this.hasEnded = true
    this.unregister()
    this.answerFollowers(results)
    if (stored === undefined) this.releaseLock()
    else if (this.unlock !== undefined) stored.then(() => this.releaseLock())
  }

  releaseLock(): void {
    this.unlock?.()
    this.unlock = undefined
  }
}

/** The fetches under way on this node, by the key of their request. */
export class PendingFetches {
  /** The size of all the bodies that these fetches are gathering for the cache and for followers. */
  gatheredBytes = 0
  private readonly byKey = new RecycledMap<string, PendingFetch>()

  find(key: string): PendingFetch | undefined {
    const pending = this.byKey.get(key)
    return pending?.takesFollowers ? pending : undefined
  }

  /** Whether a fetch is under way, even one that takes no more followers. */
  has(key: string): boolean {
    return this.byKey.has(key)
  }

  begin(key: string): PendingFetch {
    const pending: PendingFetch = new PendingFetch(() => this.byKey.get(key) === pending && this.byKey.delete(key))
    this.byKey.set(key, pending)
    return pending
  }
}
