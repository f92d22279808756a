// Each node writes its own chain of blocks. A block holds the entries of one commit, and a MAC that links it to the
// last.
import { createHmac } from 'node:crypto'
import type { Balances } from './balances.js'
import { type Entry, entryId, parseEntryId, type Recorded } from './entry.js'

/** How an entry starts in a block's JSON, since the store writes its time first. */
const ENTRY_START = '{"time":"'

/** The end of a chain: how many entries it has, and the MAC that vouches for all of them. */
export interface Head {
  chain: number
  /** The number of the last entry. The first entry of a chain is 1. */
  seq: number
  mac: string
}

/** The entries of one commit, as stored. A block is also the head of its chain up to its last entry. */
export interface Block extends Head {
  count: number
  /**
   * The store's time when the block was sealed. It never runs backwards, and no entry of the block has a later date.
   */
  time: number
  /** The entries, as a JSON array. */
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
  const block = { chain: head.chain, seq: head.seq + count, count, time, body: JSON.stringify(entries), mac: '' }
  block.mac = macOf(key, head.mac, block)
  return block
}

export function entriesOf(block: Block): Recorded[] {
  const entries: Omit<Recorded, 'id'>[] = JSON.parse(block.body)
  const first = block.seq - block.count + 1
  return entries.map((entry, index) => ({ id: entryId(block.chain, first + index), ...entry }))
}

/** The date of a block's last entry, in epoch milliseconds. */
export function lastDateOf(block: Block): number {
  return Date.parse(entriesOf(block).at(-1)?.time ?? '')
}

/**
 * Gives the entries whose JSON holds all of `needles`, and maybe more. Looking for text is far quicker than parsing it.
 */
export function entriesHolding(block: Block, needles: string[]): Recorded[] {
  const holds = (text: string): boolean => needles.every((needle) => text.includes(needle))
  if (!holds(block.body)) return []
  // The text can be split only if every entry starts with its time, which some notes of store format 1 do not.
  if (needles.length === 0 || block.body.includes(',"time":"')) return entriesOf(block)
  // If a call's arguments look like the start of an entry, there are too many pieces.
  const pieces = block.body.slice(`[${ENTRY_START}`.length, -1).split(`,${ENTRY_START}`)
  if (pieces.length !== block.count) return entriesOf(block)
  const first = block.seq - block.count + 1
  return pieces.flatMap((piece, index) =>
    holds(piece) ? { id: entryId(block.chain, first + index), ...JSON.parse(ENTRY_START + piece) } : [],
  )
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

  /** Checks the next block, and gives its entries. Throws `LedgerCorrupt` if the block cannot be the next. */
  follow(block: Block): Recorded[] {
    const { chain, seq, mac } = this.head
    const first = block.seq - block.count + 1
    if (first !== seq + 1) throw new LedgerCorrupt(`entries are missing or out of order after ${chain}.${seq}`)
    if (block.chain !== chain || macOf(this.key, mac, block) !== block.mac) {
      throw new LedgerCorrupt(`entries ${chain}.${first} to ${chain}.${block.seq} are not as they were written`)
    }
    const entries = entriesOf(block)
    for (const entry of entries) {
      const problem = this.balances.apply(entry)
      if (problem !== undefined) throw new LedgerCorrupt(problem)
    }
    this.head = { chain, seq: block.seq, mac: block.mac }
    return entries
  }
}
