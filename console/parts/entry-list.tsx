import type { ComponentChildren, VNode } from 'preact'
import { useState } from 'preact/hooks'
import type { Recorded } from '#metegate/ledger/entry'
import type { Query } from '../api.js'
import { useEntries } from '../entries.js'
import { clock } from '../format.js'
import { remarksOn, Subject } from './entry-words.js'
import { Failure } from './layout.js'
import { Badge, Holder, Text, Time } from './text.js'
import { Values } from './values.js'

interface Props {
  filter: Query
  page: number
  empty: ComponentChildren
  /** Leaves out whose they are. */
  oneGrant?: boolean
  /** Given by a page that has a switch of its own. */
  following?: [boolean, (live: boolean) => void]
}

/** The newest entries, live. It holds still once someone opens one or reaches further back. */
export function EntryList({ filter, page, empty, oneGrant, following }: Props): VNode {
  const own = useState(true)
  const [live, setLive] = following ?? own
  const { entries, more, searching, reached, error, extend } = useEntries(filter, page, live)
  if (error !== undefined) return <Failure message={error} />
  if (entries === undefined) return <p class="loading">Loading…</p>
  const reachBack = (): void => {
    setLive(false)
    extend()
  }
  return (
    <>
      {entries.length === 0 && !more && empty}
      <ol class={oneGrant ? 'entries own' : 'entries'}>
        {entries.map((entry) => (
          <Line key={entry.id} entry={entry} onOpen={() => setLive(false)} />
        ))}
      </ol>
      {(more || (!live && !following)) && (
        <p class="more muted">
          {reached && `${searching ? 'Searching' : 'Searched'} back to ${clock(reached)}. `}
          {more && (
            <button type="button" class="plain" onClick={reachBack} disabled={searching}>
              Show older
            </button>
          )}
          {!live && !following && (
            <button type="button" class="plain" onClick={() => setLive(true)}>
              Follow again
            </button>
          )}
        </p>
      )}
    </>
  )
}

function Line({ entry, onOpen }: { entry: Recorded; onOpen(): void }): VNode {
  const [open, setOpen] = useState(false)
  const toggle = (): void => {
    setOpen(!open)
    onOpen()
  }
  return (
    <li data-event={entry.event}>
      <div class="line">
        <button type="button" class="plain fold" aria-expanded={open} onClick={toggle}>
          <Time at={entry.time} />
        </button>
        <span>
          <Badge>{entry.event}</Badge>
        </span>
        <span class="whose">{(entry.agent !== undefined || entry.event === 'refuse') && <Holder {...entry} />}</span>
        <span class="subject">
          <Subject entry={entry} />
        </span>
        <span class="remarks muted">
          <Text>{remarksOn(entry)}</Text>
        </span>
      </div>
      {open && (
        <div class="arguments">
          <Values of={entry} />
        </div>
      )}
    </li>
  )
}
