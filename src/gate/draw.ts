import { type Amounts, add, exceeds, subtract } from '../grants/meters/amount.js'
import type { Meter, Remaining } from '../grants/meters/check.js'
import { Refusal } from '../grants/refusal.js'
import type { Entry, Reservation, Result } from '../ledger/entry.js'
import { reconcile, reserve } from '../ledger/reservations.js'
import { cutByOutage, refusalForFault } from '../store/faults.js'
import { StoreUnavailable } from '../store/store.js'
import type { ActiveRequest } from './active-requests.js'
import { ByteCounter } from './byte-counter.js'
import { type DrawRecord, topUp } from './draw-step.js'
import type { MatchedRequest } from './match.js'
import type { Services } from './services.js'
import { settleEntry } from './settle-step.js'

/**
 * An admitted request, from its draw to its settle. Its door holds it while forwarding.
 *
 * The draw and its top-ups reserve amounts, and the settle corrects them to what was used. `ByteCounter` does that
 * for bytes. A door may do it in any other unit, through `Operation.reservation` and `Outcome.used`, as the models
 * door does.
 */
export class Draw {
  /** The id of the draw's entry in the ledger. */
  readonly id: string
  readonly entry: Entry
  /** What the meters had left once this draw was counted. */
  readonly remaining: Remaining
  /** `IndexedSet` keeps this member's position here. */
  indexInSet = 0
  /** Resolves, and never rejects, when the commit of the settle has ended. It is unset until the draw is settled. */
  settleCommit: Promise<void> | undefined
  private readonly startedAt = performance.now()
  private readonly bytes: ByteCounter
  /** What the draw and its top-ups took, oldest first. It is unset until the first top-up, which most never need. */
  private toppedUp: Reservation[] | undefined

  constructor(
    private readonly services: Services,
    readonly matched: MatchedRequest,
    private readonly active: ActiveRequest,
    { id, entry, remaining }: DrawRecord,
  ) {
    this.id = id
    this.entry = entry
    this.remaining = remaining
    this.bytes = new ByteCounter(this, active, Number(entry.cost?.bytes ?? 0))
  }

  /**
   * Counts body bytes, in either direction, before they are passed on. If this gives a promise, hold the bytes until
   * it resolves. If it resolves to false, they must not pass, and the request has been aborted.
   */
  countBytes(bytes: number): true | Promise<boolean> {
    return this.bytes.count(bytes)
  }

  /** Like `countBytes`, but only makes room. A body of known length is better refused than broken off. */
  reserveBytes(bytes: number): true | Promise<boolean> {
    return this.bytes.reserve(bytes)
  }

  /** Aborts the request, as a revocation would. */
  cut(why: Refusal): void {
    this.active.abort(why)
  }

  /** The top-up in progress, which must end before the settle is worked out. */
  get pendingTopUp(): Promise<unknown> | undefined {
    return this.bytes.pendingTopUp
  }

  /**
   * Reserves more for the running request, and gives the amounts. If `needed` does not fit, the request is aborted.
   * Otherwise `withSpare` decides how much to take. Only `ByteCounter` calls this, and tracks the wait.
   */
  async topUp(needed: Amounts, withSpare: (meters: readonly Meter[]) => Amounts): Promise<Amounts | undefined> {
    const { matched, id } = this
    const entry = await this.services.store
      .transact(matched.keys, (tx) => topUp(tx, matched, id, needed, withSpare), { retryDuringOutage: true })
      .catch((error) => (error instanceof StoreUnavailable ? cutByOutage() : refusalForFault(error, this.services.log)))
    if (entry instanceof Refusal) {
      this.active.abort(entry)
      return undefined
    }
    this.toppedUp = reserve(this.reservations, entry)
    return entry.cost
  }

  /** Builds the `settle` entry that ends this draw. The entry alone says how the meters are to be corrected. */
  settleEntryFor(outcome: Outcome): Entry {
    const { bytes } = this
    const entry = settleEntry(this.id, this.entry)
    const code = outcome.code ?? this.active.abortedBy?.code
    entry.outcome = resultOf(outcome, this.active.abortedBy)
    entry.status = outcome.status
    entry.bytes = outcome.sent === 'no' ? 0 : bytes.moved
    entry.duration_ms = Math.round(performance.now() - this.startedAt)
    if (bytes.isMetered) entry.held = bytes.reserved
    if (bytes.isMetered || outcome.used !== undefined) Object.assign(entry, this.corrections(outcome))
    if (code !== undefined) entry.code = code
    const shortage = this.active.abortedBy?.details
    if (shortage?.needed !== undefined) {
      // A top-up was refused, and its `needed` is only what was lacking beyond the reservation.
      entry.meter = shortage.meter
      entry.needed = add(bytes.reserved, shortage.needed)
    }
    if (outcome.cache !== undefined) entry.cache = outcome.cache
    if (outcome.dedupe_key !== undefined) entry.dedupe_key = outcome.dedupe_key
    if (outcome.model !== undefined) {
      entry.model = outcome.model
      entry.tokens = outcome.tokens
      entry.rates = outcome.rates
    }
    if (outcome.data !== undefined) entry.data = outcome.data
    return entry
  }

  private get reservations(): Reservation[] {
    return this.toppedUp ?? reserve([], this.entry)
  }

  /** How the reservations differ from what the request used. A request that was never sent gets everything back. */
  private corrections({ sent, used }: Outcome): Pick<Entry, 'used' | 'returned' | 'overrun'> {
    if (sent === 'no') return { returned: this.reservations }
    const bytes = this.bytes.isMetered ? { bytes: this.bytes.moved } : undefined
    const charged = used && withPrices(used, this.matched)
    const differences = reconcile(this.reservations, Object.assign({}, charged, bytes))
    return charged === undefined ? differences : { used: charged, ...differences }
  }
}

/** A draw's cost is the profile's price plus the door's reservation. `used` replaces only the reservation. */
function withPrices(used: Amounts, { cost, operation }: MatchedRequest): Amounts {
  const total: Amounts = {}
  for (const [unit, amount] of Object.entries(used)) {
    if (unit === 'bytes' || exceeds(0, amount)) continue
    total[unit] = add(subtract(cost[unit] ?? 0, operation.reservation?.[unit]), amount)
  }
  return total
}

function resultOf({ sent, result = 'ok', status = 200 }: Outcome, abortedBy: Refusal | undefined): Result {
  if (sent === 'no') return 'not_sent'
  if (sent === 'maybe') return 'unknown'
  if (abortedBy !== undefined) return 'cut'
  return result === 'ok' && status >= 400 ? 'error' : result
}

/** How the forwarding of a request ended. The settle entry in the ledger is made from it. */
export interface Outcome
  extends Pick<Entry, 'status' | 'code' | 'cache' | 'dedupe_key' | 'model' | 'tokens' | 'rates' | 'data'> {
  /** Only `no` returns the whole cost: the request provably never left and nothing was served. */
  sent: 'no' | 'maybe' | 'yes'
  /** How a request that was sent ended; `ok` if omitted. A `status` of 400 or above makes `ok` an `error`. */
  result?: 'ok' | 'error' | 'cut' | 'broken'
  /**
   * What the request really used, which replaces `Operation.reservation` unit by unit. Usage above the reservation is
   * charged in full, even past a limit. A unit that is not named here stays spent as reserved. So does one with a
   * negative amount, which would otherwise add to the budget. `bytes` is ignored, since the gate counts those itself.
   */
  used?: Amounts
}
