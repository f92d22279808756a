import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { AdminSessions } from '#metegate/auth/sessions'
import { startGateway } from '../support/gateway.js'
import { eventually, send, startOrigin } from '../support/http.js'
import { accepted, partial } from '../support/narrow.js'
import { STORES } from '../support/stores.js'

describe.each(STORES)('the admin port on %s', (store) => {
  let gateway
  let origin
  const notices = []

  beforeAll(async () => {
    origin = await startOrigin(async (req, res) => {
      notices.push(Buffer.concat(await req.toArray()).toString())
      res.end()
    })
    const config = {
      admin: { url: 'https://Ops.example.com/', hosts: ['metegate.internal:7401'] },
      notify: origin.url,
      apis: { shop: { url: origin.url } },
      profiles: { job: { allow: { none: { apis: ['shop'], calls: 0 } } } },
    }
    gateway = await startGateway(config, { store })
  })

  afterAll(async () => {
    await gateway.close()
    origin.close()
  })

  const post = (path, token) => gateway.admin(path, { token, json: {} })
  const codeFor = async (token) => (await post('/v1/sign-in-links', token)).json.url.split('#')[1]

  test('of twenty who race to use a link one gets a session, and the link is good for nothing else', async () => {
    const code = await codeFor(gateway.operatorToken)
    expect((await gateway.admin('/v1/me', { token: code })).status).toBe(401)
    const replies = await Promise.all(Array.from({ length: 20 }, () => post('/v1/sessions', code)))
    expect(replies.map(({ status }) => status).sort()).toEqual([201, ...Array(19).fill(401)])
  })

  test("a session has its user's roles, cannot prolong itself, and ends for good with the user", async () => {
    const add = () => gateway.succeed('/v1/users', { json: { name: 'ida', roles: ['auditor'] } })
    const { token } = (await post('/v1/sessions', await codeFor((await add()).token))).json
    expect((await gateway.admin('/v1/me', { token })).json.name).toBe('ida')
    expect((await gateway.admin('/v1/grants/revoke', { token, json: { agent: 'any' } })).code).toBe('forbidden')
    for (const path of ['/v1/sessions', '/v1/sign-in-links']) expect((await post(path, token)).code).toBe('forbidden')
    await gateway.succeed('/v1/users/ida', { method: 'DELETE' })
    await add()
    expect((await gateway.admin('/v1/me', { token })).status).toBe(401)
  })

  test("an operator's session cannot outlast itself by adding a user", async () => {
    const { token } = (await post('/v1/sessions', gateway.operatorToken)).json
    const json = { name: 'heir', roles: ['operator'] }
    expect((await gateway.admin('/v1/users', { token, json })).code).toBe('forbidden')
    expect((await gateway.admin('/v1/users', { token })).json.map(({ name }) => name)).not.toContain('heir')
  })

  test("a grant's token opens no session", async () => {
    expect((await post('/v1/sessions', (await gateway.issue('job')).token)).status).toBe(401)
  })

  test('links, in the webhook too, start at admin.url', async () => {
    expect((await post('/v1/sign-in-links', gateway.operatorToken)).json.url).toMatch(
      /^https:\/\/ops\.example\.com\/console\/#mgl_/,
    )
    const { id, token } = await gateway.issue('job')
    await gateway.send('/api/shop/', { token })
    expect(JSON.parse(await eventually(() => notices[0])).link).toBe(`https://ops.example.com/console/grants/${id}`)
  })

  test.each([
    [{ host: 'rebound.example' }, 403],
    [{ host: 'localhost.rebound.example' }, 403],
    [{ origin: 'https://other.example' }, 403],
    [{ origin: 'http://127.0.0.1:1' }, 403],
    [{ origin: 'null' }, 403],
    [{ 'sec-fetch-site': 'cross-site', 'sec-fetch-dest': 'document' }, 403],
    [{ 'sec-fetch-site': 'same-site' }, 403],
    [{ host: 'localhost:9', origin: 'http://localhost:9', 'sec-fetch-site': 'same-origin' }, 200],
    [{ host: '[::1]:7401' }, 200],
    [{ host: 'Metegate.Internal' }, 200],
    [{ host: 'ops.example.com' }, 200],
    [{ origin: 'https://ops.example.com', 'sec-fetch-site': 'same-origin' }, 200],
  ])('with a good token and %j, the answer is %i', async (headers, status) => {
    expect((await gateway.admin('/v1/me', { headers })).status).toBe(status)
  })

  test('probes answer under any name, and a link from another site opens the console under a strict policy', async () => {
    expect((await send(`${gateway.adminUrl}/readyz`, { headers: { host: 'pod.cluster' } })).status).toBe(200)
    const from = (destination) => ({ headers: { 'sec-fetch-site': 'cross-site', 'sec-fetch-dest': destination } })
    expect((await send(`${gateway.adminUrl}/console/approvals`, from('iframe'))).status).toBe(403)
    const { status, headers } = await send(`${gateway.adminUrl}/console/approvals`, from('document'))
    expect(status).toBe(200)
    expect(headers['content-security-policy']).toMatch(
      /^default-src 'none'; script-src 'self';.*frame-ancestors 'none'/,
    )
    expect(headers['content-security-policy']).not.toMatch(/unsafe|\*|https?:/)
    expect((await send(`${gateway.adminUrl}/console/assets/..%2f..%2fserve.js`)).text).not.toContain('import')
  })
})

test('a link lasts ten minutes, and a session twelve hours', async () => {
  const rows = new Map()
  const tx = {
    now: 0,
    corrections: [],
    get: (key) => rows.get(key),
    put: (key, value) => rows.set(key, value),
    delete: (key) => rows.delete(key),
  }
  const store = { now: () => tx.now, view: (_, step) => step(tx), transact: async (_, step) => step(tx) }
  const sessions = new AdminSessions(partial(store), partial({ byLogin: () => 'user' }), partial({ byLogin() {} }))
  const tokens = [accepted(await sessions.link('mgu_own')).token, accepted(await sessions.open('mgu_own')).token]
  const at = (minutes) => {
    tx.now = minutes * 60_000
    return Promise.all(tokens.map((token) => sessions.identify(token)))
  }
  expect([await at(9), await at(10), await at(719), await at(720)]).toEqual([
    ['user', 'user'],
    [undefined, 'user'],
    [undefined, 'user'],
    [undefined, undefined],
  ])
})
