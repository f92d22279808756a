import { gzipSync } from 'node:zlib'
import fc from 'fast-check'
import { expect, onTestFinished, test } from 'vitest'
import { eventually } from '../../support/http.js'
import { STORES } from '../../support/stores.js'
import { html, page, range, startWeb } from './web.js'

const bodyOf = (path) => page(path) + 'x'.repeat(Number(path.split('/')[2]) ** 2 * 30_000)

const HABITS = {
  fresh: (res, body) => html(res, body, { 'cache-control': 'max-age=1' }),
  unstored: (res, body) => html(res, body, { 'cache-control': 'no-store' }),
  cookie: (res, body) => html(res, body, { 'set-cookie': 'a=1' }),
  coded: (res, body) => html(res, gzipSync(body), { 'content-encoding': 'gzip', 'cache-control': 'no-store' }),
  tagged: (res, body) =>
    res.req.headers['if-none-match']
      ? res.writeHead(304).end()
      : html(res, body, { etag: '"1"', 'cache-control': 'no-cache' }),
  slow: (res, body) => res.write(body.slice(0, 99), () => setTimeout(() => res.end(body.slice(99)), 1600)),
  broken: (res, body) => res.write(body.slice(0, 99), () => res.destroy()),
  reset: (res) => res.socket.destroy(),
}

test.each(STORES)(
  'amid hang-ups, resets and revocations on %s, no reply is wrong and nothing stays held',
  async (store) => {
    const profiles = { tight: { limits: { in_flight: 8 }, allow: { read: { urls: ['*'], bytes: '8MB' } } } }
    const web = await startWeb(
      { site: { concurrency: 12 } },
      { store, nodes: store === 'sqlite' ? 1 : 2, config: { profiles } },
    )
    onTestFinished(() => web.close())
    const { site } = web.sites
    site.handle = (req, res) =>
      setTimeout(() => res.destroyed || HABITS[req.url.split('/')[1]](res, bodyOf(req.url)), 5)
    const agents = await Promise.all(range(8).map((index) => web.agent(index < 3 ? 'tight' : 'web')))
    const requests = fc.record({
      agent: fc.constantFrom(...agents),
      habit: fc.constantFrom(...Object.keys(HABITS)),
      size: fc.constantFrom(0, 1, 5),
      startMs: fc.nat(1000),
      leaveMs: fc.option(fc.nat(200), { freq: 2 }),
    })

    const work = fc
      .sample(requests, { seed: 1, numRuns: 200 })
      .map(async ({ agent, habit, size, startMs, leaveMs }) => {
        await new Promise((resolve) => setTimeout(resolve, startMs))
        const path = `/${habit}/${size}`
        const signal = leaveMs === null ? undefined : AbortSignal.timeout(leaveMs)
        const reply = await agent.get(site.url + path, { signal }).catch(() => undefined)
        if (reply?.status === 200) return reply.text === bodyOf(path) ? 'right' : `wrong ${path}`
        const isUndisturbed = agents.indexOf(agent) > 3 && leaveMs === null && habit !== 'broken' && habit !== 'reset'
        return isUndisturbed ? `lost ${path} ${reply?.text}` : 'right'
      })
    await eventually(() => site.pages.length > 10)
    await web.gateway.revoke(agents[3].id)
    expect(new Set(await Promise.all(work))).toEqual(new Set(['right']))

    const count = async (event) => (await web.gateway.ledger({ event })).length
    await eventually(async () => (await count('draw')) === (await count('settle')))
    expect((await web.gateway.verify()).ok).toBe(true)
    expect(web.gateways.map(({ log }) => log).join('')).not.toMatch(/"level":"error"|Warning/)
    // Every slot of the site is free again: twelve requests can be at the origin together.
    const held = []
    site.handle = (_req, res) => held.push(res) === 12 && held.map((each) => each.end())
    await Promise.all(range(12).map((index) => agents[4].get(`${site.url}/after/${index}`)))
  },
)
