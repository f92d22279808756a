import { once } from 'node:events'
import { writeFileSync } from 'node:fs'
import { request } from 'node:http'
import { join } from 'node:path'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { loadConfig } from '#metegate/config/load'
import { scratchDir, startGateway } from '../../support/gateway.js'
import { eventually, freePort, startOrigin } from '../../support/http.js'
import { STORES } from '../../support/stores.js'

const SECRET = 'client secret/1'
const profiles = {
  job: { allow: { read: { apis: ['*'] }, write: { class: 'write', apis: ['*'] } } },
  none: { allow: { read: { apis: ['other'] } } },
}

describe.each(STORES)('the pace of APIs on %s', (store) => {
  const parked = []
  let origin
  let nodes
  let grants

  beforeAll(async () => {
    origin = await startOrigin((req, res) => {
      const { 'x-status': status = 200, 'x-wait': wait } = req.headers
      if (req.url.endsWith('/park')) parked.push(res)
      else res.writeHead(Number(status), wait ? { 'retry-after': wait } : {}).end()
    })
    const at = (name, more?) => ({ [name]: { url: `${origin.url}/${name}`, ...more } })
    const apis = {
      ...at('free'),
      ...at('brief'),
      ...at('long'),
      ...at('paced', { interval: '200ms' }),
      ...at('narrow', { concurrency: 1 }),
    }
    const first = await startGateway({ apis, profiles }, { store })
    nodes = [first, store === 'sqlite' ? first : await startGateway({ apis, profiles }, { join: first })]
    grants = [await first.issue('job'), await first.issue('job', { task: 'another' })]
  })

  afterAll(async () => {
    for (const node of new Set<Untyped>(nodes)) await node.close()
    origin.close()
  })

  const call = (side, path, options?) => nodes[side].send(`/api/${path}`, { token: grants[side].token, ...options })
  const timesOf = (name) => origin.requests.filter(({ url }) => url.startsWith(`/${name}/`)).map(({ time }) => time)

  test('one that asks for nothing has no gap and no cap, and only an error can hold it', async () => {
    await call(0, 'free/job', { headers: { 'x-status': 202, 'x-wait': 600 } })
    await call(0, 'free/x', { headers: { 'x-status': 429 } })
    const calls = Array.from({ length: 40 }, (_, index) => call(index % 2, 'free/park'))
    await eventually(() => parked.length === 40)
    for (const res of parked.splice(0)) res.end()
    expect((await Promise.all(calls)).map(({ status }) => status)).toEqual(Array(40).fill(200))
  })

  test('a short Retry-After is passed on, the write is not repeated, and later calls wait it out', async () => {
    const told = await call(0, 'brief/x', { json: {}, headers: { 'x-status': 503, 'x-wait': 1 } })
    expect(told).toMatchObject({ status: 503, code: undefined, headers: { 'retry-after': '1' } })
    expect((await nodes[0].send('/api/brief/x', { token: grants[1].token })).status).toBe(200)
    const times = timesOf('brief')
    expect(times).toHaveLength(2)
    expect(times[1] - times[0]).toBeGreaterThan(950)
  })

  test('a long one refuses the whole fleet for nothing, until an operator lifts it', async () => {
    await call(0, 'long/x', { headers: { 'x-status': 429, 'x-wait': 600 } })
    await eventually(async () => (await nodes[1].succeed('/v1/hosts/api:long')).state === 'held')
    const spent = async () => (await nodes[1].budget(grants[1].id)).limits.used.calls
    const before = await spent()
    const refused = await call(1, 'long/x')
    expect(refused).toMatchObject({ status: 429, code: 'host_backoff', json: { next: 'wait' } })
    expect(Number(refused.headers['retry-after'])).toBeGreaterThan(500)
    expect(timesOf('long')).toHaveLength(1)
    expect(await spent()).toBe(before)
    expect((await call(1, 'free/x')).status).toBe(200)
    expect((await nodes[0].cli(['hosts', 'clear', 'api:long'])).code).toBe(0)
    await eventually(async () => (await call(1, 'long/x')).status === 200)
  })

  test('interval spaces the calls of the whole fleet', async () => {
    const start = performance.now()
    const replies = await Promise.all([0, 1, 0, 1, 0].map((side) => call(side, 'paced/x')))
    expect(replies.map(({ status }) => status)).toEqual(Array(5).fill(200))
    for (const [turn, time] of timesOf('paced').entries()) expect(time - start).toBeGreaterThanOrEqual(turn * 195)
  })

  test('concurrency queues calls, and one whose client leaves the queue costs nothing', async () => {
    const first = call(0, 'narrow/park')
    await eventually(() => parked.length === 1)
    await expect(call(1, 'narrow/left', { signal: AbortSignal.timeout(300) })).rejects.toThrow()
    const second = call(1, 'narrow/x')
    await call(1, 'free/x')
    expect(timesOf('narrow')).toHaveLength(1)
    parked.pop().end()
    expect([(await first).status, (await second).status]).toEqual([200, 200])
    expect(timesOf('narrow')).toHaveLength(2)
  })
})

describe('APIs', () => {
  let issuer
  let origin
  let gateway
  let grant
  let admin
  const forms = []

  beforeAll(async () => {
    issuer = await startOrigin(async (req, res) => {
      forms.push(Object.fromEntries(new URLSearchParams(Buffer.concat(await req.toArray()).toString())))
      if (req.url === '/no')
        res.writeHead(401).end(JSON.stringify({ error: 'invalid_client', error_description: SECRET }))
      else
        res.end(
          JSON.stringify({
            access_token: `access-token-${forms.length}`,
            expires_in: req.url === '/brief' ? '1' : 3600,
          }),
        )
    })
    origin = await startOrigin(async (req, res) => {
      const body = Buffer.concat(await req.toArray())
      res.writeHead(req.url === '/expired' ? 401 : 200).end(body.length > 0 ? body : req.headers.authorization)
    })
    admin = await freePort()
    const oauth = (token_url, more?) => ({
      url: origin.url,
      oauth: { token_url, client_id: 'app', client_secret: '${SECRET}', ...more },
    })
    const apis = {
      plain: { url: origin.url },
      crm: oauth(`${issuer.url}/token`, { scope: ['read', 'write'], params: { audience: 'crm' } }),
      brief: oauth(`${issuer.url}/brief`, { auth: 'post' }),
      locked: oauth(`${issuer.url}/no`),
      own: { url: `http://127.0.0.1:${admin}` },
      named: { url: `http://localhost:${admin}` },
      issuing: oauth(`http://127.0.0.1:${admin}/token`),
    }
    const listen = { gateway: '127.0.0.1:0', admin: `127.0.0.1:${admin}` }
    gateway = await startGateway({ listen, apis, profiles }, { env: { SECRET } })
    grant = await gateway.issue('job')
  })

  afterAll(async () => {
    expect(JSON.stringify(await gateway.ledger()) + gateway.log).not.toMatch(/access-token|client secret/)
    await gateway.close()
    issuer.close()
    origin.close()
  })

  const call = (path, options?) => gateway.send(`/api/${path}`, { token: grant.token, ...options })
  const bearer = () => origin.requests.at(-1).headers.authorization

  test('OAuth: racing calls share one token, which is redacted, and replaced once the API turns it down', async () => {
    expect((await call('crm/x', { token: (await gateway.issue('none')).token })).code).toBe('out_of_scope')
    expect(forms).toEqual([])
    const replies = await Promise.all(Array.from({ length: 20 }, () => call('crm/x')))
    expect(replies.map(({ text }) => text)).toEqual(Array(20).fill('Bearer [redacted]****'))
    expect(forms).toEqual([{ grant_type: 'client_credentials', scope: 'read write', audience: 'crm' }])
    expect(issuer.requests[0].headers.authorization).toBe(`Basic ${btoa('app:client%20secret%2F1')}`)
    expect((await call('crm/expired', { json: {} })).status).toBe(401)
    expect(origin.requests.filter(({ url }) => url === '/expired')).toHaveLength(1)
    await call('crm/x')
    expect(bearer()).toBe('Bearer access-token-2')
    expect((await call('crm/x', { body: 'access-token-1' })).text).toBe('[redacted]****')
  })

  test('OAuth: a slow call cannot outlast the redaction of its token, and the Basic pair is redacted too', async () => {
    const arrived = once(origin.server, 'request')
    const slow = request(`${gateway.url}/api/crm/slow`, { method: 'PUT', headers: { 'x-api-key': grant.token } })
    slow.write('sent: ')
    const [{ headers }] = await arrived
    for (let round = 0; round < 4; round++) await call('crm/expired')
    const [reply] = await once(
      slow.end(`${headers.authorization} ${issuer.requests[0].headers.authorization}`),
      'response',
    )
    expect((await reply.toArray()).join('')).toMatch(/^sent: Bearer \[redacted\]\*+ Basic \[redacted\]\*+$/)
  })

  test('OAuth: the secret can go in the form, and a token is replaced before it expires', async () => {
    await call('brief/x')
    expect(forms.at(-1)).toEqual({ grant_type: 'client_credentials', client_id: 'app', client_secret: SECRET })
    const first = bearer()
    await eventually(async () => (await call('brief/x')).status === 200 && bearer() !== first)
    expect(bearer()).toBe(`Bearer access-token-${forms.length}`)
  })

  test('OAuth: a token endpoint that says no costs nothing, and is not quoted', async () => {
    const own = await gateway.issue('job')
    const reply = await call('locked/x', { token: own.token })
    expect(reply.json).toMatchObject({ code: 'upstream_failed', detail: expect.stringContaining('401 invalid_client') })
    expect(reply.text).not.toContain(SECRET)
    expect(await gateway.ledger({ grant: own.id, event: 'draw' })).toEqual([])
  })

  test.each(['own', 'named', 'issuing'])("%s points at the gateway's own port, and is refused", async (name) => {
    expect(await call(`${name}/readyz`)).toMatchObject({ status: 403, code: 'address_forbidden' })
  })

  test("one without credentials gets the agent's own", async () => {
    await call('plain/x', { token: undefined, headers: { 'x-api-key': grant.token, authorization: 'Bearer mine' } })
    expect(bearer()).toBe('Bearer mine')
  })

  test.each([
    [
      'JSON',
      'application/json',
      '{"id":9007199254740993,"password":"hunter22"}',
      { id: '9007199254740993', password: '[redacted]' },
    ],
    ['a form', 'application/x-www-form-urlencoded', 'id=1&note=a+b', { id: '1', note: 'a b' }],
    ['a form that repeats a field', 'application/x-www-form-urlencoded', 'tag=a&tag=b', '[11 bytes]'],
    ['a long body', 'application/json', JSON.stringify({ note: 'x'.repeat(70_000) }), undefined],
  ])(
    'a write that no rule reads passes as it is, and the ledger has what it can of %s',
    async (_, type, body, args) => {
      const own = await gateway.issue('job')
      const reply = await call('plain/orders?id=1', { token: own.token, body, headers: { 'content-type': type } })
      expect(reply.text).toBe(body)
      const [draw] = await gateway.ledger({ grant: own.id, event: 'draw' })
      expect(draw.args).toEqual(args)
    },
  )
})

test.each([
  ['url: "https://me:pw@example.com"', 'no query or credentials'],
  ['url: https://example.com, headers: { Connection: close }', 'cannot be set'],
  ['url: https://example.com, interval: 5', 'a duration with a unit'],
  ['url: https://example.com, oauth: { token_url: "https://example.com/t", client_id: a }', 'client_secret'],
  [
    'url: https://example.com, headers: { Authorization: x }, oauth: { token_url: "https://example.com/t", client_id: a, client_secret: b }',
    'remove one of the two',
  ],
])('the config of an API with %s is an error', (keys, cause) => {
  const file = join(scratchDir(), 'metegate.yaml')
  writeFileSync(file, `apis:\n  shop: { ${keys} }\n`)
  expect(() => loadConfig(file)).toThrow(new RegExp(`metegate.yaml:2: .*${cause}`))
})
