import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { egress } from '#metegate/config/sections/egress'
import { Hosts } from '#metegate/hosts/host-config'
import { nextRequest, range, startWeb } from '../doors/egress/web.js'
import { eventually } from '../support/http.js'
import { STORES } from '../support/stores.js'

describe('which hosts share a pace', () => {
  const named = {
    'Docs.Example.com.': {},
    'example.net': {},
    '*.cdn.example.org': {},
    '127.0.0.1:9000': {},
    'bücher.example': {},
  }
  const hosts = new Hosts(egress.parse({ hosts: named }))

  test.each([
    ['https://a1.example.com', 'example.com'],
    ['http://b.c.example.com.:8080', 'example.com'],
    ['https://shop.example.co.uk', 'example.co.uk'],
    ['https://one.github.io', 'one.github.io'],
    ['https://www.two.github.io', 'two.github.io'],
    ['https://docs.example.com', 'docs.example.com'],
    ['https://example.net', 'example.net'],
    ['https://www.example.net', '*.example.net'],
    ['https://x.y.cdn.example.org', '*.cdn.example.org'],
    ['https://BÜCHER.example', 'xn--bcher-kva.example'],
    ['http://127.0.0.1:9000', '127.0.0.1:9000'],
    ['http://127.0.0.1:9001', '127.0.0.1'],
  ])('%s goes by %s', (url, site) => {
    expect(hosts.of(new URL(url)).stateName).toBe(site)
  })

  test.each([
    [{ hosts: { 'https://example.com/': {} } }, /is not a host/],
    [{ hosts: { 'example.com': {}, 'EXAMPLE.com': {} } }, /same host/],
    [{ hosts: { 'example.com': { tunnel: true, irreversible: ['POST /pay'] } } }, /cannot be seen/],
    [{ hosts: { 'example.com': { retain: true } } }, /false, or a duration/],
    [{ interval: 1 }, /with a unit/],
    [{ contact: 'me\r\nX-Other: 1' }, /URL or an e-mail address/],
  ])('the config %j is an error', (written, message) => {
    expect(egress.safeParse(written).error.message).toMatch(message)
  })
})

describe.each(STORES)('the pace on %s', (store) => {
  let web
  let sites

  beforeAll(async () => {
    const hosts = {
      paced: { interval: '100ms' },
      capped: { concurrency: 2 },
      shared: { kind: 'api', concurrency: 1 },
      lent: { kind: 'api', concurrency: 1 },
      patient: { kind: 'api', interval: '10m', max_wait: '5m' },
      queued: { kind: 'api', interval: '1m', max_wait: '5m' },
      single: { kind: 'api', interval: '10ms' },
      parts: { kind: 'api', interval: '10m', burst: 5 },
      events: { concurrency: 1 },
    }
    const profiles = { one: { limits: { in_flight: 1 }, allow: { read: { urls: ['*'] } } } }
    web = await startWeb(hosts, { store, nodes: store === 'sqlite' ? 1 : 2, config: { profiles } })
    sites = web.sites
  })
  afterAll(() => web.close())

  test('many agents keep one gap', async () => {
    const agents = await Promise.all(range(8).map(() => web.agent()))
    const start = performance.now()
    await Promise.all(agents.map((agent, index) => agent.get(`${sites.paced.url}/${index}`)))
    // Arrivals are measured from the start, since this process may notice one late but never early.
    const tooEarly = sites.paced.requests.filter(({ time }, index) => time - start < index * 100)
    expect(sites.paced.requests).toHaveLength(9)
    expect(tooEarly).toEqual([])
  })

  test('many agents keep one cap', async () => {
    let [running, most] = [0, 0]
    sites.capped.handle = (_req, res) => {
      most = Math.max(most, ++running)
      setTimeout(() => res.end(String(running--)), 30)
    }
    const agents = await Promise.all(range(4).map(() => web.agent()))
    const replies = await Promise.all(range(24).map((index) => agents[index % 4].get(`${sites.capped.url}/${index}`)))
    expect(replies.map(({ status }) => status)).toEqual(Array(24).fill(200))
    expect(most).toBeLessThanOrEqual(2)
  })

  test.each([
    ['shared', '/quiet'],
    ['lent', '/busy/last'],
  ])('a runaway starves no other task (%s: it asks for %s)', async (name, path) => {
    const site = sites[name]
    // Every second agent is on the same node.
    const [runaway, , quiet] = [await web.agent(), await web.agent(), await web.agent()]
    const first = nextRequest(site)
    const flood = range(29).map((index) => runaway.get(`${site.url}/busy/${index}`))
    const held = await first
    await web.gathered(site, 29)
    flood.push(runaway.get(`${site.url}/busy/last`))
    await web.gathered(site, 30)
    const answer = quiet.get(site.url + path)
    await web.gathered(site, 31)
    held.end()
    await Promise.all([answer, ...flood])
    expect(site.pages.findIndex(({ url }) => url === path)).toBeLessThanOrEqual(3)
  })

  test('a wait beyond max_wait is refused at once and costs nothing, while cache hits do not wait', async () => {
    const site = sites.patient
    site.handle = (_req, res) => res.writeHead(200, { 'cache-control': 'max-age=600' }).end('kept')
    const agent = await web.agent()
    await agent.get(`${site.url}/one`)
    const refused = await agent.get(`${site.url}/two`)
    expect(refused).toMatchObject({ status: 429, code: 'host_backoff', json: { next: 'wait' } })
    expect(Number(refused.headers['retry-after'])).toBeGreaterThan(550)
    expect((await agent.get(`${site.url}/one`)).headers['cache-status']).toMatch(/^metegate; hit/)
    expect(await web.gateway.ledger({ grant: agent.id, event: 'draw' })).toHaveLength(2)
  })

  test('a queued request is cut by revocation, and by a block on its host', async () => {
    const site = sites.queued
    const [revoked, other] = [await web.agent(), await web.agent()]
    await revoked.get(`${site.url}/first`)
    const waiting = [revoked.get(`${site.url}/second`), other.get(`${site.url}/third`)]
    await web.gathered(site, 2)
    await web.gateway.revoke(revoked.id)
    expect((await waiting[0]).code).toBe('revoked')
    await web.gateway.succeed(`/v1/hosts/${site.host}/block`, { json: {} })
    expect((await waiting[1]).code).toBe('host_refused')
    expect(site.requests).toHaveLength(1)
  })

  test('in_flight queues briefly, and one who waits for it does not hold the turn', async () => {
    const site = sites.single
    const [narrow, other] = [await web.agent('one'), await web.agent()]
    const first = nextRequest(site)
    const headers = { 'sec-fetch-dest': 'image' }
    const replies = range(4).map((index) => narrow.get(`${site.url}/${index}`, { headers }))
    const held = await first
    expect((await other.get(`${site.url}/other`)).status).toBe(200)
    expect(site.requests).toHaveLength(2)
    held.end()
    expect((await Promise.all(replies)).map(({ status }) => status)).toEqual([200, 200, 200, 200])
  })

  test('a slot that stays taken is refused in the end, and comes back when its client hangs up', async () => {
    const narrow = await web.agent('one')
    nextRequest(sites.single).then((res) => res.write('first'))
    const stream = await narrow.open(`${sites.single.url}/stream`)
    expect((await narrow.get(`${sites.single.url}/second`)).code).toBe('too_many_in_flight')
    stream.destroy()
    expect((await narrow.get(`${sites.single.url}/third`)).status).toBe(200)
  })

  test('subresources get a burst, and no more', async () => {
    const agent = await web.agent()
    const codes = []
    for (const index of range(8)) {
      const reply = await agent.get(`${sites.parts.url}/${index}.png`, { headers: { 'sec-fetch-dest': 'image' } })
      codes.push(reply.status)
    }
    expect(codes).toEqual([200, 200, 200, 200, 200, 200, 429, 429])
  })

  test("a stream of events does not keep the site's slot", async () => {
    const agent = await web.agent()
    nextRequest(sites.events).then((res) =>
      res.writeHead(200, { 'content-type': 'text/event-stream' }).write('data: 1\n\n'),
    )
    const stream = await agent.open(`${sites.events.url}/live`)
    expect((await agent.get(`${sites.events.url}/page`)).status).toBe(200)
    stream.destroy()
    await eventually(async () => (await web.gateway.ledger({ grant: agent.id, event: 'settle' })).length === 2)
  })
})
