// The store steps that take from meters: the draw and the top-up. Each writes its rows and its ledger entry together.

import type { LineageAllowance } from '../grants/grant.js'
import { type Amounts, addAll } from '../grants/meters/amount.js'
import { checkTotals, type Meter, metersAlong, type Remaining, remainingOf } from '../grants/meters/check.js'
import { charge, hold, type Usage } from '../grants/meters/meter.js'
import { Refusal } from '../grants/refusal.js'
import type { DrawnAllowance, Entry } from '../ledger/entry.js'
import type { Tx } from '../store/store.js'
import { consume, renew } from './approvals/steps.js'
import { withFirstBlock } from './byte-counter.js'
import { type DrawPlan, lineageAllowances } from './check.js'
import { entryFor, saveGrant } from './lineage.js'
import { addSharedMeters, attemptsKey, type MatchedRequest } from './match.js'

/** What the draw step recorded, and what the meters had left after it. */
export interface DrawRecord {
  id: string
  entry: Entry
  remaining: Remaining
}

/** Carries out a plan that `checkDraw` made in the same step. `shown` is the operation as the ledger may show it. */
export function writeDraw(
  tx: Tx,
  matched: MatchedRequest,
  { lineage, meters, attested }: DrawPlan,
  shown: Pick<Entry, 'target' | 'args'>,
): DrawRecord {
  const { grant, operation, digest } = matched
  const cost = withFirstBlock(matched.cost, meters)
  for (const { quota, usage } of meters) charge(quota, usage, cost, tx.now)
  const reserved = operation.reservation
  if (reserved !== undefined) for (const { usage } of meters) hold(usage, reserved)
  saveMeters(tx, matched, lineage, meters)
  if (attested !== undefined) renew(tx, attested.renewals, attested.approval)
  if (attested?.approval !== undefined) consume(tx, attested.approval)

  const remaining = remainingOf(meters, tx.now)
  // The entry is one literal, with room for the time that the store sets, so that V8 gives every draw the same shape.
  // Without this and the like in `settleEntry`, the site door served 8% fewer requests on Node 20.
  const entry: Entry = {
    time: undefined,
    event: 'draw',
    grant: grant.id,
    root: grant.root === grant.id ? undefined : grant.root,
    agent: grant.agent,
    task: grant.task,
    workload: grant.workload,
    door: operation.door,
    allowance: lineage[0]?.allowance.name,
    class: operation.class,
    operation: operation.method,
    target: shown.target,
    host: operation.host,
    cost,
    remaining: remaining.remaining,
  }
  addPlacement(entry, matched, lineage, meters)
  if (reserved !== undefined) entry.reserved = reserved
  if (shown.args !== undefined) entry.args = shown.args
  if (attested !== undefined && attested.evidence.length > 0) entry.attestation = attested.evidence
  if (digest !== undefined) entry.digest = digest
  if (operation.ledgerData !== undefined) entry.data = operation.ledgerData
  const id = tx.record(entry)

  if (digest !== undefined) {
    // Whoever approved this repeat was shown the attempt of unknown outcome, so the new attempt replaces that one.
    const running = (tx.get(attemptsKey(grant.root, digest)) ?? []).filter(({ state }) => state === 'running')
    tx.put(attemptsKey(grant.root, digest), [...running, { draw: id, time: tx.now, grant: grant.id, state: 'running' }])
  }
  return { id, entry, remaining }
}

/** Reserves more for the running draw `id`. `needed` must fit, and `withSpare` then says how much is taken. */
export function topUp(
  tx: Tx,
  matched: MatchedRequest,
  id: string,
  needed: Amounts,
  withSpare: (meters: readonly Meter[]) => Amounts,
): Entry | Refusal {
  const { grant, operation, pool } = matched
  const lineage = lineageAllowances(tx, matched)
  if (lineage instanceof Refusal) return lineage
  if (!tx.isUnsettled(id))
    return new Refusal('store_unavailable', 'The request was settled while it was still running.')
  const meters = addSharedMeters(metersAlong(lineage), tx, grant, pool)
  const refusal = checkTotals(meters, needed, tx.now)
  if (refusal !== undefined) return refusal
  const cost = withSpare(meters)
  for (const { usage } of meters) addAll(usage.used, cost)
  saveMeters(tx, matched, lineage, meters)
  const allowance = lineage[0]?.allowance.name
  const entry = { ...entryFor('top_up', grant), door: operation.door, allowance, draw: id, cost }
  addPlacement(entry, matched, lineage, meters)
  tx.record(entry)
  return entry
}

function saveMeters(tx: Tx, matched: MatchedRequest, lineage: LineageAllowance[], meters: Meter[]): void {
  const { keys, poolKey, workloadKey } = matched.grant
  let index = 0
  for (const { grant, allowance, usage } of lineage) {
    grant.lines[allowance.name] = usage
    saveGrant(tx, grant, keys[index++])
  }
  for (const { kind, usage } of meters) {
    if (kind === 'pool') tx.put<Usage>(poolKey, usage)
    if (kind === 'workload' && workloadKey !== undefined) tx.put(workloadKey, usage)
  }
}

/** Adds to an entry every period and window that it counted in, so that balances follow from the ledger alone. */
function addPlacement(entry: Entry, matched: MatchedRequest, lineage: LineageAllowance[], meters: Meter[]): void {
  if (lineage[0]?.usage.period) entry.period = lineage[0].usage.period
  if (lineage.length > 1) {
    entry.via = lineage
      .slice(1)
      .map(({ grant, allowance, usage }): DrawnAllowance => [grant.id, allowance.name, usage.period])
  }
  // Each grant of the lineage has two meters, its allowance's and its own, and the pool's meter comes after them.
  if (matched.pool !== undefined) entry.pool = [matched.grant.poolId, meters[lineage.length * 2]?.windowEnd ?? 0]
}
