import type { Grant } from '../grants/grant.js'
import { type Amounts, addAll, differs } from '../grants/meters/amount.js'
import type { PoolUsage, Usage } from '../grants/meters/meter.js'
import { allowancesDrawn, type Entry, type Recorded, type Reservation } from './entry.js'
import { fingerprintOf } from './fingerprint.js'
import { adjustments, contradiction, reserve } from './reservations.js'

/** What the ledger says of one grant. */
interface IssuedRecord {
  revoked: boolean
  /** This is undefined until the grant's `issue` has been seen, which may be in another chain than its `revoke`. */
  transient?: boolean
  /** The last entry that issued or changed the grant. */
  pinned?: Pick<Recorded, 'id' | 'revision' | 'fingerprint'>
}

/** Balances as an archive stores them, with each map as a list of its entries. */
export interface SavedBalances {
  totals: [string, Amounts][]
  slots: [string, number][]
  periods: [string, number][]
  windows: [string, number][]
  grants: [string, IssuedRecord][]
  open: [string, Entry][]
  /** Balances that were saved in store format 1 lack this. */
  reserved?: [string, Reservation[]][]
}

/**
 * Recomputes every balance from ledger entries alone, so that `verify` can compare the store's rows with them. Each
 * balance is a sum, and a draw is settled in its own chain, so the chains can be replayed one after another.
 */
export class Balances {
  /** What has been used, by `GRANT`, `GRANT ALLOWANCE PERIOD` and `pool POOL WINDOW`. */
  private readonly totals: Map<string, Amounts>
  /** How many requests are in flight, by `GRANT`, `GRANT ALLOWANCE` and `pool POOL`. */
  private readonly slots: Map<string, number>
  /** The current period by `GRANT ALLOWANCE`, if past the first. */
  private readonly periods: Map<string, number>
  /** The end of the last window, by pool. */
  private readonly windows: Map<string, number>
  readonly grants: Map<string, IssuedRecord>
  /** Unsettled draws by id. Each has the placement of its last top-up, where a settle of store format 1 counted. */
  readonly open: Map<string, Entry>
  /** What each unsettled draw and its top-ups have reserved, by the id of the draw. */
  private readonly reserved: Map<string, Reservation[]>

  constructor(saved?: SavedBalances) {
    // The totals are copied, because they are added to in place.
    this.totals = new Map(structuredClone(saved?.totals))
    this.slots = new Map(saved?.slots)
    this.periods = new Map(saved?.periods)
    this.windows = new Map(saved?.windows)
    this.grants = new Map(saved?.grants)
    this.open = new Map(saved?.open)
    this.reserved = new Map(saved?.reserved)
  }

  /** Gives the balances to be stored, without those of the grants in `forgotten`. */
  save(forgotten: ReadonlySet<string>): SavedBalances {
    const kept = <V>(map: Map<string, V>): [string, V][] => [...map].filter(([key]) => !forgotten.has(grantOf(key)))
    const { totals, slots, periods, windows, grants, open, reserved } = this
    const saved = { totals: kept(totals), slots: kept(slots), periods: kept(periods), grants: kept(grants) }
    return structuredClone({ ...saved, windows: [...windows], open: [...open], reserved: [...reserved] })
  }

  /** Counts the next entry of a chain. Says what is wrong, if the entry cannot follow those before it. */
  apply(entry: Recorded): string | undefined {
    const { event, grant = '' } = entry
    if (event === 'issue' || event === 'revoke' || entry.fingerprint !== undefined) {
      this.grants.set(grant, amended(this.grants.get(grant), entry))
    } else if (event === 'renew' && entry.action === 'refill') {
      keepHighest(this.periods, `${grant} ${entry.allowance}`, entry.period ?? 0)
    } else if (event === 'draw') {
      this.open.set(entry.id, entry)
      this.reserved.set(entry.id, reserve([], entry))
      this.count(entry, entry)
      this.countSlots(entry, 1)
    } else if (event === 'top_up' || event === 'settle') {
      const { draw: id = '' } = entry
      const draw = this.open.get(id)
      if (draw === undefined) return `entry ${entry.id} belongs to draw ${entry.draw}, which is not open`
      if (event === 'settle') return this.settle(id, draw, entry)
      this.topUp(id, draw, entry)
    }
    return undefined
  }

  /** Says how a stored grant differs from what the ledger says of it, if it does. */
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
    for (const [name, usage] of Object.entries(grant.lines)) {
      const key = `${id} ${name}`
      const period = this.periods.get(key) ?? 0
      if (usage.period !== period) return `grant ${id}, ${name}: ${usage.period} refills, the ledger has ${period}`
      problem ??= this.compare(`grant ${id}, ${name}`, usage, `${key} ${period}`, key)
    }
    return problem
  }

  /** Says how a stored pool differs from what the ledger says of it, if it does. */
  checkPool(id: string, usage: PoolUsage): string | undefined {
    const end = this.windows.get(id) ?? usage.window_end
    if (usage.window_end !== end) return `pool ${id}: its window differs from the ledger`
    // A pool without a window limits no totals, so only its slots are compared.
    if (end === 0) return this.compare(`pool ${id}`, { ...usage, used: {} }, '', `pool ${id}`)
    return this.compare(`pool ${id}`, usage, `pool ${id} ${end}`, `pool ${id}`)
  }

  /**
   * Lists what must have a stored balance: lasting grants, the allowances that they drew on, and pools in an open
   * window.
   */
  expectedRows(now: number): string[] {
    const lasting = (key: string): boolean => this.grants.get(grantOf(key))?.transient === false
    const pools = [...this.windows].flatMap(([pool, end]) => (end > now ? [`pool ${pool}`] : []))
    return [...[...this.grants.keys(), ...this.slots.keys()].filter(lasting), ...pools]
  }

  private compare(what: string, usage: Usage, totalsKey: string, slotsKey: string): string | undefined {
    const totals = this.totals.get(totalsKey) ?? {}
    for (const unit of Object.keys({ ...totals, ...usage.used })) {
      const [stored, recorded] = [usage.used[unit] ?? 0, totals[unit] ?? 0]
      if (differs(stored, recorded)) return `${what}: ${stored} ${unit} used, but the ledger adds up to ${recorded}`
    }
    const slots = this.slots.get(slotsKey) ?? 0
    return usage.in_flight === slots ? undefined : `${what}: ${usage.in_flight} in flight, but the ledger has ${slots}`
  }

  private topUp(id: string, draw: Entry, topUp: Entry): void {
    const reserved = this.reserved.get(id)
    if (reserved !== undefined) this.reserved.set(id, reserve(reserved, topUp))
    this.open.set(id, { ...draw, period: topUp.period, via: topUp.via, pool: topUp.pool })
    this.count(draw, topUp)
  }

  /** Each request is checked by itself, since the usage of others could hide that one returned too much. */
  private settle(id: string, draw: Entry, settle: Recorded): string | undefined {
    const reserved = this.reserved.get(id)
    const problem = reserved && contradiction(reserved, draw, settle)
    if (problem !== undefined) return `entry ${settle.id} ${problem}`
    this.open.delete(id)
    this.reserved.delete(id)
    for (const adjustment of adjustments(draw, settle)) this.count(draw, adjustment)
    this.countSlots(draw, -1)
    return undefined
  }

  /** Adds the cost of `counted` to the totals of the draw's grants, in the periods and the window of `counted`. */
  private count(draw: Entry, counted: Partial<Reservation>): void {
    const { cost = {}, pool } = counted
    for (const [grant, allowance, period] of allowancesDrawn(draw, counted)) {
      this.addTotals(grant, cost)
      this.addTotals(`${grant} ${allowance} ${period}`, cost)
    }
    if (pool === undefined) return
    const [name, end] = pool
    this.addTotals(`pool ${name} ${end}`, cost)
    keepHighest(this.windows, name, end)
  }

  private addTotals(key: string, amounts: Amounts): void {
    const totals = this.totals.get(key) ?? {}
    addAll(totals, amounts)
    this.totals.set(key, totals)
  }

  private countSlots(draw: Entry, change: number): void {
    const add = (key: string): unknown => this.slots.set(key, (this.slots.get(key) ?? 0) + change)
    for (const [grant, allowance] of allowancesDrawn(draw)) {
      add(grant)
      add(`${grant} ${allowance}`)
    }
    if (draw.pool !== undefined) add(`pool ${draw.pool[0]}`)
  }
}

function amended(known: IssuedRecord | undefined, entry: Recorded): IssuedRecord {
  const { id, event, transient, revision, fingerprint } = entry
  const isLatest = fingerprint !== undefined && (revision ?? 0) >= (known?.pinned?.revision ?? 0)
  return {
    revoked: known?.revoked === true || event === 'revoke',
    transient: event === 'issue' ? transient === true : known?.transient,
    pinned: isLatest ? { id, revision, fingerprint } : known?.pinned,
  }
}

function keepHighest(map: Map<string, number>, key: string, value: number): void {
  map.set(key, Math.max(map.get(key) ?? 0, value))
}

function grantOf(key: string): string {
  return key.split(' ', 1)[0] ?? ''
}
