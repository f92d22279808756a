import type { VNode } from 'preact'
import { useState } from 'preact/hooks'
import type { ApprovalView } from '#metegate/api/views'
import { EmptyState, Loaded, LoadingPage, PageLayout, TextButton } from '../../components/layout.js'
import { counted } from '../../format.js'
import { usePolled } from '../../polling.js'
import { href } from '../../router.js'
import { ApprovalCard } from './card.js'

/** The page shows this many of the oldest pending requests. The value is a round guess. */
const MAX_PENDING_SHOWN = 25
/** Past this many cards, the decided ones are dropped. The value is a round guess. */
const MAX_CARDS = 200
/** A decided request rarely changes, so its card is read again only this often. */
const DECIDED_POLL_MS = 30_000

export function ApprovalsPage(): VNode {
  const polled = usePolled<ApprovalView[]>('/v1/approvals', { limit: MAX_PENDING_SHOWN })
  // A card stays in place once it is decided. Otherwise the next card could move under a finger that is about to tap.
  const [seen, setSeen] = useState(new Map<string, ApprovalView>())
  if (seen.size > MAX_CARDS) seen.clear()
  for (const approval of polled.data ?? []) seen.set(approval.id, approval)
  return (
    <PageLayout title="Approvals">
      <Loaded from={polled}>
        {(pending) => (
          <div class="cards">
            {[...seen.values()].map((approval) => (
              <ListedCard key={approval.id} lastSeen={approval} isPending={pending.includes(approval)} />
            ))}
            {seen.size > pending.length && (
              <TextButton onClick={() => setSeen(new Map())}>Hide those that are decided</TextButton>
            )}
            {pending.length === MAX_PENDING_SHOWN && (
              <p class="muted">
                These are the oldest {counted(MAX_PENDING_SHOWN, 'request')}. More come as they are decided.
              </p>
            )}
            {pending.length === 0 && (
              <EmptyState title="Nothing is waiting for a decision.">
                When an agent asks for something that needs a person, such as a refund or more budget, it appears here.
              </EmptyState>
            )}
          </div>
        )}
      </Loaded>
    </PageLayout>
  )
}

/** A card that polls for its own request once that has left the pending list. A refusal means that it has expired. */
function ListedCard({ lastSeen, isPending }: { lastSeen: ApprovalView; isPending: boolean }): VNode {
  const path = isPending ? undefined : `/v1/approvals/${lastSeen.id}`
  const { data, error } = usePolled<ApprovalView>(path, {}, DECIDED_POLL_MS)
  return <ApprovalCard approval={data ?? (error === undefined ? lastSeen : { ...lastSeen, status: 'expired' })} />
}

export function ApprovalDetailPage({ id }: { id: string }): VNode {
  const polled = usePolled<ApprovalView>(`/v1/approvals/${id}`)
  if (polled.data === undefined) return <LoadingPage title="Approval" error={polled.error?.message} />
  return (
    <PageLayout title="Approval" actions={<a href={href('approvals')}>All approvals</a>}>
      <div class="cards">
        <ApprovalCard approval={polled.data} />
      </div>
    </PageLayout>
  )
}
