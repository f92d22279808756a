import type { VNode } from 'preact'
import { useEffect, useRef } from 'preact/hooks'
import type { Change, Spike } from '#metegate/monitor/stats/spike'
import { GrantHolder, SafeText, Time } from '../../components/inline.js'
import { DataTable, Loaded, Panel, TextButton } from '../../components/layout.js'
import { percent, rateFormatter } from '../../format.js'
import { useFetched } from '../../polling.js'
import { ledgerHref } from '../../router.js'

/** The table leaves out agents that caused less than this share of the spike. The value is a round guess. */
const MIN_SHARE_SHOWN = 0.03

/** Says where to look for a spike: in a whole range of time, or at one time at one door. */
export type SpikeQuery = { range: string; door?: string; at?: string }

/** Shows which agents caused a rise in traffic. The answer holds still until the user asks again. */
export function SpikePanel({ query, onClose }: { query: SpikeQuery; onClose(): void }): VNode {
  const polled = useFetched<Spike>('/v1/activity/rise', query)
  const container = useRef<HTMLDivElement>(null)
  const isAnswered = polled.data !== undefined
  // On a phone, the charts push this panel off the screen, so it scrolls itself into view.
  useEffect(() => void container.current?.scrollIntoView({ block: 'nearest' }), [query, isAnswered])
  const close = <TextButton onClick={onClose}>Close</TextButton>
  return (
    <div ref={container}>
      <Panel title={`Why traffic rose${query.door ? ` at the ${query.door} door` : ''}`} actions={close}>
        <Loaded from={polled}>{(spike) => <SpikeCauses spike={spike} query={query} />}</Loaded>
      </Panel>
    </div>
  )
}

function SpikeCauses({ spike, query }: { spike: Spike; query: SpikeQuery }): VNode {
  const { since, until, causes } = spike
  const [mainCause] = causes
  if (mainCause === undefined) {
    return (
      <p>
        It did not rise {query.at ? 'at that time' : 'in this range'}. Click a bar in a chart to ask about another time.
      </p>
    )
  }
  const rate = rateFormatter(spike.during)
  const shareOf = ({ before, during }: Change): number => Math.min(1, (during - before) / (spike.during - spike.before))
  const entriesOf = ({ agent, root }: Spike['causes'][number]): string => {
    const owner = root?.grant === undefined ? { agent } : { root: root.grant }
    return ledgerHref({ ...(agent === undefined ? { grant: 'none' } : owner), door: query.door, since, until })
  }
  const rise = (
    <>
      the rise from {rate(spike.before)} to {rate(spike.during)} {spike.ongoing ? 'since' : 'between'}{' '}
      <Time at={since} />
      {!spike.ongoing && (
        <>
          {' '}
          and <Time at={until} />
        </>
      )}
      .
    </>
  )
  return (
    <>
      {spike.stands_out ? (
        <p class="main-cause">
          <strong>
            {mainCause.agent === undefined ? 'Requests with no valid token' : <SafeText>{mainCause.agent}</SafeText>}
          </strong>{' '}
          made {percent(shareOf(mainCause))} of {rise}
        </p>
      ) : (
        <p class="main-cause">
          <strong>No agent stands out.</strong> None made more than {percent(shareOf(mainCause))} of {rise}
        </p>
      )}
      <DataTable
        rows={causes.filter((cause) => cause === mainCause || shareOf(cause) >= MIN_SHARE_SHOWN)}
        columns={[
          {
            name: 'Agent and task, with all that it delegated',
            kind: 'wide',
            cell: ({ agent, root, busiest }) => <GrantHolder {...(root ?? busiest)} agent={agent} />,
          },
          { name: 'Before', kind: 'number minor', cell: ({ before }) => rate(before) },
          { name: 'During', kind: 'number', cell: ({ during }) => rate(during) },
          { name: 'Ledger', kind: 'number', cell: (cause) => <a href={entriesOf(cause)}>Entries</a> },
        ]}
      />
    </>
  )
}
