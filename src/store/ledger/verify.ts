import { aheadMs } from '../../grants/dates.js'
import { Balances } from '../../ledger/balances.js'
import { emptyHead, type Head } from '../../ledger/chain.js'
import { placeOf } from '../../ledger/entry.js'
import { termsHash } from '../../ledger/fingerprint.js'
import { LedgerCorrupt, Replay } from '../../ledger/replay.js'
import { Indexer } from '../../ledger/segment.js'
import { readClock } from '../clock.js'
import type { StoreReader } from '../reader.js'
import { GRANTS, POOLS, TERMS } from '../tables.js'
import { type ArchiveBase, archivedBlocks, archivedHead, readBase } from './archive-files.js'
import { checkAgainst, differsFrom, ownCheckpoint, parseCheckpoint } from './checkpoints.js'

export interface Verification {
  ok: boolean
  /** Where it breaks. */
  problem?: string
  /** In the store. */
  entries: number
  archived: number
  chains: number
  grants: number
  /** False if there was no checkpoint, in which case a cut tail shows only through the balances. */
  checkpointed: boolean
}

/** How far a long piece of work is. The worker updates it in place. */
export interface Progress {
  done: number
  total: number
}

export interface VerifyOptions {
  progress?: Progress
  /** The text of a checkpoint that was kept elsewhere. */
  against?: string
  /** Read the archive files too: from where they were written, or from this directory. */
  archive?: true | string
}

/** What a sound ledger comes to. */
export interface Audit {
  base: ArchiveBase
  balances: Balances
  heads: Head[]
  checkpointed: boolean
}

export async function verifyLedger(
  reader: StoreReader,
  key: Buffer,
  stateDir: string,
  verifyOptions: VerifyOptions = {},
): Promise<Verification> {
  try {
    const { base, balances, heads, checkpointed } = await audit(reader, key, stateDir, verifyOptions)
    const archived = lengthOf(base.heads)
    const grants = balances.grants.size
    return { ok: true, entries: lengthOf(heads) - archived, archived, chains: heads.length, grants, checkpointed }
  } catch (error) {
    if (!(error instanceof LedgerCorrupt)) throw error
    return { ok: false, problem: error.message, entries: 0, archived: 0, chains: 0, grants: 0, checkpointed: false }
  }
}

/** For work that must not go on with a ledger that does not verify. */
export function soundAudit(reader: StoreReader, key: Buffer, stateDir: string, progress?: Progress): Promise<Audit> {
  return audit(reader, key, stateDir, { progress }).catch((error) => {
    throw error instanceof LedgerCorrupt
      ? new Error(`Nothing was done, as the ledger does not verify: ${error.message}.`)
      : error
  })
}

/** Checks every chain, the index, the checkpoints and the balances, in one state of the store. Throws `Broken`. */
async function audit(
  reader: StoreReader,
  key: Buffer,
  stateDir: string,
  verifyOptions: VerifyOptions = {},
): Promise<Audit> {
  // Read first: a checkpoint must not be newer than the snapshot.
  const own = ownCheckpoint(stateDir, key)
  const given =
    verifyOptions.against === undefined ? [] : parseCheckpoint(verifyOptions.against, 'the checkpoint given', key)
  const { archived, ...audited } = await reader.snapshot(async (snapshot) => {
    const base = await readBase(snapshot, key)
    const balances = new Balances(base.balances)
    const { progress = { done: 0, total: 0 } } = verifyOptions
    progress.done = 0
    progress.total = lengthOf(await snapshot.heads()) - lengthOf(base.heads)
    const heads: Head[] = []
    for (const chain of await snapshot.chains()) {
      heads.push(await replayChain(snapshot, new Replay(key, balances, archivedHead(base, chain)), progress))
    }
    await checkAgainst(snapshot, own, key)
    const archived = await checkAgainst(snapshot, given, key)
    await compareBalances(snapshot, balances)
    return { base, balances, heads, archived }
  })
  // After the snapshot, since PostgreSQL ends a transaction that stays idle for as long as the files may take.
  if (verifyOptions.archive !== undefined || archived.length > 0) {
    const directories = typeof verifyOptions.archive === 'string' ? [verifyOptions.archive] : audited.base.directories
    await replayArchive(audited.base, key, directories, archived)
  }
  return { ...audited, checkpointed: own.length + given.length > 0 }
}

async function replayChain(reader: StoreReader, replay: Replay, progress: Progress): Promise<Head> {
  const { chain, seq: archived } = replay.head
  const indexer = new Indexer(undefined, archived)
  const segments = reader.segments(chain, 0)
  // An index that stops early hides nothing: what follows it is searched in full, and indexed at the next start.
  let segment = (await segments.next()).value
  for await (const block of reader.blocks(chain, 0)) {
    const entries = replay.follow(block)
    progress.done += block.count
    if (segment === undefined) continue
    for (const entry of entries) indexer.add(entry, placeOf(entry.id).seq)
    if (block.seq < segment.last_seq) continue
    if (!indexer.accept(segment, block)) {
      throw new LedgerCorrupt(
        `the index does not match the entries up to ${chain}.${block.seq}; to have it rebuilt, stop the gateways and empty the table "segments"`,
      )
    }
    segment = (await segments.next()).value
  }
  const { head } = replay
  if (segment !== undefined)
    throw new LedgerCorrupt(`chain ${chain} ends at entry ${chain}.${head.seq}, but its index goes further`)
  // Archiving leaves each chain its last block.
  if (archived > 0 && head.seq === archived) throw new LedgerCorrupt(`entries are missing after ${chain}.${archived}`)
  return head
}

/** `sought` are heads that the files must pass through. */
async function replayArchive(base: ArchiveBase, key: Buffer, directories: string[], sought: Head[]): Promise<void> {
  for (const end of base.heads) {
    const replay = new Replay(key, new Balances(), emptyHead(end.chain))
    let seeking = sought.find(({ chain }) => chain === end.chain)
    for await (const block of archivedBlocks(base, end.chain, directories)) {
      replay.follow(block)
      if (block.mac === seeking?.mac) seeking = undefined
    }
    if (replay.head.mac !== end.mac)
      throw new LedgerCorrupt(`the archive files do not lead up to entry ${end.chain}.${end.seq}`)
    if (seeking !== undefined) throw differsFrom(seeking)
  }
}

function lengthOf(heads: Head[]): number {
  return heads.reduce((sum, { seq }) => sum + seq, 0)
}

async function compareBalances(reader: StoreReader, balances: Balances): Promise<void> {
  const { time, corrections } = await readClock(reader)
  const now = Math.max(time, Date.now() + aheadMs(corrections))
  const seen = new Set<string>()
  const insist = (problem: string | undefined): void => {
    if (problem !== undefined) throw new LedgerCorrupt(problem)
  }
  for await (const [hash, terms] of reader.rows(TERMS)) {
    if (termsHash(JSON.stringify(terms)) !== hash)
      throw new LedgerCorrupt(`the terms ${hash} are not as they were written`)
    seen.add(TERMS.key(hash))
  }
  for await (const [id, grant] of reader.rows(GRANTS)) {
    insist(balances.checkGrant(id, grant, now))
    if (!seen.has(TERMS.key(grant.terms))) throw new LedgerCorrupt(`the terms of grant ${id} are missing`)
    seen.add(id)
    for (const name of Object.keys(grant.lines)) seen.add(`${id} ${name}`)
  }
  for await (const [id, usage] of reader.rows(POOLS)) {
    insist(balances.checkPool(id, usage))
    seen.add(`pool ${id}`)
  }
  const missing = balances.expectedRows(now).find((row) => !seen.has(row))
  insist(missing && `the ledger has a balance for ${missing}, and the store has none`)
}
