// Metegate 0.1.0 wrote formats/1-in-use. Its approval and its cached page expire, so the gateway runs at that time.
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { gunzipSync } from 'node:zlib'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { answer, startSites } from '../doors/site/support.js'
import { fakeClock, NO_FAKETIME } from '../support/clock.js'
import { prepareGateway } from '../support/gateway.js'
import { send, startOrigin } from '../support/http.js'

const KEPT = join(import.meta.dirname, 'formats', '1-in-use')
const unzipped = (name) => gunzipSync(readFileSync(join(KEPT, `${name}.gz`)))
const facts = JSON.parse(readFileSync(join(KEPT, 'facts.json'), 'utf8'))
const { config, approver, approval, parent, child, contract, hosts } = facts

describe.skipIf(NO_FAKETIME)('a store that 0.1.0 left in use', () => {
  let clock
  let origin
  let gateway

  beforeAll(async () => {
    clock = fakeClock()
    clock.set(Math.ceil((Date.parse(facts.writtenAt) - Date.now()) / 1000))
    origin = await startOrigin(answer)
    const sites = { docs: { ...config.sites.docs, origin: origin.url } }
    const options = { start: prepareGateway, prefix: clock.prefix }
    gateway = await startSites({ ...config, apis: { shop: { url: origin.url } }, sites }, options)
    mkdirSync(join(gateway.state, 'cache'), { recursive: true })
    for (const name of ['metegate.db', 'checkpoint.json']) {
      writeFileSync(join(gateway.state, name), unzipped(name))
    }
    for (const [name, content] of JSON.parse(unzipped('cache.json').toString())) {
      writeFileSync(join(gateway.state, 'cache', name), content, 'base64')
    }
    await gateway.start()
  })

  afterAll(async () => {
    await gateway.close()
    origin.close()
    clock.close()
  })

  test('gives every entry as 0.1.0 gave it', async () => {
    const written = JSON.parse(unzipped('entries.json').toString())
    expect((await gateway.ledger()).slice(0, written.length)).toEqual(written)
  })

  test('keeps the usage that was archived', async () => {
    expect((await gateway.send('/api/shop/items', { token: child.token })).status).toBe(200)
    expect((await gateway.budget(parent.id)).allowances.look.remaining.calls).toBe(6)
  })

  test('lets its approver decide its pending approval, which is used once', async () => {
    const refund = () =>
      gateway.send('/api/shop/orders/1', { token: parent.token, method: 'DELETE', json: { amount: 19.99 } })
    await gateway.succeed(`/v1/approvals/${approval}/approve`, { token: approver, json: {} })
    expect((await refund()).status).toBe(200)
    expect((await refund()).code).toBe('approval_required')
  })

  test('honours its contract and its bar', async () => {
    const site = gateway.site('docs')
    expect((await site.send('/guide', { token: contract.token })).status).toBe(200)
    expect((await site.exchange({ sub: 'barred', job_id: 'barred' })).json.code).toBe('revoked')
  })

  test('serves its cached page, and keeps its closed hosts closed to a new task', async () => {
    const { token } = await gateway.issue('job', { task: 'new' })
    const read = (host) =>
      send(gateway.url, { path: `http://${host}/page`, headers: { host, 'proxy-authorization': `Bearer ${token}` } })
    expect((await read(hosts.cached)).text).toBe('a cached page')
    expect((await read(hosts.blocked)).code).toBe('host_refused')
    expect((await read(hosts.refusing)).code).toBe('host_refused')
  })

  test('verifies with its archive, also after the secret is rotated', async () => {
    const verify = () => gateway.cli(['ledger', 'verify', '--archive', join(KEPT, 'archive')])
    expect(await verify()).toMatchObject({ code: 0, stdout: expect.stringMatching(/and \d+ archived/) })
    writeFileSync(gateway.file, 'next_secret: the secret that the fixture is rotated to\n', { flag: 'a' })
    await gateway.succeed('/v1/reload', { json: {} })
    await gateway.succeed('/v1/secret/rotate', { json: {} })
    expect(await verify()).toMatchObject({ code: 0 })
  })
})
