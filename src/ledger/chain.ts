// Each node writes its own chain of blocks. A block holds the entries of one commit, and a MAC that links it to the
// last.
import { createHmac } from 'node:crypto'
import { compact } from './compact.js'
import { type Entry, parseEntryId } from './entry.js'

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

/** The keys that may have signed a part of the ledger. There are several once the secret has been rotated. */
export interface LedgerKeys {
  /** The keys that are good for the entries up to each of these, the oldest first. */
  vouchingFor(heads: readonly Pick<Head, 'chain' | 'seq'>[]): Buffer[]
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

/** What a signature is for, so that one kind of document cannot pass for another. */
export type Purpose = 'checkpoint' | 'archive'

/** Adds a MAC to a document that is kept outside the chains. */
export function sign<T extends object>(key: Buffer, purpose: Purpose, content: T): T & { mac: string } {
  const mac = createHmac('sha256', key).update(`${purpose}\n`).update(JSON.stringify(content)).digest('base64url')
  return { ...content, mac }
}

/** Gives the content of a document that `sign` made with one of these keys, and undefined for anything else. */
export function unsign<T extends object>(keys: Buffer[], purpose: Purpose, document: unknown): T | undefined {
  const { mac, ...content } = Object(document)
  return keys.some((key) => sign(key, purpose, content).mac === mac) ? content : undefined
}

/** The ledger is not as it was written. The message says where. */
export class LedgerCorrupt extends Error {}
