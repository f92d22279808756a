import { type Lineage, refusalForFault } from '../../../gate/callers.js'
import { Refusal } from '../../../grants/refusal.js'
import type { Site } from '../sites/site.js'
import type { NoTurn, Ticket, Turn } from './lane.js'
import { type Pace, UNCAPPED } from './line.js'

const FREE_TURN: Turn = { sent: () => undefined, release: () => undefined }

export type Owner = Ticket['owner']

/** Whose turn a request takes at a site: its root grant's task; and within that its own task, or else its grant. */
export function ownerOf({ rootTask, task, id }: Lineage): Owner {
  return [rootTask, task === rootTask ? id : task]
}

/** One request's claim on a site's pace. */
export interface Want extends Pick<Ticket, 'owner' | 'mayBurst'> {
  readonly pace: Pace
  readonly crawlDelayMs?: number | undefined
  readonly maxWaitMs: number
}

/** A request's place in a site's queue, and then its turn. It is given up by `leave`, at any stage. */
export class Place {
  #ticket: Ticket | undefined
  #turn: Turn | undefined

  constructor(
    readonly site: Site,
    private readonly want: Want,
  ) {}

  /** Takes a turn if one can be had without waiting. */
  takeAtOnce(): boolean {
    const { site, want } = this
    site.ask(want.pace, want.crawlDelayMs)
    const { gapMs, concurrency } = site.pace()
    const isFree = gapMs === 0 && concurrency === UNCAPPED && site.lane.waiting === 0 && site.holdMs() === 0
    this.#turn = isFree ? FREE_TURN : site.lane.spareTurn()
    return this.#turn !== undefined
  }

  /** Resolves with nothing when it is this request's turn. It may be asked again, for a retry. */
  wait(): Promise<Refusal | undefined> | undefined {
    const { site, want } = this
    if (this.takeAtOnce()) return undefined
    return new Promise((resolve) => {
      const answer = (result: Turn | NoTurn): void => {
        this.#ticket = undefined
        if ('sent' in result) this.#turn = result
        resolve('sent' in result ? undefined : this.#refusal(result))
      }
      this.#ticket = {
        owner: want.owner,
        mayBurst: want.mayBurst,
        deadline: performance.now() + want.maxWaitMs,
        resolve: answer,
      }
      site.lane.join(this.#ticket)
    })
  }

  sponsor(owner: Owner): void {
    if (this.#ticket !== undefined) this.site.lane.sponsor(this.#ticket, owner)
  }

  sent(): void {
    this.#turn?.sent()
  }

  leave(): void {
    if (this.#ticket !== undefined) this.site.lane.withdraw(this.#ticket)
    this.#turn?.release()
    this.#turn = undefined
  }

  #refusal(result: NoTurn): Refusal {
    const { site } = this
    if ('fault' in result) return refusalForFault(result.fault, site.core.log)
    if ('withdrawn' in result) return site.refusal() ?? new Refusal('overloaded', 'The request left the queue unsent.')
    const cause = site.holdMs() > 0 ? 'has asked the whole fleet to wait' : 'has no turn free soon enough at its pace'
    return new Refusal('host_backoff', `${site.name} ${cause}.`, { retry_after_ms: result.retryAfterMs })
  }
}
