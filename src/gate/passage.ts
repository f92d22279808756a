import type { Args } from '../grants/operation.js'
import type { Refusal } from '../grants/refusal.js'
import type { Entry } from '../ledger/entry.js'
import type { Draw } from './draw.js'

/** The door's half of a request. */
export interface Passage {
  /** Whether the client has hung up. */
  readonly gone: boolean
  /** How long the request may wait for a slot before `too_many_in_flight`. */
  readonly queueMs?: number
  /** Called only if a rule, a price or an approval needs the arguments and the operation has none yet. */
  readArgs?(): Promise<Args | Refusal>
  /** The door's own checks and waits. It runs only for a request that could be drawn as things stand. */
  prepare?(): Promise<Refusal | undefined>
  /** Tried first. True if the door is ready with no waiting and nothing sent, so that `prepare` is not needed. */
  prepareAtOnce?(): boolean
  /** The draw did not go through: give up what `prepare` took, such as a host's turn. It may be prepared again. */
  stepAside?(): void
  /** Sends the request and answers the client. The slot is held until this resolves. */
  forward(draw: Draw): Promise<Outcome>
  /** Stop now. During `forward`, tell the client and resolve; before it, `pass` returns the refusal to the door. */
  cut(why: Refusal): void
}

export interface Outcome extends Pick<Entry, 'status' | 'code' | 'cache' | 'dedupe_key' | 'data'> {
  /** Spend is returned only for `no`: the request provably never left and nothing was served. */
  sent: 'no' | 'maybe' | 'yes'
  /** How a request that was sent ended; `ok` if omitted. A `status` of 400 or above makes `ok` an `error`. */
  result?: 'ok' | 'error' | 'cut' | 'broken'
}
