// Builds the notifications that the gate sends through the webhook.

import { type Approval, describeNeed } from '../grants/attestation/approval.js'
import type { Grant } from '../grants/grant.js'
import type { Refusal } from '../grants/refusal.js'
import { isSecretMember, nameOfMember, REDACTED } from '../redaction/named-secrets.js'
import { targetForStorage, textForStorage } from '../redaction/redactor.js'
import { MAX_FACT_LENGTH, type Notification } from './webhook.js'

export function approvalNotification(approval: Approval): Notification {
  const { id, kind, grant, agent, task, allowance, operation, args, cost = {}, reason } = approval
  const target = approval.target && targetForStorage(approval.target)
  // The facts are for approvers. The data is also logged, so it holds no more than the ledger.
  const loggedTarget = approval.target && targetForStorage(approval.target, approval.record_args)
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
      Arguments: JSON.stringify(args, withoutSecrets),
      Cost: spend.map(([unit, amount]) => `${amount} ${unit}`).join(', ') || undefined,
      Reason: reason,
      Note: approval.notes.join(' ') || undefined,
      Approve: `metegate approvals approve ${id}`,
    },
    link: `/console/approvals/${id}`,
    data: { approval: id, kind, grant, agent, task, allowance, operation, target: loggedTarget, cost },
  }
}

/** A replacer for `JSON.stringify`. Only as much of a string as a fact can show is searched for secrets. */
function withoutSecrets(this: Record<string, unknown>, key: string, value: unknown): unknown {
  const name = nameOfMember(key, (sibling) => this[sibling])
  if (isSecretMember(name, value)) return REDACTED
  return typeof value === 'string' ? textForStorage(value, MAX_FACT_LENGTH) : value
}

/** Reports a refusal whose code is `exhausted` or `pool_exhausted`. */
export function exhaustionNotification(
  { id, agent, task, profile }: Pick<Grant, 'id' | 'agent' | 'task' | 'profile'>,
  { code, detail, details }: Refusal,
): Notification {
  const { meter, grant = id } = details
  return {
    type: 'budget.exhausted',
    headline: code === 'exhausted' ? 'An agent has run out of budget.' : `The pool of profile ${profile} is spent.`,
    facts: { Agent: agent, Task: task, Grant: id, Meter: meter },
    link: `/console/grants/${id}`,
    data: { grant: id, agent, task, profile, code, meter, detail },
    dedupeKey: `${code === 'exhausted' ? grant : profile} ${meter}`,
  }
}
