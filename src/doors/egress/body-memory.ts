import { Refusal } from '../../grants/refusal.js'
import { type PendingMessage, type ReplyMemory, SMALL_BYTES, type Undelivered } from '../../http/reply-memory.js'
import type { Miss } from './cache/cache.js'
import { ProcessClient } from './process-client.js'
import type { EgressRequest } from './request.js'

export const NO_ROOM =
  'Large replies that other clients have not read yet fill the memory for replies. Ask again shortly.'
/** Bounds the large stale bodies that are kept for a 304. It fits eight of the largest that are cached. */
const MAX_STALE_BYTES = 64 * 2 ** 20

/** A body in memory, which counts once however many requests it answers. They are cut off if none of them reads. */
class HeldBody {
  readonly requests = new Set<EgressRequest>()
  readonly undelivered: Undelivered
  private bytes = 0

  constructor(memory: ReplyMemory) {
    this.undelivered = memory.undelivered(() => {
      for (const { client } of this.requests) {
        if (client instanceof ProcessClient) client.cancellation.cancel(new Refusal('overloaded', NO_ROOM))
        else client.res.abort()
      }
    })
  }

  add(request: EgressRequest, bytes: number): void {
    this.requests.add(request)
    const growth = Math.max(0, bytes - this.bytes)
    this.bytes += growth
    this.undelivered.add(growth)
  }

  remove(request: EgressRequest): void {
    if (!this.requests.delete(request) || this.requests.size > 0) return
    this.bytes = 0
    this.undelivered.release()
  }
}

/** Counts large cached and shared bodies against the memory for replies, until their clients have read them. */
export class BodyMemory {
  private readonly held = new WeakMap<object, HeldBody>()
  private staleBytes = 0

  constructor(private readonly memory: ReplyMemory) {}

  /** Whether a body is counted already, so that it needs no room to answer one more request. */
  has(body: Buffer): boolean {
    return Boolean(this.held.get(body)?.requests.size)
  }

  /** Gives the request a place in the queue for room. A client in this process has one for its whole fetch. */
  placeFor({ client }: EgressRequest): PendingMessage {
    return client instanceof ProcessClient ? { ...client.memory, release() {} } : this.memory.reading(() => undefined)
  }

  /**
   * Counts a miss's stale body until `release`, or gives a miss without validators if that body does not fit. It is
   * counted apart from the replies, since it waits for the origin, which says nothing about the client.
   */
  keepStale(request: EgressRequest, miss: Miss): Miss {
    const { stale } = miss
    if (stale === undefined || stale.body.length <= SMALL_BYTES) return miss
    if (this.staleBytes + stale.body.length > MAX_STALE_BYTES) return stale.unconditional
    request.staleBytes += stale.body.length
    this.staleBytes += stale.body.length
    return miss
  }

  /** Stops counting all that is in memory for a request. */
  release(request: EgressRequest): void {
    request.releaseBody()
    this.staleBytes -= request.staleBytes
    request.staleBytes = 0
  }

  /** Counts a buffer, or a shared stream's backlog, for a request. It replaces what that request held before. */
  hold(request: EgressRequest, body: object, bytes: number): void {
    const held = this.held.get(body) ?? new HeldBody(this.memory)
    this.held.set(body, held)
    if (request.heldBody !== held) request.releaseBody()
    request.heldBody = held
    held.add(request, bytes)
  }
}
