// What can be done to a grant that exists: revoke it, raise it, step it down.

import { isoDateOf } from '../../grants/dates.js'
import { type Grant, whyEnded } from '../../grants/grant.js'
import { exceeds } from '../../grants/meters/amount.js'
import type { Quota } from '../../grants/meters/meter.js'
import { Refusal } from '../../grants/refusal.js'
import type { Entry } from '../../ledger/entry.js'
import { fingerprintOf } from '../../ledger/fingerprint.js'
import type { Key, Store, Tx } from '../../store/store.js'
import { DESCENDANT_COUNTS, GRANTS } from '../../store/tables.js'
import { dropPending, pendingKey } from '../approvals/pending.js'
import { entryFor, lineageIn, saveGrant } from '../lineage.js'
import { barIn, barKey } from './bars.js'
import { byEndTime, descendantKeys, updateDescendantCounts } from './descendants.js'

export interface Actor {
  /** A user's name, the id of an ancestor, or `holder`. */
  by: string
  reason?: string
}

export interface Revocation extends Actor {
  /** False leaves a contract's workload unbarred, because a bar on its whole subject stands for it. */
  bars?: boolean
}

export interface Raise extends Actor {
  limits?: Quota
  /** Added to the end time. */
  extendMs?: number
}

/** The rows that an amendment of this grant touches. */
function amendKeys({ id, ancestors, workload }: Grant): Key[] {
  const ids = [id, ...ancestors]
  const bars = workload === undefined ? [] : [barKey({ kind: 'workload', name: workload })]
  return [...ids.map((one) => GRANTS.key(one)), ...descendantKeys(ids), pendingKey(ancestors.at(-1) ?? id), ...bars]
}

/** Ends a grant, and with it its subtree, since every draw looks at all ancestors. False if it was revoked before. */
function revokeIn(tx: Tx, id: string, { by, reason, bars = true }: Revocation): boolean {
  const [grant, ...ancestors] = lineageIn(tx, id)
  if (grant === undefined || grant.revoked !== undefined) return false
  if (whyEnded([grant, ...ancestors], tx.now) === undefined) {
    const subtree = byEndTime(tx.get(DESCENDANT_COUNTS.key(id))).map(([endsAt, count]): [number, number] => [
      endsAt,
      -count,
    ])
    updateDescendantCounts(tx, grant.ancestors, [[grant.ends_at, -1], ...subtree])
  }
  grant.revoked = { at: tx.now, by, reason }
  publish(tx, grant)
  tx.record({ ...entryFor('revoke', grant, grant.ancestors.at(-1)), by, reason })
  dropPending(tx, grant.ancestors.at(-1) ?? id, ({ askers }) => askers.includes(id))
  // Otherwise the holder of a revoked contract would simply negotiate another.
  if (grant.workload !== undefined && bars) barIn(tx, { kind: 'workload', name: grant.workload }, { by, reason })
  return true
}

export function revoke(store: Store, id: string, authority: Revocation): Promise<boolean | Refusal> {
  return amend(store, id, (tx) => revokeIn(tx, id, authority))
}

/** Raises limits or the end time. Only meters that the grant has can be raised, and nothing can be lowered. */
export function raise(store: Store, id: string, { by, reason, limits, extendMs = 0 }: Raise): Promise<true | Refusal> {
  return amendLive(store, id, (tx, grant, parent) => {
    const lower = limits && firstNotRaised(grant.limits, limits)
    if (lower !== undefined) {
      const detail = `This would lower limits.${lower}, not raise it; a meter that the grant lacks has no limit.`
      return new Refusal('invalid_request', detail)
    }
    const ends_at = grant.ends_at + extendMs
    if (parent !== undefined && ends_at > parent.ends_at) {
      return new Refusal('invalid_request', `A child cannot outlive its parent; raise ${parent.id} first.`)
    }
    updateDescendantCounts(tx, grant.ancestors, [
      [grant.ends_at, -1],
      [ends_at, 1],
    ])
    const before = grant.limits
    grant.ends_at = ends_at
    grant.limits = {
      totals: { ...before.totals, ...limits?.totals },
      rate: limits?.rate ?? before.rate,
      in_flight: limits?.in_flight ?? before.in_flight,
    }
    const data = { limits: grant.limits, before }
    recordChange(tx, grant, { event: 'raise', by, reason, expires_at: isoDateOf(ends_at, tx.corrections), data })
    return true
  })
}

/** The holder gives up all but some classes or allowances, for good, and for its descendants too. */
export function stepDown(store: Store, id: string, keep: NonNullable<Grant['only']>): Promise<true | Refusal> {
  return amendLive(store, id, (tx, grant) => {
    const { classes, allowances } = grant.only ?? {}
    const only = { classes: both(classes, keep.classes), allowances: both(allowances, keep.allowances) }
    if (JSON.stringify(only) === JSON.stringify(grant.only)) return true
    grant.only = only
    recordChange(tx, grant, { event: 'step_down', by: 'holder', data: only })
    return true
  })
}

/** It keeps the order of `had` and repeats nothing, so that asking for the same again changes nothing. */
function both<T>(had: T[] | undefined, kept: T[] | undefined): T[] | undefined {
  return kept === undefined ? had : (had?.filter((item) => kept.includes(item)) ?? [...new Set(kept)])
}

/** Stores a change to what a grant allows, with the entry by which `verify` will know it. */
export function recordChange(tx: Tx, grant: Grant, entry: Entry): void {
  grant.revision = (grant.revision ?? 0) + 1
  publish(tx, grant)
  tx.record({ ...entryFor(entry.event, grant, grant.ancestors.at(-1)), ...entry, ...fingerprintOf(grant) })
}

async function amend<R>(store: Store, id: string, step: (tx: Tx) => R): Promise<R | Refusal> {
  const grant = await store.peek(GRANTS.key(id))
  if (grant === undefined) return new Refusal('not_found', `There is no grant ${id}.`)
  return store.transact(amendKeys(grant), step, { allowOnLowDisk: true })
}

function amendLive<R>(
  store: Store,
  id: string,
  step: (tx: Tx, grant: Grant, parent?: Grant) => R,
): Promise<R | Refusal> {
  return amend(store, id, (tx) => {
    const [grant, ...ancestors] = lineageIn(tx, id)
    if (grant === undefined) return new Refusal('not_found', `There is no grant ${id}.`)
    return whyEnded([grant, ...ancestors], tx.now) ?? step(tx, grant, ancestors[0])
  })
}

function publish(tx: Tx, grant: Grant): void {
  saveGrant(tx, grant)
  tx.publish(GRANTS.key(grant.id))
}

function firstNotRaised(before: Quota, after: Quota): string | undefined {
  for (const [unit, limit] of Object.entries(after.totals)) {
    const had = before.totals[unit]
    if (had === undefined || exceeds(had, limit)) return unit
  }
  if (after.in_flight !== undefined && after.in_flight < (before.in_flight ?? Infinity)) return 'in_flight'
  const speed = ({ rate }: Quota): number => (rate === undefined ? Infinity : rate.count / rate.per_ms)
  return speed(after) < speed(before) && after.rate !== undefined ? 'rate' : undefined
}
