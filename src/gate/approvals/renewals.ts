import type { Cancellation } from '../../async/cancellation.js'
import {
  type ApprovalRequest,
  approvalStatus,
  type Renewal,
  refusalFor,
  type Voter,
} from '../../grants/attestation/approval.js'
import { AttestationResult, type EngineDecision } from '../../grants/attestation/attestation.js'
import { allowanceExpiresAt, allowancesAlong, type LineageAllowance, steppedDownFrom } from '../../grants/grant.js'
import { exceeds } from '../../grants/meters/amount.js'
import { amountLeft } from '../../grants/meters/meter.js'
import { Refusal } from '../../grants/refusal.js'
import { approvalNotification } from '../../notify/notifications.js'
import type { Tx } from '../../store/store.js'
import { APPROVALS } from '../../store/tables.js'
import { AttestationNeeded, evaluateRenewals } from '../check.js'
import { endedIn } from '../lifecycle/queries.js'
import { chargeRecordQuota } from '../lifecycle/record-quota.js'
import { type Lineage, membersOf } from '../lineage.js'
import { approvalKeyOf } from '../match.js'
import type { ServicesWith } from '../open.js'
import { askEngines } from './policy-engine.js'
import { approvalRequestKeys, ask, askedBy, decide, type OpenedApproval, renew } from './steps.js'

/** A request for more time or a fresh quota on one allowance. */
export interface RenewalOptions {
  allowance: string
  reason?: string
  /** The default is more time if that is all that the allowance lacks, and otherwise a fresh quota. */
  action?: Renewal['action']
  /** Who asks, if that is not the holder. Their request counts as their vote. */
  voter?: Voter
  /** How long to hold the request if it needs an approval. The default is `approval_wait`. */
  waitMs?: number
  /** Ends the wait when the client leaves. */
  cancellation?: Cancellation
}

/** What one attempt comes to: renewals that were given, an approval to wait for, engines to ask, or a refusal. */
type RenewalAttempt = Renewal[] | OpenedApproval | AttestationNeeded | Refusal

/** Renews one allowance, asking engines or people if its rule says so. Gives an empty list if nothing was lacking. */
export async function requestRenewal(
  services: ServicesWith<'approvals'>,
  grant: Lineage,
  request: RenewalOptions,
): Promise<Renewal[] | Refusal> {
  const { store, config, approvals } = services
  const reason = request.reason && services.redactor.text(request.reason)
  const keys = [...grant.keys, ...approvalRequestKeys(approvalSlotOf(grant, request.allowance))]
  const attempt = (answers: ReadonlyMap<string, EngineDecision>): Promise<RenewalAttempt> =>
    store.transact(keys, (tx) => tryRenewal(tx, grant, { ...request, reason }, answers))

  let answers: ReadonlyMap<string, EngineDecision> = new Map()
  let result = await attempt(answers)
  while (result instanceof AttestationNeeded) {
    answers = await askEngines(result.verdict.queries, answers, services)
    result = await attempt(answers)
  }
  if (result instanceof Refusal || Array.isArray(result)) return result
  if (result.isNew && !result.approval.used) services.notifier.send(approvalNotification(result.approval))
  const waitMs = request.waitMs ?? config.value.approval_wait
  const approval = await approvals.hold(result.approval, waitMs, request.cancellation)
  const status = approvalStatus(approval, store.now())
  if (status === 'used') return approval.renews ?? []
  if (status !== 'expired') return refusalFor(approval)
  const detail = 'Nothing was renewed: the request ran out, or a later one for this allowance took its place.'
  return new Refusal('conflict', detail, { next: 'renew', allowance: request.allowance })
}

/** Where the approval of a renewal is stored. An allowance has one such request at a time. */
function approvalSlotOf(grant: Lineage, allowance: string): Pick<ApprovalRequest, 'binding' | 'tree'> {
  return { binding: approvalKeyOf('renewal', grant.id, allowance), tree: grant.root }
}

function tryRenewal(
  tx: Tx,
  grant: Lineage,
  { allowance, reason, action, voter }: RenewalOptions,
  answers: ReadonlyMap<string, EngineDecision>,
): RenewalAttempt {
  const ended = endedIn(tx, grant)
  if (ended !== undefined) return ended
  const lineage = allowancesAlong(membersOf(tx, grant) ?? [], allowance)
  if (lineage[0] === undefined || lineage.some((member) => steppedDownFrom(member.grant, member.allowance))) {
    return new Refusal('invalid_request', `This grant has no allowance named ${JSON.stringify(allowance)}.`)
  }

  const verdict = new AttestationResult()
  const renews = evaluateRenewals(verdict, renewalsNeeded(lineage[0], lineage, action, tx.now), { reason, answers })
  if (verdict.queries.length > 0) return new AttestationNeeded(verdict, renews)
  const slot = approvalSlotOf(grant, allowance)
  const earlier = tx.get(APPROVALS.key(slot.binding))
  if (earlier !== undefined && approvalStatus(earlier, tx.now) === 'denied') return refusalFor(earlier)
  if (renews.length === 0) return renews
  if (verdict.needs.length === 0) {
    const refusal = chargeRecordQuota(tx, grant.root, renews.length * (reason?.length ?? 0))
    if (refusal === undefined) renew(tx, renews, undefined, reason)
    return refusal ?? renews
  }

  const { needs, notes } = verdict
  const about = { allowance, class: lineage[0].allowance.class, reason, renews }
  const asked = ask(tx, { kind: 'renewal', ...slot, needs, notes, ...askedBy(grant), ...about })
  if (asked instanceof Refusal || voter === undefined) return asked
  // If this voter's vote does not count, the approval stays open for someone whose vote does.
  const decided = decide(tx, asked.approval.id, { verdict: 'approve', voter, reason })
  return decided instanceof Refusal ? asked : { ...asked, approval: decided }
}

/** Lists what to renew. Time is extended wherever it has run out along the lineage, but only `own` is ever refilled. */
function renewalsNeeded(
  own: LineageAllowance,
  lineage: LineageAllowance[],
  action: Renewal['action'] | undefined,
  now: number,
): [LineageAllowance, Renewal['action']][] {
  // An allowance is extended early only in the second half of its time, or asking in a loop would fill the ledger.
  const extendsEarly = action === 'extend' && now >= own.usage.since + (own.allowance.ttl_ms ?? Infinity) / 2
  const lapsed = lineage.filter((member) => now >= allowanceExpiresAt(member) || (extendsEarly && member === own))
  const { quota } = own.allowance
  const units = Object.keys(quota.totals)
  const isPartlyUsed = units.some((unit) => exceeds(own.usage.used[unit] ?? 0, 0))
  const isUsedUp = units.some((unit) => !exceeds(amountLeft(quota, own.usage, unit) ?? 1, 0))
  const wantsRefill = action === undefined ? lapsed.length === 0 || isUsedUp : action === 'refill'
  const extensions = lapsed.map((member): [LineageAllowance, 'extend'] => [member, 'extend'])
  return wantsRefill && isPartlyUsed ? [...extensions, [own, 'refill']] : extensions
}
