import type { VNode } from 'preact'
import { useEffect, useLayoutEffect, useState } from 'preact/hooks'
import type { Budget } from '#metegate/grants/budget'
import type { Recorded } from '#metegate/ledger/entry'
import { useAction } from '../../action.js'
import { get } from '../../api.js'
import { describeOutcome, EntrySubject } from '../../components/entry-text.js'
import { Badge, SafeText, Time } from '../../components/inline.js'
import { JsonView } from '../../components/json-view.js'
import { DataTable, LoadingPage, PageLayout, Panel, TextButton } from '../../components/layout.js'
import { fullTime, number } from '../../format.js'
import { readAllPages } from '../../ledger-reader.js'
import { href } from '../../router.js'
import { VerificationStatus } from '../ledger/verification.js'
import { GrantBudget } from './budget.js'

/** A statement has at most this many lines, so that it can be rendered and printed. The value is a round guess. */
const MAX_LINES = 2000
/** Rendering a long table is slower than fetching it, so lines after these appear only on request or in print. */
const INITIAL_LINES = 100

/** One ledger entry. A draw and its settle make one line. */
type StatementLine = Recorded & { settle?: Recorded }

interface GrantStatement {
  grant: Budget
  at: number
  lines: StatementLine[]
  isComplete: boolean
}

/** A printable account of a grant. It is read once, when the page opens, and is not polled. */
export function StatementPage({ id }: { id: string }): VNode {
  const [statement, setStatement] = useState<GrantStatement>()
  const [showsAll, setShowsAll] = useState(false)
  const action = useAction()
  useEffect(() => void action.run(() => readStatement(id).then(setStatement)), [id])
  useLayoutEffect(() => {
    const showAll = (): void => setShowsAll(true)
    addEventListener('beforeprint', showAll)
    return () => removeEventListener('beforeprint', showAll)
  }, [])
  if (statement === undefined) return <LoadingPage title="Statement" error={action.error} />
  const { grant, at, lines, isComplete } = statement
  // Preact renders the lines in a microtask, which cannot run while `print` blocks, so printing is deferred.
  const printAll = (): void => {
    setShowsAll(true)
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
  const asOf = `as of ${fullTime(at)}, when it was ${grant.status}`
  return (
    <PageLayout title={`Statement for ${grant.agent}`} aside={<span class="muted">{asOf}</span>} actions={actions}>
      <GrantBudget grant={grant} />
      <Panel
        title="What was done"
        aside={grant.parent === undefined && <span class="muted">With all that it delegated</span>}
      >
        {!isComplete && (
          <p class="notice warn">
            These are only the first {number(MAX_LINES)} lines. The totals above count everything, and the ledger
            exports all entries.
          </p>
        )}
        <div class="statement">
          <DataTable
            rows={showsAll ? lines : lines.slice(0, INITIAL_LINES)}
            columns={[
              { name: 'Entry', kind: 'minor', cell: (line) => line.id },
              { name: 'Time', cell: ({ time }) => <Time at={time} /> },
              { name: 'Event', kind: 'minor', cell: ({ event }) => <Badge>{event}</Badge> },
              { name: 'What', kind: 'prose', cell: (line) => <LineSubject line={line} grant={grant} /> },
              { name: 'Result', kind: 'prose', cell: (line) => <SafeText>{describeResult(line)}</SafeText> },
            ]}
          />
        </div>
        {!showsAll && lines.length > INITIAL_LINES && (
          <p class="more">
            <TextButton onClick={() => setShowsAll(true)}>Show all {number(lines.length)} lines</TextButton>
          </p>
        )}
      </Panel>
      <VerificationStatus />
    </PageLayout>
  )
}

function LineSubject({ line, grant }: { line: StatementLine; grant: Budget }): VNode {
  return (
    <>
      <span class="narrow-only">{line.event} </span>
      {line.grant !== grant.id && (
        <strong>
          <SafeText>{line.agent}</SafeText>:{' '}
        </strong>
      )}
      <EntrySubject entry={line} />
      {line.args !== undefined && <JsonView of={line.args} />}
    </>
  )
}

function describeResult(line: StatementLine): string {
  return [describeOutcome(line), line.settle && describeOutcome(line.settle)].filter(Boolean).join(' · ')
}

async function readStatement(id: string): Promise<GrantStatement> {
  const grant = await get<Budget>(`/v1/grants/${id}`)
  const at = Date.now()
  const lines = new Map<string, StatementLine>()
  // The ledger finds a whole tree only by its root, so a delegated grant's statement has only its own entries.
  const filter = grant.parent === undefined ? { root: grant.id } : { grant: grant.id }
  for await (const entries of readAllPages({ ...filter, since: grant.issued_at })) {
    for (const entry of entries) {
      const draw = lines.get(entry.draw ?? '')
      if (draw !== undefined && entry.event === 'settle') draw.settle = entry
      if (entry.draw === undefined) lines.set(entry.id, entry)
    }
    if (lines.size > MAX_LINES) break
  }
  return { grant, at, lines: [...lines.values()].slice(0, MAX_LINES), isComplete: lines.size <= MAX_LINES }
}
