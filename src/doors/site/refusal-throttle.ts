import { setTimeout as sleep } from 'node:timers/promises'

// These give the rate and the burst that are stated below, and bound the wait. All are round guesses.
const GAP_MS = 0.5
const BURST_MS = 1000 * GAP_MS
const MAX_DELAY_MS = 2000

/**
 * A flooding client sends its next request as soon as it is refused, so prompt refusals would take the whole core from
 * those who are admitted. After a burst of a thousand, refusals leave evenly at two thousand a second.
 */
export class RefusalThrottle {
  /** The time at which all refusals so far would have left, at one for each `GAP_MS`. */
  private freeAt = 0

  /** Resolves when the next refusal may be sent. */
  async apply(): Promise<void> {
    const now = performance.now()
    this.freeAt = Math.min(Math.max(this.freeAt, now) + GAP_MS, now + BURST_MS + MAX_DELAY_MS)
    const delayMs = this.freeAt - now - BURST_MS
    if (delayMs > 0) await sleep(delayMs)
  }
}
