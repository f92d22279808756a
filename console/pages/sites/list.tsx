import type { VNode } from 'preact'
import type { BarView } from '#metegate/api/admin/contracts'
import type { SiteView } from '#metegate/api/admin/sites'
import { withQuery } from '../../api.js'
import { Confirm } from '../../components/confirm.js'
import { Badge, SafeText, Time } from '../../components/inline.js'
import { DataTable, EmptyState, HeadingRow, Loaded, PageLayout, Panel } from '../../components/layout.js'
import { useHasRole } from '../../current-user.js'
import { counted, number } from '../../format.js'
import { usePolled } from '../../polling.js'
import { href } from '../../router.js'
import { GrantRow } from '../grants/tree.js'
import { ObservedRefusals } from './observed-refusals.js'

/** Each read lists every site's contracts, so this page polls less often than the default. */
const POLL_MS = 4000

export function SitesPage(): VNode {
  const polled = usePolled<SiteView[]>('/v1/sites', {}, POLL_MS)
  const canAudit = useHasRole('auditor')
  return (
    <PageLayout title="Sites">
      <Loaded from={polled}>
        {(sites) => (
          <>
            {sites.length === 0 && (
              <EmptyState title="No site is behind this gateway.">
                Name one under <code>sites</code> in the config, and agents that visit it can be given contracts. With{' '}
                <code>mode: observe</code> nothing is refused, and this page shows what would have been.
              </EmptyState>
            )}
            {sites.map((site) => (
              <SitePanel key={site.name} site={site} />
            ))}
            {canAudit && sites.some(({ mode }) => mode === 'observe') && <ObservedRefusals />}
          </>
        )}
      </Loaded>
      <BarsPanel />
    </PageLayout>
  )
}

function SitePanel({ site }: { site: SiteView }): VNode {
  const { name, url, mode, contracts, visitors, workloads } = site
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
      {shown < contracts && (
        <p class="more muted">
          These are the newest {number(shown)}.{' '}
          <a href={withQuery(href('grants'), { search: name })}>Search all grants</a>
        </p>
      )}
    </Panel>
  )
}

function RevokeWorkloadButton({ workload }: { workload: string }): VNode {
  return (
    <Confirm verb="Revoke" question="Revoke this workload?" path="/v1/grants/revoke" body={{ workload }}>
      All contracts of <SafeText>{workload}</SafeText> end at once, and it gets no new one until an operator lifts the
      bar.
    </Confirm>
  )
}

/** Lists the workloads and subjects that are barred from getting contracts. */
function BarsPanel(): VNode | null {
  const { data: bars = [] } = usePolled<BarView[]>('/v1/bars', {}, POLL_MS)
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
      <DataTable
        rows={bars}
        columns={[
          { name: 'Who', kind: 'prose', cell: ({ kind, name }) => <SafeText>{`${kind} ${name}`}</SafeText> },
          { name: 'Reason', kind: 'prose', cell: ({ reason }) => <SafeText>{reason}</SafeText> },
          { name: 'By', kind: 'minor', cell: ({ by }) => by },
          { name: 'When', kind: 'minor', cell: ({ at }) => <Time at={at} /> },
          isOperator && { name: 'Action', kind: 'number', cell: lift },
        ]}
      />
    </Panel>
  )
}
