import type { VNode } from 'preact'
import { useEffect, useLayoutEffect, useState } from 'preact/hooks'
import type { Budget } from '#metegate/grants/budget'
import type { Recorded } from '#metegate/ledger/entry'
import { get } from '../api.js'
import { pagesOf } from '../entries.js'
import { fullTime, number } from '../format.js'
import { useAction } from '../live.js'
import { remarksOn, Subject } from '../parts/entry-words.js'
import { Failure, Page, Panel, Table } from '../parts/layout.js'
import { Badge, Text, Time } from '../parts/text.js'
import { Values } from '../parts/values.js'
import { href } from '../place.js'
import { Standing } from './standing.js'
import { Verification } from './verification.js'

const MAX_LINES = 2000
/** Drawing a long table takes longer than finding its lines, so the rest wait to be asked for, or printed. */
const LINES_AT_FIRST = 100

/** A draw and its settle are one line. */
type Line = Recorded & { settle?: Recorded }

interface Statement {
  grant: Budget
  at: number
  lines: Line[]
  whole: boolean
}

/** As of the moment that it is opened: paper does not update. */
export function StatementPage({ id }: { id: string }): VNode {
  const [statement, setStatement] = useState<Statement>()
  const [unfolded, setUnfolded] = useState(false)
  const action = useAction()
  useEffect(() => void action.run(() => readStatement(id).then(setStatement)), [id])
  useLayoutEffect(() => {
    const unfold = (): void => setUnfolded(true)
    addEventListener('beforeprint', unfold)
    return () => removeEventListener('beforeprint', unfold)
  }, [])
  if (statement === undefined) {
    return (
      <Page title="Statement">
        {action.error ? <Failure message={action.error} /> : <p class="loading">Loading…</p>}
      </Page>
    )
  }
  const { grant, at, lines, whole } = statement
  // The lines are drawn in a microtask, which would not run while this script waits in `print`.
  const printAll = (): void => {
    setUnfolded(true)
    setTimeout(print)
  }
  const actions = (
    <>
      <a href={href('grants', grant.id)}>Back to the grant</a>
      <button type="button" class="primary" onClick={printAll}>
        Print
      </button>
    </>
  )
  return (
    <Page
      title={`Statement for ${grant.agent}`}
      aside={
        <span class="muted">
          as of {fullTime(at)}, when it was {grant.status}
        </span>
      }
      actions={actions}
    >
      <Standing grant={grant} />
      <Panel
        title="What was done"
        aside={grant.parent === undefined && <span class="muted">With all that it delegated</span>}
      >
        {!whole && (
          <p class="notice warn">
            These are only the first {number(MAX_LINES)} lines. The totals above count everything, and the ledger
            exports all entries.
          </p>
        )}
        <div class="statement">
          <Table
            rows={unfolded ? lines : lines.slice(0, LINES_AT_FIRST)}
            columns={[
              { name: 'Entry', kind: 'minor', cell: (line) => line.id },
              { name: 'Time', cell: ({ time }) => <Time at={time} /> },
              { name: 'Event', kind: 'minor', cell: ({ event }) => <Badge>{event}</Badge> },
              { name: 'What', kind: 'prose', cell: (line) => <What line={line} grant={grant} /> },
              {
                name: 'Result',
                kind: 'prose',
                cell: (line) => (
                  <Text>{[line, line.settle].flatMap((one) => (one && remarksOn(one)) || []).join(' · ')}</Text>
                ),
              },
            ]}
          />
        </div>
        {!unfolded && lines.length > LINES_AT_FIRST && (
          <p class="more">
            <button type="button" class="plain" onClick={() => setUnfolded(true)}>
              Show all {number(lines.length)} lines
            </button>
          </p>
        )}
      </Panel>
      <Verification />
    </Page>
  )
}

function What({ line, grant }: { line: Line; grant: Budget }): VNode {
  return (
    <>
      <span class="narrow-only">{line.event} </span>
      {line.grant !== grant.id && (
        <strong>
          <Text>{line.agent}</Text>:{' '}
        </strong>
      )}
      <Subject entry={line} />
      {line.args !== undefined && <Values of={line.args} />}
    </>
  )
}

async function readStatement(id: string): Promise<Statement> {
  const grant = await get<Budget>(`/v1/grants/${id}`)
  const at = Date.now()
  const lines = new Map<string, Line>()
  for await (const entries of pagesOf({
    [grant.parent === undefined ? 'root' : 'grant']: grant.id,
    since: grant.issued_at,
  })) {
    for (const entry of entries) {
      const draw = lines.get(entry.draw ?? '')
      if (draw !== undefined && entry.event === 'settle') draw.settle = entry
      if (entry.draw === undefined) lines.set(entry.id, entry)
    }
    if (lines.size > MAX_LINES) break
  }
  return { grant, at, lines: [...lines.values()].slice(0, MAX_LINES), whole: lines.size <= MAX_LINES }
}
