// Identical requests share one row. When a new one takes the row, the row keeps how the earlier ones ended.
import type { Approval, ReplacedApproval } from '../../grants/attestation/approval.js'

/** How many earlier approvals a row keeps. Every draw of that call reads the row. The number is a round guess. */
const MAX_REPLACED = 50

/** The fields by which a new approval remembers `previous`, whose row it takes. */
export function historyAfter(previous: Approval, now: number): Pick<Approval, 'replaced' | 'granted_before'> {
  const { id, asked_at, needs, notes, votes, denial, used, annulled, reason, earlier, renews, granted_before } =
    previous
  const expires_at = Math.min(previous.expires_at, now)
  const request = { id, asked_at, expires_at, needs, notes, reason, earlier, renews, granted_before }
  const replaced: ReplacedApproval[] = [...(previous.replaced ?? []), { ...request, votes, denial, used, annulled }]
  return { replaced: replaced.slice(-MAX_REPLACED), granted_before: used ? asked_at : granted_before }
}

/** Finds the approval with this id in its row, whether it is the row's current one or has been replaced. */
export function approvalIn(row: Approval | undefined, id: string): Approval | undefined {
  if (row === undefined || row.id === id) return row
  const replaced = row.replaced?.find((approval) => approval.id === id)
  // JSON drops a field that is undefined, so the current approval's value must not show through in its place.
  const { denial, used, annulled, reason, earlier, renews, granted_before } = replaced ?? {}
  return replaced && { ...row, ...replaced, denial, used, annulled, reason, earlier, renews, granted_before }
}
