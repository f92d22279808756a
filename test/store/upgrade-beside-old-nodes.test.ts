import { mkdirSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { migrationsFrom } from '#metegate/store/schema'
import { prepareGateway } from '../support/gateway.js'
import { startOrigin } from '../support/http.js'
import { NO_POSTGRES } from '../support/stores.js'
import { newLocation, openNode, sql } from './ledger-access.js'

/** A node of 0.1.0 makes no commit unless this statement gives it a row. */
const OLD_FENCE = `SELECT FROM chains WHERE chain = 1 AND owner = 'old' FOR SHARE`

test.skipIf(NO_POSTGRES)(
  'a store is not upgraded under a node of 0.1.0, and one that stalled cannot commit',
  async () => {
    const location = await newLocation('postgres')
    onTestFinished(() => rmSync(location.state, { recursive: true }))
    const [format1] = migrationsFrom(0, { integer: 'BIGINT', bytes: 'BYTEA', key: 'TEXT COLLATE "C"' })
    await sql(
      location,
      `${format1}; CREATE TABLE store_format AS SELECT 1 AS format;
    INSERT INTO chains VALUES (1, 'old', ${Date.now() + 3_600_000})`,
    )
    await expect(openNode(location).then((node) => node.close())).rejects.toThrow(/1 node of an older version/)
    expect(await sql(location, 'SELECT format FROM store_format')).toEqual([{ format: 1 }])
    expect(await sql(location, OLD_FENCE)).toHaveLength(1)

    await sql(location, 'UPDATE chains SET lease_until = 1')
    await (await openNode(location)).close()
    await expect(sql(location, OLD_FENCE)).rejects.toThrow(/"owner" does not exist/)
  },
)

test('a command says that the running gateway is of another version, and sends it nothing', async () => {
  const old = await startOrigin()
  const gateway = await prepareGateway({})
  onTestFinished(() => {
    old.close()
    rmSync(gateway.dir, { recursive: true })
  })
  mkdirSync(join(gateway.state, 'running'), { recursive: true })
  writeFileSync(join(gateway.state, 'operator.token'), 'token')
  const announced = { pid: process.pid, gateway: old.url, admin: old.url, sites: {}, onDemand: false }
  writeFileSync(join(gateway.state, 'running', `${process.pid}.json`), JSON.stringify(announced))
  const { code, stderr } = await gateway.cli(['grant', 'list'])
  expect(code).toBe(1)
  expect(stderr).toContain(`(process ${process.pid}) is another version`)
  expect(old.requests).toEqual([])
})
