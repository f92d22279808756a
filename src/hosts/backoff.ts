/** What a site has told the fleet to stop doing. Pure steps over the site's row; each returns its input if unchanged. */
import { backoffMs } from '../async/backoff.js'
import type { Pace } from './pace/fleet-schedule.js'

/** How long a site's rows outlast their last change. One that closes something stays for good. */
export const KEPT_MS = 30 * 86_400_000
const MAX_CLOSED_URLS = 1000
const LONGEST_KEPT_URL = 200
/** Distinct URLs refused in a row that close a site, and the same while it is serving another task. */
const REFUSALS_THAT_CLOSE = { alone: 5, othersServed: 10 }
const FIRST_BACKOFF_MS = 1000
const LONGEST_BACKOFF_MS = 15 * 60_000
/** After a hold, this many replies bring the pace back, from one request at a time with a longer gap. */
const RAMP_STEPS = 8
const RAMP_GAP_MS = 400

export interface HostClosure {
  cause: 'operator' | 'challenge' | 'refusals'
  detail: string
  at: number
}

export interface ClosedUrl {
  /** Stands for the URL, the credential and, for a write, the method. */
  id: string
  url: string
  status: number
  at: number
}

export interface HostBackoff {
  closure?: HostClosure
  holdUntil: number
  /** Holds since the pace last recovered. */
  strikes: number
  ramp: number
  /** Distinct URLs refused to anonymous reads since the last success. */
  refusedInARow: number
  closedUrls: ClosedUrl[]
}

export const NO_BACKOFF: HostBackoff = { holdUntil: 0, strikes: 0, ramp: 0, refusedInARow: 0, closedUrls: [] }

export function close(standing: HostBackoff, closure: HostClosure): HostBackoff {
  return standing.closure !== undefined && closure.cause !== 'operator' ? standing : { ...standing, closure }
}

/** A 402, 403 or 451. */
export function afterRefusal(
  standing: HostBackoff,
  refused: ClosedUrl,
  { isAnonymousRead, othersServed }: { isAnonymousRead: boolean; othersServed: boolean },
): HostBackoff {
  if (standing.closedUrls.some(({ id }) => id === refused.id)) return standing
  const kept = { ...refused, url: refused.url.slice(0, LONGEST_KEPT_URL) }
  const closedUrls = [...standing.closedUrls, kept].slice(-MAX_CLOSED_URLS)
  if (!isAnonymousRead) return { ...standing, closedUrls }
  const next = { ...standing, closedUrls, refusedInARow: standing.refusedInARow + 1 }
  if (next.refusedInARow < (othersServed ? REFUSALS_THAT_CLOSE.othersServed : REFUSALS_THAT_CLOSE.alone)) return next
  return close(next, { cause: 'refusals', detail: `it refused ${next.refusedInARow} URLs in a row`, at: refused.at })
}

/** A 429, or a 503 with `Retry-After`. `jitter` is a random number from 0 to 1. */
export function afterSlowDown(
  standing: HostBackoff,
  askedMs: number | undefined,
  jitter: number,
  now: number,
): HostBackoff {
  // Requests that were already out when the hold began are one strike, not many.
  const strikes = now < standing.holdUntil ? standing.strikes : standing.strikes + 1
  const ownMs = backoffMs(strikes - 1, { firstMs: FIRST_BACKOFF_MS, maxMs: LONGEST_BACKOFF_MS, jitter: jitter / 2 })
  const holdUntil = Math.max(standing.holdUntil, now + Math.ceil(askedMs ?? ownMs))
  return { ...standing, holdUntil, strikes, ramp: RAMP_STEPS }
}

/** A hold alone, with no slow start after it. */
export function holdFor(standing: HostBackoff, ms: number, now: number): HostBackoff {
  return now + ms > standing.holdUntil ? { ...standing, holdUntil: now + ms } : standing
}

/** Any other reply. */
export function afterReply(standing: HostBackoff, status: number, now: number): HostBackoff {
  const endsRun = status < 400 && standing.refusedInARow > 0
  const recovers = status < 500 && standing.ramp > 0 && now >= standing.holdUntil
  if (!endsRun && !recovers) return standing
  const ramp = standing.ramp - Number(recovers)
  return {
    ...standing,
    ramp,
    strikes: ramp === 0 ? 0 : standing.strikes,
    refusedInARow: endsRun ? 0 : standing.refusedInARow,
  }
}

export function rampedPace({ ramp }: HostBackoff, pace: Pace): Pace {
  if (ramp === 0) return pace
  const gapMs = pace.gapMs + (Math.max(pace.gapMs, RAMP_GAP_MS) * ramp) / RAMP_STEPS
  return { gapMs, concurrency: Math.min(pace.concurrency, 1 + RAMP_STEPS - ramp), burst: 0 }
}
