import { expect, test } from 'vitest'
import { backoffMs } from '#metegate/async/backoff'

test('the delay doubles up to its cap, and jitter is added after the cap', () => {
  const policy = { firstMs: 100, maxMs: 500 }
  expect([0, 1, 2, 3, 5000].map((attempt) => backoffMs(attempt, policy))).toEqual([100, 200, 400, 500, 500])
  expect(backoffMs(3, { ...policy, jitter: 0.5 })).toBe(750)
})
