import { Balances } from '../ledger/balances.js'
import { emptyHead, entriesOf, type Head, macOf } from '../ledger/chain.js'
import { placeOf } from '../ledger/entry.js'
import { Indexer, type Segment } from '../ledger/segment.js'
import { checkAgainst } from './checkpoints.js'
import { GRANTS, POOLS } from './kinds.js'
import type { Reader } from './reader.js'

export interface Verification {
  ok: boolean
  /** Where it breaks. */
  problem?: string
  entries: number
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

/** Checks every chain, the index, the checkpoint (read it first: it must not be newer than the snapshot) and balances. */
export function verifyLedger(
  reader: Reader,
  key: Buffer,
  checkpoint: Head[],
  progress: Progress = { done: 0, total: 0 },
): Promise<Verification> {
  return reader.snapshot(async (snapshot) => {
    const chains = await snapshot.chains()
    const balances = new Balances()
    progress.total = (await snapshot.heads()).reduce((sum, { seq }) => sum + seq, 0)
    let problem: string | undefined
    for (const chain of chains) problem ??= await replayChain(snapshot, chain, key, balances, progress)
    problem ??= await checkAgainst(snapshot, checkpoint)
    problem ??= await compareBalances(snapshot, balances)
    const counts = { entries: progress.done, chains: chains.length, grants: balances.grants.size }
    return { ok: problem === undefined, problem, ...counts, checkpointed: checkpoint.length > 0 }
  })
}

async function replayChain(
  reader: Reader,
  chain: number,
  key: Buffer,
  balances: Balances,
  progress: Progress,
): Promise<string | undefined> {
  let head = emptyHead(chain)
  const indexer = new Indexer(undefined)
  const stored = reader.segments(chain, 0)
  for await (const block of reader.blocks(chain, 0)) {
    const first = block.seq - block.count + 1
    if (first !== head.seq + 1) return `entries are missing or out of order after ${chain}.${head.seq}`
    if (macOf(key, head.mac, block) !== block.mac) {
      return `entries ${chain}.${first} to ${chain}.${block.seq} are not as they were written`
    }
    for (const entry of entriesOf(block)) {
      const problem = balances.apply(entry)
      if (problem !== undefined) return problem
      indexer.add(entry, placeOf(entry.id).seq)
    }
    const segment = indexer.endBlock(block)
    if (segment !== undefined && !agrees(segment, (await stored.next()).value)) return indexProblem(chain, block.seq)
    progress.done += block.count
    head = block
  }
  const surplus = await stored.next()
  return surplus.done ? undefined : `chain ${chain} ends at entry ${chain}.${head.seq}, but its index goes further`
}

/** An index that stops early hides nothing: what follows it is searched in full, and indexed at the next start. */
function agrees(built: Segment, stored: Segment | undefined): boolean {
  if (stored === undefined) return true
  const fields = ['first_seq', 'last_seq', 'first_time', 'last_time', 'open'] as const
  return fields.every((field) => built[field] === stored[field]) && Buffer.compare(built.bloom, stored.bloom) === 0
}

function indexProblem(chain: number, seq: number): string {
  return `the index does not match the entries up to ${chain}.${seq}; empty the table "segments" to have it rebuilt`
}

async function compareBalances(reader: Reader, balances: Balances): Promise<string | undefined> {
  const seen = new Set<string>()
  for await (const [id, grant] of reader.rows(GRANTS)) {
    const problem = balances.checkGrant(grant)
    if (problem !== undefined) return problem
    seen.add(id)
    for (const name of Object.keys(grant.lines)) seen.add(`${id} ${name}`)
  }
  for await (const [id, usage] of reader.rows(POOLS)) {
    const problem = balances.checkPool(id, usage)
    if (problem !== undefined) return problem
    seen.add(`pool ${id}`)
  }
  const missing = balances.expectedRows(Date.now()).find((row) => !seen.has(row))
  return missing && `the ledger has a balance for ${missing}, and the store has none`
}
