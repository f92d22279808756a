// The life of a request, whichever door it came through. `Gate.pass` is the outline, and the methods below it follow
// this order.
//
//   identify  The door turns a token into a caller. It then describes the request as an operation, and calls `pass`.
//   match     Find the allowance at the grant and at every ancestor. Read the body only if a rule needs it.
//   prepare   The door does its own checks and waits, such as the address, robots.txt and the host's pace.
//   draw      One transaction checks status, meters and attestation, charges the meters and writes the ledger entry.
//   wait      If the draw lacks an attestation, a slot or room for its reservation, release what was prepared, wait,
//             and go back to prepare.
//   forward   The door sends the request and answers the client.
//   settle    Free the slot, return what was not used, and record the outcome.
//
// An attestation is the consent of a rule, a policy engine or a person. A slot is one unit of an `in_flight` limit.
// Any step before forward can refuse. Every path, even that of a client that hangs up, leaves through one exit.
import { Waiters } from '../async/waiters.js'
import type { Operation } from '../grants/operation.js'
import { Refusal } from '../grants/refusal.js'
import { exhaustionNotification } from '../notify/notifications.js'
import { logFault } from '../store/faults.js'
import { StoreUnavailable, unavailable } from '../store/store.js'
import type { ActiveRequest, ActiveRequests } from './active-requests.js'
import type { Approvals } from './approvals/approvals.js'
import { askEngines } from './approvals/policy-engine.js'
import type { Authenticator, Caller } from './authenticate.js'
import { AttestationNeeded, checkDraw, isObstacle, type Obstacle } from './check.js'
import { Draw, type Outcome } from './draw.js'
import { writeDraw } from './draw-step.js'
import type { Forwarder, GateObserver, Precheck, PreparedRequest } from './forwarder.js'
import type { GrantQueries } from './lifecycle/queries.js'
import { ArgsNeeded, type MatchedRequest, matchOperation } from './match.js'
import { type RefusedRequest, recordsArgsOf, shownInLedger } from './recording.js'
import type { RefusalLog } from './refusal-log.js'
import { lacksRoom, ReservationQueues, ReservationWait } from './reservation-wait.js'
import type { Services } from './services.js'
import type { Settler } from './settle.js'

const NOT_SENT: Outcome = { sent: 'no' }
const MAYBE_SENT: Outcome = { sent: 'maybe' }
/** How often a request that waits for a slot looks again, since a settle on another node wakes nobody. A round guess. */
const SLOT_POLL_MS = 100
/** How long aborted requests get to settle themselves at shutdown. A round guess. */
const ABORT_GRACE_MS = 2000

/** A request on its way to a draw. */
interface GateRequest {
  readonly caller: Caller
  readonly operation: Operation
  readonly forwarder: Forwarder
  readonly active: ActiveRequest
  /** The rate, the `in_flight` limit or the held budget that the request last waited for. */
  waitedFor?: Refusal
  /** Set once the request's reservation has been found not to fit. */
  reservationWait?: ReservationWait
}

/** How a request's way to the draw ends. */
type AdmitResult =
  | { kind: 'drawn'; draw: Draw; prepared: PreparedRequest }
  | { kind: 'refused'; refusal: Refusal }
  | { kind: 'client_gone' }

/** How one attempt at the draw ends: for good, or with something to wait for. */
type DrawAttempt =
  AdmitResult | { kind: 'needs_attestation'; needed: AttestationNeeded } | { kind: 'over_limit'; refusal: Refusal }

/** The one path that every metered request takes, from its token to its settle. */
export class Gate {
  observer: GateObserver | undefined
  /** The requests that wait for an `in_flight` slot, by their root grant. */
  private readonly slotWaiters = new Waiters()
  private readonly reservationQueues = new ReservationQueues()

  constructor(
    private readonly services: Services,
    private readonly authenticator: Authenticator,
    private readonly queries: GrantQueries,
    private readonly approvals: Approvals,
    private readonly activeRequests: ActiveRequests,
    private readonly refusals: RefusalLog,
    private readonly settler: Settler,
  ) {}

  /** Finds whose token this is. A token for one audience, such as a site, is good only where that audience is given. */
  identify(token: string | undefined, audience?: string): Promise<Caller | Refusal> {
    return this.authenticator.identify(token, audience)
  }

  /**
   * Takes a request through the gate. If the result is a refusal, the door must tell the client. Otherwise the client
   * has been answered, or is gone.
   */
  async pass(caller: Caller, operation: Operation, forwarder: Forwarder): Promise<Refusal | Outcome> {
    const overloaded = this.observer?.overloaded()
    if (overloaded !== undefined) return this.refuse(caller, operation, overloaded)
    const { cancellation } = forwarder
    const active = this.activeRequests.enter(caller.grant, cancellation, operation.observed)
    const request: GateRequest = { caller, operation, forwarder, active }
    let drawn: Draw | undefined
    let outcome = NOT_SENT
    try {
      // Match, prepare, draw and wait.
      const admitted = await this.admit(request)
      request.reservationWait?.leave()
      if (admitted.kind === 'client_gone') return this.noteClientGone(request)
      if (admitted.kind === 'refused') return await this.refuse(caller, operation, admitted.refusal)
      drawn = admitted.draw
      this.observer?.drawn(drawn.entry, caller.grant.profile)

      // Forward, unless the request was cancelled during its draw or while the store was silent.
      if (active.paused !== undefined) await active.paused
      if (cancellation.cancelled) {
        admitted.prepared.release()
        return cancellation.reason ?? NOT_SENT
      }
      active.forwarding = admitted.prepared
      // If `forward` throws, nobody knows whether the request left.
      outcome = MAYBE_SENT
      outcome = await admitted.prepared.forward(drawn)
      return outcome
    } catch (error) {
      if (error instanceof StoreUnavailable && drawn === undefined) return unavailable(error)
      throw error
    } finally {
      // Settle. This is the one exit.
      request.reservationWait?.leave()
      if (drawn?.pendingTopUp !== undefined) await drawn.pendingTopUp
      if (drawn !== undefined) this.settle(drawn, outcome)
      this.slotWaiters.wakeFirst(caller.grant.root)
      this.activeRequests.leave(active)
    }
  }

  /** Matches the request, and then tries to draw it until it is drawn or refused, or its client is gone. */
  private async admit(request: GateRequest): Promise<AdmitResult> {
    const { caller, operation, forwarder } = request
    let found = matchOperation(caller, operation, this.services.config.value)
    if (found instanceof ArgsNeeded) {
      const refusal = await this.readArgs(request, found)
      if (forwarder.cancellation.cancelled) return cancelled(forwarder)
      found = refusal ?? matchOperation(caller, operation, this.services.config.value)
    }
    if (found instanceof ArgsNeeded) throw new Error('a rule lacks arguments that have been read')
    if (found instanceof Refusal) return refused(found)

    let matched: MatchedRequest = found
    let attempt = await this.prepareAndDraw(request, matched)
    const waitingSince = performance.now()
    for (;;) {
      switch (attempt.kind) {
        case 'drawn':
        case 'client_gone':
          return attempt
        case 'refused': {
          const next = await this.makeRoom(request, matched, attempt.refusal)
          if (next instanceof Refusal) return refused(next)
          matched = next
          break
        }
        case 'needs_attestation': {
          request.reservationWait?.leave()
          const refusal = await this.attest(forwarder, matched, attempt.needed, performance.now() - waitingSince)
          if (refusal !== undefined && !forwarder.cancellation.cancelled) return refused(refusal)
          break
        }
        case 'over_limit': {
          const mayRetry = await this.waitForLimit(request, attempt.refusal, performance.now() - waitingSince)
          if (!mayRetry) return refused(attempt.refusal)
          break
        }
      }
      attempt = await this.retryDraw(request, matched)
    }
  }

  /** Waits for other calls' reservations, or has the door shrink this one. Any other refusal is given back as it is. */
  private async makeRoom(
    request: GateRequest,
    matched: MatchedRequest,
    refusal: Refusal,
  ): Promise<MatchedRequest | Refusal> {
    const { adjustable, cancellation } = request.forwarder
    if (adjustable === undefined || !lacksRoom(refusal, matched.operation.reservation)) return refusal
    if (refusal.code === 'budget_held') request.waitedFor = refusal
    request.reservationWait ??= new ReservationWait(this.services, this.reservationQueues, adjustable)
    return (await cancellation.until(request.reservationWait.makeRoom(matched, refusal))) ?? matched
  }

  /** Waits for a slot or for a rate, if the door lets its requests do so. Returns whether to try again. */
  private async waitForLimit(request: GateRequest, refusal: Refusal, waitedMs: number): Promise<boolean> {
    const { caller, forwarder } = request
    request.waitedFor = refusal
    if (forwarder.waitForLimit !== undefined) {
      return (await forwarder.cancellation.until(forwarder.waitForLimit(refusal))) ?? true
    }
    if (refusal.code !== 'too_many_in_flight' || waitedMs >= (forwarder.slotWaitMs ?? 0)) return false
    await this.slotWaiters.sleep(caller.grant.root, SLOT_POLL_MS)
    return true
  }

  /** Records a client that left while we kept it waiting. It saw only a timeout, so nothing else tells its operator. */
  private noteClientGone({ caller, operation, forwarder, waitedFor }: GateRequest): Outcome {
    const gaveUp = forwarder.gaveUp?.() ?? (waitedFor && gaveUpOn(waitedFor))
    if (gaveUp !== undefined) void this.refusals.record(caller.grant, operation, gaveUp)
    return NOT_SENT
  }

  /** Puts the body's arguments into the operation. A request that would be refused whatever they were is not read. */
  private async readArgs(request: GateRequest, { allowances }: ArgsNeeded): Promise<Refusal | undefined> {
    const { caller, operation, forwarder } = request
    const refusal = await this.queries.refusalBeforeBody(caller.grant, operation, allowances)
    const args = refusal ?? (await forwarder.cancellation.until(forwarder.readArgs()))
    if (args instanceof Refusal) return args
    operation.args = args
    return undefined
  }

  /** Has the door prepare the request, and draws it. Unless it is drawn, whatever the door took is released. */
  private async prepareAndDraw(
    { forwarder, active }: GateRequest,
    matched: MatchedRequest,
    precheck = this.precheckOf(matched),
  ): Promise<DrawAttempt> {
    const { cancellation } = forwarder
    if (cancellation.cancelled) return cancelled(forwarder)
    const preparing = forwarder.prepare(precheck)
    const prepared = await cancellation.until(preparing)
    if (prepared === undefined || cancellation.cancelled) {
      releaseUnused(preparing)
      return cancelled(forwarder)
    }
    // The state of the grant comes before the door's own refusal: a spent grant is told that it is spent.
    if (isObstacle(prepared)) return blockedBy((await precheck()) ?? prepared)

    let drawn: Draw | Obstacle | undefined
    try {
      drawn = await this.draw(active, matched)
      return drawn instanceof Draw
        ? { kind: 'drawn', draw: this.settler.running.add(drawn), prepared }
        : blockedBy(drawn)
    } finally {
      if (!(drawn instanceof Draw)) prepared.release()
    }
  }

  /** Makes the precheck of one attempt. It reads the store when it is first called, and the draw checks all again. */
  private precheckOf(matched: MatchedRequest): Precheck {
    let obstacle: Promise<Obstacle | undefined> | undefined
    return () => {
      obstacle ??= this.findObstacle(matched)
      return obstacle
    }
  }

  private async findObstacle(matched: MatchedRequest): Promise<Obstacle | undefined> {
    const plan = await this.services.store.view(matched.keys, (rows) => checkDraw(rows, matched))
    return isObstacle(plan) ? plan : undefined
  }

  /** Checks and charges in one transaction, which resolves once the charge and its ledger entry are on disk. */
  private draw(active: ActiveRequest, matched: MatchedRequest): Promise<Draw | Obstacle> {
    const { store, redactor } = this.services
    const shown = shownInLedger(redactor, matched.operation, recordsArgsOf(matched.allowances))
    return store.transact(matched.keys, (tx) => {
      const plan = checkDraw(tx, matched)
      return isObstacle(plan) ? plan : new Draw(this.services, matched, active, writeDraw(tx, matched, plan, shown))
    })
  }

  /**
   * Asks the policy engines that have not answered yet, or else asks people and holds the request for their answer.
   * The next attempt reads the answers. This refuses only if an approval cannot be asked for, or is still pending.
   */
  private async attest(
    { cancellation }: Forwarder,
    matched: MatchedRequest,
    needed: AttestationNeeded,
    waitedMs: number,
  ): Promise<Refusal | undefined> {
    const { queries } = needed.verdict
    if (queries.length > 0) {
      const answers = await cancellation.until(askEngines(queries, matched.answers, this.services))
      matched.answers = answers ?? matched.answers
      return undefined
    }
    const timeoutMs = this.services.config.value.approval_wait - waitedMs
    return cancellation.until(this.approvals.holdCall(matched, needed, timeoutMs, cancellation))
  }

  /** A request that has been blocked once is likely to be blocked again, so it is checked before it is prepared. */
  private async retryDraw(request: GateRequest, matched: MatchedRequest): Promise<DrawAttempt> {
    const { forwarder } = request
    if (forwarder.cancellation.cancelled) return cancelled(forwarder)
    const precheck = this.precheckOf(matched)
    const obstacle = await precheck()
    return obstacle === undefined ? this.prepareAndDraw(request, matched, precheck) : blockedBy(obstacle)
  }

  /**
   * Settles a draw before its `forward` has resolved, so that a door can do so before its client sees the end of the
   * reply. When this resolves, a draw on any node finds what the settle gave back. No more bytes may be counted.
   */
  async settleEarly(drawn: Draw, outcome: Outcome): Promise<void> {
    if (drawn.pendingTopUp !== undefined) await drawn.pendingTopUp
    // SQLite's one process sees a step at once. If that commit is then lost, the reservation stays spent.
    const isShared = this.services.config.value.store !== undefined
    this.settle(drawn, outcome, isShared)
    if (isShared) await drawn.settleCommit
  }

  private settle(drawn: Draw, outcome: Outcome, isAwaited?: boolean): void {
    const entry = this.settler.settle(drawn, outcome, isAwaited)
    if (entry === undefined) return
    this.observer?.settled(drawn.entry, entry, drawn.matched.grant.profile)
    if (drawn.entry.reserved !== undefined) this.reservationQueues.wakeAfter(drawn.matched)
  }

  /** Records a refusal, and returns it with the grant's budget added. Doors call it for what they refuse before `pass`. */
  async refuse(caller: Caller | undefined, attempted: RefusedRequest, refusal: Refusal): Promise<Refusal> {
    const grant = caller?.grant
    const logFailure = (error: unknown): undefined => logFault(this.services.log, error, 'a refusal lacks its budget')
    const explained = (grant && (await this.queries.withBudget(grant, refusal).catch(logFailure))) ?? refusal
    await this.refusals.record(grant, attempted, explained)
    if (grant !== undefined && (explained.code === 'exhausted' || explained.code === 'pool_exhausted')) {
      this.services.notifier.send(exhaustionNotification(grant, explained))
    }
    return explained
  }

  /** Lets requests finish for `drainMs`, aborts the rest, and leaves every draw settled. */
  async close(drainMs: number): Promise<void> {
    this.approvals.release()
    await this.activeRequests.drain(drainMs)
    this.activeRequests.abortAll(new Refusal('overloaded', 'The gateway is shutting down.'))
    await this.activeRequests.drain(ABORT_GRACE_MS)
    for (const unfinished of this.settler.running.all()) this.settler.settle(unfinished, MAYBE_SENT)
    this.activeRequests.close()
    await this.refusals.close()
  }
}

function refused(refusal: Refusal): AdmitResult {
  return { kind: 'refused', refusal }
}

/** A cancellation has a reason if the gate aborted the request, and none if the client left. */
function cancelled({ cancellation }: Forwarder): AdmitResult {
  return cancellation.reason === undefined ? { kind: 'client_gone' } : refused(cancellation.reason)
}

function blockedBy(obstacle: Obstacle): DrawAttempt {
  if (obstacle instanceof AttestationNeeded) return { kind: 'needs_attestation', needed: obstacle }
  const clearsByItself = obstacle.code === 'too_many_in_flight' || obstacle.code === 'rate_limited'
  return clearsByItself ? { kind: 'over_limit', refusal: obstacle } : refused(obstacle)
}

function gaveUpOn({ details: { meter, allowance } }: Refusal): Refusal {
  const detail = `The client gave up while it waited for \`${meter}\`. Raise that limit, or the client's timeout.`
  return new Refusal('gave_up', detail, { meter, allowance })
}

/** Releases what a door prepares for a request that was cancelled meanwhile. A failure to prepare no longer matters. */
function releaseUnused(preparing: Promise<PreparedRequest | Obstacle>): void {
  preparing.then(
    (prepared) => isObstacle(prepared) || prepared.release(),
    () => undefined,
  )
}
