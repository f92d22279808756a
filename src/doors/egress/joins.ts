import type { Refusal } from '../../grants/refusal.js'
import type { Reply } from './cache/message.js'
import type { Release } from './claims.js'
import type { Errand } from './errand.js'
import type { Place } from './pace/place.js'

/** Of all the bodies that are being gathered for the cache and for joined requests. */
export const MAX_GATHERED_BYTES = 128 * 2 ** 20

/** A reply; or a refusal; or a name, under which to join others whose reply could be the same; or `alone`. */
export type Share = Reply | Refusal | { regroup: string } | 'alone'

/** What a fetch gives to each request that joined it. Undefined if it was never made, so that another must lead. */
export type Spoils = ((joiner: Errand) => Share | Promise<Share>) | undefined

/** A fetch that identical requests wait for, in place of making their own. */
export class Join {
  /** The fleet's claim on this fetch. */
  release: Release | undefined
  /** Its place in the site's queue. */
  place: Place | undefined
  /** Called when a request joins or leaves. */
  changed: (() => void) | undefined
  readonly #waiters = new Set<(spoils: Spoils) => void>()
  #ended = false

  constructor(
    private readonly joins: Joins,
    readonly name: string,
  ) {}

  get waiting(): number {
    return this.#waiters.size
  }

  add(waiter: (spoils: Spoils) => void): void {
    this.#waiters.add(waiter)
    this.changed?.()
  }

  remove(waiter: (spoils: Spoils) => void): void {
    if (this.#waiters.delete(waiter)) this.changed?.()
  }

  /** Only the first call counts. Other nodes are woken once `stored` has resolved, so that they find the reply. */
  end(spoils: Spoils, stored?: Promise<unknown>): void {
    if (this.#ended) return
    this.#ended = true
    this.joins.open.delete(this.name)
    for (const waiter of this.#waiters) waiter(spoils)
    this.#waiters.clear()
    if (stored === undefined) this.release?.()
    else if (this.release !== undefined) stored.then(this.release)
  }
}

/** The fetches under way on this node. */
export class Joins {
  readonly open = new Map<string, Join>()
  gatheredBytes = 0

  begin(name: string): Join {
    const join = new Join(this, name)
    this.open.set(name, join)
    return join
  }
}
