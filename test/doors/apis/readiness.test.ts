// An API may ask for a pause while a call waits for something else.
import { once } from 'node:events'
import { request } from 'node:http'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { startGateway } from '../../support/gateway.js'
import { eventually, send, startOrigin } from '../../support/http.js'
import { STORES } from '../../support/stores.js'

describe.each(STORES)('a hold that begins during another wait, on %s', (store) => {
  /** Requests to the engine, the token endpoint and `/park`, which a test answers. */
  const parked = []
  let origin
  let host
  let gateway

  beforeAll(async () => {
    const answer = (req, res) => {
      if (/\/(engine|token|park)$/.test(req.url)) parked.push(res)
      else if (req.url.endsWith('/hold')) res.writeHead(429, { 'retry-after': '600' }).end()
      else res.writeHead(req.url.endsWith('/unauthorized') ? 401 : 200).end()
    }
    origin = await startOrigin(answer)
    host = await startOrigin(answer)
    const at = (name, more?) => ({ [name]: { url: `${origin.url}/${name}`, ...more } })
    const oauth = { token_url: `${origin.url}/token`, client_id: 'client', client_secret: 'a made-up secret' }
    const reading = (more?) => ({ allow: { read: { apis: ['*'], urls: [host.url], ...more } } })
    const config = {
      apis: { ...at('approved'), ...at('judged'), ...at('ruled'), ...at('authorised', { oauth }) },
      egress: { contact: 'https://example.com/bot', hosts: { [host.host]: { private: true, interval: '0s' } } },
      profiles: {
        any: reading(),
        approved: reading({ approve: { quorum: 1 } }),
        judged: reading({ approve: { engine: `${origin.url}/engine` } }),
        ruled: reading({ when: 'args.amount <= 100' }),
      },
    }
    gateway = await startGateway(config, { store })
    // The first call to an API waits for its state to be read, and so would never count as ready.
    for (const api of ['approved', 'judged', 'ruled']) await call(await gateway.issue('any'), `${api}/first`)
  })

  afterAll(async () => {
    await gateway.close()
    origin.close()
    host.close()
  })

  const call = ({ token }, path) => gateway.send(`/api/${path}`, { token })
  const hold = async (api) => call(await gateway.issue('any'), `${api}/hold`)
  const nextParked = () => eventually(() => parked.shift())
  const json = (res, value) => res.writeHead(200, { 'content-type': 'application/json' }).end(JSON.stringify(value))

  function expectHeld(code, api) {
    expect(code).toBe('host_backoff')
    expect(origin.requests.map(({ url }) => url)).not.toContain(`/${api}/late`)
  }

  test('stops a read that waited for approval, and leaves the approval unused', async () => {
    const grant = await gateway.issue('approved')
    const waiting = call(grant, 'approved/late')
    const { id } = await eventually(async () => (await gateway.send('/v1/approvals', { token: grant.token })).json[0])
    await hold('approved')
    await gateway.succeed(`/v1/approvals/${id}/approve`, { json: {} })
    expectHeld((await waiting).code, 'approved')
    expect((await gateway.succeed(`/v1/approvals/${id}`)).status).toBe('approved')
  })

  test('stops a proxied read that waited for approval', async () => {
    const [grant, other] = [await gateway.issue('approved'), await gateway.issue('any')]
    const proxied = ({ token }, path) =>
      send(gateway.url, { path: host.url + path, headers: { 'proxy-authorization': `Bearer ${token}` } })
    await proxied(other, '/first')
    const waiting = proxied(grant, '/late')
    const { id } = await eventually(async () => (await gateway.send('/v1/approvals', { token: grant.token })).json[0])
    await proxied(other, '/hold')
    await gateway.succeed(`/v1/approvals/${id}/approve`, { json: {} })
    expect((await waiting).code).toBe('host_backoff')
    expect(host.requests.map(({ url }) => url)).not.toContain('/late')
  })

  test('stops a read that waited for a policy engine', async () => {
    const [grant, other] = [await gateway.issue('judged'), await gateway.issue('any')]
    const waiting = call(grant, 'judged/late')
    const engine = await nextParked()
    await call(other, 'judged/hold')
    json(engine, { result: true })
    expectHeld((await waiting).code, 'judged')
  })

  test('stops a read that waited for its own body', async () => {
    const { token } = await gateway.issue('ruled')
    const body = '{"amount":1}'
    const headers = { 'content-type': 'application/json', 'content-length': body.length, expect: '100-continue' }
    const asking = request(`${gateway.url}/api/ruled/late`, {
      agent: false,
      headers: { authorization: `Bearer ${token}`, ...headers },
    })
    await once(asking, 'continue')
    await hold('ruled')
    const [reply] = await once(asking.end(body), 'response')
    expectHeld(reply.resume().headers['metegate-refusal'], 'ruled')
  })

  test('stops a call that waited for an access token', async () => {
    const grant = await gateway.issue('any')
    const first = call(grant, 'authorised/park')
    json(await nextParked(), { access_token: 'the-first-token' })
    const slow = await nextParked()
    await call(grant, 'authorised/unauthorized')
    const waiting = call(grant, 'authorised/late')
    const tokenEndpoint = await nextParked()
    slow.writeHead(429, { 'retry-after': '600' }).end()
    await first
    json(tokenEndpoint, { access_token: 'the-second-token' })
    expectHeld((await waiting).code, 'authorised')
  })
})
