// Each tree's list of its open approvals. It bounds their number, and lets them be listed without their arguments.
import {
  APPROVAL_TTL_MS,
  type Approval,
  approvalStatus,
  type VoterIdentity,
} from '../../grants/attestation/approval.js'
import type { Grant } from '../../grants/grant.js'
import { Refusal } from '../../grants/refusal.js'
import type { Store, Tx } from '../../store/store.js'
import { type Key, Table } from '../../store/table.js'
import { APPROVALS } from '../../store/tables.js'

/** Keeps one runaway agent from burying the approvers in requests. It is a round guess. */
const MAX_PENDING_PER_TREE = 100
/** A tree's list also keeps its latest approved calls, which may be yet to spend. The number is a round guess. */
const MAX_APPROVED_PER_TREE = 20

/** What it takes to count, order and filter an open approval. */
export interface ApprovalSummary
  extends Pick<Approval, 'id' | 'binding' | 'asked_at' | 'expires_at' | 'grant' | 'profile' | 'needs'>,
    Pick<Approval, 'cost' | 'meters'> {
  /** Those who have voted for it. */
  voters: VoterIdentity[]
  /** Set once it has all its votes. The draw that uses it does not update the list, so it may have been used since. */
  approved?: true
}

interface ListedApproval {
  /** The key of the approval. */
  binding: string
  /** When the approval expires, or the grant that asked does. */
  until: number
  /** The grant that asked, and its ancestors. */
  askers: string[]
  /** A list that was written in store format 1 lacks this. */
  summary?: ApprovalSummary
}

/** The open approvals, by root grant or by a contract's subject. */
const PENDING = new Table<ListedApproval[]>('pending')

export function pendingKey(tree: string): Key<ListedApproval[]> {
  return PENDING.key(tree)
}

/** Refuses a new approval if its tree has too many pending. One that replaces another with its key is not counted. */
export function checkPendingLimit(tx: Tx, tree: string, binding: string): Refusal | undefined {
  const pending = othersThan(tx, tree, binding).filter(({ summary }) => !summary?.approved)
  if (pending.length < MAX_PENDING_PER_TREE) return undefined
  const detail = `This job already has ${MAX_PENDING_PER_TREE} approvals pending, which is the limit. Wait for them.`
  return new Refusal('too_many_in_flight', detail, { meter: 'approvals', retry_after_ms: 30_000 })
}

/** Brings its tree's list up to date with an approval that has changed. `askers` is the lineage that asked. */
export function updatePending(tx: Tx, approval: Approval, askers: Grant[]): void {
  const { tree, binding, expires_at, cost } = approval
  const all = othersThan(tx, tree, binding)
  const status = approvalStatus(approval, tx.now)
  if (status === 'pending' || (status === 'approved' && cost !== undefined)) {
    const until = Math.min(expires_at, askers[0]?.ends_at ?? Infinity)
    all.push({ binding, until, askers: askers.map(({ id }) => id), summary: summaryOf(approval, tx.now) })
  }
  const surplus = all.filter(({ summary }) => summary?.approved).slice(0, -MAX_APPROVED_PER_TREE)
  const kept = all.filter((listed) => !surplus.includes(listed))
  save(tx, tree, kept)
}

/** Keeps a grant's approvals listed for as long as they last, now that the grant ends later. */
export function prolongPending(tx: Tx, tree: string, { id, ends_at }: Grant): void {
  const all = tx.get(pendingKey(tree)) ?? []
  const own = all.filter(({ askers }) => askers[0] === id)
  for (const listed of own) listed.until = Math.min(listed.summary?.expires_at ?? listed.until, ends_at)
  if (own.length > 0) save(tx, tree, all)
}

export function dropPending(tx: Tx, tree: string, shouldDrop: (listed: ListedApproval) => boolean): void {
  const all = tx.get(pendingKey(tree)) ?? []
  const kept = all.filter((listed) => !shouldDrop(listed))
  if (kept.length < all.length) save(tx, tree, kept)
}

/** Lists the open approvals of all trees, in the order of `byAge`. */
export async function listOpen(store: Store): Promise<ApprovalSummary[]> {
  const found: ApprovalSummary[] = []
  for await (const [, all] of store.reader.rows(PENDING)) {
    for (const { binding, until, summary } of all) {
      if (until <= store.now()) continue
      const approval = summary === undefined ? await store.reader.row(APPROVALS.key(binding)) : undefined
      const known = summary ?? (approval && summaryOf(approval, store.now()))
      if (known !== undefined) found.push(known)
    }
  }
  return found.sort(byAge)
}

/** Orders approvals with the oldest first. No two are equal, so a page can start after any of them. */
export function byAge(a: Pick<Approval, 'id' | 'asked_at'>, b: Pick<Approval, 'id' | 'asked_at'>): number {
  return a.asked_at - b.asked_at || a.id.localeCompare(b.id)
}

function summaryOf(approval: Approval, now: number): ApprovalSummary {
  const { id, binding, asked_at, expires_at, grant, profile, needs, cost, meters } = approval
  const voters = approval.votes.map(({ name, subject, aliases }) => ({ name, subject, aliases }))
  const approved = approvalStatus(approval, now) !== 'pending' || undefined
  return { id, binding, asked_at, expires_at, grant, profile, needs, cost, meters, voters, approved }
}

function othersThan(tx: Tx, tree: string, binding: string): ListedApproval[] {
  return (tx.get(pendingKey(tree)) ?? []).filter((listed) => listed.until > tx.now && listed.binding !== binding)
}

function save(tx: Tx, tree: string, all: ListedApproval[]): void {
  tx.put(pendingKey(tree), all, tx.now + APPROVAL_TTL_MS)
}
