import { type Approval, approvalStatus, describeNeed, type Petition } from '../grants/approval.js'
import { Refusal } from '../grants/refusal.js'
import { namesSecret, REDACTED } from '../ledger/redactor.js'
import { APPROVALS, GRANTS } from '../store/kinds.js'
import type { Due } from './assess.js'
import type { Core } from './core.js'
import { ask, bindingIn, type Decision, decide, petitionKeys } from './petitions.js'
import type { Ticket } from './ticket.js'
import { Waiters } from './waiters.js'

const LOOK_EVERY_MS = 500
const MAX_HELD = 10_000
/** Of the arguments as JSON. Nobody should approve what they cannot be shown whole. */
const MAX_SHOWN_LENGTH = 2 ** 20

/** Asks people, takes their decisions, and holds requests meanwhile. */
export class Approvals {
  private readonly waiters = new Waiters()
  private held = 0
  private releasing = false

  constructor(private readonly core: Core) {
    core.store.watch((key) => this.waiters.wakeAll(key))
  }

  /** Opens an approval, or joins the one for an identical request. */
  async ask(petition: Petition): Promise<Approval | Refusal> {
    const asked = await this.core.store.transact(petitionKeys(petition), (tx) => ask(tx, petition))
    if (asked instanceof Refusal) return asked
    if (asked.fresh) this.tellPeople(asked.approval)
    return asked.approval
  }

  async askForCall(ticket: Ticket, { verdict, renewals, earlier }: Due): Promise<Approval | Refusal> {
    const { grant, operation, cost, binding = '' } = ticket
    const { redactor } = this.core
    const args = operation.args === undefined ? undefined : redactor.shown(operation.args)
    const target = redactor.text(operation.target)
    if (JSON.stringify([args, target]).length > MAX_SHOWN_LENGTH) {
      return new Refusal(
        'too_large',
        'This call needs approval, and its arguments are past the 1 MiB that an approver is shown.',
      )
    }
    const { agent, task, profile, purpose, workload } = grant
    return this.ask({
      ...{ kind: 'call', binding, tree: grant.root, needs: verdict.needs, notes: verdict.notes },
      ...{ grant: grant.id, agent, task, profile, purpose, workload },
      ...{ door: operation.door, allowance: ticket.allowances[0]?.name, class: operation.class },
      ...{ operation: [operation.method, ...(operation.overrides ?? [])].join(' as '), target, args, cost },
      ...{ earlier, renews: renewals },
    })
  }

  async find(id: string): Promise<Approval | undefined> {
    const key = APPROVALS.key(bindingIn(id))
    const approval = await this.core.store.view([key], (rows) => rows.get(key))
    return approval?.id === id ? approval : undefined
  }

  async decide(id: string, decision: Decision): Promise<Approval | Refusal> {
    const approval = await this.find(id)
    if (approval === undefined) return new Refusal('not_found', `There is no approval ${id}.`)
    // A renewal can only be of the asker's own lineage.
    const asker = approval.grant === undefined ? undefined : await this.core.store.peek(GRANTS.key(approval.grant))
    const lineage = asker === undefined ? [] : [asker.id, ...asker.ancestors]
    const keys = [...petitionKeys(approval), ...lineage.map((grant) => GRANTS.key(grant))]
    return this.core.store.transact(keys, (tx) => decide(tx, id, decision))
  }

  /** The approval once it is no longer pending, or as it stands when the time is up or the waiter `gone`. */
  async hold(asked: Approval, timeoutMs: number, gone: () => boolean): Promise<Approval> {
    const deadline = performance.now() + (this.held < MAX_HELD ? timeoutMs : 0)
    this.held++
    try {
      for (;;) {
        // If it was used or has expired, an identical request may have replaced it already.
        const approval = (await this.find(asked.id)) ?? { ...asked, used: true }
        const rest = deadline - performance.now()
        if (approvalStatus(approval, this.core.store.now()) !== 'pending') return approval
        if (rest <= 0 || this.releasing || gone()) return approval
        await this.waiters.sleep(APPROVALS.key(asked.binding), Math.min(rest, LOOK_EVERY_MS))
      }
    } finally {
      this.held--
    }
  }

  /** Stops holding requests. Their approvals are durable, so they can be repeated after a restart. */
  release(): void {
    this.releasing = true
  }

  /** The oldest first. */
  async pending(): Promise<Approval[]> {
    const { store } = this.core
    const found: Approval[] = []
    for await (const [, approval] of store.reader.rows(APPROVALS)) {
      if (approvalStatus(approval, store.now()) === 'pending') found.push(approval)
    }
    return found.sort((a, b) => a.asked_at - b.asked_at)
  }

  tellPeople(approval: Approval): void {
    const { id, kind, grant, agent, task, allowance, operation, target, args, cost = {}, reason } = approval
    const spend = Object.entries(cost).filter(([, amount]) => typeof amount === 'string')
    const what =
      operation === undefined ? approval.renews?.map(({ action }) => action).join(', ') : `${operation} ${target}`
    this.core.notifier.send({
      type: 'approval.pending',
      headline: `A ${kind} needs approval by ${approval.needs.map(describeNeed).join(' and ')}.`,
      facts: {
        Agent: agent,
        Task: task,
        Allowance: allowance,
        Action: what,
        Arguments: JSON.stringify(args, (key, value) => (namesSecret(key) ? REDACTED : value)),
        Cost: spend.map(([unit, amount]) => `${amount} ${unit}`).join(', ') || undefined,
        Reason: reason,
        Note: approval.notes.join(' ') || undefined,
        Approve: `metegate approvals approve ${id}`,
      },
      link: `/console/approvals/${id}`,
      data: { approval: id, kind, grant, agent, task, allowance, operation, target, cost },
    })
  }
}
