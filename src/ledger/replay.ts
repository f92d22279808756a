import type { Balances } from './balances.js'
import { type Block, entriesOf, type Head, macOf } from './chain.js'
import type { Recorded } from './entry.js'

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
