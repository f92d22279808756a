import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { startGateway } from '../support/gateway.js'
import { eventually, send, startOrigin } from '../support/http.js'
import { STORES } from '../support/stores.js'

describe.each(STORES)("the outcome of an origin's reply, on %s", (store) => {
  let api
  let host
  let gateway
  let token

  beforeAll(async () => {
    const answer = (req, res) => res.writeHead(Number(/\d{3}$/.exec(req.url)?.[0] ?? 404)).end()
    api = await startOrigin(answer)
    host = await startOrigin(answer)
    const config = {
      apis: { web: { url: api.url } },
      egress: { contact: 'https://example.com/bot', hosts: { [host.host]: { private: true, interval: '0s' } } },
      sites: { shop: { listen: '127.0.0.1:0', origin: api.url, anonymous: [{ profile: 'visitor' }] } },
      profiles: {
        any: { allow: { read: { apis: ['web'], urls: [host.url] } } },
        visitor: { allow: { read: { paths: ['/'] } } },
      },
    }
    gateway = await startGateway(config, { store })
    token = (await gateway.issue('any')).token
  })

  afterAll(async () => {
    expect(await gateway.verify()).toMatchObject({ ok: true })
    await gateway.close()
    api.close()
    host.close()
  })

  const doors = {
    api: (path) => gateway.send(`/api/web${path}`, { token }),
    proxy: (path) =>
      send(gateway.url, { path: host.url + path, headers: { 'proxy-authorization': `Bearer ${token}` } }),
    fetch: (path) => gateway.send('/v1/fetch', { token, json: { url: host.url + path } }),
    site: (path) => send(gateway.sites.shop + path),
  }

  test.each(Object.keys(doors))('is `error` from status 400 up, through the %s', async (door) => {
    const outcomes = { 200: 'ok', 304: 'ok', 400: 'error', 404: 'error', 500: 'error' }
    for (const [status, outcome] of Object.entries(outcomes)) {
      const path = `/${door}/${status}`
      await doors[door](path)
      const settle = await eventually(async () =>
        (await gateway.ledger({ event: 'settle' })).find(({ target }) => target.endsWith(path)),
      )
      expect(settle).toMatchObject({ status: Number(status), outcome })
    }
  })
})
