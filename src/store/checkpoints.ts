import { createHmac } from 'node:crypto'
import { existsSync, readFileSync } from 'node:fs'
import { rename, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import type { Head } from '../ledger/chain.js'
import type { Reader } from './reader.js'

const CHECKPOINT_EVERY_MS = 1000

export function checkpointPath(stateDir: string): string {
  return join(stateDir, 'checkpoint.json')
}

/** The heads of all chains, signed. Kept outside the database, it shows a cut tail or a missing chain. */
export function checkpointText(heads: Head[], key: Buffer): string {
  const mac = createHmac('sha256', key).update(JSON.stringify(heads)).digest('base64url')
  return `${JSON.stringify({ heads, mac })}\n`
}

/** Throws if the file is not a checkpoint made with this key. */
export function readCheckpoint(path: string, key: Buffer): Head[] {
  const text = readFileSync(path, 'utf8').trim()
  const heads: Head[] = /^\{"heads":\[.*\}$/.test(text) ? JSON.parse(text).heads : []
  if (checkpointText(heads, key).trim() === text) return heads
  throw new Error(`The checkpoint ${path} was changed, or was made with another secret.`)
}

/** Says how the ledger falls short of a checkpoint, if it does. */
export async function checkAgainst(reader: Reader, heads: Head[]): Promise<string | undefined> {
  for (const { chain, seq, mac } of heads) {
    const found = await reader.head(chain, seq)
    if (found?.seq === seq && found.mac === mac) continue
    if (found !== undefined) return `chain ${chain} differs from the checkpoint at entry ${chain}.${seq}`
    const end = await reader.head(chain)
    return `chain ${chain} ends at entry ${chain}.${end?.seq ?? 0}, but the checkpoint has seen ${chain}.${seq}`
  }
  return undefined
}

/** Moves the checkpoint in the state directory forward, every second, and only along the chains that it knows. */
export class Checkpointer {
  private timer: NodeJS.Timeout | undefined
  private writing: Promise<void> = Promise.resolve()

  private constructor(
    private readonly reader: Reader,
    private readonly path: string,
    private readonly key: Buffer,
    private heads: Head[],
  ) {}

  /** Refuses a ledger that is behind its checkpoint: writing on would bury the evidence. */
  static async start(
    reader: Reader,
    stateDir: string,
    key: Buffer,
    failed: (error: unknown) => void,
  ): Promise<Checkpointer> {
    const path = checkpointPath(stateDir)
    const heads = existsSync(path) ? readCheckpoint(path, key) : []
    const problem = await checkAgainst(reader, heads)
    if (problem !== undefined) {
      throw new Error(
        `The ledger has lost entries: ${problem}. If you restored a backup on purpose, move ${path} away.`,
      )
    }
    const checkpointer = new Checkpointer(reader, path, key, heads)
    const tick = (): void => {
      checkpointer.writing = checkpointer.advance().catch(failed)
      checkpointer.writing.then(() => checkpointer.timer?.refresh())
    }
    checkpointer.timer = setTimeout(tick, CHECKPOINT_EVERY_MS).unref()
    return checkpointer
  }

  async stop(): Promise<void> {
    clearTimeout(this.timer)
    this.timer = undefined
    await this.writing
    await this.advance()
  }

  private async advance(): Promise<void> {
    const heads = await this.reader.heads()
    if (JSON.stringify(heads) === JSON.stringify(this.heads)) return
    const problem = await checkAgainst(this.reader, this.heads)
    if (problem !== undefined) throw new Error(`The ledger has lost entries: ${problem}.`)
    await writeFile(`${this.path}.new`, checkpointText(heads, this.key), { mode: 0o600, flush: true })
    await rename(`${this.path}.new`, this.path)
    this.heads = heads
  }
}
