import type { Amounts } from '../grants/meters/amount.js'
import type { Args, Operation } from '../grants/operation.js'
import type { Code, Refusal } from '../grants/refusal.js'
import type { Entry } from '../ledger/entry.js'
import type { Draw } from './draw.js'
import type { Lineage } from './lineage.js'

/** The door's half of a request. */
export interface Forwarder {
  /** Whether the client has hung up. */
  readonly clientGone: boolean
  /** How long the request may wait for a slot before `too_many_in_flight`. */
  readonly slotWaitMs?: number
  /** Called only if a rule, a price or an approval needs the arguments and the operation has none yet. */
  readArgs?(): Promise<Args | Refusal>
  /** The door's own checks and waits. It runs only for a request that could be drawn as things stand. */
  prepare?(): Promise<Refusal | undefined>
  /** Tried first. True if the door is ready with no waiting and nothing sent, so that `prepare` is not needed. */
  prepareAtOnce?(): boolean
  /** The draw did not go through: give up what `prepare` took, such as a host's turn. It may be prepared again. */
  release?(): void
  /** Sends the request and answers the client. The slot is held until this resolves. */
  forward(draw: Draw): Promise<Outcome>
  /** Stop now. During `forward`, tell the client and resolve; before it, `pass` returns the refusal to the door. */
  abort(why: Refusal): void
}

export interface Outcome extends Pick<Entry, 'status' | 'code' | 'cache' | 'dedupe_key' | 'data'> {
  /** Spend is returned only for `no`: the request provably never left and nothing was served. */
  sent: 'no' | 'maybe' | 'yes'
  /** How a request that was sent ended; `ok` if omitted. A `status` of 400 or above makes `ok` an `error`. */
  result?: 'ok' | 'error' | 'cut' | 'broken'
  /**
   * What the request really used, which replaces `Operation.reservation` unit by unit. Usage above the reservation is
   * charged in full, even past a limit. A unit that is not named here stays spent as reserved. No amount may be negative.
   */
  used?: Amounts
}

/** Watches all that passes the gate on this node. It is called for every request, so it does no more than count. */
export interface GateObserver {
  /** Why the node cannot take one more request, if it cannot. Asked before anything is matched or charged. */
  overloaded(): Refusal | undefined
  drawn(draw: Entry): void
  settled(draw: Entry, settle: Entry): void
  refused(grant: Lineage | undefined, attempted: Pick<Operation, 'door' | 'observed'>, code: Code): void
}
