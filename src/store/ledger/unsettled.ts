import { parseEntryId, type Recorded } from '../../ledger/entry.js'
import { Indexer } from '../../ledger/segment.js'
import type { StoreReader } from '../reader.js'
import { entriesOf } from './blocks.js'

/** The draws of all nodes that have no settle yet. Only the end of each chain is read, however long it is. */
export async function* unsettledDraws(reader: StoreReader): AsyncGenerator<Recorded> {
  for (const chain of await reader.chains()) {
    const last = await reader.lastSegment(chain)
    const indexer = new Indexer(last)
    for await (const block of reader.blocks(chain, last?.last_seq ?? 0)) {
      for (const entry of entriesOf(block)) indexer.add(entry, parseEntryId(entry.id).seq)
    }
    yield* await reader.entriesAt(chain, indexer.unsettled())
  }
}
