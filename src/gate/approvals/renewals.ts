import type { Cancellation } from '../../async/cancellation.js'
import {
  type ApprovalRequest,
  approvalStatus,
  type Renewal,
  refusalFor,
  type Voter,
} from '../../grants/attestation/approval.js'
import { AttestationResult, type EngineDecision } from '../../grants/attestation/attestation.js'
import { type LineageAllowance, lapsesAt, linksFrom, steppedDownFrom, whyEnded } from '../../grants/grant.js'
import { exceeds } from '../../grants/meters/amount.js'
import { left } from '../../grants/meters/meter.js'
import { Refusal } from '../../grants/refusal.js'
import { approvalNotification } from '../../notify/notifications.js'
import type { Tx } from '../../store/store.js'
import { APPROVALS } from '../../store/tables.js'
import { unknownToken } from '../authenticate.js'
import { AttestationNeeded, evaluateRenewals } from '../check.js'
import { chargeRecordQuota } from '../lifecycle/record-quota.js'
import { type Lineage, membersOf } from '../lineage.js'
import { approvalKeyOf } from '../match.js'
import type { ServicesWith } from '../open.js'
import { askEngines } from './policy-engine.js'
import { approvalRequestKeys, ask, decide, type OpenedApproval, renew } from './steps.js'

export interface RenewalOptions {
  allowance: string
  reason?: string
  /** If omitted: more time if that is all that the allowance lacks, else a fresh quota. */
  action?: Renewal['action']
  /** Someone other than the holder who asks, and thereby gives their word. */
  voter?: Voter
  /** How long to hold the request if it needs an approval; `approval_wait` if omitted. */
  waitMs?: number
  cancellation?: Cancellation
}

/** More time or a fresh quota for one allowance. Gives what was renewed: nothing, if nothing was lacking. */
export async function requestRenewal(
  services: ServicesWith<'approvals'>,
  grant: Lineage,
  request: RenewalOptions,
): Promise<Renewal[] | Refusal> {
  const { store, config, approvals } = services
  const reason = request.reason && services.redactor.text(request.reason)
  const keys = [...grant.keys, ...approvalRequestKeys(placeOf(grant, request.allowance))]
  const attempt = (
    answers: ReadonlyMap<string, EngineDecision>,
  ): Promise<Renewal[] | OpenedApproval | AttestationNeeded | Refusal> =>
    store.transact(keys, (tx) => step(tx, grant, { ...request, reason }, answers))

  let answers: ReadonlyMap<string, EngineDecision> = new Map()
  let result = await attempt(answers)
  while (result instanceof AttestationNeeded) {
    answers = await askEngines(result.verdict.queries, answers, services)
    result = await attempt(answers)
  }
  if (result instanceof Refusal || Array.isArray(result)) return result
  if (result.fresh && !result.approval.used) services.notifier.send(approvalNotification(result.approval))
  const waitMs = request.waitMs ?? config.value.approval_wait
  const approval = await approvals.hold(result.approval, waitMs, request.cancellation)
  const status = approvalStatus(approval, store.now())
  if (status === 'used') return approval.renews ?? []
  if (status !== 'expired') return refusalFor(approval)
  const detail = 'Nothing was renewed: the request ran out, or a later one for this allowance took its place.'
  return new Refusal('conflict', detail, { next: 'renew', allowance: request.allowance })
}

/** An allowance has one request for renewal at a time. */
function placeOf(grant: Lineage, allowance: string): Pick<ApprovalRequest, 'binding' | 'tree'> {
  return { binding: approvalKeyOf('renewal', grant.id, allowance), tree: grant.root }
}

function step(
  tx: Tx,
  grant: Lineage,
  { allowance, reason, action, voter }: RenewalOptions,
  answers: ReadonlyMap<string, EngineDecision>,
): Renewal[] | OpenedApproval | AttestationNeeded | Refusal {
  const members = membersOf(tx, grant)
  if (members === undefined) return unknownToken()
  const ended = whyEnded(
    members.map((member) => member.grant),
    tx.now,
  )
  if (ended !== undefined) return ended
  const links = linksFrom(members, allowance)
  if (links[0] === undefined || links.some((link) => steppedDownFrom(link.grant, link.allowance))) {
    return new Refusal('invalid_request', `This grant has no allowance named ${JSON.stringify(allowance)}.`)
  }

  const verdict = new AttestationResult()
  const renews = evaluateRenewals(verdict, wanted(links[0], links, action, tx.now), { reason, answers })
  if (verdict.queries.length > 0) return new AttestationNeeded(verdict, renews)
  const place = placeOf(grant, allowance)
  const earlier = tx.get(APPROVALS.key(place.binding))
  if (earlier !== undefined && approvalStatus(earlier, tx.now) === 'denied') return refusalFor(earlier)
  if (renews.length === 0) return renews
  if (verdict.needs.length === 0) {
    const excess = chargeRecordQuota(tx, grant.root, renews.length * (reason?.length ?? 0))
    if (excess === undefined) renew(tx, renews, undefined, reason)
    return excess ?? renews
  }

  const { id, agent, task, profile, purpose, workload } = grant
  const asker = { grant: id, agent, task, profile, purpose, workload, allowance, class: links[0].allowance.class }
  const asked = ask(tx, {
    kind: 'renewal',
    ...place,
    needs: verdict.needs,
    notes: verdict.notes,
    ...asker,
    reason,
    renews,
  })
  if (asked instanceof Refusal || voter === undefined) return asked
  // If the voter's word does not count, the request stays open for someone whose word does.
  const decided = decide(tx, asked.approval.id, { verdict: 'approve', voter, reason })
  return decided instanceof Refusal ? asked : { ...asked, approval: decided }
}

/** Time is asked for wherever it has run out along the lineage; a refill is only ever of the grant's own allowance. */
function wanted(
  own: LineageAllowance,
  links: LineageAllowance[],
  action: Renewal['action'] | undefined,
  now: number,
): [LineageAllowance, Renewal['action']][] {
  // Not in the first half of its time, or asking in a loop would fill the ledger.
  const early = action === 'extend' && now >= own.line.since + (own.allowance.ttl_ms ?? Infinity) / 2
  const lapsed = links.filter((link) => now >= lapsesAt(link) || (early && link === own))
  const { quota } = own.allowance
  const units = Object.keys(quota.totals)
  const touched = units.some((unit) => exceeds(own.line.used[unit] ?? 0, 0))
  const spent = units.some((unit) => !exceeds(left(quota, own.line, unit) ?? 1, 0))
  const refill = touched && (action === undefined ? lapsed.length === 0 || spent : action === 'refill')
  const extensions = lapsed.map((link): [LineageAllowance, 'extend'] => [link, 'extend'])
  return refill ? [...extensions, [own, 'refill']] : extensions
}
