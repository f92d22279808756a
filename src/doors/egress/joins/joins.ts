import { Turnover } from '../../../gate/roster.js'
import type { Refusal } from '../../../grants/refusal.js'
import type { Answer } from '../cache/message.js'
import type { Release } from '../claims.js'
import type { Errand } from '../errand.js'
import type { Place } from '../pace/place.js'
import type { Tap } from './tap.js'

/** Of all the bodies that are being gathered for the cache and for joined requests. */
export const MAX_GATHERED_BYTES = 128 * 2 ** 20
/** Past this a fetch may have hung, and a stream of callers who give up and ask again would keep it open. */
const JOINABLE_MS = 30_000

/** An answer, whole or still arriving; or a name under which to join others with the same needs; or `alone`. */
export type Share = Answer | Tap | Refusal | { regroup: string } | 'alone'

/** What a fetch gives to each request that joined it. Undefined if it was never made, so that another must lead. */
export type Shares = ((joiner: Errand) => Share | Promise<Share>) | undefined

export interface Joiner {
  readonly errand: Errand
  take(share: Share | Promise<Share> | undefined): void
}

/** A fetch that has been sent, as those who join it see it. */
export interface Fetch {
  /** Whether a write has come since, so that it may bring what that write replaced. */
  readonly isOutdated: boolean
  /** A request has joined or left. */
  audienceChanged(): void
}

/** A fetch that identical requests wait for, in place of making their own. */
export class Join {
  /** The fleet's claim on this fetch. */
  claim: Release | undefined
  /** Its place in the site's queue. */
  place: Place | undefined
  #fetch: Fetch | undefined
  #sentAt = 0
  /** Most fetches are joined by nobody, and a set is dear to make. */
  #waiters: Set<Joiner> | undefined
  #atOnce: Shares
  #hasEnded = false

  constructor(private readonly forget: () => void) {}

  get waiting(): number {
    return this.#waiters?.size ?? 0
  }

  get isJoinable(): boolean {
    return this.#fetch === undefined || (performance.now() - this.#sentAt <= JOINABLE_MS && !this.#fetch.isOutdated)
  }

  started(fetch: Fetch): void {
    this.#sentAt = performance.now()
    this.#fetch = fetch
  }

  add(joiner: Joiner): void {
    this.#waiters ??= new Set()
    if (this.#atOnce === undefined) this.#waiters.add(joiner)
    else joiner.take(this.#atOnce(joiner.errand))
    this.#fetch?.audienceChanged()
  }

  remove(joiner: Joiner): void {
    if (this.#waiters?.delete(joiner)) this.#fetch?.audienceChanged()
  }

  /** Serves those who wait, and from now on those who come. */
  shareAtOnce(shares: Shares): void {
    this.#atOnce = shares
    for (const joiner of this.#waiters ?? []) joiner.take(shares?.(joiner.errand))
    this.#waiters = undefined
  }

  /** Only the first call counts. Other nodes are woken once `stored` has resolved, so that they find the reply. */
  end(shares: Shares, stored?: Promise<unknown>): void {
    if (this.#hasEnded) return
    this.#hasEnded = true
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
export class Joins {
  gatheredBytes = 0
  readonly #open = new Turnover<string, Join>()

  find(name: string): Join | undefined {
    const join = this.#open.get(name)
    return join?.isJoinable ? join : undefined
  }

  has(name: string): boolean {
    return this.#open.has(name)
  }

  begin(name: string): Join {
    const join: Join = new Join(() => this.#open.get(name) === join && this.#open.delete(name))
    this.#open.set(name, join)
    return join
  }
}
