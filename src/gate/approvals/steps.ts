// The steps in the life of an approval: asked for, voted on, and used.
import { randomBytes } from 'node:crypto'
import {
  APPROVAL_TTL_MS,
  type Approval,
  type ApprovalRequest,
  approvalStatus,
  counts,
  describeNeed,
  evidenceOf,
  hasVoteOf,
  isOpen,
  type Renewal,
  type Voter,
} from '../../grants/attestation/approval.js'
import { type Grant, renewAllowance, statusOf, whyEnded } from '../../grants/grant.js'
import { Refusal } from '../../grants/refusal.js'
import type { Entry } from '../../ledger/entry.js'
import { targetForStorage } from '../../redaction/redactor.js'
import type { Key, Tx } from '../../store/store.js'
import { APPROVALS, GRANTS } from '../../store/tables.js'
import { chargeRecordQuota, recordQuotaKey } from '../lifecycle/record-quota.js'
import { entryFor, lineageIn, saveGrant } from '../lineage.js'
import { addPending, dropPending, pendingKey, whyNoRoom } from './pending.js'

const APPROVAL_MEMORY_MS = 86_400_000

export interface ApprovalDecision {
  verdict: 'approve' | 'deny'
  voter: Voter
  reason?: string
  signature?: string
}

export interface OpenedApproval {
  approval: Approval
  /** False if an identical request had opened it. */
  fresh: boolean
}

/** Asking and deciding need these, and the rows of the asker and its ancestors. */
export function approvalRequestKeys({ binding, tree }: Pick<ApprovalRequest, 'binding' | 'tree'>): Key[] {
  return [APPROVALS.key(binding), pendingKey(tree), recordQuotaKey(tree)]
}

/** An id is the binding and a random part, so that a decision on one request cannot land on its successor. */
export function approvalKeyIn(id: string): string {
  return id.slice('a_'.length, -8)
}

/** Opens an approval, or gives the live one that an identical request opened. */
export function ask(tx: Tx, petition: ApprovalRequest): OpenedApproval | Refusal {
  const existing = tx.get(APPROVALS.key(petition.binding))
  const open = existing !== undefined && isOpen(existing, tx.now)
  const denied = existing !== undefined && approvalStatus(existing, tx.now) === 'denied'
  if (denied || (open && stillDescribes(existing, petition))) {
    const approval = { ...existing, needs: petition.needs, notes: petition.notes, renews: petition.renews }
    if (open && JSON.stringify(approval) !== JSON.stringify(existing)) saveApproval(tx, approval)
    return { approval, fresh: false }
  }

  const { tree, binding } = petition
  const askers = askersOf(tx, petition)
  const refusal =
    whyEnded(askers, tx.now) ??
    whyNoRoom(tx, tree, binding) ??
    chargeRecordQuota(tx, tree, JSON.stringify(petition).length)
  if (refusal !== undefined) return refusal
  const id = `a_${binding}${randomBytes(4).toString('hex')}`
  const approval: Approval = { ...petition, id, asked_at: tx.now, expires_at: tx.now + APPROVAL_TTL_MS, votes: [] }
  if (existing?.used) approval.granted_before = existing.asked_at
  const until = Math.min(approval.expires_at, askers[0]?.ends_at ?? Infinity)
  addPending(tx, tree, { binding, until, askers: askers.map((asker) => asker.id) })
  saveApproval(tx, approval)
  tx.record({
    ...entryOf('ask', approval),
    reason: approval.reason,
    detail: approval.needs.map(describeNeed).join(' and '),
  })
  return { approval, fresh: true }
}

/** Counts a vote. A renewal is given in the same step as the vote that completes its approval. */
export function decide(
  tx: Tx,
  id: string,
  { verdict, voter, reason, signature }: ApprovalDecision,
): Approval | Refusal {
  const found = tx.get(APPROVALS.key(approvalKeyIn(id)))
  if (found?.id !== id) return new Refusal('not_found', `There is no approval ${id}.`)
  if (!found.needs.some((need) => counts(voter, need))) {
    return new Refusal('forbidden', `This needs ${found.needs.map(describeNeed).join(' and ')}.`)
  }
  if (verdict === 'approve' && found.denial === undefined && hasVoteOf(found, voter.name)) return found
  if (!isOpen(found, tx.now)) {
    return new Refusal('conflict', `The approval is already ${approvalStatus(found, tx.now)}.`)
  }
  const asker = statusOf(askersOf(tx, found), tx.now)
  if (asker !== 'active') {
    return new Refusal('conflict', `The grant that asked is ${asker}, so nothing is left to decide.`)
  }

  const approval: Approval =
    verdict === 'approve'
      ? { ...found, votes: [...found.votes, { ...voter, at: tx.now, signature }] }
      : { ...found, denial: { by: voter.name, reason } }
  tx.record({ ...entryOf(verdict, approval), by: voter.name, reason, signature })
  const status = approvalStatus(approval, tx.now)
  if (status !== 'pending') dropPending(tx, approval.tree, ({ binding }) => binding === approval.binding)
  if (status === 'approved' && approval.kind === 'renewal') {
    renew(tx, approval.renews ?? [], approval, approval.reason)
    approval.used = true
  }
  saveApproval(tx, approval)
  return approval
}

/** Ends an approval that has not been used, so that its request must be approved afresh. */
export function cancel(tx: Tx, id: string, by: string, reason: string): void {
  const approval = tx.get(APPROVALS.key(approvalKeyIn(id)))
  if (approval?.id !== id || !isOpen(approval, tx.now)) return
  dropPending(tx, approval.tree, ({ binding }) => binding === approval.binding)
  saveApproval(tx, { ...approval, annulled: true })
  tx.record({ ...entryOf('note', approval), action: 'annul', by, reason })
}

/** Gives renewals. Those whose own rule did not pass rest on `approval`. */
export function renew(tx: Tx, renewals: readonly Renewal[], approval?: Approval, reason?: string): void {
  for (const { grant: id, allowance, action, evidence } of renewals) {
    const grant = tx.get(GRANTS.key(id))
    if (grant === undefined) continue
    const period = renewAllowance(grant, allowance, action, tx.now).period || undefined
    saveGrant(tx, grant)
    const attestation = evidence.length > 0 || approval === undefined ? evidence : [evidenceOf(approval)]
    tx.record({ ...entryFor('renew', grant, grant.ancestors.at(-1)), allowance, action, period, attestation, reason })
  }
}

export function consume(tx: Tx, approval: Approval): void {
  saveApproval(tx, { ...approval, used: true })
}

/** The grant that asked, and its ancestors. A contract is asked for by no grant. */
function askersOf(tx: Tx, { grant }: ApprovalRequest): Grant[] {
  return grant === undefined ? [] : lineageIn(tx, grant)
}

function saveApproval(tx: Tx, approval: Approval): void {
  tx.put(APPROVALS.key(approval.binding), approval, approval.expires_at + APPROVAL_MEMORY_MS)
  tx.publish(APPROVALS.key(approval.binding))
}

/** Votes stand only while the record shows all that they would now let through. */
function stillDescribes(approval: Approval, petition: ApprovalRequest): boolean {
  const renewed = ({ renews }: ApprovalRequest): string =>
    JSON.stringify(renews?.map(({ grant, action }) => [grant, action]))
  if (petition.kind === 'renewal') return renewed(approval) === renewed(petition)
  return petition.earlier === undefined || petition.earlier.draw === approval.earlier?.draw
}

function entryOf(event: Entry['event'], approval: Approval): Entry {
  const { id, kind, grant, tree, agent, task, workload, door, allowance, operation, cost } = approval
  const target = approval.target && targetForStorage(approval.target, approval.record_args)
  const root = grant === undefined || grant === tree ? undefined : tree
  const call = { door, allowance, class: approval.class, operation, target, cost }
  return { time: undefined, event, grant, root, agent, task, workload, ...call, approval: id, action: kind }
}
