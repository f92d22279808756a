// Each node writes its own chain of blocks. A block holds the entries of one commit, and a MAC that links it to the
// last.
import { createHmac } from 'node:crypto'
import type { Balances } from './balances.js'
import { compact, expand } from './compact.js'
import { type Entry, parseEntryId, type Recorded } from './entry.js'
import { isPack, pack, unpack } from './pack.js'

/** The end of a chain: how many entries it has, and the MAC that vouches for all of them. */
export interface Head {
  chain: number
  /** The number of the last entry. The first entry of a chain is 1. */
  seq: number
  mac: string
}

/**
 * The entries of one commit, or a pack of such blocks, as stored. A block is also the head of its chain up to its last
 * entry.
 */
export interface Block extends Head {
  count: number
  /**
   * The store's time when the block was sealed. It never runs backwards, and no entry of the block has a later date.
   */
  time: number
  /** The entries, as `compact` or `pack` wrote them. */
  body: string
}

/** Reads a cursor into an entry's number for each chain. A cursor is a list of entry ids, with commas between. */
export function positionsOf(cursor: string): Map<number, number> {
  const places = (cursor.match(/\d+\.\d+/g) ?? []).map(parseEntryId)
  return new Map(places.map(({ chain, seq }) => [chain, seq]))
}

export function emptyHead(chain: number): Head {
  return { chain, seq: 0, mac: '' }
}

/** A block's MAC covers its position and the MAC before it, so no block can be changed, moved or left out unseen. */
export function macOf(key: Buffer, previous: string, block: Omit<Block, 'mac'>): string {
  return createHmac('sha256', key)
    .update(`${previous} ${block.chain} ${block.seq} ${block.count} ${block.time}\n`)
    .update(block.body)
    .digest('base64url')
}

/** Makes the block that follows `head`. */
export function seal(key: Buffer, head: Head, entries: Entry[], time: number): Block {
  const count = entries.length
  const block = { chain: head.chain, seq: head.seq + count, count, time, body: compact(entries), mac: '' }
  block.mac = macOf(key, head.mac, block)
  return block
}

/** The blocks of single commits that a stored block stands for. Their MACs take a key, and `authenticate` adds them. */
function commitsOf(block: Block): Omit<Block, 'mac'>[] {
  if (!isPack(block.body)) return [block]
  const { chain } = block
  let seq = block.seq - block.count
  try {
    const commits = unpack(block.body).map(({ count, time, body }) => {
      seq += count
      return { chain, seq, count, time, body }
    })
    if (seq === block.seq && commits.at(-1)?.time === block.time) return commits
  } catch (cause) {
    throw changed(block, cause)
  }
  throw changed(block)
}

/** Gives the blocks of the commits in `block`, with their MACs. Throws `LedgerCorrupt` unless it follows `head`. */
export function authenticate(key: Buffer, head: Head, block: Block): Block[] {
  if (block.seq - block.count !== head.seq) {
    throw new LedgerCorrupt(`entries are missing or out of order after ${head.chain}.${head.seq}`)
  }
  let { mac } = head
  const commits = commitsOf(block).map((commit) => {
    mac = macOf(key, mac, commit)
    return { ...commit, mac }
  })
  if (block.chain !== head.chain || mac !== block.mac) throw changed(block)
  return commits
}

/** What is left of a block without its commits up to entry `seq`. Only a pack has more than one commit. */
export async function remainderOf(block: Block, seq: number): Promise<Block> {
  if (block.seq - block.count >= seq) return block
  const later = commitsOf(block).filter((commit) => commit.seq > seq)
  return { ...block, count: block.seq - seq, body: await pack(later) }
}

/** The error for a block that was changed. */
export function changed({ chain, seq, count }: Block, cause?: unknown): LedgerCorrupt {
  return new LedgerCorrupt(`entries ${chain}.${seq - count + 1} to ${chain}.${seq} are not as they were written`, {
    cause,
  })
}

export function entriesOf(block: Block): Recorded[] {
  return entriesHolding(block, [])
}

/** Gives the entries of the commits whose text holds all of `needles`. Looking for text is far quicker than parsing. */
export function entriesHolding(block: Block, needles: readonly string[]): Recorded[] {
  const entries: Recorded[] = []
  for (const { chain, seq, count, body } of commitsOf(block)) {
    if (!needles.every((needle) => body.includes(needle))) continue
    const expanded = expand(body, chain, seq - count + 1)
    if (count === block.count) return expanded
    for (const entry of expanded) entries.push(entry)
  }
  return entries
}

/** The date of a block's last entry, in epoch milliseconds. */
export function lastDateOf(block: Block): number {
  return Date.parse(entriesOf(block).at(-1)?.time ?? '')
}

/** What a signature is for, so that one kind of document cannot pass for another. */
export type Purpose = 'checkpoint' | 'archive'

/** Adds a MAC to a document that is kept outside the chains. */
export function sign<T extends object>(key: Buffer, purpose: Purpose, content: T): T & { mac: string } {
  const mac = createHmac('sha256', key).update(`${purpose}\n`).update(JSON.stringify(content)).digest('base64url')
  return { ...content, mac }
}

/** Gives the content of a document that `sign` made with this key, and undefined for anything else. */
export function unsign<T extends object>(key: Buffer, purpose: Purpose, document: unknown): T | undefined {
  const { mac, ...content } = Object(document)
  return sign(key, purpose, content).mac === mac ? content : undefined
}

/** The ledger is not as it was written. The message says where. */
export class LedgerCorrupt extends Error {}

/** Walks one chain from `head`, checking each block and adding its entries to the balances. */
export class Replay {
  constructor(
    private readonly key: Buffer,
    private readonly balances: Balances,
    public head: Head,
  ) {}

  /** Checks the next block, and passes on each entry. Throws `LedgerCorrupt` if the block cannot be the next. */
  follow(block: Block, visit?: (entry: Recorded, seq: number) => void): Block[] {
    const commits = authenticate(this.key, this.head, block)
    let { chain, seq } = this.head
    for (const commit of commits) {
      for (const entry of expand(commit.body, chain, seq + 1)) {
        const problem = this.balances.apply(entry)
        if (problem !== undefined) throw new LedgerCorrupt(problem)
        seq++
        visit?.(entry, seq)
      }
    }
    this.head = { chain, seq: block.seq, mac: block.mac }
    return commits
  }
}
