// What the gate tells people through the webhook.
import { type Approval, describeNeed } from '../grants/approval.js'
import type { Refusal } from '../grants/refusal.js'
import { keptTarget, namesSecret, REDACTED } from '../ledger/redactor.js'
import type { Lineage } from './callers.js'
import type { Notice } from './notify.js'

export function approvalNotice(approval: Approval): Notice {
  const { id, kind, grant, agent, task, allowance, operation, args, cost = {}, reason } = approval
  const target = approval.target && keptTarget(approval.target)
  const spend = Object.entries(cost).filter(([, amount]) => typeof amount === 'string')
  const renewals = approval.renews?.map(({ action }) => action).join(', ')
  return {
    type: 'approval.pending',
    headline: `A ${kind} needs approval by ${approval.needs.map(describeNeed).join(' and ')}.`,
    facts: {
      Agent: agent,
      Task: task,
      Allowance: allowance,
      Action: operation === undefined ? renewals : `${operation} ${target}`,
      Arguments: JSON.stringify(args, (key, value) => (namesSecret(key) ? REDACTED : value)),
      Cost: spend.map(([unit, amount]) => `${amount} ${unit}`).join(', ') || undefined,
      Reason: reason,
      Note: approval.notes.join(' ') || undefined,
      Approve: `metegate approvals approve ${id}`,
    },
    link: `/console/approvals/${id}`,
    data: { approval: id, kind, grant, agent, task, allowance, operation, target, cost },
  }
}

/** For a refusal that is `exhausted` or `pool_exhausted`. */
export function exhaustionNotice(
  { id, agent, task, profile }: Lineage,
  { code, detail, particulars }: Refusal,
): Notice {
  const { meter, grant = id } = particulars
  return {
    type: 'budget.exhausted',
    headline: code === 'exhausted' ? 'An agent has run out of budget.' : `The pool of profile ${profile} is spent.`,
    facts: { Agent: agent, Task: task, Grant: id, Meter: meter },
    link: `/console/grants/${id}`,
    data: { grant: id, agent, task, profile, code, meter, detail },
    once: `${code === 'exhausted' ? grant : profile} ${meter}`,
  }
}
