import type { VNode } from 'preact'
import type { Shortages } from '#metegate/api/admin/shortages'
import type { Budget } from '#metegate/grants/budget'
import type { Query } from '../../api.js'
import { Confirm } from '../../components/confirm.js'
import { EntryList } from '../../components/entry-list.js'
import { Badge, GrantHolder, LedgerLink, SafeText } from '../../components/inline.js'
import { Loaded, LoadingPage, PageLayout, Panel } from '../../components/layout.js'
import { useHasRole } from '../../current-user.js'
import { usePolled } from '../../polling.js'
import { href } from '../../router.js'
import { ExtendButton, RaiseButton, ShortageList } from './amend.js'
import { GrantBudget } from './budget.js'
import { GrantTree } from './tree.js'

/** Only an ancestor's agent and task are shown, and those do not change, so it is polled rarely. */
const ANCESTOR_POLL_MS = 60_000
/** Each list of entries starts with this many, so that the page stays short. */
const ENTRIES_SHOWN = 10

export function GrantDetailPage({ id }: { id: string }): VNode {
  const polled = usePolled<Budget>(`/v1/grants/${id}`)
  const meters = usePolled<Shortages>(`/v1/grants/${id}/shortages`)
  const canAudit = useHasRole('auditor')
  const canRevoke = useHasRole('issuer')
  const grant = polled.data
  if (grant === undefined) return <LoadingPage title="Grant" error={polled.error?.message} />
  const actions = (
    <>
      {canAudit && (
        <a class="button" href={href('statement', grant.id)}>
          Statement
        </a>
      )}
      {grant.status === 'active' && (
        <>
          {meters.data && <RaiseButton id={grant.id} agent={grant.agent} limits={meters.data.limits} />}
          <ExtendButton grant={grant} />
        </>
      )}
      {canRevoke && grant.status === 'active' && <RevokeGrantButton grant={grant} />}
    </>
  )
  const entryList = (query: Query, emptyText: string): VNode => {
    const filter = { grant: grant.id, since: grant.issued_at, ...query }
    return <EntryList filter={filter} pageSize={ENTRIES_SHOWN} oneGrant empty={<p class="muted">{emptyText}</p>} />
  }
  return (
    <PageLayout title={grant.agent} aside={<Badge>{grant.status}</Badge>} actions={actions}>
      <Loaded from={meters}>{({ shortages }) => <ShortageList grant={grant} shortages={shortages} />}</Loaded>
      <GrantBudget grant={grant} />
      <Panel title="Delegation">
        <ol class="lineage">
          {grant.parent && <Ancestors id={grant.parent} />}
          <li aria-current="true">
            <GrantHolder agent={grant.agent} task={grant.task} />
          </li>
        </ol>
        <GrantTree query={{ parent: grant.id }} empty={<p class="muted">It has delegated nothing.</p>} />
      </Panel>
      {canAudit && (
        <>
          <Panel title="Renewals">{entryList({ event: 'renew' }, 'No allowance has been extended or refilled.')}</Panel>
          <Panel title="Latest entries" actions={<LedgerLink filter={{ grant: grant.id }} />}>
            {entryList({}, 'The ledger has none.')}
          </Panel>
        </>
      )}
    </PageLayout>
  )
}

function RevokeGrantButton({ grant }: { grant: Budget }): VNode {
  return (
    <Confirm
      verb="Revoke"
      question="Revoke this grant?"
      reasonFor="the agent and the ledger"
      path="/v1/grants/revoke"
      body={{ id: grant.id }}
    >
      <SafeText>{grant.agent}</SafeText> and all that it has delegated stop at once, and their open streams are cut.
      This cannot be undone.
      {grant.workload && ' Its workload gets no new contract until an operator lifts the bar.'}
    </Confirm>
  )
}

/** Renders a list item for the grant `id` and for each grant above it, the root first. */
function Ancestors({ id }: { id: string }): VNode | null {
  const { data } = usePolled<Budget>(`/v1/grants/${id}`, {}, ANCESTOR_POLL_MS)
  if (data === undefined) return null
  return (
    <>
      {data.parent && <Ancestors id={data.parent} />}
      <li>
        <GrantHolder grant={id} agent={data.agent} task={data.task} />
      </li>
    </>
  )
}
