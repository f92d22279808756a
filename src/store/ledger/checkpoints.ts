import { existsSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import type { Logger } from 'pino'
import { z } from 'zod'
import { SerialQueue } from '../../async/serial-queue.js'
import type { Head } from '../../ledger/chain.js'
import { authenticate, LedgerCorrupt, sign, unsign } from '../../ledger/chain.js'
import { replaceFile } from '../files.js'
import type { StoreReader } from '../reader.js'
import type { Store } from '../store.js'
import { archivedHead, readBase } from './archive-files.js'

/** How often the checkpoint moves forward. Only the entries of this last stretch could be cut off unnoticed. */
const CHECKPOINT_EVERY_MS = 1000

/** The heads of all chains, signed. Kept outside the database, it shows a cut tail or a missing chain. */
export const checkpointSchema = z.object({
  time: z.string(),
  heads: z.array(z.object({ chain: z.number(), seq: z.number(), mac: z.string() })),
  mac: z.string(),
})
export type Checkpoint = z.output<typeof checkpointSchema>

export function checkpointPath(stateDir: string): string {
  return join(stateDir, 'checkpoint.json')
}

export function checkpointOf(heads: Head[], key: Buffer): Checkpoint {
  return sign(key, 'checkpoint', { time: new Date().toISOString(), heads })
}

/** Throws `LedgerCorrupt` if the text is not a checkpoint made with this key. `name` is what the error calls it. */
export function parseCheckpoint(text: string, name: string, key: Buffer): Head[] {
  let document: unknown
  try {
    document = JSON.parse(text.trim())
  } catch {
    throw new LedgerCorrupt(`${name} is not JSON`)
  }
  const heads = unsign<Checkpoint>(key, 'checkpoint', document)?.heads
  if (heads === undefined) throw new LedgerCorrupt(`${name} was changed, or was made with another secret`)
  return heads
}

/** The heads of the checkpoint that a gateway keeps in its state directory. Empty if there is none. */
export function ownCheckpoint(stateDir: string, key: Buffer): Head[] {
  const path = checkpointPath(stateDir)
  return existsSync(path) ? parseCheckpoint(readFileSync(path, 'utf8'), `the checkpoint ${path}`, key) : []
}

/**
 * Throws `LedgerCorrupt` if the ledger falls short of a checkpoint. Returns the heads that are archived, and so
 * unchecked.
 */
export async function checkAgainst(reader: StoreReader, heads: Head[], key: Buffer): Promise<Head[]> {
  const chains = await reader.chains()
  const archived: Head[] = []
  for (const head of heads) {
    const { chain, seq, mac } = head
    if (!chains.includes(chain)) throw new LedgerCorrupt(`chain ${chain} is missing, but the checkpoint has seen it`)
    const found = await reader.head(chain, seq)
    if (found?.seq === seq && found.mac === mac) continue
    if (found === undefined) {
      const end = (await reader.head(chain))?.seq ?? 0
      throw new LedgerCorrupt(
        `chain ${chain} ends at entry ${chain}.${end}, but the checkpoint has seen ${chain}.${seq}`,
      )
    }
    if (await isInPack(reader, head, key)) continue
    if (seq > archivedHead(await readBase(reader, key), chain).seq) throw differsFrom(head)
    archived.push(head)
  }
  return archived
}

/** Whether a head is that of a block within a pack, whose MAC has to be computed again from the one before the pack. */
async function isInPack(reader: StoreReader, { chain, seq, mac }: Head, key: Buffer): Promise<boolean> {
  const block = await reader.blockAt(chain, seq)
  if (block === undefined || block.seq - block.count >= seq) return false
  const start = block.seq - block.count
  const before = await reader.head(chain, start)
  const previous = before?.seq === start ? before : archivedHead(await readBase(reader, key), chain)
  if (previous.seq !== start) return false
  return authenticate(key, previous, block).some((commit) => commit.seq === seq && commit.mac === mac)
}

export function differsFrom({ chain, seq }: Head): LedgerCorrupt {
  return new LedgerCorrupt(`chain ${chain} differs from the checkpoint at entry ${chain}.${seq}`)
}

/**
 * Moves the checkpoint in the state directory forward every second, but only if the ledger still matches the last one.
 */
export class Checkpointer {
  private timer: NodeJS.Timeout | undefined
  private readonly writes = new SerialQueue()
  private heads: Head[] = []
  /** A failure that repeats is logged once. */
  private lastFailure = ''

  constructor(
    private readonly store: Store,
    private readonly stateDir: string,
    private readonly key: Buffer,
    private readonly log: Logger,
  ) {}

  /** Throws `LedgerCorrupt` for a ledger that is behind its checkpoint, since writing on would bury the evidence. */
  async start(): Promise<void> {
    this.heads = ownCheckpoint(this.stateDir, this.key)
    await checkAgainst(this.store.reader, this.heads, this.key)
    this.timer = setTimeout(() => this.advance().then(() => this.timer?.refresh()), CHECKPOINT_EVERY_MS).unref()
  }

  /** Resolves once the file has all that was committed before the call, or a failure has been reported. */
  advance(): Promise<void> {
    return this.writes
      .run(() => this.write())
      .catch((error) => {
        if (String(error) !== this.lastFailure) this.log.error({ err: error }, 'the checkpoint was not written')
        this.lastFailure = String(error)
      })
  }

  stop(): Promise<void> {
    clearTimeout(this.timer)
    this.timer = undefined
    return this.advance()
  }

  private async write(): Promise<void> {
    const { reader } = this.store
    const heads = await reader.heads()
    if (JSON.stringify(heads) === JSON.stringify(this.heads)) return
    await checkAgainst(reader, this.heads, this.key)
    // The directory may now hold another ledger, which this checkpoint would keep from starting.
    if (this.store.isLost?.()) return
    await replaceFile(checkpointPath(this.stateDir), `${JSON.stringify(checkpointOf(heads, this.key))}\n`)
    this.heads = heads
    this.lastFailure = ''
  }
}
