// Reads the ledger through the admin API, either all of it in pages or as a window on the newest entries.
import { useEffect, useMemo } from 'preact/hooks'
import type { Recorded } from '#metegate/ledger/entry'
import type { LedgerPage } from '#metegate/store/ledger/search'
import { ApiRefusal, get, type Query, withQuery } from './api.js'
import { Observable, useObservable } from './observable.js'
import { recall, remember } from './page-memory.js'
import { poll } from './polling.js'

/** One request searches no longer than this, so every page answers promptly on a ledger of any length. */
const SEARCH_TIME_LIMIT = '150ms'
/** A search for older entries pauses after this many requests, about three seconds, until the user asks for more. */
const MAX_REQUESTS_PER_SEARCH = 20
/** A window holds at most this many entries, to keep the page responsive. The value is a round guess. */
const MAX_WINDOW_ENTRIES = 2000
/** `readAllPages` asks for this many entries at a time. The value is a round guess. */
const BULK_PAGE_SIZE = 2000

interface LedgerWindowState {
  /** The entries, newest first. This is undefined until the first answer. */
  entries?: Recorded[]
  /** Whether there may be older entries. */
  hasMore: boolean
  searching: boolean
  /** The time that the search has gone back to, if it ran out of time before it filled the page. */
  searchedBackTo?: string
  error?: string
}

export function readPage(query: Query): Promise<LedgerPage> {
  return get('/v1/ledger', { ...query, within: SEARCH_TIME_LIMIT })
}

/** Yields every entry that matches `filter`, a page at a time and oldest first. */
export async function* readAllPages(filter: Query): AsyncGenerator<Recorded[]> {
  let page: LedgerPage | undefined
  do {
    page = await readPage({ ...filter, cursor: page?.cursor, limit: BULK_PAGE_SIZE })
    yield page.entries
  } while (page.more)
}

/**
 * An unbroken run of the entries that match a filter, with a cursor at each end.
 *
 * The first `refresh` loads the newest page. Each later one adds the new entries at the top, or loads the newest page
 * again if they do not fit. The capacity is one page, until `loadOlder` raises it and adds a page at the bottom.
 * Between `close` and the next `open`, a search that is under way sends no further request.
 */
class LedgerWindow {
  readonly state = new Observable<LedgerWindowState>({ hasMore: false, searching: true })
  private closed = false
  /** Where newer entries start. This is undefined until the newest page has been loaded. */
  private newerCursor: string | undefined
  private olderCursor: string | undefined
  private capacity = 0
  private queue = Promise.resolve()

  constructor(
    private readonly filter: Query,
    private readonly pageSize: number,
  ) {}

  refresh(): Promise<void> {
    return this.enqueue(async () => {
      if (!(await this.addNewer())) await this.loadNewestPage()
    })
  }

  loadOlder(): Promise<void> {
    this.capacity = MAX_WINDOW_ENTRIES
    this.update({ searching: true })
    return this.enqueue(() => {
      // At the limit, the newest entries are dropped to make room for the page.
      const kept = (this.state.value.entries ?? []).slice(this.pageSize - MAX_WINDOW_ENTRIES)
      return this.appendOlderPage(kept, this.olderCursor)
    })
  }

  open(): void {
    this.closed = false
  }

  close(): void {
    this.closed = true
    this.update({ searching: false })
  }

  /** Adds all new entries, or none and returns false. Dropping old ones instead would leave a gap at `olderCursor`. */
  private async addNewer(): Promise<boolean> {
    if (this.newerCursor === undefined) return false
    const page = await readPage({ ...this.filter, cursor: this.newerCursor, limit: this.pageSize })
    const shown = this.state.value.entries ?? []
    const overflows = page.entries.length > 0 && shown.length + page.entries.length > this.capacity
    if (page.more || overflows) return false
    this.newerCursor = page.cursor
    this.update({ entries: [...page.entries.reverse(), ...shown] })
    return true
  }

  private async loadNewestPage(): Promise<void> {
    const end = (await readPage({ cursor: 'end' })).cursor
    this.capacity = this.pageSize
    this.newerCursor = undefined
    await this.appendOlderPage([], end)
    if (!this.closed) this.newerCursor = end
  }

  /** Shows `kept` followed by the page before `cursor`. One page can take several time-limited requests to fill. */
  private async appendOlderPage(kept: Recorded[], cursor: string | undefined): Promise<void> {
    let entries = kept
    for (let requests = 1; !this.closed; requests++) {
      const limit = kept.length + this.pageSize - entries.length
      const page = await readPage({ ...this.filter, direction: 'backward', cursor, limit })
      cursor = page.cursor
      this.olderCursor = cursor
      entries = [...entries, ...page.entries]
      const searching = page.reached !== undefined && requests < MAX_REQUESTS_PER_SEARCH
      this.update({ entries, hasMore: page.more, searchedBackTo: page.reached, searching })
      if (!searching) return
    }
  }

  /** Runs reads one at a time, because each starts from the cursors that the last one left. */
  private enqueue(read: () => Promise<void>): Promise<void> {
    this.queue = this.queue.then(read).catch((error) => {
      this.update({ searching: false, error: error instanceof ApiRefusal ? error.message : undefined })
    })
    return this.queue
  }

  private update(change: Partial<LedgerWindowState>): void {
    this.state.set({ ...this.state.value, error: undefined, ...change })
  }
}

/** Returns the newest entries that match `filter`. While `live` is true, it polls for new ones. */
export function useEntries(filter: Query, pageSize: number, live: boolean): LedgerWindowState & { loadOlder(): void } {
  const key = withQuery('entries', { ...filter, pageSize })
  const ledger = useMemo(() => recall<LedgerWindow>(key) ?? new LedgerWindow(filter, pageSize), [key])
  remember(key, ledger)
  const state = useObservable(ledger.state)
  const shouldPoll = live || state.entries === undefined || state.error !== undefined
  useEffect(() => {
    ledger.open()
    return () => ledger.close()
  }, [ledger])
  useEffect(() => (shouldPoll ? poll(() => ledger.refresh()) : undefined), [ledger, shouldPoll])
  return { ...state, loadOlder: () => ledger.loadOlder() }
}
