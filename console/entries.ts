// Reading the ledger.
import { useEffect, useMemo } from 'preact/hooks'
import type { Recorded } from '#metegate/ledger/entry'
import type { LedgerPage } from '#metegate/store/ledger/search'
import { get, type Query, Refused, withQuery } from './api.js'
import { Cell, useCell } from './cell.js'
import { repeat } from './live.js'

/** One request searches no longer than this, so every page answers promptly on a ledger of any length. */
const WITHIN = '150ms'
const REQUESTS_UNASKED = 20
const MAX_SHOWN = 2000
const PAGE = 2000

export interface Found {
  /** The newest first. Undefined until the first answer. */
  entries?: Recorded[]
  /** Whether there may be older ones. */
  more: boolean
  searching: boolean
  /** How far back the search has come without filling the page. */
  reached?: string
  error?: string
}

export function pageOf(query: Query): Promise<LedgerPage> {
  return get('/v1/ledger', { ...query, within: WITHIN })
}

/** All that matches, a page at a time, the oldest first. */
export async function* pagesOf(filter: Query): AsyncGenerator<Recorded[]> {
  for (let page: Partial<LedgerPage> = { more: true }; page.more; ) {
    page = await pageOf({ ...filter, cursor: page.cursor, limit: PAGE })
    yield page.entries ?? []
  }
}

/** The newest entries that match a filter, reaching back on request and forward as they come. */
class Excerpt {
  readonly found = new Cell<Found>({ more: false, searching: true })
  closed = false
  private newer: string | undefined
  private older: string | undefined
  private extended = false
  private turn = Promise.resolve()

  constructor(
    private readonly filter: Query,
    private readonly size: number,
  ) {}

  async refresh(): Promise<void> {
    await this.attempt(async () => {
      const fresh =
        this.newer === undefined ? undefined : await pageOf({ ...this.filter, cursor: this.newer, limit: this.size })
      const shown = this.found.value.entries ?? []
      // Nothing may be missing between what is shown and where the older ones go on, so a full excerpt starts afresh.
      const room = this.extended ? MAX_SHOWN : this.size
      if (
        fresh !== undefined &&
        !fresh.more &&
        (fresh.entries.length === 0 || shown.length + fresh.entries.length <= room)
      ) {
        this.newer = fresh.cursor
        this.update({ entries: [...fresh.entries.reverse(), ...shown] })
        return
      }
      const end = (await pageOf({ cursor: 'end' })).cursor
      this.extended = false
      this.newer = undefined
      await this.reachBack([], end)
      this.newer = end
    })
  }

  extend(): Promise<void> {
    this.extended = true
    this.update({ searching: true })
    return this.attempt(() =>
      this.reachBack((this.found.value.entries ?? []).slice(-MAX_SHOWN + this.size), this.older),
    )
  }

  private async reachBack(shown: Recorded[], from: string | undefined): Promise<void> {
    let entries = shown
    for (let requests = 1; !this.closed; requests++) {
      const limit = shown.length + this.size - entries.length
      const page = await pageOf({
        ...this.filter,
        direction: 'backward',
        cursor: requests === 1 ? from : this.older,
        limit,
      })
      this.older = page.cursor
      entries = [...entries, ...page.entries]
      const searching = page.reached !== undefined && requests < REQUESTS_UNASKED
      this.update({ entries, more: page.more, reached: page.reached, searching })
      if (!searching) return
    }
  }

  /** One at a time, since each goes on from where the last left the cursors. */
  private attempt(work: () => Promise<void>): Promise<void> {
    this.turn = this.turn
      .then(work)
      .catch((error) => this.update({ searching: false, error: error instanceof Refused ? error.message : undefined }))
    return this.turn
  }

  private update(change: Partial<Found>): void {
    this.found.set({ ...this.found.value, error: undefined, ...change })
  }
}

export function useEntries(filter: Query, size: number, live: boolean): Found & { extend(): void } {
  const excerpt = useMemo(() => new Excerpt(filter, size), [withQuery('', filter), size])
  const found = useCell(excerpt.found)
  const follows = live || found.entries === undefined
  useEffect(() => (follows ? repeat(() => excerpt.refresh()) : undefined), [excerpt, follows])
  useEffect(
    () => () => {
      excerpt.closed = true
    },
    [excerpt],
  )
  return { ...found, extend: () => excerpt.extend() }
}
