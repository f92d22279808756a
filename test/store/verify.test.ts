import { readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest'
import { openLedger } from '#metegate/store/open'
import { STORE_FORMAT, TABLES } from '#metegate/store/schema'
import { startGateway } from '../support/gateway.js'
import { startOrigin } from '../support/http.js'
import { STORES } from '../support/stores.js'
import { configFor, locationOf, sql, work } from './ledger-access.js'

const nth = (offset) => `(SELECT seq FROM saved_ledger WHERE chain = 1 ORDER BY seq LIMIT 1 OFFSET ${offset})`
const LAST = '(SELECT max(seq) FROM saved_ledger WHERE chain = 1)'
const contentOf = (seq) => `SELECT body, mac, time FROM saved_ledger WHERE chain = 1 AND seq = ${seq}`
const copy = (from, to) => `UPDATE ledger SET (body, mac, time) = (${contentOf(from)}) WHERE chain = 1 AND seq = ${to}`
const edit = (kind, from, to) =>
  `UPDATE state SET value = replace(value, '${from}', '${to}') WHERE key LIKE '${kind}/%'`

const HARMS = [
  [
    'a changed entry',
    `UPDATE ledger SET body = replace(body, '/items', '/other')`,
    /entries 1\.\d+ to 1\.\d+ are not as/,
  ],
  ['a changed time', `UPDATE ledger SET time = time + 1 WHERE seq = ${nth(3)}`, /are not as they were written/],
  ['a removed row', `DELETE FROM ledger WHERE seq = ${nth(3)}`, /missing or out of order after 1\.\d+/],
  ['a removed first row', `DELETE FROM ledger WHERE seq = ${nth(0)}`, /missing or out of order after 1\.0/],
  ['two rows reordered', `${copy(nth(2), nth(3))}; ${copy(nth(3), nth(2))}`, /are not as they were written/],
  [
    'a row repeated at the end',
    `INSERT INTO ledger SELECT chain, seq + count, count, time, mac, body FROM ledger WHERE chain = 1 AND seq = ${LAST}`,
    /are not as they were written/,
  ],
  [
    'a cut tail that changes no balance',
    `DELETE FROM ledger WHERE seq = ${LAST}`,
    /chain 1 ends at entry .* checkpoint/,
  ],
  ['an emptied ledger', 'DELETE FROM ledger; DELETE FROM segments', /chain 1 ends at entry 1\.0/],
  ['a missing chain', 'DELETE FROM chains WHERE chain = 1', /chain 1 is missing/],
  ['a changed balance', edit('grant', '"calls":600', '"calls":1'), /1 calls used, but the ledger adds up to 600/],
  ['a changed pool', edit('pool', '"calls":600', '"calls":1'), /pool job: 1 calls used/],
  ['a slot taken', edit('grant', '"in_flight":0', '"in_flight":1'), /1 in flight, but the ledger has 0/],
  ['a revocation undone', edit('grant', '"revoked"', '"was"'), /revocation differs/],
  ['a raised limit', edit('grant', '"calls":100000', '"calls":900000'), /limits or end time are not as entry 1\.1 /],
  ['a later end', edit('grant', '"ends_at":', '"ends_at":1'), /limits or end time are not as/],
  ['another holder', edit('grant', '"agent":"agent"', '"agent":"other"'), /its holder, terms/],
  ["another grant's row", edit('grant', '"id":"g_', '"id":"g_0'), /holds another grant/],
  ['wider terms', edit('terms', '"shop"', '"*"'), /the terms \S+ are not as they were written/],
  ['removed terms', `DELETE FROM state WHERE key LIKE 'terms/%'`, /the terms of grant \w+ are missing/],
  ["a pool's window ended early", edit('pool', '"window_end":', '"window_end":0,"was":'), /its window differs/],
  ['a removed grant', `DELETE FROM state WHERE key LIKE 'grant/%'`, /the store has none/],
  ['a removed pool', `DELETE FROM state WHERE key LIKE 'pool/%'`, /pool job, and the store has none/],
  ['a balance that is not JSON', edit('grant', '{', '<'), /grant\/g_\w+ is not JSON/],
  ['an index that hides entries', 'UPDATE segments SET bloom = substr(bloom, 1, 63)', /index does not match/],
  ['an index that hides a time', 'UPDATE segments SET first_time = last_time', /index does not match/],
]

describe.each(STORES)('verifying the ledger on %s', (store) => {
  let origin
  let gateway
  let location

  beforeAll(async () => {
    origin = await startOrigin()
    gateway = await startGateway(configFor(origin), { store })
    location = locationOf(gateway)
    const grant = await gateway.issue('job')
    await work(gateway, grant, 600)
    await gateway.revoke(grant.id)
    await gateway.send('/api/shop/items', { token: grant.token })
    expect(await gateway.verify()).toMatchObject({ ok: true, entries: 1203, chains: 1, grants: 1, checkpointed: true })
    await sql(location, TABLES.map((table) => `CREATE TABLE saved_${table} AS SELECT * FROM ${table}`).join(';'))
  })

  afterAll(async () => {
    await gateway.close()
    origin.close()
  })

  async function harm(statements) {
    const restore = TABLES.map((table) => `DELETE FROM ${table}; INSERT INTO ${table} SELECT * FROM saved_${table}`)
    onTestFinished(() => sql(location, restore.join(';')))
    await sql(location, statements)
  }

  async function commandFails() {
    await harm(HARMS[0][1])
    const { code, stdout } = await gateway.cli(['ledger', 'verify'])
    expect(code).toBe(1)
    expect(stdout).toMatch(/^The ledger does not verify: entries 1\.\d+ to/)
  }

  describe('while the gateway runs', () => {
    test('the command exits 1 and says where', commandFails)

    // A running gateway would write on from these two, and the ledger could not be put back for the next test.
    test.each(HARMS.filter(([name]) => !/repeated|missing chain/.test(String(name))))(
      '%s fails',
      async (_, statements, problem) => {
        await harm(statements)
        expect(await gateway.verify()).toMatchObject({ ok: false, problem: expect.stringMatching(problem) })
      },
    )
  })

  describe('when it has stopped', () => {
    beforeAll(() => gateway.stop())

    const verify = async (scrutiny?) => {
      const books = await openLedger(location)
      return books.verify(scrutiny).finally(books.close)
    }

    test('the command exits 0 on a sound ledger', async () => {
      expect(await gateway.cli(['ledger', 'verify'])).toMatchObject({
        code: 0,
        stdout: expect.stringMatching(/entries 1203/),
      })
    })

    test('the command exits 1 and says where', commandFails)

    test.each(HARMS)('%s fails', async (_, statements, problem) => {
      await harm(statements)
      expect(await verify()).toMatchObject({ ok: false, problem: expect.stringMatching(problem) })
    })

    function keepCheckpoint() {
      const path = join(gateway.state, 'checkpoint.json')
      const text = readFileSync(path, 'utf8')
      onTestFinished(() => writeFileSync(path, text))
      return { path, text }
    }

    test('a changed checkpoint fails', async () => {
      const { path, text } = keepCheckpoint()
      writeFileSync(path, text.replace('"seq":1203', '"seq":1202'))
      expect((await verify()).problem).toMatch(/checkpoint .* was changed/)
    })

    test('a checkpoint kept elsewhere shows a cut tail when the local one is gone, however it was saved', async () => {
      const { stdout } = await gateway.cli(['ledger', 'checkpoint'])
      const kept = join(gateway.dir, 'kept.json')
      writeFileSync(kept, `\ufeff${JSON.stringify(JSON.parse(stdout), null, 2).replaceAll('\n', '\r\n')}`)
      rmSync(keepCheckpoint().path)
      expect(await verify({ against: readFileSync(kept, 'utf8') })).toMatchObject({ ok: true, checkpointed: true })
      await harm(`DELETE FROM ledger WHERE seq = ${LAST}`)
      expect(await verify()).toMatchObject({ ok: true, checkpointed: false })
      const { code, stdout: said } = await gateway.cli(['ledger', 'verify', '--against', kept])
      expect(code).toBe(1)
      expect(said).toMatch(/the checkpoint has seen 1\.1203/)
      expect((await verify({ against: '' })).problem).toBe('the checkpoint given is not JSON')
    })

    test('a gateway will not write on after a cut tail', async () => {
      await harm(`DELETE FROM ledger WHERE seq = ${LAST}`)
      await expect(gateway.start()).rejects.toThrow(/does not match its checkpoint: chain 1 ends at/)
    })

    test('a store from a newer version is refused untouched', async () => {
      const format = (number) =>
        store === 'sqlite' ? `PRAGMA user_version = ${number}` : `UPDATE store_format SET format = ${number}`
      const contents = () => Promise.all(TABLES.map((table) => sql(location, `SELECT * FROM ${table} ORDER BY 1, 2`)))
      await sql(location, format(99))
      onTestFinished(() => sql(location, format(STORE_FORMAT)))
      const before = await contents()
      await expect(gateway.start()).rejects.toThrow(/format 99 .* left untouched/)
      await expect(verify()).rejects.toThrow(/format 99/)
      expect(await contents()).toEqual(before)
    })
  })
})
