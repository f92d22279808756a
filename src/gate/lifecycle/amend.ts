// What can be done to a grant that exists: revoke it, raise it, step it down.

import { isoDateOf } from '../../grants/dates.js'
import { type Grant, whyEnded } from '../../grants/grant.js'
import { exceeds } from '../../grants/meters/amount.js'
import type { Quota } from '../../grants/meters/meter.js'
import { Refusal } from '../../grants/refusal.js'
import type { Entry } from '../../ledger/entry.js'
import { fingerprintOf } from '../../ledger/fingerprint.js'
import type { Store, Tx } from '../../store/store.js'
import type { Key } from '../../store/table.js'
import { DESCENDANT_COUNTS, GRANTS } from '../../store/tables.js'
import { dropPending, pendingKey, prolongPending } from '../approvals/pending.js'
import { entryFor, lineageIn, lineageRows, rootOf, saveGrant } from '../lineage.js'
import { type Actor, barIn, barKey } from './bars.js'
import { byEndTime, descendantKeys, updateDescendantCounts } from './descendants.js'

export interface Revocation extends Actor {
  /** Whether a contract's workload is barred too. Set it to false when the whole subject has been barred. */
  bars?: boolean
}

export interface Raise extends Actor {
  limits?: Quota
  /** How much is added to the grant's end time. */
  extendMs?: number
}

type Amendment<R> = (tx: Tx, grant: Grant, parent?: Grant) => R

/** The rows that an amendment of this grant touches. */
function amendKeys(grant: Grant): Key[] {
  const { id, ancestors, workload } = grant
  const ids = [id, ...ancestors]
  const bars = workload === undefined ? [] : [barKey({ kind: 'workload', name: workload })]
  return [...ids.map((one) => GRANTS.key(one)), ...descendantKeys(ids), pendingKey(rootOf(grant)), ...bars]
}

/**
 * Ends a grant, and with it its subtree, since every draw checks all ancestors. Gives false if it was revoked before.
 */
function revokeIn(tx: Tx, id: string, { by, reason, bars = true }: Revocation): boolean {
  const [grant, ...ancestors] = lineageIn(tx, id)
  if (grant === undefined || grant.revoked !== undefined) return false
  if (whyEnded([grant, ...ancestors], tx.now) === undefined) {
    const descendants = byEndTime(tx.get(DESCENDANT_COUNTS.key(id)))
    const removed = descendants.map(({ endsAt, count }) => ({ endsAt, count: -count }))
    updateDescendantCounts(tx, grant.ancestors, { endsAt: grant.ends_at, count: -1 }, ...removed)
  }
  grant.revoked = { at: tx.now, by, reason }
  saveAndPublish(tx, grant)
  tx.record({ ...entryFor('revoke', grant), by, reason })
  dropPending(tx, rootOf(grant), ({ askers }) => askers.includes(id))
  // Otherwise the holder of a revoked contract would simply negotiate another.
  if (grant.workload !== undefined && bars) barIn(tx, { kind: 'workload', name: grant.workload }, { by, reason })
  return true
}

export function revoke(store: Store, id: string, revocation: Revocation): Promise<boolean | Refusal> {
  return amend(store, id, (tx) => revokeIn(tx, id, revocation))
}

/**
 * Revokes a grant unless model calls of its tree are open, which would be cut and charged their whole reservations.
 * Then it only stops new draws, and refuses with `budget_held`.
 */
export function revokeIfDrained(store: Store, id: string, revocation: Revocation): Promise<boolean | Refusal> {
  return amend(store, id, (tx) => {
    const lineage = lineageIn(tx, id)
    const [grant] = lineage
    const hasOpenCalls = Object.values(grant?.usage.held ?? {}).some((amount) => exceeds(amount, 0))
    if (grant === undefined || !hasOpenCalls || whyEnded(lineage, tx.now)) return revokeIn(tx, id, revocation)
    if (!grant.draining) saveAndPublish(tx, Object.assign(grant, { draining: true }))
    return new Refusal('budget_held', 'Model calls of the grant are still open. It admits no new requests.')
  })
}

/** Raises limits or the end time. Only meters that the grant has can be raised, and nothing can be lowered. */
export function raise(store: Store, id: string, { by, reason, limits, extendMs = 0 }: Raise): Promise<true | Refusal> {
  return amendActive(store, id, (tx, grant, parent) => {
    const lower = limits && firstLowered(grant.limits, limits)
    if (lower !== undefined) {
      const detail = `This would lower limits.${lower}, not raise it; a meter that the grant lacks has no limit.`
      return new Refusal('invalid_request', detail)
    }
    const endsAt = grant.ends_at + extendMs
    if (parent !== undefined && endsAt > parent.ends_at) {
      return new Refusal('invalid_request', `A child cannot outlive its parent; raise ${parent.id} first.`)
    }
    updateDescendantCounts(tx, grant.ancestors, { endsAt: grant.ends_at, count: -1 }, { endsAt, count: 1 })
    const before = grant.limits
    const previous_end = extendMs > 0 ? isoDateOf(grant.ends_at, tx.corrections) : undefined
    grant.ends_at = endsAt
    prolongPending(tx, rootOf(grant), grant)
    grant.limits = {
      totals: { ...before.totals, ...limits?.totals },
      rate: limits?.rate ?? before.rate,
      in_flight: limits?.in_flight ?? before.in_flight,
    }
    const data = { limits: grant.limits, before, previous_end }
    recordChange(tx, grant, { event: 'raise', by, reason, expires_at: isoDateOf(endsAt, tx.corrections), data })
    return true
  })
}

/** Puts off the end of each ancestor as far as a grant needs for `extendMs`. It starts at the root, as `raise` requires. */
export async function extendAncestors(store: Store, id: string, change: Raise): Promise<Refusal | undefined> {
  const { by, reason, limits, extendMs = 0 } = change
  const [grant, ...ancestors] = await lineageRows(store, id)
  // A raise that will be refused must change no ancestor. `raise` then says why.
  if (grant === undefined || whyEnded([grant, ...ancestors], store.now())) return undefined
  if (limits !== undefined && firstLowered(grant.limits, limits) !== undefined) return undefined
  for (const ancestor of ancestors.reverse()) {
    const lackingMs = grant.ends_at + extendMs - ancestor.ends_at
    const raised = lackingMs > 0 && (await raise(store, ancestor.id, { by, reason, extendMs: lackingMs }))
    if (raised instanceof Refusal) return raised
  }
  return undefined
}

/** The holder gives up all but some classes or allowances, for good, and for its descendants too. */
export function stepDown(store: Store, id: string, keep: NonNullable<Grant['only']>): Promise<true | Refusal> {
  return amendActive(store, id, (tx, grant) => {
    const { classes, allowances } = grant.only ?? {}
    const only = { classes: intersect(classes, keep.classes), allowances: intersect(allowances, keep.allowances) }
    if (JSON.stringify(only) === JSON.stringify(grant.only)) return true
    const data = { ...only, before: grant.only }
    grant.only = only
    recordChange(tx, grant, { event: 'step_down', by: 'holder', data })
    return true
  })
}

/**
 * Undefined stands for everything. The order of `before` is kept, so that asking for the same again changes nothing.
 */
function intersect<T>(before: T[] | undefined, kept: T[] | undefined): T[] | undefined {
  return kept === undefined ? before : (before?.filter((item) => kept.includes(item)) ?? [...new Set(kept)])
}

/** Stores a change to what a grant allows, with the entry by which `verify` will know it. */
export function recordChange(tx: Tx, grant: Grant, entry: Entry): void {
  grant.revision = (grant.revision ?? 0) + 1
  saveAndPublish(tx, grant)
  tx.record({ ...entryFor(entry.event, grant), ...entry, ...fingerprintOf(grant) })
}

/** Runs a step with a grant's `amendKeys`. It runs on a low disk too, so that a runaway agent can always be stopped. */
async function amend<R>(store: Store, id: string, step: (tx: Tx) => R): Promise<R | Refusal> {
  const grant = await store.peek(GRANTS.key(id))
  if (grant === undefined) return new Refusal('not_found', `There is no grant ${id}.`)
  return store.transact(amendKeys(grant), step, { allowOnLowDisk: true })
}

/** Like `amend`, but refuses if the grant has ended. */
function amendActive<R>(store: Store, id: string, step: Amendment<R>): Promise<R | Refusal> {
  return amend(store, id, (tx) => {
    const [grant, ...ancestors] = lineageIn(tx, id)
    if (grant === undefined) return new Refusal('not_found', `There is no grant ${id}.`)
    return whyEnded([grant, ...ancestors], tx.now) ?? step(tx, grant, ancestors[0])
  })
}

/** Stores a grant, and tells every node that it has changed. */
function saveAndPublish(tx: Tx, grant: Grant): void {
  saveGrant(tx, grant)
  tx.publish(GRANTS.key(grant.id))
}

/** Names the first meter that `after` would make tighter. Adding a meter does that too, since there was no limit. */
function firstLowered(before: Quota, after: Quota): string | undefined {
  for (const [unit, limit] of Object.entries(after.totals)) {
    const oldLimit = before.totals[unit]
    if (oldLimit === undefined || exceeds(oldLimit, limit)) return unit
  }
  if (after.in_flight !== undefined && after.in_flight < (before.in_flight ?? Infinity)) return 'in_flight'
  const speed = ({ rate }: Quota): number => (rate === undefined ? Infinity : rate.count / rate.per_ms)
  return speed(after) < speed(before) && after.rate !== undefined ? 'rate' : undefined
}
