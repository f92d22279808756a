import type { Core } from '../../../gate/core.js'
import { Refusal } from '../../../grants/refusal.js'
import type { Entry } from '../../../ledger/entry.js'
import { logFault } from '../../../store/faults.js'
import { type Key, Kind, type Rows } from '../../../store/store.js'
import { Lane, type LaneSite } from '../pace/lane.js'
import { LEASE_MS, type Line, type Pace, type Permit, type Report, report, UNCAPPED } from '../pace/line.js'
import { Observer } from './observer.js'
import { type ClosedUrl, GOOD_STANDING, KEPT_MS, rampedPace, type Standing } from './standing.js'

export const STANDINGS = new Kind<Standing>('site-standing')
export const LINES = new Kind<Line>('site-line')

/** One node's view of what the fleet shares about a site. Requests read it from memory; announcements keep it true. */
export class Site implements LaneSite {
  readonly key: Key<Standing>
  readonly lane = new Lane(this)
  readonly observer: Observer
  /** Undefined once the rows have been read. */
  loading: Promise<void> | undefined
  /** Requests that hold on to this object. It is not forgotten while there are any. */
  visitors = 0
  /** Shareable reads whose replies the cache would not keep, since the last that it did. */
  unkeptInARow = 0
  lastVisitAt = performance.now()
  crawlDelayMs: number | undefined
  #standing = GOOD_STANDING
  #closedUrls = new Map<string, ClosedUrl>()
  #changesUnderWay = 0
  #asked: Pace = { gapMs: 0, concurrency: UNCAPPED, burst: 0 }
  #lineVersion = 0

  constructor(
    readonly name: string,
    readonly core: Core,
    private readonly node: string,
  ) {
    this.key = STANDINGS.key(name)
    this.observer = new Observer(this, core.store)
  }

  get standing(): Standing {
    return this.#standing
  }

  async load(): Promise<void> {
    const { observer } = this
    await this.core.store.view([this.key, observer.key], (rows) => {
      this.readStanding(rows)
      const figures = rows.get(observer.key)
      if (figures !== undefined) observer.adopt(figures)
    })
  }

  /** Why the site, or the URL of this request, is closed. */
  refusal(request?: { readonly urlId: string }): Refusal | undefined {
    const { closure } = this.#standing
    if (closure !== undefined) {
      const detail = `${this.name} is closed: ${closure.detail}. Do not retry; only a person can open it again.`
      return new Refusal('host_refused', detail, { reason: closure.cause })
    }
    const closed = request && this.#closedUrls.size > 0 ? this.#closedUrls.get(request.urlId) : undefined
    if (closed === undefined) return undefined
    return new Refusal('host_refused', `The host answered ${closed.status} for this URL, and is not asked again.`)
  }

  /** Takes effect on this node at once. `step` may run twice; `entry` is recorded if it changed anything. */
  async change(
    step: (standing: Standing, now: number) => Standing,
    entry?: (changed: Standing) => Entry,
  ): Promise<void> {
    const { store } = this.core
    const { key } = this
    this.#setStanding(step(this.#standing, store.now()))
    this.#changesUnderWay++
    const writing = store.transact(
      [key],
      (tx) => {
        const before = tx.get(key) ?? GOOD_STANDING
        const after = step(before, tx.now)
        if (after === before) return
        const isForGood = after.closure !== undefined || after.closedUrls.length > 0
        tx.put(key, after, isForGood ? undefined : Math.max(tx.now, after.holdUntil) + KEPT_MS)
        tx.announce(key)
        if (entry !== undefined) tx.record(entry(after))
      },
      { essential: true },
    )
    await writing.finally(() => this.#changesUnderWay--)
    await this.load()
  }

  /** For work on this site's rows that no request depends on. */
  logFault(error: unknown): undefined {
    return logFault(this.core.log, error, `the shared state of ${this.name} was not read or written`)
  }

  /** The origins of a site may ask for different gaps. While requests wait, the longest holds. */
  ask(pace: Pace, crawlDelayMs: number | undefined): void {
    const gapMs = Math.max(pace.gapMs, crawlDelayMs ?? 0, this.lane.waiting > 0 ? this.#asked.gapMs : 0)
    this.#asked = gapMs === pace.gapMs ? pace : { ...pace, gapMs }
    this.crawlDelayMs = crawlDelayMs
  }

  pace(): Pace {
    return rampedPace(this.#standing, this.#asked)
  }

  holdMs(): number {
    const { holdUntil } = this.#standing
    return holdUntil === 0 ? 0 : Math.max(0, holdUntil - this.core.store.now())
  }

  async report(from: Omit<Report, 'node'>): Promise<Permit> {
    const key = LINES.key(this.name)
    return this.core.store.transact([key, this.key], (tx) => {
      const before = tx.get(key)
      const { line, permit } = report(before, { node: this.node, ...from }, tx.now)
      this.#lineVersion = line.version
      this.readStanding(tx)
      if (line === before) return permit
      // Once it has lain idle this long, the row says no more than a new one would.
      tx.put(key, line, tx.now + LEASE_MS + from.pace.gapMs * (from.pace.burst + 1))
      tx.announce(key)
      return permit
    })
  }

  async lineAnnounced(): Promise<void> {
    const line = await this.core.store.peek(LINES.key(this.name))
    if (line?.version !== this.#lineVersion) this.lane.lineChanged()
  }

  /** Tells a person, at most once an hour for each type of notice about this site. */
  tell(type: string, headline: string, detail: string): void {
    const host = this.name
    const link = `/console/hosts/${encodeURIComponent(host)}`
    const facts = { Host: host, Detail: detail }
    this.core.notifier.send({ type, headline, facts, link, data: { host, detail }, once: `${type} ${host}` })
  }

  /** A change of this node's that is still on its way is newer than any row. */
  readStanding(rows: Rows): void {
    if (this.#changesUnderWay === 0) this.#setStanding(rows.get(this.key) ?? GOOD_STANDING)
  }

  #setStanding(standing: Standing): void {
    const before = this.#standing
    if (standing === before) return
    this.#standing = standing
    if (standing.closedUrls !== before.closedUrls)
      this.#closedUrls = new Map(standing.closedUrls.map((url) => [url.id, url]))
    // This may be inside a step, where the lane must not begin another.
    queueMicrotask(() => (this.#standing.closure === undefined ? this.lane.advance() : this.lane.withdrawAll()))
  }
}
