// Adds up the traffic statistics of all nodes, for the console's charts.
import { z } from 'zod'
import type { Team } from '../../auth/team.js'
import { dateOf } from '../../grants/dates.js'
import type { Door } from '../../grants/operation.js'
import type { Store } from '../../store/store.js'
import { byDoor, DOORS, type DoorStep, type TimeRange, TrafficBreakdown } from './breakdown.js'
import { SCALES } from './traffic-stats.js'

/** The length of a ranking, which fits a screen. */
const MAX_RANKED_GRANTS = 10

/** A range of time in equal steps. Each step has one part for each node, or node and profile, that saw traffic. */
export interface Timeline {
  start: number
  stepMs: number
  now: number
  doors: Record<Door, DoorStep[][]>
}

export const grantTraffic = z.object({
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
    grants: sharesIn(Object.values(doors).flat(), 'grants').leaders(MAX_RANKED_GRANTS),
  }
}

/** Sums one of the lists of shares over some steps. */
export function sharesIn(steps: DoorStep[][], list: 'grants' | 'trees' | 'agents'): TrafficBreakdown {
  const shares = new TrafficBreakdown(list === 'agents' ? 'agent' : 'grant')
  for (const part of steps.flat()) for (const share of part[list] ?? []) shares.add(share)
  return shares
}

export function sum(values: number[]): number {
  return values.reduce((total, value) => total + value, 0)
}
