import type { VNode } from 'preact'
import { useLayoutEffect, useState } from 'preact/hooks'
import { CATALOGUE } from '#metegate/grants/refusal'
import { EVENTS } from '#metegate/ledger/entry'
import { DOORS } from '#metegate/monitor/stats/breakdown'
import { EntryList } from '../../components/entry-list.js'
import { EmptyState, PageLayout } from '../../components/layout.js'
import { href, useQuery } from '../../router.js'
import { ExportButtons } from './export.js'
import { VerificationStatus } from './verification.js'

/** The list starts with this many entries, and "Show older" adds as many. The value is a round guess. */
const PAGE_SIZE = 100

interface FilterField {
  key: string
  options?: readonly string[]
  isTime?: boolean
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
  { key: 'since', isTime: true },
  { key: 'until', isTime: true },
]

export function LedgerSearchPage(): VNode {
  const [query] = useQuery()
  const liveState = useState(true)
  const [live, setLive] = liveState
  const filter = Object.fromEntries(FIELDS.map(({ key }) => [key, query[key]]))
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
function FilterInput({ field: { key, options, isTime } }: { field: FilterField }): VNode {
  const [{ [key]: value = '' }, setQuery] = useQuery()
  const [typed, setTyped] = useState(value)
  useLayoutEffect(() => setTyped(value), [value])
  const id = `filter-${key}`
  const apply = (text: string): void => setQuery({ [key]: isTime ? localTimeToIso(text.trim()) : text.trim() })
  return (
    <div>
      <label for={id}>{key}</label>
      {options === undefined ? (
        <input
          id={id}
          value={typed}
          placeholder={isTime ? '2h, 09:30' : undefined}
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
 * Converts a typed date or time of day to ISO 8601, and returns any other text, such as "2h", unchanged. The console
 * shows times in the user's zone, so it reads them in that zone too, whatever the gateway's zone is.
 */
function localTimeToIso(typed: string): string {
  const [, day, time] = /^(\d{4}-\d\d-\d\d)?[ T]*(\d\d?:\d\d(?::\d\d)?)?$/.exec(typed) ?? []
  if ((day ?? time) === undefined) return typed
  // `Date` reads a date with slashes as local time, and one with hyphens may be read as UTC.
  const date = new Date(`${day?.replaceAll('-', '/') ?? new Date().toDateString()} ${time ?? ''}`)
  return Number.isNaN(date.getTime()) ? typed : date.toISOString()
}
