import http from 'node:http'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { startGateway } from '../support/gateway.js'
import { eventually, open, startOrigin } from '../support/http.js'
import { STORES } from '../support/stores.js'

describe.each(STORES)('the gate on %s', (store) => {
  let origin
  let gateway
  const held = []

  beforeAll(async () => {
    origin = await startOrigin((req, res) => {
      const bytes = Number(/bytes=(\d+)/.exec(req.url)?.[1] ?? 0)
      if (req.url.startsWith('/hold')) held.push(res.writeHead(200).write('first') && res)
      else if (req.url.startsWith('/chunks')) res.write(Buffer.alloc(bytes), () => res.end())
      else req.resume().on('end', () => res.end(bytes ? Buffer.alloc(bytes) : 'ok'))
    })
    gateway = await startGateway(
      `
apis:
  shop: { url: "${origin.url}", headers: { x-api-key: "\${SHOP_KEY}" }, read: ["POST /search"] }
  dead: { url: "http://127.0.0.1:1" }
profiles:
  hundred: { allow: { all: { apis: [shop], calls: 100 } } }
  single: { limits: { in_flight: 1 }, allow: { all: { apis: [shop] } } }
  paced: { allow: { all: { apis: [shop], rate: 2/min, calls: 10 } } }
  brief: { ttl: 2s, allow: { all: { apis: [shop] } } }
  long: { ttl: 60d, allow: { all: { apis: [shop] } } }
  pooled: { pool: { per: 3650d, calls: 3 }, allow: { all: { apis: [shop] } } }
  sized: { allow: { all: { apis: [shop], bytes: 300KB }, up: { class: write, apis: [shop], bytes: 1KB } } }
  mixed:
    limits: { calls: 10, writes: 1 }
    allow:
      strict: { apis: [shop/reports], calls: 1 }
      wide: { apis: [shop, dead], except: [shop/admin], calls: 5 }
      edit: { class: write, apis: [shop/orders], methods: [put], when: "args.state != 'closed'", calls: 5 }
`,
      { store, env: { SHOP_KEY: 'shop-secret-key' } },
    )
  })

  afterAll(async () => {
    expect(await gateway.verify()).toMatchObject({ ok: true })
    await gateway.close()
    origin.close()
  })

  const call = (grant, path, options?) => gateway.send(`/api/shop${path}`, { token: grant.token, ...options })
  const stream = (grant) => open(`${gateway.url}/api/shop/hold`, { token: grant.token })
  const settles = (grant, count) =>
    eventually(async () => {
      const entries = await gateway.ledger({ grant: grant.id, event: 'settle' })
      return entries.length >= count && entries
    })

  test('1,000 racing requests against calls: 100 admit exactly 100, on a cold grant', async () => {
    const grant = await gateway.issue('hundred')
    const agent = new http.Agent({ keepAlive: false })
    const replies = await Promise.all(Array.from({ length: 1000 }, () => call(grant, '/race', { agent })))
    expect(origin.requests.filter(({ url }) => url === '/race')).toHaveLength(100)
    expect(replies.filter(({ status }) => status === 200)).toHaveLength(100)
    expect(replies.filter(({ code }) => code === 'exhausted')).toHaveLength(900)
    expect(await gateway.ledger({ grant: grant.id, event: 'draw' })).toHaveLength(100)

    const refusals = await eventually(async () => {
      const entries = await gateway.ledger({ grant: grant.id, event: 'refuse' })
      return entries.reduce((sum, { count = 1 }) => sum + count, 0) === 900 && entries
    })
    expect(refusals.length).toBeLessThan(300)
  })

  test('the origin gets the credential and never the token; the reply says what is left', async () => {
    const grant = await gateway.issue('paced')
    const reply = await call(grant, '/credential?x=1')
    const { headers } = origin.requests.find(({ url }) => url === '/credential?x=1')
    expect(headers['x-api-key']).toBe('shop-secret-key')
    expect(JSON.stringify(headers)).not.toContain(grant.token)
    expect(reply.headers['ratelimit-policy']).toBe('"total";q=10, "rate";q=2;w=60')
    expect(reply.headers.ratelimit).toBe('"total";r=9, "rate";r=1')
    const budget = await gateway.send('/v1/grant', { token: grant.token })
    expect(budget.json.allowances.all).toMatchObject({ remaining: { calls: 9 }, of: { calls: 10 } })
  })

  test('a missing or unknown token is told to authenticate', async () => {
    for (const token of [undefined, 'mgt_nonsense', gateway.operatorToken]) {
      const reply = await call({ token }, '/x')
      expect(reply).toMatchObject({ status: 401, code: 'no_grant', json: { next: 'authenticate' } })
    }
  })

  test('a rate refuses with Retry-After, and takes nothing from the other meters', async () => {
    const grant = await gateway.issue('paced')
    await call(grant, '/a')
    await call(grant, '/b')
    const refused = await call(grant, '/c')
    expect(refused).toMatchObject({
      status: 429,
      code: 'rate_limited',
      json: { next: 'wait', meter: 'allow.all.rate' },
    })
    expect(Number(refused.headers['retry-after'])).toBeGreaterThan(30)
    expect(refused.json.budget.allowances.all.remaining.calls).toBe(8)
  })

  test('an empty allowance does not fall through to a later one, by any spelling', async () => {
    const grant = await gateway.issue('mixed')
    expect((await call(grant, '/reports/1')).status).toBe(200)
    expect((await call(grant, '/reports/2')).json).toMatchObject({
      code: 'exhausted',
      next: 'renew',
      meter: 'allow.strict.calls',
    })
    expect((await call(grant, '/%72eports/2')).code).toBe('exhausted')
    for (const path of ['//reports/2', '/x/../reports/2', '/reports%2f2', '/ADMIN/x', '/x/..;/admin']) {
      expect((await call(grant, path)).code, path).toBe('out_of_scope')
    }
    expect((await gateway.budget(grant.id)).limits.remaining).toEqual({ calls: 9, writes: 1 })
  })

  test('class, methods and rules decide what a write may be', async () => {
    const grant = await gateway.issue('mixed')
    const put = (json) => call(grant, '/orders/1', { method: 'PUT', json })
    expect((await call(grant, '/search', { json: {} })).status).toBe(200)
    expect((await call(grant, '/orders/1', { json: { state: 'open' } })).code).toBe('out_of_scope')
    expect((await call(grant, '/x', { headers: { 'x-http-method-override': 'DELETE' } })).code).toBe('out_of_scope')
    expect((await call(grant, '/x?_method=delete')).code).toBe('out_of_scope')
    expect((await put({ state: 'closed' })).code).toBe('out_of_scope')
    expect((await put({})).code).toBe('out_of_scope')
    expect((await put({ state: 'open', password: 'hunter22' })).status).toBe(200)
    expect((await put({ state: 'open' })).json).toMatchObject({
      code: 'exhausted',
      next: 'stop',
      meter: 'limits.writes',
    })
    const draws = await gateway.ledger({ grant: grant.id, event: 'draw' })
    expect(draws.at(-1)).toMatchObject({ class: 'write', args: { state: 'open', password: '[redacted]' } })
  })

  test('a slot is held to the end of the body, and freed when the client hangs up', async () => {
    const grant = await gateway.issue('single')
    const first = await stream(grant)
    expect((await call(grant, '/x')).code).toBe('too_many_in_flight')
    first.destroy()
    expect(await settles(grant, 1)).toMatchObject([{ outcome: 'cut' }])
    for (let turn = 0; turn < 20; turn++) expect((await call(grant, '/x')).status).toBe(200)
  })

  test('revoking cuts an open stream and refuses what follows', async () => {
    const grant = await gateway.issue('long')
    const ending = expect((await stream(grant)).toArray()).rejects.toThrow('aborted')
    await gateway.revoke(grant.id)
    await ending
    expect((await call(grant, '/x')).code).toBe('revoked')
    expect((await gateway.send('/v1/grant', { token: grant.token })).json.budget.status).toBe('revoked')
    expect(await settles(grant, 1)).toMatchObject([{ outcome: 'cut', code: 'revoked' }])
  })

  test('expiry cuts an open stream, and a grant of 60 days stays active', async () => {
    const long = await gateway.issue('long')
    const lasting = await stream(long)
    const brief = await gateway.issue('brief')
    await expect((await stream(brief)).toArray()).rejects.toThrow('aborted')
    expect((await call(brief, '/x')).json).toMatchObject({ code: 'expired', next: 'stop' })
    held.at(-2).end('last')
    expect(Buffer.concat(await lasting.toArray()).toString()).toBe('firstlast')
  })

  test('a pool is shared by all grants of a profile', async () => {
    const grants = [await gateway.issue('pooled'), await gateway.issue('pooled')]
    const replies = await Promise.all([...grants, ...grants, ...grants].map((grant) => call(grant, '/x')))
    expect(replies.map(({ code }) => code ?? 'ok').sort()).toEqual([
      'ok',
      'ok',
      'ok',
      ...Array(3).fill('pool_exhausted'),
    ])
  })

  test('bytes are counted exactly, and no reply passes the quota', async () => {
    const grant = await gateway.issue('sized')
    expect((await call(grant, '/x?bytes=100000')).bytes).toHaveLength(100_000)
    expect((await call(grant, '/chunks?bytes=100000')).bytes).toHaveLength(100_000)
    await settles(grant, 2)
    expect((await gateway.budget(grant.id)).allowances.all.remaining.bytes).toBe(100_000)
    expect((await call(grant, '/x?bytes=100001')).code).toBe('exhausted')
    await expect(call(grant, '/chunks?bytes=500000')).rejects.toThrow()
    const entries = await settles(grant, 4)
    expect(entries.reduce((sum, { bytes }) => sum + bytes, 0)).toBeLessThanOrEqual(300_000)
    expect((await call(grant, '/upload', { body: 'x'.repeat(1001) })).code).toBe('exhausted')
    expect(origin.requests.filter(({ url }) => url === '/upload')).toEqual([])
  })

  test('a request that never left is not charged', async () => {
    const grant = await gateway.issue('mixed')
    expect(await gateway.send('/api/dead/x', { token: grant.token })).toMatchObject({
      status: 502,
      code: 'upstream_failed',
    })
    expect(await settles(grant, 1)).toMatchObject([{ outcome: 'not_sent' }])
    expect((await gateway.budget(grant.id)).allowances.wide.remaining.calls).toBe(5)
  })
})
