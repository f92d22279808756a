import { afterEach, expect, test, vi } from 'vitest'
import { TwoGenerationCache } from '#metegate/store/two-generation-cache'

afterEach(() => vi.useRealTimers())

test('what is not used for two minutes is forgotten, and what is used is kept', () => {
  vi.useFakeTimers({ toFake: ['performance'] })
  const cache = new TwoGenerationCache(1000)
  cache.set('idle', 1, 1)
  cache.set('used', 2, 1)
  for (let minute = 0; minute < 2; minute++) {
    vi.advanceTimersByTime(60_000)
    cache.trim()
    expect(cache.find('used').value).toBe(2)
  }
  expect(cache.find('idle')).toBeUndefined()
})

test('it holds two generations of its weight at most, and forgets nothing used since the trim before', () => {
  const cache = new TwoGenerationCache(10)
  for (let index = 0; index < 100; index++) {
    cache.set(`key ${index}`, index, 2)
    cache.trim()
  }
  const kept = Array.from({ length: 100 }, (_, index) => cache.find(`key ${index}`)?.value ?? []).flat()
  expect(kept).toEqual([95, 96, 97, 98, 99])
})
