import { describe, expect, onTestFinished, test } from 'vitest'
import { eventually } from '../../support/http.js'
import { FULL_LOAD } from '../../support/load.js'
import { NO_POSTGRES } from '../../support/stores.js'
import { crowd, PAGES } from './crowd.js'
import { nextRequest, startWeb } from './web.js'

async function start(hosts, options?) {
  const web = await startWeb(hosts, options)
  onTestFinished(() => web.close())
  return web
}

// The benchmark runs the three nodes at full size too.
test.for<[number, number, string]>([
  [FULL_LOAD ? 2000 : 50, 1, 'sqlite'],
  [FULL_LOAD ? 150 : 50, 3, 'postgres'],
])(
  '%i agents look like one reader to a site behind a CDN, through %i nodes on %s',
  { timeout: 240_000 },
  async ([agents, nodes, store], context) => {
    if (store === 'postgres' && NO_POSTGRES) context.skip()
    const seen = await crowd({ agents, nodes, store })
    expect(seen).toMatchObject({
      rightAnswers: agents * PAGES,
      counted: agents * PAGES,
      fetches: PAGES,
      cookies: PAGES,
      robotsFetches: 1,
      tooEarly: 0,
    })
    expect(seen.peakMb).toBeLessThan(400)
  },
)

describe.skipIf(NO_POSTGRES)('two nodes', () => {
  test('never share a personal reply, and take over the fetch and the slot of one that dies', async () => {
    const web = await start({ site: { concurrency: 1 } }, { store: 'postgres', nodes: 2 })
    const { site } = web.sites
    const [onFirst, onSecond] = [await web.agent(), await web.agent()]
    let arrived = nextRequest(site)
    const mine = onFirst.get(`${site.url}/account`)
    const held = await arrived
    const theirs = onSecond.get(`${site.url}/account`)
    held.writeHead(200, { 'set-cookie': 'id=1', 'cache-control': 'max-age=600' }).end('mine')
    expect([(await mine).text, (await theirs).text]).toEqual(['mine', 'ok /account'])

    arrived = nextRequest(site)
    onSecond.get(`${site.url}/page`).catch(() => undefined)
    await arrived
    const waiting = onFirst.get(`${site.url}/page`)
    await web.gateways[1].stop('SIGKILL')
    expect((await waiting).text).toBe('ok /page')
  })
})

test('robots.txt is kept through a restart, refreshed off the request path, and outlives a failure', async () => {
  const web = await start({ site: {} })
  const { gateway } = web
  const { site } = web.sites
  const codeAt = async (hours, path) => {
    if (hours !== undefined) {
      await gateway.stop()
      const later = `const { now } = Date; Date.now = () => now() + ${hours * 3_600_000}`
      gateway.env.NODE_OPTIONS = `--import=data:text/javascript,${encodeURIComponent(later)}`
      await gateway.start()
    }
    return (await (await web.agent()).get(site.url + path)).code
  }
  site.robots = (_req, res) => res.end('User-agent: *\nDisallow: /old')
  expect([await codeAt(undefined, '/old'), await codeAt(0.9, '/old')]).toEqual([
    'robots_disallowed',
    'robots_disallowed',
  ])
  expect(site.robotsFetches).toBe(1)

  const refreshing = new Promise<Untyped>((resolve) => {
    site.robots = (_req, res) => resolve(res)
  })
  expect(await codeAt(1.1, '/new')).toBeUndefined()
  ;(await refreshing).end('User-agent: *\nDisallow: /new')
  await eventually(async () => (await codeAt(undefined, '/new')) === 'robots_disallowed')

  site.robots = (_req, res) => res.writeHead(500).end()
  expect([await codeAt(30, '/new'), await codeAt(undefined, '/old')]).toEqual(['robots_disallowed', undefined])
  expect(site.robotsFetches).toBe(3)
})
