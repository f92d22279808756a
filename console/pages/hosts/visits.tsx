import type { VNode } from 'preact'
import { useEffect } from 'preact/hooks'
import type { SummaryPage } from '#metegate/api/admin/ledger'
import { summaryCsv } from '#metegate/ledger/csv'
import { LedgerSummary, type SummaryRow } from '#metegate/ledger/summary'
import { readTime } from '#metegate/syntax/time'
import { get } from '../../api.js'
import { SafeText, Time } from '../../components/inline.js'
import { DataTable, Loading, Panel, ShowMore, TextButton, ToggleGroup } from '../../components/layout.js'
import { download } from '../../download.js'
import { bytes, number, shortTime } from '../../format.js'
import { useRemembered } from '../../page-memory.js'
import { ledgerHref, useQuery } from '../../router.js'

const RANGES = ['1h', '24h', '7d', 'all']
/** The table starts with this many rows. The value is a round guess. */
const INITIAL_ROWS = 20
/** One request sums at most this many entries, which is the most that the admin API allows. */
const PAGE_SIZE = 5000
/** One request counts for no longer than this. The first is sent only once the host has loaded, so it must be short. */
const COUNT_TIME_LIMIT = '75ms'
/** After a failure, the count goes on from where it was this much later. The value is a round guess. */
const RETRY_MS = 2000

/** A count in progress, from the newest entry back. */
interface VisitCount {
  since?: string
  summary: LedgerSummary
  last?: SummaryPage
  error?: string
}

/** Shows who visited a host how often. It has the rows of `metegate ledger --host HOST --summary`. */
export function VisitsPanel({ host }: { host: string }): VNode {
  const [{ range = '7d' }, setQuery] = useQuery()
  const [count, setCount] = useRemembered(`visits ${range}`, startCount(range))
  const { since, summary, last, error } = count
  useEffect(() => {
    if (last?.more === false) return undefined
    let isCurrent = true
    const query = {
      host,
      since,
      direction: 'backward',
      cursor: last?.cursor,
      limit: PAGE_SIZE,
      within: COUNT_TIME_LIMIT,
    }
    const readNext = async (): Promise<void> => {
      const page = await get<SummaryPage>('/v1/ledger/summary', query).catch((failure: Error) => failure)
      if (!isCurrent) return
      if (page instanceof Error) return setCount({ ...count, error: page.message })
      for (const row of page.rows) summary.addRow(row)
      setCount({ since, summary, last: page })
    }
    const timer = setTimeout(readNext, error === undefined ? 0 : RETRY_MS)
    return () => {
      isCurrent = false
      clearTimeout(timer)
    }
  }, [count])

  const rows = summary.rows()
  const isWhole = last?.more === false
  const actions = (
    <>
      <TextButton onClick={() => setCount(startCount(range))}>Count again</TextButton>
      <ToggleGroup label="Range" options={RANGES} value={range} onChange={(range) => setQuery({ range })} />
      <button
        type="button"
        disabled={!isWhole}
        onClick={() => download(['visits', host, range], 'csv', [summaryCsv(rows)])}
      >
        Export CSV
      </button>
    </>
  )
  const progress = last?.reached && <span class="muted">Counting, and back to {shortTime(last.reached)} so far…</span>
  return (
    <Panel title="Visits" aside={progress} actions={actions}>
      {(last === undefined || error !== undefined) && <Loading error={error} />}
      {isWhole && rows.length === 0 && <p class="muted">The ledger has none in this time.</p>}
      {rows.length > 0 && (
        <ShowMore name="visits" items={rows} initial={INITIAL_ROWS}>
          {(shown) => <VisitTable rows={shown} host={host} since={since} />}
        </ShowMore>
      )}
    </Panel>
  )
}

function startCount(range: string): VisitCount {
  const since = readTime(range, { edge: 'start', zone: 'local' })
  return { since: since === undefined ? undefined : new Date(since).toISOString(), summary: new LedgerSummary() }
}

function VisitTable({ rows, host, since }: { rows: SummaryRow[]; host: string; since?: string }): VNode {
  const visitor = ({ agent, task, operation }: SummaryRow): VNode => (
    <>
      <a href={ledgerHref(agent === '' ? { host, since, grant: 'none' } : { host, since, agent, task })}>
        <SafeText>{agent || 'No valid token'}</SafeText>
      </a>{' '}
      <SafeText>{task}</SafeText>
      <p class="muted">
        <SafeText>{operation}</SafeText>
      </p>
    </>
  )
  return (
    <DataTable
      rows={rows}
      columns={[
        { name: 'Agent and task', kind: 'wide', cell: visitor },
        { name: 'Sent', kind: 'number', cell: ({ sent }) => number(sent) },
        { name: 'From cache', kind: 'number minor', cell: ({ shared }) => number(shared) },
        { name: 'Refused', kind: 'number', cell: ({ refused }) => number(refused) },
        { name: 'Data', kind: 'number minor', cell: (row) => bytes(row.bytes) },
        { name: 'First', kind: 'number minor', cell: ({ first }) => <Time at={first} /> },
        { name: 'Last', kind: 'number minor', cell: ({ last }) => <Time at={last} /> },
      ]}
    />
  )
}
