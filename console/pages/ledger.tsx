import type { VNode } from 'preact'
import { useLayoutEffect, useState } from 'preact/hooks'
import { CATALOGUE } from '#metegate/grants/refusal'
import { DOORS } from '#metegate/monitor/stats/breakdown'
import { EntryList } from '../parts/entry-list.js'
import { Empty, Page } from '../parts/layout.js'
import { href, useQuery } from '../place.js'
import { Export } from './export.js'
import { Verification } from './verification.js'

const EVENTS = [
  'draw',
  'settle',
  'refuse',
  'issue',
  'revoke',
  'ask',
  'approve',
  'deny',
  'renew',
  'raise',
  'step_down',
  'top_up',
  'bar',
  'lift',
  'user',
  'note',
]

interface Field {
  key: string
  options?: readonly string[]
  isTime?: boolean
  /** Shown only when a link has set it. */
  rare?: boolean
}

const FIELDS: Field[] = [
  { key: 'grant' },
  { key: 'root', rare: true },
  { key: 'workload', rare: true },
  { key: 'agent' },
  { key: 'task' },
  { key: 'host' },
  { key: 'door', options: DOORS },
  { key: 'event', options: EVENTS },
  { key: 'code', options: Object.keys(CATALOGUE).sort() },
  { key: 'since', isTime: true },
  { key: 'until', isTime: true },
]

export function LedgerPage(): VNode {
  const [query] = useQuery()
  const following = useState(true)
  const [live, setLive] = following
  const filter = Object.fromEntries(FIELDS.map(({ key }) => [key, query[key]]))
  const isFiltered = Object.values(filter).some(Boolean)
  const actions = (
    <>
      <button type="button" class="live" aria-pressed={live} onClick={() => setLive(!live)}>
        Live
      </button>
      <Export filter={filter} />
    </>
  )
  const empty = isFiltered ? (
    <Empty title="No entry matches.">Names must match in full.</Empty>
  ) : (
    <Empty title="The ledger is empty.">Every grant, request, refusal and decision will be written here.</Empty>
  )
  return (
    <Page title="Ledger" actions={actions}>
      <Verification />
      <search class="filters">
        {FIELDS.filter(({ key, rare }) => !rare || query[key]).map((field) => (
          <Filter key={field.key} field={field} />
        ))}
        {isFiltered && <a href={href('ledger')}>Clear</a>}
      </search>
      <div class="panel flush">
        <EntryList filter={filter} page={100} following={following} empty={empty} />
      </div>
    </Page>
  )
}

/** What is typed takes effect on Enter, or on leaving the field. */
function Filter({ field: { key, options, isTime } }: { field: Field }): VNode {
  const [{ [key]: value = '' }, setQuery] = useQuery()
  const [typed, setTyped] = useState(value)
  useLayoutEffect(() => setTyped(value), [value])
  const id = `filter-${key}`
  const apply = (text: string): void => setQuery({ [key]: isTime ? withZone(text.trim()) : text.trim() })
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

/** Times are shown in the reader's zone, so a date or a time of day is meant in it, whatever the gateway's is. */
function withZone(typed: string): string {
  const [, day, time] = /^(\d{4}-\d\d-\d\d)?[ T]*(\d\d?:\d\d(?::\d\d)?)?$/.exec(typed) ?? []
  if ((day ?? time) === undefined) return typed
  const date = new Date(`${day?.replaceAll('-', '/') ?? new Date().toDateString()} ${time ?? ''}`)
  return Number.isNaN(date.getTime()) ? typed : date.toISOString()
}
