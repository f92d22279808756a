import type { Cancellation } from '../async/cancellation.js'
import type { Amounts } from '../grants/meters/amount.js'
import type { Args, Operation } from '../grants/operation.js'
import { type Code, Refusal } from '../grants/refusal.js'
import type { Entry } from '../ledger/entry.js'
import type { Obstacle } from './check.js'
import type { Draw, Outcome } from './draw.js'
import type { Lineage } from './lineage.js'

/** The door's half of a request. The gate decides whether and when the request goes; the forwarder knows how. */
export interface Forwarder {
  /**
   * The door cancels this when the client leaves, and the gate cancels it with a refusal when it aborts the request.
   * Until the request is forwarded, the gate is the one that waits on it. `Gate.pass` then returns at once, so the door
   * must afterwards leave any queue in which `prepare` is still waiting.
   */
  readonly cancellation: Cancellation<Refusal>
  /** How long the request may wait for an `in_flight` slot before it is refused. By default it does not wait. */
  readonly slotWaitMs?: number
  /**
   * Takes the place of `slotWaitMs` for a door that keeps its own queues, and covers rates too. It resolves with true
   * when the request should try again, and with false if the refusal stands.
   */
  waitForLimit?(refusal: Refusal): Promise<boolean>
  /** Called when the client has left before the draw. If it was in one of the door's queues, this says what to record. */
  gaveUp?(): Refusal | undefined
  /** Set if the request may wait for room for `Operation.reservation`, or make do with a smaller one. */
  readonly adjustable?: AdjustableReservation | undefined
  /** Reads the body. It is called only if a rule, a price or an approval needs arguments that the operation lacks. */
  readArgs(): Promise<Args | Refusal>
  /**
   * Does the door's own checks and waits, such as robots.txt and the host's pace. If the draw then has to wait for an
   * approval or a slot, the result is released and this is called again, since what it found may no longer be true.
   */
  prepare(precheck: Precheck): Promise<PreparedRequest | Obstacle>
}

export interface AdjustableReservation {
  /** How long the request may wait for other calls' reservations to be settled. */
  readonly maxWaitMs: number
  /**
   * Changes the request so that it needs no more than `room` in the units named there, or else as little as it can,
   * and gives its new reservation. `maySend` is false if no part of the request may leave before it is approved.
   */
  shrinkTo(room: Amounts, maySend: boolean): Promise<Amounts>
}

/**
 * Says what would stop the draw as things stand. `prepare` calls it before it queues or causes any traffic, such as a
 * name lookup or a download of robots.txt, and returns the obstacle if there is one. The check costs a query on
 * PostgreSQL, so a request that waits for nothing does not call it. Further calls in one `prepare` are free.
 */
export type Precheck = () => Promise<Obstacle | undefined>

/** A request that its door is ready to send. The gate calls either `forward` or `release`, once. */
export interface PreparedRequest {
  /** Sends the request and answers the client. The request's `in_flight` slot is held until this resolves. */
  forward(draw: Draw): Promise<Outcome>
  /** Gives back what `prepare` took, such as a turn at the host, because the request will not be sent now. */
  release(): void
  /** Stops a `forward` that is under way, which must then tell the client and resolve. */
  abort(why: Refusal): void
}

/** Watches all that passes the gate on this node. It is called for every request, so it does no more than count. */
export interface GateObserver {
  /** Says why the node cannot take one more request, if it cannot. The gate asks before it matches or draws. */
  overloaded(): Refusal | undefined
  drawn(draw: Entry, profile: string): void
  settled(draw: Entry, settle: Entry, profile: string): void
  refused(grant: Lineage | undefined, attempted: Pick<Operation, 'door' | 'observed'>, code: Code): void
  /** Follows `refused` at a site in observe mode, with the entry that the refusal has unless it is folded. */
  wouldRefuse(entry: Entry): void
}

/** The result of a step that stopped because its request was cancelled. Normally nobody is left to read it. */
export function withdrawn(): Refusal {
  return new Refusal('invalid_request', 'The caller withdrew the request.')
}
