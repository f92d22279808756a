import type { VNode } from 'preact'
import { useState } from 'preact/hooks'
import type { ApprovalView } from '#metegate/api/views'
import { counted } from '../format.js'
import { useLive } from '../live.js'
import { Awaited, Empty, Loaded, Page } from '../parts/layout.js'
import { href } from '../place.js'
import { ApprovalCard } from './approval-card.js'

const SHOWN = 25
const MAX_KEPT = 200
const DECIDED_EVERY_MS = 30_000

export function ApprovalsPage(): VNode {
  const live = useLive<ApprovalView[]>('/v1/approvals', { limit: SHOWN })
  // A card keeps its place when it is decided, here or elsewhere. Or the next would slide under someone's finger.
  const [seen, setSeen] = useState(new Map<string, ApprovalView>())
  if (seen.size > MAX_KEPT) seen.clear()
  for (const approval of live.data ?? []) seen.set(approval.id, approval)
  return (
    <Page title="Approvals">
      <Loaded from={live}>
        {(pending) => (
          <div class="cards">
            {[...seen.values()].map((approval) => (
              <Kept key={approval.id} last={approval} waiting={pending.includes(approval)} />
            ))}
            {seen.size > pending.length && (
              <button type="button" class="plain" onClick={() => setSeen(new Map())}>
                Hide those that are decided
              </button>
            )}
            {pending.length === SHOWN && (
              <p class="muted">These are the oldest {counted(SHOWN, 'request')}. More come as they are decided.</p>
            )}
            {pending.length === 0 && (
              <Empty title="Nothing is waiting for a decision.">
                When an agent asks for something that needs a person, such as a refund or more budget, it appears here.
              </Empty>
            )}
          </div>
        )}
      </Loaded>
    </Page>
  )
}

function Kept({ last, waiting }: { last: ApprovalView; waiting: boolean }): VNode {
  const { data, error } = useLive<ApprovalView>(waiting ? undefined : `/v1/approvals/${last.id}`, {}, DECIDED_EVERY_MS)
  return <ApprovalCard approval={data ?? (error === undefined ? last : { ...last, status: 'expired' })} />
}

export function ApprovalPage({ id }: { id: string }): VNode {
  const live = useLive<ApprovalView>(`/v1/approvals/${id}`)
  if (live.data === undefined) return <Awaited title="Approval" from={live} />
  return (
    <Page title="Approval" actions={<a href={href('approvals')}>All approvals</a>}>
      <div class="cards">
        <ApprovalCard approval={live.data} />
      </div>
    </Page>
  )
}
