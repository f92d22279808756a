import { mkdirSync } from 'node:fs'
import { basename } from 'node:path'
import { Balances } from '../../ledger/balances.js'
import {
  authenticate,
  type Block,
  type Head,
  LedgerCorrupt,
  lastDateOf,
  Replay,
  remainderOf,
  sign,
} from '../../ledger/chain.js'
import { checkSecret } from '../keys/keyring.js'
import { keysOf, type Location, openSql } from '../open.js'
import { type SqlStatement, StoreReader } from '../reader.js'
import { GRANTS } from '../tables.js'
import { ARCHIVED, type ArchiveBase, archivedHead, writeArchiveFile } from './archive-files.js'
import { inserting } from './packer.js'
import { type Audit, auditOrThrow, type Progress } from './verify.js'

/** The size of an archive file, in entries. Each file is also one delete, which commits wait behind. */
const MAX_FILE_ENTRIES = 32_768
const REPLACE_BASE = `
  INSERT INTO state (key, value) VALUES (?, ?)
  ON CONFLICT (key) DO UPDATE SET value = excluded.value WHERE state.value = ?`

export interface Archived {
  entries: number
  files: string[]
}

/**
 * Moves the entries up to a time into files, beside running gateways. Each file is synced before its entries leave
 * the store, in the transaction that records their balances, so it can be stopped anywhere.
 */
export async function archiveLedger(
  location: Location,
  before: number,
  directory: string,
  progress?: Progress,
): Promise<Archived> {
  const { ledger: key, seal } = keysOf(location)
  const sql = await openSql(location)
  try {
    const reader = new StoreReader(sql)
    await checkSecret(reader, seal)
    // Signing the balances of a ledger that does not verify would hide what was done to it.
    const audited = await auditOrThrow(reader, key, location.state, progress)
    let { base } = audited
    const balances = new Balances(base.balances)
    const dropped = await droppedGrants(reader, audited)
    const archived: Archived = { entries: 0, files: [] }
    for (const head of audited.heads) {
      const replay = new Replay(key, balances, archivedHead(base, head.chain))
      const upTo = await lastBefore(commitsAfter(reader, key, replay.head, lastToArchive(head, audited)), before)
      for await (const blocks of groupIntoFiles(commitsAfter(reader, key, replay.head, upTo))) {
        const after = replay.head
        for (const block of blocks) replay.follow(block)
        mkdirSync(directory, { recursive: true, mode: 0o700 })
        const path = await writeArchiveFile(directory, after, blocks)
        const next: ArchiveBase = {
          heads: [...base.heads.filter(({ chain }) => chain !== head.chain), replay.head],
          balances: balances.save(dropped),
          files: [...base.files, basename(path)],
          directories: [...new Set([directory, ...base.directories])],
        }
        const stored = (content: ArchiveBase): string => JSON.stringify(sign(key, 'archive', content))
        const replaceBase: SqlStatement = [REPLACE_BASE, [ARCHIVED, stored(next), stored(base)], 'guard']
        // A gateway may pack the last block meanwhile, which it does only once.
        const prune = async (): Promise<boolean> => sql.amend([replaceBase, ...(await pruning(reader, replay.head))])
        if (!(await prune()) && !(await prune())) throw new Error('Another `ledger archive` is at work on this store.')
        base = next
        archived.entries += replay.head.seq - after.seq
        archived.files.push(path)
      }
    }
    return archived
  } finally {
    await sql.close()
  }
}

/** The last entry that may be archived. A chain keeps its last block, to write on from, and every unsettled draw. */
function lastToArchive(head: Head, { balances }: Audit): number {
  return (balances.oldestOpen(head.chain) ?? head.seq) - 1
}

/** The transient grants whose rows are gone. They have no balance to check. */
async function droppedGrants(reader: StoreReader, { balances }: Audit): Promise<Set<string>> {
  const dropped = new Set<string>()
  for (const [id, { transient }] of balances.grants) if (transient) dropped.add(id)
  for await (const [id] of reader.rows(GRANTS)) dropped.delete(id)
  return dropped
}

/**
 * Where the blocks that are dated no later than `before` end. A block that is dated in the future was written on a wrong
 * clock, so it goes with the old blocks that follow it.
 */
async function lastBefore(blocks: AsyncGenerator<Block>, before: number): Promise<number> {
  let last = 0
  for await (const block of blocks) {
    // No entry is dated later than its block's time, so most blocks need not be parsed.
    if (block.time <= before || lastDateOf(block) <= before) last = block.seq
    else if (lastDateOf(block) <= Date.now()) break
  }
  return last
}

/** The blocks of single commits that follow `head` and end no later than entry `upTo`, each with its MAC. */
async function* commitsAfter(reader: StoreReader, key: Buffer, head: Head, upTo: number): AsyncGenerator<Block> {
  let last = head
  for await (const block of reader.blocks(head.chain, head.seq, upTo)) {
    // A pack repeats commits if it was made between two pages.
    for (const commit of authenticate(key, last, await remainderOf(block, last.seq))) {
      if (commit.seq > upTo) return
      last = commit
      yield commit
    }
  }
}

async function* groupIntoFiles(blocks: AsyncGenerator<Block>): AsyncGenerator<Block[]> {
  let file: Block[] = []
  let entries = 0
  for await (const block of blocks) {
    file.push(block)
    entries += block.count
    if (entries < MAX_FILE_ENTRIES) continue
    yield file
    file = []
    entries = 0
  }
  if (file.length > 0) yield file
}

/** The statements that delete a chain's entries up to a head, which may be in the middle of a pack. */
async function pruning(reader: StoreReader, { chain, seq }: Head): Promise<SqlStatement[]> {
  const last = await reader.blockAt(chain, seq)
  if (last === undefined) throw new LedgerCorrupt(`entry ${chain}.${seq} is missing`)
  const statements: SqlStatement[] = [
    ['DELETE FROM ledger WHERE chain = ? AND seq < ?', [chain, seq]],
    ['DELETE FROM ledger WHERE chain = ? AND seq = ? AND count = ?', [chain, last.seq, last.count], 'guard'],
    ['DELETE FROM segments WHERE chain = ? AND last_seq <= ?', [chain, seq]],
  ]
  return last.seq === seq ? statements : [...statements, inserting(await remainderOf(last, seq))]
}
