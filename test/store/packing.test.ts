import { rmSync } from 'node:fs'
import { describe, expect, onTestFinished, test } from 'vitest'
import { archiveLedger } from '#metegate/store/ledger/archive'
import { searchLedger } from '#metegate/store/ledger/search'
import { eventually } from '../support/http.js'
import { STORES } from '../support/stores.js'
import { newLocation, openNode, sql } from './ledger-access.js'

describe.each(STORES)('on %s', (store) => {
  async function start() {
    const location = await newLocation(store)
    let now = 1000
    const node = await openNode(location, () => now)
    onTestFinished(() => node.close().then(() => rmSync(location.state, { recursive: true })))
    let written = 0
    /** Writes commits of 16 entries. The store's clock is at 1,000 plus the number of the commit. */
    const write = async (commits) => {
      for (let commit = 0; commit < commits; commit++) {
        now++
        await node.store.transact([], (tx) => {
          for (let entry = 0; entry < 16; entry++) tx.record({ event: 'note', reason: `${++written}`.padEnd(40, '.') })
        })
      }
    }
    const rows = async () => (await sql(location, 'SELECT seq FROM ledger')).length
    const numbers = async (search?) => {
      const { entries } = await searchLedger(node.reader, { filter: {}, limit: 5000, ...search })
      return entries.map(({ reason = '' }) => Number.parseInt(reason, 10))
    }
    return { location, node, write, rows, numbers }
  }
  const range = (first, last) => Array.from({ length: last - first + 1 }, (_, index) => first + index)

  test('small commits are packed, and cursors, checkpoints and archives still reach into the pack', async () => {
    const { location, node, write, rows, numbers } = await start()
    await write(20)
    const against = JSON.stringify(await node.checkpoint())
    await write(46)
    await eventually(async () => (await rows()) === 3)
    expect(await numbers()).toEqual(range(1, 1056))
    expect(await numbers({ cursor: '1.500', limit: 3 })).toEqual([501, 502, 503])
    expect(await numbers({ cursor: '1.500', limit: 3, direction: 'backward' })).toEqual([500, 499, 498])
    expect(await node.verify({ against })).toMatchObject({ ok: true, entries: 1056 })

    expect((await archiveLedger(location, 1010, location.state)).entries).toBe(160)
    expect(await numbers()).toEqual(range(161, 1056))
    expect(await node.verify({ against, archive: true })).toMatchObject({ ok: true, archived: 160 })
    await sql(location, 'UPDATE ledger SET body = substr(body, 1, 200) WHERE seq = 1024')
    expect((await node.verify()).problem).toBe('entries 1.161 to 1.1024 are not as they were written')
  })

  test('packing does not bring back entries that were archived from a segment before it was full', async () => {
    const { location, node, write, numbers } = await start()
    await write(10)
    expect((await archiveLedger(location, 1005, location.state)).entries).toBe(80)
    await write(120)
    await eventually(async () => (await sql(location, 'SELECT seq FROM ledger WHERE count = 1024')).length === 1)
    expect(await numbers()).toEqual(range(81, 2080))
    expect(await node.verify({ archive: true })).toMatchObject({ ok: true })
  })
})
