const SECONDS = /^\d+(\.\d+)?$/
/** The three date forms of RFC 9110 §5.6.7 all start with a day's name. `Date.parse` alone would take `1.5`. */
const HTTP_DATE = /^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? .*\d\d:\d\d:\d\d/i
/** The longest wait that is returned. A year keeps later arithmetic finite, whatever number an upstream sends. */
const LONGEST_MS = 365 * 86_400_000

/**
 * How long a `Retry-After` field asks us to wait, rounded up to whole seconds, or undefined if it says nothing usable.
 * If the field has several lines, the longest wait counts.
 * A date is measured from the reply's own `Date`, if given, so that a wrong clock at the origin does not matter.
 */
export function retryAfterMs(
  field: string | string[] | undefined,
  nowMs: number,
  replyDate?: string,
): number | undefined {
  const originNowMs = parseHttpDate(replyDate ?? '') ?? nowMs
  const waits = [field ?? []].flat().flatMap((value) => waitMs(value.trim(), originNowMs) ?? [])
  if (waits.length === 0) return undefined
  return Math.min(Math.ceil(Math.max(...waits) / 1000) * 1000, LONGEST_MS)
}

function waitMs(value: string, nowMs: number): number | undefined {
  if (SECONDS.test(value)) return Number(value) * 1000
  const dateMs = parseHttpDate(value)
  return dateMs !== undefined && dateMs >= nowMs ? dateMs - nowMs : undefined
}

/** An HTTP date in milliseconds since the epoch, or undefined if the text is not one. */
export function parseHttpDate(value: string): number | undefined {
  if (!HTTP_DATE.test(value)) return undefined
  // The asctime form names no zone, and would be read as local time.
  const ms = Date.parse(/\d\d:\d\d:\d\d \d{4}$/.test(value) ? `${value} GMT` : value)
  return Number.isNaN(ms) ? undefined : ms
}
