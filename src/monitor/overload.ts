import { existsSync, readFileSync } from 'node:fs'
import { getHeapStatistics } from 'node:v8'
import type { ServicesWith } from '../gate/open.js'
import { Refusal } from '../grants/refusal.js'
import type { ConnectionLimit } from '../http/server/listener.js'

/** How often the lag of the event loop and the size of the heap are sampled. A round guess. */
const SAMPLE_MS = 250
/** This many samples in a row must be late, since one pause, such as a laptop's sleep, is not overload. */
const LATE_SAMPLES = 3
/** Requests are refused above this share of the heap, which leaves room to finish those in flight. */
const HEAP_SHARE = 0.9
/** The size of V8's young generation. The heap's limit includes it, though lasting objects cannot use it. */
const YOUNG_BYTES = 48 * 2 ** 20
/** The file descriptors kept for the store, the admin port and the servers of tools. A round guess. */
const RESERVED_FILES = 200
/** Overload is logged at most this often, so that the log does not add to it. */
const WARN_EVERY_MS = 10_000

/** Turns work away while the node has too much, so that it stays able to take a revocation. */
export class Overload implements ConnectionLimit {
  /** The connections that the limit on open files allows. Each may need a second descriptor, for its upstream. */
  private readonly maxConnectionsByFiles = Math.max(16, Math.floor((openFileLimit() - RESERVED_FILES) / 2))
  private readonly timer = setInterval(() => this.sample(), SAMPLE_MS).unref()
  private sampledAt = performance.now()
  private lateSamples = 0
  private overloadReason: string | undefined
  private warnedAt = -Infinity
  /** The number of connections that were closed for being past the limit. */
  dropped = 0
  /** The number of open connections to the ports that agents use. */
  connections = 0

  constructor(private readonly services: ServicesWith<'activeRequests'>) {}

  /** The refusal for a new request, if the node is overloaded. */
  refusal(): Refusal | undefined {
    const limit = this.services.config.value.overload.in_flight
    const isFull = this.services.activeRequests.size >= limit
    const cause = isFull ? `has ${limit} requests in flight (overload.in_flight)` : this.overloadReason
    if (cause === undefined) return undefined
    this.warn(cause)
    return new Refusal('overloaded', `The gateway ${cause}. Nothing was charged or sent; retry shortly.`)
  }

  /** Bounds the connections to a port that agents use, or they could take every file descriptor from the admin port. */
  admitConnection(): boolean {
    const limit = Math.min(this.services.config.value.overload.connections, this.maxConnectionsByFiles)
    if (this.connections < limit) {
      this.connections++
      return true
    }
    this.dropped++
    this.warn(`has ${limit} connections open`)
    return false
  }

  releaseConnection(): void {
    this.connections--
  }

  close(): void {
    clearInterval(this.timer)
  }

  private sample(): void {
    const now = performance.now()
    const late = now - this.sampledAt - SAMPLE_MS > this.services.config.value.overload.lag
    this.sampledAt = now
    this.lateSamples = late ? this.lateSamples + 1 : 0
    const { used_heap_size, heap_size_limit } = getHeapStatistics()
    if (used_heap_size > (heap_size_limit - YOUNG_BYTES) * HEAP_SHARE) this.overloadReason = 'is short of memory'
    else this.overloadReason = this.lateSamples >= LATE_SAMPLES ? 'is behind with its work (overload.lag)' : undefined
  }

  private warn(cause: string): void {
    if (performance.now() - this.warnedAt < WARN_EVERY_MS) return
    this.warnedAt = performance.now()
    this.services.log.warn(`shedding load: the gateway ${cause}`)
  }
}

function openFileLimit(): number {
  const limits = existsSync('/proc/self/limits') ? readFileSync('/proc/self/limits', 'utf8') : ''
  return Number(/^Max open files +(\d+)/m.exec(limits)?.[1] ?? Infinity)
}
