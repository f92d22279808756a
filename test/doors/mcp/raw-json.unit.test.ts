import { PassThrough } from 'node:stream'
import { finished } from 'node:stream/promises'
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { readLines } from '#metegate/doors/mcp/protocol/lines'
import { joinedName, splitName } from '#metegate/doors/mcp/protocol/names'
import { fieldsOf, itemsOf, objectText, oneLine } from '#metegate/doors/mcp/protocol/raw-json'

const SEEDED = { seed: 5, numRuns: 300 }
const awkward = fc.string({ unit: fc.constantFrom(...'"\\,:{}[] \né') })
const value = fc.oneof(fc.jsonValue(), awkward, fc.array(awkward))
const indent = fc.constantFrom('', ' ', '\t', '\r\n')

test('an object taken apart and put together again means the same, however it was laid out', () => {
  const property = fc.property(fc.dictionary(awkward, value), indent, (object, space) => {
    const text = JSON.stringify(object, null, space)
    expect(JSON.parse(oneLine(objectText(fieldsOf(text))))).toEqual(JSON.parse(text))
  })
  fc.assert(property, SEEDED)
})

test('an array comes apart into its elements', () => {
  const property = fc.property(fc.array(value), indent, (array, space) => {
    const text = JSON.stringify(array, null, space)
    expect(itemsOf(text).map((item) => JSON.parse(item))).toEqual(JSON.parse(text))
  })
  fc.assert(property, SEEDED)
})

test('text that is cut short is an error, not a shorter value', () => {
  for (const text of ['{"a":"b', '{"a":[1,2', '{"a":1', '{"a"']) expect(() => fieldsOf(text)).toThrow(SyntaxError)
})

test('lines are whole across chunks and characters, and one past the limit is dropped alone', async () => {
  const stream = new PassThrough()
  const seen = []
  readLines(
    stream,
    10,
    (line) => seen.push(line),
    () => seen.push('too long'),
  )
  for (const byte of Buffer.from('\uFEFFé😀\r\n\nthis one is far too long\nlast')) stream.write(Buffer.of(byte))
  await finished(stream.end())
  expect(seen).toEqual(['é😀', 'too long', 'last'])
})

test('any tool gets a portable name that leads back to its server and differs from the next tool’s', () => {
  const names = fc.uniqueArray(fc.string({ minLength: 1, maxLength: 90, unit: 'grapheme' }), { minLength: 2 })
  const property = fc.property(fc.constantFrom('a', 'my_server', 'x'.repeat(40)), names, (server, tools) => {
    const joined = tools.map((tool) => joinedName(server, tool))
    expect(new Set(joined).size).toBe(tools.length)
    for (const [index, name] of joined.entries()) {
      expect(name).toMatch(/^[a-zA-Z0-9_-]{1,64}$/)
      const split = splitName(name)
      expect(split.server).toBe(server)
      expect(split.mayBeAltered || split.name === tools[index]).toBe(true)
    }
  })
  fc.assert(property, SEEDED)
})
