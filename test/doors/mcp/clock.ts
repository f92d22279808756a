import { onTestFinished, vi } from 'vitest'

/** Lets a test move the monotonic clock of the gateway in its process forward, instead of waiting. */
export function skippableClock() {
  const now = performance.now.bind(performance)
  let skipped_ms = 0
  const spy = vi.spyOn(performance, 'now').mockImplementation(() => now() + skipped_ms)
  onTestFinished(() => spy.mockRestore())
  return { skip: (by_ms) => (skipped_ms += by_ms) }
}
