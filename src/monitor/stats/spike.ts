// Explains a rise in traffic: when it was, and which jobs made it. The file does no I/O.
import { z } from 'zod'
import type { Door } from '../../grants/operation.js'
import { grantTraffic, sharesIn, sum, type Timeline } from './activity.js'
import { DOORS, type DoorStep, largest, requestsOf, type TrafficShare } from './breakdown.js'

/** An answer names this many agents, which fit a screen. */
const MAX_CAUSES = 5
/** Traffic must grow by this factor to count as a spike. It is a guess at the ordinary unevenness of traffic. */
const NOTABLE_RISE = 1.25
/** A rise that goes on is preferred to a steeper one only if it adds this many requests to a step. A round guess. */
const MIN_ONGOING_GAIN = 10
/** An agent stands out if it made this share of the rise, and grew twice as much as the others did on average. */
const MIN_LEADING_SHARE = 0.2

/** The requests a second before a spike, and during it. */
const rateChange = z.object({ before: z.number().describe('Requests a second'), during: z.number() })
export type Change = z.output<typeof rateChange>

const cause = rateChange.extend({
  agent: z.string().optional().describe('The agent of a root grant. All that it delegated counts as its own'),
  root: grantTraffic.optional().describe("The agent's root grant whose tree grew most"),
  busiest: grantTraffic.optional().describe('The busiest single grant that the agent itself holds'),
})

export const spikeSchema = rateChange.extend({
  since: z.string(),
  until: z.string(),
  ongoing: z.boolean().describe('Whether the rise lasts into the latest step of time'),
  stands_out: z.boolean().describe('False if the rise is spread so evenly that the first cause is not to blame'),
  causes: z.array(cause).describe('The agents whose traffic grew, the most first. None if traffic did not rise'),
})
export type Spike = z.output<typeof spikeSchema>

/** A run of steps, from `first` to just before `end`, and the steps that it is compared with. */
interface Period {
  first: number
  end: number
  baseline: number[]
}

/**
 * Compares a busy period with the time before it. That is the period around `at` if it is given, or else a rise that is
 * still going on, or else the steepest.
 */
export function spikeIn({ start, stepMs, now, doors }: Timeline, door?: Door, at?: number): Spike {
  const chosen = door === undefined ? DOORS : [door]
  const steps = doors.tools.map((_, index) => chosen.flatMap((one) => doors[one][index] ?? []))
  const totals = steps.map((parts) => sum(parts.map(requestsOf)))
  const latest = latestReliableStep(totals, (now - start) / stepMs - (totals.length - 1))
  const asked = at === undefined ? undefined : Math.floor((at - start) / stepMs)
  const peak = busyPeriodAround(totals, Math.max(0, Math.min(asked ?? steepestRise(totals), totals.length - 1)))
  const { first, end, baseline } = (asked === undefined && ongoingRiseAfter(peak, totals, latest)) || peak

  const [since, until] = [start + first * stepMs, Math.min(start + end * stepMs, now)]
  const change = (before: number, during: number): Change => ({
    before: before / Math.max(1, (baseline.length * stepMs) / 1000),
    during: during / Math.max(1, (until - since) / 1000),
  })
  const whole = change(sum(pick(totals, baseline)), sum(totals.slice(first, end)))
  const period = { since: new Date(since).toISOString(), until: new Date(until).toISOString(), ...whole }
  if (whole.during <= whole.before * NOTABLE_RISE) return { ...period, ongoing: false, stands_out: false, causes: [] }
  return { ...period, ongoing: end > latest, ...causesOf(pick(steps, baseline), steps.slice(first, end), change) }
}

function causesOf(
  before: DoorStep[][],
  during: DoorStep[][],
  change: (before: number, during: number) => Change,
): Pick<Spike, 'causes' | 'stands_out'> {
  const changesIn = (list: 'agents' | 'trees'): (Change & { share: TrafficShare })[] => {
    const earlier = sharesIn(before, list).sums
    return [...sharesIn(during, list).sums].map(([key, share]) => ({
      share,
      ...change(requestsOf(earlier.get(key) ?? { allowed: 0, refused: 0 }), requestsOf(share)),
    }))
  }
  const [agents, trees] = [changesIn('agents'), changesIn('trees')]
  const grants = [...sharesIn(during, 'grants').all()]
  const causes = largest(agents, gainOf, MAX_CAUSES).map(({ share: { agent }, ...rates }) => {
    const [tree] = largest(trees, (one) => (one.share.agent === agent ? gainOf(one) : 0), 1)
    const [busiest] = largest(grants, (share) => (share.agent === agent ? requestsOf(share) : 0), 1)
    return { agent, ...rates, root: tree?.share, busiest }
  })

  // A step keeps only its leading agents, so the whole rise is taken from the totals.
  const rise = gainOf(change(sum(before.flat().map(requestsOf)), sum(during.flat().map(requestsOf))))
  const leading = causes[0] === undefined ? 0 : gainOf(causes[0])
  const othersMean = (sum(agents.map((agent) => Math.max(0, gainOf(agent)))) - leading) / Math.max(1, agents.length - 1)
  return { causes, stands_out: leading >= rise * MIN_LEADING_SHARE && leading >= 2 * othersMean }
}

/** The last step, unless so little of it has passed that its low count says nothing. */
function latestReliableStep(totals: number[], elapsedShare: number): number {
  const [previous = 0, last = 0] = totals.slice(-2)
  return Math.max(0, totals.length - (last >= previous || elapsedShare >= 0.9 ? 1 : 2))
}

/** The step that stands highest above the mean of those before it. What was busy from the start has not risen. */
function steepestRise(totals: number[]): number {
  const gains = totals.map((total, index) => (index === 0 ? 0 : total - sum(totals.slice(0, index)) / index))
  const most = Math.max(...gains)
  return most > 0 ? gains.lastIndexOf(most) : totals.length - 1
}

/** The steps around `peak` whose traffic is nearer to the peak's than to the usual. */
function busyPeriodAround(totals: number[], peak: number): Period {
  const earlier = totals.slice(0, peak).filter((total) => total > 0)
  const usual = quantile(earlier, 0.5)
  const height = totals[peak] ?? 0
  const threshold = ((usual * NOTABLE_RISE < height ? usual : 0) + height) / 2
  let [first, end] = [peak, peak + 1]
  const isBusy = (index: number): boolean => index > 0 && (totals[index] ?? 0) > threshold
  // A dip of one step does not end the period.
  while (isBusy(first - 1) || isBusy(first - 2)) first--
  while (isBusy(end) || isBusy(end + 1)) end++
  return { first, end, baseline: stepsBefore(first, totals) }
}

/** Finds raised traffic that goes on after a spike has ended. The spike is left out of what counts as usual. */
function ongoingRiseAfter(spike: Period, totals: number[], latest: number): Period | undefined {
  if (spike.end > latest) return undefined
  const isCalm = (index: number): boolean => index < spike.first || index >= spike.end
  const calm = pick(totals, stepsBefore(latest, totals).filter(isCalm))
  const usual = Math.min(quantile(pick(totals, spike.baseline), 0.5), quantile(calm, 0.25))
  const level = totals[latest] ?? 0
  if (level < usual * NOTABLE_RISE + MIN_ONGOING_GAIN) return undefined
  // A step far above the present level is the tail of the spike.
  const isRaised = (total = 0): boolean => total > (usual + level) / 2 && total < 2 * level
  let first = latest
  while (first > spike.end && isRaised(totals[first - 1])) first--
  // One busy step is ordinary where traffic comes in bursts.
  if (first === latest && calm.some((total) => total * NOTABLE_RISE > level)) return undefined
  const baseline = stepsBefore(first, totals).filter(
    (index) => isCalm(index) && (totals[index] ?? 0) <= (usual + level) / 2,
  )
  return { first, end: totals.length, baseline }
}

/** Steps before the first request say nothing of what is usual, so they are left out unless there is nothing else. */
function stepsBefore(end: number, totals: number[]): number[] {
  const firstWithTraffic = totals.findIndex((total) => total > 0)
  return [...totals.keys()].slice(firstWithTraffic >= 0 && firstWithTraffic < end ? firstWithTraffic : 0, end)
}

function gainOf({ before, during }: Change): number {
  return during - before
}

function pick<T>(items: T[], indexes: number[]): T[] {
  return items.filter((_, index) => indexes.includes(index))
}

function quantile(values: number[], share: number): number {
  return values.toSorted((a, b) => a - b)[Math.floor((values.length - 1) * share)] ?? 0
}
