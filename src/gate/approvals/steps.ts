// The store steps in the life of an approval: it is asked for, voted on, and then used or cancelled.
import { randomBytes } from 'node:crypto'
import {
  APPROVAL_TTL_MS,
  type Approval,
  type ApprovalRequest,
  approvalStatus,
  countsTowards,
  describeNeed,
  evidenceOf,
  isOpen,
  type Renewal,
  type Voter,
  voteOf,
} from '../../grants/attestation/approval.js'
import { type Grant, renewAllowance, statusOf, whyEnded } from '../../grants/grant.js'
import { Refusal } from '../../grants/refusal.js'
import type { Entry } from '../../ledger/entry.js'
import { targetForStorage } from '../../redaction/redactor.js'
import type { Tx } from '../../store/store.js'
import type { Key } from '../../store/table.js'
import { APPROVALS, GRANTS } from '../../store/tables.js'
import { chargeRecordQuota, recordQuotaKey } from '../lifecycle/record-quota.js'
import { entryFor, type Lineage, lineageIn, saveGrant } from '../lineage.js'
import { approvalIn, historyAfter } from './history.js'
import { checkPendingLimit, dropPending, pendingKey, updatePending } from './pending.js'

/** How long an approval's row is kept after it expires, so that it can still be looked up. It is a round guess. */
const APPROVAL_MEMORY_MS = 86_400_000
/** How many random hexadecimal digits end an approval's id. */
const ID_SUFFIX_LENGTH = 8

type Asker = Pick<ApprovalRequest, 'grant' | 'agent' | 'task' | 'profile' | 'purpose' | 'workload'>

/** One voter's answer to a request for approval. */
export interface ApprovalDecision {
  verdict: 'approve' | 'deny'
  voter: Voter
  reason?: string
  signature?: string
}

export interface OpenedApproval {
  approval: Approval
  /** This is false if an identical request had already opened the approval. */
  isNew: boolean
}

/** The fields by which an approval names the grant that asks for it. */
export function askedBy({ id, agent, task, profile, purpose, workload }: Lineage): Asker {
  return { grant: id, agent, task, profile, purpose, workload }
}

/** The keys that `ask` and `decide` need, besides those of the asking grant and its ancestors. */
export function approvalRequestKeys({ binding, tree }: Pick<ApprovalRequest, 'binding' | 'tree'>): Key[] {
  return [APPROVALS.key(binding), pendingKey(tree), recordQuotaKey(tree)]
}

/**
 * Takes an approval's key from its id. The id adds a random part, so that a decision cannot land on a later request.
 */
export function approvalKeyIn(id: string): string {
  return id.slice('a_'.length, -ID_SUFFIX_LENGTH)
}

/** Opens an approval, or gives the live one that an identical request opened. */
export function ask(tx: Tx, request: ApprovalRequest): OpenedApproval | Refusal {
  const existing = tx.get(APPROVALS.key(request.binding))
  const open = existing !== undefined && isOpen(existing, tx.now)
  const denied = existing !== undefined && approvalStatus(existing, tx.now) === 'denied'
  if (denied || (open && stillDescribes(existing, request))) {
    const approval = { ...existing, needs: request.needs, notes: request.notes, renews: request.renews }
    if (open && JSON.stringify(approval) !== JSON.stringify(existing)) saveAndList(tx, approval)
    return { approval, isNew: false }
  }

  const { tree, binding } = request
  const refusal =
    whyEnded(askersOf(tx, request), tx.now) ??
    checkPendingLimit(tx, tree, binding) ??
    chargeRecordQuota(tx, tree, JSON.stringify(request).length)
  if (refusal !== undefined) return refusal
  const id = `a_${binding}${randomBytes(ID_SUFFIX_LENGTH / 2).toString('hex')}`
  const approval: Approval = { ...request, id, asked_at: tx.now, expires_at: tx.now + APPROVAL_TTL_MS, votes: [] }
  if (existing !== undefined) Object.assign(approval, historyAfter(existing, tx.now))
  saveAndList(tx, approval)
  tx.record({ ...entryOf('ask', approval), reason: approval.reason, detail: describeNeeds(approval) })
  return { approval, isNew: true }
}

/** Counts a vote. A renewal is given in the same step as the vote that completes its approval. */
export function decide(tx: Tx, id: string, decision: ApprovalDecision): Approval | Refusal {
  const { verdict, voter, reason, signature } = decision
  const found = approvalIn(tx.get(APPROVALS.key(approvalKeyIn(id))), id)
  if (found === undefined) return new Refusal('not_found', `There is no approval ${id}.`)
  if (!found.needs.some((need) => countsTowards(voter, need))) {
    return new Refusal('forbidden', `This needs ${describeNeeds(found)}.`)
  }
  const earlier = verdict === 'approve' && found.denial === undefined ? voteOf(found, voter) : undefined
  if (earlier?.name === voter.name) return found
  if (earlier !== undefined) {
    const detail = `${earlier.name} has approved this, and counts as the same person as ${voter.name}. A person votes once.`
    return new Refusal('conflict', detail)
  }
  if (!isOpen(found, tx.now)) {
    return new Refusal('conflict', `The approval is already ${approvalStatus(found, tx.now)}.`)
  }
  const askerStatus = statusOf(askersOf(tx, found), tx.now)
  if (askerStatus !== 'active') {
    return new Refusal('conflict', `The grant that asked is ${askerStatus}, so nothing is left to decide.`)
  }

  const approval: Approval =
    verdict === 'approve'
      ? { ...found, votes: [...found.votes, { ...voter, at: tx.now, signature }] }
      : { ...found, denial: { by: voter.name, reason } }
  tx.record({ ...entryOf(verdict, approval), by: voter.name, reason, signature })
  if (approvalStatus(approval, tx.now) === 'approved' && approval.kind === 'renewal') {
    renew(tx, approval.renews ?? [], approval, approval.reason)
    approval.used = true
  }
  saveAndList(tx, approval)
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

/** Applies and records renewals. `approval` is the evidence for those whose own rule did not pass. */
export function renew(tx: Tx, renewals: readonly Renewal[], approval?: Approval, reason?: string): void {
  for (const { grant: id, allowance, action, evidence } of renewals) {
    const grant = tx.get(GRANTS.key(id))
    if (grant === undefined) continue
    const period = renewAllowance(grant, allowance, action, tx.now).period || undefined
    saveGrant(tx, grant)
    const attestation = evidence.length > 0 || approval === undefined ? evidence : [evidenceOf(approval)]
    tx.record({ ...entryFor('renew', grant), allowance, action, period, attestation, reason })
  }
}

/** Marks an approval as used, in the step that draws the call. */
export function consume(tx: Tx, approval: Approval): void {
  saveApproval(tx, { ...approval, used: true })
}

/** The grant that asked, and its ancestors. A contract is asked for by no grant. */
function askersOf(tx: Tx, { grant }: ApprovalRequest): Grant[] {
  return grant === undefined ? [] : lineageIn(tx, grant)
}

function describeNeeds({ needs }: Approval): string {
  return needs.map(describeNeed).join(' and ')
}

function saveAndList(tx: Tx, approval: Approval): void {
  saveApproval(tx, approval)
  updatePending(tx, approval, askersOf(tx, approval))
}

function saveApproval(tx: Tx, approval: Approval): void {
  tx.put(APPROVALS.key(approval.binding), approval, approval.expires_at + APPROVAL_MEMORY_MS)
  tx.publish(APPROVALS.key(approval.binding))
}

/**
 * Whether an open approval shows its voters all that `request` would now do. If not, their votes cannot count for it.
 */
function stillDescribes(approval: Approval, request: ApprovalRequest): boolean {
  const renewed = ({ renews }: ApprovalRequest): string =>
    JSON.stringify(renews?.map(({ grant, action }) => [grant, action]))
  if (request.kind === 'renewal') return renewed(approval) === renewed(request)
  return request.earlier === undefined || request.earlier.draw === approval.earlier?.draw
}

function entryOf(event: Entry['event'], approval: Approval): Entry {
  const { id, kind, grant, tree, agent, task, workload, door, allowance, operation, cost } = approval
  const target = approval.target && targetForStorage(approval.target, approval.record_args)
  const root = grant === undefined || grant === tree ? undefined : tree
  const call = { door, allowance, class: approval.class, operation, target, cost }
  // A contract that is asked for has no grant yet, so only its profile says which team may see the entry.
  const profile = grant === undefined ? approval.profile : undefined
  return { event, grant, root, agent, task, workload, profile, ...call, approval: id, action: kind }
}
