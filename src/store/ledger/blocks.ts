// Reads and checks blocks as they are stored, each of which is one commit or a pack of many.
import type { Balances } from '../../ledger/balances.js'
import { type Block, type Head, LedgerCorrupt, type LedgerKeys, macOf } from '../../ledger/chain.js'
import { visitEntries } from '../../ledger/compact.js'
import { type Dated, entryId, type Recorded } from '../../ledger/entry.js'
import { isPack, pack, unpack } from './pack.js'

/** The blocks of single commits that a stored block stands for. Their MACs take a key, and `authenticate` adds them. */
export function commitsOf(block: Block): Omit<Block, 'mac'>[] {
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
export function authenticate(keys: LedgerKeys, head: Head, block: Block): Block[] {
  if (block.seq - block.count !== head.seq) {
    throw new LedgerCorrupt(`entries are missing or out of order after ${head.chain}.${head.seq}`)
  }
  const unsigned = commitsOf(block)
  for (const key of keys.vouchingFor([block])) {
    let { mac } = head
    const commits = unsigned.map(({ chain, seq, count, time, body }) => {
      const commit = { chain, seq, count, time, mac, body }
      mac = commit.mac = macOf(key, mac, commit)
      return commit
    })
    if (block.chain === head.chain && mac === block.mac) return commits
  }
  throw changed(block)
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
  return commitsOf(block).flatMap((commit) => entriesIn(commit, () => true))
}

/** The entries of a single commit that are `wanted`. */
export function entriesIn(
  { chain, seq, count, body }: Omit<Block, 'mac'>,
  wanted: (entry: Dated, seq: number) => boolean,
): Recorded[] {
  const entries: Recorded[] = []
  visitEntries(body, seq - count + 1, (entry, number) => {
    if (wanted(entry, number)) entries.push({ id: entryId(chain, number), ...entry })
  })
  return entries
}

/** The date of a block's last entry, in epoch milliseconds. */
export function lastDateOf(block: Block): number {
  return Date.parse(entriesOf(block).at(-1)?.time ?? '')
}

/** Walks one chain from `head`, checking each block and adding its entries to the balances. */
export class Replay {
  constructor(
    private readonly keys: LedgerKeys,
    private readonly balances: Balances,
    public head: Head,
  ) {}

  /** Checks the next block, and passes on each entry. Throws `LedgerCorrupt` if the block cannot be the next. */
  follow(block: Block, visit?: (entry: Dated, seq: number) => void): void {
    const { chain } = this.head
    const apply = (entry: Dated, seq: number): void => {
      const problem = this.balances.apply(entry, chain, seq)
      if (problem !== undefined) throw new LedgerCorrupt(problem)
      visit?.(entry, seq)
    }
    for (const { seq, count, body } of authenticate(this.keys, this.head, block))
      visitEntries(body, seq - count + 1, apply)
    this.head = { chain, seq: block.seq, mac: block.mac }
  }
}
