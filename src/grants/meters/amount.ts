// Exact arithmetic on amounts. Decimals are computed as bigints in fixed point.

/** A count (`calls`, `writes`, `bytes`) is an integer. Spend is a decimal in a string, so that no float rounds it. */
export type Amount = number | string

/** Amounts by unit: `{ calls: 1, usd: '19.99' }`. */
export type Amounts = Record<string, Amount>

/** The decimal places that are kept. Prices per token or per byte need many. */
const PLACES = 18
const ONE = 10n ** BigInt(PLACES)
const DECIMAL = /^(\d{1,30})(?:\.(\d{1,60}))?(?:[eE]([+-]?\d{1,2}))?$/

/**
 * The canonical form of a decimal, or undefined if the text is not one or is negative. Digits past the last place round
 * up, so that a cost is never undercounted.
 */
export function readDecimal(text: string): string | undefined {
  const [, whole, fraction = '', exponent = '0'] = DECIMAL.exec(text) ?? []
  if (whole === undefined) return undefined
  const digits = BigInt(whole + fraction)
  const shift = PLACES - fraction.length + Number(exponent)
  return fromFixedPoint(shift >= 0 ? digits * 10n ** BigInt(shift) : divideUp(digits, 10n ** BigInt(-shift)))
}

export function add(a: Amount | undefined, b: Amount): Amount {
  if (a === undefined) return b
  return typeof a === 'number' && typeof b === 'number' ? a + b : fromFixedPoint(toFixedPoint(a) + toFixedPoint(b))
}

export function subtract(a: Amount, b: Amount | undefined): Amount {
  if (b === undefined) return a
  return typeof a === 'number' && typeof b === 'number' ? a - b : fromFixedPoint(toFixedPoint(a) - toFixedPoint(b))
}

export function multiply(a: Amount, b: Amount): Amount {
  return typeof a === 'number' && typeof b === 'number'
    ? a * b
    : fromFixedPoint(divideUp(toFixedPoint(a) * toFixedPoint(b), ONE))
}

export function exceeds(a: Amount, b: Amount): boolean {
  return typeof a === 'number' && typeof b === 'number' ? a > b : toFixedPoint(a) > toFixedPoint(b)
}

/** Compares by value, so `1` and `'1'` do not differ. */
export function differs(a: Amount, b: Amount): boolean {
  return toFixedPoint(a) !== toFixedPoint(b)
}

export function least(a: Amount | undefined, b: Amount): Amount {
  return a === undefined || exceeds(a, b) ? b : a
}

/** Adds `amounts` to `into`, which is changed in place. */
export function addAll(into: Amounts, amounts: Amounts): void {
  for (const unit in amounts) into[unit] = add(into[unit], amounts[unit] ?? 0)
}

export function aboveZero(amounts: Amounts = {}): Amounts {
  return Object.fromEntries(Object.entries(amounts).filter(([, amount]) => exceeds(amount, 0)))
}

export function negated(amounts: Amounts): Amounts {
  const result: Amounts = {}
  for (const unit in amounts) result[unit] = subtract(0, amounts[unit])
  return result
}

/** An amount as a whole number of its smallest parts, for a long sum that should not be converted at each step. */
export function toFixedPoint(amount: Amount): bigint {
  const [whole, fraction = ''] = String(amount).split('.')
  return BigInt(whole + fraction.padEnd(PLACES, '0'))
}

export function fromFixedPoint(value: bigint): string {
  if (value < 0n) return `-${fromFixedPoint(-value)}`
  const fraction = (value % ONE).toString().padStart(PLACES, '0').replace(/0+$/, '')
  return fraction === '' ? `${value / ONE}` : `${value / ONE}.${fraction}`
}

export function divideUp(a: bigint, b: bigint): bigint {
  return (a + b - 1n) / b
}
