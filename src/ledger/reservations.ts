// The arithmetic of "reserve, then settle to the actual amount". A request reserves amounts with its draw and its
// top-ups. Its settle returns what it did not use, and charges what it used beyond them. A refill or a new pool window
// can come between any two of these entries, so each reservation says where it counted.
import { type Amounts, addAll, differs, exceeds, least, negated, subtract } from '../grants/meters/amount.js'
import type { Entry, Placement, Reservation } from './entry.js'

/** Adds what an entry reserved. Amounts that counted in the same periods and window share one reservation. */
export function reserve(reservations: readonly Reservation[], entry: Placement & Pick<Entry, 'cost'>): Reservation[] {
  const { cost = {} } = entry
  const same = reservations.find((reservation) => samePlacement(reservation, entry))
  if (same === undefined) return [...reservations, reservationAt(entry, cost)]
  const sum = { ...same.cost }
  addAll(sum, cost)
  return reservations.map((reservation) => (reservation === same ? reservationAt(same, sum) : reservation))
}

/**
 * Compares a request's reservations with the `actual` amounts that it used, and gives the differences as fields of its
 * settle. The oldest reservation is used first. A unit that `actual` does not name stays spent. Usage above all the
 * reservations counts where the first one did, which is in the periods and the window that admitted the request.
 */
export function reconcile(reservations: readonly Reservation[], actual: Amounts): Pick<Entry, 'returned' | 'overrun'> {
  const uncovered = { ...actual }
  const refunds: Reservation[] = []
  for (const reservation of reservations) {
    const unused: Amounts = {}
    for (const unit in uncovered) {
      const wanted = uncovered[unit]
      const reserved = reservation.cost[unit]
      if (wanted === undefined || reserved === undefined) continue
      const covered = least(wanted, reserved)
      uncovered[unit] = subtract(wanted, covered)
      if (exceeds(reserved, covered)) unused[unit] = subtract(reserved, covered)
    }
    if (Object.keys(unused).length > 0) refunds.push(reservationAt(reservation, unused))
  }
  if (!Object.values(uncovered).some((amount) => exceeds(amount, 0))) return { returned: refunds }
  const excess = Object.entries(uncovered).filter(([, amount]) => exceeds(amount, 0))
  return { returned: refunds, overrun: reservationAt(reservations[0] ?? {}, Object.fromEntries(excess)) }
}

/** What a settle adds to the totals, and where. The store's rows and `verify` both follow this one function. */
export function adjustments(draw: Entry, settle: Entry): Reservation[] {
  const { returned, overrun, held } = settle
  const bytes = (settle.bytes ?? 0) - (held ?? 0)
  // The request reserved nothing, or recovery settled it, or store format 1 did. It counts wholly where `draw` does.
  if (returned === undefined) {
    return [reservationAt(draw, settle.outcome === 'not_sent' ? { ...negated(draw.cost ?? {}), bytes } : { bytes })]
  }
  const changes = returned.map((refund) => reservationAt(refund, negated(refund.cost)))
  if (overrun !== undefined) changes.push(overrun)
  // Bytes that no meter limits are not reserved, so they are counted only now.
  if (held === undefined) changes.push(reservationAt(draw, { bytes }))
  return changes
}

/** Says how a settle contradicts what its request reserved, if it does. */
export function contradiction(reservations: readonly Reservation[], draw: Entry, settle: Entry): string | undefined {
  if (settle.returned === undefined && settle.held === undefined && settle.used === undefined) return undefined
  const counted = [...reservations, ...adjustments(draw, settle)]
  const total: Amounts = {}
  for (const { cost } of counted) addAll(total, cost)
  // A settle of store format 1 returned everything to one period, so it can only be held to the sum of all periods.
  const kept = settle.returned === undefined ? [{ cost: total }] : counted.reduce<Reservation[]>(reserve, [])
  if (kept.some(({ cost }) => Object.values(cost).some((amount) => exceeds(0, amount)))) {
    return `returns more than draw ${settle.draw} reserved in that period, which takes its usage below zero`
  }
  for (const [unit, used] of Object.entries(settle.used ?? {})) {
    const charged = total[unit] ?? 0
    if (differs(used, charged)) return `says that draw ${settle.draw} used ${used} ${unit}, but charges ${charged}`
  }
  return undefined
}

function reservationAt({ period, via, pool }: Placement, cost: Amounts): Reservation {
  return { cost, period, via, pool }
}

/** Both placements belong to one request, so they name the same allowances and the same pool. */
function samePlacement(a: Placement, b: Placement): boolean {
  const sameAncestors = (a.via ?? []).every(([, , period], index) => period === b.via?.[index]?.[2])
  return (a.period ?? 0) === (b.period ?? 0) && a.pool?.[1] === b.pool?.[1] && sameAncestors
}
