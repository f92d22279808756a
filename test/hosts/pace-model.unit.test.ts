import fc from 'fast-check'
import { afterEach, beforeEach, expect, test, vi } from 'vitest'
import { FairQueue } from '#metegate/hosts/pace/fair-queue'
import { applyReport, LEASE_MS } from '#metegate/hosts/pace/fleet-schedule'
import { HostQueue } from '#metegate/hosts/pace/queue'
import { partial } from '../support/narrow.js'

beforeEach(() => vi.useFakeTimers())
afterEach(() => vi.useRealTimers())

const after = (ms) => new Promise((resolve) => setTimeout(resolve, ms))

/** Host queues over one simulated row, with commits and notifications that take a while. */
function fleet(nodes, pace, commitMs = () => 1) {
  const state = { schedule: undefined, commits: 0, sent: [], running: 0, mostRunning: 0, dead: new Set() }
  const queues = Array.from({ length: nodes }, (_, node) => {
    const commit = async (from) => {
      if (state.dead.has(node)) return new Promise<never>(() => {})
      await after(commitMs())
      const { schedule, lease } = applyReport(state.schedule, { ...from, node: `n${node}` }, Date.now())
      if (schedule !== state.schedule) {
        state.commits++
        for (const other of queues) if (other !== queues[node]) after(commitMs()).then(() => other.refreshLease())
      }
      state.schedule = schedule
      await after(commitMs())
      return lease
    }
    return new HostQueue(partial({ pace: () => pace, holdMs: () => 0, report: commit }))
  })
  async function request(node, { task = 't', drawMs = 0, replyMs = 1, maxWaitMs = 600_000, mayBurst = false } = {}) {
    const deadline = performance.now() + maxWaitMs
    const turn = await new Promise<Untyped>((resolve) =>
      queues[node].join({ owner: [task, task], mayBurst, deadline, resolve }),
    )
    if (!('sent' in turn)) return turn
    await after(drawMs)
    state.sent.push({ at: Date.now(), task })
    state.mostRunning = Math.max(state.mostRunning, ++state.running)
    turn.sent()
    await after(replyMs)
    state.running--
    turn.release()
    return 'served'
  }
  return { state, request }
}

async function finish(work) {
  const all = Promise.all(work)
  await vi.runAllTimersAsync()
  return all
}

test('whatever the delays, a fleet keeps the gap and the cap, and serves everyone', async () => {
  const requests = fc.array(
    fc.record({ node: fc.nat(2), atMs: fc.nat(3000), drawMs: fc.nat(300), replyMs: fc.nat(9000) }),
    { minLength: 10, maxLength: 30 },
  )
  const property = fc.asyncProperty(
    fc.constantFrom(0, 20, 500),
    fc.integer({ min: 1, max: 6 }),
    requests,
    fc.infiniteStream(fc.nat(40)),
    async (gapMs, concurrency, arrivals, delays) => {
      const { state, request } = fleet(3, { gapMs, concurrency, burst: 0 }, () => delays.next().value)
      const results = await finish(arrivals.map((each) => after(each.atMs).then(() => request(each.node, each))))
      expect(new Set(results)).toEqual(new Set(['served']))
      expect(state.mostRunning).toBeLessThanOrEqual(concurrency)
      const gaps = state.sent.slice(1).map(({ at }, index) => at - state.sent[index].at)
      expect(Math.min(...gaps)).toBeGreaterThanOrEqual(gapMs)
    },
  )
  await fc.assert(property, { seed: 1, numRuns: 150 })
})

test('without a gap, requests cost no commit each', async () => {
  const { state, request } = fleet(3, { gapMs: 0, concurrency: 6, burst: 0 })
  await finish(Array.from({ length: 3000 }, (_, index) => request(index % 3)))
  expect(state.sent).toHaveLength(3000)
  expect(state.commits).toBeLessThan(30)
})

test.each([0, 1])('a runaway on node 0 does not starve a task on node %i', async (node) => {
  const { state, request } = fleet(2, { gapMs: 100, concurrency: 6, burst: 0 })
  const runaway = Array.from({ length: 50 }, () => request(0, { task: 'runaway' }))
  await finish([...runaway, after(250).then(() => request(node, { task: 'quiet' }))])
  expect(state.sent.findIndex(({ task }) => task === 'quiet')).toBeLessThanOrEqual(4)
})

test('a wait beyond the longest is refused before any time passes', async () => {
  const { request } = fleet(1, { gapMs: 1000, concurrency: 6, burst: 0 })
  const work = Array.from({ length: 4 }, () => request(0, { maxWaitMs: 3500 }))
  expect(await request(0, { maxWaitMs: 3500 })).toEqual({ retryAfterMs: 4000 })
  expect(await finish(work)).toEqual(['served', 'served', 'served', 'served'])
})

test('subresources use saved turns, and no more than were saved', async () => {
  const { state, request } = fleet(1, { gapMs: 1000, concurrency: 6, burst: 10 })
  const start = Date.now()
  await finish([request(0), ...Array.from({ length: 13 }, () => request(0, { mayBurst: true }))])
  expect(state.sent.map(({ at }) => Math.floor((at - start) / 1000))).toEqual([...Array(11).fill(0), 1, 2, 3])
})

test("a dead node's turn and slots come back when its lease ends", async () => {
  const { state, request } = fleet(2, { gapMs: 100, concurrency: 1, burst: 0 })
  const start = Date.now()
  request(0, { drawMs: 60_000 })
  after(50).then(() => state.dead.add(0))
  await finish([after(100).then(() => request(1, { task: 'survivor' }))])
  expect(state.sent[0].task).toBe('survivor')
  expect(state.sent[0].at - start).toBeLessThan(2 * LEASE_MS)
})

test('the fair queue foretells the place at which it serves an item', () => {
  const owner = fc.tuple(fc.constantFrom('a', 'b', 'c'), fc.constantFrom('x', 'y'))
  const property = fc.property(fc.array(owner, { maxLength: 30 }), fc.nat(5), owner, (owners, served, last) => {
    const queue = new FairQueue()
    for (const each of owners) queue.add({ owner: each })
    for (let count = 0; count < served; count++) queue.shift()
    const foretold = queue.ahead(last)
    const item = { owner: last }
    queue.add(item)
    const order = Array.from({ length: queue.size }, () => queue.shift())
    expect(order.indexOf(item)).toBe(foretold)
  })
  fc.assert(property, { seed: 1 })
})
