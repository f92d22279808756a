import type { Remaining } from '../grants/meters/check.js'
import { Refusal } from '../grants/refusal.js'
import type { Entry, Reservation, Result } from '../ledger/entry.js'
import { reserve, unusedOf } from '../ledger/reservations.js'
import { StoreUnavailable } from '../store/store.js'
import type { ActiveRequest } from './active-requests.js'
import { cutByOutage, refusalForFault } from './authenticate.js'
import { type DrawRecord, topUp } from './draw-step.js'
import type { Outcome } from './forwarder.js'
import type { MatchedRequest } from './match.js'
import type { Services } from './services.js'
import { settleEntry } from './settle.js'

/** An admitted request: what its door needs while forwarding it. */
export class Draw {
  /** Of its entry in the ledger. */
  readonly id: string
  /** What is left, this draw counted. */
  readonly remaining: Remaining
  readonly entry: Entry
  place = 0
  private readonly startedAt = performance.now()
  private readonly metered: boolean
  private bytes = 0
  /** Bytes drawn ahead. */
  private held: number
  /** What the draw and its top-ups took, oldest first. It is empty if nothing is drawn ahead. */
  private reservations: Reservation[]
  private toppingUp: Promise<boolean> | undefined

  constructor(
    private readonly services: Services,
    readonly matched: MatchedRequest,
    private readonly active: ActiveRequest,
    drawing: DrawRecord,
  ) {
    this.id = drawing.id
    this.entry = drawing.entry
    this.remaining = drawing.standing
    this.held = Number(drawing.entry.cost?.bytes ?? 0)
    this.metered = this.held > 0
    this.reservations = this.metered ? reserve([], drawing.entry) : []
  }

  /**
   * Counts body bytes, in either direction, before they are passed on. If it gives a promise, hold them until it
   * resolves; if that is false they must not pass, and the passage has been cut.
   */
  countBytes(bytes: number): true | Promise<boolean> {
    const covered = this.reserveBytes(bytes)
    if (covered !== true) return covered.then((enough) => enough && this.countBytes(bytes))
    this.bytes += bytes
    return true
  }

  /** As `take`, but counts nothing: for a body of known length, which is better refused than broken off. */
  reserveBytes(bytes: number): true | Promise<boolean> {
    const { paused } = this.active
    if (paused !== undefined) return paused.then((resumed) => resumed && this.reserveBytes(bytes))
    if (!this.metered || this.bytes + bytes <= this.held) return true
    this.toppingUp ??= this.topUp(this.bytes + bytes - this.held)
    return this.toppingUp.then((enough) => enough && this.reserveBytes(bytes))
  }

  /** Ends the request, as a revocation would. */
  cut(why: Refusal): void {
    this.active.abort(why)
  }

  /** A top-up in progress must end before the settle is worked out. */
  get pendingTopUp(): Promise<unknown> | undefined {
    return this.toppingUp
  }

  settlement(outcome: Outcome): Entry {
    const entry = settleEntry(this.id, this.entry)
    const code = outcome.code ?? this.active.abortedBy?.code
    entry.outcome = resultOf(outcome, this.active.abortedBy)
    entry.status = outcome.status
    entry.bytes = outcome.sent === 'no' ? 0 : this.bytes
    entry.duration_ms = Math.round(performance.now() - this.startedAt)
    if (this.metered) {
      entry.held = this.held
      entry.returned = outcome.sent === 'no' ? this.reservations : unusedOf(this.reservations, { bytes: this.bytes })
    }
    if (code !== undefined) entry.code = code
    if (outcome.cache !== undefined) entry.cache = outcome.cache
    if (outcome.dedupe_key !== undefined) entry.dedupe_key = outcome.dedupe_key
    if (outcome.data !== undefined) entry.data = outcome.data
    return entry
  }

  private async topUp(needed: number): Promise<boolean> {
    const { matched, id, held } = this
    const entry = await this.services.store
      .transact(matched.keys, (tx) => topUp(tx, matched, id, needed, held), { retryDuringOutage: true })
      .catch((error) => (error instanceof StoreUnavailable ? cutByOutage() : refusalForFault(error, this.services.log)))
    if (entry instanceof Refusal) {
      this.active.abort(entry)
      return false
    }
    this.held += Number(entry.cost?.bytes)
    this.reservations = reserve(this.reservations, entry)
    this.toppingUp = undefined
    return true
  }
}

function resultOf({ sent, result = 'ok', status = 200 }: Outcome, cutBy: Refusal | undefined): Result {
  if (sent === 'no') return 'not_sent'
  if (sent === 'maybe') return 'unknown'
  if (cutBy !== undefined) return 'cut'
  return result === 'ok' && status >= 400 ? 'error' : result
}
