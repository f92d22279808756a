import { existsSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import type { Logger } from 'pino'
import { z } from 'zod'
import { SerialQueue } from '../../async/serial-queue.js'
import type { Head } from '../../ledger/chain.js'
import { LedgerCorrupt, sign, unsign } from '../../ledger/chain.js'
import { replaceFile } from '../files.js'
import type { Keychain } from '../keys/keychain.js'
import type { StoreReader } from '../reader.js'
import { STORE_FORMAT } from '../schema.js'
import type { Store } from '../store.js'
import { archivedHead, readBase } from './archive-files.js'
import { authenticate } from './blocks.js'

/** How often the checkpoint moves forward. Only the entries of this last stretch could be cut off unnoticed. */
const CHECKPOINT_EVERY_MS = 1000

/** The heads of all chains, signed. Kept outside the database, it shows a cut tail or a missing chain. */
export const checkpointSchema = z.object({
  time: z.string(),
  heads: z.array(z.object({ chain: z.number(), seq: z.number(), mac: z.string() })),
  format: z.number().optional().describe('The format of the store, if it is 2 or later'),
  mac: z.string(),
})
export type Checkpoint = z.output<typeof checkpointSchema>

export function checkpointPath(stateDir: string): string {
  return join(stateDir, 'checkpoint.json')
}

/** Signs heads that have just been read. The key record is read after them, since an old key is good for no later entry. */
export async function checkpointOf(heads: Head[], reader: StoreReader, keychain: Keychain): Promise<Checkpoint> {
  await keychain.load(reader)
  const format = keychain.isFormat1 ? undefined : STORE_FORMAT
  return sign(keychain.current.ledger, 'checkpoint', { time: new Date().toISOString(), heads, format })
}

/** A checkpoint's text, and what an error calls it. */
export interface CheckpointText {
  text: string
  name: string
}

/** The checkpoint that a gateway keeps in its state directory, if there is one. */
export function ownCheckpoint(stateDir: string): CheckpointText | undefined {
  const path = checkpointPath(stateDir)
  return existsSync(path) ? { text: readFileSync(path, 'utf8'), name: `the checkpoint ${path}` } : undefined
}

/** Gives the heads of a checkpoint. Throws `LedgerCorrupt` if it was not made with a key that is good for them. */
export function headsOf(checkpoint: CheckpointText | undefined, keychain: Keychain): Head[] {
  if (checkpoint === undefined) return []
  const { text, name } = checkpoint
  let document: unknown
  try {
    document = JSON.parse(text.trim())
  } catch {
    throw new LedgerCorrupt(`${name} is not JSON`)
  }
  const claimed = checkpointSchema.safeParse(document).data
  const signed = claimed && unsign<Checkpoint>(keychain.vouchingFor(claimed.heads), 'checkpoint', document)
  if (signed === undefined) throw new LedgerCorrupt(`${name} was changed, or was made with another secret`)
  // Whoever could make the store look like one of format 1 could have forged rows signed by its upgrade.
  if (signed.format !== undefined && keychain.isFormat1) {
    throw new LedgerCorrupt(`the store's rows are of format 1, but ${name} has seen them upgraded`)
  }
  return signed.heads
}

/**
 * Throws `LedgerCorrupt` if the ledger falls short of a checkpoint. Returns the heads that are archived, and so
 * unchecked.
 */
export async function checkAgainst(reader: StoreReader, heads: Head[], keychain: Keychain): Promise<Head[]> {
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
    if (await isInPack(reader, head, keychain)) continue
    const lastArchived = archivedHead((await readBase(reader, keychain)).base, chain)
    if (seq > lastArchived.seq || (seq === lastArchived.seq && mac !== lastArchived.mac)) throw differsFrom(head)
    archived.push(head)
  }
  return archived
}

/** Whether a head is that of a block within a pack, whose MAC has to be computed again from the one before the pack. */
async function isInPack(reader: StoreReader, { chain, seq, mac }: Head, keychain: Keychain): Promise<boolean> {
  const block = await reader.blockAt(chain, seq)
  if (block === undefined || block.seq - block.count >= seq) return false
  const start = block.seq - block.count
  const before = await reader.head(chain, start)
  const previous = before?.seq === start ? before : archivedHead((await readBase(reader, keychain)).base, chain)
  if (previous.seq !== start) return false
  return authenticate(keychain, previous, block).some((commit) => commit.seq === seq && commit.mac === mac)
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
  /** The revision of the key record when the file was written. A new key or format is signed even with no new entry. */
  private revision: number | undefined
  /** A failure that repeats is logged once. */
  private lastFailure = ''

  constructor(
    private readonly store: Store,
    private readonly stateDir: string,
    private readonly keychain: Keychain,
    private readonly log: Logger,
  ) {}

  /** Throws `LedgerCorrupt` for a ledger that is behind its checkpoint, since writing on would bury the evidence. */
  async start(): Promise<void> {
    this.heads = headsOf(ownCheckpoint(this.stateDir), this.keychain)
    await checkAgainst(this.store.reader, this.heads, this.keychain)
    this.revision = this.keychain.record.revision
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
    const { revision } = this.keychain.record
    const isCurrent = revision === this.revision || heads.length === 0
    if (isCurrent && JSON.stringify(heads) === JSON.stringify(this.heads)) return
    const checkpoint = await checkpointOf(heads, reader, this.keychain)
    await checkAgainst(reader, this.heads, this.keychain)
    // The directory may now hold another ledger, which this checkpoint would keep from starting.
    if (this.store.isLost?.()) return
    await replaceFile(checkpointPath(this.stateDir), `${JSON.stringify(checkpoint)}\n`)
    this.heads = heads
    this.revision = revision
    this.lastFailure = ''
  }
}
