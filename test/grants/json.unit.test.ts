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

test('text is valid exactly if JSON.parse says so, and is never thrown on', () => {
  const scrap = fc.constantFrom(...'{}[]":,\\ \n\f\0\u00a0\ufeff01e+-.au', 'null', 'true', '"a"', '"b":', '')
  const scraps = fc.array(scrap, { maxLength: 8 }).map((parts) => parts.join(''))
  const damaged = fc.tuple(fc.json({ maxDepth: 2 }), fc.nat(), fc.nat(1), scrap).map(([text, seed, cut, put]) => {
    const at = seed % (text.length + 1)
    return text.slice(0, at) + put + text.slice(at + cut)
  })
  const valid = (text) => {
    try {
      return JSON.parse(text) !== undefined
    } catch {
      return false
    }
  }
  const property = fc.property(fc.oneof(scraps, damaged), (text) => {
    const read = readJson(text)
    return read instanceof Refusal ? !valid(text) || read.detail.includes('twice') : valid(text)
  })
  fc.assert(property, { seed: 2027, numRuns: 10_000 })
})

test('a string of 32 MiB is read, with or without an escape at its end', () => {
  for (const end of ['', '\n', '€']) {
    const text = 'x'.repeat(32 * 2 ** 20) + end
    expect(readJson(JSON.stringify(text)) === text).toBe(true)
  }
})

test.each([
  ['{"amount": 1, "amount": 900}', 'appears twice'],
  ['{"amount": 1, "Amount": 1}', 'appears twice'],
  ['{"Amount": 1, "amount": 1}', 'appears twice'],
  ['{"Amount": 1, "AMOUNT": 1}', 'appears twice'],
  ['{"a": {"amount": 1, "\\u0061mount": 2}}', 'appears twice'],
  ['{"status": 1, "ſtatus": 2}', 'appears twice'],
  ['['.repeat(100_000) + ']'.repeat(100_000), 'limit of 128'],
  ['{"a": 1} x', 'not valid'],
])('%.40s is refused', (text, cause) => {
  expect(readJson(text)).toMatchObject({ code: 'ambiguous_request', detail: expect.stringContaining(cause) })
})

test('numbers keep their digits, and objects their place in the text', () => {
  const text = '{"id": 9007199254740993, "inner": { "price": 19.99 }}'
  const read: Untyped = readJson(text)
  expect(plainJson(read)).toEqual({ id: '9007199254740993', inner: { price: 19.99 } })
  expect(text.slice(read.get('inner').start, read.get('inner').end)).toBe('{ "price": 19.99 }')
})
