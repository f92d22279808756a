import type { Amounts } from '../meters/amount.js'
import type { Class, Door } from '../operation.js'
import { Refusal } from '../refusal.js'
import type { Evidence, RequiredApproval } from './attestation.js'

export const APPROVAL_TTL_MS = 15 * 60_000

/** Someone who may decide: a user, or the holder of a grant acting as its children's orchestrator. */
export interface Voter {
  name: string
  person: boolean
  issuer: boolean
  groups: string[]
  holds?: string
}

export interface Vote extends Voter {
  at: number
  signature?: string
}

/** A call that is running, or whose outcome nobody knows. */
export interface Attempt {
  draw: string
  time: number
  grant: string
  state: 'running' | 'unknown'
}

/** An allowance that an approval renews. */
export interface Renewal {
  grant: string
  allowance: string
  action: 'extend' | 'refill'
  /** What its own rule found; empty if that fell to someone. */
  evidence: Evidence[]
}

/** What is asked for, as an approver is shown it. */
export interface ApprovalRequest {
  kind: 'call' | 'renewal' | 'contract'
  /** The hash of all that the approval is bound to. Identical requests have the same one, and share a record. */
  binding: string
  /** What the bound on pending approvals counts by: the root grant, or a contract's subject. */
  tree: string
  needs: RequiredApproval[]
  /** Why it came to a person. */
  notes: string[]
  /** Absent for a contract, which is not a grant yet. */
  grant?: string
  agent: string
  task: string
  profile: string
  purpose?: string
  workload?: string
  door?: Door
  allowance?: string
  class?: Class
  operation?: string
  target?: string
  headers?: Record<string, string>
  args?: unknown
  /** Set if the ledger and the log must not keep the target's query. */
  record_args?: false
  cost?: Amounts
  /** The holder's own words. */
  reason?: string
  earlier?: Attempt
  renews?: Renewal[]
}

/** The one record for calls, renewals and contracts. */
export interface Approval extends ApprovalRequest {
  id: string
  asked_at: number
  expires_at: number
  votes: Vote[]
  denial?: { by: string; reason?: string }
  used?: true
  /** One of its voters has lost their token. It counts as expired. */
  annulled?: true
  /** When an identical request was last asked for and let through. */
  granted_before?: number
}

export type ApprovalStatus = 'pending' | 'approved' | 'denied' | 'used' | 'expired'

export function approvalStatus(approval: Approval, now: number): ApprovalStatus {
  if (approval.used) return 'used'
  if (approval.annulled || now >= approval.expires_at) return 'expired'
  if (approval.denial !== undefined) return 'denied'
  return needsMet(approval.needs, approval.votes) ? 'approved' : 'pending'
}

/** Whether it can still be voted on, or used. */
export function isOpen(approval: Approval, now: number): boolean {
  const status = approvalStatus(approval, now)
  return status === 'pending' || status === 'approved'
}

export function hasVoteOf({ votes }: Approval, voter: string): boolean {
  return votes.some(({ name }) => name === voter)
}

export function counts(voter: Voter, need: RequiredApproval): boolean {
  if (need.kind === 'people') return voter.person && (need.from === undefined || voter.groups.includes(need.from))
  return voter.person || voter.issuer || (need.parent !== undefined && voter.holds === need.parent)
}

export function needsMet(needs: readonly RequiredApproval[], votes: readonly Vote[]): boolean {
  return needs.every((need) => votes.filter((vote) => counts(vote, need)).length >= quorumOf(need))
}

export function quorumOf(need: RequiredApproval): number {
  return need.kind === 'people' ? need.quorum : 1
}

export function describeNeed(need: RequiredApproval): string {
  if (need.kind === 'orchestrator') return 'the orchestrator'
  const people = need.quorum === 1 ? 'a person' : `${need.quorum} people`
  return need.from === undefined ? people : `${people} from ${need.from}`
}

export function evidenceOf(approval: Approval): Evidence {
  return { rule: 'approval', approval: approval.id, by: approval.votes.map((vote) => vote.name) }
}

/** What the one who asked is told, when an approval is denied or still open. */
export function refusalFor(approval: Approval): Refusal {
  const about = { approval: approval.id, allowance: approval.allowance }
  if (approval.denial !== undefined) {
    const { reason } = approval.denial
    const because = reason === undefined ? '' : ` The reason given: ${reason}`
    return new Refusal('approval_denied', `This was denied; do not ask again.${because}`, { ...about, reason })
  }
  const who = approval.needs.map(describeNeed).join(' and ')
  const then = approval.kind === 'call' ? 'then repeat the same call, unchanged' : 'then carry on'
  const detail = [`This needs approval by ${who}. Wait for ${approval.id} to be decided, ${then}.`, ...approval.notes]
  return new Refusal('approval_required', detail.join(' '), about)
}

/** The text that an approver with a key signs. It names the record, what the record binds, and the decision. */
export function statementToSign(approval: Pick<Approval, 'id' | 'binding'>, decision: 'approve' | 'deny'): string {
  return `metegate:${decision}:${approval.id}:${approval.binding}`
}
