// The Spend page. Its figures are those of `metegate spend`, from the same route.

import type { VNode } from 'preact'
import { spendCsv } from '#metegate/ledger/csv'
import { dollars, type SpendReport } from '#metegate/ledger/spend/report'
import { isoDay } from '#metegate/ledger/spend/sums'
import { DAY_MS } from '#metegate/syntax/duration'
import { useAction } from '../../action.js'
import { get, type Query } from '../../api.js'
import { Chart } from '../../components/chart.js'
import { SafeText } from '../../components/inline.js'
import { EmptyState, ErrorNotice, Loaded, PageLayout, Panel, TextButton, ToggleGroup } from '../../components/layout.js'
import { download } from '../../download.js'
import { amounts, compactNumber, counted } from '../../format.js'
import { usePolled } from '../../polling.js'
import { useQuery } from '../../router.js'
import { Breakdown, DIMENSIONS } from './breakdown.js'
import { PoolsPanel } from './pools.js'

const RANGES = ['7d', '30d', '90d', 'month']
/** The chart is drawn in cents, since it marks only whole numbers on its axis. */
const CENTS = 100

export function SpendPage(): VNode {
  const [query, setQuery] = useQuery()
  const { range = '30d', day } = query
  const filters = [...DIMENSIONS, 'day'].flatMap((name) => (query[name] ? [[name, query[name]] as const] : []))
  const { day: _, ...labels } = Object.fromEntries(filters)
  const selection = { ...labels, since: day || firstDayOf(range), until: day }
  const byDay = usePolled<SpendReport>('/v1/spend', { ...selection, by: 'day' })
  const exporting = useAction()
  const actions = (
    <>
      <ToggleGroup
        label="Range"
        options={RANGES}
        value={day ? '' : range}
        onChange={(range) => setQuery({ range, day: undefined })}
      />
      <button type="button" disabled={exporting.busy} onClick={() => exporting.run(() => exportCsv(selection))}>
        Export CSV
      </button>
    </>
  )
  return (
    <PageLayout title="Spend" actions={actions}>
      <ErrorNotice message={exporting.error} />
      {filters.map(([name, value]) => (
        <p key={name} class="notice">
          Only the {name}{' '}
          <strong>
            <SafeText>{value}</SafeText>
          </strong>
          . <TextButton onClick={() => setQuery({ [name]: undefined })}>Show every {name}</TextButton>
        </p>
      ))}
      <Loaded from={byDay}>
        {(report) =>
          report.rows.length === 0 ? (
            <EmptyState title="Nothing was spent in this time.">
              Calls to a provider under <code>models</code> appear here, and so do calls that have a <code>cost</code>.
            </EmptyState>
          ) : (
            <DaysPanel report={report} onPick={(day) => setQuery({ day })} />
          )
        }
      </Loaded>
      <PoolsPanel profile={query.profile} />
      {byDay.data !== undefined && byDay.data.rows.length > 0 && (
        <div class="columns wide">
          {DIMENSIONS.map((by) => (
            <Breakdown key={by} by={by} selection={selection} />
          ))}
        </div>
      )}
    </PageLayout>
  )
}

function DaysPanel({ report, onPick }: { report: SpendReport; onPick(day: string): void }): VNode {
  const { since, until, rows, total } = report
  const dayCount = (Date.parse(until) - Date.parse(since)) / DAY_MS + 1
  const days = Array.from({ length: dayCount }, (_, index) => isoDay(Date.parse(since) + index * DAY_MS))
  const byDay = new Map(rows.map((row) => [row.day, row]))
  const cents = (figure: 'usd' | 'held'): number[] => days.map((day) => Number(byDay.get(day)?.[figure] ?? 0) * CENTS)
  const counts = [counted(total.calls, 'call'), total.tokens > 0 && `${compactNumber(total.tokens)} tokens`]
  return (
    <Panel title="By day" aside={<span class="muted">{since === until ? since : `${since} to ${until}`}, in UTC</span>}>
      <Chart
        label={`Dollars by day: ${dollars(total.usd)} spent and ${dollars(total.held)} held in all`}
        times={days.map((day) => Date.parse(day) / 1000)}
        series={[
          { name: 'spent', tone: 'accent', values: cents('usd'), summary: dollars(total.usd) },
          { name: 'held', tone: 'warn', values: cents('held'), summary: dollars(total.held) },
        ]}
        bars
        daily
        format={(value) => dollars(value / CENTS)}
        onPick={(time) => onPick(isoDay(time * 1000))}
      />
      <p class="muted">
        {[...counts, amounts(total.other)].filter(Boolean).join(', ')}.
        {total.held !== '0' && ' What is held is the most that the running calls can cost.'}
        {total.unreported > 0 &&
          ` ${counted(total.unreported, 'call')} reported no usage, and cost all that had been reserved.`}
      </p>
    </Panel>
  )
}

async function exportCsv(selection: Query): Promise<void> {
  const report = await get<SpendReport>('/v1/spend', { ...selection, by: ['day', ...DIMENSIONS].join() })
  const labels = DIMENSIONS.flatMap((name) => (selection[name] === undefined ? [] : String(selection[name])))
  download(['spend', ...labels, 'since', report.since], 'csv', [spendCsv(report)])
}

/** Today is the last day of every range. An address with an unknown range gets the default of the API. */
function firstDayOf(range: string): string | undefined {
  if (range === 'month') return isoDay(Date.now()).replace(/\d\d$/, '01')
  return RANGES.includes(range) ? isoDay(Date.now() - (Number.parseInt(range, 10) - 1) * DAY_MS) : undefined
}
