import type { VNode } from 'preact'
import { EmptyState, PageLayout, SearchField, ToggleGroup } from '../../components/layout.js'
import { useQuery } from '../../router.js'
import { GrantTree } from './tree.js'

const SEARCH_HINT = 'Agent, task, purpose, profile or id'
const STATUSES = ['active', 'revoked', 'expired', 'all']

export function GrantsPage(): VNode {
  const [{ status = 'active', search = '' }, setQuery] = useQuery()
  const actions = (
    <>
      <SearchField hint={SEARCH_HINT} />
      <ToggleGroup label="Status" options={STATUSES} value={status} onChange={(status) => setQuery({ status })} />
    </>
  )
  // A child may have ended while its root has not, so the revoked and the expired grants are listed flat.
  const asTrees = !search && (status === 'active' || status === 'all')
  const query = { status: status === 'all' ? undefined : status, search, parent: asTrees ? 'none' : undefined }
  const empty = (
    <EmptyState title={`No ${query.status ?? ''} grants${search ? ' match' : ''}.`}>
      A grant is one job's authority. Issue one with <code>metegate grant issue PROFILE --agent NAME --task NAME</code>.
    </EmptyState>
  )
  return (
    <PageLayout title="Grants" actions={actions}>
      <div class="panel flush">
        <GrantTree query={query} empty={empty} />
      </div>
    </PageLayout>
  )
}
