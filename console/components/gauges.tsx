import type { VNode } from 'preact'
import type { Headroom } from '#metegate/grants/budget'
import type { Amount } from '#metegate/grants/meters/amount'
import { amount, duration, number, quantity } from '../format.js'

/** A gauge takes the warning colour when less than this share is left. The value is a round guess. */
const LOW_SHARE = 0.2

/** A horizontal bar. It is hidden from screen readers, because it repeats a figure beside it. */
export function ProgressBar({ share, tone = '' }: { share: number; tone?: string }): VNode {
  return (
    <span class={`progress ${tone}`} aria-hidden="true">
      <span style={{ width: `${Math.min(100, share * 100)}%` }} />
    </span>
  )
}

interface GaugeProps {
  unit: string
  left: Amount
  of: Amount
  /** What running calls have reserved. It is not part of `left`. */
  held?: Amount
}

/** Shows how much of one total is left, with a bar that empties as it is spent. */
export function Gauge({ unit, left, of, held = 0 }: GaugeProps): VNode {
  const share = Number(left) / Number(of) || 0
  const tone = share < LOW_SHARE ? 'warn' : ''
  return (
    <span class="gauge">
      <span>
        <strong title={String(left)}>{quantity(unit, shortened(left))}</strong> of {amount(unit, of)} left
        {Number(held) > 0 && <span class="muted">, and {quantity(unit, shortened(held))} held</span>}
      </span>
      <ProgressBar share={share} tone={share === 0 ? 'spent' : tone} />
    </span>
  )
}

/** Cuts spend off after its cents, or after two significant digits, since a model's costs have eight decimals. */
function shortened(value: Amount): Amount {
  return typeof value === 'number' ? value : (/^0\.0+\d{1,2}|^\d+\.\d\d/.exec(value)?.[0] ?? value)
}

interface GaugesProps {
  headroom: Headroom
  /** The text to show if there is no limit at all. */
  emptyText?: string
}

/** Shows a gauge for each total, and the limits on rate and concurrency in words. */
export function Gauges({
  headroom: { remaining, of, held, rate, in_flight },
  emptyText = 'No limit',
}: GaugesProps): VNode {
  const rateLimits = [
    rate && `${number(rate.limit)} calls in ${duration(rate.per_seconds * 1000)} (${number(rate.remaining)} free now)`,
    in_flight && `${number(in_flight.limit)} at once (${number(in_flight.limit - in_flight.remaining)} running)`,
  ].filter(Boolean)
  const totals = Object.entries(remaining)
  return (
    <div class="gauges">
      {totals.map(([unit, left]) => (
        <Gauge key={unit} unit={unit} left={left} of={of[unit] ?? left} held={held[unit]} />
      ))}
      {rateLimits.length > 0 && <span class="muted">At most {rateLimits.join(', and ')}</span>}
      {totals.length + rateLimits.length === 0 && <span class="muted">{emptyText}</span>}
    </div>
  )
}
