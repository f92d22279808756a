import type { Contract, Negotiator } from '../../../admission/negotiate.js'
import { Waiters } from '../../../async/waiters.js'
import { readRate } from '../../../config/values.js'
import { charge, emptyUsage, type Rate, rateWaitMs } from '../../../grants/meters/meter.js'
import type { Class } from '../../../grants/operation.js'
import { Refusal } from '../../../grants/refusal.js'

/** Lengthens the contract's rate window, because the site's window closes a little after ours. */
const RATE_MARGIN = 1.1
/** How long a request sleeps when it waits for other requests, whose end cannot be foreseen. This is a round guess. */
const POLL_MS = 100

/** One request's use of a contract's limits. Both methods may be called more than once. */
export interface ContractSlot {
  answered(): void
  end(): void
}

/**
 * One task's contracts with one site, and how much of their limits the task is using on this node. While the state is
 * suspended, because the site revoked or declined the contract, it gives out no slot.
 */
export class ContractState {
  readonly negotiators: Partial<Record<Class, Negotiator>> = {}
  /** For each class, the id of the contract that was last recorded in the ledger. */
  readonly recordedIds: Partial<Record<Class, string>> = {}
  private readonly waiters = new Waiters()
  private readonly usage = emptyUsage()
  private suspension: { why: Refusal; until: number } | undefined
  private calls = { contract: '', made: 0 }
  private inFlight = 0
  private unanswered = 0

  /** The reason for the suspension, while that lasts. */
  get refusal(): Refusal | undefined {
    return this.suspension !== undefined && performance.now() < this.suspension.until ? this.suspension.why : undefined
  }

  suspend(why: Refusal, forMs: number): void {
    this.suspension = { why, until: performance.now() + forMs }
    this.waiters.wakeAll('slot')
  }

  /**
   * Waits until the terms allow one more request. `beforeWait` runs before each sleep, and returns false to give up.
   */
  async acquire(contract: Contract, maxWaitMs: number, beforeWait: () => boolean): Promise<ContractSlot | Refusal> {
    const deadline = performance.now() + maxWaitMs
    for (;;) {
      const slotOrWaitMs = this.tryAcquire(contract)
      if (typeof slotOrWaitMs !== 'number') return slotOrWaitMs
      if (performance.now() + slotOrWaitMs > deadline || !beforeWait()) {
        const detail = "The site's contract for this task allows no more for now."
        return new Refusal('host_backoff', detail, { retry_after_ms: slotOrWaitMs })
      }
      await this.waiters.sleep('slot', slotOrWaitMs)
    }
  }

  /** Returns a slot if the terms allow a request now, or else the milliseconds to wait, or a refusal. */
  private tryAcquire({ id, terms: { limits } }: Contract): ContractSlot | number | Refusal {
    if (this.calls.contract !== id) this.calls = { contract: id, made: 0 }
    if (this.calls.made >= (limits.calls ?? Infinity)) {
      const detail = `The site's contract for this task allows ${limits.calls} calls, and they are spent. Do not retry.`
      return new Refusal('host_refused', detail, { reason: 'exhausted' })
    }
    const granted = readRate(String(limits.rate))
    const rate = granted && { count: granted.count, per_ms: granted.per_ms * RATE_MARGIN }
    const waitMs = this.inFlight >= (limits.in_flight ?? Infinity) ? POLL_MS : this.rateWait(rate)
    if (this.refusal !== undefined || waitMs > 0) return this.refusal ?? waitMs
    this.calls.made++
    return this.openSlot(rate)
  }

  /** A request counts against the rate from its answer, the first moment by which the site has surely counted it. */
  private rateWait(rate: Rate | undefined): number {
    if (rate === undefined) return 0
    const count = rate.count - this.unanswered
    return count <= 0 ? POLL_MS : rateWaitMs({ ...rate, count }, this.usage, performance.now())
  }

  private openSlot(rate: Rate | undefined): ContractSlot {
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
      this.waiters.wakeFirst('slot')
    }
    return { answered, end }
  }
}
