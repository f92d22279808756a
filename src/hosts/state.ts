import type { Services } from '../gate/services.js'
import { Refusal } from '../grants/refusal.js'
import type { Entry } from '../ledger/entry.js'
import { logFault } from '../store/faults.js'
import { type Key, type Rows, Table } from '../store/store.js'
import { type ClosedUrl, type HostBackoff, KEPT_MS, NO_BACKOFF, rampedPace } from './backoff.js'
import {
  type FleetSchedule,
  LEASE_MS,
  type NodeLease,
  type NodeReport,
  type Pace,
  report,
  UNCAPPED,
} from './pace/fleet-schedule.js'
import { HostQueue, type QueueHost } from './pace/queue.js'
import { StatsCollector } from './stats/collector.js'

export const HOST_BACKOFFS = new Table<HostBackoff>('site-standing')
export const FLEET_SCHEDULES = new Table<FleetSchedule>('site-line')

/** One node's view of what the fleet shares about a site. Requests read it from memory; announcements keep it true. */
export class HostState implements QueueHost {
  readonly key: Key<HostBackoff>
  readonly queue = new HostQueue(this)
  readonly stats: StatsCollector
  /** Undefined once the rows have been read. */
  loading: Promise<void> | undefined
  /** Requests that hold on to this object. It is not forgotten while there are any. */
  refCount = 0
  /** Shareable reads whose replies the cache would not keep, since the last that it did. */
  unkeptInARow = 0
  lastVisitAt = performance.now()
  crawlDelayMs: number | undefined
  private storedBackoff = NO_BACKOFF
  private closedUrls = new Map<string, ClosedUrl>()
  private changesUnderWay = 0
  private asked: Pace = { gapMs: 0, concurrency: UNCAPPED, burst: 0 }
  private lineVersion = 0

  constructor(
    readonly name: string,
    readonly services: Services,
    private readonly node: string,
  ) {
    this.key = HOST_BACKOFFS.key(name)
    this.stats = new StatsCollector(this, services.store)
  }

  get standing(): HostBackoff {
    return this.storedBackoff
  }

  async load(): Promise<void> {
    const { stats: observer } = this
    await this.services.store.view([this.key, observer.key], (rows) => {
      this.readStanding(rows)
      const stats = rows.get(observer.key)
      if (stats !== undefined) observer.adopt(stats)
    })
  }

  /** Why the site, or the URL of this request, is closed. */
  refusal(request?: { readonly urlId: string }): Refusal | undefined {
    const { closure } = this.storedBackoff
    if (closure !== undefined) {
      const detail = `${this.name} is closed: ${closure.detail}. Do not retry; only a person can open it again.`
      return new Refusal('host_refused', detail, { reason: closure.cause })
    }
    const closed = request && this.closedUrls.size > 0 ? this.closedUrls.get(request.urlId) : undefined
    if (closed === undefined) return undefined
    return new Refusal('host_refused', `The host answered ${closed.status} for this URL, and is not asked again.`)
  }

  /** Takes effect on this node at once. `step` may run twice; `entry` is recorded if it changed anything. */
  async change(
    step: (standing: HostBackoff, now: number) => HostBackoff,
    entry?: (changed: HostBackoff) => Entry,
  ): Promise<void> {
    const { store } = this.services
    const { key } = this
    this.setStanding(step(this.storedBackoff, store.now()))
    this.changesUnderWay++
    const writing = store.transact(
      [key],
      (tx) => {
        const before = tx.get(key) ?? NO_BACKOFF
        const after = step(before, tx.now)
        if (after === before) return
        const isForGood = after.closure !== undefined || after.closedUrls.length > 0
        tx.put(key, after, isForGood ? undefined : Math.max(tx.now, after.holdUntil) + KEPT_MS)
        tx.publish(key)
        if (entry !== undefined) tx.record(entry(after))
      },
      { allowOnLowDisk: true },
    )
    await writing.finally(() => this.changesUnderWay--)
    await this.load()
  }

  /** For work on this site's rows that no request depends on. */
  logFault(error: unknown): undefined {
    return logFault(this.services.log, error, `the shared state of ${this.name} was not read or written`)
  }

  /** The origins of a site may ask for different gaps. While requests wait, the longest holds. */
  ask(pace: Pace, crawlDelayMs: number | undefined): void {
    const gapMs = Math.max(pace.gapMs, crawlDelayMs ?? 0, this.queue.waiting > 0 ? this.asked.gapMs : 0)
    this.asked = gapMs === pace.gapMs ? pace : { ...pace, gapMs }
    this.crawlDelayMs = crawlDelayMs
  }

  pace(): Pace {
    return rampedPace(this.storedBackoff, this.asked)
  }

  holdMs(): number {
    const { holdUntil } = this.storedBackoff
    return holdUntil === 0 ? 0 : Math.max(0, holdUntil - this.services.store.now())
  }

  async report(from: Omit<NodeReport, 'node'>): Promise<NodeLease> {
    const key = FLEET_SCHEDULES.key(this.name)
    return this.services.store.transact([key, this.key], (tx) => {
      const before = tx.get(key)
      const { line, permit } = report(before, { node: this.node, ...from }, tx.now)
      this.lineVersion = line.version
      this.readStanding(tx)
      if (line === before) return permit
      // Once it has lain idle this long, the row says no more than a new one would.
      tx.put(key, line, tx.now + LEASE_MS + from.pace.gapMs * (from.pace.burst + 1))
      tx.publish(key)
      return permit
    })
  }

  async lineAnnounced(): Promise<void> {
    const line = await this.services.store.peek(FLEET_SCHEDULES.key(this.name))
    if (line?.version !== this.lineVersion) this.queue.lineChanged()
  }

  /** Tells a person, at most once an hour for each type of notice about this site. */
  tell(type: string, headline: string, detail: string): void {
    const host = this.name
    const link = `/console/hosts/${encodeURIComponent(host)}`
    const facts = { Host: host, Detail: detail }
    this.services.notifier.send({ type, headline, facts, link, data: { host, detail }, once: `${type} ${host}` })
  }

  /** A change of this node's that is still on its way is newer than any row. */
  readStanding(rows: Rows): void {
    if (this.changesUnderWay === 0) this.setStanding(rows.get(this.key) ?? NO_BACKOFF)
  }

  private setStanding(standing: HostBackoff): void {
    const before = this.storedBackoff
    if (standing === before) return
    this.storedBackoff = standing
    if (standing.closedUrls !== before.closedUrls)
      this.closedUrls = new Map(standing.closedUrls.map((url) => [url.id, url]))
    // This may be inside a step, where the lane must not begin another.
    queueMicrotask(() => (this.storedBackoff.closure === undefined ? this.queue.advance() : this.queue.withdrawAll()))
  }
}
