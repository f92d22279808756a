import { Refusal } from '../../grants/refusal.js'
import type { Cache, Hit, Miss } from './cache/cache.js'
import type { Policy } from './cache/entry.js'
import type { Answer } from './cache/message.js'
import type { Claims } from './claims.js'
import type { Errand } from './errand.js'
import type { Join, Joiner, Joins, Share } from './joins/joins.js'
import { ALONE } from './joins/shares.js'
import { Tap } from './joins/tap.js'
import { LONGEST_QUEUED_HOLD_MS } from './pace/lane.js'
import { Place } from './pace/place.js'
import type { Site } from './sites/site.js'

/** A node that has waited this often for another's fetch, and got nothing from it, fetches for itself. */
const CLAIM_ATTEMPTS = 2
/** Nodes share replies through the cache. After this many in a row that it would not keep, claims are only a cost. */
const UNKEPT_THAT_STOP_CLAIMS = 16
const UNCACHED = { retainMs: false, adaptive: false } as const

export interface Sharing {
  readonly cache: Cache
  readonly joins: Joins
  /** Only in a fleet. */
  readonly claims: Claims | undefined
}

export interface FetchPlan {
  by: 'fetched'
  miss: Miss
  /** It has the turn. */
  place: Place
  join: Join | undefined
}

export type Plan = { by: 'cached' | 'joined'; answer: Answer | Tap | Refusal } | FetchPlan

/** Finds where one request's answer will come from: the cache, an identical fetch, or a turn of its own at the site. */
export class Sourcing {
  #startedAt = 0
  #isAbandoned = false
  #place: Place | undefined
  #leading: Join | undefined
  #leaveJoin: (() => void) | undefined

  constructor(
    private readonly sharing: Sharing,
    private readonly errand: Errand,
    private readonly site: Site,
    private readonly crawlDelayMs: number | undefined,
    private readonly mayBurst: boolean,
  ) {}

  /** A plan that takes no waiting: a hit in memory, or a turn to spare for a fetch that nobody else is making. */
  planAtOnce(): Plan | undefined {
    const { errand } = this
    const { cache, joins } = this.sharing
    const lookup = cache.lookupAtOnce(errand.request, this.#policy)
    if (lookup === undefined) return undefined
    if (lookup.hit) return { by: 'cached', answer: lookup.answer }
    if (errand.shareable && (this.#needsClaim || joins.has(errand.request.key))) return undefined
    const place = this.#newPlace(0)
    if (!place.takeAtOnce()) return undefined
    this.#place = place
    this.#leading = errand.shareable ? joins.begin(errand.request.key) : undefined
    return { by: 'fetched', miss: lookup, place, join: this.#leading }
  }

  /** Gives nothing if it is abandoned meanwhile. */
  async plan(): Promise<Plan | Refusal | undefined> {
    const { errand, sharing } = this
    this.#startedAt = Date.now()
    const first = await this.#lookUp()
    if (first.hit) return { by: 'cached', answer: first.answer }
    let miss = first
    let waitingSince = performance.now()
    let name = errand.shareable ? errand.request.key : undefined
    while (name !== undefined && !this.#isAbandoned) {
      const join = sharing.joins.find(name)
      const share = await (join === undefined ? this.#lead(name) : this.#follow(join))
      // Nothing was served, so nothing is drawn.
      if (share instanceof Refusal && share.code === 'upstream_failed') return share
      if (isAnswer(share)) return { by: 'joined', answer: share }
      // Time behind a leader that never got its turn counts toward `max_wait`; time behind a fetch does not.
      if (join === undefined || share !== undefined) waitingSince = performance.now()
      if (join === undefined || share === 'alone' || share?.regroup === name) break
      name = share?.regroup ?? name
      const lookup = await this.#lookUp(this.#startedAt)
      if (lookup.hit) return { by: 'joined', answer: lookup.answer }
      miss = lookup
    }
    if (this.#isAbandoned) return undefined
    return this.#awaitTurn(miss, this.#newPlace(performance.now() - waitingSince))
  }

  /** The fetch has begun, and holds the turn and the join from now on. */
  handOver(): void {
    this.#place = undefined
    this.#leading = undefined
  }

  /** Gives up whatever it still holds. A fetch that others have joined goes on without this caller. */
  abandon(): void {
    this.#isAbandoned = true
    this.#place?.leave()
    this.#leading?.end(undefined)
    this.#leaveJoin?.()
  }

  #lookUp(joinedAt?: number): Hit | Miss | Promise<Hit | Miss> {
    return this.sharing.cache.lookup(this.errand.request, this.#policy, joinedAt)
  }

  #newPlace(waitedMs: number): Place {
    const { owner, host } = this.errand
    const { crawlDelayMs, mayBurst } = this
    return new Place(this.site, {
      owner,
      pace: host.pace,
      maxWaitMs: host.maxWaitMs - waitedMs,
      crawlDelayMs,
      mayBurst,
    })
  }

  get #policy(): Policy {
    return this.errand.shareable ? this.errand.host.caching : UNCACHED
  }

  get #needsClaim(): boolean {
    const isKeepable = this.errand.host.caching.retainMs !== false && this.site.unkeptInARow < UNKEPT_THAT_STOP_CLAIMS
    return this.sharing.claims !== undefined && isKeepable
  }

  async #awaitTurn(miss: Miss, place: Place): Promise<Plan | Refusal> {
    const { site, errand } = this
    const join = this.#leading
    this.#place = place
    if (join !== undefined) join.place = place
    // The site may have refused this very URL to another caller while this one waited.
    const refusal = site.refusal(errand) ?? (await place.wait()) ?? site.refusal(errand)
    // What stops the whole site stops those who joined too. They are told together, and not as each comes to lead.
    if (refusal !== undefined && (site.refusal() !== undefined || site.holdMs() > LONGEST_QUEUED_HOLD_MS))
      join?.end(ALONE)
    return refusal ?? { by: 'fetched', miss, place, join }
  }

  #follow(join: Join): Promise<Share | undefined> {
    join.place?.sponsor(this.errand.owner)
    return new Promise((resolve) => {
      const joiner: Joiner = {
        errand: this.errand,
        take: (share) => {
          if (share instanceof Tap) this.#leaveJoin = () => share.leave()
          resolve(share)
        },
      }
      this.#leaveJoin = () => {
        join.remove(joiner)
        resolve(undefined)
      }
      join.add(joiner)
    })
  }

  /** Leads the fetch on this node, and claims it in the fleet. Gives the reply if another node's fetch brings it. */
  async #lead(name: string): Promise<Answer | undefined> {
    const { claims, joins } = this.sharing
    const { maxWaitMs } = this.errand.host
    const isReplacement = joins.has(name)
    const join = joins.begin(name)
    this.#leading = join
    // The claim is still held by the fetch that can no longer be joined.
    if (claims === undefined || !this.#needsClaim || isReplacement) return undefined
    for (let attempt = 0; attempt < CLAIM_ATTEMPTS && join.claim === undefined; attempt++) {
      join.claim = await claims.takeOrAwait(name, 2 * maxWaitMs)
      if (this.#isAbandoned) break
      const lookup = await this.#lookUp(this.#startedAt)
      if (!lookup.hit) continue
      join.end(undefined)
      return lookup.answer
    }
    if (this.#isAbandoned) join.releaseClaim()
    return undefined
  }
}

function isAnswer(share: Share | undefined): share is Answer | Tap | Refusal {
  return typeof share === 'object' && !('regroup' in share)
}
