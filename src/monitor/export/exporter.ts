import { hostname } from 'node:os'
import { setTimeout } from 'node:timers/promises'
import { backoffMs } from '../../async/backoff.js'
import type { Config } from '../../config/config.js'
import type { Services } from '../../gate/services.js'
import { dateOf } from '../../grants/dates.js'
import type { Recorded } from '../../ledger/entry.js'
import { logFault } from '../../store/faults.js'
import { searchLedger } from '../../store/ledger/search.js'
import type { Tx } from '../../store/store.js'
import { type Key, Table } from '../../store/table.js'

// These values are round guesses.
/** The entries that are sent to a sink at once. */
const ENTRIES_PER_PAGE = 1000
/** The wait between two looks at the ledger. It doubles with each failure, up to `MAX_BACKOFF_MS`. */
const POLL_MS = 250
const MAX_BACKOFF_MS = 10_000
/** How long after a node dies another takes its export over. */
const LEASE_MS = 30_000
/** How often a cursor that moves is saved. The entries since then are sent again after a crash. */
const SAVE_EVERY_MS = 1000
/** How long a gateway that stops waits for the sink to take the last entries. */
const CLOSE_TIMEOUT_MS = 2000

/** Resolves once the entries have been taken. */
export type ExportSink = (entries: Recorded[]) => Promise<void>

/** How far an export has come, which node runs it, and until when that node has the lease. */
interface ExportCursor {
  cursor: string
  node: string
  until: number
}

/** The cursors by the name of their sink. `feed` is the stored name of this table. */
const CURSORS = new Table<ExportCursor>('feed')

/**
 * Exports the ledger to a sink: each entry at least once, in order. The ledger is the only buffer, so a slow sink costs
 * no memory and holds up no request. Of many nodes, the one that holds the lease exports for all.
 */
export class LedgerExporter {
  /** The date of the oldest entry that the sink has not taken, if there is one. */
  private behindSince: number | undefined
  private readonly key: Key<ExportCursor>
  private readonly node: string
  private readonly stopping = new AbortController()
  private running: Promise<void> | undefined
  private saved: ExportCursor | undefined
  /** Where the next page starts. It is undefined unless this node holds the lease. */
  private cursor: string | undefined

  constructor(
    readonly name: string,
    private readonly sinkIn: (config: Config) => ExportSink | undefined,
    private readonly services: Services,
  ) {
    this.key = CURSORS.key(name)
    this.node = `${hostname()} ${services.config.value.state}`
  }

  /** The age of the oldest entry that the sink has not taken. */
  get lagMs(): number {
    const { store } = this.services
    return this.behindSince === undefined ? 0 : Math.max(0, dateOf(store.now(), store.corrections) - this.behindSince)
  }

  /** An export that has never run starts at what is the end of the ledger when this resolves. */
  async start(): Promise<void> {
    if (this.sinkIn(this.services.config.value) !== undefined) await this.renewLease(LEASE_MS)
    this.running = this.run()
  }

  /** Sends what is left, if the sink takes it soon, and leaves the rest to whoever comes next. */
  async close(): Promise<void> {
    await this.services.store.flush()
    this.stopping.abort()
    await Promise.race([this.running, setTimeout(CLOSE_TIMEOUT_MS, undefined, { ref: false })])
    if (this.cursor === undefined) return
    const { log } = this.services
    await this.renewLease(0).catch((error) => logFault(log, error, 'a stream of the ledger was not handed over'))
  }

  private async run(): Promise<void> {
    const { signal } = this.stopping
    for (let failures = 0; ; ) {
      const isLastPass = signal.aborted
      try {
        while (await this.sendPage()) failures = 0
        failures = 0
      } catch (error) {
        if (failures++ === 0)
          this.services.log.error({ err: error, sink: this.name }, 'ledger entries wait to be streamed')
      }
      if (isLastPass) return
      const waitMs = backoffMs(failures, { firstMs: POLL_MS, maxMs: MAX_BACKOFF_MS })
      // The wait rejects only when the exporter is closed.
      await setTimeout(waitMs, undefined, { signal }).catch(() => undefined)
    }
  }

  /** Sends one page to the sink, if this node holds the lease. Returns whether more entries are waiting. */
  private async sendPage(): Promise<boolean> {
    const sink = this.sinkIn(this.services.config.value)
    if (sink !== undefined && this.isRenewalDue()) await this.renewLease(LEASE_MS)
    if (sink === undefined || this.cursor === undefined) {
      this.behindSince = undefined
      return false
    }
    const page = await searchLedger(this.services.store.reader, {
      filter: {},
      limit: ENTRIES_PER_PAGE,
      cursor: this.cursor,
    })
    this.behindSince = page.entries[0] && Date.parse(page.entries[0].time)
    if (page.entries.length > 0) await sink(page.entries)
    this.cursor = page.cursor
    return page.more
  }

  private isRenewalDue(): boolean {
    if (this.saved === undefined) return true
    const age = this.services.store.now() - (this.saved.until - LEASE_MS)
    return age > (this.cursor === this.saved.cursor ? LEASE_MS / 3 : SAVE_EVERY_MS)
  }

  /** Takes or keeps the lease, and saves the cursor. The cursor is undefined afterwards if another node has it. */
  private async renewLease(leaseMs: number): Promise<void> {
    const { store } = this.services
    const { key, node } = this
    const end = await searchLedger(store.reader, { filter: {}, limit: 0, cursor: 'end' })
    const takeLease = (tx: Tx): ExportCursor | undefined => {
      const found = tx.get(key)
      if (found !== undefined && found.node !== node && found.until > tx.now) return undefined
      const own = found?.node === node ? this.cursor : undefined
      const held = { cursor: own ?? found?.cursor ?? end.cursor, node, until: tx.now + leaseMs }
      tx.put(key, held)
      return held
    }
    const held = await store.transact([key], takeLease, { lazy: true, allowOnLowDisk: true })
    this.cursor = held?.cursor
    // A node without the lease notes when it asked, so that it does not ask again at once.
    this.saved = held ?? { cursor: '', node: '', until: store.now() + LEASE_MS }
  }
}
