import { rmSync } from 'node:fs'
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest'
import { searchLedger } from '#metegate/store/ledger/search'
import { STORES } from '../support/stores.js'
import { newLocation, openNode, sql } from './ledger-access.js'

const START = Date.UTC(2030, 0, 1)

test('a search of a long chain finds the same from the kept index, both ways, as the chain grows', async () => {
  const location = await newLocation('sqlite')
  const node = await openNode(location)
  onTestFinished(() => node.close().then(() => rmSync(location.state, { recursive: true })))
  const rare = []
  for (let stage = 0; stage < 2; stage++) {
    for (let block = 0; block < 150; block++) {
      await node.store.transact([], (tx) => {
        for (let count = 1; count < 2048; count++) tx.record({ event: 'note' })
        const id = tx.record({ event: 'note', grant: block % 16 === 15 ? 'rare' : 'other' })
        if (block % 16 === 15) rare.push(id)
      })
    }
    const search = async (more?) =>
      (await searchLedger(node.reader, { filter: { grant: 'rare' }, limit: 99, ...more })).entries.map(({ id }) => id)
    expect(await search()).toEqual(rare)
    expect(await search({ direction: 'backward' })).toEqual(rare.toReversed())
    expect(await search({ cursor: rare[3] })).toEqual(rare.slice(4))
  }
})

test('blocks are read whole and in order, both ways, whether they are far shorter or longer than a page', async () => {
  const location = await newLocation('sqlite')
  const node = await openNode(location)
  onTestFinished(() => node.close().then(() => rmSync(location.state, { recursive: true })))
  for (const count of [1, 2047, 1, 7000, 3, 2048]) {
    await node.store.transact([], (tx) => Array.from({ length: count }, () => tx.record({ event: 'note' })))
  }
  const ends = async (after, upTo?, direction?) => {
    const found = []
    for await (const { seq } of node.reader.blocks(1, after, upTo, direction)) found.push(seq)
    return found
  }
  expect(await ends(0)).toEqual([1, 2048, 2049, 9049, 9052, 11_100])
  expect(await ends(0, undefined, 'backward')).toEqual([11_100, 9052, 9049, 2049, 2048, 1])
  expect(await ends(2048, 9051)).toEqual([2049, 9049, 9052])
  expect(await ends(1, 9048, 'backward')).toEqual([9049, 2049, 2048])
})

describe.each(STORES)('searching the ledger on %s', (store) => {
  let location
  let nodes = []
  let now = START
  const written = []

  /** Blocks of many sizes, each at a time of its own, at the nodes in turn. Rare values fall in few segments. */
  async function write(blocks) {
    for (let block = 0; block < blocks; block++) {
      now += 1000
      await nodes[block % nodes.length].store.transact([], (tx) => {
        for (let count = (block * 37) % 150; count >= 0; count--) {
          const n = written.length
          const entry = {
            event: n % 7 === 0 ? 'refuse' : 'note',
            grant: n % 1999 === 0 ? 'rare' : `g${Math.floor(n / 500)}`,
            root: n % 3 === 0 ? 'g0' : undefined,
            agent: ['plain', 'with "quotes"', 'ünï😀'][n % 3],
            host: `h${n % 5}.test`,
          }
          written.push({ ...entry, id: tx.record(entry), at: now })
        }
      })
    }
  }

  beforeAll(async () => {
    location = await newLocation(store)
    for (const _ of store === 'sqlite' ? [1] : [1, 2, 3]) nodes.push(await openNode(location, () => now))
    await write(120)
  })

  afterAll(async () => {
    for (const node of nodes) await node.close()
    rmSync(location.state, { recursive: true })
  })

  async function pages(search) {
    const ids = []
    let page: Untyped = { more: true, cursor: search.cursor }
    while (page.more) {
      page = await searchLedger(nodes[0].reader, { ...search, cursor: page.cursor })
      expect(page.entries.length).toBeLessThanOrEqual(search.limit)
      ids.push(...page.entries.map(({ id }) => id))
    }
    return { ids, cursor: page.cursor }
  }

  const idsOf = (wanted) => written.filter(wanted).map(({ id }) => id)
  const [since, until] = [START + 31_000, START + 77_000]
  const FILTERS = [
    [{}, () => true],
    [{ grant: 'rare' }, ({ grant }) => grant === 'rare'],
    [{ grant: 'g9', event: 'refuse' }, ({ grant, event }) => grant === 'g9' && event === 'refuse'],
    [{ root: 'g0' }, ({ grant, root }) => (root ?? grant) === 'g0'],
    [{ agent: 'with "quotes"', host: 'h2.test' }, ({ agent, host }) => agent.includes('"') && host === 'h2.test'],
    [{ agent: 'ünï😀', since, until }, ({ agent, at }) => agent === 'ünï😀' && at >= since && at <= until],
    [{ grant: 'plain' }, () => false],
  ]

  test('the ledger spans several segments of each chain', async () => {
    const counts = await sql(location, 'SELECT count(*) AS count FROM segments GROUP BY chain')
    expect(counts.map(({ count }) => count >= 2)).toEqual(nodes.map(() => true))
  })

  test.each(FILTERS)('pages of %j give each match once, in order, both ways', async (filter, wanted) => {
    const expected = idsOf(wanted)
    for (const limit of [Math.ceil(expected.length / 11) + 1, 5000]) {
      expect((await pages({ filter, limit })).ids).toEqual(expected)
      expect((await pages({ filter, limit, direction: 'backward' })).ids).toEqual(expected.toReversed())
    }
  })

  test('a search that runs out of time goes on where it stopped', async () => {
    const [filter, wanted] = FILTERS[2]
    expect((await pages({ filter, limit: 100, withinMs: 0 })).ids).toEqual(idsOf(wanted))
    expect((await pages({ filter, limit: 100, withinMs: 0, direction: 'backward' })).ids).toEqual(
      idsOf(wanted).reverse(),
    )
  })

  test('a follower gets all that comes later, on chains that are new too', async () => {
    const { cursor } = await pages({ filter: {}, limit: 10, cursor: 'end' })
    const before = written.length
    if (store === 'postgres') nodes.push(await openNode(location, () => now))
    await write(8)
    expect((await pages({ filter: {}, limit: 100, cursor })).ids).toEqual(idsOf((_, index) => index >= before))
  })

  test('an index that was emptied is not needed, and is rebuilt at the next start', async () => {
    const segments = () => sql(location, 'SELECT * FROM segments ORDER BY chain, last_seq')
    const before = await segments()
    const count = nodes.length
    await sql(location, 'DELETE FROM segments')
    expect((await pages({ filter: { grant: 'rare' }, limit: 2 })).ids).toEqual(idsOf(FILTERS[1][1]))
    for (const node of nodes) await node.close()
    nodes = []
    while (nodes.length < count) nodes.push(await openNode(location, () => now))
    await write(count)
    expect(await segments()).toEqual(expect.arrayContaining(before))
    expect(await nodes[0].verify()).toMatchObject({ ok: true, entries: written.length, chains: count })
  })
})
