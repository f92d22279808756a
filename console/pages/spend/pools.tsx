import type { VNode } from 'preact'
import type { PoolPace } from '#metegate/monitor/pool-pace'
import { Gauge } from '../../components/gauges.js'
import { Badge, SafeText, TimeLeft } from '../../components/inline.js'
import { ErrorNotice, Panel, ShowMore } from '../../components/layout.js'
import { amount } from '../../format.js'
import { usePolled } from '../../polling.js'

/** The list starts with this many pools, which are the fullest. */
const INITIAL_POOLS = 6
const DAY_MS = 86_400_000

/** Shows how full each pool is in its own window, and how fast it is being used. Without pools, it shows nothing. */
export function PoolsPanel({ profile }: { profile?: string }): VNode {
  const { data = [], error } = usePolled<PoolPace[]>('/v1/spend/pools')
  const pools = data.filter((pool) => !profile || pool.profile === profile)
  if (pools.length === 0) return <ErrorNotice message={error?.message} />
  return (
    <Panel title="Pools" aside={<span class="muted">Each in its current window</span>}>
      <ShowMore name="pools" items={pools} initial={INITIAL_POOLS}>
        {(shown) => (
          <ul class="allowances">
            {shown.map((pool) => (
              <PoolRow key={`${pool.profile} ${pool.unit} ${pool.subject}`} pool={pool} />
            ))}
          </ul>
        )}
      </ShowMore>
    </Panel>
  )
}

function PoolRow({ pool }: { pool: PoolPace }): VNode {
  const { profile, subject, unit, limit, spent, held, left, resets_at, runs_out_at } = pool
  const isSpent = Number(spent) >= Number(limit)
  return (
    <li>
      <div>
        <strong>{profile}</strong> <SafeText>{subject}</SafeText> {isSpent && <Badge>run_out</Badge>}
        {!isSpent && runs_out_at !== undefined && <Badge tone="warn">will_run_out</Badge>}
      </div>
      <Gauge unit={unit} left={left} of={limit} held={held} />
      <div class="muted">
        <p>
          {Number(spent) === 0 ? 'Nothing has been spent' : `Used at ${rateOf(pool)}`}
          {!isSpent && runs_out_at !== undefined && (
            <>
              , which empties it in <TimeLeft until={runs_out_at} />
            </>
          )}
        </p>
        <p>
          Refills in <TimeLeft until={resets_at} />
        </p>
      </div>
    </li>
  )
}

/** A window that is shorter than a day gets a rate by the hour, which is easier to compare with its limit. */
function rateOf({ unit, limit, per_day, began_at, resets_at }: PoolPace): string {
  const isShort = Date.parse(resets_at) - Date.parse(began_at) < DAY_MS
  const rate = isShort ? per_day / 24 : per_day
  const digits = rate < 1 ? { maximumSignificantDigits: 2 } : { maximumFractionDigits: 2 }
  const decimal = rate.toLocaleString('en-US', { ...digits, useGrouping: false })
  return `${amount(unit, typeof limit === 'number' && rate >= 1 ? Math.round(rate) : decimal)} ${isShort ? 'an hour' : 'a day'}`
}
