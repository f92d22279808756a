import type { ApiConfig } from '../../config/sections/apis.js'
import type { Lineage } from '../../gate/lineage.js'
import type { Refusal } from '../../grants/refusal.js'
import { holdFor } from '../backoff.js'
import { API_PREFIX, type HostState } from '../state.js'
import type { HostStates } from '../states.js'
import { type Pace, UNCAPPED } from './fleet-schedule.js'
import { ownerOf, PaceReservation } from './reservation.js'

export function paceOfApi({ interval, concurrency = UNCAPPED }: ApiConfig): Pace {
  return { gapMs: interval, concurrency, burst: 0 }
}

/**
 * One request's use of an API's pace. An API is paced across the fleet as a web host is, except that it resumes at full
 * pace after a hold.
 */
export class ApiPermit {
  private readonly state: HostState
  private reservation: PaceReservation | undefined
  private hasLeft = false

  constructor(
    private readonly states: HostStates,
    api: string,
    private readonly config: ApiConfig,
    private readonly grant: Lineage,
  ) {
    this.state = states.enter(API_PREFIX + api)
  }

  /** Whether the request may be sent at once, without `wait`. */
  get free(): boolean {
    const isPaced = this.config.interval > 0 || this.config.concurrency !== undefined
    return !isPaced && this.state.loading === undefined && !this.held
  }

  /** Whether a hold or a closure means that the request must `wait` again. It is false after `leave`. */
  get held(): boolean {
    return !this.hasLeft && (this.state.holdMs() > 0 || this.state.backoff.closure !== undefined)
  }

  /** Resolves with undefined when the request may be sent. */
  async wait(): Promise<Refusal | undefined> {
    const { config, grant, state } = this
    await state.loading
    if (this.hasLeft) return undefined
    this.reservation = new PaceReservation(state, {
      owner: ownerOf(grant),
      pace: paceOfApi(config),
      maxWaitMs: config.max_wait,
      mayBurst: false,
    })
    return state.refusal() ?? this.reservation.wait()
  }

  /** See `Forwarder.gaveUp`. */
  gaveUp(): Refusal | undefined {
    return this.reservation?.gaveUp()
  }

  /** Reports that the request has been sent, which starts the gap before the next one. */
  sent(): void {
    this.reservation?.sent()
  }

  /** Gives up the request's turn, or its position in the queue. The request may `wait` again. */
  release(): void {
    this.reservation?.leave()
    this.reservation = undefined
  }

  /** Keeps the whole fleet away from the API for as long as a reply of this status asked. */
  backOff(ms: number, status: number): void {
    // If the store fails, the hold still applies on this node.
    this.state
      .changeBackoff((backoff, now) => holdFor(backoff, ms, now, status))
      .catch((error) => this.state.logFault(error))
  }

  /** Ends the request's use of the API. It must be called exactly once. */
  leave(): void {
    this.hasLeft = true
    this.release()
    this.states.leave(this.state)
  }
}
