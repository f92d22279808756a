import { expect, onTestFinished, test, vi } from 'vitest'
import { egress } from '#metegate/config/sections/egress'
import { PendingFetches } from '#metegate/doors/egress/collapse/pending-fetch'
import { nextRequest, startWeb } from './web.js'

const CHALLENGE = '<!doctype html><title>Just a moment...</title><script>window._cf_chl_opt = {}</script>'

async function setUp(entry = {}, options = {}) {
  const web = await startWeb({ site: entry }, options)
  onTestFinished(() => web.close())
  return { web, site: web.sites.site, agent: await web.agent() }
}

test("the grant's token reaches no origin, wherever a client repeats it", async () => {
  const { web, site, agent } = await setUp()
  const headers = { authorization: `Bearer ${agent.token}`, 'x-api-key': agent.token, 'x-other-key': 'theirs' }
  expect((await agent.get(`${site.url}/`, { headers })).status).toBe(200)
  await agent.get(`${site.url}/basic`, { headers: { authorization: `Basic ${btoa(`x:${agent.token}`)}` } })
  expect(site.pages[1].headers.authorization).toBeUndefined()
  expect((await agent.get(`${site.url}/?key=${agent.token}`)).code).toBe('invalid_request')
  expect(JSON.stringify(await web.gateway.ledger({ grant: agent.id }))).not.toContain(agent.token)
  expect(JSON.stringify(site.requests)).not.toContain(agent.token)
  expect(site.pages[0].headers['x-other-key']).toBe('theirs')
})

test('a challenge of stated length that comes slowly never looks like a whole page', async () => {
  const { site, agent } = await setUp()
  const asked = nextRequest(site)
  const opening = agent.open(`${site.url}/`)
  const res = await asked
  res.writeHead(200, { 'content-type': 'text/html', 'content-length': CHALLENGE.length }).write(CHALLENGE.slice(0, 20))
  const reply = await opening
  res.end(CHALLENGE.slice(20))
  await expect(reply.toArray()).rejects.toThrow('aborted')
})

test('a refused URL stays closed under a host name with a final dot', async () => {
  const { site, agent } = await setUp({ name: 'localhost' })
  site.handle = (_req, res) => res.writeHead(403).end()
  await agent.get(`${site.url}/paid`)
  expect((await agent.get(`http://localhost.:${site.port}/paid`)).code).toBe('host_refused')
  expect(site.pages).toHaveLength(1)
})

test('a fetch that hangs stops gathering new requests', () => {
  const joins = new PendingFetches()
  const join = joins.begin('name')
  join.started({ isOutdated: false, audienceChanged() {} })
  expect(joins.find('name')).toBe(join)
  const later = performance.now() + 31_000
  const clock = vi.spyOn(performance, 'now').mockReturnValue(later)
  onTestFinished(() => clock.mockRestore())
  expect(joins.find('name')).toBeUndefined()
})

test('a spent grant is told so, even where it needs no turn or robots.txt would refuse it', async () => {
  const profiles = { short: { allow: { read: { urls: ['*'], calls: 2 } } } }
  const { web, site, agent } = await setUp({ concurrency: 1 }, { config: { profiles } })
  site.robots = (_req, res) => res.end('User-agent: *\nDisallow: /private')
  site.handle = (_req, res) => res.writeHead(200, { 'cache-control': 'max-age=600' }).end('page')
  const short = await web.agent('short')
  const codes = []
  for (const path of ['/a', '/private', '/a', '/a', '/b', '/private'])
    codes.push((await short.get(site.url + path)).code)
  expect(codes).toEqual([undefined, 'robots_disallowed', undefined, 'exhausted', 'exhausted', 'exhausted'])
  expect((await agent.get(`${site.url}/b`)).text).toBe('page')
  expect(site.pages.map(({ url }) => url)).toEqual(['/a', '/b'])
})

test('a spent grant makes the gateway download no robots.txt', async () => {
  const profiles = { short: { allow: { read: { urls: ['*'], calls: 1 } } } }
  const web = await startWeb({ first: {}, second: {} }, { config: { profiles } })
  onTestFinished(() => web.close())
  const short = await web.agent('short')
  expect((await short.get(web.sites.first.url)).status).toBe(200)
  expect((await short.get(web.sites.second.url)).code).toBe('exhausted')
  expect(web.sites.second.requests).toEqual([])
})

test('only a header that is known or named as a label is left out of what makes two reads the same', async () => {
  const { site, agent } = await setUp({}, { egress: { ignore_headers: ['X-Run'] } })
  site.handle = (_req, res) => res.writeHead(200, { 'cache-control': 'max-age=600' }).end(`${site.pages.length}`)
  const texts = []
  for (const name of ['x-run', 'x-request-id', 'x-merge-request-id', 'request-number']) {
    for (const value of ['a', 'b']) texts.push((await agent.get(site.url, { headers: { [name]: value } })).text)
  }
  expect(texts).toEqual(['1', '1', '1', '1', '2', '3', '4', '5'])
  expect(() => egress.parse({ ignore_headers: ['Cookie'] })).toThrow('may hold a credential')
})

test('interim replies are passed over, and a 100 that nobody asked for fails as a whole', async () => {
  const { site, agent } = await setUp()
  site.handle = (req, res) => {
    if (req.url === '/hints') res.writeEarlyHints({ link: '</a.css>; rel=preload' })
    else res.writeContinue()
    res.end('page')
  }
  expect((await agent.get(`${site.url}/hints`)).text).toBe('page')
  expect(await agent.get(`${site.url}/continue`)).toMatchObject({ status: 502, code: 'upstream_failed' })
})
