// A host's stored statistics. Each node collects a `StatsDelta`, and merges it into the host's row about once a second.
import { Table } from '../../store/table.js'
import { judgeReported, judgeYield, type PageYield, type YieldHistory } from './yield.js'

/**
 * How a request can end. `skipped` is the gateway's decision, by robots.txt. `refused` and `blocked` are the host's.
 */
export const FETCH_RESULTS = [
  'fetched',
  'cached',
  'joined',
  'skipped',
  'deferred',
  'refused',
  'blocked',
  'failed',
] as const
export type FetchResult = (typeof FETCH_RESULTS)[number]
export type FetchCounts = Record<FetchResult, number>

/** What one node has seen of a host since its last flush. */
export interface StatsDelta {
  counts: FetchCounts
  /** For each request that was checked against robots.txt, whether it was disallowed. */
  skips: boolean[]
  pages: { url: string; seen: PageYield }[]
  reports: { url: string; items: number }[]
  /** The ids of some of the pages that the host served. */
  servedPages: string[]
}

export interface HostStats {
  counts: FetchCounts
  /** The share of requests that robots.txt disallowed, as a short (`recent`) and a long (`usual`) moving average. */
  skips: { checks: number; recent: number; usual: number }
  pages?: YieldHistory
  reported?: YieldHistory
  /** The ids of the first and the latest pages that the host served, by which to tell that it has begun to refuse us. */
  servedPages?: string[]
  crawlDelayMs?: number
  lastSeenAt?: number
}

/** `site-figures` is the stored name. */
export const HOST_STATS = new Table<HostStats>('site-figures')

/** How many of a host's first pages are remembered, and how many of its latest. The value is a round guess. */
const SERVED_PAGES_AT_EACH_END = 100
// The windows of the two moving averages of the skip rate, in requests. Both are round guesses.
const RECENT_CHECKS = 10
const USUAL_CHECKS = 500
// An alert needs the skip rate to rise by this much, and the yield to fall below this share. Both are round guesses.
const ALERT_SKIP_RISE = 0.15
const ALERT_YIELD_SHARE = 0.5

export function newDelta(): StatsDelta {
  const counts = { fetched: 0, cached: 0, joined: 0, skipped: 0, deferred: 0, refused: 0, blocked: 0, failed: 0 }
  return { counts, skips: [], pages: [], reports: [], servedPages: [] }
}

export const NO_STATS: HostStats = { counts: newDelta().counts, skips: { checks: 0, recent: 0, usual: 0 } }

export function withDelta(
  before: HostStats,
  delta: StatsDelta,
  crawlDelayMs: number | undefined,
  now: number,
): HostStats {
  const counts = { ...before.counts }
  for (const result of FETCH_RESULTS) counts[result] += delta.counts[result]
  const skips = { ...before.skips }
  for (const skipped of delta.skips) {
    skips.checks++
    skips.recent += (Number(skipped) - skips.recent) / Math.min(skips.checks, RECENT_CHECKS)
    skips.usual += (Number(skipped) - skips.usual) / Math.min(skips.checks, USUAL_CHECKS)
  }
  let { reported } = before
  for (const { url, items } of delta.reports) reported = judgeReported(reported, url, items).history
  const pages = pagesWith(before.pages, delta)
  const servedPages = servedWith(before.servedPages, delta)
  return { counts, skips, pages, reported, servedPages, crawlDelayMs, lastSeenAt: now }
}

export function pagesWith(before: YieldHistory | undefined, { pages }: StatsDelta): YieldHistory | undefined {
  return pages.reduce((history, { url, seen }) => judgeYield(history, url, seen).history, before)
}

/** The first pages are kept as well as the latest, since they are the ones at which tasks tend to start. */
export function servedWith(before: string[] = [], { servedPages }: StatsDelta): string[] {
  if (servedPages.length === 0) return before
  const all = [...new Set([...before, ...servedPages])]
  return [...all.splice(0, SERVED_PAGES_AT_EACH_END), ...all.slice(-SERVED_PAGES_AT_EACH_END)]
}

/**
 * The text of an alert if the host seems to be closing itself to the fleet. That takes both more skips and a lower
 * yield, since more skips alone may be a new crawl, and a lower yield alone may be a redesign.
 */
export function alertOf({ skips, pages, reported }: HostStats): string | undefined {
  const fallen = [pages, reported].find((history) => history && history.recent < history.links * ALERT_YIELD_SHARE)
  if (fallen === undefined || skips.recent - skips.usual < ALERT_SKIP_RISE) return undefined
  const percent = (share: number): string => `${Math.round(share * 100)}%`
  const skipping = `The skip rate rose from ${percent(skips.usual)} to ${percent(skips.recent)}`
  return `${skipping} while the yield fell from ${Math.round(fallen.links)} to ${Math.round(fallen.recent)} a page.`
}
