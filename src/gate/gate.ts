import { type Approval, approvalStatus, type Renewal, refusalFor } from '../grants/approval.js'
import { JsonObject } from '../grants/json.js'
import { baseCost } from '../grants/match.js'
import type { Operation } from '../grants/operation.js'
import { Refusal } from '../grants/refusal.js'
import { metersAlong, totalShortage } from '../grants/shortage.js'
import type { Allowance } from '../grants/terms.js'
import { StoreUnavailable } from '../store/store.js'
import { Approvals } from './approvals.js'
import { assess, Due, linksOf } from './assess.js'
import { type Caller, Callers, type Lineage, unavailable } from './callers.js'
import type { Core } from './core.js'
import { Draw } from './draw.js'
import { draw } from './drawing.js'
import { askEngines } from './engine.js'
import { Issuing } from './issuing.js'
import { Outlook } from './outlook.js'
import type { Outcome, Passage } from './passage.js'
import { type Attempted, RefusalLog, shownInLedger } from './refusals.js'
import { type RenewalRequest, requestRenewal } from './renewals.js'
import { Settler } from './settler.js'
import { matchLineage, needsArgs, type Ticket, ticketFor } from './ticket.js'
import { type Flight, Traffic } from './traffic.js'
import { Waiters } from './waiters.js'
import type { Witness } from './witness.js'

const NOT_SENT: Outcome = { sent: 'no' }
const SLOT_POLL_MS = 100
const CUT_GRACE_MS = 2000
const ALLOWANCES_IN_REFUSAL = 20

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
    this.traffic = new Traffic(core.store)
    this.refusals = new RefusalLog(core, (grant, attempted, code) => this.witness?.refused(grant, attempted, code))
    this.settler = new Settler(core.store)
  }

  /** Resolves once whatever an earlier process left unsettled has been settled. */
  static async open(core: Core): Promise<Gate> {
    const gate = new Gate(core)
    await core.store.attend({
      settleOrphans: (draws, chain) => gate.settler.settleOrphans(draws, chain),
      leaseLost: () => gate.traffic.cutAll(unavailable()),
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
    const flight = this.traffic.enter(caller.grant, passage)
    let drawn: Draw | undefined
    let outcome: Outcome = NOT_SENT
    try {
      const admitted = await this.admit(flight, caller, operation, passage)
      if (admitted instanceof Refusal) return await this.refuse(caller, operation, admitted)
      drawn = admitted
      if (drawn !== undefined) this.witness?.drawn(drawn.entry)
      if (drawn === undefined || passage.gone) return outcome
      if (flight.cutBy !== undefined) return flight.cutBy
      outcome = { sent: 'maybe' }
      outcome = await passage.forward(drawn)
      return outcome
    } catch (error) {
      if (error instanceof StoreUnavailable && drawn === undefined) return unavailable()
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

  /** Records a refusal and gives what to tell the caller. Doors call it for what they refuse before `pass`. */
  async refuse(caller: Caller | undefined, attempted: Attempted, refusal: Refusal): Promise<Refusal> {
    const grant = caller?.grant
    const told = grant === undefined ? refusal : await this.explain(grant, refusal).catch(() => refusal)
    await this.refusals.record(grant, attempted, told)
    if (grant !== undefined && (told.code === 'exhausted' || told.code === 'pool_exhausted'))
      this.tellOfExhaustion(grant, told)
    return told
  }

  renew(grant: Lineage, request: RenewalRequest): Promise<Renewal[] | Refusal> {
    return requestRenewal(this.core, this.approvals, grant, request)
  }

  /** The oldest first. Those of grants that have ended are left out: nothing could come of them. */
  async pendingApprovals(): Promise<Approval[]> {
    const pending = await this.approvals.pending()
    const ended = await Promise.all(
      pending.map(async ({ grant }) => {
        const lineage = grant === undefined ? undefined : await this.callers.lineage(grant)
        return lineage && this.outlook.ended(lineage)
      }),
    )
    return pending.filter((_, index) => ended[index] === undefined)
  }

  /** Lets requests finish until the deadline, cuts the rest, and leaves every draw settled. */
  async close(drainMs: number): Promise<void> {
    this.approvals.release()
    await this.traffic.empty(drainMs)
    this.traffic.cutAll(new Refusal('overloaded', 'The gateway is shutting down.'))
    await this.traffic.empty(CUT_GRACE_MS)
    for (const unfinished of [...this.settler.running.values()]) this.settler.settle(unfinished, { sent: 'maybe' })
    this.traffic.close()
    await this.refusals.close()
  }

  /** Everything up to and including the draw. Undefined if the client left before it. */
  private async admit(
    flight: Flight,
    caller: Caller,
    operation: Operation,
    passage: Passage,
  ): Promise<Draw | Refusal | undefined> {
    let allowances = matchLineage(caller, operation)
    if (allowances instanceof Refusal) return allowances
    if (allowances === 'unread' || (operation.args === undefined && needsArgs(allowances))) {
      // The body is not asked for if the request would be refused whatever it held.
      const args = (await this.hopeless(caller.grant, operation, allowances)) ?? (await flight.until(readArgs(passage)))
      if (args instanceof Refusal) return passage.gone ? undefined : args
      operation.args = args
      allowances = matchLineage(caller, operation)
    }
    if (allowances === 'unread') throw new Error('a rule lacks arguments that have been read')
    if (allowances instanceof Refusal) return allowances
    const ticket = ticketFor(caller.grant, operation, allowances, this.core.config.value)
    if (ticket instanceof Refusal) return ticket

    const prepare = passage.prepare?.bind(passage)
    if (prepare === undefined) return this.attested(flight, ticket, passage, () => this.draw(flight, ticket))
    let prepared = false
    return this.attested(flight, ticket, passage, async () => {
      const obstacle = prepared ? undefined : ((await this.rehearse(ticket)) ?? (await flight.until(prepare())))
      if (passage.gone) return undefined
      if (obstacle !== undefined) return obstacle
      const drawn = await this.draw(flight, ticket)
      prepared = passage.stepAside === undefined
      if (!(drawn instanceof Draw)) passage.stepAside?.()
      return drawn
    })
  }

  /** Tries `attempt` until it stands or falls, each time getting what it lacked: an answer, an approval or a slot. */
  private async attested<T>(
    flight: Flight,
    ticket: Ticket,
    passage: Passage,
    attempt: () => Promise<T | Due | Refusal>,
  ): Promise<T | Refusal | undefined> {
    let waitingSince: number | undefined
    while (!passage.gone) {
      const result = flight.cutBy ?? (await attempt())
      const queues = result instanceof Refusal && result.code === 'too_many_in_flight' && passage.queueMs !== undefined
      if (!queues && !(result instanceof Due)) return result
      waitingSince ??= performance.now()
      const waitedMs = performance.now() - waitingSince
      if (result instanceof Due) {
        const refusal = await flight.until(this.attest(flight, ticket, passage, result, waitedMs))
        if (refusal !== undefined && !passage.gone) return refusal
      } else {
        if (waitedMs >= (passage.queueMs ?? 0)) return result
        await this.slots.sleep(ticket.grant.root, SLOT_POLL_MS)
      }
    }
    return undefined
  }

  /** Asks the engines, or else asks people and holds the call. Undefined means: judge it again. */
  private async attest(
    flight: Flight,
    ticket: Ticket,
    passage: Passage,
    due: Due,
    waitedMs: number,
  ): Promise<Refusal | undefined> {
    const { store, config, log } = this.core
    if (due.verdict.questions.length > 0) {
      ticket.answers = await askEngines(due.verdict.questions, ticket.answers, log)
      return undefined
    }
    if (ticket.operation.observed) return new Refusal('approval_required', 'This call would wait for an approval.')
    const asked = await this.approvals.askForCall(ticket, due)
    if (asked instanceof Refusal) return asked
    const gone = (): boolean => passage.gone || flight.cutBy !== undefined
    const approval = await this.approvals.hold(asked, config.value.approval_wait - waitedMs, gone)
    return approvalStatus(approval, store.now()) === 'pending' ? refusalFor(approval) : undefined
  }

  /** Checks without spending, so that a door prepares only what could pass. */
  private async rehearse(ticket: Ticket): Promise<Due | Refusal | undefined> {
    const verdict = await this.core.store.view(ticket.keys, (rows) => assess(rows, ticket))
    return verdict instanceof Refusal || verdict instanceof Due ? verdict : undefined
  }

  /** One transaction: status, meters, approval consumed, ledger entry. It resolves when all that is on disk. */
  private async draw(flight: Flight, ticket: Ticket): Promise<Draw | Due | Refusal> {
    const { store } = this.core
    const shown = shownInLedger(this.core, ticket.operation)
    const result = await store.transact(ticket.keys, (tx) => {
      const verdict = assess(tx, ticket)
      if (verdict instanceof Refusal || verdict instanceof Due) return verdict
      return new Draw(store, ticket, flight, draw(tx, ticket, verdict, shown))
    })
    if (result instanceof Draw) this.settler.running.set(result.id, result)
    return result
  }

  private async hopeless(
    grant: Lineage,
    operation: Operation,
    allowances: Allowance[] | 'unread',
  ): Promise<Refusal | undefined> {
    if (allowances === 'unread') return this.outlook.ended(grant)
    return this.core.store.view(grant.keys, (rows) => {
      const links = linksOf(rows, { grant, operation, allowances })
      return links instanceof Refusal ? links : totalShortage(metersAlong(links), baseCost(operation), rows.now)
    })
  }

  /** Adds the budget. That a grant has ended matters more than whatever else was wrong with its request. */
  private async explain(grant: Lineage, refusal: Refusal): Promise<Refusal> {
    const { terms } = grant.members[0] ?? {}
    const named = refusal.particulars.allowance
    const some = terms?.terms.allowances.slice(0, ALLOWANCES_IN_REFUSAL).map(({ name }) => name)
    const budget = await this.outlook.budget(grant, named !== undefined && terms?.named(named) ? [named] : some)
    const cause = budget?.status === 'active' ? refusal : ((await this.outlook.ended(grant)) ?? refusal)
    return new Refusal(cause.code, cause.detail, cause.particulars, budget)
  }

  private tellOfExhaustion({ id, agent, task, profile }: Lineage, { code, detail, particulars }: Refusal): void {
    const { meter, grant = id } = particulars
    this.core.notifier.send({
      type: 'budget.exhausted',
      headline: code === 'exhausted' ? 'An agent has run out of budget.' : `The pool of profile ${profile} is spent.`,
      facts: { Agent: agent, Task: task, Grant: id, Meter: meter },
      link: `/console/grants/${id}`,
      data: { grant: id, agent, task, profile, code, meter, detail },
      once: `${code === 'exhausted' ? grant : profile} ${meter}`,
    })
  }
}

async function readArgs(passage: Passage): ReturnType<NonNullable<Passage['readArgs']>> {
  return passage.readArgs === undefined ? new JsonObject() : passage.readArgs()
}
