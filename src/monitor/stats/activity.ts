// Adds up the traffic statistics of all nodes, for the console's charts and to explain a spike.
import { z } from 'zod'
import type { Team } from '../../auth/team.js'
import { dateOf } from '../../grants/dates.js'
import type { Door } from '../../grants/operation.js'
import type { Store } from '../../store/store.js'
import { byDoor, DOORS, type DoorStep, largest, requestsOf, type TimeRange, TrafficBreakdown } from './breakdown.js'
import { SCALES } from './traffic-stats.js'

/** The lengths of the two lists that people are shown. Both are round numbers that fit a screen. */
const MAX_RANKED_GRANTS = 10
const MAX_CAUSES = 5
/** Traffic must grow by this factor to count as a spike. It is a guess at the ordinary unevenness of traffic. */
const NOTABLE_RISE = 1.25

/** A range of time in equal steps. Each step has one part for each node, or node and profile, that saw traffic. */
export interface Timeline {
  start: number
  stepMs: number
  now: number
  doors: Record<Door, DoorStep[][]>
}

const grantTraffic = z.object({
  grant: z.string().optional().describe('Absent for requests that had no valid token'),
  agent: z.string().optional(),
  task: z.string().optional(),
  workload: z.string().optional(),
  allowed: z.number(),
  refused: z.number(),
  spend: z.record(z.string(), z.union([z.string(), z.number()])).optional(),
})

export const activitySchema = z.object({
  start: z.string(),
  step_seconds: z.number(),
  doors: z.record(z.enum(DOORS), z.object({ allowed: z.array(z.number()), refused: z.array(z.number()) })),
  /** The grants that lead in calls, in refusals or in a unit of spend. */
  grants: z.array(grantTraffic),
})
export type Activity = z.output<typeof activitySchema>

/** The requests a second before a spike, and during it. */
const rateChange = z.object({ before: z.number().describe('Requests a second'), during: z.number() })
export type Change = z.output<typeof rateChange>

export const spikeSchema = rateChange.extend({
  since: z.string(),
  until: z.string(),
  /** The agents whose traffic grew, the most first, each with its busiest grant. None if traffic did not rise. */
  causes: z.array(rateChange.extend({ agent: z.string().optional(), busiest: grantTraffic.optional() })),
})
export type Spike = z.output<typeof spikeSchema>

export async function readTimeline(store: Store, range: TimeRange, team: Team): Promise<Timeline> {
  const { stepMs, steps, rows, profileRows } = SCALES[range]
  const now = dateOf(store.now(), store.corrections)
  const start = now - (now % stepMs) - (steps - 1) * stepMs
  const doors = byDoor(() => Array.from({ length: steps }, (): DoorStep[] => []))
  for await (const [id, step] of store.reader.rows(team.isLimited ? profileRows : rows, 'forward', String(start))) {
    const [, , profile] = id.split(' ')
    if (!team.has(profile)) continue
    const index = (Number.parseInt(id, 10) - start) / stepMs
    for (const door of DOORS) if (step[door] !== undefined) doors[door][index]?.push(step[door])
  }
  return { start, stepMs, now, doors }
}

/** Sums a timeline over its nodes, and ranks its grants. */
export function activityIn({ start, stepMs, doors }: Timeline): Activity {
  return {
    start: new Date(start).toISOString(),
    step_seconds: stepMs / 1000,
    doors: byDoor((door) => ({
      allowed: doors[door].map((parts) => sum(parts.map(({ allowed }) => allowed))),
      refused: doors[door].map((parts) => sum(parts.map(({ refused }) => refused))),
    })),
    grants: sharesIn(Object.values(doors).flat(), 'grant').leaders(MAX_RANKED_GRANTS),
  }
}

/** Compares the busy stretch around `at`, or else around the steepest rise, with the time before it. */
export function spikeIn({ start, stepMs, now, doors }: Timeline, door?: Door, at?: number): Spike {
  const chosen = door === undefined ? DOORS : [door]
  const steps = doors.tools.map((_, index) => chosen.flatMap((one) => doors[one][index] ?? []))
  const totals = steps.map((parts) => sum(parts.map(requestsOf)))
  const asked = at === undefined ? undefined : Math.floor((at - start) / stepMs)
  const [first, end] = busyPeriodAround(totals, Math.max(0, Math.min(asked ?? steepestRise(totals), totals.length - 1)))

  // Steps before the first request say nothing of what is usual, unless there is nothing else.
  const firstWithTraffic = totals.findIndex((total) => total > 0)
  const from = firstWithTraffic >= 0 && firstWithTraffic < first ? firstWithTraffic : 0
  const [since, until] = [start + first * stepMs, Math.min(start + end * stepMs, now)]
  const change = (before: number, during: number): Change => ({
    before: before / Math.max(1, ((first - from) * stepMs) / 1000),
    during: during / Math.max(1, (until - since) / 1000),
  })
  const whole = change(sum(totals.slice(from, first)), sum(totals.slice(first, end)))
  const period = { since: new Date(since).toISOString(), until: new Date(until).toISOString() }
  if (whole.during <= whole.before * NOTABLE_RISE) return { ...period, ...whole, causes: [] }

  const earlier = sharesIn(steps.slice(from, first), 'agent')
  const grants = [...sharesIn(steps.slice(first, end), 'grant').all()]
  const changes = [...sharesIn(steps.slice(first, end), 'agent').all()].map((share) => ({
    agent: share.agent,
    ...change(requestsOf(earlier.sums.get(share.agent) ?? { allowed: 0, refused: 0 }), requestsOf(share)),
  }))
  const causes = largest(changes, ({ before, during }) => during - before, MAX_CAUSES).map((cause) => {
    const [busiest] = largest(grants, (share) => (share.agent === cause.agent ? requestsOf(share) : 0), 1)
    return { ...cause, busiest }
  })
  return { ...period, ...whole, causes }
}

/** The step that stands highest above the mean of those before it. What was busy from the start has not risen. */
function steepestRise(totals: number[]): number {
  const gains = totals.map((total, index) => (index === 0 ? 0 : total - sum(totals.slice(0, index)) / index))
  const most = Math.max(...gains)
  return most > 0 ? gains.lastIndexOf(most) : totals.length - 1
}

/**
 * The steps around `peak` whose traffic is nearer to the peak's than to the usual. Returns the first, and one past the
 * last.
 */
function busyPeriodAround(totals: number[], peak: number): [number, number] {
  const earlier = totals.slice(0, peak).filter((total) => total > 0)
  const usual = earlier.toSorted((a, b) => a - b)[Math.floor((earlier.length - 1) / 2)] ?? 0
  const height = totals[peak] ?? 0
  const threshold = ((usual * NOTABLE_RISE < height ? usual : 0) + height) / 2
  let [first, end] = [peak, peak + 1]
  const isBusy = (index: number): boolean => index > 0 && (totals[index] ?? 0) > threshold
  // A dip of one step does not end the period.
  while (isBusy(first - 1) || isBusy(first - 2)) first--
  while (isBusy(end) || isBusy(end + 1)) end++
  return [first, end]
}

function sharesIn(steps: DoorStep[][], by: 'grant' | 'agent'): TrafficBreakdown {
  const shares = new TrafficBreakdown(by)
  for (const part of steps.flat()) for (const share of by === 'grant' ? part.grants : part.agents) shares.add(share)
  return shares
}

function sum(values: number[]): number {
  return values.reduce((total, value) => total + value, 0)
}
