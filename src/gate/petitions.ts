// The steps in the life of an approval: asked for, voted on, and used.
import { randomBytes } from 'node:crypto'
import {
  APPROVAL_TTL_MS,
  type Approval,
  approvalStatus,
  counts,
  describeNeed,
  evidenceOf,
  type Petition,
  type Renewal,
  type Voter,
} from '../grants/approval.js'
import { renewLine, statusOf } from '../grants/grant.js'
import { Refusal } from '../grants/refusal.js'
import type { Entry } from '../ledger/entry.js'
import { keptTarget } from '../ledger/redactor.js'
import { APPROVALS, GRANTS, PENDING } from '../store/kinds.js'
import type { Key, Tx } from '../store/store.js'
import { entryFor, lineageIn, saveGrant } from './callers.js'

export const MAX_PENDING_PER_TREE = 100
const APPROVAL_MEMORY_MS = 86_400_000

export interface Decision {
  verdict: 'approve' | 'deny'
  voter: Voter
  reason?: string
  signature?: string
}

export function petitionKeys({ binding, tree }: Pick<Petition, 'binding' | 'tree'>): Key[] {
  return [APPROVALS.key(binding), PENDING.key(tree)]
}

/** An id is the binding and a random part, so that a decision on one request cannot land on its successor. */
export function bindingIn(id: string): string {
  return id.slice('a_'.length, -8)
}

/** Opens an approval, or gives the live one that an identical request opened. */
export function ask(tx: Tx, petition: Petition): { approval: Approval; fresh: boolean } | Refusal {
  const existing = tx.get(APPROVALS.key(petition.binding))
  const status = existing && approvalStatus(existing, tx.now)
  const open = status === 'pending' || status === 'approved'
  if (existing !== undefined && (status === 'denied' || (open && stillDescribes(existing, petition)))) {
    const approval = { ...existing, needs: petition.needs, notes: petition.notes, renews: petition.renews }
    if (open && JSON.stringify(approval) !== JSON.stringify(existing)) saveApproval(tx, approval)
    return { approval, fresh: false }
  }

  const pending = Object.entries(tx.get(PENDING.key(petition.tree)) ?? {}).filter(([, end]) => end > tx.now)
  if (pending.length >= MAX_PENDING_PER_TREE) {
    const detail = `This job already has ${MAX_PENDING_PER_TREE} approvals pending, which is the limit. Wait for them.`
    return new Refusal('too_many_in_flight', detail, { meter: 'approvals', retry_after_ms: 30_000 })
  }
  const id = `a_${petition.binding}${randomBytes(4).toString('hex')}`
  const approval: Approval = { ...petition, id, asked_at: tx.now, expires_at: tx.now + APPROVAL_TTL_MS, votes: [] }
  if (existing?.used) approval.granted_before = existing.asked_at
  tx.put(
    PENDING.key(petition.tree),
    Object.fromEntries([...pending, [petition.binding, approval.expires_at]]),
    approval.expires_at,
  )
  saveApproval(tx, approval)
  tx.record({
    ...entryOf('ask', approval),
    reason: approval.reason,
    detail: approval.needs.map(describeNeed).join(' and '),
  })
  return { approval, fresh: true }
}

/** Counts a vote. A renewal is given in the same step as the vote that completes its approval. */
export function decide(tx: Tx, id: string, { verdict, voter, reason, signature }: Decision): Approval | Refusal {
  const found = tx.get(APPROVALS.key(bindingIn(id)))
  if (found?.id !== id) return new Refusal('not_found', `There is no approval ${id}.`)
  if (!found.needs.some((need) => counts(voter, need))) {
    return new Refusal('forbidden', `This needs ${found.needs.map(describeNeed).join(' and ')}.`)
  }
  if (verdict === 'approve' && found.denial === undefined && found.votes.some(({ name }) => name === voter.name))
    return found
  const status = approvalStatus(found, tx.now)
  if (status !== 'pending' && status !== 'approved')
    return new Refusal('conflict', `The approval is already ${status}.`)
  const asker = found.grant === undefined ? 'active' : statusOf(lineageIn(tx, found.grant), tx.now)
  if (asker !== 'active')
    return new Refusal('conflict', `The grant that asked is ${asker}, so nothing is left to decide.`)

  const approval: Approval =
    verdict === 'approve'
      ? { ...found, votes: [...found.votes, { ...voter, at: tx.now, signature }] }
      : { ...found, denial: { by: voter.name, reason } }
  tx.record({ ...entryOf(verdict, approval), by: voter.name, reason, signature })
  const now = approvalStatus(approval, tx.now)
  if (now !== 'pending') {
    const { [approval.binding]: _decided, ...others } = tx.get(PENDING.key(approval.tree)) ?? {}
    tx.put(PENDING.key(approval.tree), others, tx.now + APPROVAL_TTL_MS)
  }
  if (now === 'approved' && approval.kind === 'renewal') {
    renew(tx, approval.renews ?? [], approval, approval.reason)
    approval.used = true
  }
  saveApproval(tx, approval)
  return approval
}

/** Gives renewals. Those whose own rule did not pass rest on `approval`. */
export function renew(tx: Tx, renewals: readonly Renewal[], approval?: Approval, reason?: string): void {
  for (const { grant: id, allowance, action, evidence } of renewals) {
    const grant = tx.get(GRANTS.key(id))
    if (grant === undefined) continue
    const period = renewLine(grant, allowance, action, tx.now).period || undefined
    saveGrant(tx, grant)
    const attestation = evidence.length > 0 || approval === undefined ? evidence : [evidenceOf(approval)]
    tx.record({ ...entryFor('renew', grant, grant.ancestors.at(-1)), allowance, action, period, attestation, reason })
  }
}

export function consume(tx: Tx, approval: Approval): void {
  saveApproval(tx, { ...approval, used: true })
}

function saveApproval(tx: Tx, approval: Approval): void {
  tx.put(APPROVALS.key(approval.binding), approval, approval.expires_at + APPROVAL_MEMORY_MS)
  tx.announce(APPROVALS.key(approval.binding))
}

/** Votes stand only while the record shows all that they would now let through. */
function stillDescribes(approval: Approval, petition: Petition): boolean {
  const renewed = ({ renews }: Petition): string => JSON.stringify(renews?.map(({ grant, action }) => [grant, action]))
  if (petition.kind === 'renewal') return renewed(approval) === renewed(petition)
  return petition.earlier === undefined || petition.earlier.draw === approval.earlier?.draw
}

function entryOf(event: Entry['event'], approval: Approval): Entry {
  const { id, kind, grant, tree, agent, task, workload, door, allowance, operation, cost } = approval
  const target = approval.target && keptTarget(approval.target)
  const root = grant === undefined || grant === tree ? undefined : tree
  const call = { door, allowance, class: approval.class, operation, target, cost }
  return { time: undefined, event, grant, root, agent, task, workload, ...call, approval: id, action: kind }
}
