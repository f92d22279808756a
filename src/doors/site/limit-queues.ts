// Lets a request that a `rate` or an `in_flight` limit has turned away wait for its turn. A page asks for all its parts
// at once and a browser retries none of them, so a refusal would break the page. Each limit has a queue, which is made
// when the first request has to wait for it. Only the request at the head asks the gate again.
import type { Lineage } from '../../gate/lineage.js'
import type { Refusal } from '../../grants/refusal.js'

/**
 * Keeps waiting requests to a fraction of `overload.in_flight`, so that they cannot crowd out the others. One grant can
 * take half, which is room for several browsers on one address, each with the 250 streams of an HTTP/2 edge.
 */
const MAX_WAITING = 3000
/** If no slot has come free for this long, streams are holding them all, and waiting is no use. A round guess. */
const STALLED_MS = 5000
/** How often the head of a queue for slots looks again, since a settle on another node wakes nobody. A round guess. */
const SLOT_POLL_MS = 50

/** One request's wait, from the first time that it is turned away until it is admitted, refused or gone. */
export class LimitWaiter {
  queue: LimitQueue | undefined
  /** Ends the request's sleep. It is unset while the request is asking the gate. */
  wake: (() => void) | undefined

  /** `deadline` is on the clock of `performance.now()`. It also orders the queue. */
  constructor(
    readonly grant: Lineage,
    readonly deadline: number,
  ) {}
}

/** While a queue has members, one of them is awake or its timer is set. */
class LimitQueue {
  size = 0
  /** When a slot last came free. */
  movedAt = performance.now()
  /** The members that are asleep, oldest first. */
  private readonly sleeping: LimitWaiter[] = []
  private timer: NodeJS.Timeout | undefined

  constructor(
    readonly owner: string,
    readonly meter: string,
    readonly isForSlots: boolean,
  ) {}

  /** Puts a member to sleep in its place. The head is woken after `delayMs`, unless something wakes it sooner. */
  sleep(waiter: LimitWaiter, delayMs: number): Promise<void> {
    const ahead = this.sleeping.findLastIndex((other) => other.deadline <= waiter.deadline)
    this.sleeping.splice(ahead + 1, 0, waiter)
    this.timer ??= setTimeout(() => this.wakeHead(), delayMs)
    return new Promise((resolve) => {
      waiter.wake = resolve
    })
  }

  wakeHead(): void {
    clearTimeout(this.timer)
    this.timer = undefined
    const head = this.sleeping.shift()
    if (head === undefined) return
    head.wake?.()
    head.wake = undefined
  }

  remove(waiter: LimitWaiter): void {
    this.size--
    if (waiter.wake !== undefined) this.sleeping.splice(this.sleeping.indexOf(waiter), 1)
    if (waiter.wake === undefined || this.size === 0) this.wakeHead()
    waiter.wake = undefined
  }
}

/** The queues of one node, by the grant, pool or workload that owns the limit, and then by the limit's name. */
export class LimitQueues {
  private readonly byOwner = new Map<string, Map<string, LimitQueue>>()
  private waiting = 0
  private readonly waitingByGrant = new Map<string, number>()

  /** Resolves with true when the request should ask the gate again, or at once with false if `refusal` stands. */
  async wait(waiter: LimitWaiter, refusal: Refusal): Promise<boolean> {
    const { grant } = waiter
    const { meter = '', retry_after_ms: delayMs = SLOT_POLL_MS } = refusal.details
    const now = performance.now()
    if (now + delayMs >= waiter.deadline) return false
    const owner = refusal.details.grant ?? (meter.startsWith('pool.') ? grant.poolKey : (grant.workloadKey ?? ''))
    const queue =
      this.byOwner.get(owner)?.get(meter) ?? new LimitQueue(owner, meter, refusal.code === 'too_many_in_flight')
    if (queue.isForSlots && now - queue.movedAt >= STALLED_MS) return false
    if (waiter.queue !== queue && !this.join(waiter, queue)) return false
    await queue.sleep(waiter, delayMs)
    return true
  }

  /** Takes an admitted request out of its queue. */
  admitted(waiter: LimitWaiter): void {
    const { queue } = waiter
    if (queue === undefined) return
    queue.movedAt = performance.now()
    this.leave(waiter)
    // A rate makes room for many at once. Waking a second request for each that passes lets them share commits.
    if (!queue.isForSlots) queue.wakeHead()
  }

  leave(waiter: LimitWaiter): void {
    const { queue } = waiter
    if (queue === undefined) return
    waiter.queue = undefined
    this.count(waiter.grant, -1)
    queue.remove(waiter)
    if (queue.size > 0) return
    const queues = this.byOwner.get(queue.owner)
    queues?.delete(queue.meter)
    if (queues?.size === 0) this.byOwner.delete(queue.owner)
  }

  /** Wakes the requests that may take the slots which a request of this grant has just freed. */
  freed({ id, poolKey, workloadKey = '' }: Lineage): void {
    if (this.waiting === 0) return
    for (const owner of [id, poolKey, workloadKey]) {
      for (const queue of this.byOwner.get(owner)?.values() ?? []) {
        if (!queue.isForSlots) continue
        queue.movedAt = performance.now()
        queue.wakeHead()
      }
    }
  }

  /**
   * Moves a request into a queue, if there is room. A grant gets another place only while it has fewer than are still free,
   * so that floods leave places for the short bursts of other readers, in a pool's queue too.
   */
  private join(waiter: LimitWaiter, queue: LimitQueue): boolean {
    this.leave(waiter)
    if ((this.waitingByGrant.get(waiter.grant.id) ?? 0) >= MAX_WAITING - this.waiting) return false
    this.byOwner.set(queue.owner, (this.byOwner.get(queue.owner) ?? new Map()).set(queue.meter, queue))
    waiter.queue = queue
    queue.size++
    this.count(waiter.grant, 1)
    return true
  }

  private count({ id }: Lineage, change: number): void {
    const ofGrant = (this.waitingByGrant.get(id) ?? 0) + change
    if (ofGrant === 0) this.waitingByGrant.delete(id)
    else this.waitingByGrant.set(id, ofGrant)
    this.waiting += change
  }
}
