// Clients that time out while the gateway keeps them waiting.
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { eventually } from '../../support/http.js'
import { STORES } from '../../support/stores.js'
import { nextRequest, startWeb } from './web.js'

describe.each(STORES)('a client that gives up, on %s', (store) => {
  let web

  beforeAll(async () => {
    const hosts = {
      paced: { interval: '20s', kind: 'api' },
      narrow: { concurrency: 1 },
      delayed: {},
      slow: {},
      shop: {},
    }
    const config = ({ shop }) => ({
      apis: { shop: { url: shop.url, interval: '20s' } },
      profiles: { shopper: { allow: { read: { apis: ['shop'], record_args: false } } } },
    })
    web = await startWeb(hosts, { store, config })
  })
  afterAll(() => web.close())

  /** Starts requests, waits until they are queued at `host`, and hangs up. Gives the statement of their grant. */
  async function giveUp(agent, host, urls, alreadyThere = 0) {
    const controller = new AbortController()
    const requests = urls.map((url) => agent.get(url, { signal: controller.signal }).catch(() => undefined))
    await web.gathered({ host }, alreadyThere + urls.length)
    controller.abort()
    await Promise.all(requests)
    await eventually(async () => (await web.host({ host })).under_way === alreadyThere)
    return web.gateway.succeed(`/v1/grants/${agent.id}/finish`, { json: {} })
  }

  test("in a site's queue is in the statement, with the setting to change, and is charged nothing", async () => {
    const [agent, { url, host }] = [await web.agent(), web.sites.paced]
    await agent.get(url)
    const statement = await giveUp(agent, host, [`${url}/a`, `${url}/a`, `${url}/b`])
    expect(statement).toMatchObject({ refused: 3, limits: { used: { calls: 1 } } })
    expect(statement.refusals[0]).toEqual({ code: 'gave_up', operation: 'GET', target: `${url}/a`, count: 2 })
    expect(statement.advice).toEqual([
      `The client gave up in the queue for ${host}, which gets a request every 20 s. Lower \`egress.hosts."${host}".interval\`, or raise the client's timeout above 60 s, which is the longest wait (\`max_wait\`).`,
    ])
  })

  test('behind other requests is told of concurrency', async () => {
    const site = web.sites.narrow
    const arrived = nextRequest(site)
    const other = (await web.agent()).get(site.url)
    const held = await arrived
    const { advice } = await giveUp(await web.agent(), site.host, [`${site.url}/a`], 1)
    expect(advice).toEqual([expect.stringContaining('".concurrency`')])
    held.end()
    await other
  })

  test("behind a site's Crawl-delay is told only of its timeout", async () => {
    const site = web.sites.delayed
    site.robots = (_req, res) => res.end('User-agent: *\nCrawl-delay: 30')
    const agent = await web.agent()
    const advice = giveUp(agent, site.host, [site.url])
    expect((await advice).advice).toEqual([expect.stringMatching(/Crawl-delay of 30 s\. Send fewer at once, or raise/)])
  })

  test("in an API's queue is told of that API's setting", async () => {
    const [agent, { url }] = [await web.agent('shopper'), web.sites.shop]
    await agent.get(url)
    expect((await giveUp(agent, 'api:shop', [url])).advice).toEqual([expect.stringContaining('`apis.shop.interval`')])
  })

  test('on a slow site is no refusal of ours', async () => {
    const site = web.sites.slow
    const agent = await web.agent()
    await agent.get(site.url)
    site.handle = () => undefined
    expect(await giveUp(agent, site.host, [`${site.url}/a`, `${site.url}/a`])).toMatchObject({ refused: 0, advice: [] })
  })
})
