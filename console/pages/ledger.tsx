import type { VNode } from 'preact'
import { useLayoutEffect, useState } from 'preact/hooks'
import { CATALOGUE } from '../../src/grants/refusal.js'
import { DOORS } from '../../src/monitor/shares.js'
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
  'user',
  'note',
]

interface Field {
  key: string
  options?: readonly string[]
  hint?: string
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
  { key: 'since', hint: '2h or date' },
  { key: 'until' },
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
function Filter({ field: { key, options, hint } }: { field: Field }): VNode {
  const [{ [key]: value = '' }, setQuery] = useQuery()
  const [typed, setTyped] = useState(value)
  useLayoutEffect(() => setTyped(value), [value])
  const id = `filter-${key}`
  const apply = (text: string): void => setQuery({ [key]: text.trim() })
  return (
    <div>
      <label for={id}>{key}</label>
      {options === undefined ? (
        <input
          id={id}
          value={typed}
          placeholder={hint}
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
