// Drops the rows of grants that ended long ago, and then the rows that only they needed. Each row is found by a listing,
// which may be out of date, and is checked again in the step that deletes it.
import type { Grant } from '../../grants/grant.js'
import type { Store, Tx } from '../store.js'
import type { Key, Table } from '../table.js'
import { CONTRACT_INDEX, GRANTS, ISSUES, TERMS, TOKENS, UNUSED_TERMS, WORKLOADS } from '../tables.js'
import type { Archiver } from './archiver.js'

/** The steps that share a commit with requests. A round guess, small enough not to delay them. */
const STEPS_AT_ONCE = 200
/** The grants that one pass drops, which bounds its memory. The rest wait for the next. A round guess. */
const MAX_DROPPED = 100_000
/** A mark on terms that an interrupted pass leaves behind is dropped after this long. */
const MARK_MS = 86_400_000

/** What the grants that stay refer to. */
interface InUse {
  grants: Set<string>
  terms: Set<string>
  workloads: Set<string | undefined>
}

interface Deletion {
  keys: Key[]
  step(tx: Tx): unknown
}

/** Drops the grants that ended by the store's time `before` and whose entries are all archived. Gives their number. */
export async function dropEndedGrants(
  store: Store,
  archiver: Archiver,
  before: number,
  signal: AbortSignal,
): Promise<number> {
  const { balances } = archiver
  const ended = new Set<string>()
  const droppable = new Map<string, Grant>()
  const inUse: InUse = { grants: new Set(), terms: new Set(), workloads: new Set() }
  const keep = ({ id, terms, workload, ancestors }: Grant): void => {
    for (const kept of [id, ...ancestors]) inUse.grants.add(kept)
    inUse.terms.add(terms)
    inUse.workloads.add(workload)
  }
  // Ids sort by age, so a grant comes after its ancestors.
  for await (const [id, grant] of store.reader.rows(GRANTS)) {
    signal.throwIfAborted()
    const endedAt = Math.min(grant.ends_at, grant.revoked?.at ?? Infinity)
    if (endedAt <= before || grant.ancestors.some((ancestor) => ended.has(ancestor))) ended.add(id)
    // A row that the archived entries alone account for has no later entry that counts, and has not been tampered with.
    const isDone = ended.has(id) && grant.usage.in_flight === 0 && balances.checkGrant(id, grant, before) === undefined
    if (isDone && droppable.size < MAX_DROPPED) droppable.set(id, grant)
    else keep(grant)
  }
  // Descendants go first, so that no grant is ever without its ancestors.
  const going = [...droppable.values()].reverse().filter((grant) => {
    if (inUse.grants.has(grant.id)) keep(grant)
    return !inUse.grants.has(grant.id)
  })
  if (going.length === 0) return 0
  // `verify` must know that the rows may be absent before they are.
  balances.releaseRows(going.map(({ id }) => id))
  await archiver.saveBalances()
  const dropGrant = (grant: Grant): Deletion => {
    const key = GRANTS.key(grant.id)
    const mayGo = (tx: Tx): boolean => !inUse.grants.has(grant.id) && isUnchanged(tx.get(key), grant)
    return { keys: [key], step: (tx) => (mayGo(tx) ? drop(tx, key) : keep(grant)) }
  }
  await runAll(store, going.map(dropGrant))
  await dropRowsOf(store, inUse, TOKENS, ({ grant }) => [grant])
  await dropRowsOf(store, inUse, ISSUES, ({ grant }) => [grant])
  await dropRowsOf(store, inUse, CONTRACT_INDEX, (contracts) => contracts.map(({ id }) => id))
  await dropWorkloads(store, inUse)
  await dropTerms(store, inUse)
  return going.filter(({ id }) => !inUse.grants.has(id)).length
}

/** Drops the rows of a table whose grants are all gone. */
async function dropRowsOf<V>(
  store: Store,
  inUse: InUse,
  table: Table<V>,
  grantsOf: (row: V) => string[],
): Promise<void> {
  const deletions: Deletion[] = []
  for await (const [id, row] of store.reader.rows(table)) {
    if (grantsOf(row).some((grant) => inUse.grants.has(grant))) continue
    const [key, grantKeys] = [table.key(id), grantsOf(row).map((grant) => GRANTS.key(grant))]
    const mayGo = (tx: Tx): boolean =>
      isUnchanged(tx.get(key), row) && grantKeys.every((grant) => tx.get(grant) === undefined)
    deletions.push({ keys: [key, ...grantKeys], step: (tx) => mayGo(tx) && drop(tx, key) })
  }
  await runAll(store, deletions)
}

/** A workload's row limits only its calls in flight, so one that has none can always go. */
async function dropWorkloads(store: Store, { workloads }: InUse): Promise<void> {
  const deletions: Deletion[] = []
  for await (const [id] of store.reader.rows(WORKLOADS)) {
    const key = WORKLOADS.key(id)
    if (!workloads.has(id))
      deletions.push({ keys: [key], step: (tx) => tx.get(key)?.in_flight === 0 && tx.delete(key) })
  }
  await runAll(store, deletions)
}

/**
 * A grant with the same terms may be issued at any moment. So unused terms are marked first. A grant that was issued
 * before the mark shows in the listing after it, and one that is issued later removes the mark.
 */
async function dropTerms(store: Store, { terms }: InUse): Promise<void> {
  const unused = new Set<string>()
  for await (const [hash] of store.reader.rows(TERMS)) if (!terms.has(hash)) unused.add(hash)
  if (unused.size === 0) return
  const marks = [...unused].map((hash) => UNUSED_TERMS.key(hash))
  await runAll(
    store,
    marks.map((mark) => ({ keys: [mark], step: (tx) => tx.put(mark, true, tx.now + MARK_MS) })),
  )
  for await (const [, grant] of store.reader.rows(GRANTS)) unused.delete(grant.terms)
  const dropIfMarked = (hash: string): Deletion => {
    const [mark, key] = [UNUSED_TERMS.key(hash), TERMS.key(hash)]
    const step = (tx: Tx): void => {
      if (tx.get(mark) === true) tx.delete(key)
      tx.delete(mark)
    }
    return { keys: [mark, key], step }
  }
  await runAll(store, [...unused].map(dropIfMarked))
}

/** A value in memory may have fields that are undefined, which the listed one lacks, so their JSON is compared. */
function isUnchanged(now: unknown, listed: unknown): boolean {
  return JSON.stringify(now) === JSON.stringify(listed)
}

function drop(tx: Tx, key: Key): void {
  tx.delete(key)
  tx.publish(key)
}

async function runAll(store: Store, deletions: Deletion[]): Promise<void> {
  for (let start = 0; start < deletions.length; start += STEPS_AT_ONCE) {
    const some = deletions.slice(start, start + STEPS_AT_ONCE)
    await Promise.all(some.map(({ keys, step }) => store.transact(keys, step)))
  }
}
