import { expect, test } from 'vitest'
import { retryAfterMs } from '#metegate/http/retry-after'

const NOW = Date.UTC(2026, 10, 6, 8, 0, 0)

test.each([
  ['0', 0],
  ['0.503', 1000],
  ['1.5', 2000],
  [' 3120 ', 3_120_000],
  [['5', '9'], 9000],
  ['9'.repeat(400), 365 * 86_400_000],
  ['Fri, 06 Nov 2026 08:00:30 GMT', 30_000],
  ['Friday, 06-Nov-26 08:00:30 GMT', 30_000],
  ['Fri Nov  6 08:00:30 2026', 30_000],
  ['Fri, 06 Nov 2026 07:00:00 GMT', undefined],
  ['-3', undefined],
  ['soon', undefined],
  ['1e3', undefined],
  ['', undefined],
  [undefined, undefined],
])('Retry-After %j waits %j ms', (field, expected) => {
  expect(retryAfterMs(field, NOW)).toBe(expected)
})

test("a date is measured on the origin's own clock", () => {
  expect(retryAfterMs('Fri, 06 Nov 2026 07:01:00 GMT', NOW, 'Fri, 06 Nov 2026 07:00:00 GMT')).toBe(60_000)
})
