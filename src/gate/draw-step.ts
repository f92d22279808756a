// The steps that take from meters. Each writes its rows and its entry together.

import type { LineageAllowance } from '../grants/grant.js'
import { addAll } from '../grants/meters/amount.js'
import { checkTotals, type Meter, metersAlong, type Remaining, remainingOf } from '../grants/meters/check.js'
import { charge, left, type Usage } from '../grants/meters/meter.js'
import { Refusal } from '../grants/refusal.js'
import type { Drawn, Entry } from '../ledger/entry.js'
import type { Tx } from '../store/store.js'
import { consume, renew } from './approvals/steps.js'
import { type DrawPlan, lineageAllowances } from './check.js'
import { entryFor, saveGrant } from './lineage.js'
import { addSharedMeters, attemptsKey, type MatchedRequest } from './match.js'

const FIRST_BLOCK_BYTES = 64 * 1024
const MAX_BLOCK_BYTES = 8 * 2 ** 20
/** A block is at most this part of what is left, so that streams that have only begun do not starve each other. */
const BLOCK_SHARE = 16

export interface DrawRecord {
  id: string
  entry: Entry
  standing: Remaining
}

/** `shown` is the operation as the ledger may show it. */
export function draw(
  tx: Tx,
  matched: MatchedRequest,
  plan: DrawPlan,
  shown: Pick<Entry, 'target' | 'args'>,
): DrawRecord {
  const { links, meters, attested } = plan
  const { grant, operation, digest } = matched
  const room = bytesLeft(meters)
  const block = Math.min(FIRST_BLOCK_BYTES, Math.ceil(room / BLOCK_SHARE))
  const cost = room === Infinity ? matched.cost : Object.assign({}, matched.cost, { bytes: block })
  for (const { quota, usage } of meters) charge(quota, usage, cost, tx.now)
  save(tx, matched, links, meters)
  if (attested !== undefined) renew(tx, attested.renewals, attested.approval)
  if (attested?.approval !== undefined) consume(tx, attested.approval)

  const standing = remainingOf(meters, tx.now)
  // One literal, so that every draw has the same shape: this and its JSON are most of what a request costs.
  const entry: Entry = {
    time: undefined,
    event: 'draw',
    grant: grant.id,
    root: grant.root === grant.id ? undefined : grant.root,
    agent: grant.agent,
    task: grant.task,
    workload: grant.workload,
    door: operation.door,
    allowance: links[0]?.allowance.name,
    class: operation.class,
    operation: operation.method,
    target: shown.target,
    host: operation.host,
    cost,
    remaining: standing.remaining,
  }
  recordPeriods(entry, matched, links, meters)
  if (shown.args !== undefined) entry.args = shown.args
  if (attested !== undefined && attested.evidence.length > 0) entry.attestation = attested.evidence
  if (digest !== undefined) entry.digest = digest
  const id = tx.record(entry)

  if (digest !== undefined) {
    // Whoever approved this repeat was shown the attempt of unknown outcome, which it now replaces.
    const running = (tx.get(attemptsKey(grant.root, digest)) ?? []).filter(({ state }) => state === 'running')
    tx.put(attemptsKey(grant.root, digest), [...running, { draw: id, time: tx.now, grant: grant.id, state: 'running' }])
  }
  return { id, entry, standing }
}

/** Draws `needed` more bytes for an open stream, and a block beyond them that grows with what it has moved. */
export function topUp(tx: Tx, matched: MatchedRequest, id: string, needed: number, held: number): Entry | Refusal {
  const links = lineageAllowances(tx, matched)
  if (links instanceof Refusal) return links
  if (!tx.unsettled(id)) return new Refusal('store_unavailable', 'The request was settled while it was still running.')
  const meters = addSharedMeters(metersAlong(links), tx, matched.grant, matched.pool)
  const short = checkTotals(meters, { bytes: needed }, tx.now)
  if (short !== undefined) return short
  const spare = Math.floor((bytesLeft(meters) - needed) / BLOCK_SHARE)
  const cost = { bytes: needed + Math.min(spare, Math.max(held, FIRST_BLOCK_BYTES), MAX_BLOCK_BYTES) }
  for (const { usage } of meters) addAll(usage.used, cost)
  save(tx, matched, links, meters)
  const { grant, operation } = matched
  const entry = {
    ...entryFor('top_up', grant, grant.root),
    door: operation.door,
    allowance: links[0]?.allowance.name,
    draw: id,
    cost,
  }
  recordPeriods(entry, matched, links, meters)
  tx.record(entry)
  return entry
}

function bytesLeft(meters: readonly Meter[]): number {
  let least = Infinity
  for (const { quota, usage } of meters) {
    if (quota.totals.bytes !== undefined) least = Math.min(least, Number(left(quota, usage, 'bytes')))
  }
  return least
}

function save(tx: Tx, matched: MatchedRequest, links: readonly LineageAllowance[], meters: readonly Meter[]): void {
  const { keys, poolKey, workloadKey } = matched.grant
  let index = 0
  for (const { grant, allowance, line } of links) {
    grant.lines[allowance.name] = line
    saveGrant(tx, grant, keys[index++])
  }
  for (const { kind, usage } of meters) {
    if (kind === 'pool') tx.put<Usage>(poolKey, usage)
    if (kind === 'workload' && workloadKey !== undefined) tx.put(workloadKey, usage)
  }
}

/** Notes in an entry every period and window that it counted in, so that balances follow from the ledger alone. */
function recordPeriods(
  entry: Entry,
  matched: MatchedRequest,
  links: readonly LineageAllowance[],
  meters: readonly Meter[],
): void {
  if (links[0]?.line.period) entry.period = links[0].line.period
  if (links.length > 1) {
    entry.via = links.slice(1).map(({ grant, allowance, line }): Drawn => [grant.id, allowance.name, line.period])
  }
  if (matched.pool !== undefined) entry.pool = [matched.grant.poolId, meters[links.length * 2]?.windowEnd ?? 0]
}
