import fc from 'fast-check'
import { expect, test } from 'vitest'
import { emptyHead, seal } from '#metegate/ledger/chain'
import { compact } from '#metegate/ledger/compact'
import { SEARCHABLE } from '#metegate/ledger/entry'
import { authenticate, entriesOf, remainderOf } from '#metegate/store/ledger/blocks'
import { pack } from '#metegate/store/ledger/pack'

const KEY = Buffer.alloc(32, 1)
const KEYS = { vouchingFor: () => [KEY] }
const SEEDED = { seed: 20270102, numRuns: 200 }

/** Values that often repeat or nearly do, so that entries are written as differences. */
const value = fc.oneof(
  fc.constantFrom(undefined, null, 0, -0, 1, '1', '', true, Number.NaN, [], {}, [undefined], [null], new Date(0)),
  fc.constantFrom({ a: 1, b: 2 }, { b: 2, a: 1 }, { a: 1 }, { a: 1, b: undefined }, { 0: 1 }, [1], [['g', 'x', 0]]),
  fc.constantFrom('/items/1', '/items/12', '/it', '😀', '😁', '\ud83d', 'a\nb', '"],\\', '\0', ',"entries":'),
  fc.jsonValue({ maxDepth: 2 }),
)
const name = fc.constantFrom(
  ...['time', 'event', 'grant', 'target', 'draw', 'cost', 'a_new_field', 'id', '7', '__proto__', 'constructor', ''],
)
const names = fc.oneof(
  { weight: 9, arbitrary: fc.uniqueArray(name) },
  fc.integer({ min: 28, max: 34 }).map((length) => Array.from({ length }, (_, index) => `field${index}`)),
)
const entries = fc.array(names, { minLength: 1, maxLength: 3 }).chain((shapes) => {
  const entry = fc.constantFrom(...shapes).chain((fields) => {
    const values = fc.tuple(...fields.map(() => value))
    return values.map((found): Untyped => Object.fromEntries(fields.map((field, index) => [field, found[index]])))
  })
  return fc.array(entry, { minLength: 1, maxLength: 25, size: 'max' })
})

/** What a reader of store format 1 saw. It is text, so that the order of the fields counts too. */
function asInFormat1(written): string {
  const read = JSON.parse(JSON.stringify(written))
  return JSON.stringify(read.map((entry, index) => ({ id: `3.${index + 1}`, ...entry })))
}

function expand(body, count) {
  return entriesOf({ chain: 3, seq: count, count, time: 0, mac: '', body })
}

function chainOf(commits) {
  const blocks: Untyped[] = []
  for (const [index, commit] of commits.entries()) blocks.push(seal(KEY, blocks.at(-1) ?? emptyHead(3), commit, index))
  return blocks
}

async function packOf(blocks) {
  return { ...blocks.at(-1), count: blocks.at(-1).seq, body: await pack(blocks) }
}

test('entries with any fields and values come back as their JSON would, in the same order', () => {
  const holds = (written) => {
    const stored = Buffer.from(compact(written)).toString()
    expect(JSON.stringify(expand(stored, written.length))).toBe(asInFormat1(written))
    expect(JSON.stringify(expand(JSON.stringify(written), written.length))).toBe(asInFormat1(written))
  }
  fc.assert(fc.property(entries, holds), SEEDED)
})

test('a block with more kinds of entry than are tracked comes back whole', () => {
  const written: Untyped = Array.from({ length: 100 }, (_, index) => ({ event: 'note', [`f${index % 50}`]: index }))
  expect(JSON.stringify(expand(compact(written), written.length))).toBe(asInFormat1(written))
})

test('a pack gives back the entries and the MACs of its blocks, from any of them on', async () => {
  const holds = async (commits, cut) => {
    const blocks = chainOf(commits)
    const packed = await packOf(blocks)
    expect(JSON.stringify(entriesOf(packed))).toBe(asInFormat1(commits.flat()))
    const skipped = cut % blocks.length
    const head = blocks[skipped - 1] ?? emptyHead(3)
    expect(authenticate(KEYS, head, await remainderOf(packed, head.seq))).toEqual(blocks.slice(skipped))
  }
  const commits = fc.array(entries, { minLength: 1, maxLength: 4 })
  await fc.assert(fc.asyncProperty(commits, fc.nat(), holds), { ...SEEDED, numRuns: 30 })
})

test('a pack that was changed in any way is refused', async () => {
  const blocks = chainOf([[{ event: 'note', agent: 'a' }], [{ event: 'note', agent: 'b' }]])
  const packed = await packOf(blocks)
  const [first, second] = blocks
  for (const change of [
    { body: await pack([{ ...first, body: second.body }, second]) },
    { body: await pack([{ ...first, time: 1 }, second]) },
    { body: await pack([second]) },
    { body: packed.body.slice(0, 20) },
    { time: 7 },
    { mac: '' },
  ]) {
    expect(() => authenticate(KEYS, emptyHead(3), { ...packed, ...change })).toThrow(
      /3\.1 to 3\.2 are not as they were/,
    )
  }
})

test('a body holds the text of each searchable value, which is how a search skips blocks', () => {
  const holds = (written) => {
    const body = compact(written)
    for (const entry of written) {
      for (const field of SEARCHABLE)
        if (typeof entry[field] === 'string') expect(body).toContain(JSON.stringify(entry[field]))
    }
  }
  const text = fc.constantFrom('a', 'ab', 'abc', 'a"b')
  const entry = fc.record(Object.fromEntries(SEARCHABLE.map((field) => [field, text])))
  fc.assert(fc.property(fc.array(entry), holds), { ...SEEDED, numRuns: 20 })
})
