import type { VNode } from 'preact'
import { Choice, Empty, Page } from '../parts/layout.js'
import { Search } from '../parts/search.js'
import { useQuery } from '../place.js'
import { GrantTree } from './grant-tree.js'

export function GrantsPage(): VNode {
  const [{ status = 'active', search }, setQuery] = useQuery()
  const actions = (
    <>
      <Search label="Agent, task, profile or id" />
      <Choice
        label="Status"
        options={['active', 'revoked', 'expired', 'all']}
        value={status}
        onChange={(status) => setQuery({ status })}
      />
    </>
  )
  // A child may have ended while its root has not, so only these two can be shown as whole trees.
  const asTrees = !search && (status === 'active' || status === 'all')
  const query = { status: status === 'all' ? undefined : status, search, parent: asTrees ? 'none' : undefined }
  const empty = (
    <Empty title={`No ${query.status ?? ''} grants${search ? ' match' : ''}.`}>
      A grant is one job's authority. Issue one with <code>metegate grant issue PROFILE --agent NAME --task NAME</code>.
    </Empty>
  )
  return (
    <Page title="Grants" actions={actions}>
      <div class="panel flush">
        <GrantTree query={query} empty={empty} />
      </div>
    </Page>
  )
}
