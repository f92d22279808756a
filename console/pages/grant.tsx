import type { VNode } from 'preact'
import type { Budget } from '#metegate/grants/budget'
import { post } from '../api.js'
import { useLive } from '../live.js'
import { Confirm } from '../parts/confirm.js'
import { EntryList } from '../parts/entry-list.js'
import { Awaited, Page, Panel } from '../parts/layout.js'
import { Badge, Holder, Text } from '../parts/text.js'
import { href } from '../place.js'
import { useMay } from '../user.js'
import { GrantTree } from './grant-tree.js'
import { Standing } from './standing.js'

const ANCESTOR_EVERY_MS = 60_000

export function GrantPage({ id }: { id: string }): VNode {
  const live = useLive<Budget>(`/v1/grants/${id}`)
  const [audits, revokes] = [useMay('auditor'), useMay('issuer')]
  const grant = live.data
  if (grant === undefined) return <Awaited title="Grant" from={live} />
  const actions = (
    <>
      {audits && (
        <a class="button" href={href('statement', grant.id)}>
          Statement
        </a>
      )}
      {revokes && grant.status === 'active' && <Revoke grant={grant} />}
    </>
  )
  const own = { grant: grant.id, since: grant.issued_at }
  return (
    <Page title={grant.agent} aside={<Badge>{grant.status}</Badge>} actions={actions}>
      <Standing grant={grant} />
      <Panel title="Delegation">
        <ol class="lineage">
          {grant.parent && <Ancestor id={grant.parent} />}
          <li aria-current="true">
            <Holder agent={grant.agent} task={grant.task} />
          </li>
        </ol>
        <GrantTree query={{ parent: grant.id }} empty={<p class="muted">It has delegated nothing.</p>} />
      </Panel>
      {audits && (
        <>
          <Panel title="Renewals">
            <EntryList
              filter={{ ...own, event: 'renew' }}
              page={10}
              oneGrant
              empty={<p class="muted">No allowance has been extended or refilled.</p>}
            />
          </Panel>
          <Panel
            title="Latest entries"
            actions={<a href={href('ledger', undefined, { grant: grant.id })}>Open in the ledger</a>}
          >
            <EntryList filter={own} page={10} oneGrant empty={<p class="muted">The ledger has none.</p>} />
          </Panel>
        </>
      )}
    </Page>
  )
}

function Revoke({ grant }: { grant: Budget }): VNode {
  return (
    <Confirm
      verb="Revoke"
      question="Revoke this grant?"
      act={(reason) => post('/v1/grants/revoke', { id: grant.id, reason })}
    >
      <Text>{grant.agent}</Text> and all that it has delegated stop at once, and their open streams are cut. This cannot
      be undone.
      {grant.workload && ' Its workload gets no new contract until an operator lifts the bar.'}
    </Confirm>
  )
}

function Ancestor({ id }: { id: string }): VNode | null {
  const { data } = useLive<Budget>(`/v1/grants/${id}`, {}, ANCESTOR_EVERY_MS)
  if (data === undefined) return null
  return (
    <>
      {data.parent && <Ancestor id={data.parent} />}
      <li>
        <Holder grant={id} agent={data.agent} task={data.task} />
      </li>
    </>
  )
}
