// A request reserves amounts with its draw and its top-ups, and its settle returns what it did not use. A refill or a
// new pool window can come between any two of them, so each reservation says where it counted.
import { type Amounts, addAll, exceeds, least, negated, subtract } from '../grants/meters/amount.js'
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
 * What is left of each reservation once the request has used `actual`. The oldest reservation is used first. A unit
 * that `actual` does not name stays spent.
 */
export function unusedOf(reservations: readonly Reservation[], actual: Amounts): Reservation[] {
  const uncovered = { ...actual }
  const refunds: Reservation[] = []
  for (const reservation of reservations) {
    const unused: Amounts = {}
    for (const [unit, reserved] of Object.entries(reservation.cost)) {
      const wanted = uncovered[unit]
      if (wanted === undefined) continue
      const covered = least(wanted, reserved)
      uncovered[unit] = subtract(wanted, covered)
      if (exceeds(reserved, covered)) unused[unit] = subtract(reserved, covered)
    }
    if (Object.keys(unused).length > 0) refunds.push(reservationAt(reservation, unused))
  }
  return refunds
}

/** What a settle adds to the totals, and where. A settle without `returned` counts wholly where `draw` does. */
export function adjustments(draw: Entry, settle: Entry): Reservation[] {
  if (settle.returned !== undefined) return settle.returned.map((refund) => reservationAt(refund, negated(refund.cost)))
  const bytes = (settle.bytes ?? 0) - (settle.held ?? 0)
  return [reservationAt(draw, settle.outcome === 'not_sent' ? { ...negated(draw.cost ?? {}), bytes } : { bytes })]
}

/** Whether a settle returns more than its request reserved, which would take usage below zero. */
export function returnsTooMuch(reservations: readonly Reservation[], draw: Entry, settle: Entry): boolean {
  if (settle.returned === undefined && settle.held === undefined) return false
  // A settle of store format 1 returned everything to one period, so it can only be held to the sum of all periods.
  const placed = (one: Reservation): Reservation => (settle.returned === undefined ? { cost: one.cost } : one)
  const kept = [...reservations, ...adjustments(draw, settle)].map(placed).reduce<Reservation[]>(reserve, [])
  return kept.some(({ cost }) => Object.values(cost).some((amount) => exceeds(0, amount)))
}

function reservationAt({ period, via, pool }: Placement, cost: Amounts): Reservation {
  return { cost, period, via, pool }
}

/** Both belong to one request, so they name the same allowances and the same pool. */
function samePlacement(a: Placement, b: Placement): boolean {
  const sameAncestors = (a.via ?? []).every(([, , period], index) => period === b.via?.[index]?.[2])
  return (a.period ?? 0) === (b.period ?? 0) && a.pool?.[1] === b.pool?.[1] && sameAncestors
}
