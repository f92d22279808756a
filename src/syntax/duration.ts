const SECOND_MS = 1000
export const DAY_MS = 86_400 * SECOND_MS
/** Ten years is longer than any real setting, and keeps sums of times exact. */
const MAX_DURATION_MS = 3650 * DAY_MS

const TIME_UNITS: [RegExp, number][] = [
  [/^(ms|msecs?|milliseconds?)$/, 1],
  [/^(s|secs?|seconds?)$/, SECOND_MS],
  [/^(m|mins?|minutes?)$/, 60 * SECOND_MS],
  [/^(h|hrs?|hours?)$/, 3600 * SECOND_MS],
  [/^(d|days?)$/, DAY_MS],
  [/^(w|weeks?)$/, 7 * DAY_MS],
]

/** Reads milliseconds from `90s`, `1 h`, `1h30m` or `2 days`. */
export function readDuration(text: string): number | undefined {
  const spelled = text.trim().toLowerCase()
  if (spelled === '0') return 0
  // Elsewhere `1M` is a month, and a monthly pool must not turn into one that refills every minute.
  if (/^\d+\s*M$/.test(text.trim())) return undefined
  if (!/^(\d+(\.\d+)?\s*[a-z]+\s*){1,4}$/.test(spelled)) return undefined
  let total = 0
  for (const [, amount, unit = ''] of spelled.matchAll(/([\d.]+)\s*([a-z]+)/g)) {
    total += Number(amount) * (TIME_UNITS.find(([names]) => names.test(unit))?.[1] ?? Number.NaN)
  }
  return total <= MAX_DURATION_MS ? Math.round(total) : undefined
}
