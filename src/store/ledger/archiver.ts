import { mkdirSync } from 'node:fs'
import { rm } from 'node:fs/promises'
import { basename } from 'node:path'
import { Balances } from '../../ledger/balances.js'
import { type Block, type Head, LedgerCorrupt } from '../../ledger/chain.js'
import type { Keychain } from '../keys/keychain.js'
import { unlessRotated } from '../keys/rewrite.js'
import type { Amender, SqlStatement, StoreReader } from '../reader.js'
import { GRANTS } from '../tables.js'
import { ARCHIVED, type ArchiveBase, ArchiveFile, archivedHead, listed, readBase, storedBase } from './archive-files.js'
import { authenticate, lastDateOf, Replay, remainderOf } from './blocks.js'
import { Journal } from './journal.js'
import { inserting } from './packer.js'

/** The size of an archive file, in entries. Each file is also one delete, which commits wait behind. A round guess. */
const MAX_FILE_ENTRIES = 32_768
const REPLACE_BASE = `
  INSERT INTO state (key, value) VALUES (?, ?)
  ON CONFLICT (key) DO UPDATE SET value = excluded.value WHERE state.value = ?`

export interface Archived {
  entries: number
  files: string[]
}

export interface ArchiveOptions {
  /** Entries that are dated no later than this are archived. */
  before: number
  directory: string
  /** Whether a chain's last block may go too. Its row then stays without entries, for the chain to go on from. */
  takesLastBlock?: boolean
  signal?: AbortSignal
}

/** Another process changed the archive or the secret meanwhile. Nothing is lost, and the work can be repeated. */
export class ArchiveConflict extends Error {}

/**
 * Moves old entries into files, beside running gateways. Each file is synced before its entries leave the store, in the
 * transaction that records their balances, so it can be stopped anywhere. Only entries whose MACs hold are counted, so
 * signing those balances hides nothing from `verify`.
 */
export class Archiver {
  /** What the archived entries add up to. */
  readonly balances: Balances

  private constructor(
    private readonly reader: StoreReader,
    private readonly database: Amender,
    private readonly keychain: Keychain,
    private base: ArchiveBase,
    /** The text of the base's row, if it has one. */
    private stored: string | undefined,
  ) {
    this.balances = new Balances(base.balances)
  }

  static async open(reader: StoreReader, database: Amender, keychain: Keychain): Promise<Archiver> {
    await keychain.load(reader)
    const { base, stored } = await readBase(reader, keychain)
    return new Archiver(reader, database, keychain, base, stored)
  }

  async archive(options: ArchiveOptions): Promise<Archived> {
    const archived: Archived = { entries: 0, files: [] }
    let isComplete = true
    for (const end of await this.reader.heads()) {
      // Recovery needs the entries of unsettled draws.
      const { oldestUnsettled = Infinity } = await Journal.open(this.reader, end.chain, this.keychain)
      const last = Math.min(oldestUnsettled - 1, options.takesLastBlock ? end.seq : end.seq - 1)
      const upTo = await this.lastBefore(end, options)
      isComplete &&= upTo <= last
      const replay = new Replay(this.keychain, this.balances, archivedHead(this.base, end.chain))
      let file = new ArchiveFile(replay.head)
      const finishFile = async (): Promise<void> => {
        archived.files.push(await this.commit(file, options.directory, file.end.seq === end.seq))
        archived.entries += file.entries
        file = new ArchiveFile(replay.head)
      }
      for await (const block of this.commitsAfter(replay.head, Math.min(upTo, last), options.signal)) {
        replay.follow(block)
        file.add(block)
        if (file.entries >= MAX_FILE_ENTRIES) await finishFile()
      }
      if (file.entries > 0) await finishFile()
    }
    await this.forgetDroppedGrants(isComplete)
    return archived
  }

  /** Stores the balances as they are now. */
  async saveBalances(): Promise<void> {
    if (!(await this.replaceBase({ ...this.base, balances: this.balances.save() }, []))) throw conflict()
  }

  /**
   * Forgets the grants whose rows were free to go and are gone. Entries that come after that leave balances of a grant
   * that seems never to have been issued. Those go too, unless its `issue` may be among old entries that had to stay.
   */
  private async forgetDroppedGrants(isComplete: boolean): Promise<void> {
    const dropped = new Set(this.balances.grantsWithoutNeedOfRow(isComplete))
    if (dropped.size > 0) for await (const [id] of this.reader.rows(GRANTS)) dropped.delete(id)
    if (dropped.size === 0) return
    this.balances.forget(dropped)
    await this.saveBalances()
  }

  /**
   * Where the blocks that are dated no later than `before` end. A block that is dated in the future was written on a
   * wrong clock, so it goes with the old blocks that follow it.
   */
  private async lastBefore({ chain, seq }: Head, { before, signal }: ArchiveOptions): Promise<number> {
    let last = 0
    for await (const block of this.commitsAfter(archivedHead(this.base, chain), seq, signal)) {
      // No entry is dated later than its block's time, so most blocks need not be parsed.
      if (block.time <= before || lastDateOf(block) <= before) last = block.seq
      else if (lastDateOf(block) <= Date.now()) break
    }
    return last
  }

  /** The blocks of single commits that follow `head` and end no later than entry `upTo`, each with its MAC. */
  private async *commitsAfter(head: Head, upTo: number, signal?: AbortSignal): AsyncGenerator<Block> {
    let last = head
    for await (const block of this.reader.blocks(head.chain, head.seq, upTo)) {
      signal?.throwIfAborted()
      // A pack repeats commits if it was made between two pages.
      for (const commit of authenticate(this.keychain, last, await remainderOf(block, last.seq))) {
        if (commit.seq > upTo) return
        last = commit
        yield commit
      }
    }
  }

  /** Writes a file, and then deletes its entries from the store. Gives the file's path. */
  private async commit(file: ArchiveFile, directory: string, endsChain: boolean): Promise<string> {
    mkdirSync(directory, { recursive: true, mode: 0o700 })
    const path = await file.write(directory)
    const next: ArchiveBase = {
      heads: [...this.base.heads.filter(({ chain }) => chain !== file.end.chain), file.end],
      balances: this.balances.save(),
      files: [...(await listed(this.base.files, directory)), basename(path)],
      directories: [...new Set([directory, ...this.base.directories])],
    }
    const prune = async (): Promise<boolean> => this.replaceBase(next, await this.pruning(file.end, endsChain))
    // A gateway may pack the last block meanwhile, which it does only once.
    if ((await prune()) || (await prune())) return path
    // The entries will be in another file, and whoever reads all the files must not get them twice.
    await rm(path)
    throw conflict()
  }

  /** Replaces the base and runs `more`, unless another process has changed the base or the secret. */
  private async replaceBase(next: ArchiveBase, more: SqlStatement[]): Promise<boolean> {
    const stored = storedBase(this.keychain, next)
    const replace: SqlStatement = [REPLACE_BASE, [ARCHIVED, stored, this.stored ?? ''], 'guard']
    if (!(await this.database.amend([unlessRotated(this.keychain), replace, ...more]))) return false
    this.base = next
    this.stored = stored
    return true
  }

  /** The statements that delete a chain's entries up to a head, which may be in the middle of a pack. */
  private async pruning({ chain, seq }: Head, endsChain: boolean): Promise<SqlStatement[]> {
    const last = await this.reader.blockAt(chain, seq)
    if (last === undefined) throw new LedgerCorrupt(`entry ${chain}.${seq} is missing`)
    const deleteEarlier: SqlStatement = ['DELETE FROM ledger WHERE chain = ? AND seq < ?', [chain, seq]]
    const statements: SqlStatement[] = [
      deleteEarlier,
      // On PostgreSQL, a delete that has waited for a packer does not see the pack that it inserted. The next one does.
      deleteEarlier,
      ['DELETE FROM ledger WHERE chain = ? AND seq = ? AND count = ?', [chain, last.seq, last.count], 'guard'],
      ['DELETE FROM segments WHERE chain = ? AND last_seq <= ?', [chain, seq]],
    ]
    if (last.seq > seq) return [...statements, inserting(await remainderOf(last, seq))]
    return endsChain ? [...statements, inserting({ ...last, count: 0, time: 0, body: '[]' })] : statements
  }
}

function conflict(): ArchiveConflict {
  return new ArchiveConflict('Another `ledger archive`, or a rotation of the secret, is at work on this store.')
}
