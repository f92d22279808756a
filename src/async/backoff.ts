export interface BackoffPolicy {
  firstMs: number
  /** The cap on the delay, before jitter. There is none if it is omitted. */
  maxMs?: number
  /** The share of the delay to add to it. Callers pass a random one, so that they do not all retry together. */
  jitter?: number
}

/** Exponential backoff: the delay is `firstMs` for attempt 0, and doubles with each further attempt. */
export function backoffMs(attempt: number, { firstMs, maxMs = Infinity, jitter = 0 }: BackoffPolicy): number {
  return Math.min(firstMs * 2 ** attempt, maxMs) * (1 + jitter)
}
