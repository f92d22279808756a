// The store step that ends a draw. It needs only the entries of the draw and the settle, so recovery runs it too.

import type { Grant } from '../grants/grant.js'
import { type Amounts, addAll, negated } from '../grants/meters/amount.js'
import { hold, type PoolUsage, type Usage } from '../grants/meters/meter.js'
import { allowancesDrawn, type Entry, type Reservation } from '../ledger/entry.js'
import { adjustments } from '../ledger/reservations.js'
import type { Tx } from '../store/store.js'
import type { Key } from '../store/table.js'
import { type Attempts, GRANTS, POOLS, WORKLOADS } from '../store/tables.js'
import { saveGrant } from './lineage.js'
import { attemptsKey } from './match.js'

/** How long a repeat needs approval after an irreversible call of unknown outcome. It is a round guess. */
const ATTEMPT_MEMORY_MS = 90 * 86_400_000

/**
 * The rows that settling a draw touches, in the order of `MatchedRequest.keys`: the lineage, the pool, the workload.
 */
export function settleKeys(drawEntry: Entry): Key[] {
  const keys: Key[] = allowancesDrawn(drawEntry).map(([grant]) => GRANTS.key(grant))
  if (drawEntry.pool !== undefined) keys.push(POOLS.key(drawEntry.pool[0]))
  if (drawEntry.workload !== undefined) keys.push(WORKLOADS.key(drawEntry.workload))
  if (drawEntry.digest !== undefined) keys.push(attemptsKey(drawEntry.root ?? drawEntry.grant, drawEntry.digest))
  return keys
}

/** Frees a draw's slots, corrects its totals and records the settle's `entry`. A settled draw is left alone. */
export function settle(tx: Tx, drawEntry: Entry, entry: Entry, keys: readonly Key[]): void {
  if (!tx.isUnsettled(entry.draw ?? '')) return
  const changes = adjustments(drawEntry, entry)
  const released = drawEntry.reserved && negated(drawEntry.reserved)
  let index = 0
  // The keys are in the order of `settleKeys`, so each one's type is known, and none needs to be built again.
  const nextKey = <V>(): Key<V> => keys[index++] as Key<V>
  for (const [depth, [, allowance, period]] of allowancesDrawn(drawEntry).entries()) {
    const key = nextKey<Grant>()
    const grant = tx.get(key)
    const usage = grant?.lines[allowance]
    if (grant === undefined || usage === undefined) continue
    // A refill clears an allowance's totals and what was held of them, but not the grant's limits.
    const inThisPeriod = changes.filter((change) => allowancesDrawn(drawEntry, change)[depth]?.[2] === usage.period)
    freeSlotAndCorrect(grant.usage, changes, released)
    freeSlotAndCorrect(usage, inThisPeriod, period === usage.period ? released : undefined)
    saveGrant(tx, grant, key)
  }
  if (drawEntry.pool !== undefined) settleSharedMeter(tx, nextKey(), changes, released, drawEntry.pool[1])
  if (drawEntry.workload !== undefined) settleSharedMeter(tx, nextKey(), changes, released)
  if (drawEntry.digest !== undefined)
    endAttempt(tx, attemptsKey(drawEntry.root ?? drawEntry.grant, drawEntry.digest), entry)
  tx.record(entry)
}

/** A `settle` entry of unknown outcome for the draw `id`. Recorded as it is, it leaves all that was reserved spent. */
export function settleEntry(id: string, drawEntry: Entry): Entry {
  const { grant, root, agent, task, workload, door, allowance, operation, target, host } = drawEntry
  // The fields that are set later are named here, so that V8 gives every settle the same shape. Without this and the
  // like in `writeDraw`, the site door served 8% fewer requests on Node 20.
  return {
    time: undefined,
    event: 'settle',
    grant,
    root,
    agent,
    task,
    workload,
    door,
    allowance,
    class: drawEntry.class,
    operation,
    target,
    host,
    draw: id,
    outcome: 'unknown',
    status: undefined,
    bytes: undefined,
    duration_ms: undefined,
  }
}

/** `released` is the draw's reservation, negated, if the meter still counts it as held. */
function freeSlotAndCorrect(usage: Usage, changes: readonly Reservation[], released: Amounts | undefined): void {
  usage.in_flight--
  if (released !== undefined) hold(usage, released)
  for (const { cost } of changes) addAll(usage.used, cost)
}

/** A pool takes only the changes to its current window. A workload has no window, and takes them all. */
function settleSharedMeter(
  tx: Tx,
  key: Key<Usage & Partial<PoolUsage>>,
  changes: readonly Reservation[],
  released: Amounts | undefined,
  drawnInWindow?: number,
): void {
  const usage = tx.get(key)
  if (usage === undefined) return
  const { window_end } = usage
  const inThisWindow = window_end === undefined ? changes : changes.filter(({ pool }) => pool?.[1] === window_end)
  freeSlotAndCorrect(usage, inThisWindow, drawnInWindow === window_end ? released : undefined)
  tx.put(key, usage)
}

/** Forgets an irreversible call whose outcome is known. One that may have happened is kept, to hold back a repeat. */
function endAttempt(tx: Tx, key: Key<Attempts>, { draw, outcome, status }: Entry): void {
  // A proxy in front of the upstream that answers 502 or 504 does not know the outcome either.
  const mayHaveHappened = outcome !== 'not_sent' && (outcome === 'unknown' || status === 502 || status === 504)
  const attempts = (tx.get(key) ?? []).flatMap((attempt): Attempts => {
    if (attempt.draw !== draw) return [attempt]
    return mayHaveHappened ? [{ ...attempt, state: 'unknown' }] : []
  })
  if (attempts.length === 0) tx.delete(key)
  else tx.put(key, attempts, tx.now + ATTEMPT_MEMORY_MS)
}
