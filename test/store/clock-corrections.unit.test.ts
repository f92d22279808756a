// What the store's clock does when a wall clock that was set back jumps ahead again. The monotonic clock is simulated.
import pino from 'pino'
import { afterEach, beforeEach, expect, test, vi } from 'vitest'
import { dateOf } from '#metegate/grants/dates'
import { poolUsageAt } from '#metegate/grants/meters/meter'
import { Clock } from '#metegate/store/clock'

const HOUR = 3_600_000
const DAY = 24 * HOUR
const START = Date.UTC(2030, 0, 10, 12)

let elapsedMs
beforeEach(() => {
  elapsedMs = 0
  // The machine's uptime is real, so a monotonic clock that runs ahead of it is never taken for a suspend.
  vi.spyOn(performance, 'now').mockImplementation(() => elapsedMs)
})
afterEach(() => vi.restoreAllMocks())

const trueDate = () => START + elapsedMs

function startClock(saved: Untyped = { time: 0, corrections: [] }, errorMs = 0) {
  const clock = new Clock(pino({ enabled: false }))
  clock.resume(saved)
  clock.observe(trueDate() + errorMs)
  return clock
}

/** The wall clock is wrong by `errorMs` for long enough to be believed. */
function keepWrong(clock, errorMs) {
  for (let second = 0; second < 7; second++) {
    elapsedMs += 1000
    clock.observe(trueDate() + errorMs)
  }
}

test('a clock that is set back and then put right refills no pool, and adds no time', () => {
  const clock = startClock()
  const pool = { per_ms: DAY, quota: { totals: {} } }
  const spent = { ...poolUsageAt(pool, undefined, clock.now()), used: { calls: 100 } }
  keepWrong(clock, -DAY)
  const during = clock.now()
  keepWrong(clock, 0)

  expect(poolUsageAt(pool, spent, clock.now()).used).toEqual({ calls: 100 })
  expect(clock.now()).toBe(trueDate())
  expect([dateOf(during, clock.corrections), dateOf(clock.now(), clock.corrections)]).toEqual([
    during - DAY,
    trueDate(),
  ])
})

test('a machine that boots in 1970 and then learns the date counts only the time that it was off', () => {
  const { saved } = startClock()
  elapsedMs += HOUR
  const clock = startClock(saved, -trueDate())
  keepWrong(clock, 0)
  expect([clock.now(), dateOf(clock.now(), clock.corrections)]).toEqual([trueDate(), trueDate()])
})

test.each([HOUR, 3 * DAY])('a jump ahead of %i ms, unlike the jump back before it, counts in full', (jumpMs) => {
  const clock = startClock()
  keepWrong(clock, -DAY)
  keepWrong(clock, jumpMs - DAY)
  expect(clock.now()).toBe(trueDate() + jumpMs)
})

test('time that the gateway was stopped counts in full, even if it equals the jump back', () => {
  const clock = startClock()
  keepWrong(clock, -DAY)
  const { saved } = clock
  elapsedMs += DAY
  expect(startClock(saved, -DAY).now()).toBe(trueDate())
})

test('nodes keep the latest correction, whichever of them saw the clock put right', () => {
  const first = startClock()
  keepWrong(first, -DAY)
  const stale = first.saved
  const second = startClock(stale, -DAY)
  keepWrong(first, 0)
  first.merge(stale)
  second.merge(first.saved)
  for (const node of [first, second]) {
    expect([node.now(), dateOf(node.now(), node.corrections)]).toEqual([trueDate(), trueDate()])
  }
})
