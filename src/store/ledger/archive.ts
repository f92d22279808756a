import { mkdirSync } from 'node:fs'
import { basename } from 'node:path'
import { Balances } from '../../ledger/balances.js'
import { type Block, type Head, lastDateOf, Replay, sign } from '../../ledger/chain.js'
import { parseEntryId } from '../../ledger/entry.js'
import { checkSecret } from '../keys/keyring.js'
import { keysOf, type Location, openSql } from '../open.js'
import { type SqlStatement, StoreReader } from '../reader.js'
import { GRANTS } from '../tables.js'
import { ARCHIVED, type ArchiveBase, archivedHead, writeArchiveFile } from './archive-files.js'
import { type Audit, auditOrThrow, type Progress } from './verify.js'

/** The size of an archive file, in characters of JSON. Each file is also one delete, which commits wait behind. */
const MAX_FILE_LENGTH = 16_000_000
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
      const upTo = await lastBefore(reader.blocks(head.chain, replay.head.seq, lastToArchive(head, audited)), before)
      for await (const blocks of groupIntoFiles(reader.blocks(head.chain, replay.head.seq, upTo))) {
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
        const replaced = await sql.amend(pruneStatements(key, base, next, replay.head))
        if (!replaced) throw new Error('Another `ledger archive` is at work on this store.')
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
  const open = [...balances.open.keys()].map(parseEntryId).filter(({ chain }) => chain === head.chain)
  return open.reduce((least, { seq }) => Math.min(least, seq), head.seq) - 1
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

async function* groupIntoFiles(blocks: AsyncGenerator<Block>): AsyncGenerator<Block[]> {
  let file: Block[] = []
  let length = 0
  for await (const block of blocks) {
    file.push(block)
    length += block.body.length
    if (length < MAX_FILE_LENGTH) continue
    yield file
    file = []
    length = 0
  }
  if (file.length > 0) yield file
}

/**
 * The statements that replace the archive's base, unless another process has changed it, and delete the archived
 * entries.
 */
function pruneStatements(key: Buffer, base: ArchiveBase, next: ArchiveBase, { chain, seq }: Head): SqlStatement[] {
  const stored = (content: ArchiveBase): string => JSON.stringify(sign(key, 'archive', content))
  return [
    [REPLACE_BASE, [ARCHIVED, stored(next), stored(base)]],
    ['DELETE FROM ledger WHERE chain = ? AND seq <= ?', [chain, seq]],
    ['DELETE FROM segments WHERE chain = ? AND last_seq <= ?', [chain, seq]],
  ]
}
