// A host's statistics over time, for the console's charts.
import { Table } from '../../store/table.js'
import type { HostStats } from './stats.js'

/** The least time between two points. */
export const POINT_EVERY_MS = 60_000
/** Bounds the size of a host's row. It holds two hours of points before any are thinned. */
const MAX_POINTS = 120

export interface Point {
  time: number
  interval_ms: number
  /** The share of the host's last few requests that robots.txt disallowed. */
  skip_rate: number
  yield?: number
}

/** `site-history` is the stored name. */
export const HISTORIES = new Table<Point[]>('site-history')

export function pointOf({ skips, pages }: HostStats, intervalMs: number, time: number): Point {
  const skip_rate = Number(skips.recent.toFixed(3))
  return { time, interval_ms: intervalMs, skip_rate, yield: pages && Math.round(pages.recent) }
}

/**
 * Adds a point, unless the last one is too recent. A full list loses every other point of its older half, so it reaches
 * hours back and keeps every point of the last hour.
 */
export function withPoint(points: Point[], point: Point): Point[] {
  if (point.time - (points.at(-1)?.time ?? 0) < POINT_EVERY_MS) return points
  const kept =
    points.length < MAX_POINTS ? points : points.filter((_, index) => index % 2 === 1 || index >= MAX_POINTS / 2)
  return [...kept, point]
}
