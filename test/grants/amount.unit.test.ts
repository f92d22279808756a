import fc from 'fast-check'
import { expect, test } from 'vitest'
import { add, exceeds, fromFixedPoint, subtract, toFixedPoint } from '#metegate/grants/meters/amount'

const ONE = 10n ** 18n

/** The plainest way to write a value in fixed point, to compare the product's with. */
function written(value) {
  if (value < 0n) return `-${written(-value)}`
  return `${value / ONE}.${String(value % ONE).padStart(18, '0')}`.replace(/\.?0*$/, '')
}

/** Small, huge, and close to the largest integer that a number holds, with the point at any place. */
const digits = fc.oneof(
  fc.bigInt(-1000n, 1000n),
  fc.bigInt(-(10n ** 15n), 10n ** 15n),
  fc.bigInt(2n ** 53n - 5n, 2n ** 53n + 5n),
  fc.bigInt(-(10n ** 30n), 10n ** 30n),
)
const values = fc.tuple(digits, fc.bigInt(0n, 18n)).map(([whole, shift]) => whole * 10n ** shift)

test('decimals of any size and precision are added, subtracted and compared exactly', () => {
  const property = fc.property(values, values, (a, b) => {
    const [first, second] = [written(a), written(b)]
    expect([toFixedPoint(first), fromFixedPoint(a)]).toEqual([a, first])
    expect([add(first, second), subtract(first, second)]).toEqual([written(a + b), written(a - b)])
    expect(exceeds(first, second)).toBe(a > b)
  })
  fc.assert(property, { seed: 1, numRuns: 5000 })
})

test('a count and a decimal add up to a decimal', () => {
  expect([add(2, '0.5'), subtract(0, '0.25'), subtract('3', 3), add(2, 3)]).toEqual(['2.5', '-0.25', '0', 5])
})
