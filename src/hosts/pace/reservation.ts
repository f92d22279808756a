import { refusalForFault } from '../../gate/authenticate.js'
import type { Lineage } from '../../gate/lineage.js'
import { Refusal } from '../../grants/refusal.js'
import type { HostState } from '../state.js'
import { type Pace, UNCAPPED } from './fleet-schedule.js'
import type { NoPermit, QueueEntry, SendPermit } from './queue.js'

const FREE_TURN: SendPermit = { sent: () => undefined, release: () => undefined }

export type Owner = QueueEntry['owner']

/** Whose turn a request takes at a site: its root grant's task; and within that its own task, or else its grant. */
export function ownerOf({ rootTask, task, id }: Lineage): Owner {
  return [rootTask, task === rootTask ? id : task]
}

/** One request's claim on a site's pace. */
export interface PaceRequest extends Pick<QueueEntry, 'owner' | 'mayBurst'> {
  readonly pace: Pace
  readonly crawlDelayMs?: number | undefined
  readonly maxWaitMs: number
}

/** A request's place in a site's queue, and then its turn. It is given up by `leave`, at any stage. */
export class PaceReservation {
  private matched: QueueEntry | undefined
  private turn: SendPermit | undefined

  constructor(
    readonly site: HostState,
    private readonly want: PaceRequest,
  ) {}

  /** Whether `wait` would have to queue. It first tells the host which pace this request asks for. */
  mustQueue(): boolean {
    const { site, want } = this
    site.ask(want.pace, want.crawlDelayMs)
    return !isUnpaced(site) && !site.queue.hasSpareTurn
  }

  /** Resolves with nothing when it is this request's turn. It may be asked again, for a retry. */
  async wait(): Promise<Refusal | undefined> {
    const { site, want } = this
    if (!this.mustQueue()) {
      this.turn = isUnpaced(site) ? FREE_TURN : site.queue.takeSpareTurn()
      return undefined
    }
    return new Promise((resolve) => {
      const answer = (result: SendPermit | NoPermit): void => {
        this.matched = undefined
        if ('sent' in result) this.turn = result
        resolve('sent' in result ? undefined : this.refusal(result))
      }
      this.matched = {
        owner: want.owner,
        mayBurst: want.mayBurst,
        deadline: performance.now() + want.maxWaitMs,
        resolve: answer,
      }
      site.queue.join(this.matched)
    })
  }

  promote(owner: Owner): void {
    if (this.matched !== undefined) this.site.queue.promote(this.matched, owner)
  }

  sent(): void {
    this.turn?.sent()
  }

  leave(): void {
    if (this.matched !== undefined) this.site.queue.withdraw(this.matched)
    this.turn?.release()
    this.turn = undefined
  }

  private refusal(result: NoPermit): Refusal {
    const { site } = this
    if ('fault' in result) return refusalForFault(result.fault, site.services.log)
    if ('withdrawn' in result) return site.refusal() ?? new Refusal('overloaded', 'The request left the queue unsent.')
    const cause = site.holdMs() > 0 ? 'has asked the whole fleet to wait' : 'has no turn free soon enough at its pace'
    return new Refusal('host_backoff', `${site.name} ${cause}.`, { retry_after_ms: result.retryAfterMs })
  }
}

/** Whether nothing limits the host's requests now, so that they need not even be counted. */
function isUnpaced(site: HostState): boolean {
  const { gapMs, concurrency } = site.pace()
  return gapMs === 0 && concurrency === UNCAPPED && site.queue.waiting === 0 && site.holdMs() === 0
}
