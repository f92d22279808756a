import type { Rows, Store, Tx } from '../../store/store.js'
import type { Key } from '../../store/table.js'
import { KEPT_MS } from '../backoff.js'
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

/** What a collector needs of the `HostState` that owns it. */
interface CollectedHost {
  readonly name: string
  /** The key of the host's backoff row. */
  readonly key: Key
  readonly crawlDelayMs: number | undefined
  pace(): { gapMs: number }
  readBackoff(rows: Rows): void
  notify(type: string, headline: string, detail: string): void
  logFault(error: unknown): undefined
}

/** Bounds each list in a delta. Past it the counts stay exact, and the averages are made from a sample. */
const MAX_SAMPLES = 256
/** How many served pages are noted between two flushes, which bounds the hashing. The value is a round guess. */
const MAX_SERVED_SAMPLES = 64
/** This much of a URL's id tells it from a few hundred others, and keeps the host's row small. */
const PAGE_ID_LENGTH = 10

/** Collects what this node sees of one host in a delta, which `flush` merges into the fleet's stored statistics. */
export class StatsCollector {
  readonly key: Key<HostStats>
  private delta: StatsDelta | undefined
  /** The fleet's yield history, with this node's unflushed pages applied. */
  private pages: YieldHistory | undefined
  private servedPages: string[] = []
  private lastPointAt = 0

  constructor(
    private readonly host: CollectedHost,
    private readonly store: Store,
  ) {
    this.key = HOST_STATS.key(host.name)
  }

  get hasUnflushed(): boolean {
    return this.delta !== undefined
  }

  /** Replaces this node's copy of the fleet's statistics, and applies the pages that are still unflushed. */
  adopt({ pages, servedPages }: HostStats): void {
    this.pages = this.delta ? pagesWith(pages, this.delta) : pages
    this.servedPages = servedPages ?? this.servedPages
  }

  count(result: FetchResult): void {
    this.currentDelta().counts[result]++
  }

  /** Records that robots.txt was checked for a request, and whether it disallowed the request. */
  noteRobots(verdict: 'allowed' | 'disallowed'): void {
    sample(this.currentDelta().skips, verdict === 'disallowed')
  }

  /** Records how many items an agent says that it found on a page. */
  noteReport(url: string, items: number): void {
    sample(this.currentDelta().reports, { url, items })
  }

  /** Records that the host has served a request's page. */
  noteServed(request: { readonly refusalId: string }): void {
    const { servedPages } = this.currentDelta()
    if (servedPages.length < MAX_SERVED_SAMPLES) servedPages.push(request.refusalId.slice(0, PAGE_ID_LENGTH))
    // Other nodes learn of a host's first success at once, without waiting for the next flush.
    if (this.servedPages.length === 0) this.flush()
  }

  /** Records a page's yield, and says how it compares with the host's usual yield. */
  judgePage(url: string, seen: PageYield): Judgement['verdict'] {
    const { history, verdict } = judgeYield(this.pages, url, seen)
    this.pages = history
    sample(this.currentDelta().pages, { url, seen })
    if (verdict !== 'ordinary') this.flush()
    return verdict
  }

  /** How many pages the host is known to have served, and whether this URL is among them. */
  servedBefore(refusalId: string): { servedPages: number; wasServed: boolean } {
    const pages = this.delta ? servedWith(this.servedPages, this.delta) : this.servedPages
    return { servedPages: pages.length, wasServed: pages.includes(refusalId.slice(0, PAGE_ID_LENGTH)) }
  }

  /** Merges the delta into the store. If the store fails the delta is dropped, since later pages will show the same. */
  async flush(): Promise<void> {
    const { host, store, key } = this
    const delta = this.delta
    if (delta === undefined) return
    this.delta = undefined
    this.servedPages = servedWith(this.servedPages, delta)
    const history = store.now() - this.lastPointAt < POINT_EVERY_MS ? [] : [HISTORIES.key(host.name)]
    const merge = (tx: Tx): HostStats => {
      const stats = withDelta(tx.get(key) ?? NO_STATS, delta, host.crawlDelayMs, tx.now)
      this.save(tx, stats)
      // A host that is in use thus has its backoff state refreshed every second, even if an announcement is lost.
      host.readBackoff(tx)
      for (const row of history) {
        const points = withPoint(tx.get(row) ?? [], pointOf(stats, host.pace().gapMs, tx.now))
        tx.put(row, points, tx.now + KEPT_MS)
        this.lastPointAt = points.at(-1)?.time ?? 0
      }
      return stats
    }
    const alert = await store
      .transact([key, host.key, ...history], merge, { lazy: true })
      .then(alertOf, (error) => host.logFault(error))
    if (alert !== undefined) host.notify('host.alert', 'A host may be closing itself to us.', alert)
  }

  /** Forgets the host's usual yield, for a host that has changed its pages on purpose. */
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

  private currentDelta(): StatsDelta {
    this.delta ??= newDelta()
    return this.delta
  }
}

function sample<T>(samples: T[], value: T): void {
  if (samples.length < MAX_SAMPLES) samples.push(value)
}
