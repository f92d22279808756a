// Each tree's list of the approvals that wait for a decision, so that their number can be bounded.
import { APPROVAL_TTL_MS } from '../../grants/attestation/approval.js'
import { Refusal } from '../../grants/refusal.js'
import type { Tx } from '../../store/store.js'
import { type Key, Table } from '../../store/table.js'

/** Keeps one runaway agent from burying the approvers in requests. It is a round guess. */
const MAX_PENDING_PER_TREE = 100

interface PendingApproval {
  /** The key of the approval. */
  binding: string
  /** When the approval expires, or the grant that asked does. */
  until: number
  /** The grant that asked, and its ancestors. */
  askers: string[]
}

/** The pending approvals, by root grant or by a contract's subject. */
const PENDING = new Table<PendingApproval[]>('pending')

export function pendingKey(tree: string): Key<PendingApproval[]> {
  return PENDING.key(tree)
}

/** Refuses a new approval if its tree has too many pending. One that replaces another with its key is not counted. */
export function checkPendingLimit(tx: Tx, tree: string, binding: string): Refusal | undefined {
  if (othersThan(tx, tree, binding).length < MAX_PENDING_PER_TREE) return undefined
  const detail = `This job already has ${MAX_PENDING_PER_TREE} approvals pending, which is the limit. Wait for them.`
  return new Refusal('too_many_in_flight', detail, { meter: 'approvals', retry_after_ms: 30_000 })
}

export function addPending(tx: Tx, tree: string, pending: PendingApproval): void {
  save(tx, tree, [...othersThan(tx, tree, pending.binding), pending])
}

export function dropPending(tx: Tx, tree: string, shouldDrop: (pending: PendingApproval) => boolean): void {
  const all = tx.get(pendingKey(tree)) ?? []
  const kept = all.filter((pending) => !shouldDrop(pending))
  if (kept.length < all.length) save(tx, tree, kept)
}

function othersThan(tx: Tx, tree: string, binding: string): PendingApproval[] {
  return (tx.get(pendingKey(tree)) ?? []).filter((pending) => pending.until > tx.now && pending.binding !== binding)
}

function save(tx: Tx, tree: string, all: PendingApproval[]): void {
  tx.put(pendingKey(tree), all, tx.now + APPROVAL_TTL_MS)
}
