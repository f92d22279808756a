import type { VNode } from 'preact'
import { useEffect, useRef } from 'preact/hooks'
import type { Change, Spike } from '#metegate/monitor/stats/activity'
import { percent, ratesUpTo } from '../format.js'
import { useLive } from '../live.js'
import { Loaded, Panel, Table } from '../parts/layout.js'
import { Holder, Text, Time } from '../parts/text.js'
import { href } from '../place.js'

const EVERY_MS = 30_000
const NOTABLE_SHARE = 0.03

export type Question = { range: string; door?: string; at?: string }

export function RisePanel({ question, onClose }: { question: Question; onClose(): void }): VNode {
  const live = useLive<Spike>('/v1/activity/rise', question, EVERY_MS)
  const frame = useRef<HTMLDivElement>(null)
  const isAnswered = live.data !== undefined
  // On a phone the charts stand between the question and the answer.
  useEffect(() => void frame.current?.scrollIntoView({ block: 'nearest' }), [question, isAnswered])
  const close = (
    <button type="button" class="plain" onClick={onClose}>
      Close
    </button>
  )
  return (
    <div ref={frame}>
      <Panel title={`Why traffic rose${question.door ? ` at the ${question.door} door` : ''}`} actions={close}>
        <Loaded from={live}>{(rise) => <Answer rise={rise} question={question} />}</Loaded>
      </Panel>
    </div>
  )
}

function Answer({ rise, question }: { rise: Spike; question: Question }): VNode {
  const { since, until, causes } = rise
  const [first] = causes
  if (first === undefined) {
    return (
      <p>
        It did not rise {question.at ? 'at that time' : 'in this range'}. Click a bar in a chart to ask about another
        time.
      </p>
    )
  }
  const rate = ratesUpTo(rise.during)
  const shareOf = ({ before, during }: Change): number => Math.min(1, (during - before) / (rise.during - rise.before))
  const ledger = (agent: string | undefined): string =>
    href('ledger', undefined, { agent, door: question.door, since, until })
  return (
    <>
      <p class="verdict">
        <strong>{first.agent === undefined ? 'Requests with no valid token' : <Text>{first.agent}</Text>}</strong> made{' '}
        {percent(shareOf(first))} of the rise from {rate(rise.before)} to {rate(rise.during)} between{' '}
        <Time at={since} /> and <Time at={until} />.
      </p>
      <Table
        rows={causes.filter((cause) => cause === first || shareOf(cause) >= NOTABLE_SHARE)}
        columns={[
          {
            name: 'Agent, and its busiest task',
            kind: 'wide',
            cell: ({ agent, busiest }) => <Holder {...busiest} agent={agent} />,
          },
          { name: 'Before', kind: 'number minor', cell: ({ before }) => rate(before) },
          { name: 'During', kind: 'number', cell: ({ during }) => rate(during) },
          { name: 'Ledger', kind: 'number', cell: ({ agent }) => <a href={ledger(agent)}>Entries</a> },
        ]}
      />
    </>
  )
}
