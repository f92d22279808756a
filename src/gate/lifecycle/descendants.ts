// Counts each grant's live descendants, so that their number can be bounded without visiting them.

import type { Key, Tx } from '../../store/store.js'
import { DESCENDANT_COUNTS, type DescendantCounts } from '../../store/tables.js'

const MINUTE_MS = 60_000

export function descendantKeys(grants: readonly string[]): Key[] {
  return grants.map((id) => DESCENDANT_COUNTS.key(id))
}

export function liveDescendants(brood: DescendantCounts | undefined, now: number): number {
  return byEndTime(brood).reduce((sum, [endsAt, count]) => (endsAt > now ? sum + count : sum), 0)
}

export function byEndTime(brood: DescendantCounts | undefined): [number, number][] {
  return Object.entries(brood ?? {}).map(([endsAt, count]) => [Number(endsAt), count])
}

/** Adds to the broods of `ancestors`. A change is `[end time, how many]`. */
export function updateDescendantCounts(tx: Tx, ancestors: readonly string[], changes: [number, number][]): void {
  for (const id of ancestors) {
    const counts = new Map(byEndTime(tx.get(DESCENDANT_COUNTS.key(id))))
    for (const [endsAt, change] of changes) {
      const minute = Math.ceil(endsAt / MINUTE_MS) * MINUTE_MS
      counts.set(minute, (counts.get(minute) ?? 0) + change)
    }
    const live = [...counts].filter(([endsAt, count]) => endsAt > tx.now && count > 0)
    tx.put(DESCENDANT_COUNTS.key(id), Object.fromEntries(live), Math.max(tx.now, ...counts.keys()))
  }
}
