import type { ApiConfig } from '../config/sections/apis.js'
import { nameOfPattern, readHostPattern } from '../config/sections/egress.js'
import type { Services } from '../gate/services.js'
import { isoDateOf } from '../grants/dates.js'
import { Refusal } from '../grants/refusal.js'
import { close, type HostBackoff, type HostClosure, NO_BACKOFF, rampedPace } from './backoff.js'
import { type Hosts, paceOf } from './host-config.js'
import { API_PREFIX, paceOfApi } from './pace/api-permit.js'
import { UNCAPPED } from './pace/fleet-schedule.js'
import { HOST_BACKOFFS } from './state.js'
import type { HostStates } from './states.js'
import { HISTORIES, type Point, pointOf } from './stats/history.js'
import { alertOf, FETCH_RESULTS, type FetchCounts, HOST_STATS, type HostStats, NO_STATS } from './stats/stats.js'
import type { YieldHistory } from './stats/yield.js'

export interface YieldView {
  usual: number
  recent: number
}

/** A site as an operator sees it. Rates are shares of `requests`, from 0 to 1. */
export interface HostView {
  host: string
  state: 'open' | 'resuming' | 'held' | 'closed'
  closed?: { cause: HostClosure['cause']; detail: string; at: string }
  held_until?: string
  pace: { interval_ms: number; crawl_delay_ms?: number; concurrency?: number }
  /** Requests for it that are waiting or running on the node that answers. */
  under_way: number
  requests: number
  counts: FetchCounts
  skip_rate: number
  cache_rate: number
  join_rate: number
  /** Links a page, by our count; and items a page, as agents report them. */
  yield?: YieldView
  reported_yield?: YieldView
  alert?: string
  closed_url_count: number
  /** Only when one host is asked for. */
  closed_urls?: { url: string; status: number; at: string }[]
  /** Likewise. It ends with the host as it is now. */
  history?: (Omit<Point, 'time'> & { time: string })[]
  last_seen?: string
}

/** Lists, closes and opens sites for the whole fleet. */
export class HostAdmin {
  constructor(
    private readonly services: Services,
    private readonly sites: HostStates,
    private readonly hosts: () => Hosts,
  ) {}

  /** Those that need a person come first, and then the busiest. */
  async list(limit: number): Promise<HostView[]> {
    const { reader } = this.services.store
    await this.sites.flush()
    const unseen = new Map<string, HostBackoff>([...this.hosts().config.hosts.keys()].map((name) => [name, NO_BACKOFF]))
    for await (const [name, standing] of reader.rows(HOST_BACKOFFS)) unseen.set(name, standing)
    let views: HostView[] = []
    for await (const [name, stats] of reader.rows(HOST_STATS)) {
      views.push(this.view(name, unseen.get(name), stats))
      unseen.delete(name)
      if (views.length >= 2 * limit) views = foremost(views, limit)
    }
    for (const [name, standing] of unseen) views.push(this.view(name, standing))
    return foremost(views, limit)
  }

  async show(text: string): Promise<HostView | Refusal> {
    const name = this.siteNamed(text)
    if (name instanceof Refusal) return name
    await this.sites.flush()
    const keys = [HOST_BACKOFFS.key(name), HOST_STATS.key(name), HISTORIES.key(name)] as const
    return this.services.store.view(keys, (rows) => {
      const standing = rows.get(keys[0])
      const closed_urls = (standing?.closedUrls ?? []).map(({ url, status, at }) => ({
        url,
        status,
        at: this.iso(at),
      }))
      const stats = rows.get(keys[1])
      const view = this.view(name, standing, stats)
      const points = stats && [...(rows.get(keys[2]) ?? []), pointOf(stats, view.pace.interval_ms, rows.now)]
      return { ...view, closed_urls, history: points?.map((point) => ({ ...point, time: this.iso(point.time) })) }
    })
  }

  async block(text: string, by: string, reason: string | undefined): Promise<HostView | Refusal> {
    const host = this.siteNamed(text)
    if (host instanceof Refusal) return host
    const detail = `an operator has blocked it${reason === undefined ? '' : ` (${reason})`}`
    await this.sites.with(host, (site) =>
      site.change(
        (standing, at) => close(standing, { cause: 'operator', detail, at }),
        () => ({ event: 'note', door: 'egress', action: 'close_host', host, by, reason }),
      ),
    )
    return this.show(host)
  }

  /** Forgets the closure, the closed URLs, any hold, and what the site's pages used to yield. */
  async clear(text: string, by: string, reason: string | undefined): Promise<HostView | Refusal> {
    const host = this.siteNamed(text)
    if (host instanceof Refusal) return host
    await this.sites.with(host, async (site) => {
      await site.stats.forgetYield()
      await site.change(
        () => NO_BACKOFF,
        () => ({ event: 'note', door: 'egress', action: 'clear_host', host, by, reason }),
      )
    })
    return this.show(host)
  }

  /** Takes a site's own name, or any host or URL within it. */
  private siteNamed(text: string): string | Refusal {
    const hosts = this.hosts()
    const written = text.trim()
    if (this.apiNamed(written) !== undefined) return written
    if (/^https?:\/\//i.test(written) && URL.canParse(written)) return hosts.of(new URL(written)).site
    const pattern = readHostPattern(written.replace(/\/$/, ''))
    if (pattern === undefined) return new Refusal('invalid_request', `"${text.slice(0, 100)}" is not a host or a URL.`)
    const name = nameOfPattern(pattern)
    return hosts.config.hosts.has(name) ? name : hosts.of(new URL(`https://${name.replace(/^\*/, '_')}`)).site
  }

  private apiNamed(name: string): ApiConfig | undefined {
    return name.startsWith(API_PREFIX) ? this.services.config.value.apis.get(name.slice(API_PREFIX.length)) : undefined
  }

  private view(host: string, standing = NO_BACKOFF, stats: HostStats = NO_STATS): HostView {
    const { config } = this.hosts()
    const { counts, crawlDelayMs, lastSeenAt } = stats
    const api = this.apiNamed(host)
    const configured = api === undefined ? paceOf(config, config.hosts.get(host)) : paceOfApi(api)
    const pace = rampedPace(standing, { ...configured, gapMs: Math.max(configured.gapMs, crawlDelayMs ?? 0) })
    const requests = FETCH_RESULTS.reduce((sum, ending) => sum + counts[ending], 0)
    const rate = (count: number): number => (requests === 0 ? 0 : Number((count / requests).toFixed(4)))
    const { closure, holdUntil } = standing
    const isHeld = holdUntil > this.services.store.now()
    return {
      host,
      state: stateOf(standing, isHeld),
      closed: closure && { ...closure, at: this.iso(closure.at) },
      held_until: isHeld ? this.iso(holdUntil) : undefined,
      pace: {
        interval_ms: pace.gapMs,
        crawl_delay_ms: crawlDelayMs,
        concurrency: pace.concurrency === UNCAPPED ? undefined : pace.concurrency,
      },
      under_way: this.sites.underWayAt(host),
      requests,
      counts,
      skip_rate: rate(counts.skipped),
      cache_rate: rate(counts.cached),
      join_rate: rate(counts.joined),
      yield: yieldOf(stats.pages),
      reported_yield: yieldOf(stats.reported),
      alert: alertOf(stats),
      closed_url_count: standing.closedUrls.length,
      last_seen: lastSeenAt === undefined ? undefined : this.iso(lastSeenAt),
    }
  }

  private iso(time: number): string {
    return isoDateOf(time, this.services.store.corrections)
  }
}

function foremost(views: HostView[], limit: number): HostView[] {
  const troubled = ({ state, alert }: HostView): number => Number(state !== 'open' || alert !== undefined)
  return views.sort((a, b) => troubled(b) - troubled(a) || b.requests - a.requests).slice(0, limit)
}

function stateOf({ closure, ramp }: HostBackoff, isHeld: boolean): HostView['state'] {
  if (closure !== undefined) return 'closed'
  if (isHeld) return 'held'
  return ramp > 0 ? 'resuming' : 'open'
}

function yieldOf(history: YieldHistory | undefined): YieldView | undefined {
  return history && { usual: Math.round(history.links), recent: Math.round(history.recent) }
}
