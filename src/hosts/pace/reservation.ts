import type { Lineage } from '../../gate/lineage.js'
import { Refusal } from '../../grants/refusal.js'
import { refusalForFault } from '../../store/faults.js'
import type { HostState } from '../state.js'
import { type Pace, UNCAPPED } from './fleet-schedule.js'
import { gaveUpAt } from './gave-up.js'
import type { NoPermit, QueueEntry, SendPermit } from './queue.js'

/** The permit for a host that has no gap, cap or hold, and so has nothing to keep count of. */
const UNPACED_PERMIT: SendPermit = { sent: () => undefined, release: () => undefined }

export type Owner = QueueEntry['owner']

/**
 * The owner under which a request queues for a host (see `FairQueue`). The first level is the root grant's task. The
 * second is the request's own task, or its grant if the two tasks are the same.
 */
export function ownerOf({ rootTask, task, id }: Lineage): Owner {
  return [rootTask, task === rootTask ? id : task]
}

/** What one request asks of a host's queue. */
export interface PaceRequest extends Pick<QueueEntry, 'owner' | 'mayBurst'> {
  readonly pace: Pace
  readonly crawlDelayMs?: number | undefined
  readonly maxWaitMs: number
}

/**
 * One request's use of a host's pace. The request is waiting while `entry` is set, and may be sent while `permit` is
 * set. `leave` gives up either, and may be called at any time. Unlike a draw's reservation, this charges nothing.
 */
export class PaceReservation {
  private entry: QueueEntry | undefined
  private permit: SendPermit | undefined

  constructor(
    readonly hostState: HostState,
    private readonly request: PaceRequest,
  ) {}

  /** Whether `wait` would have to queue. It first tells the host which pace this request asks for. */
  mustQueue(): boolean {
    const { hostState, request } = this
    hostState.requestPace(request.pace, request.crawlDelayMs)
    return !isUnpaced(hostState) && !hostState.queue.hasFreeSlot
  }

  /** Resolves with undefined when the request may be sent. After `leave` it may be called again, for a retry. */
  async wait(): Promise<Refusal | undefined> {
    const { hostState, request } = this
    if (!this.mustQueue()) {
      this.permit = isUnpaced(hostState) ? UNPACED_PERMIT : hostState.queue.takeFreeSlot()
      return undefined
    }
    return new Promise((resolve) => {
      const onResult = (result: SendPermit | NoPermit): void => {
        this.entry = undefined
        if ('sent' in result) this.permit = result
        resolve('sent' in result ? undefined : this.refusal(result))
      }
      this.entry = {
        owner: request.owner,
        mayBurst: request.mayBurst,
        deadline: performance.now() + request.maxWaitMs,
        resolve: onResult,
      }
      hostState.queue.join(this.entry)
    })
  }

  /** See `Forwarder.gaveUp`. */
  gaveUp(): Refusal | undefined {
    return this.entry && gaveUpAt(this.hostState, this.request.maxWaitMs)
  }

  /** See `HostQueue.promote`. */
  promote(owner: Owner): void {
    if (this.entry !== undefined) this.hostState.queue.promote(this.entry, owner)
  }

  /** Reports that the request has been sent, which starts the gap before the next one. */
  sent(): void {
    this.permit?.sent()
  }

  leave(): void {
    if (this.entry !== undefined) this.hostState.queue.withdraw(this.entry)
    this.permit?.release()
    this.permit = undefined
  }

  private refusal(result: NoPermit): Refusal {
    const { hostState } = this
    if ('fault' in result) return refusalForFault(result.fault, hostState.services.log)
    if ('withdrawn' in result)
      return hostState.refusal() ?? new Refusal('overloaded', 'The request left the queue unsent.')
    const cause =
      hostState.holdMs() > 0 ? 'has asked the whole fleet to wait' : 'has no turn free soon enough at its pace'
    return new Refusal('host_backoff', `${hostState.name} ${cause}.`, { retry_after_ms: result.retryAfterMs })
  }
}

/** Whether nothing limits the host's requests now, so that they need not even be counted. */
function isUnpaced(hostState: HostState): boolean {
  const { gapMs, concurrency } = hostState.pace()
  return gapMs === 0 && concurrency === UNCAPPED && hostState.queue.waiting === 0 && hostState.holdMs() === 0
}
