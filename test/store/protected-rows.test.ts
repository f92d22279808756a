import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest'
import { barIn, barKey } from '#metegate/gate/lifecycle/bars'
import { digestOf } from '#metegate/gate/tokens'
import { openLedger } from '#metegate/store/open'
import { startGateway } from '../support/gateway.js'
import { eventually, startOrigin } from '../support/http.js'
import { STORES } from '../support/stores.js'
import { locationOf, openNode, sql } from './ledger-access.js'

const FORGED = `mgu_${'f'.repeat(43)}`

describe.each(STORES)('rows that were written without the secret, on %s', (store) => {
  let origin
  let gateway
  let location
  let small
  let large
  let auditor
  const order = () => gateway.send('/api/shop/orders', { token: large.token, method: 'DELETE' })
  const edit = (table, from, to) =>
    `UPDATE state SET value = replace(value, '${from}', '${to}') WHERE key LIKE '${table}/%'`
  const insert = (key, value) => `INSERT INTO state (key, value) VALUES ('${key}', '${JSON.stringify(value)}')`
  const harms = (): Record<string, string> => ({
    user: edit('user', 'auditor', 'approver'),
    login: insert(`login/${digestOf(FORGED)}`, 'ada'),
    // A genuine row is good only under its own key.
    token: `UPDATE state SET value = (SELECT value FROM state WHERE key = 'token/${digestOf(large.token)}')
      WHERE key = 'token/${digestOf(small.token)}'`,
    approval: edit('approval', '"votes":[]', '"votes":[{"by":"ada"}]'),
    bar: edit('bar', '"why"', '"because"'),
    clock: edit('clock', '"time":', '"time":9'),
    sealed: `UPDATE state SET value = '"AAAA"' WHERE key = 'sealed/issue'`,
  })

  beforeAll(async () => {
    origin = await startOrigin()
    const allow = { read: { apis: ['shop'] }, remove: { class: 'irreversible', apis: ['shop'] } }
    const config = { approval_wait: '0s', apis: { shop: { url: origin.url } }, profiles: { job: { allow } } }
    gateway = await startGateway(config, { store })
    location = locationOf(gateway)
    small = await gateway.issue('job')
    const json = { profile: 'job', agent: 'agent', task: 'task' }
    large = await gateway.succeed('/v1/grants', { json, headers: { 'idempotency-key': 'once' } })
    auditor = (await gateway.succeed('/v1/users', { json: { name: 'ada', roles: ['auditor'] } })).token
    expect((await order()).code).toBe('approval_required')
    await gateway.stop()
    const node = await openNode({ ...location, lease: 5000 })
    const crawler = { kind: 'workload', name: 'crawler' } as const
    await node.store.transact([barKey(crawler)], (tx) => barIn(tx, crawler, { by: 'ada', reason: 'why' }))
    await node.close()
    await sql(location, 'CREATE TABLE saved AS SELECT * FROM state')
  })

  afterAll(async () => {
    await gateway.close()
    origin.close()
  })

  test.each(['user', 'login', 'token', 'approval', 'bar', 'clock', 'sealed'])(
    '`verify` names a row of the table %s',
    async (table) => {
      onTestFinished(() => sql(location, 'DELETE FROM state; INSERT INTO state SELECT * FROM saved'))
      await sql(location, harms()[table])
      const ledger = await openLedger(location)
      expect((await ledger.verify().finally(ledger.close)).problem).toMatch(
        new RegExp(`^the row ${table}/.* is not as it was written$`),
      )
    },
  )

  test('`verify` shows a bar that was deleted, and a removed user whose genuine row was put back', async () => {
    const problem = async () => {
      const ledger = await openLedger(location)
      return (await ledger.verify().finally(ledger.close)).problem
    }
    const putBack = (table) => sql(location, `INSERT INTO state SELECT * FROM saved WHERE key LIKE '${table}/%'`)
    await sql(location, `DELETE FROM state WHERE key LIKE 'bar/%'`)
    expect(await problem()).toMatch('the row bar/workload crawler was deleted')
    await putBack('bar')

    const node = await openNode({ ...location, lease: 5000 })
    const record = (action) =>
      node.store.transact([], (tx) =>
        tx.record({ event: 'user', action, data: { name: 'ada', roles: ['auditor'], groups: [] } }),
      )
    await record('remove')
    expect(await problem()).toMatch('the store has the row user/ada, which the ledger says is gone')
    await record('add')
    await node.close()
  })

  test('a store without its key record does not start, since its rows would be taken on trust', async () => {
    onTestFinished(() => sql(location, 'DELETE FROM state; INSERT INTO state SELECT * FROM saved'))
    await sql(location, `DELETE FROM state WHERE key = 'sealed/canary'`)
    await expect(gateway.start()).rejects.toThrow(/sealed\/canary is missing/)
  })

  test('a gateway acts on none of them, and logs that', async () => {
    await sql(location, Object.values(harms()).join(';'))
    await gateway.start()
    for (const token of [auditor, FORGED]) expect((await gateway.admin('/v1/approvals', { token })).status).toBe(401)
    expect((await gateway.send('/v1/grant', { token: small.token })).code).toBe('no_grant')
    expect((await order()).code).toBe('approval_required')
    expect(JSON.parse((await gateway.cli(['contracts', 'barred', '--json'])).stdout)).toMatchObject([{ by: 'unknown' }])
    // The forged clock, centuries ahead, would have ended this grant.
    expect((await gateway.send('/api/shop/items', { token: large.token })).status).toBe(200)
    const json = { profile: 'job', agent: 'agent', task: 'task' }
    expect((await gateway.admin('/v1/grants', { json, headers: { 'idempotency-key': 'twice' } })).status).toBe(500)
    await eventually(() => gateway.log.includes('is not as it was written, so it is not acted on'))
  })
})
