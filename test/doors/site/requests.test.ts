import { once } from 'node:events'
import { Agent, request } from 'node:http'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { WebSocket, WebSocketServer } from 'ws'
import { eventually, open, startOrigin } from '../../support/http.js'
import { STORES } from '../../support/stores.js'
import { answer, startSites } from './support.js'

const PREFLIGHT = { origin: 'https://app.example', 'access-control-request-method': 'GET' }

describe.each(STORES)('requests at a site, on %s', (store) => {
  let origin
  let gateway
  let docs
  let token
  let held = 0
  let mostHeld = 0

  beforeAll(async () => {
    origin = await startOrigin((req, res) => {
      if (req.url === '/moved') return res.writeHead(301, { location: req.headers['x-to'] }).end()
      if (req.url !== '/docs/busy') return answer(req, res)
      mostHeld = Math.max(mostHeld, ++held)
      setTimeout(() => res.end(String(held--)), 30)
    })
    new WebSocketServer({ server: origin.server }).on('connection', (socket) =>
      socket.on('message', (text) => socket.send(text)),
    )
    const offers = [{ profile: 'member', issuer: 'lab', approve: { policy: 'true' } }]
    const site = { origin: origin.url, offers, max_wait: '100ms' }
    gateway = await startSites(
      {
        approval_wait: '0s',
        sites: {
          docs: {
            ...site,
            open: [{ paths: ['/healthz', '/feeds/'] }, { paths: ['/hook'], methods: ['POST'] }],
            read: ['POST /docs/*.git/git-upload-pack'],
          },
          proxied: { ...site, trusted_proxies: ['127.0.0.1', '10.0.0.0/8'] },
          named: { ...site, url: 'https://docs.example.com', open: [{ paths: ['/moved'] }] },
          watched: { ...site, mode: 'observe' },
        },
        profiles: {
          member: {
            limits: { calls: 1000, in_flight: 3 },
            allow: {
              docs: { paths: ['/docs/'], except: ['/docs/internal/'] },
              edit: { class: 'write', paths: ['/docs/'] },
              remove: { class: 'irreversible', paths: ['/docs/'] },
            },
          },
        },
      },
      { store },
    )
    docs = gateway.site('docs')
    token = (await docs.contract()).token
  })
  afterAll(async () => {
    const verified = await gateway.verify()
    await gateway.close()
    origin.close()
    expect(verified).toMatchObject({ ok: true })
  })

  const seen = () => origin.requests.at(-1)

  test.each([
    ['http://127.0.0.1:PORT/guide/?a=%2f#b', 'https://docs.example.com/guide/?a=%2f#b'],
    ['http://docs.example.com:PORT/guide/', 'https://docs.example.com/guide/'],
    ['http://127.0.0.1:PORT//other.example/', 'https://docs.example.com//other.example/'],
    ['http://other.example:PORT/guide/', 'http://other.example:PORT/guide/'],
    ['http://127.0.0.1:PORT@other.example/', 'http://127.0.0.1:PORT@other.example/'],
    ['http://docs.example.com:1/guide/', 'http://docs.example.com:1/guide/'],
    ['/guide/', '/guide/'],
  ])("the origin's redirect to %s reaches the client as %s", async (...locations) => {
    const [written, expected] = locations.map((location) => location.replace('PORT', new URL(origin.url).port))
    const { headers } = await gateway.site('named').send('/moved', { headers: { 'x-to': written } })
    expect(headers.location).toBe(expected)
  })

  test.each([
    '/docs/../admin',
    '/docs/..%2fadmin',
    '/docs/..;/admin',
    '/docs/%2e%2e/admin',
    '/docs-private',
    '/docs/INTERNAL/x',
    '/docs//internal/x',
  ])('%s is out of scope', async (path) => {
    expect((await docs.send(path, { token })).code).toBe('out_of_scope')
  })

  test.each(['/feeds/../admin', '/feeds/..%2fadmin', '/feeds/..;/admin', '/healthzz'])(
    '%s is not open',
    async (path) => {
      expect((await docs.send(path)).status).toBe(401)
    },
  )

  test.each(['/docs/a//b', '/docs/group%2Frepo?a=%7e&a'])('%s is forwarded byte for byte', async (path) => {
    expect((await docs.send(path, { token })).status).toBe(200)
    expect(seen().url).toBe(path)
  })

  test.each([
    ['/docs/a', { 'x-http-method-override': 'DELETE' }],
    ['/docs/a', { 'x-http-method': 'PUT' }],
    ['/docs/a', { 'x-method-override': 'POST' }],
    ['/docs/a?_method=delete', {}],
  ])('a GET of %s with %o is not a read', async (path, headers) => {
    expect((await docs.send(path, { token, headers })).code).toBe('out_of_scope')
    expect((await docs.send(path.replace('/docs/a', '/healthz'), { headers })).status).toBe(401)
  })

  test('open routes pass uncharged, and only for reads unless they name methods', async () => {
    const { id, token } = await docs.contract()
    expect((await docs.send('/healthz', { headers: { 'user-agent': 'kube-probe/1.30' } })).text).toBe('ok')
    expect((await docs.send('/feeds/all.xml', { token })).text).toBe('ok')
    expect(seen().headers).not.toHaveProperty('authorization')
    expect(await gateway.ledger({ grant: id, event: 'draw' })).toEqual([])
    expect((await docs.send('/healthz', { body: 'x' })).status).toBe(401)
    expect((await docs.send('/hook', { body: 'x' })).status).toBe(200)
  })

  test("a git clone's POST can be classed as a read", async () => {
    expect((await docs.send('/docs/a.git/git-upload-pack', { token, body: '0000' })).status).toBe(200)
    expect((await docs.send('/docs/a.git/git-receive-pack', { token, body: '0000' })).code).toBe('out_of_scope')
  })

  test('a preflight needs no token, and a page can read a refusal', async () => {
    const before = origin.requests.length
    const headers = { ...PREFLIGHT, 'access-control-request-headers': 'authorization' }
    expect(await docs.send('/docs/a', { method: 'OPTIONS', headers })).toMatchObject({
      status: 204,
      headers: { 'access-control-allow-origin': '*', 'access-control-allow-headers': 'authorization' },
    })
    expect(origin.requests).toHaveLength(before)
    expect((await docs.send('/.metegate/token', { method: 'OPTIONS', headers })).status).toBe(204)
    expect((await docs.send('/admin', { token })).headers).toMatchObject({
      'access-control-allow-origin': '*',
      'access-control-expose-headers': expect.stringContaining('Metegate-Refusal'),
    })
    await docs.send('/feeds/a', { method: 'OPTIONS', headers: PREFLIGHT })
    expect(seen()).toMatchObject({ method: 'OPTIONS', url: '/feeds/a' })
  })

  test('X-Forwarded-For is read from the right, and only from a trusted proxy', async () => {
    const headers = { 'x-forwarded-for': '192.0.2.1, 203.0.113.9:51234, 10.1.1.1', 'x-real-ip': '192.0.2.2' }
    const proxied = gateway.site('proxied')
    const { token: other } = await proxied.contract()
    await proxied.send('/docs/a', { token: other, headers })
    expect(seen().headers['x-forwarded-for']).toBe('203.0.113.9')
    await proxied.send('/docs/a', { token: other, headers, localAddress: '127.0.0.2' })
    expect(seen().headers['x-forwarded-for']).toBe('127.0.0.2')
    expect(seen().headers).not.toHaveProperty('x-real-ip')
  })

  test('a client cannot write or remove the headers that name its contract', async () => {
    const { id, token } = await docs.contract()
    const headers = {
      'metegate-contract': 'forged',
      metegate_workload: 'forged',
      'Metegate-Purpose': 'forged',
      connection: 'close, metegate-contract',
    }
    await docs.send('/docs/a', { token, headers })
    expect(seen().headers['metegate-contract']).toBe(id)
    await docs.send('/healthz', { headers })
    expect(JSON.stringify(origin.requests.slice(-2))).not.toContain('forged')
  })

  test('the token can travel in a header of its own, leaving Authorization to the origin', async () => {
    const headers = { 'metegate-authorization': `Bearer ${token}`, authorization: 'Bearer for-the-origin' }
    expect((await docs.send('/docs/a', { headers })).status).toBe(200)
    expect(seen().headers.authorization).toBe('Bearer for-the-origin')
    await docs.send('/docs/a', { token })
    expect(JSON.stringify(origin.requests.slice(-2))).not.toContain(token)
  })

  test('an approval outlives the token that asked, and what an edge or a client adds to each attempt', async () => {
    const claims = { sub: 'repeater', job_id: 'repeater' }
    const fresh = ['x-amz-cf-id', 'x-request-start', 'x-retry-count', 'elastic-apm-traceparent', 'x-goog-api-client']
    const attempt = async (number) => {
      const { token } = await docs.contract(claims, { actions: ['irreversible'] })
      const headers = Object.fromEntries(fresh.map((name) => [name, String(number)]))
      headers['metegate-authorization'] = `Bearer ${token}`
      return docs.send('/docs/old', { method: 'DELETE', headers })
    }
    const { approval } = (await attempt(1)).json
    await gateway.succeed(`/v1/approvals/${approval}/approve`, { json: {} })
    expect((await attempt(2)).status).toBe(200)
  })

  test.each([
    ['', 'private'],
    ['reply-cache-control=public,+max-age=60,+s-maxage=600&reply-cdn-cache-control=max-age=9', 'private, max-age=60'],
    ['reply-cache-control=private="a,+b",+no-store', 'private, no-store'],
  ])("a contract's reply is private (%s)", async (query, expected) => {
    const { headers } = await docs.send(`/docs/a?${query.replaceAll('"', '%22')}`, { token })
    expect([headers['cache-control'], headers['cdn-cache-control']]).toEqual([expected, undefined])
  })

  test('a WebSocket is a write that holds a slot until it is revoked', async () => {
    const connect = (bearer) =>
      new WebSocket(`${docs.url.replace('http', 'ws')}/docs/live`, { headers: { authorization: `Bearer ${bearer}` } })
    expect((await once(connect(token), 'error'))[0].message).toContain('403')

    const writer = await docs.contract(undefined, { actions: ['read', 'write'], limits: { in_flight: 1 } })
    const socket = connect(writer.token)
    await once(socket, 'open')
    socket.send('hello')
    expect(String((await once(socket, 'message'))[0])).toBe('hello')
    expect((await docs.send('/docs/a', { token: writer.token })).code).toBe('too_many_in_flight')
    await Promise.all([once(socket, 'close'), gateway.revoke(writer.id)])
  })

  test('one workload from 50 addresses, at two sites, never has more than its in_flight at the origin', async () => {
    const claims = { sub: 'spread', job_id: 'spread' }
    const sites = [docs, gateway.site('proxied')]
    const contracts = await Promise.all(sites.map((site) => site.contract(claims)))
    const from = async (index) => {
      const options = { token: contracts[index % 2].token, localAddress: `127.0.0.${index + 2}` }
      const codes = []
      for (let round = 0; round < 4; round++) codes.push((await sites[index % 2].send('/docs/busy', options)).code)
      return codes
    }
    const codes = (await Promise.all(Array.from({ length: 50 }, (_, index) => from(index)))).flat()
    expect(new Set(codes)).toEqual(new Set([undefined, 'too_many_in_flight']))
    expect(mostHeld).toBeLessThanOrEqual(3)

    await eventually(async () => (await gateway.budget(contracts[0].id)).limits.in_flight.remaining === 3)
    const streams = []
    for (const index of [0, 0, 1])
      streams.push(await open(`${sites[index].url}/docs/hold`, { token: contracts[index].token }))
    expect((await sites[1].send('/docs/a', { token: contracts[1].token })).json.meter).toBe('workload.in_flight')
    for (const stream of streams) stream.destroy()
  })

  test('mode: observe records what would be refused and lets it pass', async () => {
    const watched = gateway.site('watched')
    const claims = { sub: 'watched', job_id: 'watched' }
    const { id, token } = await watched.contract(claims, { actions: ['read', 'irreversible'], limits: { calls: 2 } })
    const replies = [
      await watched.send('/observed', { headers: { 'user-agent': 'GPTBot/1.0' } }),
      await watched.send('/admin', { token }),
      await watched.send('/docs/a', { token, method: 'DELETE' }),
      await watched.send('/docs/a', { token }),
    ]
    const stream = await open(`${watched.url}/docs/hold`, { token })
    replies.push(await watched.send('/docs/a', { token }))
    await gateway.revoke(id)
    replies.push(await watched.send('/docs/a', { token }))
    expect(replies.map(({ text }) => text)).toEqual(Array(6).fill('ok'))
    expect(stream.destroyed).toBe(false)
    stream.destroy()

    const refused = await gateway.ledger({ grant: id, event: 'refuse' })
    expect(refused.map(({ code }) => code)).toEqual(['out_of_scope', 'approval_required', 'exhausted', 'revoked'])
    expect(refused.every(({ observed }) => observed)).toBe(true)
    const stranger = await eventually(async () =>
      (await gateway.ledger({ code: 'no_grant' })).find(({ target }) => target === '/observed'),
    )
    expect(stranger).toMatchObject({ observed: true, data: { address: '127.0.0.1', user_agent: 'GPTBot/1.0' } })
  })

  test('mode: observe passes a body that is too large to judge, unless some of it is lost', async () => {
    const watched = gateway.site('watched')
    const { token } = await watched.contract(undefined, { actions: ['irreversible'] })
    const agent = new Agent({ keepAlive: true })
    const upload = async (headers) => {
      const sending = request(`${watched.url}/docs/a`, {
        method: 'DELETE',
        agent,
        headers: { authorization: `Bearer ${token}`, ...headers },
      })
      return (await once(sending.end(Buffer.alloc(33 * 2 ** 20)), 'response'))[0].resume().statusCode
    }
    expect(await upload({ 'content-length': 33 * 2 ** 20 })).toBe(200)
    expect(await upload({ 'transfer-encoding': 'chunked' })).toBe(413)
    agent.destroy()
  })
})
