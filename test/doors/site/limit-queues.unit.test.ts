import { expect, onTestFinished, test } from 'vitest'
import { LimitQueues, LimitWaiter } from '#metegate/doors/site/limit-queues'
import { Refusal } from '#metegate/grants/refusal'

test.each(['limits.in_flight', 'pool.in_flight'])(
  "floods that wait for %s leave room for a reader's burst",
  (meter) => {
    const queues = new LimitQueues()
    const all: LimitWaiter[] = []
    const leaveAll = () => {
      for (const waiter of all.splice(0)) queues.leave(waiter)
    }
    onTestFinished(leaveAll)
    /** Sends a burst that is over the limit, and counts the requests that are let wait. */
    const waitingOf = (id: string, count: number) => {
      const grant: Untyped = { id, poolKey: 'visitors' }
      const owner = meter.startsWith('pool.') ? undefined : id
      const refusal = new Refusal('too_many_in_flight', 'No slot is free.', { grant: owner, meter })
      const waiters = Array.from({ length: count }, () => new LimitWaiter(grant, performance.now() + 60_000))
      for (const waiter of waiters) void queues.wait(waiter, refusal)
      all.push(...waiters)
      return waiters.filter(({ queue }) => queue !== undefined).length
    }
    expect(['a', 'b', 'c'].map((id) => waitingOf(id, 2000))).toEqual([1500, 750, 375])
    expect(waitingOf('reader', 140)).toBe(140)
    leaveAll()
    expect(waitingOf('a', 2000)).toBe(1500)
  },
)
