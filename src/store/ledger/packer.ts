import type { Logger } from 'pino'
import { SerialQueue } from '../../async/serial-queue.js'
import type { Block } from '../../ledger/chain.js'
import { logFault } from '../faults.js'
import type { Amender, SqlStatement } from '../reader.js'
import { MAX_PACK_LENGTH, pack } from './pack.js'

const INSERT = 'INSERT INTO ledger VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING'
/** About what a row takes beside its body: its other columns, its place in the index, and the database's own header. */
const ROW_BYTES = 120
/**
 * A segment that takes no more than this for each entry is left as it is. A request is two entries, and a page of the
 * database may be half empty, so this keeps a request under 150 bytes.
 */
const DENSE_BYTES_PER_ENTRY = 36
/** The segments that may wait to be packed. Any more stay as they are, which only costs disk. A round guess. */
const MAX_WAITING = 64

/**
 * Replaces the blocks of each full segment with one pack, in the background. Small commits are mostly their rows' own
 * overhead, and cannot refer to each other's entries.
 */
export class Packer {
  private readonly queue = new SerialQueue()
  private waiting = 0

  constructor(
    private readonly database: Amender,
    private readonly log: Logger,
  ) {}

  /** Takes the committed blocks of a segment. */
  add(blocks: Block[]): void {
    const length = blocks.reduce((sum, { body }) => sum + body.length, 0)
    const isDense = length + blocks.length * ROW_BYTES <= DENSE_BYTES_PER_ENTRY * entriesIn(blocks)
    if (isDense || length > MAX_PACK_LENGTH || this.waiting >= MAX_WAITING) return
    this.waiting++
    this.queue
      .run(() => this.replace(blocks))
      .catch((error) => logFault(this.log, error, 'a segment of the ledger was not packed'))
      .finally(() => this.waiting--)
  }

  /** Resolves once every segment that was added has been dealt with. */
  drain(): Promise<void> {
    return this.queue.run(async () => undefined)
  }

  private async replace(blocks: Block[]): Promise<void> {
    const [first, last] = [blocks[0], blocks.at(-1)]
    if (first === undefined || last === undefined) return
    const { chain, seq } = last
    const statements: SqlStatement[] = [
      // If the first block has been archived, the pack would bring its entries back.
      ['DELETE FROM ledger WHERE chain = ? AND seq = ? AND count = ?', [chain, first.seq, first.count], 'guard'],
      ['DELETE FROM ledger WHERE chain = ? AND seq > ? AND seq <= ?', [chain, first.seq, seq]],
      inserting({ ...last, count: entriesIn(blocks), body: await pack(blocks) }),
    ]
    await this.database.amend(statements)
  }
}

export function inserting({ chain, seq, count, time, mac, body }: Block): SqlStatement {
  return [INSERT, [chain, seq, count, time, mac, body], 'guard']
}

function entriesIn(blocks: Block[]): number {
  return blocks.reduce((sum, { count }) => sum + count, 0)
}
