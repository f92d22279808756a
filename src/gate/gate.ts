import { Waiters } from '../async/waiters.js'
import { JsonObject } from '../grants/json.js'
import type { Operation } from '../grants/operation.js'
import { Refusal } from '../grants/refusal.js'
import type { Allowance } from '../grants/terms.js'
import { exhaustionNotification } from '../notify/notifications.js'
import { logFault } from '../store/faults.js'
import { StoreUnavailable, unavailable } from '../store/store.js'
import type { ActiveRequest, ActiveRequests } from './active-requests.js'
import type { Approvals } from './approvals/approvals.js'
import { askEngines } from './approvals/policy-engine.js'
import type { Authenticator, Caller } from './authenticate.js'
import { AttestationNeeded, checkDraw } from './check.js'
import { Draw } from './draw.js'
import { draw } from './draw-step.js'
import type { Forwarder, GateObserver, Outcome } from './forwarder.js'
import type { GrantQueries } from './lifecycle/queries.js'
import { type MatchedRequest, matchLineage, matchRequest, needsArgs } from './match.js'
import { type RefusedRequest, recordsArgsOf, shownInLedger } from './recording.js'
import type { RefusalLog } from './refusal-log.js'
import type { Services } from './services.js'
import type { Settler } from './settle.js'

const NOT_SENT: Outcome = { sent: 'no' }
const SLOT_POLL_MS = 100
const CUT_GRACE_MS = 2000

/** A request on its way to a draw. */
interface GateRequest {
  readonly caller: Caller
  readonly operation: Operation
  readonly forwarder: Forwarder
  readonly active: ActiveRequest
}

/** The life of a request, whichever door it came through: identify, match, attest, prepare, draw, forward, settle. */
export class Gate {
  observer: GateObserver | undefined
  private readonly slots = new Waiters()

  constructor(
    private readonly services: Services,
    private readonly authenticator: Authenticator,
    private readonly queries: GrantQueries,
    private readonly approvals: Approvals,
    private readonly activeRequests: ActiveRequests,
    private readonly refusals: RefusalLog,
    private readonly settler: Settler,
  ) {}

  /** A token for one audience, such as a site, is good only where that audience is given. */
  identify(token: string | undefined, audience?: string): Caller | Refusal | Promise<Caller | Refusal> {
    return this.authenticator.identify(token, audience)
  }

  /** If this gives a refusal, the door tells the client. Otherwise the passage has, or the client is gone. */
  async pass(caller: Caller, operation: Operation, forwarder: Forwarder): Promise<Refusal | Outcome> {
    const overloaded = this.observer?.overloaded()
    if (overloaded !== undefined) return this.refuse(caller, operation, overloaded)
    const active = this.activeRequests.enter(caller.grant, forwarder, operation.observed)
    let drawn: Draw | undefined
    let outcome: Outcome = NOT_SENT
    try {
      const admitted = await this.admit({ caller, operation, forwarder, active })
      if (admitted instanceof Refusal) return await this.refuse(caller, operation, admitted)
      drawn = admitted
      if (drawn !== undefined) this.observer?.drawn(drawn.entry)
      if (drawn !== undefined && active.paused !== undefined) await active.paused
      if (drawn === undefined || forwarder.clientGone) return outcome
      if (active.abortedBy !== undefined) return active.abortedBy
      outcome = { sent: 'maybe' }
      outcome = await forwarder.forward(drawn)
      return outcome
    } catch (error) {
      if (error instanceof StoreUnavailable && drawn === undefined) return unavailable(error)
      throw error
    } finally {
      // The one exit: every path settles here, once.
      if (drawn?.pendingTopUp !== undefined) await drawn.pendingTopUp
      const settled = drawn && this.settler.settle(drawn, outcome)
      if (drawn !== undefined && settled !== undefined) this.observer?.settled(drawn.entry, settled)
      this.slots.wakeFirst(caller.grant.root)
      this.activeRequests.leave(active)
    }
  }

  /** Everything up to and including the draw. Undefined if the client left before it. */
  private async admit(request: GateRequest): Promise<Draw | Refusal | undefined> {
    const { active, forwarder } = request
    const matching = this.match(request)
    const matched = matching instanceof Promise ? await matching : matching
    if (matched === undefined || matched instanceof Refusal) return matched

    // The rehearsal in `prepare` only spares a hopeless request the door's waits. With none, the draw says the same.
    let prepared = forwarder.prepareAtOnce?.() ?? false
    let waitingSince: number | undefined
    while (!forwarder.clientGone) {
      let obstacle: AttestationNeeded | Refusal | undefined = active.abortedBy
      if (obstacle === undefined && forwarder.prepare !== undefined && !prepared) {
        obstacle = await this.prepare(request, matched)
        if (forwarder.clientGone) return undefined
      }
      if (obstacle === undefined) {
        const drawn = await this.draw(request, matched)
        if (drawn instanceof Draw) return this.settler.running.add(drawn)
        obstacle = drawn
        prepared = forwarder.release === undefined
        if (forwarder.prepare !== undefined) forwarder.release?.()
      }

      waitingSince ??= performance.now()
      const waitedMs = performance.now() - waitingSince
      if (obstacle instanceof AttestationNeeded) {
        const refusal = await active.until(this.attest(request, matched, obstacle, waitedMs))
        if (refusal !== undefined && !forwarder.clientGone) return refusal
      } else if (obstacle.code === 'too_many_in_flight' && waitedMs < (forwarder.slotWaitMs ?? 0)) {
        await this.slots.sleep(matched.grant.root, SLOT_POLL_MS)
      } else {
        return obstacle
      }
    }
    return undefined
  }

  /** Finds the allowance at the grant and at every ancestor. It answers at once unless the body must be read. */
  private match(request: GateRequest): MatchedRequest | Refusal | Promise<MatchedRequest | Refusal | undefined> {
    const { caller, operation } = request
    const allowances = matchLineage(caller, operation)
    if (allowances instanceof Refusal) return allowances
    if (allowances !== 'unread' && (operation.args !== undefined || !needsArgs(allowances))) {
      return matchRequest(caller.grant, operation, allowances, this.services.config.value)
    }
    if (operation.args !== undefined) throw new Error('a rule lacks arguments that have been read')
    return this.readAndMatch(request, allowances)
  }

  /** The body is not asked for if the request would be refused whatever it held. */
  private async readAndMatch(
    request: GateRequest,
    allowances: Allowance[] | 'unread',
  ): Promise<MatchedRequest | Refusal | undefined> {
    const { caller, operation, active, forwarder } = request
    const hopeless = await this.queries.refusalBeforeBody(caller.grant, operation, allowances)
    const args =
      hopeless ?? (forwarder.readArgs === undefined ? new JsonObject() : await active.until(forwarder.readArgs()))
    if (args instanceof Refusal) return forwarder.clientGone ? undefined : args
    operation.args = args
    return this.match(request)
  }

  /** Asks the engines, or else asks people and holds the call. Undefined means: judge it again. */
  private async attest(
    { active, forwarder }: GateRequest,
    matched: MatchedRequest,
    due: AttestationNeeded,
    waitedMs: number,
  ): Promise<Refusal | undefined> {
    const { config } = this.services
    if (due.verdict.queries.length > 0) {
      matched.answers = await askEngines(due.verdict.queries, matched.answers, this.services)
      return undefined
    }
    const gone = (): boolean => forwarder.clientGone || active.abortedBy !== undefined
    return this.approvals.holdCall(matched, due, config.value.approval_wait - waitedMs, gone)
  }

  /** The door's own checks and waits. It prepares only what could be drawn as things stand. */
  private async prepare(
    { active, forwarder }: GateRequest,
    matched: MatchedRequest,
  ): Promise<AttestationNeeded | Refusal | undefined> {
    const verdict = await this.services.store.view(matched.keys, (rows) => checkDraw(rows, matched))
    if (verdict instanceof Refusal || verdict instanceof AttestationNeeded) return verdict
    return forwarder.prepare && active.until(forwarder.prepare())
  }

  /** One transaction: status, meters, approval consumed, ledger entry. It resolves when all that is on disk. */
  private draw({ active }: GateRequest, matched: MatchedRequest): Promise<Draw | AttestationNeeded | Refusal> {
    const { store } = this.services
    const shown = shownInLedger(this.services.redactor, matched.operation, recordsArgsOf(matched.allowances))
    return store.transact(matched.keys, (tx) => {
      const verdict = checkDraw(tx, matched)
      if (verdict instanceof Refusal || verdict instanceof AttestationNeeded) return verdict
      return new Draw(this.services, matched, active, draw(tx, matched, verdict, shown))
    })
  }

  /** Records a refusal and gives what to tell the caller. Doors call it for what they refuse before `pass`. */
  async refuse(caller: Caller | undefined, attempted: RefusedRequest, refusal: Refusal): Promise<Refusal> {
    const grant = caller?.grant
    const unexplained = (error: unknown): undefined => logFault(this.services.log, error, 'a refusal lacks its budget')
    const told = (grant && (await this.queries.withBudget(grant, refusal).catch(unexplained))) ?? refusal
    await this.refusals.record(grant, attempted, told)
    if (grant !== undefined && (told.code === 'exhausted' || told.code === 'pool_exhausted')) {
      this.services.notifier.send(exhaustionNotification(grant, told))
    }
    return told
  }

  /** Lets requests finish until the deadline, cuts the rest, and leaves every draw settled. */
  async close(drainMs: number): Promise<void> {
    this.approvals.release()
    await this.activeRequests.drain(drainMs)
    this.activeRequests.abortAll(new Refusal('overloaded', 'The gateway is shutting down.'))
    await this.activeRequests.drain(CUT_GRACE_MS)
    for (const unfinished of this.settler.running.all()) this.settler.settle(unfinished, { sent: 'maybe' })
    this.activeRequests.close()
    await this.refusals.close()
  }
}
