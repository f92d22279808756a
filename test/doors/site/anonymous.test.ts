import { Agent } from 'node:http'
import ipaddr from 'ipaddr.js'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { negotiatingFetch } from '#metegate/client/negotiating-fetch'
import { AnonymousAccess, BUCKETS, compileAnonymousRule, OVERFLOW_BUCKETS } from '#metegate/doors/site/auth/anonymous'
import { clientAddress, parseAddress, prefixOf } from '#metegate/doors/site/auth/client-address'
import { eventually, open, startOrigin } from '../../support/http.js'
import { FULL_LOAD } from '../../support/load.js'
import { partial } from '../../support/narrow.js'
import { STORES } from '../../support/stores.js'
import { answer, startSites } from './support.js'

describe.each(STORES)('visitors without a contract, on %s', (store) => {
  let origin
  let gateway
  let blog

  beforeAll(async () => {
    origin = await startOrigin(answer)
    const site = (...anonymous) => ({
      origin: origin.url,
      trusted_proxies: ['127.0.0.1'],
      anonymous,
      offers: [{ profile: 'reader', issuer: 'lab' }],
    })
    const allow = { pages: { paths: ['/'], except: ['/members/'] } }
    gateway = await startSites(
      {
        sites: {
          blog: site(
            { profile: 'reader', from: ['198.51.100.0/24'], when: "user_agent.contains('Googlebot')" },
            { profile: 'reader', when: "user_agent.contains('OAI-SearchBot')", agents: true },
            { profile: 'visitor' },
          ),
          crowded: { ...site({ profile: 'crowd' }), max_wait: '0s' },
          brief: site({ profile: 'brief' }),
          plain: { ...site({ profile: 'visitor' }), offers: [] },
        },
        profiles: {
          reader: { limits: { calls: 1000 }, allow },
          visitor: { ttl: '10m', limits: { calls: 2 }, allow },
          crowd: { limits: { in_flight: 2 }, pool: { in_flight: 5 }, allow },
          brief: { ttl: '500ms', limits: { calls: 1 }, allow },
        },
      },
      { store },
    )
    blog = gateway.site('blog')
  })
  afterAll(async () => {
    const verified = await gateway.verify()
    await gateway.close()
    origin.close()
    expect(verified).toMatchObject({ ok: true })
  })

  const from = (address, agent = 'Mozilla/5.0') => ({ headers: { 'x-forwarded-for': address, 'user-agent': agent } })
  async function statuses(...requests) {
    const found = []
    for (const request of requests) found.push((await blog.send('/', request)).status)
    return found
  }

  test("the SDK takes a contract once a visitor's share is spent, and stays a visitor if it gets none", async () => {
    const threeReads = async (identity, address) => {
      const fetch = negotiatingFetch({ identity })
      const read = async () => (await fetch(blog.url, { headers: { 'x-forwarded-for': address } })).status
      return { read, got: [await read(), await read(), await read()] }
    }
    expect((await threeReads(() => blog.jwt(), '192.0.2.201')).got).toEqual([200, 200, 200])
    const stranger = await threeReads(() => blog.jwt({ iss: 'https://unknown.example.com' }), '192.0.2.202')
    expect([...stranger.got, await stranger.read()]).toEqual([200, 200, 429, 429])
  })

  test('a spent share suggests a contract only where the site offers one', async () => {
    const thirdDetail = async (site) => {
      const read = () => site.send('/', { headers: { 'x-forwarded-for': '192.0.2.203' } })
      await Promise.all([read(), read()])
      return (await read()).json.detail
    }
    expect(await thirdDetail(blog)).toMatch(/Wait, or get a contract\.$/)
    expect(await thirdDetail(gateway.site('plain'))).toMatch(/Wait\.$/)
  })

  test('each address has its own share, and a spent one is a 429 until its window ends', async () => {
    const racing = await Promise.all(Array.from({ length: 8 }, () => blog.send('/', from('203.0.113.1'))))
    expect(racing.map(({ status }) => status).sort()).toEqual([200, 200, ...Array(6).fill(429)])
    const { headers, json } = racing.find(({ status }) => status === 429)
    expect([json.next, Number(headers['retry-after']) > 500]).toEqual(['wait', true])
    expect(await statuses(from('203.0.113.2'))).toEqual([200])
  })

  test('an IPv6 network is one visitor', async () => {
    const addresses = ['2001:db8:0:1::1', '[2001:db8:0:2::2]:443', '2001:db8:0:3::3', '2001:db8:1::1']
    expect(await statuses(...addresses.map((address) => from(address)))).toEqual([200, 200, 429, 200])
  })

  test('a new window brings a new share', async () => {
    const brief = gateway.site('brief')
    await eventually(async () => (await brief.send('/')).status === 429)
    await eventually(async () => (await brief.send('/')).status === 200)
  })

  test('a search engine gets more, from its own addresses only', async () => {
    expect(await statuses(...Array(3).fill(from('198.51.100.7', 'Googlebot/2.1')))).toEqual([200, 200, 200])
    expect(await statuses(...Array(3).fill(from('203.0.113.3', 'Googlebot/2.1')))).toEqual([200, 200, 429])
  })

  test.each([
    ['Mozilla/5.0 (compatible; GPTBot/1.2)', 401],
    ['Mozilla/5.0 (compatible; Claude-User/1.0)', 401],
    ['Metegate/0.1.0 (research)', 401],
    ['OAI-SearchBot/1.0', 200],
    ['git/2.39.2', 200],
    ['curl/8.5.0', 200],
    ['Feedly/1.0', 200],
  ])('%s gets %d', async (agent, status) => {
    expect(await statuses(from(`10.0.${agent.charCodeAt(0)}.${agent.length}`, agent))).toEqual([status])
  })

  test("what the visitor's profile does not cover needs a contract", async () => {
    expect((await blog.send('/members/a', from('203.0.113.4'))).status).toBe(401)
    expect((await blog.send('/', { ...from('203.0.113.4'), body: 'text' })).status).toBe(401)
  })

  test("a visitor's own credentials and the origin's caching are left alone", async () => {
    const headers = { ...from('203.0.113.5').headers, authorization: 'Bearer for-the-origin' }
    expect((await blog.send('/?reply-cache-control=public', { headers })).headers['cache-control']).toBe('public')
    expect(origin.requests.at(-1).headers.authorization).toBe('Bearer for-the-origin')
  })

  test('refusals that are folded together blame no one address', async () => {
    const folded = async () => {
      await Promise.all(Array.from({ length: 30 }, (_, index) => blog.send('/members/', from(`192.0.2.${index}`))))
      return (await gateway.ledger({ code: 'no_grant' })).filter(({ count }) => count > 1)
    }
    await eventually(async () => (await folded()).length > 0)
    for (const { data } of await folded()) expect(data).toEqual({ user_agent: 'Mozilla/5.0' })
  })

  test('all visitors share one ceiling, and a contract holder passes while they flood it', async () => {
    const crowded = gateway.site('crowded')
    const streams = []
    for (let index = 0; index < 5; index++) streams.push(await open(`${crowded.url}/hold`, from(`203.0.113.${index}`)))
    const agent = new Agent({ keepAlive: true, maxSockets: 20 })
    const flood = Array.from({ length: 300 }, (_, index) =>
      crowded.send('/', { ...from(`192.0.2.${index % 50}`), agent }),
    )
    const { token } = await crowded.contract()
    for (let count = 0; count < 5; count++) expect((await crowded.send('/', { token })).status).toBe(200)
    expect(new Set((await Promise.all(flood)).map(({ status }) => status))).toEqual(new Set([429]))
    expect((await flood[0]).json.budget).not.toHaveProperty('pool')
    agent.destroy()
    for (const stream of streams) stream.destroy()
  })
})

const FLOOD_ADDRESSES = FULL_LOAD ? 1_000_000 : 250_000

test(`${FLOOD_ADDRESSES} addresses leave no more rows, contracts or memory than there are buckets`, async () => {
  const rows = new Map()
  let issued = 0
  const tx = { now: 0, get: (key) => rows.get(key), put: (key, value) => rows.set(key, value) }
  const services = {
    store: { now: () => 0, transact: async (_keys, step) => step(tx) },
    issuer: { prepare: () => ({ keys: [], create: () => ({ id: String(++issued) }) }) },
    authenticator: { lineage: async (id) => ({ id }) },
  }
  const rule = compileAnonymousRule(
    partial({ profile: 'visitor', ipv4_prefix: 32 }),
    partial({ ttl_ms: 600_000, allowances: [] }),
    true,
  )
  const visitors = new AnonymousAccess(partial(services))
  for (let index = 0; index < FLOOD_ADDRESSES; index++) {
    await visitors.admit('blog', rule, new ipaddr.IPv4([10, index >> 16, (index >> 8) & 255, index & 255]))
  }
  expect([issued, rows.size, rule.buckets.size]).toEqual(Array(3).fill(BUCKETS + OVERFLOW_BUCKETS))
}, 120_000)

test.each([
  ['10.0.0.1', undefined, '10.0.0.1'],
  ['192.0.2.9', '203.0.113.1', '192.0.2.9'],
  ['::ffff:10.0.0.1', 'a, 203.0.113.1:51234', '203.0.113.1'],
  ['10.0.0.1', '192.0.2.1, [2001:db8::1]:80 , 10.0.0.2', '2001:db8::1'],
  ['10.0.0.1', '203.0.113.1, unknown', '10.0.0.1'],
  ['10.0.0.1', '0x7f.1', '10.0.0.1'],
  ['10.0.0.1', '', '10.0.0.1'],
])('from %s with X-Forwarded-For %s, the client is %s', (peer, header, client) => {
  expect(clientAddress(parseAddress(peer), header, [ipaddr.parseCIDR('10.0.0.0/8')]).toString()).toBe(client)
})

test.each([
  ['203.0.113.77', 32, '203.0.113.77/32'],
  ['203.0.113.77', 20, '203.0.112.0/20'],
  ['2001:db8:1:2ff::9', 56, '2001:db8:1:200::/56'],
])('%s at %d bits is %s', (address, bits, prefix) => {
  expect(prefixOf(parseAddress(address), { ipv4: bits, ipv6: bits })).toBe(prefix)
})
