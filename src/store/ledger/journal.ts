import { type Block, emptyHead, type Head, macOf, seal } from '../../ledger/chain.js'
import { type Entry, entryId, parseEntryId, type Recorded } from '../../ledger/entry.js'
import { Indexer, type Segment } from '../../ledger/segment.js'
import type { Keychain } from '../keys/keychain.js'
import type { StoreReader } from '../reader.js'
import { entriesOf } from './blocks.js'

/** What a commit adds to a chain. */
export interface Sealed {
  block: Block | undefined
  segments: Segment[]
  /** The blocks of the segment that `block` fills, if it fills one. They can be packed once it is committed. */
  filled?: Block[]
}

/** The writing end of one chain. It runs ahead of the database, so after a failed commit it is opened afresh. */
export class Journal {
  private nextSeq: number
  /** The last date and its text are kept, since the entries of one commit mostly share them. */
  private lastDate = 0
  private lastIsoDate = ''

  private constructor(
    readonly keychain: Keychain,
    /** The key that signed the blocks of `tail`. */
    private key: Buffer,
    private readonly indexer: Indexer,
    /** The end of the chain as of the last `seal`. */
    public head: Head,
    /** The store's time at the last commit. */
    public time: number,
    /** The segments of the index that are full and not stored yet. */
    private segments: Segment[],
    /** The blocks since the last segment, or since the key changed, as a pack is checked with one key. */
    private tail: Block[],
  ) {
    this.nextSeq = head.seq + 1
  }

  /** Reads only what follows the last segment, so it is as quick on a long chain as on a short one. */
  static async open(reader: StoreReader, chain: number, keychain: Keychain): Promise<Journal> {
    const key = keychain.current.ledger
    const last = await reader.lastSegment(chain)
    const indexer = new Indexer(last)
    const unstored: Segment[] = []
    let tail: Block[] = []
    let previous = last === undefined ? '' : ((await reader.head(chain, last.last_seq))?.mac ?? '')
    for await (const block of reader.blocks(chain, last?.last_seq ?? 0)) {
      for (const entry of entriesOf(block)) indexer.add(entry, parseEntryId(entry.id).seq)
      const segment = indexer.endBlock(block)
      if (segment !== undefined) unstored.push(segment)
      if (segment === undefined && macOf(key, previous, block) === block.mac) tail.push(block)
      else tail = []
      previous = block.mac
    }
    const end = await reader.head(chain)
    return new Journal(keychain, key, indexer, end ?? emptyHead(chain), end?.time ?? 0, unstored, tail)
  }

  /** Whether every draw has its settle. */
  get settled(): boolean {
    return this.indexer.unsettled().length === 0
  }

  get oldestUnsettled(): number | undefined {
    return this.indexer.unsettled()[0]
  }

  append(entry: Entry, date: number): string {
    if (date !== this.lastDate) {
      this.lastDate = date
      this.lastIsoDate = new Date(date).toISOString()
    }
    entry.time = this.lastIsoDate
    this.indexer.add(entry, this.nextSeq)
    return entryId(this.head.chain, this.nextSeq++)
  }

  isUnsettled(draw: string): boolean {
    const { chain, seq } = parseEntryId(draw)
    return chain === this.head.chain && this.indexer.isUnsettled(seq)
  }

  /** The committed draws that have no settle. */
  async unsettledDraws(reader: StoreReader): Promise<Recorded[]> {
    return reader.entriesAt(this.head.chain, this.indexer.unsettled())
  }

  /** Signs `entries`, which are those appended since the last call, as one block. */
  seal(entries: Entry[], now: number): Sealed {
    const { segments } = this
    this.segments = []
    if (entries.length === 0) return { block: undefined, segments }
    if (!this.key.equals(this.keychain.current.ledger)) {
      this.key = this.keychain.current.ledger
      this.tail = []
    }
    const block = seal(this.key, this.head, entries, now)
    this.head = { chain: block.chain, seq: block.seq, mac: block.mac }
    this.time = now
    const segment = this.indexer.endBlock(block)
    this.tail.push(block)
    if (segment === undefined) return { block, segments }
    return { block, segments: [...segments, segment], filled: this.tail.splice(0) }
  }
}
