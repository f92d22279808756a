import type { VNode } from 'preact'
import type { ApprovalDetails } from '#metegate/api/admin/approval-details'
import type { ApprovalCounts } from '#metegate/api/admin/approvals'
import { EmptyState, Loading, LoadingPage, PageLayout, TextButton } from '../../components/layout.js'
import { number } from '../../format.js'
import { useRemembered } from '../../page-memory.js'
import { usePolled } from '../../polling.js'
import { href } from '../../router.js'
import { ApprovalCard } from './card.js'

/** A page has this many of the requests that await the user, and this many of the others. Both are round guesses. */
const PAGE_SIZES = { you: 25, others: 10 }
/** Past this many cards, the decided ones are dropped. The value is a round guess. */
const MAX_CARDS = 200
/** A request whose fate is known does not change, so its card is read again only this often. */
const FINISHED_POLL_MS = 60_000

interface PendingPage {
  approvals?: ApprovalDetails[]
  error?: string
  /** The id of the approval that the page comes after. It is empty on the first page. */
  after: string
  pager: VNode | false
}

export function ApprovalsPage(): VNode {
  const counts = usePolled<ApprovalCounts>('/v1/approvals/count').data
  const othersCount = counts === undefined ? 0 : counts.pending - counts.awaiting_you
  const yours = usePendingPage('you', counts?.awaiting_you ?? 0)
  const others = usePendingPage('others', othersCount)
  // A card stays in place once it is decided. Otherwise the next card could move under a finger that is about to tap.
  const [seen, setSeen] = useRemembered(`seen after ${yours.after}`, new Map<string, ApprovalDetails>())
  const pending = yours.approvals
  if (pending === undefined) return <LoadingPage title="Approvals" error={yours.error} />
  if (seen.size > MAX_CARDS) seen.clear()
  for (const approval of pending) seen.set(approval.id, approval)
  const otherCards = others.approvals?.filter(({ id }) => !seen.has(id))
  return (
    <PageLayout title="Approvals">
      <div class="cards">
        {[...seen.values()].map((approval) => (
          <ListedCard key={approval.id} lastSeen={approval} isListed={pending.includes(approval)} />
        ))}
        {seen.size > pending.length && (
          <TextButton onClick={() => setSeen(new Map())}>Hide those that are decided</TextButton>
        )}
        {yours.pager}
        {pending.length === 0 && (
          <EmptyState title={`Nothing is waiting for ${othersCount > 0 ? 'your' : 'a'} decision.`}>
            When an agent asks for something that needs a person, such as a refund or more budget, it appears here.
          </EmptyState>
        )}
        {otherCards === undefined && <Loading error={others.error} />}
        {Boolean(otherCards?.length) && <h2>Waiting for others ({number(othersCount)})</h2>}
        {otherCards?.map((approval) => (
          <ApprovalCard key={approval.id} approval={approval} />
        ))}
        {others.pager}
      </div>
    </PageLayout>
  )
}

/** Polls one page of the requests that await the user, or others. `total` is the number on all pages. */
function usePendingPage(awaiting: keyof typeof PAGE_SIZES, total: number): PendingPage {
  const [turned, setTurned] = useRemembered<{ after: string; offset: number }[]>(`pages awaiting ${awaiting}`, [])
  const { after = '', offset = 0 } = turned.at(-1) ?? {}
  const size = PAGE_SIZES[awaiting]
  // One more is asked for, to learn whether there is a next page. A page of long arguments may end early all the same.
  const { data, error } = usePolled<ApprovalDetails[]>('/v1/approvals', { awaiting, after, limit: size + 1 })
  const approvals = data?.slice(0, size)
  const next = { after: approvals?.at(-1)?.id ?? '', offset: offset + (approvals?.length ?? 0) }
  const hasNext = next.after !== '' && ((data?.length ?? 0) > size || next.offset < total)
  const pager = (hasNext || turned.length > 0) && (
    <p class="pager muted">
      <button type="button" disabled={turned.length === 0} onClick={() => setTurned(turned.slice(0, -1))}>
        Previous
      </button>
      Page {turned.length + 1}, the oldest first
      <button type="button" disabled={!hasNext} onClick={() => setTurned([...turned, next])}>
        Next
      </button>
    </p>
  )
  return { approvals, error: error?.message, after, pager }
}

/** A card that polls for its own request once that has left the list, until it is known what came of it. */
function ListedCard({ lastSeen, isListed }: { lastSeen: ApprovalDetails; isListed: boolean }): VNode {
  const path = isListed ? undefined : `/v1/approvals/${lastSeen.id}`
  const [isFinished, setFinished] = useRemembered(`finished ${lastSeen.id}`, false)
  const { data, error } = usePolled<ApprovalDetails>(path, {}, isFinished ? FINISHED_POLL_MS : undefined)
  const canChange = data?.status === 'pending' || data?.status === 'approved' || data?.outcome?.result === 'running'
  if (data !== undefined && !canChange && !isFinished) setFinished(true)
  const problem = error && `What became of this request could not be read. ${error.message}`
  return <ApprovalCard approval={data ?? lastSeen} problem={problem} />
}

export function ApprovalDetailPage({ id }: { id: string }): VNode {
  const polled = usePolled<ApprovalDetails>(`/v1/approvals/${id}`)
  if (polled.data === undefined) return <LoadingPage title="Approval" error={polled.error?.message} />
  return (
    <PageLayout title="Approval" actions={<a href={href('approvals')}>All approvals</a>}>
      <div class="cards">
        <ApprovalCard approval={polled.data} />
      </div>
    </PageLayout>
  )
}
