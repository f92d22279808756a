import type { ApiConfig } from '../config/sections/apis.js'
import type { Lineage } from '../gate/lineage.js'
import type { Refusal } from '../grants/refusal.js'

/** The fleet's shared pace and holds, which the egress door keeps, as it lends them to the APIs. */
export interface HostLimiter {
  enter(api: string, config: ApiConfig, grant: Lineage): HostPermit
}

/** One request's dealings with one API's pace. */
export interface HostPermit {
  /** Whether it may go at once, without `wait`. */
  readonly free: boolean
  /** Whether a hold or a closure would make it `wait` again. False once it has left. */
  readonly held: boolean
  /** Resolves with nothing when it is this request's turn. */
  wait(): Promise<Refusal | undefined>
  /** The request is on the wire: the gap before the next one starts now. */
  sent(): void
  /** Gives up its turn, or its place in the queue. It may wait again. */
  release(): void
  /** Keeps the whole fleet away for this long. */
  backOff(ms: number): void
  /** Called once, at the end. */
  leave(): void
}
