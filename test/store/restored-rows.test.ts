// Whoever can write the database can put back a row that was genuine once, and its MAC still holds.
import { describe, expect, onTestFinished, test } from 'vitest'
import { startGateway } from '../support/gateway.js'
import { startOrigin } from '../support/http.js'
import { STORES } from '../support/stores.js'
import { locationOf, sql } from './ledger-access.js'

describe.each(STORES)('on %s', (store) => {
  test("`verify` shows a user's earlier roles, and an approval that was used twice", async () => {
    const origin = await startOrigin()
    const allow = { remove: { class: 'irreversible', apis: ['shop'] } }
    const config = { approval_wait: '0s', apis: { shop: { url: origin.url } }, profiles: { job: { allow } } }
    const gateway = await startGateway(config, { store })
    onTestFinished(() => gateway.close().then(origin.close))
    /** Reads a table's rows, and gives the function that puts them back. */
    const save = async (table) => {
      const rows = await sql(locationOf(gateway), `SELECT key, value FROM state WHERE key LIKE '${table}/%'`)
      const updates = rows.map(({ key, value }) => `UPDATE state SET value = '${value}' WHERE key = '${key}'`)
      return () => sql(locationOf(gateway), updates.join(';'))
    }
    const add = (role) => gateway.succeed('/v1/users', { json: { name: 'ada', roles: [role] } })
    const problem = async () => (await gateway.verify()).problem

    await add('approver')
    const restoreApprover = await save('user')
    await gateway.succeed('/v1/users/ada', { method: 'DELETE' })
    await add('auditor')
    const restoreAuditor = await save('user')
    await restoreApprover()
    expect(await problem()).toMatch(/^the row user\/ada /)
    await restoreAuditor()
    expect(await problem()).toBeUndefined()

    const { token } = await gateway.issue('job')
    const order = () => gateway.send('/api/shop/orders', { token, method: 'DELETE' })
    const { approval } = (await order()).json
    expect((await gateway.cli(['approvals', 'approve', approval])).stderr).toBe('')
    const restoreApproval = await save('approval')
    expect((await order()).status).toBe(200)
    expect(await problem()).toBeUndefined()
    await gateway.stop()
    await restoreApproval()
    await gateway.start()
    expect((await order()).status).toBe(200)
    expect(await problem()).toMatch(`approval ${approval} was used or ended twice`)
  })
})
