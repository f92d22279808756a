import { setTimeout as sleep } from 'node:timers/promises'
import { SerialQueue } from '../async/serial-queue.js'
import { untilAborted } from '../async/until-aborted.js'
import type { Budget } from '../grants/budget.js'
import type { Class } from '../grants/operation.js'
import type { Approval, RenewalRequest } from './api-types.js'
import { catchRefusal, isRefusal, type Refusal } from './refusal.js'

/** How often a pause asks whether the budget has grown. The value is a round guess. */
const PAUSE_POLL_MS = 2000

/**
 * What an agent is doing about its budget. It starts `active`, and is `deciding` while `onExhausted` has not answered.
 * The choices to pause and to renew make it `paused` or `renewing` for a while, and it then returns to the state that
 * it had before. The other choices leave it `stepped_down` or `stopped`. Only `stopped` is final.
 */
export type State = 'active' | 'deciding' | 'paused' | 'renewing' | 'stepped_down' | 'stopped'

/** A refusal that says that the budget or the time has run out. */
export type Exhaustion = Extract<Refusal, { code: 'exhausted' | 'expired' | 'pool_exhausted' }>

/** What `onExhausted` may answer. */
export type Choice =
  /** Hold the call until the budget grows or `resume()` is called, then repeat it. */
  | { action: 'pause' }
  /** Ask for more, wait for the answer, and repeat the call if it is yes. This works only where `next` is `renew`. */
  | { action: 'renew'; reason: string }
  /** Permanently narrow the grant to these classes or allowances. By default, only reads are kept. */
  | { action: 'step_down'; classes?: Class[]; allow?: string[] }
  /** Send no more calls. */
  | { action: 'stop' }

export type ExhaustionHandler = (refusal: Exhaustion) => Choice | Promise<Choice>

/** The methods of `Agent` that carry out a choice. */
interface GrantHandle {
  budget(): Promise<Budget>
  renew(request: RenewalRequest): Promise<unknown>
  stepDown(keep: { classes?: Class[]; allow?: string[] }): Promise<unknown>
  awaitApproval(id: string): Promise<Approval>
}

export function isExhaustion(refusal: Refusal): refusal is Exhaustion {
  return refusal.code === 'exhausted' || refusal.code === 'expired' || refusal.code === 'pool_exhausted'
}

/**
 * Passes exhaustions to the handler one at a time, and carries out its choices. Calls that were in flight together and
 * met the same exhaustion share one decision. `State` describes the states.
 */
export class ExhaustionQueue {
  state: State = 'active'
  /** The refusal on which the handler chose to stop. Every later call gets it without being sent. */
  stoppedBy: Exhaustion | undefined
  /** How many decisions have ended. A call reads this before it is sent, to tell later which decisions are newer. */
  decisionCount = 0
  /** The last decision on each meter. */
  private readonly lastDecisions = new Map<string, { sequence: number; repeat: boolean }>()
  private readonly queue = new SerialQueue()
  /** The state to return to when a decision has been carried out. */
  private idleState: State = 'active'
  private pause: AbortController | undefined
  /** A pause ends when no call waits for a decision any more, so that it does not keep the process alive. */
  private waitingCalls = 0

  constructor(
    private readonly grant: GrantHandle,
    private readonly handler: ExhaustionHandler,
  ) {}

  /** Resolves to whether the refused call should be repeated. `countWhenSent` is `decisionCount` from before it was sent. */
  decide(refusal: Exhaustion, countWhenSent: number, signal: AbortSignal): Promise<boolean> {
    const meter = `${refusal.code} ${refusal.meter} ${refusal.allowance}`
    const decision = this.queue.run(async () => {
      const last = this.lastDecisions.get(meter)
      if (last !== undefined && last.sequence > countWhenSent) return last.repeat
      if (this.stoppedBy !== undefined || signal.aborted) return false
      const repeat = await this.askHandler(refusal).finally(() => {
        this.state = this.idleState
      })
      this.lastDecisions.set(meter, { sequence: ++this.decisionCount, repeat })
      return repeat
    })
    this.waitingCalls++
    return untilAborted(decision, signal).finally(() => this.waitingCalls--)
  }

  resume(): void {
    this.pause?.abort()
  }

  private async askHandler(refusal: Exhaustion): Promise<boolean> {
    this.state = 'deciding'
    const choice = await this.handler(refusal)
    switch (choice?.action) {
      case 'pause':
        return this.waitForBudget(refusal)
      case 'renew':
        return this.renew(refusal, choice.reason)
      case 'step_down':
        await this.grant.stepDown({ classes: choice.classes, allow: choice.allow }).catch(catchRefusal)
        this.idleState = 'stepped_down'
        return false
      case 'stop':
        this.stoppedBy = refusal
        this.idleState = 'stopped'
        return false
      default:
        throw new TypeError("onExhausted must return { action: 'pause' | 'renew' | 'step_down' | 'stop' }.")
    }
  }

  private async renew({ next, allowance }: Exhaustion, reason: string): Promise<boolean> {
    if (next !== 'renew' || allowance === undefined) return false
    this.state = 'renewing'
    const refusal = await this.grant.renew({ allowance, reason, wait: '0s' }).then(() => undefined, catchRefusal)
    if (refusal?.code !== 'approval_required') return refusal === undefined
    // A renewal is applied as it is approved.
    const decided = await this.grant.awaitApproval(refusal.approval).catch(catchRefusal)
    return decided.status === 'used'
  }

  /** Polls the budget, which costs nothing, until it grows or `resume` is called. Gives up if the grant has ended. */
  private async waitForBudget({ budget: before }: Exhaustion): Promise<boolean> {
    this.state = 'paused'
    this.pause = new AbortController()
    const { signal } = this.pause
    while (this.waitingCalls > 0) {
      const now = await this.grant.budget().catch(catchRefusal)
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
  return Object.entries(before.allowances).some(([name, earlier]) => {
    const { remaining = {}, seconds_left = 0 } = now.allowances[name] ?? {}
    const hasMore = (unit: string): boolean => Number(remaining[unit]) > Number(earlier.remaining[unit])
    return seconds_left > earlier.seconds_left || Object.keys(earlier.remaining).some(hasMore)
  })
}
