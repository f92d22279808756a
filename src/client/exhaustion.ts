import { setTimeout as sleep } from 'node:timers/promises'
import { untilAborted } from '../async/until-aborted.js'
import type { Budget } from '../grants/budget.js'
import type { Class } from '../grants/operation.js'
import { isRefusal, type Refusal, refusalIn } from './refusal.js'
import type { Approval, RenewalRequest } from './shapes.js'

const PAUSE_POLL_MS = 2000

/** `deciding` and `renewing` last while the handler, or whoever it asked, has not answered. */
export type State = 'active' | 'deciding' | 'paused' | 'renewing' | 'stepped_down' | 'stopped'

export type Exhaustion = Extract<Refusal, { code: 'exhausted' | 'expired' | 'pool_exhausted' }>

export type Choice =
  /** Hold the call until the budget grows or `resume()` is called, then repeat it. */
  | { action: 'pause' }
  /** Ask for more, wait for the answer, and repeat the call if it is yes. Only where `next` is `renew`. */
  | { action: 'renew'; reason: string }
  /** Keep only these classes or allowances, for good; by default, reads. */
  | { action: 'step_down'; classes?: Class[]; allow?: string[] }
  /** Send no more calls. */
  | { action: 'stop' }

export type ExhaustionHandler = (refusal: Exhaustion) => Choice | Promise<Choice>

interface GrantHandle {
  budget(): Promise<Budget>
  renew(request: RenewalRequest): Promise<unknown>
  stepDown(keep: { classes?: Class[]; allow?: string[] }): Promise<unknown>
  awaitApproval(id: string): Promise<Approval>
}

export function isExhaustion(refusal: Refusal): refusal is Exhaustion {
  return refusal.code === 'exhausted' || refusal.code === 'expired' || refusal.code === 'pool_exhausted'
}

/** Puts each exhaustion to the handler, one at a time and once however many calls met it, and carries out its choice. */
export class Decisions {
  state: State = 'active'
  /** Why it stopped, if it has. */
  stoppedBy: Exhaustion | undefined
  /** How many decisions have ended. A call notes it before it is sent. */
  count = 0
  /** The last decision on each meter. */
  private readonly decided = new Map<string, { count: number; repeat: boolean }>()
  private queue: Promise<unknown> = Promise.resolve()
  private resting: State = 'active'
  private pause: AbortController | undefined
  /** Calls that are waiting on a decision. A pause that holds none has no reason to keep the process alive. */
  private waiting = 0

  constructor(
    private readonly holder: GrantHandle,
    private readonly handler: ExhaustionHandler,
  ) {}

  /** Whether to repeat a call that was sent when `count` was `sentAt`. */
  decide(refusal: Exhaustion, sentAt: number, signal: AbortSignal): Promise<boolean> {
    const meter = `${refusal.code} ${refusal.meter} ${refusal.allowance}`
    const decision = this.queue.then(async () => {
      const last = this.decided.get(meter)
      if (last !== undefined && last.count > sentAt) return last.repeat
      if (this.stoppedBy !== undefined || signal.aborted) return false
      const repeat = await this.choose(refusal).finally(() => {
        this.state = this.resting
      })
      this.decided.set(meter, { count: ++this.count, repeat })
      return repeat
    })
    // The queue only keeps the order. The failure goes to the caller.
    this.queue = decision.catch(() => undefined)
    this.waiting++
    return untilAborted(decision, signal).finally(() => this.waiting--)
  }

  resume(): void {
    this.pause?.abort()
  }

  private async choose(refusal: Exhaustion): Promise<boolean> {
    this.state = 'deciding'
    const choice = await this.handler(refusal)
    switch (choice?.action) {
      case 'pause':
        return this.hold(refusal)
      case 'renew':
        return this.renew(refusal, choice.reason)
      case 'step_down':
        await this.holder.stepDown({ classes: choice.classes, allow: choice.allow }).catch(refusalIn)
        this.resting = 'stepped_down'
        return false
      case 'stop':
        this.stoppedBy = refusal
        this.resting = 'stopped'
        return false
      default:
        throw new TypeError("onExhausted must return { action: 'pause' | 'renew' | 'step_down' | 'stop' }.")
    }
  }

  private async renew({ next, allowance }: Exhaustion, reason: string): Promise<boolean> {
    if (next !== 'renew' || allowance === undefined) return false
    this.state = 'renewing'
    const refusal = await this.holder.renew({ allowance, reason, wait: '0s' }).then(() => undefined, refusalIn)
    if (refusal?.code !== 'approval_required') return refusal === undefined
    // A renewal is applied as it is approved.
    const decided = await this.holder.awaitApproval(refusal.approval).catch(refusalIn)
    return decided.status === 'used'
  }

  /** Only the budget is asked about meanwhile, which costs nothing. A grant that has ended ends the pause. */
  private async hold({ budget: before }: Exhaustion): Promise<boolean> {
    this.state = 'paused'
    this.pause = new AbortController()
    const { signal } = this.pause
    while (this.waiting > 0) {
      const now = await this.holder.budget().catch(refusalIn)
      if (isRefusal(now) && now.next !== 'wait') return false
      if (!isRefusal(now) && before !== undefined && hasGrown(before, now)) return true
      // The wait rejects only when the pause is ended.
      await sleep(PAUSE_POLL_MS, undefined, { signal }).catch(() => undefined)
      if (signal.aborted) return true
    }
    return false
  }
}

function hasGrown(before: Budget, now: Budget): boolean {
  return Object.entries(before.allowances).some(([name, was]) => {
    const { remaining = {}, seconds_left = 0 } = now.allowances[name] ?? {}
    const units = Object.keys(was.remaining)
    return (
      seconds_left > was.seconds_left || units.some((unit) => Number(remaining[unit]) > Number(was.remaining[unit]))
    )
  })
}
