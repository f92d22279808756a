// Rows hold the store's time, which never runs backwards and so can be ahead of the wall clock. These functions turn it
// into the dates that people and other programs are shown.

/**
 * A record that the wall clock was set back, or was put right afterwards. From the store's time `at` onwards, the
 * store's time is `ahead_ms` ahead of the wall clock.
 */
export interface Correction {
  at: number
  ahead_ms: number
}

/** All of a store's corrections, oldest first. */
export type Corrections = readonly Correction[]

/** How far the store's time is ahead of the wall clock now. */
export function aheadMs(corrections: Corrections): number {
  return corrections.at(-1)?.ahead_ms ?? 0
}

/** Converts a time of the store to what the wall clock said then, or will say, in epoch milliseconds. */
export function dateOf(time: number, corrections: Corrections): number {
  return time - (corrections.findLast(({ at }) => at <= time)?.ahead_ms ?? 0)
}

export function isoDateOf(time: number, corrections: Corrections): string {
  return new Date(dateOf(time, corrections)).toISOString()
}

/** A period of the calendar, in UTC. A week starts on Monday. */
export type CalendarPeriod = 'week' | 'month'

/** When the calendar period that holds a date ends. */
export function calendarEnd(date: number, period: CalendarPeriod): number {
  const day = new Date(date)
  const [year, month] = [day.getUTCFullYear(), day.getUTCMonth()]
  if (period === 'month') return Date.UTC(year, month + 1, 1)
  const daysSinceMonday = (day.getUTCDay() + 6) % 7
  return Date.UTC(year, month, day.getUTCDate() + 7 - daysSinceMonday)
}

/** When the fixed window that holds `time` ends. Such windows start at whole multiples of their length. */
export function windowEnd(time: number, lengthMs: number): number {
  return (Math.floor(time / lengthMs) + 1) * lengthMs
}
