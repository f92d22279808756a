import { rmSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { openForWriting } from '#metegate/store/sqlite/database'
import { StoreUnavailable } from '#metegate/store/store'
import { Table } from '#metegate/store/table'
import { scratchDir } from '../support/gateway.js'
import { eventually } from '../support/http.js'
import { NO_POSTGRES, STORES } from '../support/stores.js'
import { newLocation, openNode, sql } from './ledger-access.js'

async function openNodes(store, count) {
  const location = await newLocation(store)
  const nodes = await Promise.all(Array.from({ length: count }, () => openNode(location)))
  onTestFinished(async () => {
    for (const node of nodes) await node.close()
    rmSync(location.state, { recursive: true })
  })
  for (const node of nodes)
    await node.store.startRecovery({ settleOrphans: async () => undefined, pause() {}, async resume() {}, cutOff() {} })
  return { location, nodes, stores: nodes.map((node) => node.store) }
}

const read = (store, key) => store.view([key], (rows) => rows.get(key))
const put = (store, key, value, dropAt?) => store.transact([key], (tx) => tx.put(key, value, dropAt))
const count = (store, keys) =>
  store.transact(keys, (tx) => {
    for (const key of keys) tx.put(key, (tx.get(key) ?? 0) + 1)
  })

describe.each(STORES)('the store on %s', (kind) => {
  test('keeps any text, and leaves no row for a key that was only read or was deleted', async () => {
    const [store] = (await openNodes(kind, 1)).stores
    const odd = 'a/"\'\\{,} NULL é😀'
    const value = { text: `\0\x01\ud800${odd}` }
    await Promise.all([put(store, odd, value), put(store, 'a/gone', 1), put(store, 'a/null', null)])
    await store.transact(['a/absent', 'a/gone'], (tx) => tx.delete('a/gone'))
    const rows = []
    for await (const row of store.reader.rows(new Table('a'))) rows.push(row)
    expect(rows).toEqual([
      [odd.slice(2), value],
      ['null', null],
    ])
  })

  test('a view sees the steps that came before it, committed or not', async () => {
    const [store] = (await openNodes(kind, 1)).stores
    const lazily = store.transact(['a/1'], (tx) => tx.put('a/1', 'new'), { lazy: true })
    expect(await read(store, 'a/1')).toBe('new')
    await lazily
  })

  test('a step that throws writes nothing, and the store carries on', async () => {
    const {
      nodes,
      stores: [store],
    } = await openNodes(kind, 1)
    const failing = store.transact(['a/1'], (tx) => {
      tx.put('a/1', 'half')
      tx.record({ event: 'note' })
      throw new Error('a bug')
    })
    await expect(failing).rejects.toThrow('a bug')
    const record = () => store.transact([], (tx) => tx.record({ event: 'note' }))
    expect(await eventually(() => record().catch((error) => void expect(error).toBeInstanceOf(StoreUnavailable)))).toBe(
      '1.1',
    )
    expect(await read(store, 'a/1')).toBeUndefined()
    expect(await nodes[0].verify()).toMatchObject({ ok: true, entries: 1 })
  })

  test('drops a row after its time', async () => {
    const [store] = (await openNodes(kind, 1)).stores
    await Promise.all([put(store, 'a/old', 1, store.now() - 1), put(store, 'a/young', 1, store.now() + 1e6)])
    await eventually(async () => (await store.reader.row('a/old')) === undefined)
    expect(await store.reader.row('a/young')).toBe(1)
  })

  test('refuses another secret', async () => {
    const location = { ...(await newLocation(kind)), secret: 'the secret that made the store' }
    onTestFinished(() => rmSync(location.state, { recursive: true }))
    await (await openNode(location)).close()
    await expect(openNode({ ...location, secret: 'some other long secret' })).rejects.toThrow(/the same `secret`/)
    await (await openNode({ ...location, secret: `${location.secret}\r\n` })).close()
  })
})

describe('SQLite', () => {
  test('under test, a step or a view that touches a key it did not declare fails', async () => {
    const [store] = (await openNodes('sqlite', 1)).stores
    expect(() => store.view([], (rows) => rows.get('a/1'))).toThrow(/"a\/1" without declaring it/)
    await expect(store.transact(['a/1'], (tx) => tx.put('a/2', 1))).rejects.toThrow(/"a\/2" without declaring it/)
    await eventually(() =>
      count(store, ['a/1']).then(
        () => true,
        () => false,
      ),
    )
    await expect(store.transact([], (tx) => tx.get('a/1'))).rejects.toThrow(/"a\/1" without declaring it/)
  })

  test('syncs its write-ahead log at every commit', () => {
    const dir = scratchDir()
    onTestFinished(() => rmSync(dir, { recursive: true }))
    // The driver's default for a file that is already in WAL mode is weaker.
    openForWriting(join(dir, 'db')).close()
    const database = openForWriting(join(dir, 'db'))
    const FULL = 2
    expect(database.pragma('synchronous', { simple: true })).toBe(FULL)
    expect(database.pragma('journal_mode', { simple: true })).toBe('wal')
    database.close()
  })

  test('takes one gateway at a time', async () => {
    await expect(openNode((await openNodes('sqlite', 1)).location)).rejects.toThrow(/Another gateway/)
  })
})

describe.skipIf(NO_POSTGRES)('PostgreSQL', () => {
  test('nodes that start together on an empty database get a chain each, and the same keys', async () => {
    const { nodes, stores } = await openNodes('postgres', 6)
    const ids = await Promise.all(stores.map((store) => store.transact([], (tx) => tx.record({ event: 'note' }))))
    expect(ids.sort()).toEqual(['1.1', '2.1', '3.1', '4.1', '5.1', '6.1'])
    const keys = await Promise.all(nodes.map(({ keyring }, index) => keyring.obtain('key', () => `of ${index}`)))
    expect(new Set(keys).size).toBe(1)
  })

  test('a chain that was given back is used again', async () => {
    const { location, nodes } = await openNodes('postgres', 1)
    for (const id of ['2.1', '2.2']) {
      const node = await openNode(location)
      expect(await node.store.transact([], (tx) => tx.record({ event: 'note' }))).toBe(id)
      await node.close()
    }
    expect(await nodes[0].verify()).toMatchObject({ ok: true, chains: 2 })
    await sql(location, 'DELETE FROM ledger WHERE chain = 2; DELETE FROM chains WHERE chain = 2')
    expect((await nodes[0].verify()).problem).toMatch(/chain 2 is missing/)
  })

  test('steps on absent rows, declared in any order, neither deadlock nor lose an update', async () => {
    const { stores } = await openNodes('postgres', 3)
    for (let round = 0; round < 30; round++) {
      const keys = ['a', 'B', 'c', 'é'].map((name) => `n/${name}${round}`)
      await Promise.all(stores.map((store, index) => count(store, index % 2 ? keys : keys.toReversed())))
      expect(await Promise.all(keys.map((key) => read(stores[0], key)))).toEqual([3, 3, 3, 3])
    }
  })

  test('peek sees at once a row that was absent, and a change once it is announced', async () => {
    const [here, there] = (await openNodes('postgres', 2)).stores
    expect(await here.peek('a/1')).toBeUndefined()
    await put(there, 'a/1', 'first')
    expect(await here.peek('a/1')).toBe('first')
    await eventually(() => here.peek('a/1') === 'first')
    const heard = new Promise((resolve) => here.watch((key) => resolve(here.peek(key))))
    await there.transact(['a/1'], (tx) => {
      tx.put('a/1', 'second')
      tx.publish('a/1')
    })
    expect(await heard).toBe('second')
    await put(there, 'a/1', 'silent')
    expect(await read(here, 'a/1')).toBe('silent')
  })

  test('a step or a view that touches a key it did not declare fails, even if another declared it', async () => {
    const [store] = (await openNodes('postgres', 1)).stores
    const [, sloppy] = await Promise.allSettled([count(store, ['a/1']), store.transact([], (tx) => tx.get('a/1'))])
    expect((sloppy as PromiseRejectedResult).reason.message).toMatch(/"a\/1" without declaring it/)
    await expect(store.transact(['a/1'], (tx) => tx.put('a/2', 1))).rejects.toThrow(/without declaring/)
    await expect(store.view([], (rows) => rows.get('a/1'))).rejects.toThrow(/without declaring/)
  })

  test.each(['a/\0', 'a/\ud800', `a/${'x'.repeat(3000)}`])(
    'a key that it cannot hold fails its own step only (%#)',
    async (key) => {
      const [store] = (await openNodes('postgres', 1)).stores
      const results = await Promise.allSettled([
        count(store, [key]),
        count(store, ['a/1']),
        store.peek(key),
        read(store, key),
      ])
      expect(results.map(({ status }) => status)).toEqual(['rejected', 'fulfilled', 'fulfilled', 'fulfilled'])
    },
  )

  test("time is the database's, whatever the node's clock says", async () => {
    const truth = Date.now()
    vi.useFakeTimers({ toFake: ['Date'], now: truth + 86_400_000 })
    onTestFinished(() => void vi.useRealTimers())
    const [store] = (await openNodes('postgres', 1)).stores
    for (const time of [store.now(), await store.transact([], (tx) => tx.now)]) {
      expect(Math.abs(time - truth)).toBeLessThan(60_000)
    }
  })

  test('a database that cannot hold all text is refused', async () => {
    const location = await newLocation('postgres')
    onTestFinished(() => rmSync(location.state, { recursive: true }))
    await sql(location, `CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0`)
    const store = new URL('latin', location.store).href
    await expect(openNode({ ...location, store })).rejects.toThrow(/encoding is LATIN1; it must be UTF8/)
  })

  test('a database that is not there is named, without its password', async () => {
    const location = await newLocation('postgres')
    onTestFinished(() => rmSync(location.state, { recursive: true }))
    const store = Object.assign(new URL(location.store), { password: 'hunter22', pathname: '/nowhere' }).href
    const { message } = await openNode({ ...location, store }).catch((error) => error)
    expect(message).toMatch(/^PostgreSQL at 127\.0\.0\.1:\d+\/nowhere: database "nowhere" does not exist$/)
  })
})
