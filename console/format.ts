// Formats numbers, amounts and times for display.
import type { Amount, Amounts } from '#metegate/grants/meters/amount'

const BYTE_UNITS = ['B', 'kB', 'MB', 'GB', 'TB']
const SECONDS_PER_RATE_UNIT = Object.entries({ s: 1, min: 60 })
const MINUTES_PER_DAY = 1440
const exactFormat = new Intl.NumberFormat('en')
const compactFormat = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 })
const TIME = { hour: '2-digit', minute: '2-digit', second: '2-digit', hourCycle: 'h23' } as const
const DAY_AND_TIME = { month: 'short', day: 'numeric', ...TIME } as const
const timeFormat = new Intl.DateTimeFormat(undefined, TIME)
const dayAndTimeFormat = new Intl.DateTimeFormat(undefined, DAY_AND_TIME)
const fullTimeFormat = new Intl.DateTimeFormat(undefined, { year: 'numeric', ...DAY_AND_TIME, timeZoneName: 'short' })

export function number(value: number): string {
  return exactFormat.format(value)
}

/** Formats a number to three significant digits, such as "12.3K". */
export function compactNumber(value: number): string {
  return compactFormat.format(value)
}

export function percent(share: number): string {
  return share > 0 && share < 0.005 ? '<1%' : `${Math.round(share * 100)}%`
}

/** Formats a count with its noun, such as "1 call" or "2 calls". */
export function counted(count: number, noun: string): string {
  return `${number(count)} ${noun}${count === 1 ? '' : 's'}`
}

export function bytes(count: number): string {
  const power = Math.min(Math.floor(Math.log10(Math.max(1, count)) / 3), BYTE_UNITS.length - 1)
  return `${Number((count / 1000 ** power).toPrecision(3))} ${BYTE_UNITS[power]}`
}

/** Formats an amount without the name of its unit. Spend keeps every digit, and "12.5" becomes "12.50". */
export function quantity(unit: string, value: Amount): string {
  if (typeof value === 'number') return unit === 'bytes' ? bytes(value) : number(value)
  const grouped = value.replace(/^\d+/, (digits) => exactFormat.format(BigInt(digits)))
  return grouped.replace(/\.\d$/, '$&0')
}

/** Formats an amount with its unit, such as "3 calls" or "12.50 usd". */
export function amount(unit: string, value: Amount): string {
  if (unit === 'bytes') return quantity(unit, value)
  return typeof value === 'number' ? counted(value, unit.replace(/s$/, '')) : `${quantity(unit, value)} ${unit}`
}

export function amounts(values: Amounts = {}): string {
  const parts = Object.entries(values).map(([unit, value]) => amount(unit, value))
  return parts.join(', ')
}

/** Picks the amounts that are spend, such as money. Those are decimal strings, whereas counts are numbers. */
export function onlySpend(values: Amounts = {}): Amounts {
  return Object.fromEntries(Object.entries(values).filter(([, value]) => typeof value === 'string'))
}

export function duration(ms: number): string {
  const minutes = Math.floor(ms / 60_000)
  if (minutes >= 2 * MINUTES_PER_DAY) return `${Math.floor(minutes / MINUTES_PER_DAY)} days`
  if (minutes >= 60) return `${Math.floor(minutes / 60)} h${minutes % 60 === 0 ? '' : ` ${minutes % 60} min`}`
  if (minutes >= 1) return `${minutes} min`
  return ms >= 1000 ? `${Number((ms / 1000).toFixed(ms < 10_000 ? 1 : 0))} s` : `${Math.max(0, Math.round(ms))} ms`
}

/** Returns a formatter for rates given per second. It writes them all in the unit of time that suits `largest`. */
export function rateFormatter(largest: number): (rate: number) => string {
  const [unit, seconds] = SECONDS_PER_RATE_UNIT.find(([, seconds]) => largest * seconds >= 10) ?? ['h', 3600]
  return (rate) => (rate === 0 ? 'none' : `${compactNumber(Number((rate * seconds).toFixed(1)))}/${unit}`)
}

/** Formats a time in the user's time zone, with the day unless that is today. */
export function shortTime(time: string | number): string {
  const date = new Date(time)
  return (date.toDateString() === new Date().toDateString() ? timeFormat : dayAndTimeFormat).format(date)
}

export function fullTime(time: string | number): string {
  return fullTimeFormat.format(new Date(time))
}

/** Shortens an id to its prefix and its end, which is the random part. */
export function shortId(id: string): string {
  return `${id.slice(0, 2)}…${id.slice(-6)}`
}
