import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { prepareGateway, startGateway } from '../support/gateway.js'
import { eventually, startOrigin } from '../support/http.js'
import { NO_POSTGRES } from '../support/stores.js'

describe.skipIf(NO_POSTGRES)('two nodes', () => {
  let origin
  let config
  let first
  let second

  beforeAll(async () => {
    origin = await startOrigin()
    const allow = { read: { apis: ['shop'] }, remove: { class: 'irreversible', apis: ['shop'] } }
    config = { apis: { shop: { url: origin.url } }, profiles: { job: { allow } } }
    first = await startGateway(config, { store: 'postgres' })
    second = await startGateway(config, { join: first })
  })

  afterAll(async () => {
    await Promise.all([first.close(), second.close()])
    origin.close()
  })

  test('have the same CA and the same operator', () => {
    const ca = ({ state }) => readFileSync(join(state, 'ca.pem'), 'utf8')
    expect(ca(second)).toBe(ca(first))
    expect(second.operatorToken).toBe(first.operatorToken)
  })

  test('a call held at one goes ahead, once, when it is approved at the other', async () => {
    const grant = await second.issue('job')
    const held = first.send('/api/shop/orders/1', { token: grant.token, method: 'DELETE' })
    const { approval } = await eventually(async () => (await second.ledger({ grant: grant.id, event: 'ask' }))[0])
    expect((await second.cli(['approvals', 'approve', approval])).code).toBe(0)
    expect((await held).status).toBe(200)
    expect(origin.requests.filter(({ method }) => method === 'DELETE')).toHaveLength(1)
    const entries = await second.ledger({ grant: grant.id })
    const chains = Object.fromEntries(entries.map(({ event, id }) => [event, id.split('.')[0]]))
    expect(chains).toMatchObject({ issue: '2', ask: '1', approve: '2', draw: '1' })
    expect(await first.verify()).toMatchObject({ ok: true, chains: 2 })
  })

  test('the last change to a grant is the one that verifies, whichever chain it is in', async () => {
    const { id, token } = await first.issue('job')
    await second.succeed(`/v1/grants/${id}/raise`, { json: { extend: '1h' } })
    await first.send('/v1/grant/step-down', { token, json: {} })
    expect(await second.verify()).toMatchObject({ ok: true })
  })

  test("the operator's token, rotated at one, is dead at the other, whose commands go on working", async () => {
    const { token } = JSON.parse((await first.cli(['user', 'rotate', 'operator', '--json'])).stdout)
    await eventually(() => readFileSync(join(second.state, 'operator.token'), 'utf8') === `${token}\n`)
    for (const node of [first, second]) {
      expect((await node.admin('/v1/me')).code).toBe('no_grant')
      node.operatorToken = token
      expect((await node.admin('/v1/me')).json.name).toBe('operator')
    }
  })

  test('a third with another secret, or with none, refuses to start and says why', async () => {
    const stranger = await prepareGateway({ ...config, secret: 'not the secret of the others' }, { join: first })
    await expect(stranger.start()).rejects.toThrow(/Every node needs the same `secret`/)
    stranger.configure({ ...config, secret: undefined })
    await expect(stranger.start()).rejects.toThrow(/metegate\.yaml:\d+.*give a `secret`/)
    await stranger.close()
  })

  test('a third may share a state directory, and commands find whichever is left', async () => {
    const third = await startGateway({ ...config, state: first.state }, { join: first })
    const { token } = await third.issue('job')
    for (const node of [first, third]) expect((await node.send('/api/shop/items', { token })).status).toBe(200)
    await third.close()
    expect((await first.cli(['grant', 'list'])).code).toBe(0)
    expect(await first.verify()).toMatchObject({ ok: true, checkpointed: true })
  })
})
