import { hostname } from 'node:os'
import { setTimeout } from 'node:timers/promises'
import { backoffMs } from '../../async/backoff.js'
import type { Config } from '../../config/config.js'
import type { Services } from '../../gate/services.js'
import type { Recorded } from '../../ledger/entry.js'
import { logFault } from '../../store/faults.js'
import { searchLedger } from '../../store/ledger/search.js'
import { type Key, Table } from '../../store/store.js'

const PAGE = 1000
const IDLE_MS = 250
const MAX_BACKOFF_MS = 10_000
const LEASE_MS = 30_000
const SAVE_EVERY_MS = 1000
const LAST_WORDS_MS = 2000

/** Resolves once the entries have been taken. */
export type ExportSink = (entries: Recorded[]) => Promise<void>

interface ExportCursor {
  cursor: string
  node: string
  until: number
}

const PLACES = new Table<ExportCursor>('feed')

/**
 * Follows the ledger into a sink: each entry at least once, in order. The ledger is the only buffer, so a slow sink
 * costs no memory and holds up no request. Of many nodes, the one that holds the lease feeds for all.
 */
export class LedgerExporter {
  /** Since when the sink has had entries that it has not taken. */
  behindSince: number | undefined
  private readonly key: Key<ExportCursor>
  private readonly node: string
  private readonly stopping = new AbortController()
  private running: Promise<void> | undefined
  private saved: ExportCursor | undefined
  private cursor: string | undefined

  constructor(
    readonly name: string,
    private readonly sinkIn: (config: Config) => ExportSink | undefined,
    private readonly services: Services,
  ) {
    this.key = PLACES.key(name)
    this.node = `${hostname()} ${services.config.value.state}`
  }

  /** A feed that has never run starts at what is the end of the ledger when this resolves. */
  async start(): Promise<void> {
    if (this.sinkIn(this.services.config.value) !== undefined) await this.hold(LEASE_MS)
    this.running = this.run()
  }

  /** Sends what is left, if the sink takes it soon, and leaves the rest to whoever comes next. */
  async close(): Promise<void> {
    await this.services.store.flush()
    this.stopping.abort()
    await Promise.race([this.running, setTimeout(LAST_WORDS_MS, undefined, { ref: false })])
    if (this.cursor !== undefined)
      await this.hold(0).catch((error) =>
        logFault(this.services.log, error, 'a stream of the ledger was not handed over'),
      )
  }

  private async run(): Promise<void> {
    const { signal } = this.stopping
    for (let failures = 0; ; ) {
      const last = signal.aborted
      try {
        while (await this.sendPage()) failures = 0
        failures = 0
      } catch (error) {
        if (failures++ === 0)
          this.services.log.error({ err: error, sink: this.name }, 'ledger entries wait to be streamed')
      }
      if (last) return
      const waitMs = backoffMs(failures, { firstMs: IDLE_MS, maxMs: MAX_BACKOFF_MS })
      // The wait rejects only when the feed is stopped.
      await setTimeout(waitMs, undefined, { signal }).catch(() => undefined)
    }
  }

  /** True if more are waiting. */
  private async sendPage(): Promise<boolean> {
    const sink = this.sinkIn(this.services.config.value)
    if (sink !== undefined && this.isDue()) await this.hold(LEASE_MS)
    if (sink === undefined || this.cursor === undefined) {
      this.behindSince = undefined
      return false
    }
    const page = await searchLedger(this.services.store.reader, { filter: {}, limit: PAGE, cursor: this.cursor })
    this.behindSince = page.entries[0] && Date.parse(page.entries[0].time)
    if (page.entries.length > 0) await sink(page.entries)
    this.cursor = page.cursor
    return page.more
  }

  private isDue(): boolean {
    if (this.saved === undefined) return true
    const age = this.services.store.now() - (this.saved.until - LEASE_MS)
    return age > (this.cursor === this.saved.cursor ? LEASE_MS / 3 : SAVE_EVERY_MS)
  }

  /** Takes or keeps the lease, and saves the cursor. The cursor is undefined afterwards if another node has it. */
  private async hold(leaseMs: number): Promise<void> {
    const { store } = this.services
    const { key, node } = this
    const end = await searchLedger(store.reader, { filter: {}, limit: 0, cursor: 'end' })
    const place = await store.transact(
      [key],
      (tx) => {
        const found = tx.get(key)
        if (found !== undefined && found.node !== node && found.until > tx.now) return undefined
        const own = found?.node === node ? this.cursor : undefined
        const held = { cursor: own ?? found?.cursor ?? end.cursor, node, until: tx.now + leaseMs }
        tx.put(key, held)
        return held
      },
      { lazy: true, allowOnLowDisk: true },
    )
    this.cursor = place?.cursor
    this.saved = place ?? { cursor: '', node: '', until: store.now() + LEASE_MS }
  }
}
