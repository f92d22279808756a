import type { Contract, Negotiator } from '../../../admission/negotiate.js'
import { Waiters } from '../../../async/waiters.js'
import { readRate } from '../../../config/values.js'
import { charge, emptyUsage, type Rate, rateWaitMs } from '../../../grants/meters/meter.js'
import type { Class } from '../../../grants/operation.js'
import { Refusal } from '../../../grants/refusal.js'

/** The site's window closes a little after ours, and we would rather wait than be refused. */
const RATE_MARGIN = 1.1
const LOOK_AGAIN_MS = 100

/** A request's share of the terms. Both methods may be called more than once. */
export interface ContractSlot {
  answered(): void
  end(): void
}

/** What one task has with one site, and how much of the terms it is using on this node. */
export class ContractState {
  readonly negotiators: Partial<Record<Class, Negotiator>> = {}
  /** The contract last noted in the ledger for each class. */
  readonly noted: Partial<Record<Class, string>> = {}
  private readonly waiters = new Waiters()
  private readonly usage = emptyUsage()
  private stoppedBy: { why: Refusal; until: number } | undefined
  private calls = { contract: '', made: 0 }
  private inFlight = 0
  private unanswered = 0

  /** Why nothing is being sent for now, if so. */
  get stopped(): Refusal | undefined {
    return this.stoppedBy !== undefined && performance.now() < this.stoppedBy.until ? this.stoppedBy.why : undefined
  }

  stop(why: Refusal, forMs: number): void {
    this.stoppedBy = { why, until: performance.now() + forMs }
    this.waiters.wakeAll('turn')
  }

  /** Waits until the terms allow one more request. `beforeWait` says whether it is still wanted. */
  async turn(contract: Contract, maxWaitMs: number, beforeWait: () => boolean): Promise<ContractSlot | Refusal> {
    const deadline = performance.now() + maxWaitMs
    for (;;) {
      const taken = this.take(contract)
      if (typeof taken !== 'number') return taken
      if (performance.now() + taken > deadline || !beforeWait()) {
        const detail = "The site's contract for this task allows no more for now."
        return new Refusal('host_backoff', detail, { retry_after_ms: taken })
      }
      await this.waiters.sleep('turn', taken)
    }
  }

  /** A turn if the terms allow a request now; otherwise how long to wait before asking again, or why not to. */
  private take({ id, terms: { limits } }: Contract): ContractSlot | number | Refusal {
    if (this.calls.contract !== id) this.calls = { contract: id, made: 0 }
    if (this.calls.made >= (limits.calls ?? Infinity)) {
      const detail = `The site's contract for this task allows ${limits.calls} calls, and they are spent. Do not retry.`
      return new Refusal('host_refused', detail, { reason: 'exhausted' })
    }
    const granted = readRate(String(limits.rate))
    const rate = granted && { count: granted.count, per_ms: granted.per_ms * RATE_MARGIN }
    const waitMs = this.inFlight >= (limits.in_flight ?? Infinity) ? LOOK_AGAIN_MS : this.rateWait(rate)
    if (this.stopped !== undefined || waitMs > 0) return this.stopped ?? waitMs
    this.calls.made++
    return this.begin(rate)
  }

  /** A request counts from its answer, the first moment by which the site has surely counted it. */
  private rateWait(rate: Rate | undefined): number {
    if (rate === undefined) return 0
    const count = rate.count - this.unanswered
    return count <= 0 ? LOOK_AGAIN_MS : rateWaitMs({ ...rate, count }, this.usage, performance.now())
  }

  private begin(rate: Rate | undefined): ContractSlot {
    let stage: 'sent' | 'answered' | 'over' = 'sent'
    this.inFlight++
    this.unanswered++
    const answered = (): void => {
      if (stage !== 'sent') return
      stage = 'answered'
      this.unanswered--
      charge({ totals: {}, rate }, this.usage, {}, performance.now())
    }
    const end = (): void => {
      answered()
      if (stage === 'over') return
      stage = 'over'
      this.inFlight--
      this.waiters.wakeFirst('turn')
    }
    return { answered, end }
  }
}
