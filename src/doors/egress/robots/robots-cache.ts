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
import { PRODUCT } from '../identity.js'
import type { Download, RobotsDownloader, RobotsRequester } from './download.js'
import { parseRobots } from './rules.js'

export type Rules = ReturnType<typeof parseRobots>

interface RobotsRow {
  /** The last copy that could be had, a byte to a character. Empty if the origin has none. */
  good?: { text: string; at: number }
  failure?: { detail: string; lasting: boolean; count: number; retryAt: number }
}

/** By origin. */
const ROBOTS = new Table<RobotsRow>('robots')
const FRESH_MS = 3_600_000
/** RFC 9309 §2.4: an older copy is used only if the origin cannot be reached. */
const USABLE_MS = 24 * FRESH_MS
const KEPT_MS = 30 * USABLE_MS
const FIRST_RETRY_MS = 5000
const LONGEST_RETRY_MS = 15 * 60_000
const CLAIM_WAIT_MS = 60_000
/** Of files whose rules are kept ready. Rules take up to 17 times the room of their text. */
const PARSED_BYTES = 8 * 2 ** 20
/** Even an empty file takes most of a kilobyte, so this keeps no more than 16,384 of them. */
const BYTES_PER_FILE = 512

/** Each origin's robots.txt, fetched once for the fleet. */
export class RobotsCache {
  private readonly parsed = new LRUCache<string, { at: number; rules: Rules }>({ maxSize: PARSED_BYTES })
  private readonly refreshing = new SingleFlight<RobotsRow | Refusal, string>()

  constructor(
    private readonly services: Services,
    private readonly downloader: RobotsDownloader,
    private readonly claims: FetchLocks | undefined,
  ) {}

  /**
   * The host's rules. A copy that is due is downloaded only for a request that passes `precheck`. `fetching` is called
   * if this request starts a download and has to wait for it.
   */
  async rulesFor(
    host: Host,
    asker: RobotsRequester,
    precheck: Precheck,
    fetching: () => void,
  ): Promise<Rules | Obstacle> {
    const row = await this.services.store.peek(ROBOTS.key(host.base))
    const now = this.services.store.now()
    if (row !== undefined && !isDue(row, now)) return this.read(row, host)
    const obstacle = await precheck()
    if (obstacle !== undefined) return obstacle
    const isFirst = !this.refreshing.has(host.base)
    const refreshed = this.refreshing.run(() => this.claimAndFetch(host, asker), host.base)
    // A refresh in the background has no caller to take its failure. The next request finds the copy still due.
    if (isFirst)
      refreshed.catch((error) => logFault(this.services.log, error, `the robots.txt of ${host.name} was not refreshed`))
    if (row?.good !== undefined && (now < row.good.at + USABLE_MS || row.failure !== undefined))
      return this.read(row, host)
    if (isFirst) fetching()
    const result = await refreshed
    return result instanceof Refusal ? result : this.read(result, host)
  }

  private read(row: RobotsRow, host: Host): Rules | Refusal {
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

  private async claimAndFetch(host: Host, asker: RobotsRequester): Promise<RobotsRow | Refusal> {
    const { store } = this.services
    const key = ROBOTS.key(host.base)
    for (;;) {
      const release = await this.claims?.takeOrAwait(key, CLAIM_WAIT_MS)
      try {
        const row = await store.view([key], (rows) => rows.get(key))
        if (row !== undefined && !isDue(row, store.now())) return row
        if (this.claims !== undefined && release === undefined) continue
        const known = row && this.read(row, host)
        const download = await this.downloader.download(
          host,
          asker,
          known instanceof Refusal ? undefined : known?.crawlDelayMs,
        )
        if (download instanceof Refusal) return download
        return await store.transact([key], (tx) => {
          const next = afterDownload(tx.get(key), download, tx.now)
          tx.put(key, next, tx.now + KEPT_MS)
          tx.publish(key)
          return next
        })
      } finally {
        release?.()
      }
    }
  }
}

function isDue({ good, failure }: RobotsRow, now: number): boolean {
  return now >= (failure?.retryAt ?? (good?.at ?? 0) + FRESH_MS)
}

function afterDownload(row: RobotsRow | undefined, download: Download, now: number): RobotsRow {
  if ('text' in download) return { good: { text: download.text, at: now } }
  const count = (row?.failure?.count ?? 0) + 1
  const waitMs = backoffMs(count - 1, { firstMs: FIRST_RETRY_MS, maxMs: LONGEST_RETRY_MS })
  const failure = { detail: download.failure, lasting: download.lasting ?? false, count, retryAt: now + waitMs }
  return { good: row?.good, failure }
}
