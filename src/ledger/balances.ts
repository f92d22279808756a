import { type Amounts, addAll, exceeds, negated } from '../grants/amount.js'
import type { Grant } from '../grants/grant.js'
import type { Usage } from '../grants/meter.js'
import type { PoolUsage } from '../grants/pool.js'
import { type Entry, linesDrawn, type Recorded } from './entry.js'
import { fingerprintOf } from './fingerprint.js'

/** What a settle changes in the totals that its draw counted in. */
export function adjustment(draw: Entry, settle: Entry): Amounts {
  const bytes = (settle.bytes ?? 0) - (settle.held ?? 0)
  return settle.outcome === 'not_sent' ? { ...negated(draw.cost ?? {}), bytes } : { bytes }
}

/** A stream may outlast a refill or a pool's window. It then counts, and settles, where its last top-up did. */
export function movedBy(draw: Entry, topUp: Entry): Entry {
  return { ...draw, period: topUp.period, via: topUp.via, pool: topUp.pool }
}

interface Issued {
  revoked: boolean
  /** Undefined until its `issue` has been seen, which may be in another chain than its `revoke`. */
  transient?: boolean
  /** The last entry that issued or changed it. */
  pinned?: Pick<Recorded, 'id' | 'revision' | 'fingerprint'>
}

/** Balances as JSON: the entries of each map. */
export interface SavedBalances {
  totals: [string, Amounts][]
  slots: [string, number][]
  periods: [string, number][]
  windows: [string, number][]
  grants: [string, Issued][]
  open: [string, Entry][]
}

/**
 * Balances recomputed from entries alone. Each is a sum, and a draw is settled in its own chain, so chains can be
 * replayed one after another.
 */
export class Balances {
  /** By `GRANT`, `GRANT ALLOWANCE PERIOD` and `pool POOL WINDOW`. */
  readonly totals: Map<string, Amounts>
  /** By `GRANT`, `GRANT ALLOWANCE` and `pool POOL`. */
  readonly slots: Map<string, number>
  /** The current period by `GRANT ALLOWANCE`, if past the first. */
  readonly periods: Map<string, number>
  /** The end of the last window, by pool. */
  readonly windows: Map<string, number>
  readonly grants: Map<string, Issued>
  readonly open: Map<string, Entry>

  constructor(saved?: SavedBalances) {
    // Totals are added to in place.
    this.totals = new Map(structuredClone(saved?.totals))
    this.slots = new Map(saved?.slots)
    this.periods = new Map(saved?.periods)
    this.windows = new Map(saved?.windows)
    this.grants = new Map(saved?.grants)
    this.open = new Map(saved?.open)
  }

  /** Without the grants in `forgotten`. */
  save(forgotten: ReadonlySet<string>): SavedBalances {
    const kept = <V>(map: Map<string, V>): [string, V][] => [...map].filter(([key]) => !forgotten.has(grantOf(key)))
    const { totals, slots, periods, windows, grants, open } = this
    const saved = { totals: kept(totals), slots: kept(slots), periods: kept(periods), grants: kept(grants) }
    return structuredClone({ ...saved, windows: [...windows], open: [...open] })
  }

  /** Says what is wrong, if the entry cannot follow those before it. */
  apply(entry: Recorded): string | undefined {
    const { event, grant = '' } = entry
    if (event === 'issue' || event === 'revoke' || entry.fingerprint !== undefined) {
      this.grants.set(grant, amended(this.grants.get(grant), entry))
    } else if (event === 'renew' && entry.action === 'refill') {
      const line = `${grant} ${entry.allowance}`
      this.periods.set(line, Math.max(this.periods.get(line) ?? 0, entry.period ?? 0))
    } else if (event === 'draw') {
      this.open.set(entry.id, entry)
      this.count(entry, entry.cost ?? {}, 1)
    } else if (event === 'top_up' || event === 'settle') {
      const draw = this.open.get(entry.draw ?? '')
      if (draw === undefined) return `entry ${entry.id} belongs to draw ${entry.draw}, which is not open`
      if (event === 'top_up') {
        this.open.set(entry.draw ?? '', movedBy(draw, entry))
        this.count(entry, entry.cost ?? {}, 0)
      } else {
        this.open.delete(entry.draw ?? '')
        this.count(draw, adjustment(draw, entry), -1)
      }
    }
    return undefined
  }

  /** How a stored grant differs from what the ledger says of it. */
  checkGrant(id: string, grant: Grant, now: number): string | undefined {
    if (grant.id !== id) return `the row of grant ${id} holds another grant`
    const issued = this.grants.get(id)
    // The archive forgets transient grants that have ended, and a late write may bring a row back for a moment.
    if (issued?.transient === undefined) {
      return grant.transient && grant.ends_at < now ? undefined : `grant ${id} was never issued in the ledger`
    }
    if (issued.revoked !== (grant.revoked !== undefined)) return `grant ${id}: its revocation differs from the ledger`
    if (issued.pinned?.fingerprint !== fingerprintOf(grant).fingerprint) {
      return `grant ${id}: its holder, terms, limits or end time are not as entry ${issued.pinned?.id} left them`
    }
    let problem = this.compare(`grant ${id}`, grant.usage, id, id)
    for (const [name, line] of Object.entries(grant.lines)) {
      const key = `${id} ${name}`
      const period = this.periods.get(key) ?? 0
      if (line.period !== period) return `grant ${id}, ${name}: ${line.period} refills, the ledger has ${period}`
      problem ??= this.compare(`grant ${id}, ${name}`, line, `${key} ${period}`, key)
    }
    return problem
  }

  checkPool(id: string, usage: PoolUsage): string | undefined {
    const end = this.windows.get(id) ?? usage.window_end
    if (usage.window_end !== end) return `pool ${id}: its window differs from the ledger`
    if (end === 0) return this.compare(`pool ${id}`, { ...usage, used: {} }, '', `pool ${id}`)
    return this.compare(`pool ${id}`, usage, `pool ${id} ${end}`, `pool ${id}`)
  }

  /** What must have a stored balance: lasting grants, the allowances that they drew on, and pools in an open window. */
  expectedRows(now: number): string[] {
    const lasting = (key: string): boolean => this.grants.get(grantOf(key))?.transient === false
    const pools = [...this.windows].flatMap(([pool, end]) => (end > now ? [`pool ${pool}`] : []))
    return [...[...this.grants.keys(), ...this.slots.keys()].filter(lasting), ...pools]
  }

  private compare(what: string, usage: Usage, totalsKey: string, slotsKey: string): string | undefined {
    const totals = this.totals.get(totalsKey) ?? {}
    for (const unit of Object.keys({ ...totals, ...usage.used })) {
      const [stored, recorded] = [usage.used[unit] ?? 0, totals[unit] ?? 0]
      const differs = exceeds(stored, recorded) || exceeds(recorded, stored)
      if (differs) return `${what}: ${stored} ${unit} used, but the ledger adds up to ${recorded}`
    }
    const slots = this.slots.get(slotsKey) ?? 0
    return usage.in_flight === slots ? undefined : `${what}: ${usage.in_flight} in flight, but the ledger has ${slots}`
  }

  private count(draw: Entry, amounts: Amounts, slots: number): void {
    for (const [grant, allowance, period] of linesDrawn(draw)) {
      this.add(grant, grant, amounts, slots)
      this.add(`${grant} ${allowance} ${period}`, `${grant} ${allowance}`, amounts, slots)
    }
    if (draw.pool === undefined) return
    const [pool, end] = draw.pool
    this.add(`pool ${pool} ${end}`, `pool ${pool}`, amounts, slots)
    this.windows.set(pool, Math.max(this.windows.get(pool) ?? 0, end))
  }

  private add(totalsKey: string, slotsKey: string, amounts: Amounts, slots: number): void {
    const totals = this.totals.get(totalsKey) ?? {}
    addAll(totals, amounts)
    this.totals.set(totalsKey, totals)
    this.slots.set(slotsKey, (this.slots.get(slotsKey) ?? 0) + slots)
  }
}

function amended(known: Issued | undefined, { id, event, transient, revision, fingerprint }: Recorded): Issued {
  const later = fingerprint !== undefined && (revision ?? 0) >= (known?.pinned?.revision ?? 0)
  return {
    revoked: known?.revoked === true || event === 'revoke',
    transient: event === 'issue' ? transient === true : known?.transient,
    pinned: later ? { id, revision, fingerprint } : known?.pinned,
  }
}

function grantOf(key: string): string {
  return key.split(' ', 1)[0] ?? ''
}
