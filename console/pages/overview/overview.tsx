import type { VNode } from 'preact'
import type { Door } from '#metegate/grants/operation'
import type { Activity } from '#metegate/monitor/stats/activity'
import { DOORS, largest, RANGES, type TrafficShare } from '#metegate/monitor/stats/breakdown'
import { Chart } from '../../components/chart.js'
import { ProgressBar } from '../../components/gauges.js'
import { GrantHolder } from '../../components/inline.js'
import { EmptyState, Loaded, PageLayout, Panel, ToggleGroup } from '../../components/layout.js'
import { amount, compactNumber, duration, number } from '../../format.js'
import { useRemembered } from '../../page-memory.js'
import { usePolled } from '../../polling.js'
import { ledgerHref, useQuery } from '../../router.js'
import { SpikePanel, type SpikeQuery } from './spike.js'

/** A ranking has this many grants, which keeps its panel short. */
const RANKING_LENGTH = 8
/** Each door's title, and a description of its traffic. */
const DOOR_LABELS: Record<Door, [string, string]> = {
  models: ['Models', 'Model calls'],
  tools: ['Tools', 'MCP and API calls'],
  egress: ['Egress', 'Web fetches'],
  site: ['Site', 'Inbound agents'],
}

export function OverviewPage(): VNode {
  const [{ range = '15m' }, setQuery] = useQuery()
  const polled = usePolled<Activity>('/v1/activity', { range })
  const [asked, setAsked] = useRemembered<{ query?: SpikeQuery; time?: number }>('spike', {})
  const setSpikeQuery = (query?: SpikeQuery): void => setAsked({ query, time: Date.now() })
  const actions = (
    <>
      <button type="button" onClick={() => setSpikeQuery({ range })}>
        Why did traffic rise?
      </button>
      <ToggleGroup label="Range" options={RANGES} value={range} onChange={(range) => setQuery({ range })} />
    </>
  )
  return (
    <PageLayout title="Overview" actions={actions}>
      <Loaded from={polled}>
        {(activity) => (
          <>
            <div class="columns wide">
              {DOORS.map((door) => (
                <DoorPanel
                  key={door}
                  door={door}
                  activity={activity}
                  onPick={(at) => setSpikeQuery({ range, door, at })}
                />
              ))}
            </div>
            <div class="spike" aria-live="polite">
              {asked.query?.range === range && (
                <SpikePanel key={asked.time} query={asked.query} onClose={() => setSpikeQuery(undefined)} />
              )}
            </div>
            <Rankings grants={activity.grants} since={activity.start} />
          </>
        )}
      </Loaded>
    </PageLayout>
  )
}

function DoorPanel({ door, activity, onPick }: { door: Door; activity: Activity; onPick(at: string): void }): VNode {
  const { allowed, refused } = activity.doors[door]
  const [name, description] = DOOR_LABELS[door]
  const times = allowed.map((_, index) => Date.parse(activity.start) / 1000 + index * activity.step_seconds)
  const total = (values: number[]): string => number(values.reduce((sum, value) => sum + value, 0))
  const step = duration(activity.step_seconds * 1000)
  return (
    <Panel title={name} aside={<span class="muted">{`${description} per ${step}`}</span>}>
      <Chart
        label={`${description} in steps of ${step}: ${total(allowed)} allowed and ${total(refused)} refused in all`}
        times={times}
        series={[
          { name: 'allowed', tone: 'accent', values: allowed, summary: total(allowed) },
          { name: 'refused', tone: 'bad', values: refused, summary: total(refused) },
        ]}
        bars
        format={compactNumber}
        onPick={(time) => onPick(new Date(time * 1000).toISOString())}
      />
    </Panel>
  )
}

function Rankings({ grants, since }: { grants: TrafficShare[]; since: string }): VNode {
  if (grants.length === 0) {
    return (
      <EmptyState title="No requests in this time.">
        Put an agent behind the gateway with <code>metegate run --profile PROFILE -- COMMAND</code>, or choose a longer
        range.
      </EmptyState>
    )
  }
  const units = [...new Set(grants.flatMap(({ spend }) => Object.keys(spend ?? {})))].sort()
  return (
    <div class="columns">
      <Ranking title="Most calls" grants={grants} since={since} event="draw" size={({ allowed }) => allowed} />
      <Ranking title="Most refused" grants={grants} since={since} event="refuse" size={({ refused }) => refused} />
      {units.map((unit) => (
        <Ranking
          key={unit}
          title={`Most ${unit} spent`}
          grants={grants}
          since={since}
          event="draw"
          size={({ spend }) => Number(spend?.[unit] ?? 0)}
          label={({ spend }) => amount(unit, spend?.[unit] ?? '0')}
        />
      ))}
    </div>
  )
}

interface RankingProps {
  title: string
  since: string
  /** The ledger event that is ranked. Each figure links to those entries. */
  event: 'draw' | 'refuse'
  grants: TrafficShare[]
  size(share: TrafficShare): number
  label?(share: TrafficShare): string
}

function Ranking({ title, grants, since, event, size, label }: RankingProps): VNode {
  const ranked = largest(grants, size, RANKING_LENGTH)
  const link = ({ grant }: TrafficShare): string => {
    if (event === 'refuse') return ledgerHref({ grant: grant ?? 'none', event, observed: 'false', since })
    // A request with no valid token is allowed only by observe mode, and its entry is a refusal.
    return ledgerHref(grant === undefined ? { grant: 'none', observed: 'true', since } : { grant, event, since })
  }
  const topSize = Math.max(...ranked.map(size))
  return (
    <Panel title={title}>
      {ranked.length === 0 && <p class="muted">None in this time.</p>}
      <ol class="ranking">
        {ranked.map((share) => (
          <li key={share.grant ?? ''}>
            <GrantHolder {...share} />
            <a class="figure" href={link(share)} title="Show these in the ledger">
              {label?.(share) ?? number(size(share))}
            </a>
            <ProgressBar share={size(share) / topSize} tone={event === 'refuse' ? 'bad' : ''} />
          </li>
        ))}
      </ol>
    </Panel>
  )
}
