// What can be done to a grant that exists: revoke it, raise it, step it down.
import { exceeds } from '../grants/amount.js'
import { type Grant, whyEnded } from '../grants/grant.js'
import type { Quota } from '../grants/meter.js'
import { Refusal } from '../grants/refusal.js'
import { BROODS, GRANTS } from '../store/kinds.js'
import type { Key, Store, Tx } from '../store/store.js'
import { barIn, barKey } from './bars.js'
import { broodKeys, byEndTime, changeBroods } from './broods.js'
import { entryFor, lineageIn, saveGrant } from './callers.js'

export interface Authority {
  /** A user's name, the id of an ancestor, or `holder`. */
  by: string
  reason?: string
}

export interface Revocation extends Authority {
  /** False leaves a contract's workload unbarred, because a bar on its whole subject stands for it. */
  bars?: boolean
}

export interface Raise extends Authority {
  limits?: Quota
  /** Added to the end time. */
  extendMs?: number
}

/** The rows that an amendment of this grant touches. */
export function amendKeys(grant: Pick<Grant, 'id' | 'ancestors' | 'workload'>): Key[] {
  const ids = [grant.id, ...grant.ancestors]
  const bars = grant.workload === undefined ? [] : [barKey({ kind: 'workload', name: grant.workload })]
  return [...ids.map((id) => GRANTS.key(id)), ...broodKeys(ids), ...bars]
}

/** Ends a grant, and with it its subtree, since every draw looks at all ancestors. False if it was revoked before. */
export function revokeIn(tx: Tx, id: string, { by, reason, bars = true }: Revocation): boolean {
  const [grant, ...ancestors] = lineageIn(tx, id)
  if (grant === undefined || grant.revoked !== undefined) return false
  if (whyEnded([grant, ...ancestors], tx.now) === undefined) {
    const subtree = byEndTime(tx.get(BROODS.key(id))).map(([endsAt, count]): [number, number] => [endsAt, -count])
    changeBroods(tx, grant.ancestors, [[grant.ends_at, -1], ...subtree])
  }
  grant.revoked = { at: tx.now, by, reason }
  publish(tx, grant)
  tx.record({ ...entryFor('revoke', grant, grant.ancestors.at(-1)), by, reason })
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
    changeBroods(tx, grant.ancestors, [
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
    publish(tx, grant)
    const data = { limits: grant.limits, before }
    tx.record({
      ...entryFor('raise', grant, grant.ancestors.at(-1)),
      by,
      reason,
      expires_at: new Date(ends_at).toISOString(),
      data,
    })
    return true
  })
}

/** The holder gives up all but some classes or allowances, for good, and for its descendants too. */
export function stepDown(store: Store, id: string, keep: NonNullable<Grant['only']>): Promise<true | Refusal> {
  const both = <T>(had?: T[], kept?: T[]): T[] | undefined => kept?.filter((item) => had?.includes(item) ?? true) ?? had
  return amendLive(store, id, (tx, grant) => {
    const { classes, allowances } = grant.only ?? {}
    const only = { classes: both(classes, keep.classes), allowances: both(allowances, keep.allowances) }
    if (JSON.stringify(only) === JSON.stringify(grant.only)) return true
    grant.only = only
    publish(tx, grant)
    tx.record({ ...entryFor('step_down', grant, grant.ancestors.at(-1)), by: 'holder', data: only })
    return true
  })
}

async function amend<R>(store: Store, id: string, step: (tx: Tx) => R): Promise<R | Refusal> {
  const grant = await store.peek(GRANTS.key(id))
  if (grant === undefined) return new Refusal('not_found', `There is no grant ${id}.`)
  return store.transact(amendKeys(grant), step, { essential: true })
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
  tx.announce(GRANTS.key(grant.id))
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
