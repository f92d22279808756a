// The step that ends a draw. It works from the entries of the draw and the settle alone, so recovery runs the same one.
import { addAll } from '../grants/amount.js'
import type { Grant } from '../grants/grant.js'
import type { Usage } from '../grants/meter.js'
import type { PoolUsage } from '../grants/pool.js'
import { type Entry, linesDrawn, type Reservation } from '../ledger/entry.js'
import { adjustments } from '../ledger/reservations.js'
import { type Attempts, GRANTS, POOLS, WORKLOADS } from '../store/kinds.js'
import type { Key, Tx } from '../store/store.js'
import { saveGrant } from './callers.js'
import { attemptsKey } from './ticket.js'

const ATTEMPT_MEMORY_MS = 90 * 86_400_000

/** The rows that settling a draw touches, from its entry alone: the lineage's first, in its order. */
export function settleKeys(drawn: Entry): Key[] {
  const keys: Key[] = linesDrawn(drawn).map(([grant]) => GRANTS.key(grant))
  if (drawn.pool !== undefined) keys.push(POOLS.key(drawn.pool[0]))
  if (drawn.workload !== undefined) keys.push(WORKLOADS.key(drawn.workload))
  if (drawn.digest !== undefined) keys.push(attemptsKey(drawn.root ?? drawn.grant, drawn.digest))
  return keys
}

/** Frees a draw's slots and corrects its totals. A draw that has been settled is left alone. */
export function settle(tx: Tx, drawn: Entry, entry: Entry, keys: readonly Key[]): void {
  if (!tx.unsettled(entry.draw ?? '')) return
  const changes = adjustments(drawn, entry)
  let index = 0
  // The keys are in the order of `settleKeys`; taking them from there spares building each again.
  const nextKey = <V>(): Key<V> => keys[index++] as Key<V>
  for (const [depth, [, allowance]] of linesDrawn(drawn).entries()) {
    const key = nextKey<Grant>()
    const grant = tx.get(key)
    const line = grant?.lines[allowance]
    if (grant === undefined || line === undefined) continue
    const inThisPeriod = changes.filter((change) => linesDrawn(drawn, change)[depth]?.[2] === line.period)
    release(grant.usage, changes)
    release(line, inThisPeriod)
    saveGrant(tx, grant, key)
  }
  if (drawn.pool !== undefined) releaseShared(tx, nextKey(), changes)
  if (drawn.workload !== undefined) releaseShared(tx, nextKey(), changes)
  if (drawn.digest !== undefined) endAttempt(tx, attemptsKey(drawn.root ?? drawn.grant, drawn.digest), entry)
  tx.record(entry)
}

/** The settle of a draw, before what became of it is filled in. */
export function settleEntry(id: string, drawn: Entry): Entry {
  const { grant, root, agent, task, workload, door, allowance, operation, target, host } = drawn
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
    class: drawn.class,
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

function release(usage: Usage, changes: readonly Reservation[]): void {
  usage.in_flight--
  for (const { cost } of changes) addAll(usage.used, cost)
}

/** A pool takes only the changes to its current window. A workload has no window, and takes them all. */
function releaseShared(tx: Tx, key: Key<Usage & Partial<PoolUsage>>, changes: readonly Reservation[]): void {
  const usage = tx.get(key)
  if (usage === undefined) return
  const { window_end } = usage
  release(usage, window_end === undefined ? changes : changes.filter(({ pool }) => pool?.[1] === window_end))
  tx.put(key, usage)
}

function endAttempt(tx: Tx, key: Key<Attempts>, { draw, outcome, status }: Entry): void {
  // A gateway in front of the server that says 502 or 504 does not know the outcome either.
  const doubtful = outcome === 'unknown' || status === 502 || status === 504
  const attempts = (tx.get(key) ?? []).flatMap((attempt): Attempts => {
    if (attempt.draw !== draw) return [attempt]
    return doubtful && outcome !== 'not_sent' ? [{ ...attempt, state: 'unknown' }] : []
  })
  if (attempts.length === 0) tx.delete(key)
  else tx.put(key, attempts, tx.now + ATTEMPT_MEMORY_MS)
}
