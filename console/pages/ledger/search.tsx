import type { VNode } from 'preact'
import { useLayoutEffect, useMemo, useState } from 'preact/hooks'
import { CATALOGUE } from '#metegate/grants/refusal'
import { EVENTS } from '#metegate/ledger/entry'
import { DOORS } from '#metegate/monitor/stats/breakdown'
import { localTimeText, readTime, type TimeReading } from '#metegate/syntax/time'
import { EntryList } from '../../components/entry-list.js'
import { EmptyState, PageLayout } from '../../components/layout.js'
import { useRemembered } from '../../page-memory.js'
import { href, useQuery } from '../../router.js'
import { ExportButtons } from './export.js'
import { VerificationStatus } from './verification.js'

/** The list starts with this many entries, and "Show older" adds as many. The value is a round guess. */
const PAGE_SIZE = 100

type Edge = TimeReading['edge']

interface FilterField {
  key: string
  options?: readonly string[]
  /** This is set if the field is a time. It says which end of a day or a minute the field means. */
  edge?: Edge
  /** The field is shown only when a link has given it a value. */
  onlyIfSet?: boolean
}

const FIELDS: FilterField[] = [
  { key: 'grant' },
  { key: 'root', onlyIfSet: true },
  { key: 'workload', onlyIfSet: true },
  { key: 'agent' },
  { key: 'task' },
  { key: 'host' },
  { key: 'door', options: DOORS },
  { key: 'event', options: EVENTS },
  { key: 'code', options: Object.keys(CATALOGUE).sort() },
  { key: 'observed', options: ['true', 'false'], onlyIfSet: true },
  { key: 'since', edge: 'start' },
  { key: 'until', edge: 'end' },
]

export function LedgerSearchPage(): VNode {
  const [query, setQuery] = useQuery()
  const liveState = useRemembered('live', true)
  const [live, setLive] = liveState
  const filter = useMemo(
    () => Object.fromEntries(FIELDS.map(({ key, edge }) => [key, toInstant(query[key], edge)])),
    [JSON.stringify(query)],
  )
  // An address that was written by hand may hold an age or a local time.
  useLayoutEffect(() => {
    if (filter.since !== query.since || filter.until !== query.until) setQuery(filter, 'replaceState')
  }, [filter])
  const isFiltered = Object.values(filter).some(Boolean)
  const actions = (
    <>
      <button type="button" class="live" aria-pressed={live} onClick={() => setLive(!live)}>
        Live
      </button>
      <ExportButtons filter={filter} />
    </>
  )
  const empty = isFiltered ? (
    <EmptyState title="No entry matches.">Names must match in full.</EmptyState>
  ) : (
    <EmptyState title="The ledger is empty.">
      Every grant, request, refusal and decision will be written here.
    </EmptyState>
  )
  return (
    <PageLayout title="Ledger" actions={actions}>
      <VerificationStatus />
      <search class="filters">
        {FIELDS.filter(({ key, onlyIfSet }) => !onlyIfSet || query[key]).map((field) => (
          <FilterInput key={field.key} field={field} />
        ))}
        {isFiltered && <a href={href('ledger')}>Clear</a>}
      </search>
      <div class="panel flush">
        <EntryList filter={filter} pageSize={PAGE_SIZE} liveState={liveState} empty={empty} />
      </div>
    </PageLayout>
  )
}

/** Edits one filter in the URL. Typed text takes effect on Enter, or when the field loses focus. */
function FilterInput({ field: { key, options, edge } }: { field: FilterField }): VNode {
  const [{ [key]: value = '' }, setQuery] = useQuery()
  const [typed, setTyped] = useState(toFieldText(value, edge))
  useLayoutEffect(() => setTyped(toFieldText(value, edge)), [value])
  const id = `filter-${key}`
  const apply = (text: string): void => setQuery({ [key]: toInstant(text.trim(), edge) })
  return (
    <div class={edge && 'time'}>
      <label for={id}>{key}</label>
      {options === undefined ? (
        <input
          id={id}
          value={typed}
          placeholder={edge && '2h, 09:30, 2027-01-31'}
          autocomplete="off"
          autocapitalize="off"
          spellcheck={false}
          onInput={({ currentTarget }) => setTyped(currentTarget.value)}
          onChange={({ currentTarget }) => apply(currentTarget.value)}
        />
      ) : (
        <select id={id} value={value} onChange={({ currentTarget }) => apply(currentTarget.value)}>
          <option value="">any</option>
          {options.map((option) => (
            <option key={option}>{option}</option>
          ))}
        </select>
      )}
    </div>
  )
}

/**
 * Turns a typed time or age into the instant that it means here and now, so that the address and the export select the
 * same entries for anyone, at any time. Other text is left as it is, for the gateway to refuse.
 */
function toInstant(text: string | undefined, edge: Edge | undefined): string | undefined {
  const time = text && edge && readTime(text, { edge, zone: 'local' })
  return typeof time === 'number' ? new Date(time).toISOString() : text
}

/** Shows an instant in the user's zone, as the entries' times are. */
function toFieldText(value: string, edge: Edge | undefined): string {
  const time = edge && readTime(value, { edge, zone: 'local' })
  return edge === undefined || time === undefined ? value : localTimeText(time, edge)
}
