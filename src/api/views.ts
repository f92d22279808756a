import type { z } from 'zod'
import { unknownToken } from '../gate/authenticate.js'
import type { Gate } from '../gate/gate.js'
import type { IssuedGrant } from '../gate/lifecycle/issue.js'
import type { Lineage } from '../gate/lineage.js'
import {
  type Approval,
  approvalStatus,
  counts,
  describeNeed,
  quorumOf,
  type Renewal,
  type Voter,
} from '../grants/attestation/approval.js'
import type { Budget } from '../grants/budget.js'
import { isoDateOf } from '../grants/dates.js'
import { Refusal } from '../grants/refusal.js'
import type { approvalSchema } from './schemas.js'

export type ApprovalView = z.input<typeof approvalSchema>

export async function lineageOf(gate: Gate, id: string): Promise<Lineage | Refusal> {
  return (await gate.authenticator.lineage(id)) ?? new Refusal('not_found', `There is no grant ${id}.`)
}

export async function budgetView(gate: Gate, grant: Lineage | string): Promise<Budget | Refusal> {
  const lineage = typeof grant === 'string' ? await lineageOf(gate, grant) : grant
  return lineage instanceof Refusal ? lineage : ((await gate.queries.budget(lineage)) ?? unknownToken())
}

export async function issuedView(gate: Gate, issued: IssuedGrant | Refusal): Promise<(Budget & IssuedGrant) | Refusal> {
  if (issued instanceof Refusal) return issued
  const budget = await budgetView(gate, issued.id)
  return budget instanceof Refusal ? budget : { token: issued.token, ...budget }
}

export async function renewedView(
  gate: Gate,
  grant: Lineage,
  renewed: Renewal[] | Refusal,
): Promise<(Budget & { renewed: Renewal[] }) | Refusal> {
  if (renewed instanceof Refusal) return renewed
  const budget = await budgetView(gate, grant)
  return budget instanceof Refusal ? budget : { renewed, ...budget }
}

/** With the asker's budget as it is now. */
export async function approvalView(
  gate: Gate,
  approval: Approval | Refusal,
  reader?: Voter,
): Promise<ApprovalView | Refusal> {
  if (approval instanceof Refusal) return approval
  const { tree: _tree, used: _used, annulled: _annulled, record_args: _recordArgs, ...told } = approval
  const { granted_before, votes, needs, earlier, ...shown } = told
  const lineage = approval.grant === undefined ? undefined : await gate.authenticator.lineage(approval.grant)
  const names = approval.allowance === undefined ? [] : [approval.allowance]
  const budget = lineage && (await gate.queries.budget(lineage, names))
  const iso = (time: number): string => isoDateOf(time, gate.services.store.corrections)
  const repeat =
    granted_before && `An identical request, made at ${iso(granted_before)}, was approved and went through.`
  return {
    ...shown,
    notes: repeat ? [...approval.notes, repeat] : approval.notes,
    status: approvalStatus(approval, gate.services.store.now()),
    asked_at: iso(approval.asked_at),
    expires_at: iso(approval.expires_at),
    earlier: earlier && { ...earlier, time: iso(earlier.time) },
    needs: needs.map((need) => ({
      who: describeNeed(need),
      quorum: quorumOf(need),
      votes: votes.filter((vote) => counts(vote, need)).length,
    })),
    yours: reader && needs.some((need) => counts(reader, need)),
    approved_by: votes.map(({ name }) => name),
    remaining: budget?.allowances[approval.allowance ?? '']?.remaining,
    budget,
  }
}

export async function approvalViews(gate: Gate, approvals: Approval[], reader?: Voter): Promise<ApprovalView[]> {
  const views = await Promise.all(approvals.map((approval) => approvalView(gate, approval, reader)))
  return views.flatMap((view) => (view instanceof Refusal ? [] : view))
}
