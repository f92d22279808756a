import type { VNode } from 'preact'
import type { Headroom } from '#metegate/grants/budget'
import type { Amount } from '#metegate/grants/meters/amount'
import { amount, number, quantity, span } from '../format.js'

const LOW_SHARE = 0.2

/** Drawn beside the figure that it repeats. */
export function Bar({ share, tone = '' }: { share: number; tone?: string }): VNode {
  return (
    <span class={`bar ${tone}`} aria-hidden="true">
      <span style={{ width: `${Math.min(100, share * 100)}%` }} />
    </span>
  )
}

/** A budget, which empties as it is spent. */
export function Gauge({ unit, left, of }: { unit: string; left: Amount; of: Amount }): VNode {
  const share = Number(left) / Number(of) || 0
  const low = share < LOW_SHARE ? 'warn' : ''
  return (
    <span class="gauge">
      <span>
        <strong>{quantity(unit, left)}</strong> of {amount(unit, of)} left
      </span>
      <Bar share={share} tone={share === 0 ? 'spent' : low} />
    </span>
  )
}

export function Gauges({
  room: { remaining, of, rate, in_flight },
  otherwise = 'No limit',
}: {
  room: Headroom
  otherwise?: string
}): VNode {
  const paces = [
    rate && `${number(rate.limit)} calls in ${span(rate.per_seconds * 1000)} (${number(rate.remaining)} free now)`,
    in_flight && `${number(in_flight.limit)} at once (${number(in_flight.limit - in_flight.remaining)} running)`,
  ].filter(Boolean)
  const totals = Object.entries(remaining)
  return (
    <div class="gauges">
      {totals.map(([unit, left]) => (
        <Gauge key={unit} unit={unit} left={left} of={of[unit] ?? left} />
      ))}
      {paces.length > 0 && <span class="muted">At most {paces.join(', and ')}</span>}
      {totals.length + paces.length === 0 && <span class="muted">{otherwise}</span>}
    </div>
  )
}
