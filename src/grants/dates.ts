// Rows hold the store's time, which never runs backwards. People and other programs are given dates.

/** The wall clock was set back, or put right after that. From the store's time `at`, that time is `ahead_ms` ahead of the date. */
export interface Correction {
  at: number
  ahead_ms: number
}

/** The oldest first. */
export type Corrections = readonly Correction[]

/** How far the store's time is ahead of the date now. */
export function aheadMs(corrections: Corrections): number {
  return corrections.at(-1)?.ahead_ms ?? 0
}

/** What the wall clock said, or will say, at a time of the store. It is in epoch milliseconds. */
export function dateOf(time: number, corrections: Corrections): number {
  return time - (corrections.findLast(({ at }) => at <= time)?.ahead_ms ?? 0)
}

export function isoDateOf(time: number, corrections: Corrections): string {
  return new Date(dateOf(time, corrections)).toISOString()
}
