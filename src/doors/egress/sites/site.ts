import type { Core } from '../../../gate/core.js'
import { Refusal } from '../../../grants/refusal.js'
import type { Entry } from '../../../ledger/entry.js'
import { type Key, Kind, type Rows, type Tx } from '../../../store/store.js'
import { type Judgement, judgeYield, type Yield, type YieldHistory } from '../blocks/yield.js'
import { Lane, type LaneSite } from '../pace/lane.js'
import { LEASE_MS, type Line, type Pace, type Permit, type Report, report, UNCAPPED } from '../pace/line.js'
import {
  alertOf,
  type Ending,
  type Figures,
  MAX_SAMPLES,
  NO_FIGURES,
  newTally,
  pagesWith,
  servedWith,
  type Tally,
  withTally,
} from './figures.js'
import { HISTORIES, POINT_EVERY_MS, pointOf, withPoint } from './history.js'
import { type ClosedUrl, GOOD_STANDING, rampedPace, type Standing } from './standing.js'

export const STANDINGS = new Kind<Standing>('site-standing')
export const LINES = new Kind<Line>('site-line')
export const FIGURES = new Kind<Figures>('site-figures')

const KEPT_MS = 30 * 86_400_000
const SERVED_LATELY_MS = 60_000

/** One node's view of what the fleet shares about a site. Requests read it from memory; announcements keep it true. */
export class Site implements LaneSite {
  readonly lane = new Lane(this)
  /** Undefined once the rows have been read. */
  loading: Promise<void> | undefined
  /** Requests that hold on to this object. It is not forgotten while there are any. */
  visitors = 0
  /** Shareable reads whose replies the cache would not keep, since the last that it did. */
  unkeptInARow = 0
  lastVisitAt = performance.now()
  readonly #keys: { standing: Key<Standing>; line: Key<Line>; figures: Key<Figures> }
  #standing = GOOD_STANDING
  #closedUrls = new Map<string, ClosedUrl>()
  #changesUnderWay = 0
  #asked: Pace = { gapMs: 0, concurrency: UNCAPPED, burst: 0 }
  #crawlDelayMs: number | undefined
  #lineVersion = 0
  #pointAt = 0
  #tally: Tally | undefined
  #pages: YieldHistory | undefined
  #served: Figures['served'] = []

  constructor(
    readonly name: string,
    private readonly core: Core,
    private readonly node: string,
  ) {
    this.#keys = { standing: STANDINGS.key(name), line: LINES.key(name), figures: FIGURES.key(name) }
  }

  get standing(): Standing {
    return this.#standing
  }

  async load(): Promise<void> {
    const { standing, figures } = this.#keys
    await this.core.store.view([standing, figures], (rows) => this.#adopt(rows, rows.get(figures)))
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
    const key = this.#keys.standing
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

  /** The origins of a site may ask for different gaps. While requests wait, the longest holds. */
  ask(pace: Pace, crawlDelayMs: number | undefined): void {
    const gapMs = Math.max(pace.gapMs, crawlDelayMs ?? 0, this.lane.waiting > 0 ? this.#asked.gapMs : 0)
    this.#asked = gapMs === pace.gapMs ? pace : { ...pace, gapMs }
    this.#crawlDelayMs = crawlDelayMs
  }

  pace(): Pace {
    return rampedPace(this.#standing, this.#asked)
  }

  holdMs(): number {
    const { holdUntil } = this.#standing
    return holdUntil === 0 ? 0 : Math.max(0, holdUntil - this.core.store.now())
  }

  async report(from: Omit<Report, 'node'>): Promise<Permit> {
    const { line: key, standing } = this.#keys
    return this.core.store.transact([key, standing], (tx) => {
      const before = tx.get(key)
      const { line, permit } = report(before, { node: this.node, ...from }, tx.now)
      this.#lineVersion = line.version
      this.#adopt(tx)
      if (line === before) return permit
      // Once it has lain idle this long, the row says no more than a new one would.
      tx.put(key, line, tx.now + LEASE_MS + from.pace.gapMs * (from.pace.burst + 1))
      tx.announce(key)
      return permit
    })
  }

  async lineAnnounced(): Promise<void> {
    const line = await this.core.store.peek(this.#keys.line)
    if (line?.version !== this.#lineVersion) this.lane.lineChanged()
  }

  count(ending: Ending): void {
    this.#openTally().counts[ending]++
  }

  noteRobots(skipped: boolean): void {
    sample(this.#openTally().skips, skipped)
  }

  noteReport(url: string, items: number): void {
    sample(this.#openTally().reports, { url, items })
  }

  judgePage(url: string, seen: Yield): Judgement['verdict'] {
    const { history, verdict } = judgeYield(this.#pages, url, seen)
    this.#pages = history
    sample(this.#openTally().pages, { url, seen })
    return verdict
  }

  noteServed(task: string): void {
    const { served } = this.#openTally()
    if (served.length === 2 || served.includes(task)) return
    served.push(task)
    // The first news of a site does not wait for the next flush.
    if (this.#served.length === 0) this.flushSoon()
  }

  servesOthersThan(task: string): boolean {
    const lately = this.core.store.now() - SERVED_LATELY_MS
    const tasks = [
      ...this.#served.flatMap((each) => (each.at > lately ? each.task : [])),
      ...(this.#tally?.served ?? []),
    ]
    return tasks.some((other) => other !== task)
  }

  get hasNews(): boolean {
    return this.#tally !== undefined
  }

  flushSoon(): void {
    this.flush().catch(() => undefined)
  }

  /** Folds this node's tally into the fleet's figures. */
  async flush(): Promise<void> {
    const tally = this.#tally
    if (tally === undefined) return
    const { store } = this.core
    this.#tally = undefined
    this.#served = servedWith(this.#served, tally, store.now())
    const { figures: key, standing } = this.#keys
    const history = store.now() - this.#pointAt < POINT_EVERY_MS ? [] : [HISTORIES.key(this.name)]
    const fold = (tx: Tx): Figures => {
      const next = withTally(tx.get(key) ?? NO_FIGURES, tally, this.#crawlDelayMs, tx.now)
      tx.put(key, next, tx.now + KEPT_MS)
      tx.announce(key)
      this.#adopt(tx, next)
      for (const row of history) {
        const points = withPoint(tx.get(row) ?? [], pointOf(next, this.pace().gapMs, tx.now))
        tx.put(row, points, tx.now + KEPT_MS)
        this.#pointAt = points.at(-1)?.time ?? 0
      }
      return next
    }
    const figures = await store.transact([key, standing, ...history], fold, { lazy: true })
    const alert = alertOf(figures)
    if (alert !== undefined) this.tell('host.alert', 'A host may be closing itself to us.', alert)
  }

  /** For a site that has changed its pages on purpose. */
  async forgetYield(): Promise<void> {
    await this.flush()
    const key = this.#keys.figures
    await this.core.store.transact([key], (tx) => {
      const figures = tx.get(key)
      if (figures === undefined) return
      tx.put(key, { ...figures, pages: undefined, reported: undefined }, tx.now + KEPT_MS)
      tx.announce(key)
    })
    await this.load()
  }

  /** Tells a person, at most once an hour for each type of notice about this site. */
  tell(type: string, headline: string, detail: string): void {
    const host = this.name
    const link = `/console/hosts/${encodeURIComponent(host)}`
    const facts = { Host: host, Detail: detail }
    this.core.notifier.send({ type, headline, facts, link, data: { host, detail }, once: `${type} ${host}` })
  }

  #adopt(rows: Rows, figures?: Figures): void {
    if (this.#changesUnderWay === 0) this.#setStanding(rows.get(this.#keys.standing) ?? GOOD_STANDING)
    if (figures === undefined) return
    this.#pages = this.#tally ? pagesWith(figures.pages, this.#tally) : figures.pages
    this.#served = figures.served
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

  #openTally(): Tally {
    this.#tally ??= newTally()
    return this.#tally
  }
}

function sample<T>(samples: T[], value: T): void {
  if (samples.length < MAX_SAMPLES) samples.push(value)
}
