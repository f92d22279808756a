import type { Key, Store, Tx } from '../../store/store.js'
import { KEPT_MS } from '../backoff.js'
import type { HostState } from '../state.js'
import { HISTORIES, POINT_EVERY_MS, pointOf, withPoint } from './history.js'
import {
  alertOf,
  type FetchResult,
  HOST_STATS,
  type HostStats,
  NO_STATS,
  newDelta,
  pagesWith,
  type StatsDelta,
  servedWith,
  withDelta,
} from './stats.js'
import { type Judgement, judgeYield, type PageYield, type YieldHistory } from './yield.js'

/** Of each list in a tally. Past it the counts stay exact, and the averages are made from a sample. */
const MAX_SAMPLES = 256
const SERVED_LATELY_MS = 60_000

/** Gathers what this node sees of a site, and folds it into the fleet's figures when asked to. */
export class StatsCollector {
  readonly key: Key<HostStats>
  private tally: StatsDelta | undefined
  private pages: YieldHistory | undefined
  private served: HostStats['served'] = []
  private pointAt = 0

  constructor(
    private readonly site: HostState,
    private readonly store: Store,
  ) {
    this.key = HOST_STATS.key(site.name)
  }

  get hasNews(): boolean {
    return this.tally !== undefined
  }

  /** Takes the fleet's figures for its own, and keeps what it has yet to flush. */
  adopt({ pages, served }: HostStats): void {
    this.pages = this.tally ? pagesWith(pages, this.tally) : pages
    this.served = served
  }

  count(ending: FetchResult): void {
    this.openTally().counts[ending]++
  }

  noteRobots(skipped: boolean): void {
    sample(this.openTally().skips, skipped)
  }

  noteReport(url: string, items: number): void {
    sample(this.openTally().reports, { url, items })
  }

  noteServed(task: string): void {
    const { served } = this.openTally()
    if (served.length === 2 || served.includes(task)) return
    served.push(task)
    // The first news of a site does not wait for the next flush.
    if (this.served.length === 0) this.flush()
  }

  judgePage(url: string, seen: PageYield): Judgement['verdict'] {
    const { history, verdict } = judgeYield(this.pages, url, seen)
    this.pages = history
    sample(this.openTally().pages, { url, seen })
    if (verdict !== 'ordinary') this.flush()
    return verdict
  }

  servesOthersThan(task: string): boolean {
    const lately = this.store.now() - SERVED_LATELY_MS
    if (this.served.some((other) => other.at > lately && other.task !== task)) return true
    return this.tally?.served.some((other) => other !== task) ?? false
  }

  /** Figures that the store will not take are dropped: they decide nothing that a later page cannot. */
  async flush(): Promise<void> {
    const { site, store, key } = this
    const tally = this.tally
    if (tally === undefined) return
    this.tally = undefined
    this.served = servedWith(this.served, tally, store.now())
    const history = store.now() - this.pointAt < POINT_EVERY_MS ? [] : [HISTORIES.key(site.name)]
    const fold = (tx: Tx): HostStats => {
      const stats = withDelta(tx.get(key) ?? NO_STATS, tally, site.crawlDelayMs, tx.now)
      this.save(tx, stats)
      // A site in use thus hears of its standing every second, even if an announcement is lost.
      site.readStanding(tx)
      for (const row of history) {
        const points = withPoint(tx.get(row) ?? [], pointOf(stats, site.pace().gapMs, tx.now))
        tx.put(row, points, tx.now + KEPT_MS)
        this.pointAt = points.at(-1)?.time ?? 0
      }
      return stats
    }
    const alert = await store
      .transact([key, site.key, ...history], fold, { lazy: true })
      .then(alertOf, (error) => site.logFault(error))
    if (alert !== undefined) site.tell('host.alert', 'A host may be closing itself to us.', alert)
  }

  /** For a site that has changed its pages on purpose. */
  async forgetYield(): Promise<void> {
    await this.flush()
    await this.store.transact([this.key], (tx) => {
      const stats = tx.get(this.key)
      if (stats !== undefined) this.save(tx, { ...stats, pages: undefined, reported: undefined })
    })
  }

  private save(tx: Tx, stats: HostStats): void {
    tx.put(this.key, stats, tx.now + KEPT_MS)
    tx.publish(this.key)
    this.adopt(stats)
  }

  private openTally(): StatsDelta {
    this.tally ??= newDelta()
    return this.tally
  }
}

function sample<T>(samples: T[], value: T): void {
  if (samples.length < MAX_SAMPLES) samples.push(value)
}
