import type { VNode } from 'preact'
import { useState } from 'preact/hooks'
import type { Door } from '#metegate/grants/operation'
import type { Activity } from '#metegate/monitor/stats/activity'
import { DOORS, largest, RANGES, type TrafficShare } from '#metegate/monitor/stats/breakdown'
import { amount, number, roughly, span } from '../format.js'
import { useLive } from '../live.js'
import { Bar } from '../parts/bars.js'
import { Chart } from '../parts/chart.js'
import { Choice, Empty, Loaded, Page, Panel } from '../parts/layout.js'
import { Holder } from '../parts/text.js'
import { href, useQuery } from '../place.js'
import { type Question, RisePanel } from './rise.js'

const RANKED = 8
const NAMES: Record<Door, [string, string]> = {
  tools: ['Tools', 'MCP and API calls'],
  egress: ['Egress', 'Web fetches'],
  site: ['Site', 'Inbound agents'],
}

export function OverviewPage(): VNode {
  const [{ range = '15m' }, setQuery] = useQuery()
  const live = useLive<Activity>('/v1/activity', { range })
  const [question, ask] = useState<Question>()
  const actions = (
    <>
      <button type="button" onClick={() => ask({ range })}>
        Why did traffic rise?
      </button>
      <Choice label="Range" options={RANGES} value={range} onChange={(range) => setQuery({ range })} />
    </>
  )
  return (
    <Page title="Overview" actions={actions}>
      <Loaded from={live}>
        {(activity) => (
          <>
            <div class="columns">
              {DOORS.map((door) => (
                <DoorPanel key={door} door={door} activity={activity} onPick={(at) => ask({ range, door, at })} />
              ))}
            </div>
            <div class="answer" aria-live="polite">
              {question?.range === range && <RisePanel question={question} onClose={() => ask(undefined)} />}
            </div>
            <Rankings grants={activity.grants} range={range} />
          </>
        )}
      </Loaded>
    </Page>
  )
}

function DoorPanel({ door, activity, onPick }: { door: Door; activity: Activity; onPick(at: string): void }): VNode {
  const { allowed, refused } = activity.doors[door]
  const [name, what] = NAMES[door]
  const times = allowed.map((_, index) => Date.parse(activity.start) / 1000 + index * activity.step_seconds)
  const total = (values: number[]): string => number(values.reduce((sum, value) => sum + value, 0))
  const step = span(activity.step_seconds * 1000)
  return (
    <Panel title={name} aside={<span class="muted">{`${what} per ${step}`}</span>}>
      <Chart
        label={`${what} in steps of ${step}: ${total(allowed)} allowed and ${total(refused)} refused in all`}
        times={times}
        series={[
          { name: 'allowed', tone: 'accent', values: allowed, summary: total(allowed) },
          { name: 'refused', tone: 'bad', values: refused, summary: total(refused) },
        ]}
        bars
        format={roughly}
        onPick={(time) => onPick(new Date(time * 1000).toISOString())}
      />
    </Panel>
  )
}

function Rankings({ grants, range }: { grants: TrafficShare[]; range: string }): VNode {
  if (grants.length === 0) {
    return (
      <Empty title="No requests in this time.">
        Put an agent behind the gateway with <code>metegate run --profile PROFILE -- COMMAND</code>, or choose a longer
        range.
      </Empty>
    )
  }
  const units = [...new Set(grants.flatMap(({ spend }) => Object.keys(spend ?? {})))].sort()
  const entries = (event: string) => (share: TrafficShare) =>
    href('ledger', undefined, { grant: share.grant, event, since: range })
  return (
    <div class="columns">
      <Ranking title="Most calls" grants={grants} size={({ allowed }) => allowed} link={entries('draw')} />
      <Ranking
        title="Most refused"
        tone="bad"
        grants={grants}
        size={({ refused }) => refused}
        link={entries('refuse')}
      />
      {units.map((unit) => (
        <Ranking
          key={unit}
          title={`Most ${unit} spent`}
          grants={grants}
          size={({ spend }) => Number(spend?.[unit] ?? 0)}
          label={({ spend }) => amount(unit, spend?.[unit] ?? '0')}
          link={entries('draw')}
        />
      ))}
    </div>
  )
}

interface RankingProps {
  title: string
  tone?: string
  grants: TrafficShare[]
  size(share: TrafficShare): number
  label?(share: TrafficShare): string
  link(share: TrafficShare): string
}

function Ranking({ title, tone, grants, size, label, link }: RankingProps): VNode {
  const ranked = largest(grants, size, RANKED)
  const most = Math.max(...ranked.map(size))
  return (
    <Panel title={title}>
      {ranked.length === 0 && <p class="muted">None in this time.</p>}
      <ol class="ranking">
        {ranked.map((share) => (
          <li key={share.grant ?? ''}>
            <Holder {...share} />
            <a class="figure" href={link(share)} title="Show these in the ledger">
              {label?.(share) ?? number(size(share))}
            </a>
            <Bar share={size(share) / most} tone={tone} />
          </li>
        ))}
      </ol>
    </Panel>
  )
}
