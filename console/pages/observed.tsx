import type { VNode } from 'preact'
import type { Recorded } from '#metegate/ledger/entry'
import { useEntries } from '../entries.js'
import { clock, number } from '../format.js'
import { Subject } from '../parts/entry-words.js'
import { Failure, Panel, Table } from '../parts/layout.js'
import { Text, Time } from '../parts/text.js'
import { href } from '../place.js'

const FILTER = { door: 'site', event: 'refuse' }
const ENTRIES = 1000
const ROWS = 50

interface Group {
  who: string
  count: number
  latest: Recorded
}

export function Observed(): VNode {
  const { entries, more, error } = useEntries({ ...FILTER, since: '7d' }, ENTRIES, true)
  const groups = groupsIn(entries ?? [])
  const oldest = more ? entries?.at(-1)?.time : undefined
  return (
    <Panel
      title="What observe mode would have refused"
      aside={<span class="muted">{oldest === undefined ? 'In the last 7 days' : `Since ${clock(oldest)}`}</span>}
      actions={<a href={href('ledger', undefined, FILTER)}>Open in the ledger</a>}
    >
      <Failure message={error} />
      {entries === undefined && <p class="loading">Loading…</p>}
      {entries !== undefined && groups.length === 0 && <p class="muted">Nothing.</p>}
      {groups.length > 0 && (
        <Table
          rows={groups.slice(0, ROWS)}
          columns={[
            { name: 'Who', kind: 'prose', cell: ({ who }) => <Text>{who}</Text> },
            { name: 'Why', cell: ({ latest }) => latest.code },
            { name: 'Site', kind: 'minor', cell: ({ latest }) => latest.host },
            { name: 'Latest', kind: 'prose minor', cell: ({ latest }) => <Subject entry={latest} /> },
            { name: 'When', kind: 'number minor', cell: ({ latest }) => <Time at={latest.time} /> },
            { name: 'Requests', kind: 'number', cell: ({ count }) => number(count) },
          ]}
        />
      )}
    </Panel>
  )
}

/** By site, visitor and code, the largest first. `entries` are the newest first. */
function groupsIn(entries: Recorded[]): Group[] {
  const groups = new Map<string, Group>()
  for (const entry of entries.filter(({ observed }) => observed)) {
    const who =
      entry.workload ?? entry.task ?? String(entry.data?.user_agent ?? entry.data?.address ?? 'Without a contract')
    const key = JSON.stringify([entry.host, who, entry.code])
    const group = groups.get(key) ?? { who, count: 0, latest: entry }
    group.count += entry.count ?? 1
    groups.set(key, group)
  }
  return [...groups.values()].sort((a, b) => b.count - a.count)
}
