import { z } from 'zod'
import type { ApiConfig } from '../config/sections/apis.js'
import { nameOfPattern, readHostPattern } from '../config/sections/egress.js'
import type { Services } from '../gate/services.js'
import { isoDateOf } from '../grants/dates.js'
import { Refusal } from '../grants/refusal.js'
import { closeHost, type HostBackoff, NO_BACKOFF, rampedPace } from './backoff.js'
import { type Hosts, paceOf } from './host-config.js'
import { paceOfApi } from './pace/api-permit.js'
import { UNCAPPED } from './pace/fleet-schedule.js'
import { isStopped, TASK_STOP_MS } from './refusals.js'
import { API_PREFIX, HOST_BACKOFFS } from './state.js'
import type { HostStates } from './states.js'
import { HISTORIES, pointOf } from './stats/history.js'
import { alertOf, FETCH_RESULTS, HOST_STATS, type HostStats, NO_STATS } from './stats/stats.js'
import type { YieldHistory } from './stats/yield.js'

const yieldSchema = z.object({ usual: z.number(), recent: z.number() })
export type YieldView = z.output<typeof yieldSchema>

/** A host as the admin API shows it. The last point of `history` is the host as it is now. */
export const hostSchema = z.object({
  host: z.string().describe('A registrable domain, or a host as the config names it'),
  state: z.enum(['open', 'resuming', 'held', 'closed']),
  closed: z
    .object({
      cause: z.enum(['operator', 'challenge', 'refusals']),
      detail: z.string(),
      at: z.string(),
      task: z.string().optional().describe('The task whose request closed it'),
    })
    .optional(),
  held_until: z.string().optional(),
  held_because: z.string().optional(),
  known: z.boolean().describe('False if the config does not name it, and the fleet has neither visited nor closed it'),
  pace: z.object({
    interval_ms: z.number(),
    crawl_delay_ms: z.number().optional(),
    concurrency: z.number().optional(),
  }),
  under_way: z.number().describe('Requests that are waiting or running on the node that answers'),
  requests: z.number(),
  counts: z.record(z.enum(FETCH_RESULTS), z.number()),
  skip_rate: z.number().describe('The share of requests that robots.txt disallowed, from 0 to 1'),
  cache_rate: z.number(),
  join_rate: z.number(),
  yield: yieldSchema.optional().describe('Links a page'),
  reported_yield: yieldSchema.optional().describe('Items a page, as agents report them'),
  alert: z.string().optional(),
  stopped_tasks: z
    .array(z.object({ task: z.string(), detail: z.string(), at: z.string(), until: z.string() }))
    .describe('The tasks to which it is closed'),
  closed_url_count: z.number(),
  closed_urls: z
    .array(z.object({ url: z.string(), status: z.number(), at: z.string(), task: z.string().optional() }))
    .optional()
    .describe('Left out of the list'),
  history: z
    .array(z.object({ time: z.string(), interval_ms: z.number(), skip_rate: z.number(), yield: z.number().optional() }))
    .optional()
    .describe('Left out of the list'),
  last_seen: z.string().optional(),
})
export type HostView = z.output<typeof hostSchema>

/** The operator's commands for remote hosts: list, show, block and clear. They apply to the whole fleet. */
export class HostAdmin {
  constructor(
    private readonly services: Services,
    private readonly states: HostStates,
    private readonly hosts: () => Hosts,
  ) {}

  /** Lists the hosts that need a person's attention, and then the busiest. */
  async list(limit: number): Promise<HostView[]> {
    const { reader } = this.services.store
    await this.states.flush()
    const withoutStats = new Map<string, HostBackoff>(
      [...this.hosts().config.hosts.keys()].map((name) => [name, NO_BACKOFF]),
    )
    for await (const [name, backoff] of reader.rows(HOST_BACKOFFS)) withoutStats.set(name, backoff)
    let views: HostView[] = []
    for await (const [name, stats] of reader.rows(HOST_STATS)) {
      views.push(this.view(name, withoutStats.get(name), stats))
      withoutStats.delete(name)
      // Trimming as the rows are read keeps memory bounded, however many hosts there are.
      if (views.length >= 2 * limit) views = mostImportant(views, limit)
    }
    for (const [name, backoff] of withoutStats) views.push(this.view(name, backoff))
    return mostImportant(views, limit)
  }

  async show(text: string): Promise<HostView | Refusal> {
    const name = this.stateNameOf(text)
    if (name instanceof Refusal) return name
    await this.states.flush()
    const keys = [HOST_BACKOFFS.key(name), HOST_STATS.key(name), HISTORIES.key(name)] as const
    return this.services.store.view(keys, (rows) => {
      const backoff = rows.get(keys[0]) ?? NO_BACKOFF
      const closed_urls = backoff.closedUrls.map(({ id: _id, ...closed }) => ({ ...closed, at: this.iso(closed.at) }))
      const stats = rows.get(keys[1])
      const view = this.view(name, backoff, stats)
      const points = stats && [...(rows.get(keys[2]) ?? []), pointOf(stats, view.pace.interval_ms, rows.now)]
      return { ...view, closed_urls, history: points?.map((point) => ({ ...point, time: this.iso(point.time) })) }
    })
  }

  async block(text: string, by: string, reason: string | undefined): Promise<HostView | Refusal> {
    const host = this.stateNameOf(text)
    if (host instanceof Refusal) return host
    const detail = `an operator has blocked it${reason === undefined ? '' : ` (${reason})`}`
    await this.states.with(host, (state) =>
      state.changeBackoff(
        (backoff, at) => closeHost(backoff, { cause: 'operator', detail, at }),
        () => ({ event: 'note', door: 'egress', action: 'close_host', host, by, reason }),
      ),
    )
    return this.show(host)
  }

  /** Opens the host and its closed URLs, ends any hold and any task's stop, and forgets its usual yield. */
  async clear(text: string, by: string, reason: string | undefined): Promise<HostView | Refusal> {
    const host = this.stateNameOf(text)
    if (host instanceof Refusal) return host
    await this.states.with(host, async (state) => {
      await state.stats.forgetYield()
      await state.changeBackoff(
        () => NO_BACKOFF,
        () => ({ event: 'note', door: 'egress', action: 'clear_host', host, by, reason }),
      )
    })
    return this.show(host)
  }

  /**
   * The name of the `HostState` that an operator means. `text` is that name, or any host or URL that uses the state.
   */
  private stateNameOf(text: string): string | Refusal {
    const hosts = this.hosts()
    const written = text.trim()
    if (this.apiNamed(written) !== undefined) return written
    if (/^https?:\/\//i.test(written) && URL.canParse(written)) return hosts.of(new URL(written)).stateName
    const pattern = readHostPattern(written.replace(/\/$/, ''))
    if (pattern === undefined) return new Refusal('invalid_request', `"${text.slice(0, 100)}" is not a host or a URL.`)
    const name = nameOfPattern(pattern)
    return hosts.config.hosts.has(name) ? name : hosts.of(new URL(`https://${name.replace(/^\*/, '_')}`)).stateName
  }

  private apiNamed(name: string): ApiConfig | undefined {
    return name.startsWith(API_PREFIX) ? this.services.config.value.apis.get(name.slice(API_PREFIX.length)) : undefined
  }

  private view(host: string, backoff = NO_BACKOFF, stats: HostStats = NO_STATS): HostView {
    const { config } = this.hosts()
    const { counts, crawlDelayMs, lastSeenAt } = stats
    const api = this.apiNamed(host)
    const configured = api === undefined ? paceOf(config, config.hosts.get(host)) : paceOfApi(api)
    const pace = rampedPace(backoff, { ...configured, gapMs: Math.max(configured.gapMs, crawlDelayMs ?? 0) })
    const requests = FETCH_RESULTS.reduce((sum, result) => sum + counts[result], 0)
    const rate = (count: number): number => (requests === 0 ? 0 : Number((count / requests).toFixed(4)))
    const { closure, holdUntil } = backoff
    const isHeld = holdUntil > this.services.store.now()
    return {
      host,
      state: stateOf(backoff, isHeld),
      closed: closure && { ...closure, at: this.iso(closure.at) },
      held_until: isHeld ? this.iso(holdUntil) : undefined,
      held_because: isHeld ? backoff.holdCause : undefined,
      known: stats !== NO_STATS || backoff !== NO_BACKOFF || api !== undefined || config.hosts.has(host),
      pace: {
        interval_ms: pace.gapMs,
        crawl_delay_ms: crawlDelayMs,
        concurrency: pace.concurrency === UNCAPPED ? undefined : pace.concurrency,
      },
      under_way: this.states.underWayAt(host),
      requests,
      counts,
      skip_rate: rate(counts.skipped),
      cache_rate: rate(counts.cached),
      join_rate: rate(counts.joined),
      yield: yieldViewOf(stats.pages),
      reported_yield: yieldViewOf(stats.reported),
      alert: alertOf(stats),
      stopped_tasks: (backoff.tasks ?? [])
        .filter((task) => isStopped(task, this.services.store.now()))
        .map(({ task, stoppedBecause: detail = '', at }) => ({
          task,
          detail,
          at: this.iso(at),
          until: this.iso(at + TASK_STOP_MS),
        })),
      closed_url_count: backoff.closedUrls.length,
      last_seen: lastSeenAt === undefined ? undefined : this.iso(lastSeenAt),
    }
  }

  private iso(time: number): string {
    return isoDateOf(time, this.services.store.corrections)
  }
}

function mostImportant(views: HostView[], limit: number): HostView[] {
  const needsAttention = ({ state, alert, stopped_tasks }: HostView): number =>
    Number(state !== 'open' || alert !== undefined || stopped_tasks.length > 0)
  return views.sort((a, b) => needsAttention(b) - needsAttention(a) || b.requests - a.requests).slice(0, limit)
}

function stateOf({ closure, ramp }: HostBackoff, isHeld: boolean): HostView['state'] {
  if (closure !== undefined) return 'closed'
  if (isHeld) return 'held'
  return ramp > 0 ? 'resuming' : 'open'
}

function yieldViewOf(history: YieldHistory | undefined): YieldView | undefined {
  return history && { usual: Math.round(history.links), recent: Math.round(history.recent) }
}
