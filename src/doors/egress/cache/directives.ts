import { type HeaderList, headerIn } from '../../../http/headers.js'
import { parseHttpDate } from '../../../http/retry-after.js'
import { field, members } from './message.js'

/** Cache-Control directives by lower-case name. One without an argument has the empty string. */
export type Directives = ReadonlyMap<string, string>

const NONE: Directives = new Map()

/** Parses a Cache-Control value (RFC 9111 §5.2). If a directive is repeated, the first counts. */
export function readDirectives(value: string): Directives {
  if (value === '') return NONE
  const directives = new Map<string, string>()
  for (const [, name = '', quoted, token] of value.matchAll(/([^\s,;="]+)(?:=(?:"((?:[^"\\]|\\.)*)"?|([^\s,;]*)))?/g)) {
    if (!directives.has(name.toLowerCase())) directives.set(name.toLowerCase(), quoted ?? token ?? '')
  }
  return directives
}

/** Parses only a value that mentions the name, since this is asked of every reply. */
export function hasDirective(value: string, name: string): boolean {
  return value === name || (value.toLowerCase().includes(name) && readDirectives(value).has(name))
}

/** Parses delta-seconds (RFC 9111 §1.2.2) into milliseconds. Only digits are valid, and 2^31 seconds is the most. */
export function deltaMs(value: string | undefined): number | undefined {
  if (value === undefined || !/^\d+$/.test(value)) return undefined
  return Math.min(Number(value), 2 ** 31) * 1000
}

const DATE_FORMS = [
  /^[a-z]{3}, \d\d [a-z]{3} \d{4} \d\d:\d\d:\d\d GMT$/i,
  /^[a-z]{6,9}, \d\d-[a-z]{3}-\d\d \d\d:\d\d:\d\d GMT$/i,
  /^[a-z]{3} [a-z]{3} [ \d]\d \d\d:\d\d:\d\d \d{4}$/i,
]

/** Parses only the exact forms of RFC 9110 §5.6.7, since any other `Expires` means the past (RFC 9111 §5.3). */
export function httpDate(value: string): number | undefined {
  return DATE_FORMS.some((form) => form.test(value)) ? parseHttpDate(value) : undefined
}

/** The lifetime that the origin gave, if any (RFC 9111 §4.2.1). One that cannot be parsed is zero. */
export function explicitLifetimeMs(headers: HeaderList, now: number): number | undefined {
  const directives = readDirectives(field(headers, 'cache-control'))
  if (directives.has('no-cache') || members(headers, 'cdn-cache-control').includes('no-cache')) return 0
  const maxAge = directives.get('s-maxage') ?? directives.get('max-age')
  if (maxAge !== undefined) return deltaMs(maxAge) ?? 0
  if (headerIn(headers, 'expires') !== undefined) {
    const expires = httpDate(field(headers, 'expires')) ?? 0
    return Math.max(0, expires - (httpDate(field(headers, 'date')) ?? now))
  }
  return directives.size === 0 && members(headers, 'pragma').includes('no-cache') ? 0 : undefined
}
