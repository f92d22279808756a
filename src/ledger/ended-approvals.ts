import { type Entry, entryId } from './entry.js'

/**
 * Follows which approvals have been used, denied or annulled, each of which ends one. An approval ends twice only if its
 * earlier row was put back, which the row's MAC cannot show.
 */
export class EndedApprovals {
  /** Describes the first approval that ended twice, if any has. */
  problem: string | undefined
  /** The entry that ended each approval, by the approval's id. */
  private readonly endedBy = new Map<string, string>()

  apply(entry: Entry, chain: number, seq: number): void {
    const approval = approvalEndedBy(entry)
    if (approval === undefined) return
    const [earlier, id] = [this.endedBy.get(approval), entryId(chain, seq)]
    if (earlier === undefined) this.endedBy.set(approval, id)
    else this.problem ??= `approval ${approval} was used or ended twice, by the entries ${earlier} and ${id}`
  }
}

function approvalEndedBy({ event, action, approval, attestation }: Entry): string | undefined {
  if (event === 'deny' || (event === 'note' && action === 'annul')) return approval
  // One approval may renew an allowance in several grants of a lineage, each with an entry.
  return event === 'renew' ? undefined : attestation?.find(({ rule }) => rule === 'approval')?.approval
}
