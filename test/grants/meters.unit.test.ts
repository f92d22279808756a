import fc from 'fast-check'
import { expect, test } from 'vitest'
import { add, exceeds, multiply, readDecimal, subtract } from '#metegate/grants/meters/amount'
import type { Meter } from '#metegate/grants/meters/check'
import { checkMeters } from '#metegate/grants/meters/check'
import { charge, emptyUsage, poolUsageAt, rateWaitMs, tighter } from '#metegate/grants/meters/meter'
import { partial } from '../support/narrow.js'

const SEEDED = { seed: 2027, numRuns: 500 }
const money = (cents) => readDecimal(`${cents}e-2`)

test('decimal arithmetic agrees with whole cents', () => {
  const cents = fc.bigInt({ min: 0n, max: 10n ** 24n })
  const property = fc.property(cents, cents, (a, b) => {
    expect(add(money(a), money(b))).toBe(money(a + b))
    expect(add(subtract(money(a), money(b)), money(b))).toBe(money(a))
    expect(exceeds(money(a), money(b))).toBe(a > b)
    expect(multiply(String(a), '0.01')).toBe(money(a))
  })
  fc.assert(property, SEEDED)
})

test('only plain amounts are read, and what is too fine rounds up', () => {
  for (const text of ['-1', '-0', '', 'NaN', 'Infinity', '1,000', '0x10', ' 1', '1e999', '１'])
    expect(readDecimal(text), text).toBeUndefined()
  expect(['199.90', '007', '1E2', '1e-30'].map(readDecimal)).toEqual(['199.9', '7', '100', '0.000000000000000001'])
})

test('meters admit a draw exactly when all of them have room for it', () => {
  const quota = fc.record({ calls: fc.nat(12), cents: fc.nat(3000) })
  const property = fc.property(
    fc.array(quota, { minLength: 1, maxLength: 4 }),
    fc.array(fc.nat(700), { maxLength: 30 }),
    (quotas, costs) => {
      const meters = quotas.map(({ calls, cents }) =>
        partial<Meter>({
          kind: 'limits',
          quota: { totals: { calls, usd: money(cents) } },
          usage: emptyUsage(),
        }),
      )
      const used = { calls: 0, cents: 0 }
      for (const cents of costs) {
        const cost = { calls: 1, usd: money(cents) }
        const fits = quotas.every((limit) => used.calls < limit.calls && used.cents + cents <= limit.cents)
        expect(checkMeters(meters, cost, 0)?.code).toBe(fits ? undefined : 'exhausted')
        if (!fits) continue
        for (const meter of meters) charge(meter.quota, meter.usage, cost, 0)
        Object.assign(used, { calls: used.calls + 1, cents: used.cents + cents })
      }
    },
  )
  fc.assert(property, SEEDED)
})

const anyRate = fc.record({ count: fc.integer({ min: 1, max: 30 }), per_ms: fc.integer({ min: 100, max: 3000 }) })
const gaps = fc.array(fc.oneof(fc.nat(5), fc.nat(400)), { minLength: 50, maxLength: 200 })

function admitted(rate, steps, check: Untyped = () => {}) {
  const usage = emptyUsage()
  const times = []
  let now = 1_000_000
  for (const gap of steps) {
    now += gap
    const wait = rateWaitMs(rate, usage, now)
    check(usage, now, wait, times)
    if (wait > 0) continue
    charge({ totals: {}, rate }, usage, {}, now)
    times.push(now)
  }
  return times
}

const within = ({ count, per_ms }, times) =>
  times.every((time, index) => index < count || time - times[index - count] >= per_ms)

test('a rate is never passed in any window, its wait is true, and its state is bounded', () => {
  const property = fc.property(anyRate, gaps, (rate, steps) =>
    within(
      rate,
      admitted(rate, steps, (usage, now, wait, times) => {
        const lately = times.filter((time) => now - time <= rate.per_ms * 1.05).length
        if (rateWaitMs(rate, usage, now + wait) !== 0) throw new Error('the wait was too short')
        if (wait > 0 && lately < rate.count) throw new Error('refused with room to spare')
        if (usage.recent?.length > 22) throw new Error('the state grew')
      }),
    ),
  )
  fc.assert(property, SEEDED)
})

test('the tighter of two rates keeps to both', () => {
  const property = fc.property(anyRate, anyRate, gaps, (a, b, steps) => {
    const times = admitted(tighter({ totals: {}, rate: a }, { totals: {}, rate: b }).rate, steps)
    return within(a, times) && within(b, times)
  })
  fc.assert(property, SEEDED)
})

test("a pool's totals start afresh at the UTC boundary, and its slots do not", () => {
  const pool = { quota: { totals: { calls: 1 } }, per_ms: 86_400_000 }
  const usage = poolUsageAt(pool, undefined, Date.parse('2027-01-02T23:00Z'))
  charge(pool.quota, usage, { calls: 1 }, 0)
  expect(poolUsageAt(pool, usage, Date.parse('2027-01-02T23:59:59.999Z')).used).toEqual({ calls: 1 })
  expect(poolUsageAt(pool, usage, Date.parse('2027-01-03T00:00Z'))).toEqual({
    used: {},
    in_flight: 1,
    window_end: Date.parse('2027-01-04T00:00Z'),
  })
})
