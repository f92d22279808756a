import { entriesHolding, lastDateOf, positionsOf } from '../../ledger/chain.js'
import { entryId, type Filter, matches, placeOf, type Recorded, SEARCHABLE } from '../../ledger/entry.js'
import { type Segment, segmentTest } from '../../ledger/segment.js'
import type { Direction, StoreReader } from '../reader.js'

export interface Search {
  filter: Filter
  limit: number
  direction?: Direction
  /** From an earlier page. Going forward, `end` starts after all that is there now. */
  cursor?: string
  /** The index cannot rule out values that are each common and never meet. Such a search stops after this long. */
  withinMs?: number
}

export interface LedgerPage {
  entries: Recorded[]
  /** Where to go on, now or later: a position in each chain, since chains commit independently. */
  cursor: string
  more: boolean
  /** The time that the search had come to, if `withinMs` stopped it. */
  reached?: string
}

/** Stands where a chain's next entry would, to say that the search of it ran out of time there. */
interface Pause extends Pick<Recorded, 'id' | 'time'> {
  event?: undefined
}

/** Entries of all chains, merged by time. */
export async function searchLedger(reader: StoreReader, search: Search): Promise<LedgerPage> {
  const { filter, limit, direction = 'forward', cursor = '', withinMs = Infinity } = search
  const deadline = performance.now() + withinMs
  const forward = direction === 'forward'
  const positions = positionsOf(cursor)
  const streams = await Promise.all(
    (await reader.heads()).map(async ({ chain, seq }) => {
      const position = cursor === 'end' ? seq : positions.get(chain)
      const [after, upTo] = forward ? [position ?? 0, seq] : [0, position ?? seq]
      const entries = searchChain(reader, chain, after, upTo, filter, direction, deadline)
      return { chain, end: forward ? Math.max(after, seq) : 0, entries, next: (await entries.next()).value }
    }),
  )

  const entries: Recorded[] = []
  let reached: string | undefined
  while (entries.length < limit) {
    let first: (typeof streams)[number] | undefined
    for (const stream of streams) {
      if (stream.next === undefined) continue
      if (first?.next === undefined || stream.next.time < first.next.time === forward) first = stream
    }
    if (first?.next?.event === undefined) {
      reached = first?.next?.time
      break
    }
    entries.push(first.next)
    first.next = (await first.entries.next()).value
  }
  const places = streams.map(({ chain, end, next }) =>
    entryId(chain, next === undefined ? end : placeOf(next.id).seq - (forward ? 1 : 0)),
  )
  return { entries, cursor: places.join(','), more: streams.some(({ next }) => next !== undefined), reached }
}

async function* searchChain(
  reader: StoreReader,
  chain: number,
  after: number,
  upTo: number,
  filter: Filter,
  direction: Direction,
  deadline: number,
): AsyncGenerator<Recorded | Pause, undefined> {
  if (after >= upTo) return
  const needles = SEARCHABLE.flatMap((field) => {
    if (filter[field] === undefined) return []
    const quoted = JSON.stringify(filter[field])
    return field === 'host' ? quoted.slice(1, -1) : quoted
  })
  const blockEnd = (await reader.head(chain, upTo))?.seq ?? upTo
  for await (const [low, high] of stretches(reader, chain, after, blockEnd, filter, direction)) {
    for await (const block of reader.blocks(chain, Math.max(low, after), Math.min(high, blockEnd), direction)) {
      const entries = (block.time >= (filter.since ?? 0) ? entriesHolding(block, needles) : []).filter((entry) => {
        const { seq } = placeOf(entry.id)
        return seq > after && seq <= upTo && matches(entry, filter)
      })
      if (entries.length > 0) yield* direction === 'forward' ? entries : entries.reverse()
      if (performance.now() < deadline) continue
      const next = direction === 'forward' ? block.seq + 1 : block.seq - block.count
      yield { id: entryId(chain, next), time: new Date(lastDateOf(block)).toISOString() }
    }
  }
}

/** The parts of a chain that the index cannot rule out: segments that may match, and the tail that is in none. */
async function* stretches(
  reader: StoreReader,
  chain: number,
  after: number,
  upTo: number,
  filter: Filter,
  direction: Direction,
): AsyncGenerator<[number, number]> {
  const indexed = (await reader.lastSegment(chain))?.last_seq ?? 0
  const mayHold = segmentTest(filter)
  if (direction === 'backward') yield [indexed, upTo]
  for await (const segments of reader.index(chain, after, indexed, direction)) {
    const early = (segment: Segment): boolean => segment.last_time < (filter.since ?? 0)
    const late = (segment: Segment): boolean => segment.first_time > (filter.until ?? Infinity)
    for (const segment of segments) {
      const candidate = segment.first_seq <= upTo && !early(segment) && !late(segment) && mayHold(segment.bloom)
      if (candidate) yield [segment.first_seq - 1, segment.last_seq]
    }
  }
  if (direction === 'forward') yield [indexed, upTo]
}
