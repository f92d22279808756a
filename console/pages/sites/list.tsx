import type { ComponentChildren, VNode } from 'preact'
import { useContext } from 'preact/hooks'
import type { BarView } from '#metegate/api/admin/contracts'
import type { SiteView } from '#metegate/api/admin/sites'
import { Team } from '#metegate/auth/team'
import { Confirm } from '../../components/confirm.js'
import { Badge, SafeText, Time } from '../../components/inline.js'
import {
  DataTable,
  EmptyState,
  HeadingRow,
  Loaded,
  PageLayout,
  Panel,
  SearchField,
  ShowMore,
  TextButton,
  ToggleGroup,
} from '../../components/layout.js'
import { CurrentUser, useHasRole } from '../../current-user.js'
import { counted, number } from '../../format.js'
import { useRemembered } from '../../page-memory.js'
import { usePolled } from '../../polling.js'
import { useQuery } from '../../router.js'
import { GrantRow } from '../grants/tree.js'
import { ObservedRefusals } from './observed-refusals.js'

/** Each read lists every site's contracts, so this page polls less often than the default. */
const POLL_MS = 4000

/** Each site lists this many contracts at first, and "Show more" raises that up to `MAX_SHOWN`. Both are round guesses. */
const INITIAL_SHOWN = 20
const MAX_SHOWN = 1000
/** The list of bars starts with this many, so that the contracts below it stay in sight. */
const INITIAL_BARS = 5
const SORTS = ['refusals', 'newest']

export function SitesPage(): VNode {
  const [{ search = '', sort = 'refusals' }, setQuery] = useQuery()
  const [limit, setLimit] = useRemembered('contracts shown', INITIAL_SHOWN)
  const polled = usePolled<SiteView[]>('/v1/sites', { search, sort, limit }, POLL_MS)
  const user = useContext(CurrentUser)
  const seesAllSites = !new Team(user, ['auditor']).isLimited
  const showMore = limit < MAX_SHOWN && <TextButton onClick={() => setLimit(limit * 4)}>Show more</TextButton>
  const actions = (
    <>
      <SearchField hint="Workload, subject, purpose or id" />
      <ToggleGroup label="Sort by" options={SORTS} value={sort} onChange={(sort) => setQuery({ sort })} />
    </>
  )
  return (
    <PageLayout title="Sites" actions={actions}>
      <BarsPanel search={search} />
      <Loaded from={polled}>
        {(sites) => (
          <>
            {sites.length === 0 && (
              <EmptyState title="No site is behind this gateway.">
                Name one under <code>sites</code> in the config, and agents that visit it can be given contracts. With{' '}
                <code>mode: observe</code> nothing is refused, and this page shows what would have been.
              </EmptyState>
            )}
            {seesAllSites && !search && sites.some(({ mode }) => mode === 'observe') && <ObservedRefusals />}
            {sites.map((site) => (
              <SitePanel key={site.name} site={site} more={showMore || 'Search to find the others.'} />
            ))}
          </>
        )}
      </Loaded>
    </PageLayout>
  )
}

function SitePanel({ site, more }: { site: SiteView; more: ComponentChildren }): VNode {
  const { name, url, mode, contracts, matching, visitors, workloads } = site
  const canRevoke = useHasRole('issuer')
  const shown = workloads.reduce((sum, workload) => sum + workload.contracts.length, 0)
  const aside = (
    <>
      <Badge tone={mode === 'observe' ? 'warn' : 'good'}>{mode}</Badge>
      <span class="muted">
        {[url, counted(contracts, 'contract'), counted(visitors, 'anonymous visitor')].filter(Boolean).join(' · ')}
      </span>
    </>
  )
  return (
    <Panel title={name} aside={aside}>
      {contracts === 0 && <p class="muted">No workload holds a contract now.</p>}
      {contracts > 0 && matching === 0 && <p class="muted">No contract matches.</p>}
      {workloads.map(({ workload, subject, contracts }) => (
        <div class="workload" key={workload}>
          <HeadingRow actions={canRevoke && <RevokeWorkloadButton workload={workload} />}>
            <h3>
              <SafeText>{workload}</SafeText>
            </h3>
            <span class="muted">
              of <SafeText>{subject}</SafeText>
            </span>
          </HeadingRow>
          <ul class="tree">
            {contracts.map((contract) => (
              <GrantRow key={contract.id} grant={contract} />
            ))}
          </ul>
        </div>
      ))}
      {shown < matching && (
        <p class="more muted">
          These are {number(shown)} of {number(matching)}. {more}
        </p>
      )}
    </Panel>
  )
}

function RevokeWorkloadButton({ workload }: { workload: string }): VNode {
  return (
    <Confirm
      verb="Revoke"
      question="Revoke this workload?"
      reasonFor="the agent and the ledger"
      path="/v1/grants/revoke"
      body={{ workload }}
    >
      All contracts of <SafeText>{workload}</SafeText> end at once, and it gets no new one until an operator lifts the
      bar.
    </Confirm>
  )
}

/** Lists the workloads and subjects that are barred from getting contracts. */
function BarsPanel({ search }: { search: string }): VNode | null {
  const { data = [] } = usePolled<BarView[]>('/v1/bars', {}, POLL_MS)
  const bars = data.filter(({ name }) => name.toLowerCase().includes(search.trim().toLowerCase()))
  const isOperator = useHasRole('operator')
  if (bars.length === 0) return null
  const lift = ({ kind, name }: BarView): VNode => (
    <Confirm
      verb="Lift"
      tone="primary"
      question={`Lift the bar on this ${kind}?`}
      path="/v1/bars/lift"
      body={{ [kind]: name }}
    >
      <SafeText>{name}</SafeText> may negotiate again. Its old contracts stay revoked.
    </Confirm>
  )
  return (
    <Panel title="Barred" aside={<span class="muted">These get no contract</span>}>
      <ShowMore name="bars" items={bars} initial={INITIAL_BARS}>
        {(shown) => (
          <DataTable
            rows={shown}
            columns={[
              { name: 'Who', kind: 'prose', cell: ({ kind, name }) => <SafeText>{`${kind} ${name}`}</SafeText> },
              { name: 'Reason', kind: 'prose', cell: ({ reason }) => <SafeText>{reason}</SafeText> },
              { name: 'By', kind: 'minor', cell: ({ by }) => by },
              { name: 'When', kind: 'minor', cell: ({ at }) => <Time at={at} /> },
              isOperator && { name: 'Action', kind: 'number', cell: lift },
            ]}
          />
        )}
      </ShowMore>
    </Panel>
  )
}
