import { expect, onTestFinished, test } from 'vitest'
import { startGateway } from '../support/gateway.js'
import { startOrigin } from '../support/http.js'

test('`ledger archive` beside a busy SQLite gateway costs no request and no entry, and acts on no other store', async () => {
  const origin = await startOrigin()
  const gateway = await startGateway({
    apis: { shop: { url: origin.url } },
    profiles: { job: { allow: { all: { apis: ['shop'] } } } },
  })
  onTestFinished(() => gateway.close().finally(() => origin.close()))
  const { id, token } = await gateway.issue('job')
  const call = async () => (await gateway.send('/api/shop/item', { token })).status
  const statuses = [await call(), await call()]
  const command = ['ledger', 'archive', '--before', '0s', '--json']

  let archived
  const archiving = gateway.cli(command).then((result) => {
    archived = result
  })
  while (archived === undefined && statuses.length < 20_000) statuses.push(await call())
  await archiving
  expect(JSON.parse(archived.stdout).entries).toBeGreaterThan(0)
  expect(new Set(statuses)).toEqual(new Set([200]))
  expect((await gateway.budget(id)).limits.used.calls).toBe(statuses.length)
  expect(await gateway.cli(['ledger', 'verify', '--archive'])).toMatchObject({ code: 0 })

  const elsewhere = { METEGATE_ADMIN_URL: gateway.adminUrl, METEGATE_USER_TOKEN: gateway.operatorToken }
  expect(await gateway.cli(command, elsewhere)).toMatchObject({ code: 1, stderr: expect.stringMatching(/Unset/) })
})
