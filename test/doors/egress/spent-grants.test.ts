import { expect, onTestFinished, test } from 'vitest'
import { startOneHost } from './one-host.ts'
import { startWeb } from './web.js'

test('a spent grant is told so, even where it needs no turn or robots.txt would refuse it', async () => {
  const profiles = { short: { allow: { read: { urls: ['*'], calls: 2 } } } }
  const { web, site, agent } = await startOneHost({ concurrency: 1 }, { config: { profiles } })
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
