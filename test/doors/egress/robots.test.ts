import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { afterDownload } from '#metegate/doors/egress/robots/robots-cache'
import { eventually } from '../../support/http.js'
import { STORES } from '../../support/stores.js'
import { gapsBetween, range, startWeb } from './web.js'

const says = (text) => (_req, res) => res.end(text)
const answers = (status, headers?) => (_req, res) => res.writeHead(status, headers).end()

describe.each(STORES)('robots.txt on %s', (store) => {
  let web
  let sites
  let agent

  beforeAll(async () => {
    const names = [
      'rules',
      'picky',
      's401',
      's403',
      's429',
      's500',
      'reset',
      'a',
      'b',
      'astray',
      'loop',
      'slow',
      'later',
    ]
    const hosts = Object.fromEntries(names.map((name) => [name, {}]))
    web = await startWeb({ ...hosts, stranger: { unnamed: true }, forged: { tls: 'untrusted' } }, { store })
    sites = web.sites
    agent = await web.agent()
  })
  afterAll(() => web.close())

  test('is fetched once for many callers, and a skip costs nothing and is no error', async () => {
    const site = sites.rules
    site.robots = says(
      'User-agent: *\nDisallow: /\n\nUser-agent: metegate\nDisallow: /private\nDisallow: /?\nAllow: /private/open',
    )
    const caller = await web.agent()
    const paths = ['/', '/private/open', '/?q=1', '/private', '/%70rivate', '/a/../private']
    const replies = await Promise.all(paths.map((path) => caller.get(site.url + path)))
    expect(replies.map(({ code, status }) => code ?? status)).toEqual([200, 200, ...Array(4).fill('robots_disallowed')])
    expect(site.robotsFetches).toBe(1)
    expect(site.pages).toHaveLength(2)
    expect(await web.gateway.ledger({ grant: caller.id, event: 'draw' })).toHaveLength(2)
    expect(await web.gateway.ledger({ host: site.host, event: 'note' })).toMatchObject([
      { action: 'robots', grant: caller.id },
    ])
    await eventually(async () => (await web.host(site)).requests === 6)
    expect((await web.host(site)).counts).toMatchObject({ skipped: 4, fetched: 2, failed: 0 })
  })

  test("is fetched under our name, with none of the agent's headers", async () => {
    const site = sites.picky
    site.robots = (req, res) =>
      /^Metegate\//.test(req.headers['user-agent']) ? res.end('User-agent: *\nDisallow: /') : res.writeHead(403).end()
    const headers = { 'user-agent': 'python-requests/2', cookie: 'mine=1' }
    expect((await agent.get(`${site.url}/`, { headers })).code).toBe('robots_disallowed')
    expect(site.requests[0].headers.cookie).toBeUndefined()
  })

  test.each([401, 403])('a %i for it allows everything', async (status) => {
    const site = sites[`s${status}`]
    site.robots = answers(status)
    expect((await agent.get(`${site.url}/`)).status).toBe(200)
  })

  test.each([
    ['s429', answers(429, { 'retry-after': '600' }), 590, 1],
    ['s500', answers(500), 1, 1],
    ['reset', (req) => req.socket.destroy(), 1, 3],
  ])('%s closes the origin for now, and it is not asked again at once', async (name, robots, waitAtLeast, fetches) => {
    const site = Object.assign(sites[name], { robots })
    for (const path of ['/one', '/two']) {
      const reply = await agent.get(site.url + path)
      expect(reply.json).toMatchObject({ code: 'host_backoff', reason: 'robots_unreachable' })
      expect(Number(reply.headers['retry-after'])).toBeGreaterThanOrEqual(waitAtLeast)
    }
    expect(site.requests.map(({ url }) => url)).toEqual(Array(fetches).fill('/robots.txt'))
  })

  test('a bad certificate is named, and is not something to wait out', async () => {
    const reply = await agent.get(`${sites.forged.url}/`)
    const detail = expect.stringMatching(/UNABLE_TO_VERIFY.*upstream_proxy.ca_file.*NODE_EXTRA_CA_CERTS/)
    expect(reply.json).toMatchObject({ status: 502, next: 'stop', detail })
    const [recorded] = await web.gateway.ledger({ grant: agent.id, code: 'upstream_failed' })
    expect(recorded.detail).toBe(reply.json.detail)
  })

  test("when it redirects to another host's file, those rules hold for the first host only", async () => {
    const { a, b } = sites
    a.robots = answers(301, { location: `${b.url}/rules-of-a.txt` })
    b.handle = says('User-agent: *\nDisallow: /secret')
    expect((await agent.get(`${a.url}/secret`)).code).toBe('robots_disallowed')
    expect((await agent.get(`${b.url}/secret`)).status).toBe(200)
  })

  test('a redirect to a forbidden address is not followed, and closes the origin', async () => {
    sites.astray.robots = answers(302, { location: `${sites.stranger.url}/robots.txt` })
    expect((await agent.get(`${sites.astray.url}/`)).json.detail).toContain('address_forbidden')
    expect(sites.stranger.requests).toEqual([])
  })

  test('after five redirects there is taken to be none', async () => {
    sites.loop.robots = answers(302, { location: '/robots.txt' })
    expect((await agent.get(`${sites.loop.url}/`)).status).toBe(200)
    expect(sites.loop.robotsFetches).toBe(6)
  })

  test('Crawl-delay widens the gap', async () => {
    const site = sites.slow
    site.robots = says('User-agent: *\nCrawl-delay: 0.4')
    await Promise.all(range(3).map((index) => agent.get(`${site.url}/${index}`)))
    expect(site.requests).toHaveLength(4)
    expect(gapsBetween(site.requests).reduce((sum, gap) => sum + gap)).toBeGreaterThan(1000)
    await eventually(async () => (await web.host(site)).pace.interval_ms === 400)
  })

  test('a Crawl-delay longer than anyone waits lets one page through', async () => {
    const site = sites.later
    site.robots = says('User-agent: *\nCrawl-delay: 3600')
    expect((await agent.get(`${site.url}/one`)).status).toBe(200)
    const refused = await agent.get(`${site.url}/two`)
    expect(refused.code).toBe('host_backoff')
    expect(refused.json.retry_after).toBeGreaterThan(3500)
  })
})

test.each([
  ['is never put off further', true, [5000, 5000, 5000]],
  ['is put off further each time', false, [5000, 10_000, 20_000]],
])('the next download of robots.txt %s, when `lasting` is %s', (_, lasting, waitsMs) => {
  let row
  const next = () => {
    row = afterDownload(row, { failure: 'the upstream proxy wants credentials', lasting }, 0)
    return row.failure.retryAt
  }
  expect([next(), next(), next()]).toEqual(waitsMs)
})
