import fc from 'fast-check'
import { expect, test } from 'vitest'
import { deltaMs, hasDirective, httpDate, readDirectives } from '#metegate/doors/egress/cache/directives'
import { retryAfterMs } from '#metegate/http/retry-after'

const SEEDED = { seed: 2027, numRuns: 5000 }
const NOW = Date.UTC(2027, 0, 2)
const scraps = (...pieces) =>
  fc.string({ unit: fc.constantFrom(...pieces, ' ', ',', ';', '"', '\\', '=', '\xe9'), maxLength: 12 })

test('a Retry-After of any text is a wait of at most a year, or nothing', () => {
  const text = scraps(
    '0',
    '99999999999',
    '.',
    '-',
    'e',
    'Sat, ',
    '02 Jan 2027',
    '31 Feb 9999',
    ' 25:00:61',
    ' 00:00:30',
    ' GMT',
  )
  const property = fc.property(text, text, (field, date) => {
    const wait = retryAfterMs(field, NOW, date)
    return wait === undefined || (Number.isInteger(wait) && wait >= 0 && wait <= 365 * 86_400_000)
  })
  fc.assert(property, SEEDED)
})

test('Cache-Control of any text gives sane ages, and its two readers agree', () => {
  const property = fc.property(scraps('max-age', 'No-Store', 'private', '60', '9'.repeat(30), '-1', '1.5'), (text) => {
    const directives = readDirectives(text)
    const age = deltaMs(directives.get('max-age'))
    expect(age === undefined || (age >= 0 && age <= 2 ** 31 * 1000)).toBe(true)
    expect(hasDirective(text, 'no-store')).toBe(directives.has('no-store'))
    expect(readDirectives(`No-Store, ${text}`).has('no-store')).toBe(true)
  })
  fc.assert(property, SEEDED)
})

test('a date comes back as it was written, and a damaged one is a time or nothing', () => {
  const seconds = fc.integer({ min: 0, max: 2 ** 32 })
  const property = fc.property(seconds, fc.nat(28), fc.constantFrom('', '9', 'x', '-'), (second, at, damage) => {
    const text = new Date(second * 1000).toUTCString()
    expect(httpDate(text)).toBe(second * 1000)
    expect(httpDate(text.slice(0, at) + damage + text.slice(at + 1))).not.toBeNaN()
  })
  fc.assert(property, SEEDED)
})
