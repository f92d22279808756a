// Builds the replies that both APIs give. A refusal that is passed in is passed on, so a handler can chain its steps.
import type { z } from 'zod'
import { type RenewalOptions, requestRenewal } from '../gate/approvals/renewals.js'
import { unknownToken } from '../gate/authenticate.js'
import type { IssuedGrant } from '../gate/lifecycle/issue.js'
import type { Lineage } from '../gate/lineage.js'
import type { ServicesWith } from '../gate/open.js'
import {
  type Approval,
  approvalStatus,
  countsTowards,
  describeNeed,
  quorumOf,
  type Renewal,
  type Voter,
} from '../grants/attestation/approval.js'
import type { Budget } from '../grants/budget.js'
import { isoDateOf } from '../grants/dates.js'
import { Refusal } from '../grants/refusal.js'
import type { approvalSchema } from './schemas.js'

type ViewServices = ServicesWith<'authenticator' | 'queries'>

export type ApprovalView = z.input<typeof approvalSchema>

export async function lineageOf(services: ServicesWith<'authenticator'>, id: string): Promise<Lineage | Refusal> {
  return (await services.authenticator.lineage(id)) ?? new Refusal('not_found', `There is no grant ${id}.`)
}

export async function budgetView(services: ViewServices, grant: Lineage | string): Promise<Budget | Refusal> {
  const lineage = typeof grant === 'string' ? await lineageOf(services, grant) : grant
  return lineage instanceof Refusal ? lineage : ((await services.queries.budget(lineage)) ?? unknownToken())
}

export async function issuedView(
  services: ViewServices,
  issued: IssuedGrant | Refusal,
): Promise<(Budget & IssuedGrant) | Refusal> {
  if (issued instanceof Refusal) return issued
  const budget = await budgetView(services, issued.id)
  return budget instanceof Refusal ? budget : { token: issued.token, ...budget }
}

/** Asks for a renewal, and describes it with the budget that results. */
export async function renewAndView(
  services: ServicesWith<'approvals' | 'authenticator' | 'queries'>,
  grant: Lineage,
  request: RenewalOptions,
): Promise<(Budget & { renewed: Renewal[] }) | Refusal> {
  const renewed = await requestRenewal(services, grant, request)
  if (renewed instanceof Refusal) return renewed
  const budget = await budgetView(services, grant)
  return budget instanceof Refusal ? budget : { renewed, ...budget }
}

/**
 * Describes an approval, with the budget that its grant has now. With a `reader`, says whether their vote would count.
 */
export async function approvalView(
  services: ViewServices,
  approval: Approval | Refusal,
  reader?: Voter,
): Promise<ApprovalView | Refusal> {
  if (approval instanceof Refusal) return approval
  const { tree: _tree, used: _used, annulled: _annulled, record_args: _recordArgs, ...publicFields } = approval
  const { meters: _meters, granted_before, replaced, votes, needs, earlier, ...unchanged } = publicFields
  const lineage = approval.grant === undefined ? undefined : await services.authenticator.lineage(approval.grant)
  const names = approval.allowance === undefined ? [] : [approval.allowance]
  const budget = lineage && (await services.queries.budget(lineage, names))
  const iso = (time: number): string => isoDateOf(time, services.store.corrections)
  const repeated = replaced?.find(({ asked_at, used }) => used && asked_at === granted_before)
  const repeats = granted_before === undefined ? undefined : { approval: repeated?.id, asked_at: iso(granted_before) }
  const repeatNote = repeats && `An identical request, made at ${repeats.asked_at}, was approved and went through.`
  return {
    ...unchanged,
    notes: repeatNote ? [...approval.notes, repeatNote] : approval.notes,
    status: approvalStatus(approval, services.store.now()),
    asked_at: iso(approval.asked_at),
    expires_at: iso(approval.expires_at),
    earlier: earlier && { ...earlier, time: iso(earlier.time) },
    repeats,
    needs: needs.map((need) => ({
      who: describeNeed(need),
      quorum: quorumOf(need),
      votes: votes.filter((vote) => countsTowards(vote, need)).length,
    })),
    yours: reader && needs.some((need) => countsTowards(reader, need)),
    approved_by: votes.map(({ name }) => name),
    remaining: budget?.allowances[approval.allowance ?? '']?.remaining,
    budget,
  }
}

export async function approvalViews(
  services: ServicesWith<'approvals' | 'authenticator' | 'queries'>,
  listed: Pick<Approval, 'id'>[],
  reader?: Voter,
): Promise<ApprovalView[]> {
  const found = await Promise.all(listed.map(({ id }) => services.approvals.find(id)))
  const approvals = found.filter((approval) => approval !== undefined)
  const views = await Promise.all(approvals.map((approval) => approvalView(services, approval, reader)))
  return views.flatMap((view) => (view instanceof Refusal ? [] : view))
}
