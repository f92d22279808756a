import type { ComponentChildren, VNode } from 'preact'
import type { Recorded } from '#metegate/ledger/entry'
import { type Query, withQuery } from '../api.js'
import { shortTime } from '../format.js'
import { useEntries } from '../ledger-reader.js'
import { useRemembered } from '../page-memory.js'
import { describeOutcome, EntrySubject } from './entry-text.js'
import { Badge, GrantHolder, SafeText, Time } from './inline.js'
import { JsonView } from './json-view.js'
import { Loading, TextButton } from './layout.js'

interface EntryListProps {
  filter: Query
  pageSize: number
  empty: ComponentChildren
  /** Hides the column that names each entry's agent. */
  oneGrant?: boolean
  /** Whether the list is live, and its setter. A page passes this if it has a switch of its own. */
  liveState?: [boolean, (live: boolean) => void]
}

/** Lists the newest ledger entries as they arrive. It pauses once the user opens an entry or asks for older ones. */
export function EntryList({ filter, pageSize, empty, oneGrant, liveState }: EntryListProps): VNode {
  const ownLiveState = useRemembered(withQuery('live', filter), true)
  const [live, setLive] = liveState ?? ownLiveState
  const { entries, hasMore, searching, searchedBackTo, error, loadOlder } = useEntries(filter, pageSize, live)
  const offersResume = !live && liveState === undefined
  if (error !== undefined || entries === undefined) return <Loading error={error} />
  const showOlder = (): void => {
    setLive(false)
    loadOlder()
  }
  return (
    <>
      {entries.length === 0 && !hasMore && empty}
      <ol class={oneGrant ? 'entries one-grant' : 'entries'}>
        {entries.map((entry) => (
          <EntryRow key={entry.id} entry={entry} onOpen={() => setLive(false)} />
        ))}
      </ol>
      {(hasMore || offersResume) && (
        <p class="more muted">
          {searchedBackTo && `${searching ? 'Searching' : 'Searched'} back to ${shortTime(searchedBackTo)}. `}
          {hasMore && (
            <TextButton onClick={showOlder} disabled={searching}>
              Show older
            </TextButton>
          )}
          {offersResume && <TextButton onClick={() => setLive(true)}>Follow again</TextButton>}
        </p>
      )}
    </>
  )
}

function EntryRow({ entry, onOpen }: { entry: Recorded; onOpen(): void }): VNode {
  const [open, setOpen] = useRemembered(`open ${entry.id}`, false)
  // A refusal with no agent shows that the request had no valid token.
  const showsHolder = entry.agent !== undefined || entry.event === 'refuse'
  const toggle = (): void => {
    setOpen(!open)
    onOpen()
  }
  return (
    <li data-event={entry.event}>
      <div class="line">
        <button type="button" class="plain disclosure" aria-expanded={open} onClick={toggle}>
          <Time at={entry.time} />
        </button>
        <span>
          <Badge>{entry.event}</Badge>
        </span>
        <span class="agent">{showsHolder && <GrantHolder {...entry} />}</span>
        <span class="subject">
          <EntrySubject entry={entry} />
        </span>
        <span class="remarks muted">
          <SafeText>{describeOutcome(entry)}</SafeText>
        </span>
      </div>
      {open && (
        <div class="arguments">
          <JsonView of={entry} />
        </div>
      )}
    </li>
  )
}
