import type { VNode } from 'preact'
import type { Recorded } from '#metegate/ledger/entry'
import { EntrySubject } from '../../components/entry-text.js'
import { LedgerLink, SafeText, Time } from '../../components/inline.js'
import { DataTable, ErrorNotice, Loading, Panel } from '../../components/layout.js'
import { number, shortTime } from '../../format.js'
import { useEntries } from '../../ledger-reader.js'

const FILTER = { door: 'site', event: 'refuse' }
/** The table sums this many of the latest refusals, and shows `MAX_ROWS` groups. Both are round guesses. */
const MAX_ENTRIES = 1000
const MAX_ROWS = 50

interface RefusalGroup {
  visitor: string
  count: number
  latest: Recorded
}

/** Sums up the requests that sites in `mode: observe` let through, but would otherwise have refused. */
export function ObservedRefusals(): VNode {
  const { entries, hasMore, error } = useEntries({ ...FILTER, since: '7d' }, MAX_ENTRIES, true)
  const groups = groupRefusals(entries ?? [])
  const oldest = hasMore ? entries?.at(-1)?.time : undefined
  return (
    <Panel
      title="What observe mode would have refused"
      aside={<span class="muted">{oldest === undefined ? 'In the last 7 days' : `Since ${shortTime(oldest)}`}</span>}
      actions={<LedgerLink filter={FILTER} />}
    >
      <ErrorNotice message={error} />
      {entries === undefined && <Loading />}
      {entries !== undefined && groups.length === 0 && <p class="muted">Nothing.</p>}
      {groups.length > 0 && (
        <DataTable
          rows={groups.slice(0, MAX_ROWS)}
          columns={[
            { name: 'Who', kind: 'prose', cell: ({ visitor }) => <SafeText>{visitor}</SafeText> },
            { name: 'Why', cell: ({ latest }) => latest.code },
            { name: 'Site', kind: 'minor', cell: ({ latest }) => latest.host },
            { name: 'Latest', kind: 'prose minor', cell: ({ latest }) => <EntrySubject entry={latest} /> },
            { name: 'When', kind: 'number minor', cell: ({ latest }) => <Time at={latest.time} /> },
            { name: 'Requests', kind: 'number', cell: ({ count }) => number(count) },
          ]}
        />
      )}
    </Panel>
  )
}

/** Groups refusals by site, visitor and code, with the largest group first. `entries` must be newest first. */
function groupRefusals(entries: Recorded[]): RefusalGroup[] {
  const groups = new Map<string, RefusalGroup>()
  for (const entry of entries.filter(({ observed }) => observed)) {
    const visitor =
      entry.workload ?? entry.task ?? String(entry.data?.user_agent ?? entry.data?.address ?? 'Without a contract')
    const key = JSON.stringify([entry.host, visitor, entry.code])
    const group = groups.get(key) ?? { visitor, count: 0, latest: entry }
    group.count += entry.count ?? 1
    groups.set(key, group)
  }
  return [...groups.values()].sort((a, b) => b.count - a.count)
}
