import { Refusal } from '../grants/refusal.js'
import type { Standing } from '../grants/shortage.js'
import type { Entry, Reservation, Result } from '../ledger/entry.js'
import { reserve, unusedOf } from '../ledger/reservations.js'
import { StoreUnavailable } from '../store/store.js'
import { cutByOutage, refusalForFault } from './callers.js'
import type { Core } from './core.js'
import { type Drawing, topUp } from './drawing.js'
import type { Outcome } from './passage.js'
import { settleEntry } from './settling.js'
import type { Ticket } from './ticket.js'
import type { Flight } from './traffic.js'

/** An admitted request: what its door needs while forwarding it. */
export class Draw {
  /** Of its entry in the ledger. */
  readonly id: string
  /** What is left, this draw counted. */
  readonly standing: Standing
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
    private readonly core: Core,
    readonly ticket: Ticket,
    private readonly flight: Flight,
    drawing: Drawing,
  ) {
    this.id = drawing.id
    this.entry = drawing.entry
    this.standing = drawing.standing
    this.held = Number(drawing.entry.cost?.bytes ?? 0)
    this.metered = this.held > 0
    this.reservations = this.metered ? reserve([], drawing.entry) : []
  }

  /**
   * Counts body bytes, in either direction, before they are passed on. If it gives a promise, hold them until it
   * resolves; if that is false they must not pass, and the passage has been cut.
   */
  take(bytes: number): true | Promise<boolean> {
    const covered = this.expect(bytes)
    if (covered !== true) return covered.then((enough) => enough && this.take(bytes))
    this.bytes += bytes
    return true
  }

  /** As `take`, but counts nothing: for a body of known length, which is better refused than broken off. */
  expect(bytes: number): true | Promise<boolean> {
    const { paused } = this.flight
    if (paused !== undefined) return paused.then((resumed) => resumed && this.expect(bytes))
    if (!this.metered || this.bytes + bytes <= this.held) return true
    this.toppingUp ??= this.topUp(this.bytes + bytes - this.held)
    return this.toppingUp.then((enough) => enough && this.expect(bytes))
  }

  /** Ends the request, as a revocation would. */
  cut(why: Refusal): void {
    this.flight.cut(why)
  }

  /** A top-up in progress must end before the settle is worked out. */
  get busy(): Promise<unknown> | undefined {
    return this.toppingUp
  }

  settlement(outcome: Outcome): Entry {
    const entry = settleEntry(this.id, this.entry)
    const code = outcome.code ?? this.flight.cutBy?.code
    entry.outcome = resultOf(outcome, this.flight.cutBy)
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
    const { ticket, id, held } = this
    const entry = await this.core.store
      .transact(ticket.keys, (tx) => topUp(tx, ticket, id, needed, held), { patient: true })
      .catch((error) => (error instanceof StoreUnavailable ? cutByOutage() : refusalForFault(error, this.core.log)))
    if (entry instanceof Refusal) {
      this.flight.cut(entry)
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
