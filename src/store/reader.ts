import { LRUCache } from 'lru-cache'
import { type Block, type Head, LedgerCorrupt } from '../ledger/chain.js'
import type { Recorded } from '../ledger/entry.js'
import type { Segment } from '../ledger/segment.js'
import { entriesOf } from './ledger/blocks.js'
import type { Key, Table } from './table.js'

/** Read-only SQL that both dialects take, with `?` for parameters. Integers come back as numbers. */
export interface Sql {
  /** Runs a query. It yields to the event loop, so that a long series of reads does not stall requests. */
  all<Row>(sql: string, parameters: (string | number)[]): Promise<Row[]>
  /** Runs `read` against one unchanging state of the store. */
  snapshot<R>(read: (sql: Sql) => Promise<R>): Promise<R>
}

/** A statement that writes. One that is marked as a guard must change a row, or its transaction is rolled back. */
export type SqlStatement = [sql: string, parameters: (string | number)[], guard?: 'guard']

/** Changes the ledger's tables outside the steps of a store. */
export interface Amender {
  /** Runs the statements as one synced transaction. Returns false, with nothing changed, if a guard fails. */
  amend(statements: SqlStatement[]): Promise<boolean>
}

/** The database as a command opens it, beside whatever gateways are running. */
export interface Database extends Sql, Amender {
  close(): void | Promise<void>
}

/** Gives the value in a row's stored text, once that has passed its table's check. */
interface RowChecker {
  read(key: string, stored: string | undefined): unknown
}

/** A row with its text as it is stored. */
interface StoredRow {
  key: string
  value: string
}

export type Direction = 'forward' | 'backward'

const END = Number.MAX_SAFE_INTEGER
/** A page of the ledger is processed without yielding, so it is measured in entries and not in blocks. */
const ENTRIES_PER_PAGE = 2048
/** The index is read and cached in bundles of segments, each of which covers this many entries. A round guess. */
const BUNDLE_ENTRIES = 2 ** 18
/** The memory for cached bundles. A round guess. */
const MAX_INDEX_BYTES = 48 * 2 ** 20
/** The rows or segments that one query reads. A round guess, small enough not to stall requests. */
const ROWS_PER_PAGE = 256

/** Reads what is committed, a page at a time. */
export class StoreReader {
  private readonly bundles = new LRUCache<string, Segment[]>({
    maxSize: MAX_INDEX_BYTES,
    sizeCalculation: (segments) => segments.reduce((sum, { bloom, open }) => sum + bloom.length + open.length + 300, 1),
  })

  constructor(
    private readonly sql: Sql,
    private readonly keychain: RowChecker,
  ) {}

  snapshot<R>(read: (reader: StoreReader) => Promise<R>, keychain = this.keychain): Promise<R> {
    return this.sql.snapshot((sql) => read(new StoreReader(sql, keychain)))
  }

  async row<V>(key: Key<V>): Promise<V | undefined> {
    return this.parse(key, await this.stored(key))
  }

  /** A row's text as it is stored, unchecked. */
  async stored(key: string): Promise<string | undefined> {
    return (await this.sql.all<StoredRow>('SELECT key, value FROM state WHERE key = ?', [key]))[0]?.value
  }

  /**
   * The rows of a table in the order of their ids, starting after `from`. A row that fails `mayMatch` is not parsed.
   */
  async *rows<V>(
    table: Table<V>,
    direction: Direction = 'forward',
    from?: string,
    mayMatch?: (json: string) => boolean,
  ): AsyncGenerator<[string, V]> {
    for await (const page of this.storedPages(table.prefix, direction, from && table.key(from))) {
      // A page is checked at once, since a rotation may retire its key while the caller works through it.
      yield* page.flatMap(({ key, value }): [string, V][] => {
        const parsed = (mayMatch?.(value) ?? true) ? this.parse<V>(key, value) : undefined
        return parsed === undefined ? [] : [[key.slice(table.prefix.length), parsed]]
      })
    }
  }

  /** The rows of the table with this prefix as they are stored, unchecked, starting after the key `from`. */
  async *storedPages(prefix: string, direction: Direction = 'forward', from?: string): AsyncGenerator<StoredRow[]> {
    // '0' is the character after the '/' that ends a prefix.
    const tableEnd = `${prefix.slice(0, -1)}0`
    const query = `SELECT key, value FROM state WHERE key > ? AND key < ? ORDER BY key ${order(direction)} LIMIT ?`
    for (let lastKey = from; ; ) {
      const bounds = direction === 'forward' ? [lastKey ?? prefix, tableEnd] : [prefix, lastKey ?? tableEnd]
      const page: StoredRow[] = await this.sql.all(query, [...bounds, ROWS_PER_PAGE])
      yield page
      if (page.length < ROWS_PER_PAGE) return
      lastKey = page.at(-1)?.key
    }
  }

  /** The chains whose leases last beyond a time. */
  async chainsLeasedAt(time: number): Promise<number[]> {
    const rows = await this.sql.all<{ chain: number }>('SELECT chain FROM chains WHERE lease_until > ?', [time])
    return rows.map(({ chain }) => chain)
  }

  async chains(): Promise<number[]> {
    const rows = await this.sql.all<{ chain: number }>('SELECT chain FROM chains ORDER BY chain', [])
    return rows.map(({ chain }) => chain)
  }

  /** The end of a chain, or of the block that holds entry `seq`. */
  async head(chain: number, seq?: number): Promise<(Head & { time: number }) | undefined> {
    const sortOrder = order(seq === undefined ? 'backward' : 'forward')
    const query = `SELECT chain, seq, mac, time FROM ledger WHERE chain = ? AND seq >= ? ORDER BY seq ${sortOrder} LIMIT 1`
    return (await this.sql.all<Head & { time: number }>(query, [chain, seq ?? 0]))[0]
  }

  async heads(): Promise<Head[]> {
    const ends = await Promise.all((await this.chains()).map((chain) => this.head(chain)))
    return ends.flatMap((end) => (end === undefined ? [] : [{ chain: end.chain, seq: end.seq, mac: end.mac }]))
  }

  /**
   * The blocks that hold the entries after `after`, up to `upTo`. Blocks may be packed between two pages, so outside a
   * snapshot a block may repeat entries of the one before.
   */
  async *blocks(chain: number, after: number, upTo = END, direction: Direction = 'forward'): AsyncGenerator<Block> {
    const forward = direction === 'forward'
    const within = `FROM ledger WHERE chain = ? AND seq > ? AND seq <= `
    // A page reaches to the end of the block that holds its last entry.
    const pageQuery = `SELECT * ${within} coalesce((SELECT min(seq) FROM ledger WHERE chain = ? AND seq >= ?), ?)
      ORDER BY seq ${order(direction)}`
    for (let [low, high] = [after, upTo]; low < high; ) {
      const from = forward ? low : Math.max(low, high - ENTRIES_PER_PAGE)
      const to = Math.min(high, from + ENTRIES_PER_PAGE)
      const rows = await this.sql.all<Block>(pageQuery, [chain, from, chain, to, to])
      const page = rows.filter(({ seq, count }) => seq <= high || seq - count < high)
      // A chain whose entries have all been archived keeps one row without any.
      yield* page.filter(({ count }) => count > 0)
      const last = page.at(-1)
      if (forward) {
        if (last === undefined) return
        low = last.seq
      } else if (last !== undefined) {
        high = Math.min(from, last.seq - last.count)
      } else {
        // An empty page is the start of the chain, or a gap.
        const [next] = await this.sql.all<Head>(`SELECT seq ${within} ? ORDER BY seq DESC LIMIT 1`, [chain, low, from])
        high = next?.seq ?? low
      }
    }
  }

  /** The segments that end after entry `after` and no later than `upTo`. */
  async *segments(chain: number, after: number, upTo = END): AsyncGenerator<Segment> {
    const query = 'SELECT * FROM segments WHERE chain = ? AND last_seq > ? AND last_seq <= ? ORDER BY last_seq LIMIT ?'
    for (let lastSeq: number | undefined = after; lastSeq !== undefined; ) {
      const page: Segment[] = await this.sql.all(query, [chain, lastSeq, upTo, ROWS_PER_PAGE])
      yield* page
      lastSeq = page[ROWS_PER_PAGE - 1]?.last_seq
    }
  }

  /**
   * The segments up to `indexed`, the end of the last one, in bundles. Every search walks them, so full bundles are
   * cached.
   */
  async *index(chain: number, after: number, indexed: number, direction: Direction): AsyncGenerator<Segment[]> {
    const [first, last] = [Math.floor(after / BUNDLE_ENTRIES), Math.floor(indexed / BUNDLE_ENTRIES)]
    for (let step = 0; step <= last - first; step++) {
      const bundle = direction === 'forward' ? first + step : last - step
      const [low, high] = [bundle * BUNDLE_ENTRIES, (bundle + 1) * BUNDLE_ENTRIES]
      let segments = this.bundles.get(`${chain} ${bundle}`)
      if (segments === undefined) {
        segments = []
        const from = bundle < last ? low : Math.max(low, after)
        for await (const segment of this.segments(chain, from, Math.min(high, indexed))) segments.push(segment)
        if (bundle < last) this.bundles.set(`${chain} ${bundle}`, segments)
      }
      const inRange = segments.filter(({ last_seq }) => last_seq > after)
      yield direction === 'forward' ? inRange : inRange.reverse()
    }
  }

  async lastSegment(chain: number): Promise<Segment | undefined> {
    const query = 'SELECT * FROM segments WHERE chain = ? ORDER BY last_seq DESC LIMIT 1'
    return (await this.sql.all<Segment>(query, [chain]))[0]
  }

  /** The block that holds entry `seq`, or else the first after it. */
  async blockAt(chain: number, seq: number): Promise<Block | undefined> {
    const query = 'SELECT * FROM ledger WHERE chain = ? AND seq >= ? ORDER BY seq LIMIT 1'
    return (await this.sql.all<Block>(query, [chain, seq]))[0]
  }

  /** The entries with these numbers that exist. */
  async entriesAt(chain: number, seqs: number[]): Promise<Recorded[]> {
    const found: Recorded[] = []
    let block: { last: number; entries: Recorded[] } = { last: 0, entries: [] }
    for (const seq of seqs.toSorted((a, b) => a - b)) {
      if (seq > block.last) {
        const next = await this.blockAt(chain, seq)
        if (next === undefined) break
        block = { last: next.seq, entries: entriesOf(next) }
      }
      const entry = block.entries[block.entries.length - 1 - (block.last - seq)]
      if (entry !== undefined) found.push(entry)
    }
    return found
  }

  private parse<V>(key: string, stored: string | undefined): V | undefined {
    try {
      // A key's type is the type of what was put under it.
      return this.keychain.read(key, stored) as V | undefined
    } catch {
      throw new LedgerCorrupt(`the row ${key} is not JSON`)
    }
  }
}

function order(direction: Direction): string {
  return direction === 'forward' ? 'ASC' : 'DESC'
}
