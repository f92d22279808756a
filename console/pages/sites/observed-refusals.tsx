import type { VNode } from 'preact'
import type { Observed } from '#metegate/monitor/stats/observed'
import { describeOperation } from '../../components/entry-text.js'
import { LedgerLink, SafeCode, SafeText, Time } from '../../components/inline.js'
import { DataTable, Loaded, Panel, ShowMore } from '../../components/layout.js'
import { counted, number } from '../../format.js'
import { usePolled } from '../../polling.js'

/** The table starts with this many rows, so that the contracts below it stay in sight. */
const INITIAL_ROWS = 5

/** Sums up the requests that sites in `mode: observe` let through, but would otherwise have refused. */
export function ObservedRefusals(): VNode {
  const polled = usePolled<Observed>('/v1/sites/observed')
  const { since, requests = 0 } = polled.data ?? {}
  return (
    <Panel
      title="What observe mode would have refused"
      aside={requests > 0 && <span class="muted">{counted(requests, 'request')} in the last 7 days</span>}
      actions={<LedgerLink filter={{ door: 'site', event: 'refuse', observed: 'true', since }} />}
    >
      <Loaded from={polled}>
        {({ groups }) =>
          groups.length === 0 ? (
            <p class="muted">Nothing in the last 7 days.</p>
          ) : (
            <ShowMore name="observed" items={groups} initial={INITIAL_ROWS}>
              {(shown) => <GroupTable groups={shown} />}
            </ShowMore>
          )
        }
      </Loaded>
    </Panel>
  )
}

function GroupTable({ groups }: Pick<Observed, 'groups'>): VNode {
  return (
    <DataTable
      rows={groups}
      columns={[
        { name: 'Who', kind: 'prose', cell: ({ visitor }) => <SafeText>{visitor}</SafeText> },
        { name: 'Why', cell: ({ code }) => code },
        { name: 'Site', kind: 'minor', cell: ({ host }) => host },
        {
          name: 'Latest',
          kind: 'prose minor',
          cell: ({ latest }) => <SafeCode>{describeOperation(latest.operation, latest.target)}</SafeCode>,
        },
        { name: 'When', kind: 'number minor', cell: ({ latest }) => <Time at={latest.time} /> },
        { name: 'Requests', kind: 'number', cell: ({ requests }) => number(requests) },
      ]}
    />
  )
}
