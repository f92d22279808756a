import { expect, test } from 'vitest'
import { RefusalThrottle } from '#metegate/doors/site/refusal-throttle'

test('a burst of refusals leaves at once, and a flood is spread out', async () => {
  const brake = new RefusalThrottle()
  let left = 0
  const flood = Array.from({ length: 3000 }, () => brake.apply().then(() => left++))
  await flood[999]
  expect(left).toBeGreaterThanOrEqual(1000)
  expect(left).toBeLessThan(3000)
  await Promise.all(flood)
})
