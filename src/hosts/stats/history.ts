// A site's figures over time.
import { Table } from '../../store/store.js'
import type { HostStats } from './stats.js'

export const POINT_EVERY_MS = 60_000
const MAX_POINTS = 120

export interface Point {
  time: number
  interval_ms: number
  /** Over its last few requests. */
  skip_rate: number
  yield?: number
}

export const HISTORIES = new Table<Point[]>('site-history')

export function pointOf({ skips, pages }: HostStats, intervalMs: number, time: number): Point {
  const skip_rate = Number(skips.recent.toFixed(3))
  return { time, interval_ms: intervalMs, skip_rate, yield: pages && Math.round(pages.recent) }
}

/** When the list is full its older half is thinned, so it reaches hours back and stays fine for the last hour. */
export function withPoint(points: Point[], point: Point): Point[] {
  if (point.time - (points.at(-1)?.time ?? 0) < POINT_EVERY_MS) return points
  const kept =
    points.length < MAX_POINTS ? points : points.filter((_, index) => index % 2 === 1 || index >= MAX_POINTS / 2)
  return [...kept, point]
}
