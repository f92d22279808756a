// How the fleet backs off from a host that objects. A host is in one of four states:
//
// - Open: requests go at the configured pace.
// - Held: after a 429, or a 503 with `Retry-After`, nothing is sent until `holdUntil`.
// - Resuming: after a hold, the pace starts slow and recovers with each reply, until `ramp` is 0.
// - Closed: once the host has shut the fleet out, or an operator has blocked it, nothing is sent until a person clears it.
//
// Single URLs can be closed, and single tasks stopped, in any state: see `refusals.ts`. The functions here are pure, and
// return their input if nothing changes.
import { backoffMs } from '../async/backoff.js'
import type { Pace } from './pace/fleet-schedule.js'

/** How long a host's rows are kept after their last change. A row that closes the host or a URL is kept for good. */
export const KEPT_MS = 30 * 86_400_000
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
  /** The task whose request closed the host. */
  task?: string
}

export interface ClosedUrl {
  /** Identifies the URL together with the credential and, for a write, the method. */
  id: string
  url: string
  status: number
  at: number
  /** The task whose request was refused. */
  task?: string
}

/** A task whose last requests the host has refused. */
export interface RefusedTask {
  /** See `taskIdOf`. */
  id: string
  task: string
  refusedInARow: number
  /** What the host did that stopped the task. It is unset while the task may go on. */
  stoppedBecause?: string | undefined
  /** When the task was last refused. */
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
  /** How many of those the host used to serve. */
  lostInARow?: number
  closedUrls: ClosedUrl[]
  tasks?: RefusedTask[] | undefined
}

export const NO_BACKOFF: HostBackoff = { holdUntil: 0, strikes: 0, ramp: 0, refusedInARow: 0, closedUrls: [] }

/** Closes a host. Only an operator's closure replaces an earlier one. */
export function closeHost(backoff: HostBackoff, closure: HostClosure): HostBackoff {
  return backoff.closure !== undefined && closure.cause !== 'operator' ? backoff : { ...backoff, closure }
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

/** Applies any other reply. One below 500 advances the ramp. */
export function afterReply(backoff: HostBackoff, status: number, now: number): HostBackoff {
  if (status >= 500 || backoff.ramp === 0 || now < backoff.holdUntil) return backoff
  const ramp = backoff.ramp - 1
  return { ...backoff, ramp, strikes: ramp === 0 ? 0 : backoff.strikes }
}

/** The pace that applies now: the configured `pace`, slowed while the host is resuming. */
export function rampedPace({ ramp }: HostBackoff, pace: Pace): Pace {
  if (ramp === 0) return pace
  const gapMs = pace.gapMs + (Math.max(pace.gapMs, RAMP_GAP_MS) * ramp) / RAMP_STEPS
  return { gapMs, concurrency: Math.min(pace.concurrency, 1 + RAMP_STEPS - ramp), burst: 0 }
}
