// What a request does when its reservation does not fit.
//
// If only the reservations of running calls are in the way, it waits for them, holding nothing. Requests that wait for
// the same meter form a queue on each node. The first of each queue notes in the meter's row since when it has waited,
// and no later request may draw while that note stands, so the order also holds between nodes.
//
// If what has been spent is in the way, or the wait has lasted too long, its door is asked for a smaller reservation.
import { type Amounts, differs, exceeds, least, subtract } from '../grants/meters/amount.js'
import { metersAlong } from '../grants/meters/check.js'
import { amountLeft, amountUnspent, type Usage } from '../grants/meters/meter.js'
import { Refusal } from '../grants/refusal.js'
import { logFault } from '../store/faults.js'
import type { Rows, Tx } from '../store/store.js'
import { GRANTS } from '../store/tables.js'
import { lineageAllowances } from './check.js'
import type { AdjustableReservation } from './forwarder.js'
import { saveGrant } from './lineage.js'
import { addSharedMeters, type MatchedRequest, priceRequest } from './match.js'
import type { Services } from './services.js'

/** How often the first of a queue looks again, since a settle on another node wakes nobody. A round guess. */
const POLL_MS = 100
/** How long a note in a meter's row stands unless it is renewed, and so how long a node that died holds others up. */
const NOTE_MS = 2000

/** Names a meter as a refusal does. A pool has no grant, and a grant's `limits` have no allowance. */
interface MeterName {
  grant?: string
  allowance?: string
}

/** This node's queues, by meter. */
export class ReservationQueues {
  private readonly queues = new Map<string, Set<ReservationWait>>()

  first(id: string): ReservationWait | undefined {
    return this.queues.get(id)?.values().next().value
  }

  join(id: string, wait: ReservationWait): void {
    this.queues.set(id, (this.queues.get(id) ?? new Set<ReservationWait>()).add(wait))
  }

  leave(id: string, wait: ReservationWait): void {
    const queue = this.queues.get(id)
    queue?.delete(wait)
    if (queue?.size === 0) this.queues.delete(id)
  }

  /** Wakes the first request at each meter that a settled request had drawn on. */
  wakeAfter(settled: MatchedRequest): void {
    if (this.queues.size === 0) return
    const meters: MeterName[] = settled.grant.keys.flatMap((key, depth) => {
      const grant = GRANTS.idOf(key)
      return [{ grant }, { grant, allowance: settled.allowances[depth]?.name }]
    })
    for (const meter of [...meters, {}]) this.first(queueId(settled, meter))?.wake()
  }
}

/** One request's search for room. It starts at the request's first refusal, and `leave` must end it. */
export class ReservationWait {
  /** When the wait began, in the store's time, which all nodes share. */
  readonly since: number
  private readonly deadline: number
  private place: { id: string; meter: MeterName; matched: MatchedRequest } | undefined
  /** Set by a wake-up that comes while the request is not asleep. */
  private isWoken = false
  private endSleep: (() => void) | undefined

  constructor(
    private readonly services: Services,
    private readonly queues: ReservationQueues,
    private readonly reservation: AdjustableReservation,
  ) {
    this.since = services.store.now()
    this.deadline = performance.now() + reservation.maxWaitMs
  }

  /** Deals with one refusal. It gives the request as it should be tried next, or the refusal if that stands. */
  async makeRoom(matched: MatchedRequest, refusal: Refusal): Promise<MatchedRequest | Refusal> {
    const isHeld = refusal.code === 'budget_held'
    if (!isHeld) return this.shrink(matched, refusal, amountUnspent)
    if (matched.waitingSince === 0) return this.shrink(matched, refusal, amountLeft)
    if (performance.now() < this.deadline) await this.waitAt(matched, refusal.details)
    // A request whose time is up has one more try, ahead of all others.
    return { ...matched, waitingSince: performance.now() < this.deadline ? this.since : 0 }
  }

  wake(): void {
    this.isWoken = true
    this.endSleep?.()
  }

  /** Leaves the queue, if the request is in one, and hands its note to the next in line. */
  leave(): void {
    const { place, queues } = this
    if (place === undefined) return
    this.place = undefined
    this.endSleep?.()
    const wasFirst = queues.first(place.id) === this
    queues.leave(place.id, this)
    if (!wasFirst) return
    const next = queues.first(place.id)
    this.changeNote(place.matched, place.meter, (usage, now) => {
      if (usage.waiting?.since !== this.since) return false
      usage.waiting = next && { since: next.since, until: now + NOTE_MS }
      return true
    })
    next?.wake()
  }

  private async waitAt(matched: MatchedRequest, { grant, allowance }: MeterName): Promise<void> {
    const meter = { grant, allowance }
    const id = queueId(matched, meter)
    if (this.place?.id !== id) {
      this.leave()
      this.place = { id, meter, matched }
      this.queues.join(id, this)
      // A settle may have come between the refusal and now.
      this.isWoken = this.queues.first(id) === this
    }
    const isFirst = this.queues.first(id) === this
    if (isFirst) this.changeNote(matched, meter, (usage, now) => this.writeNote(usage, now))
    if (!this.isWoken) await this.sleep(Math.min(isFirst ? POLL_MS : Infinity, this.deadline - performance.now()))
    this.isWoken = false
  }

  private sleep(ms: number): Promise<void> {
    return new Promise((resolve) => {
      const timer = setTimeout(resolve, Math.ceil(ms) + 1)
      this.endSleep = () => {
        clearTimeout(timer)
        resolve()
      }
    })
  }

  /** Takes the note from a later request, or renews this one's own. Returns whether it wrote. */
  private writeNote(usage: Usage, now: number): boolean {
    const { since = Infinity, until = 0 } = usage.waiting ?? {}
    const mayKeep = since === this.since ? until - now > NOTE_MS / 2 : since < this.since && until > now
    if (!mayKeep) usage.waiting = { since: this.since, until: now + NOTE_MS }
    return !mayKeep
  }

  /** The note only keeps the order, so nothing waits for its commit, and its loss does no harm. */
  private changeNote(matched: MatchedRequest, meter: MeterName, change: (usage: Usage, now: number) => boolean): void {
    const { poolKey } = matched.grant
    const grantKey = meter.grant === undefined ? undefined : GRANTS.key(meter.grant)
    const step = (tx: Tx): void => {
      const grant = grantKey && tx.get(grantKey)
      const pool = grantKey === undefined ? tx.get(poolKey) : undefined
      const usage = pool ?? (meter.allowance === undefined ? grant?.usage : grant?.lines[meter.allowance])
      if (usage === undefined || !change(usage, tx.now)) return
      if (grant === undefined) tx.put(poolKey, pool)
      else saveGrant(tx, grant)
    }
    this.services.store
      .transact([grantKey ?? poolKey], step, { lazy: true })
      .catch((error) => logFault(this.services.log, error, 'a place in a queue was not recorded'))
  }

  private async shrink(
    matched: MatchedRequest,
    refusal: Refusal,
    available: typeof amountLeft,
  ): Promise<MatchedRequest | Refusal> {
    const { store, config } = this.services
    const { grant, operation, allowances, answers, waitingSince } = matched
    const before = operation.reservation ?? {}
    const room = await store.view(matched.keys, (rows) => roomFor(rows, matched, available))
    if (room instanceof Refusal) return room
    // A renewal or a settle has made room since the refusal.
    if (Object.entries(room).every(([unit, left]) => !exceeds(before[unit] ?? 0, left))) return matched
    const reservation = await this.reservation.shrinkTo(room, matched.approvalKey === undefined)
    if (!Object.entries(reservation).some(([unit, amount]) => differs(amount, before[unit] ?? 0))) return refusal
    const priced = priceRequest(grant, { ...operation, reservation }, [...allowances], config.value)
    return priced instanceof Refusal ? priced : { ...priced, answers, waitingSince }
  }
}

/** Whether a refusal says that a meter is too low in one of the units that the request reserves. */
export function lacksRoom({ code, details }: Refusal, reservation: Amounts | undefined): boolean {
  const isShortage = code === 'exhausted' || code === 'pool_exhausted' || code === 'budget_held'
  return isShortage && reservation?.[details.meter?.split('.').at(-1) ?? ''] !== undefined
}

/** The most that a request could reserve in each unit that a meter limits, after the profile's own prices. */
export function roomFor(rows: Rows, matched: MatchedRequest, available: typeof amountLeft): Amounts | Refusal {
  const lineage = lineageAllowances(rows, matched)
  if (lineage instanceof Refusal) return lineage
  const room: Amounts = {}
  for (const { quota, usage } of addSharedMeters(metersAlong(lineage), rows, matched.grant, matched.pool)) {
    for (const [unit, reserved] of Object.entries(matched.operation.reservation ?? {})) {
      const left = available(quota, usage, unit)
      if (left !== undefined)
        room[unit] = least(room[unit], subtract(left, subtract(matched.cost[unit] ?? 0, reserved)))
    }
  }
  return room
}

function queueId({ grant }: MatchedRequest, meter: MeterName): string {
  return `${meter.grant ?? grant.poolKey} ${meter.allowance}`
}
