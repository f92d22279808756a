import type { VNode } from 'preact'
import { dollars, type SpendLine, type SpendReport } from '#metegate/ledger/spend/report'
import { type Query, withQuery } from '../../api.js'
import { ProgressBar } from '../../components/gauges.js'
import { SafeText } from '../../components/inline.js'
import { DataTable, Loaded, Panel, TextButton } from '../../components/layout.js'
import { amounts, compactNumber, number } from '../../format.js'
import { useRemembered } from '../../page-memory.js'
import { usePolled } from '../../polling.js'
import { href, useQuery } from '../../router.js'

export const DIMENSIONS = ['profile', 'agent', 'task', 'model'] as const
/** A table starts with this many rows, which keeps its panel short. */
const INITIAL_ROWS = 8

/** Ranks the profiles, agents, tasks or models by what they spent. Each name is a link that filters the page by it. */
export function Breakdown({ by, selection }: { by: (typeof DIMENSIONS)[number]; selection: Query }): VNode {
  const [query] = useQuery()
  const [limit, setLimit] = useRemembered(`spend by ${by}`, INITIAL_ROWS)
  const polled = usePolled<SpendReport>('/v1/spend', { ...selection, by, limit })
  const label = (row: SpendLine, { total }: SpendReport): VNode => (
    <div class="share">
      {row[by] ? (
        <a href={withQuery(href('spend'), { ...query, [by]: row[by] })}>
          <SafeText>{row[by]}</SafeText>
        </a>
      ) : (
        <span class="muted">None</span>
      )}
      <ProgressBar share={Number(row.usd) / Number(total.usd) || 0} />
    </div>
  )
  return (
    <Panel title={`By ${by}`}>
      <Loaded from={polled}>
        {(report) => (
          <>
            <DataTable
              rows={report.rows}
              columns={[
                {
                  name: by.replace(/^./, (first) => first.toUpperCase()),
                  kind: 'wide',
                  cell: (row) => label(row, report),
                },
                { name: 'Spent', kind: 'number', cell: spent },
                report.total.held !== '0' && { name: 'Held', kind: 'number', cell: ({ held }) => dollars(held) },
                { name: 'Calls', kind: 'number minor', cell: ({ calls }) => number(calls) },
                { name: 'Tokens', kind: 'number minor', cell: ({ tokens }) => compactNumber(tokens) },
              ]}
            />
            {report.omitted > 0 && (
              <p class="more muted">
                These are {number(report.rows.length)} of {number(report.rows.length + report.omitted)}.{' '}
                <TextButton onClick={() => setLimit(limit * 4)}>Show more</TextButton>
              </p>
            )}
          </>
        )}
      </Loaded>
    </Panel>
  )
}

function spent({ usd, other }: SpendLine): VNode {
  return (
    <>
      <span title={`${usd} usd`}>{dollars(usd)}</span>
      {Object.entries(other).map(([unit, value]) => (
        <div key={unit}>{amounts({ [unit]: value })}</div>
      ))}
    </>
  )
}
