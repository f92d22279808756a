import { existsSync, readFileSync } from 'node:fs'
import type { Server, Socket } from 'node:net'
import { getHeapStatistics } from 'node:v8'
import type { ServicesWith } from '../gate/open.js'
import { Refusal } from '../grants/refusal.js'

const SAMPLE_MS = 250
/** One pause, such as a laptop's sleep, is not overload. */
const LATE_SAMPLES = 3
const HEAP_SHARE = 0.9
/** V8's limit counts the young generation, which is of no use to what lasts. */
const YOUNG_BYTES = 48 * 2 ** 20
/** For the store, the admin port and the servers of tools. */
const RESERVED_FILES = 200
const WARN_EVERY_MS = 10_000

/** Turns work away while the node has too much, so that it stays able to take a revocation. */
export class Overload {
  private readonly sockets = new Set<Socket>()
  /** A connection may need a second one, to its origin. */
  private readonly roomInFiles = Math.max(16, Math.floor((openFileLimit() - RESERVED_FILES) / 2))
  private readonly timer = setInterval(() => this.sample(), SAMPLE_MS).unref()
  private sampledAt = performance.now()
  private lateSamples = 0
  private overloadReason: string | undefined
  private warnedAt = -Infinity
  dropped = 0

  constructor(private readonly services: ServicesWith<'activeRequests'>) {}

  get connections(): number {
    return this.sockets.size
  }

  refusal(): Refusal | undefined {
    const limit = this.services.config.value.overload.in_flight
    const cause =
      this.services.activeRequests.size >= limit
        ? `has ${limit} requests in flight (overload.in_flight)`
        : this.overloadReason
    if (cause === undefined) return undefined
    this.warn(cause)
    return new Refusal('overloaded', `The gateway ${cause}. Nothing was charged or sent; retry shortly.`)
  }

  /** Bounds the connections to a port that agents use, or they could take every file descriptor from the admin port. */
  guard(server: Server): void {
    server.on('connection', (socket) => {
      if (this.sockets.has(socket)) return
      const limit = Math.min(this.services.config.value.overload.connections, this.roomInFiles)
      if (this.sockets.size < limit) {
        this.sockets.add(socket.once('close', () => this.sockets.delete(socket)))
        return
      }
      this.dropped++
      this.warn(`has ${limit} connections open`)
      socket.destroy()
    })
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
