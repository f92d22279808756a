// The step that ends a draw. It works from the entries of the draw and the settle alone, so recovery runs the same one.

import { LRUCache } from 'lru-cache'
import type { Logger } from 'pino'
import { IndexedSet } from '../async/indexed-set.js'
import type { Grant } from '../grants/grant.js'
import { addAll } from '../grants/meters/amount.js'
import type { PoolUsage, Usage } from '../grants/meters/meter.js'
import { type Entry, linesDrawn, type Recorded, type Reservation } from '../ledger/entry.js'
import { adjustments } from '../ledger/reservations.js'
import { logFault } from '../store/faults.js'
import type { CommitOptions, Key, Store, Transactor, Tx } from '../store/store.js'
import { type Attempts, GRANTS, POOLS, WORKLOADS } from '../store/tables.js'
import type { Draw } from './draw.js'
import type { Outcome } from './forwarder.js'
import { saveGrant } from './lineage.js'
import { attemptsKey } from './match.js'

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

const DEFERRED_COMMIT: CommitOptions = { lazy: true, allowOnLowDisk: true }
const MAX_UNRECORDED = 100_000

/** Sees to it that every draw is settled once: by its own request, or else by recovery. */
export class Settler {
  /** Draws that a request of this process will settle. */
  readonly running = new IndexedSet<Draw>()
  /** Settles whose commit failed, kept for recovery to write. Another node may do it first, so the oldest give way. */
  private readonly unrecorded = new LRUCache<string, { drawn: Entry; entry: Entry }>({ max: MAX_UNRECORDED })

  constructor(
    private readonly store: Store,
    private readonly log: Logger,
  ) {}

  /** Gives the entry, unless the draw was settled before. */
  settle(draw: Draw, outcome: Outcome): Entry | undefined {
    if (!this.running.delete(draw)) return undefined
    const { entry: drawn, matched } = draw
    const entry = draw.settlement(outcome)
    this.store
      .transact(matched.keys, (tx) => settle(tx, drawn, entry, matched.keys), DEFERRED_COMMIT)
      .catch((error) => {
        logFault(this.log, error, 'a settle was not recorded')
        this.unrecorded.set(draw.id, { drawn, entry })
      })
    return entry
  }

  /** A draw that nobody here knows the end of stays spent, gives up its slot, and has the outcome `unknown`. */
  async settleOrphans(draws: Recorded[], chain: Transactor): Promise<void> {
    const running = new Set(this.running.all().map(({ id }) => id))
    const orphans = draws.filter(({ id }) => !running.has(id))
    const settling = orphans.map(async (found) => {
      const { drawn, entry } = this.unrecorded.get(found.id) ?? { drawn: found, entry: settleEntry(found.id, found) }
      const keys = settleKeys(drawn)
      await chain.transact(keys, (tx) => settle(tx, drawn, entry, keys), { allowOnLowDisk: true })
      this.unrecorded.delete(found.id)
    })
    await Promise.all(settling)
  }
}
