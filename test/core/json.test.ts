import fc from 'fast-check'
import { expect, test } from 'vitest'
import { canonicalJson, plainJson, readJson } from '#metegate/grants/json'
import { Refusal } from '#metegate/grants/refusal'

test('whatever JSON.parse reads is read alike, or refused for twin keys', () => {
  const property = fc.property(
    fc.jsonValue({ stringUnit: 'binary' }),
    fc.constantFrom('', ' ', '\t\r\n'),
    (value, indent) => {
      const text = JSON.stringify(value, null, indent)
      const read = readJson(text)
      if (read instanceof Refusal) return expect(read.detail).toContain('twice')
      const exactDigits = (_, member) => (typeof member === 'number' && Math.abs(member) > 2 ** 53 ? 'large' : member)
      expect(JSON.parse(canonicalJson(read), exactDigits)).toEqual(JSON.parse(text, exactDigits))
    },
  )
  fc.assert(property, { seed: 2027, numRuns: 2000 })
})

test('text that is not JSON is refused, never thrown on', () => {
  const scraps = fc.string({ unit: fc.constantFrom(...'{}[]":,\\ 1e-.a'.split(''), 'null', '"a"'), maxLength: 12 })
  const valid = (text) => {
    try {
      return JSON.parse(text) !== undefined
    } catch {
      return false
    }
  }
  fc.assert(
    fc.property(scraps, (text) => valid(text) || readJson(text) instanceof Refusal),
    { seed: 2027, numRuns: 5000 },
  )
})

test.each([
  ['{"amount": 1, "amount": 900}', 'appears twice'],
  ['{"amount": 1, "Amount": 1}', 'appears twice'],
  ['{"a": {"amount": 1, "\\u0061mount": 2}}', 'appears twice'],
  ['{"status": 1, "ſtatus": 2}', 'appears twice'],
  ['['.repeat(100_000) + ']'.repeat(100_000), 'limit of 128'],
  ['{"a": 1} x', 'not valid'],
])('%.40s is refused', (text, cause) => {
  expect(readJson(text)).toMatchObject({ code: 'ambiguous_request', detail: expect.stringContaining(cause) })
})

test('numbers keep their digits, and objects their place in the text', () => {
  const text = '{"id": 9007199254740993, "inner": { "price": 19.99 }}'
  const read = readJson(text)
  expect(plainJson(read)).toEqual({ id: '9007199254740993', inner: { price: 19.99 } })
  expect(text.slice(read.get('inner').start, read.get('inner').end)).toBe('{ "price": 19.99 }')
})
