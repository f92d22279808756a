import type { VNode } from 'preact'
import type { BarView } from '#metegate/api/admin/contracts'
import type { SiteView } from '#metegate/api/admin/sites'
import { post } from '../api.js'
import { counted, number } from '../format.js'
import { useLive } from '../live.js'
import { Confirm } from '../parts/confirm.js'
import { Empty, Loaded, Page, Panel, Table } from '../parts/layout.js'
import { Badge, Text, Time } from '../parts/text.js'
import { href } from '../place.js'
import { useMay } from '../user.js'
import { Branch } from './grant-tree.js'
import { Observed } from './observed.js'

const EVERY_MS = 4000

export function SitesPage(): VNode {
  const live = useLive<SiteView[]>('/v1/sites', {}, EVERY_MS)
  const audits = useMay('auditor')
  return (
    <Page title="Sites">
      <Loaded from={live}>
        {(sites) => (
          <>
            {sites.length === 0 && (
              <Empty title="No site is behind this gateway.">
                Name one under <code>sites</code> in the config, and agents that visit it can be given contracts. With{' '}
                <code>mode: observe</code> nothing is refused, and this page shows what would have been.
              </Empty>
            )}
            {sites.map((site) => (
              <Site key={site.name} site={site} />
            ))}
            {audits && sites.some(({ mode }) => mode === 'observe') && <Observed />}
          </>
        )}
      </Loaded>
      <Bars />
    </Page>
  )
}

function Site({ site }: { site: SiteView }): VNode {
  const { name, url, mode, contracts, visitors, workloads } = site
  const revokes = useMay('issuer')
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
          <div class="heading">
            <h3>
              <Text>{workload}</Text>
            </h3>
            <span class="muted">
              of <Text>{subject}</Text>
            </span>
            <div class="actions">
              {revokes && (
                <Confirm
                  verb="Revoke"
                  question="Revoke this workload?"
                  act={(reason) => post('/v1/grants/revoke', { workload, reason })}
                >
                  All contracts of <Text>{workload}</Text> end at once, and it gets no new one until an operator lifts
                  the bar.
                </Confirm>
              )}
            </div>
          </div>
          <ul class="tree">
            {contracts.map((contract) => (
              <Branch key={contract.id} grant={contract} />
            ))}
          </ul>
        </div>
      ))}
      {shown < contracts && (
        <p class="more muted">
          These are the newest {number(shown)}.{' '}
          <a href={href('grants', undefined, { search: name })}>Search all grants</a>
        </p>
      )}
    </Panel>
  )
}

function Bars(): VNode | null {
  const { data: bars = [] } = useLive<BarView[]>('/v1/bars', {}, EVERY_MS)
  const operates = useMay()
  if (bars.length === 0) return null
  const lift = ({ kind, name }: BarView): VNode => (
    <Confirm
      verb="Lift"
      tone="primary"
      question={`Lift the bar on this ${kind}?`}
      act={(reason) => post('/v1/bars/lift', { [kind]: name, reason })}
    >
      <Text>{name}</Text> may negotiate again. Its old contracts stay revoked.
    </Confirm>
  )
  return (
    <Panel title="Barred" aside={<span class="muted">These get no contract</span>}>
      <Table
        rows={bars}
        columns={[
          { name: 'Who', kind: 'prose', cell: ({ kind, name }) => <Text>{`${kind} ${name}`}</Text> },
          { name: 'Reason', kind: 'prose', cell: ({ reason }) => <Text>{reason}</Text> },
          { name: 'By', kind: 'minor', cell: ({ by }) => by },
          { name: 'When', kind: 'minor', cell: ({ at }) => <Time at={at} /> },
          operates && { name: 'Action', kind: 'number', cell: lift },
        ]}
      />
    </Panel>
  )
}
