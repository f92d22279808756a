import type { Amount, Amounts } from '#metegate/grants/meters/amount'

const BYTE_UNITS = ['B', 'kB', 'MB', 'GB', 'TB']
const RATE_UNITS = Object.entries({ s: 1, min: 60 })
const whole = new Intl.NumberFormat('en')
const rough = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 })
const TIME = { hour: '2-digit', minute: '2-digit', second: '2-digit', hourCycle: 'h23' } as const
const timeOfDay = new Intl.DateTimeFormat(undefined, TIME)
const dayAndTime = new Intl.DateTimeFormat(undefined, { month: 'short', day: 'numeric', ...TIME })
const inFull = new Intl.DateTimeFormat(undefined, {
  year: 'numeric',
  month: 'short',
  day: 'numeric',
  ...TIME,
  timeZoneName: 'short',
})

export function number(value: number): string {
  return whole.format(value)
}

export function roughly(value: number): string {
  return rough.format(value)
}

export function percent(share: number): string {
  return share > 0 && share < 0.005 ? '<1%' : `${Math.round(share * 100)}%`
}

export function counted(count: number, noun: string): string {
  return `${number(count)} ${noun}${count === 1 ? '' : 's'}`
}

export function bytes(count: number): string {
  const power = Math.min(Math.floor(Math.log10(Math.max(1, count)) / 3), BYTE_UNITS.length - 1)
  return `${Number((count / 1000 ** power).toPrecision(3))} ${BYTE_UNITS[power]}`
}

/** Without its unit. Spend is shown digit for digit. */
export function quantity(unit: string, value: Amount): string {
  if (typeof value === 'string')
    return value.replace(/^\d+/, (digits) => whole.format(BigInt(digits))).replace(/\.\d$/, '$&0')
  return unit === 'bytes' ? bytes(value) : number(value)
}

export function amount(unit: string, value: Amount): string {
  if (unit === 'bytes') return quantity(unit, value)
  return typeof value === 'number' ? counted(value, unit.replace(/s$/, '')) : `${quantity(unit, value)} ${unit}`
}

export function amounts(values: Amounts = {}): string {
  const parts = Object.entries(values).map(([unit, value]) => amount(unit, value))
  return parts.join(', ')
}

/** The units that are money or the like, and not counts. */
export function spendIn(values: Amounts = {}): Amounts {
  return Object.fromEntries(Object.entries(values).filter(([, value]) => typeof value === 'string'))
}

export function span(ms: number): string {
  const minutes = Math.floor(ms / 60_000)
  if (minutes >= 2 * 1440) return `${Math.floor(minutes / 1440)} days`
  if (minutes >= 60) return `${Math.floor(minutes / 60)} h${minutes % 60 === 0 ? '' : ` ${minutes % 60} min`}`
  if (minutes >= 1) return `${minutes} min`
  return ms >= 1000 ? `${Number((ms / 1000).toFixed(ms < 10_000 ? 1 : 0))} s` : `${Math.max(0, Math.round(ms))} ms`
}

/** A way to write rates given per second, all in the unit that suits the largest. */
export function ratesUpTo(largest: number): (rate: number) => string {
  const [unit, seconds] = RATE_UNITS.find(([, seconds]) => largest * seconds >= 10) ?? ['h', 3600]
  return (rate) => (rate === 0 ? 'none' : `${roughly(Number((rate * seconds).toFixed(1)))}/${unit}`)
}

/** In the reader's zone, with the day unless it is today. */
export function clock(time: string | number): string {
  const date = new Date(time)
  return (date.toDateString() === new Date().toDateString() ? timeOfDay : dayAndTime).format(date)
}

export function fullTime(time: string | number): string {
  return inFull.format(new Date(time))
}

/** The end of an id is its random part. */
export function shortId(id: string): string {
  return `${id.slice(0, 2)}…${id.slice(-6)}`
}
