// Counts what this process has seen since it started, in plain numbers: a labelled counter costs a request a
// microsecond.
import type { Amounts } from '../grants/meters/amount.js'
import type { Class } from '../grants/operation.js'
import type { Code } from '../grants/refusal.js'
import type { Entry, Result } from '../ledger/entry.js'
import type { SumsByModel } from '../ledger/spend/sums.js'

/** The upper bounds of the histogram's buckets, from a cached reply to a long stream. */
export const DURATION_BOUNDS_MS = [5, 10, 25, 50, 100, 250, 500, 1000, 2500, 10_000, 60_000, Infinity]

export class ProfileCounters {
  draws = 0
  refusals = 0
  readonly models: SumsByModel = {}
  spend: Amounts | undefined
}

export class DoorCounters {
  readonly allowed: Record<Class, number> = { read: 0, write: 0, irreversible: 0 }
  readonly settled: Record<Result, number> = { ok: 0, error: 0, cut: 0, broken: 0, not_sent: 0, unknown: 0 }
  readonly refused = new Map<Code, number>()
  /** The number of requests in each bucket. Unlike in Prometheus, a bucket does not include the ones before it. */
  readonly durations = DURATION_BOUNDS_MS.map(() => 0)
  /** Egress replies, by where they came from. */
  readonly cache: Record<string, number> = { hit: 0, joined: 0, stale: 0, miss: 0 }
  totalMs = 0
  bytes = 0
  spend: Amounts | undefined

  settle({ outcome = 'unknown', duration_ms = 0, bytes = 0, cache }: Entry): void {
    this.settled[outcome]++
    if (cache !== undefined) this.cache[cache] = (this.cache[cache] ?? 0) + 1
    this.bytes += bytes
    this.totalMs += duration_ms
    let bucket = 0
    while (duration_ms > (DURATION_BOUNDS_MS[bucket] ?? Infinity)) bucket++
    this.durations[bucket] = (this.durations[bucket] ?? 0) + 1
  }
}
