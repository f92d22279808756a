// Reads the times that people type into filters. The console, the commands and the admin API all use this file.
import { readDuration } from './duration.js'

/** Completes an error that starts with "… is not". */
export const EXPECTED_TIME = 'a time such as 2027-01-31, 09:30 or 2027-01-31T09:30:00Z, or an age such as 1d'

const DATE = /(?:(?<year>\d{4})-(?<month>\d\d)-(?<day>\d\d))?/
const CLOCK = /(?:[t ]*(?<hour>\d\d?)(?::(?<minute>\d\d)(?::(?<second>\d\d)(?<fraction>\.\d+)?)?)? *(?<half>[ap]m)?)?/
const ZONE = / *(?<zone>(?:z|utc|gmt)?(?:(?<sign>[+-])(?<zoneHours>[01]\d)(?::?(?<zoneMinutes>[0-5]\d))?)?)/
const TIME = new RegExp(`^${DATE.source}${CLOCK.source}${ZONE.source}$`)

const SECOND_MS = 1000
const MINUTE_MS = 60 * SECOND_MS

type TimeFields = Partial<Record<string, string>>
/** The arguments of `Date.UTC`, from the year to the milliseconds. */
type DateParts = [number, number, number, number, number, number, number]

export interface TimeReading {
  /** A date, a minute or a second without a zone names a span. This says which of its ends is meant. */
  edge: 'start' | 'end'
  /** The zone of a time that names none. `local` is the zone of this process or browser. */
  zone: 'local' | 'utc'
}

/** Reads an age, a date, a time of day, or a date with a time. Gives epoch milliseconds, or undefined for other text. */
export function readTime(text: string, { edge, zone }: TimeReading, now = Date.now()): number | undefined {
  const age = readDuration(text)
  if (age !== undefined) return now - age
  const fields: TimeFields = TIME.exec(text.trim().toLowerCase())?.groups ?? {}
  const isLocal = zone === 'local' && !fields.zone
  const offsetMinutes =
    Number(`${fields.sign ?? '+'}1`) * (Number(fields.zoneHours ?? 0) * 60 + Number(fields.zoneMinutes ?? 0))
  const parts = partsOf(fields, today(now, isLocal ? -new Date(now).getTimezoneOffset() : offsetMinutes))
  if (parts === undefined) return undefined
  const epochOf = (given: DateParts): number =>
    isLocal ? new Date(...given).getTime() : Date.UTC(...given) - offsetMinutes * MINUTE_MS
  const isInstant = fields.fraction !== undefined || (Boolean(fields.zone) && fields.hour !== undefined)
  if (edge === 'start' || isInstant) return epochOf(parts)
  if (fields.hour !== undefined) return epochOf(parts) + (fields.second === undefined ? MINUTE_MS : SECOND_MS) - 1
  // A local day may have 23 or 25 hours, so its end is found from the start of the next.
  const [year, month, day] = parts
  return epochOf([year, month, day + 1, 0, 0, 0, 0]) - 1
}

/** Writes a time in the local zone, as briefly as `readTime` reads it back to the same second. */
export function localTimeText(time: number, edge: TimeReading['edge']): string {
  const shifted = new Date(time - new Date(time).getTimezoneOffset() * MINUTE_MS)
  const text = shifted.toISOString().slice(0, 19).replace('T', ' ')
  return text.replace(edge === 'start' ? /( 00:00)?:00$/ : /( 23:59)?:59$/, '')
}

function today(now: number, offsetMinutes: number): string[] {
  return new Date(now + offsetMinutes * MINUTE_MS).toISOString().slice(0, 10).split('-')
}

/** Gives undefined for what is on no calendar or clock, which `Date` would roll over into the next month or day. */
function partsOf(fields: TimeFields, [thisYear, thisMonth, thisDay]: string[]): DateParts | undefined {
  const { year = thisYear, month = thisMonth, day = thisDay, hour, minute, second, fraction, half } = fields
  const hasClock = minute !== undefined || half !== undefined
  if (hour === undefined ? fields.year === undefined : !hasClock) return undefined
  const typedHour = Number(hour ?? 0)
  if (half !== undefined && (typedHour < 1 || typedHour > 12)) return undefined
  const hours = half === undefined ? typedHour : (typedHour % 12) + (half === 'pm' ? 12 : 0)
  const [minutes, seconds] = [Number(minute ?? 0), Number(second ?? 0)]
  const date = [Number(year), Number(month) - 1, Number(day)] as const
  const isOnCalendar = new Date(Date.UTC(...date)).toISOString().startsWith(`${year}-${month}-${day}`)
  if (!isOnCalendar || hours > 23 || minutes > 59 || seconds > 59) return undefined
  return [...date, hours, minutes, seconds, Number((fraction ?? '.').slice(1, 4).padEnd(3, '0'))]
}
