import type { Renewal } from '../grants/approval.js'
import { JsonObject } from '../grants/json.js'
import type { Operation } from '../grants/operation.js'
import { Refusal } from '../grants/refusal.js'
import type { Allowance } from '../grants/terms.js'
import { logFault } from '../store/faults.js'
import { StoreUnavailable } from '../store/store.js'
import { Approvals } from './approvals.js'
import { assess, Due } from './assess.js'
import { type Caller, Callers, cutByOutage, type Lineage, unavailable } from './callers.js'
import type { Core } from './core.js'
import { Draw } from './draw.js'
import { draw } from './drawing.js'
import { askEngines } from './engine.js'
import { Issuing } from './issuing.js'
import { exhaustionNotice } from './notices.js'
import { Outlook } from './outlook.js'
import type { Outcome, Passage } from './passage.js'
import { type Attempted, recordsArgsOf, shownInLedger } from './recording.js'
import { RefusalLog } from './refusals.js'
import { type RenewalRequest, requestRenewal } from './renewals.js'
import { Settler } from './settler.js'
import { matchLineage, needsArgs, type Ticket, ticketFor } from './ticket.js'
import { type Flight, Traffic } from './traffic.js'
import { Waiters } from './waiters.js'
import type { Witness } from './witness.js'

const NOT_SENT: Outcome = { sent: 'no' }
const SLOT_POLL_MS = 100
const CUT_GRACE_MS = 2000

/** A request on its way to a draw. */
interface Request {
  readonly caller: Caller
  readonly operation: Operation
  readonly passage: Passage
  readonly flight: Flight
}

/** The life of a request, whichever door it came through: identify, match, attest, prepare, draw, forward, settle. */
export class Gate {
  readonly callers: Callers
  readonly issuing: Issuing
  readonly approvals: Approvals
  readonly outlook: Outlook
  readonly traffic: Traffic
  readonly refusals: RefusalLog
  witness: Witness | undefined
  private readonly settler: Settler
  private readonly slots = new Waiters()

  private constructor(readonly core: Core) {
    this.callers = new Callers(core.store)
    this.issuing = new Issuing(core)
    this.approvals = new Approvals(core)
    this.outlook = new Outlook(core)
    this.traffic = new Traffic(core.store, core.log)
    this.refusals = new RefusalLog(core, (grant, attempted, code) => this.witness?.refused(grant, attempted, code))
    this.settler = new Settler(core.store, core.log)
  }

  /** Resolves once whatever an earlier process left unsettled has been settled. */
  static async open(core: Core): Promise<Gate> {
    const gate = new Gate(core)
    await core.store.attend({
      settleOrphans: (draws, chain) => gate.settler.settleOrphans(draws, chain),
      pause: () => gate.traffic.pause(),
      resume: () => gate.traffic.resume(),
      cutOff: () => gate.traffic.cutOff(cutByOutage()),
    })
    return gate
  }

  /** A token for one audience, such as a site, is good only where that audience is given. */
  identify(token: string | undefined, audience?: string): Caller | Refusal | Promise<Caller | Refusal> {
    return this.callers.identify(token, audience)
  }

  /** If this gives a refusal, the door tells the client. Otherwise the passage has, or the client is gone. */
  async pass(caller: Caller, operation: Operation, passage: Passage): Promise<Refusal | Outcome> {
    const overloaded = this.witness?.overloaded()
    if (overloaded !== undefined) return this.refuse(caller, operation, overloaded)
    const flight = this.traffic.enter(caller.grant, passage, operation.observed)
    let drawn: Draw | undefined
    let outcome: Outcome = NOT_SENT
    try {
      const admitted = await this.admit({ caller, operation, passage, flight })
      if (admitted instanceof Refusal) return await this.refuse(caller, operation, admitted)
      drawn = admitted
      if (drawn !== undefined) this.witness?.drawn(drawn.entry)
      if (drawn !== undefined && flight.paused !== undefined) await flight.paused
      if (drawn === undefined || passage.gone) return outcome
      if (flight.cutBy !== undefined) return flight.cutBy
      outcome = { sent: 'maybe' }
      outcome = await passage.forward(drawn)
      return outcome
    } catch (error) {
      if (error instanceof StoreUnavailable && drawn === undefined) return unavailable(error)
      throw error
    } finally {
      // The one exit: every path settles here, once.
      if (drawn?.busy !== undefined) await drawn.busy
      const settled = drawn && this.settler.settle(drawn, outcome)
      if (drawn !== undefined && settled !== undefined) this.witness?.settled(drawn.entry, settled)
      this.slots.wakeFirst(caller.grant.root)
      this.traffic.leave(flight)
    }
  }

  /** Everything up to and including the draw. Undefined if the client left before it. */
  private async admit(request: Request): Promise<Draw | Refusal | undefined> {
    const { flight, passage } = request
    const matching = this.match(request)
    const ticket = matching instanceof Promise ? await matching : matching
    if (ticket === undefined || ticket instanceof Refusal) return ticket

    // The rehearsal in `prepare` only spares a hopeless request the door's waits. With none, the draw says the same.
    let prepared = passage.prepareAtOnce?.() ?? false
    let waitingSince: number | undefined
    while (!passage.gone) {
      let obstacle: Due | Refusal | undefined = flight.cutBy
      if (obstacle === undefined && passage.prepare !== undefined && !prepared) {
        obstacle = await this.prepare(request, ticket)
        if (passage.gone) return undefined
      }
      if (obstacle === undefined) {
        const drawn = await this.draw(request, ticket)
        if (drawn instanceof Draw) return this.settler.running.add(drawn)
        obstacle = drawn
        prepared = passage.stepAside === undefined
        if (passage.prepare !== undefined) passage.stepAside?.()
      }

      waitingSince ??= performance.now()
      const waitedMs = performance.now() - waitingSince
      if (obstacle instanceof Due) {
        const refusal = await flight.until(this.attest(request, ticket, obstacle, waitedMs))
        if (refusal !== undefined && !passage.gone) return refusal
      } else if (obstacle.code === 'too_many_in_flight' && waitedMs < (passage.queueMs ?? 0)) {
        await this.slots.sleep(ticket.grant.root, SLOT_POLL_MS)
      } else {
        return obstacle
      }
    }
    return undefined
  }

  /** Finds the allowance at the grant and at every ancestor. It answers at once unless the body must be read. */
  private match(request: Request): Ticket | Refusal | Promise<Ticket | Refusal | undefined> {
    const { caller, operation } = request
    const allowances = matchLineage(caller, operation)
    if (allowances instanceof Refusal) return allowances
    if (allowances !== 'unread' && (operation.args !== undefined || !needsArgs(allowances))) {
      return ticketFor(caller.grant, operation, allowances, this.core.config.value)
    }
    if (operation.args !== undefined) throw new Error('a rule lacks arguments that have been read')
    return this.readAndMatch(request, allowances)
  }

  /** The body is not asked for if the request would be refused whatever it held. */
  private async readAndMatch(
    request: Request,
    allowances: Allowance[] | 'unread',
  ): Promise<Ticket | Refusal | undefined> {
    const { caller, operation, flight, passage } = request
    const hopeless = await this.outlook.hopeless(caller.grant, operation, allowances)
    const args =
      hopeless ?? (passage.readArgs === undefined ? new JsonObject() : await flight.until(passage.readArgs()))
    if (args instanceof Refusal) return passage.gone ? undefined : args
    operation.args = args
    return this.match(request)
  }

  /** Asks the engines, or else asks people and holds the call. Undefined means: judge it again. */
  private async attest(
    { flight, passage }: Request,
    ticket: Ticket,
    due: Due,
    waitedMs: number,
  ): Promise<Refusal | undefined> {
    const { config } = this.core
    if (due.verdict.questions.length > 0) {
      ticket.answers = await askEngines(due.verdict.questions, ticket.answers, this.core)
      return undefined
    }
    const gone = (): boolean => passage.gone || flight.cutBy !== undefined
    return this.approvals.holdCall(ticket, due, config.value.approval_wait - waitedMs, gone)
  }

  /** The door's own checks and waits. It prepares only what could be drawn as things stand. */
  private async prepare({ flight, passage }: Request, ticket: Ticket): Promise<Due | Refusal | undefined> {
    const verdict = await this.core.store.view(ticket.keys, (rows) => assess(rows, ticket))
    if (verdict instanceof Refusal || verdict instanceof Due) return verdict
    return passage.prepare && flight.until(passage.prepare())
  }

  /** One transaction: status, meters, approval consumed, ledger entry. It resolves when all that is on disk. */
  private draw({ flight }: Request, ticket: Ticket): Promise<Draw | Due | Refusal> {
    const { store } = this.core
    const shown = shownInLedger(this.core.redactor, ticket.operation, recordsArgsOf(ticket.allowances))
    return store.transact(ticket.keys, (tx) => {
      const verdict = assess(tx, ticket)
      if (verdict instanceof Refusal || verdict instanceof Due) return verdict
      return new Draw(this.core, ticket, flight, draw(tx, ticket, verdict, shown))
    })
  }

  /** Records a refusal and gives what to tell the caller. Doors call it for what they refuse before `pass`. */
  async refuse(caller: Caller | undefined, attempted: Attempted, refusal: Refusal): Promise<Refusal> {
    const grant = caller?.grant
    const unexplained = (error: unknown): undefined => logFault(this.core.log, error, 'a refusal lacks its budget')
    const told = (grant && (await this.outlook.explain(grant, refusal).catch(unexplained))) ?? refusal
    await this.refusals.record(grant, attempted, told)
    if (grant !== undefined && (told.code === 'exhausted' || told.code === 'pool_exhausted')) {
      this.core.notifier.send(exhaustionNotice(grant, told))
    }
    return told
  }

  renew(grant: Lineage, request: RenewalRequest): Promise<Renewal[] | Refusal> {
    return requestRenewal(this.core, this.approvals, grant, request)
  }

  /** Lets requests finish until the deadline, cuts the rest, and leaves every draw settled. */
  async close(drainMs: number): Promise<void> {
    this.approvals.release()
    await this.traffic.empty(drainMs)
    this.traffic.cutAll(new Refusal('overloaded', 'The gateway is shutting down.'))
    await this.traffic.empty(CUT_GRACE_MS)
    for (const unfinished of this.settler.running.all()) this.settler.settle(unfinished, { sent: 'maybe' })
    this.traffic.close()
    await this.refusals.close()
  }
}
