import type { ServicesWith } from '../../gate/open.js'
import { type Approval, awaitsUser } from '../../grants/attestation/approval.js'
import { clip } from '../../redaction/redactor.js'
import { logFault } from '../../store/faults.js'

/** How often the pending approvals are read while anyone attends. Another node may have opened them. */
const POLL_MS = 300
/** A notice is one line on a terminal or a desktop. */
const MAX_NOTICE_LENGTH = 120

/** A line of the reply to `attend`: something in the grant's tree has begun to wait for a person. */
export interface ApprovalNotice {
  approval: string
  /** The request in a few words. The agent chose part of them. */
  request: string
}

type Attendee = (notice: ApprovalNotice) => void

/** The connections that attend each grant on this node. The first of them is told of each new approval. */
export class Attendance {
  private readonly attendees = new Map<string, Attendee[]>()
  /** The ids of the approvals that were pending at the last look. */
  private seen = new Set<string>()
  private isPolling = false

  constructor(private readonly services: ServicesWith<'approvals'>) {}

  /** Returns a function that removes the attendee, and says whether it was the grant's last. */
  add(grant: string, attendee: Attendee): () => boolean {
    this.attendees.set(grant, [...(this.attendees.get(grant) ?? []), attendee])
    if (!this.isPolling) this.pollLater()
    return () => {
      const others = this.attendees.get(grant)?.filter((each) => each !== attendee) ?? []
      if (others.length > 0) this.attendees.set(grant, others)
      else this.attendees.delete(grant)
      return others.length === 0
    }
  }

  private pollLater(): void {
    this.isPolling = true
    setTimeout(async () => {
      this.isPolling = this.attendees.size > 0
      if (!this.isPolling) return
      await this.announce().catch((error) => logFault(this.services.log, error, 'runs were not told of approvals'))
      this.pollLater()
    }, POLL_MS).unref()
  }

  private async announce(): Promise<void> {
    const { approvals } = this.services
    const pending = (await approvals.pending()).map(({ id }) => id)
    for (const id of pending.filter((each) => !this.seen.has(each))) {
      const approval = await approvals.find(id)
      this.seen.add(id)
      if (approval === undefined || !awaitsUser(approval)) continue
      this.attendees.get(approval.tree)?.[0]?.({ approval: id, request: requestOf(approval) })
    }
    this.seen = new Set(pending)
  }
}

/** The query is left out, since a notice may be shown on a locked screen. */
function requestOf({ kind, operation, target = '', allowance }: Approval): string {
  if (kind !== 'call') return `more time or quota for ${allowance}`
  return clip(`${operation} ${target.replace(/\?.*/s, '')}`, MAX_NOTICE_LENGTH)
}
