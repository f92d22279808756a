// Counts each grant's live descendants, so that their number can be bounded without visiting them.

import type { Tx } from '../../store/store.js'
import type { Key } from '../../store/table.js'
import { DESCENDANT_COUNTS, type DescendantCounts } from '../../store/tables.js'

/** Descendants are counted by the minute in which they end, so that a row's size does not grow with their number. */
const MINUTE_MS = 60_000

/** A number of descendants that end at one time, or a change to that number. */
interface DescendantGroup {
  endsAt: number
  count: number
}

export function descendantKeys(grants: readonly string[]): Key<DescendantCounts>[] {
  return grants.map((id) => DESCENDANT_COUNTS.key(id))
}

export function liveDescendants(counts: DescendantCounts | undefined, now: number): number {
  return byEndTime(counts).reduce((sum, { endsAt, count }) => (endsAt > now ? sum + count : sum), 0)
}

export function byEndTime(counts: DescendantCounts | undefined): DescendantGroup[] {
  return Object.entries(counts ?? {}).map(([endsAt, count]) => ({ endsAt: Number(endsAt), count }))
}

/** Adds `changes` to the counts of each of `ancestors`, and drops the counts of descendants that have ended. */
export function updateDescendantCounts(tx: Tx, ancestors: readonly string[], ...changes: DescendantGroup[]): void {
  for (const key of descendantKeys(ancestors)) {
    const counts = new Map<number, number>()
    for (const { endsAt, count } of [...byEndTime(tx.get(key)), ...changes]) {
      const minute = Math.ceil(endsAt / MINUTE_MS) * MINUTE_MS
      counts.set(minute, (counts.get(minute) ?? 0) + count)
    }
    const live = [...counts].filter(([endsAt, count]) => endsAt > tx.now && count > 0)
    tx.put(key, Object.fromEntries(live), Math.max(tx.now, ...counts.keys()))
  }
}
