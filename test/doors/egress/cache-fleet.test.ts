import { readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import pg from 'pg'
import { describe, expect, onTestFinished, test } from 'vitest'
import { openCache } from '#metegate/doors/egress/cache/cache'
import { eventually } from '../../support/http.js'
import { query } from '../../support/postgres.js'
import { NO_POSTGRES, STORES, storeSettings } from '../../support/stores.js'
import { exchange, FRESH } from './cache-exchange.ts'
import { html, PROFILES, page, range, startWeb } from './web.js'

describe.each(STORES)('through the proxy on %s', (store) => {
  async function setUp() {
    const web = await startWeb({ docs: {} }, { store, nodes: store === 'postgres' ? 3 : 1 })
    onTestFinished(() => web.close())
    return { docs: web.sites.docs, agents: [await web.agent(), await web.agent(), await web.agent()] }
  }

  test('40 pages asked through every node, at once and again, make 40 fetches', async () => {
    const { docs, agents } = await setUp()
    docs.handle = (req, res) => html(res, page(req.url))
    const paths = range(40).map((n) => `/p/${n}`)
    for (const _round of range(2)) {
      const replies = await Promise.all(agents.flatMap((agent) => paths.map((path) => agent.get(docs.url + path))))
      expect(replies.map(({ text }) => text)).toEqual(agents.flatMap(() => paths.map((path) => page(path))))
    }
    expect(docs.pages).toHaveLength(40)
  })

  test('a 304 that gives the length of the stored body revalidates it', async () => {
    const { docs, agents } = await setUp()
    const headers = { etag: '"1"', 'cache-control': 'no-cache', 'content-length': 4 }
    docs.handle = (req, res) => res.writeHead(req.headers['if-none-match'] ? 304 : 200, headers).end('page')
    await agents[0].get(`${docs.url}/`)
    expect(await agents[0].get(`${docs.url}/`)).toMatchObject({ status: 200, text: 'page' })
    expect(docs.pages.map((request) => request.headers['if-none-match'])).toEqual([undefined, '"1"'])
  })
})

describe.each(STORES)('a shorter `retain` on %s', (store) => {
  test("deletes that host's bodies, at a reload and at a start, and no other host's", async () => {
    const settings = await storeSettings(store)
    const web = await startWeb({ banned: {}, brief: {}, kept: {} }, { config: settings })
    onTestFinished(() => web.close())
    const agent = await web.agent()
    for (const [name, site] of Object.entries<Untyped>(web.sites)) {
      site.handle = (_req, res) => res.writeHead(200, FRESH).end(`text of ${name}`)
      await agent.get(`${site.url}/`)
    }
    const directory = join(web.gateway.state, 'cache')
    const bodies = async () =>
      store === 'sqlite'
        ? readdirSync(directory).flatMap((name) => readIfThere(join(directory, name)))
        : (await query(settings.store, 'SELECT bytes FROM cache_items')).map(({ bytes }) => String(bytes))
    const holds = (...names: string[]) =>
      eventually(async () => {
        const texts = (await bodies()).filter((body) => body.startsWith('text of '))
        return texts.sort().join() === names.map((name) => `text of ${name}`).join()
      })
    const configure = (retains) => {
      const entry = ([name, { host }]) => [host, { private: true, interval: '0s', retain: retains[name] }]
      const hosts = Object.fromEntries(Object.entries<Untyped>(web.sites).map(entry))
      web.gateway.configure({ ...settings, egress: { hosts }, profiles: PROFILES })
    }
    await holds('banned', 'brief', 'kept')

    configure({ banned: false })
    expect((await web.gateway.cli(['reload'])).code).toBe(0)
    await holds('brief', 'kept')

    await web.gateway.stop()
    configure({ brief: '1h', kept: '30d' })
    await web.gateway.start()
    await holds('kept')
    expect((await (await web.agent()).get(`${web.sites.kept.url}/`)).text).toBe('text of kept')
    expect(web.sites.kept.pages).toHaveLength(1)
  })
})

function readIfThere(file: string): string[] {
  try {
    return [readFileSync(file, 'utf8')]
  } catch {
    return []
  }
}

describe.skipIf(NO_POSTGRES)('caches that share PostgreSQL', () => {
  async function setUp(options = {}) {
    const { store } = await storeSettings('postgres')
    const faults = []
    const open = () => openCache({ directory: '', postgres: store, onFault: (error) => faults.push(error), ...options })
    const [one, two] = await Promise.all([open(), open()])
    const database = new pg.Client(store)
    await database.connect()
    onTestFinished(async () => void (await Promise.all([one.close(), two.close(), database.end()])))
    return { one, two, faults, query: async (text: string) => (await database.query(text)).rows }
  }
  const isCached = async (cache) => (await exchange(cache, { status: 500 })).hit

  test('a write through one drops the copy in the memory of the other', async () => {
    const { one, two, faults } = await setUp()
    await exchange(one, { headers: FRESH, body: 'page' })
    expect(await exchange(two, {})).toMatchObject({ hit: true, text: 'page' })
    await exchange(one, {}, { method: 'PUT' })
    await eventually(async () => !(await isCached(two)))
    expect(faults).toEqual([])
  })

  test('a reply with no lifetime serves those who waited for it, and nobody later', async () => {
    const { one, two } = await setUp()
    const since = Date.now()
    await exchange(one, { headers: { 'cache-control': 'max-age=0' }, body: 'page' })
    expect(await exchange(two, {}, { since })).toMatchObject({ hit: true, text: 'page' })
    expect(await isCached(two)).toBe(false)
  })

  test('the table keeps within its bound', async () => {
    const { one, two, query } = await setUp({ diskBytes: 200_000 })
    for (const n of range(30)) await exchange(one, { headers: FRESH, body: Buffer.alloc(20_000, n) }, { url: `/${n}` })
    await eventually(async () => (await query('SELECT sum(length(bytes)) FROM cache_items'))[0].sum <= 200_000)
    expect((await exchange(two, {}, { url: '/29' })).body).toEqual(Buffer.alloc(20_000, 29))
  })

  test('a node that lost its connections forgets what it may not have heard about', async () => {
    const { one, query } = await setUp()
    await exchange(one, { headers: FRESH })
    await query('DELETE FROM cache_items')
    await query(`SELECT pg_terminate_backend(pid) FROM pg_stat_activity
      WHERE datname = current_database() AND pid <> pg_backend_pid()`)
    await eventually(async () => !(await isCached(one)))
  })

  test('when the table fails, requests go on and the fault is reported', async () => {
    const { one, faults, query } = await setUp()
    await query('DROP TABLE cache_items')
    expect(await exchange(one, { headers: FRESH, body: 'page' })).toMatchObject({ hit: false, text: 'page' })
    expect(String(faults[0])).toContain('cache_items')
  })
})
