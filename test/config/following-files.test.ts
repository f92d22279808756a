import { mkdirSync, renameSync, rmSync, symlinkSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { prepareGateway } from '../support/gateway.js'
import { eventually, startOrigin } from '../support/http.js'
import { query } from '../support/postgres.js'
import { NO_POSTGRES } from '../support/stores.js'

test('a credential follows its file, and an edit to the config waits for its reload', async () => {
  let received
  const origin = await startOrigin((req, res) => {
    received = req.headers.authorization
    res.end(`you sent ${received}`)
  })
  const shop = { url: origin.url, headers: { Authorization: 'Bearer ${file:mounted/key}' } }
  const config = { apis: { shop }, profiles: { job: { allow: { all: { apis: ['shop'] } } } } }
  const gateway = await prepareGateway(config)
  /** Swaps a link to a directory, as Kubernetes does. */
  const mount = (key) => {
    mkdirSync(join(gateway.dir, key))
    writeFileSync(join(gateway.dir, key, 'key'), `${key}\r\n`)
    symlinkSync(key, join(gateway.dir, 'next'))
    renameSync(join(gateway.dir, 'next'), join(gateway.dir, 'mounted'))
  }
  mount('the-first-credential')
  await gateway.start()
  onTestFinished(() => gateway.close().finally(origin.close))
  const { token } = await gateway.issue('job')
  const sent = async () => {
    expect((await gateway.send('/api/shop/items', { token })).text).not.toContain('credential')
    return received
  }
  expect(await sent()).toBe('Bearer the-first-credential')

  rmSync(join(gateway.dir, 'mounted'))
  await eventually(() => /there is no such file.*keeps the old text/.test(gateway.log))
  expect(await sent()).toBe('Bearer the-first-credential')

  gateway.configure({ ...config, profiles: { ...config.profiles, unreviewed: config.profiles.job } })
  mount('the-second-credential')
  await eventually(async () => (await sent()) === 'Bearer the-second-credential')
  expect((await gateway.succeed('/v1/gateway')).profiles).toEqual(['job'])
  await eventually(async () => (await gateway.ledger({ event: 'note' })).at(-1)?.action === 'files_changed')
  expect(gateway.log).not.toContain('-credential')
})

test.skipIf(NO_POSTGRES)("new connections to PostgreSQL take the credentials in the `store`'s file", async () => {
  const gateway = await prepareGateway({ store: '${file:url}' }, { store: 'postgres' })
  const { store } = gateway.settings
  const role = `rotated_${process.pid}`
  await query(store, `CREATE ROLE ${role} LOGIN SUPERUSER`)
  writeFileSync(join(gateway.dir, 'url'), store)
  await gateway.start()
  onTestFinished(() => gateway.close())
  writeFileSync(join(gateway.dir, 'url'), store.replace(/\/\/([^/]*@)?/, `//${role}@`))
  await eventually(() => gateway.log.includes('the config has the new text of its files'))
  const sessions = `FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'metegate'`
  await query(store, `SELECT pg_terminate_backend(pid) ${sessions} AND usename <> '${role}'`)
  await eventually(async () => (await gateway.admin('/v1/ledger/verify', { json: {} })).json?.ok)
  expect(await query(store, `SELECT DISTINCT usename ${sessions}`)).toEqual([{ usename: role }])
})
