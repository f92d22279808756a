// How the fleet backs off from a host that objects. A host is in one of four states:
//
// - Open: requests go at the configured pace.
// - Held: after a 429, or a 503 with `Retry-After`, nothing is sent until `holdUntil`.
// - Resuming: after a hold, the pace starts slow and recovers with each reply, until `ramp` is 0.
// - Closed: after a challenge, a run of refusals or an operator's block, nothing is sent until a person clears it.
//
// Single URLs can be closed in any state. The functions here are pure, and return their input if nothing changes.
import { backoffMs } from '../async/backoff.js'
import type { Pace } from './pace/fleet-schedule.js'

/** How long a host's rows are kept after their last change. A row that closes the host or a URL is kept for good. */
export const KEPT_MS = 30 * 86_400_000
/**
 * With `MAX_URL_LENGTH`, this bounds the size of a host's row. Past it, the oldest closed URL may be requested again.
 */
const MAX_CLOSED_URLS = 1000
const MAX_URL_LENGTH = 200
/**
 * How many distinct URLs a host must refuse in a row to be closed. It takes more while the host is serving another
 * task, since the refusals may then be one task's fault. Both values are round guesses.
 */
const REFUSALS_THAT_CLOSE = { alone: 5, othersServed: 10 }
/** The first hold when a host sends no `Retry-After`. It doubles with each strike, up to `MAX_BACKOFF_MS`. */
const FIRST_BACKOFF_MS = 1000
const MAX_BACKOFF_MS = 15 * 60_000
/** The number of replies after a hold that restore the full pace, starting from one request at a time. */
const RAMP_STEPS = 8
/** The least extra gap between requests just after a hold. It shrinks to nothing over the ramp. */
const RAMP_GAP_MS = 400

export interface HostClosure {
  cause: 'operator' | 'challenge' | 'refusals'
  detail: string
  at: number
}

export interface ClosedUrl {
  /** Identifies the URL together with the credential and, for a write, the method. */
  id: string
  url: string
  status: number
  at: number
}

/** A host's stored backoff state, which all nodes share. */
export interface HostBackoff {
  closure?: HostClosure
  holdUntil: number
  /** What the host answered that caused the last hold. It completes a sentence that starts with "because". */
  holdCause?: string
  /** The number of holds since the pace last recovered. */
  strikes: number
  /** The number of replies still needed to restore the full pace. */
  ramp: number
  /** The number of distinct URLs that were refused to anonymous reads since the last success. */
  refusedInARow: number
  closedUrls: ClosedUrl[]
}

export const NO_BACKOFF: HostBackoff = { holdUntil: 0, strikes: 0, ramp: 0, refusedInARow: 0, closedUrls: [] }

/** Closes a host. Only an operator's closure replaces an earlier one. */
export function closeHost(backoff: HostBackoff, closure: HostClosure): HostBackoff {
  return backoff.closure !== undefined && closure.cause !== 'operator' ? backoff : { ...backoff, closure }
}

/**
 * Applies a 402, 403 or 451. It closes the URL, and closes the host if enough anonymous reads were refused in a row.
 */
export function afterRefusal(
  backoff: HostBackoff,
  refused: ClosedUrl,
  { isAnonymousRead, othersServed }: { isAnonymousRead: boolean; othersServed: boolean },
): HostBackoff {
  if (backoff.closedUrls.some(({ id }) => id === refused.id)) return backoff
  const kept = { ...refused, url: refused.url.slice(0, MAX_URL_LENGTH) }
  const closedUrls = [...backoff.closedUrls, kept].slice(-MAX_CLOSED_URLS)
  if (!isAnonymousRead) return { ...backoff, closedUrls }
  const next = { ...backoff, closedUrls, refusedInARow: backoff.refusedInARow + 1 }
  if (next.refusedInARow < (othersServed ? REFUSALS_THAT_CLOSE.othersServed : REFUSALS_THAT_CLOSE.alone)) return next
  const detail = `it refused ${next.refusedInARow} URLs in a row`
  return closeHost(next, { cause: 'refusals', detail, at: refused.at })
}

/** Applies a 429, or a 503 with `Retry-After`, by holding the host. `jitter` is a random number from 0 to 1. */
export function afterSlowDown(
  backoff: HostBackoff,
  retryAfterMs: number | undefined,
  jitter: number,
  now: number,
  status = 429,
): HostBackoff {
  // Requests that were already in flight when the hold began add no further strike.
  const strikes = now < backoff.holdUntil ? backoff.strikes : backoff.strikes + 1
  const defaultMs = backoffMs(strikes - 1, { firstMs: FIRST_BACKOFF_MS, maxMs: MAX_BACKOFF_MS, jitter: jitter / 2 })
  const holdUntil = Math.max(backoff.holdUntil, now + Math.ceil(retryAfterMs ?? defaultMs))
  const holdCause = holdUntil > backoff.holdUntil ? holdCauseOf(status, retryAfterMs) : backoff.holdCause
  return { ...backoff, holdUntil, holdCause, strikes, ramp: RAMP_STEPS }
}

/** Holds a host for the `ms` that a reply of this status asked for, with no ramp afterwards. */
export function holdFor(backoff: HostBackoff, ms: number, now: number, status: number): HostBackoff {
  return now + ms > backoff.holdUntil
    ? { ...backoff, holdUntil: now + ms, holdCause: holdCauseOf(status, ms) }
    : backoff
}

function holdCauseOf(status: number, retryAfterMs: number | undefined): string {
  if (retryAfterMs === undefined) return `it answered ${status} (too many requests)`
  return `it answered ${status} and asked for a pause of ${Math.ceil(retryAfterMs / 1000)} s`
}

/** Applies any other reply. A success ends a run of refusals, and a reply below 500 advances the ramp. */
export function afterReply(backoff: HostBackoff, status: number, now: number): HostBackoff {
  const endsRefusals = status < 400 && backoff.refusedInARow > 0
  const recovers = status < 500 && backoff.ramp > 0 && now >= backoff.holdUntil
  if (!endsRefusals && !recovers) return backoff
  const ramp = backoff.ramp - Number(recovers)
  return {
    ...backoff,
    ramp,
    strikes: ramp === 0 ? 0 : backoff.strikes,
    refusedInARow: endsRefusals ? 0 : backoff.refusedInARow,
  }
}

/** The pace that applies now: the configured `pace`, slowed while the host is resuming. */
export function rampedPace({ ramp }: HostBackoff, pace: Pace): Pace {
  if (ramp === 0) return pace
  const gapMs = pace.gapMs + (Math.max(pace.gapMs, RAMP_GAP_MS) * ramp) / RAMP_STEPS
  return { gapMs, concurrency: Math.min(pace.concurrency, 1 + RAMP_STEPS - ramp), burst: 0 }
}
