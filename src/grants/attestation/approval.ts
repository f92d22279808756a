// The stored record of an approval, and the rules that decide its status from its votes.
import type { GrantIdentity } from '../identity.js'
import type { Amounts } from '../meters/amount.js'
import type { Class, Door } from '../operation.js'
import { Refusal } from '../refusal.js'
import type { Evidence, RequiredApproval } from './attestation.js'

/** How long an approval stays open. It leaves a person time to answer, and the value is a round guess. */
export const APPROVAL_TTL_MS = 15 * 60_000

/** Someone who may vote on an approval: a user, or a grant's holder who acts as the orchestrator of its children. */
export interface Voter {
  name: string
  person: boolean
  issuer: boolean
  groups: string[]
  /** The id of the grant that the voter holds. */
  holds?: string
  /** After single sign-on: the provider's id for the person, and their other names in lower case. */
  subject?: string
  aliases?: string[]
}

export interface Vote extends Voter {
  at: number
  signature?: string
}

/** An earlier, identical call that is still running or whose outcome is unknown. */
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
  /** The evidence with which the allowance's own rule passed. It is empty if the rule needs someone's approval. */
  evidence: Evidence[]
}

/** What an approver is asked to approve. The field names are stored, and sent by the API. */
export interface ApprovalRequest extends Pick<GrantIdentity, 'agent' | 'task' | 'profile' | 'purpose' | 'workload'> {
  kind: 'call' | 'renewal' | 'contract'
  /**
   * The hash of everything that the approval is bound to. Identical requests have the same hash, and share a record.
   */
  binding: string
  /** The root grant, or a contract's subject. The limit on pending approvals is counted for each of these. */
  tree: string
  needs: RequiredApproval[]
  /** Sentences that say why a person is needed. */
  notes: string[]
  /** The grant that asks. It is absent for a contract, which is not a grant yet. */
  grant?: string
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
  /** The meters that the call would draw on, as `meterIdsOf` names them. */
  meters?: string[]
  /** The reason that the holder gave. */
  reason?: string
  earlier?: Attempt
  renews?: Renewal[]
}

/** The stored record of a request for approval and its votes. Calls, renewals and contracts all use it. */
export interface Approval extends ApprovalRequest {
  id: string
  asked_at: number
  expires_at: number
  votes: Vote[]
  denial?: { by: string; reason?: string }
  used?: true
  /** Set when one of the voters has lost their token. The approval then counts as expired. */
  annulled?: true
  /** When the last identical request that was approved and used was made. */
  granted_before?: number
  /** The latest approvals that had this row before, oldest first. */
  replaced?: ReplacedApproval[]
}

/** The fields in which the approvals of identical requests can differ. */
export type ReplacedApproval = Omit<Approval, keyof ApprovalRequest | 'replaced'> &
  Pick<ApprovalRequest, 'needs' | 'notes' | 'reason' | 'earlier' | 'renews'>

export type ApprovalStatus = 'pending' | 'approved' | 'denied' | 'used' | 'expired'

export function approvalStatus(approval: Approval, now: number): ApprovalStatus {
  if (approval.used) return 'used'
  if (approval.annulled || now >= approval.expires_at) return 'expired'
  if (approval.denial !== undefined) return 'denied'
  return needsMet(approval.needs, approval.votes) ? 'approved' : 'pending'
}

/** Whether an approval can still be voted on or used. */
export function isOpen(approval: Approval, now: number): boolean {
  const status = approvalStatus(approval, now)
  return status === 'pending' || status === 'approved'
}

export type VoterIdentity = Pick<Voter, 'name' | 'subject' | 'aliases'>

/** The vote that this person has given, under any of their names. */
export function voteOf({ votes }: Approval, voter: VoterIdentity): Vote | undefined {
  return votes.find((vote) => isSamePerson(vote, voter))
}

/** One person may have a token and also sign in at the identity provider, and their name there may change. */
export function isSamePerson(one: VoterIdentity, other: VoterIdentity): boolean {
  if (one.name === other.name) return true
  if (one.subject !== undefined && other.subject !== undefined) return one.subject === other.subject
  const isAliasOf = ({ name }: VoterIdentity, { aliases = [] }: VoterIdentity): boolean =>
    aliases.includes(name.toLowerCase())
  return isAliasOf(one, other) || isAliasOf(other, one)
}

/** Whether a voter's vote counts towards a required approval. */
export function countsTowards(voter: Voter, need: RequiredApproval): boolean {
  if (need.kind === 'people') return voter.person && (need.from === undefined || voter.groups.includes(need.from))
  return voter.person || voter.issuer || (need.parent !== undefined && voter.holds === need.parent)
}

/** Whether the votes reach the quorum of every required approval. */
export function needsMet(needs: readonly RequiredApproval[], votes: readonly Vote[]): boolean {
  return needs.every((need) => votes.filter((vote) => countsTowards(vote, need)).length >= quorumOf(need))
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

/** Whether the agent's own user is the one to act. A parent grant decides for its child, and a site for its visitors. */
export function awaitsUser({ kind, door, workload, needs }: Approval): boolean {
  const isVisitor = kind === 'contract' || door === 'site' || workload !== undefined
  return !isVisitor && needs.some((need) => need.kind === 'people' || need.parent === undefined)
}

/** The refusal for the caller whose approval was denied or is still pending. */
export function refusalFor(approval: Approval): Refusal {
  const details = { approval: approval.id, allowance: approval.allowance }
  if (approval.denial !== undefined) {
    const { reason } = approval.denial
    const because = reason === undefined ? '' : ` The reason given: ${reason}`
    return new Refusal('approval_denied', `This was denied; do not ask again.${because}`, { ...details, reason })
  }
  const who = approval.needs.map(describeNeed).join(' and ')
  const then = approval.kind === 'call' ? 'then repeat the same call, unchanged' : 'then carry on'
  const detail = [`This needs approval by ${who}. Wait for ${approval.id} to be decided, ${then}.`, ...approval.notes]
  if (awaitsUser(approval))
    detail.push(
      'Tell your user that it is waiting, and that they can decide it with `metegate approvals watch` in another terminal.',
    )
  return new Refusal('approval_required', detail.join(' '), details)
}

/** The text that an approver with a key signs. It names the record, the hash that it is bound to, and the decision. */
export function statementToSign(approval: Pick<Approval, 'id' | 'binding'>, decision: 'approve' | 'deny'): string {
  return `metegate:${decision}:${approval.id}:${approval.binding}`
}
