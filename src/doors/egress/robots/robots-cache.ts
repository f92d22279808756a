import { LRUCache } from 'lru-cache'
import { backoffMs } from '../../../async/backoff.js'
import { SingleFlight } from '../../../async/single-flight.js'
import type { Obstacle } from '../../../gate/check.js'
import type { Precheck } from '../../../gate/forwarder.js'
import type { Services } from '../../../gate/services.js'
import { Refusal } from '../../../grants/refusal.js'
import type { Host } from '../../../hosts/host-config.js'
import { logFault } from '../../../store/faults.js'
import { Table } from '../../../store/table.js'
import type { FetchLocks } from '../collapse/fetch-locks.js'
import type { EgressRequest } from '../request.js'
import { PRODUCT } from '../request-headers.js'
import type { Download, RobotsDownloader } from './download.js'
import { parseRobots, type RobotsRules } from './rules.js'

/** What the store holds about one origin's robots.txt. These property names are stored. */
interface RobotsRow {
  /** The last copy that could be read, as latin1. The text is empty if the origin has no such file. */
  good?: { text: string; at: number }
  /** Set while downloads have been failing since that copy. */
  failure?: { detail: string; lasting: boolean; count: number; retryAt: number }
}

/** The rows are keyed by origin. */
const ROBOTS = new Table<RobotsRow>('robots')
/** After this long a copy is downloaded again, while requests go on using it. The value is a round guess. */
const FRESH_MS = 3_600_000
/** RFC 9309 §2.4: an older copy is used only if the origin cannot be reached. */
const USABLE_MS = 24 * FRESH_MS
/** A row that has not been written for this long is deleted. */
const KEPT_MS = 30 * USABLE_MS
/** The backoff after failed downloads runs from the first of these to the second. Both are round guesses. */
const FIRST_RETRY_MS = 5000
const LONGEST_RETRY_MS = 15 * 60_000
/** How long a node waits for another's download before it tries the lock again. */
const LOCK_WAIT_MS = 60_000
/** The total text of the files whose parsed rules stay in memory. Rules take up to 17 times the room of their text. */
const MAX_PARSED_BYTES = 8 * 2 ** 20
/** Added to each file's size, since even an empty one takes memory. It limits the files to 16,384. */
const BYTES_PER_FILE = 512

/** Keeps each origin's robots.txt in the store, so that it is downloaded once for the whole fleet. */
export class RobotsCache {
  private readonly parsed = new LRUCache<string, { at: number; rules: RobotsRules }>({ maxSize: MAX_PARSED_BYTES })
  private readonly refreshing = new SingleFlight<RobotsRow | Refusal, string>()

  constructor(
    private readonly services: Services,
    private readonly downloader: RobotsDownloader,
    private readonly fetchLocks: FetchLocks | undefined,
  ) {}

  /**
   * The rules of the request's host. A copy that is due is downloaded only for a request that passes `precheck`.
   * `onDownload` is called if this request starts a download and has to wait for it.
   */
  async rulesFor(request: EgressRequest, precheck: Precheck, onDownload: () => void): Promise<RobotsRules | Obstacle> {
    const { host } = request
    const row = await this.services.store.peek(ROBOTS.key(host.base))
    const now = this.services.store.now()
    if (row !== undefined && !isDue(row, now)) return this.rulesIn(row, host)
    const obstacle = await precheck()
    if (obstacle !== undefined) return obstacle
    const isFirst = !this.refreshing.has(host.base)
    const refreshed = this.refreshing.run(() => this.refresh(request), host.base)
    // A refresh in the background has no caller to take its failure. The next request finds the copy still due.
    const notRefreshed = `the robots.txt of ${host.name} was not refreshed`
    if (isFirst) refreshed.catch((error) => logFault(this.services.log, error, notRefreshed))
    const mayUseOldCopy = row?.good !== undefined && (now < row.good.at + USABLE_MS || row.failure !== undefined)
    if (mayUseOldCopy) return this.rulesIn(row, host)
    if (isFirst) onDownload()
    const result = await refreshed
    return result instanceof Refusal ? result : this.rulesIn(result, host)
  }

  private rulesIn(row: RobotsRow, host: Host): RobotsRules | Refusal {
    if (row.good !== undefined) {
      const { text, at } = row.good
      const known = this.parsed.get(host.base)
      if (known?.at === at) return known.rules
      const rules = parseRobots(Buffer.from(text, 'latin1'), [PRODUCT])
      this.parsed.set(host.base, { at, rules }, { size: text.length + BYTES_PER_FILE })
      return rules
    }
    const detail = `${host.base}/robots.txt cannot be read (${row.failure?.detail}), so nothing there is fetched for now.`
    if (row.failure?.lasting) return new Refusal('upstream_failed', detail)
    const retry_after_ms = (row.failure?.retryAt ?? 0) - this.services.store.now()
    return new Refusal('host_backoff', detail, { retry_after_ms, reason: 'robots_unreachable' })
  }

  /** Downloads the file and stores the result, unless another node does so first. */
  private async refresh(request: EgressRequest): Promise<RobotsRow | Refusal> {
    const { host } = request
    const { store } = this.services
    const key = ROBOTS.key(host.base)
    for (;;) {
      const unlock = await this.fetchLocks?.takeOrAwait(key, LOCK_WAIT_MS)
      try {
        const row = await store.view([key], (rows) => rows.get(key))
        if (row !== undefined && !isDue(row, store.now())) return row
        if (this.fetchLocks !== undefined && unlock === undefined) continue
        const known = row && this.rulesIn(row, host)
        const crawlDelayMs = known instanceof Refusal ? undefined : known?.crawlDelayMs
        const download = await this.downloader.download(request, crawlDelayMs)
        if (download instanceof Refusal) return download
        return await store.transact([key], (tx) => {
          const next = afterDownload(tx.get(key), download, tx.now)
          tx.put(key, next, tx.now + KEPT_MS)
          tx.publish(key)
          return next
        })
      } finally {
        unlock?.()
      }
    }
  }
}

function isDue({ good, failure }: RobotsRow, now: number): boolean {
  return now >= (failure?.retryAt ?? (good?.at ?? 0) + FRESH_MS)
}

export function afterDownload(row: RobotsRow | undefined, download: Download, now: number): RobotsRow {
  if ('text' in download) return { good: { text: download.text, at: now } }
  const count = (row?.failure?.count ?? 0) + 1
  // A lasting failure sends the host no request. Whoever corrects the setting should see the effect at once.
  const waitMs = backoffMs(download.lasting ? 0 : count - 1, { firstMs: FIRST_RETRY_MS, maxMs: LONGEST_RETRY_MS })
  const failure = { detail: download.failure, lasting: download.lasting ?? false, count, retryAt: now + waitMs }
  return { good: row?.good, failure }
}
