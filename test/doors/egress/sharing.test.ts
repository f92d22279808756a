import { once } from 'node:events'
import { brotliCompressSync, gunzipSync, gzipSync } from 'node:zlib'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { eventually } from '../../support/http.js'
import { STORES } from '../../support/stores.js'
import { html, nextRequest, page, range, startWeb } from './web.js'

const FRESH = { 'cache-control': 'max-age=600' }

describe.each(STORES)('joined requests and the cache on %s', (store) => {
  let web
  let site
  let agents

  beforeAll(async () => {
    const read = { urls: ['*'] }
    const profiles = {
      other: { allow: { read } },
      two: { allow: { read: { ...read, calls: 2 } } },
      small: { allow: { read: { ...read, bytes: '1KB' } } },
    }
    web = await startWeb({ site: {} }, { store, config: { profiles } })
    site = web.sites.site
    agents = await Promise.all(range(4).map(() => web.agent()))
  })
  afterAll(() => web.close())

  const fetchesOf = (path) => site.pages.filter(({ url }) => url.startsWith(path)).length

  /** Has `leader` start a fetch that the origin holds, and the others arrive while it is held. */
  async function overlap(path, leader, joiners) {
    const arrived = nextRequest(site)
    const led = leader(site.url + path)
    const held = await arrived
    const joined = joiners.map((joiner) => joiner(site.url + path))
    await web.gathered(site, 1 + joiners.length)
    return { held, led, joined }
  }

  test('identical reads make one fetch, and each of them draws', async () => {
    const callers = await Promise.all(range(5).map(() => web.agent()))
    const reordered = (url) => callers[4].get(url.replace('a=1&b=2', 'b=2&a=%31'))
    const { held, led, joined } = await overlap('/once?a=1&b=2', callers[0].get, [
      ...callers.slice(1, 4).map(({ get }) => get),
      reordered,
    ])
    held.writeHead(200, { 'cache-control': 'no-store' }).end('once')
    const replies = await Promise.all([led, ...joined])
    expect(replies.map(({ text }) => text)).toEqual(Array(5).fill('once'))
    expect(replies[1].headers['cache-status']).toBe('metegate; fwd=uri-miss; detail=no-store; collapsed')
    expect(fetchesOf('/once')).toBe(1)
    const settles = await Promise.all(
      callers.map(({ id }) => eventually(async () => (await web.gateway.ledger({ grant: id, event: 'settle' }))[0])),
    )
    expect(settles.map(({ cache }) => cache)).toEqual(['miss', 'joined', 'joined', 'joined', 'joined'])
    expect(new Set(settles.map(({ dedupe_key }) => dedupe_key)).size).toBe(1)
  })

  test('joined requests and hits cannot overshoot a quota, or outlive a grant', async () => {
    const limited = await web.agent('two')
    const { held, led, joined } = await overlap('/quota', agents[0].get, Array(5).fill(limited.get))
    held.writeHead(200, FRESH).end('counted')
    await led
    expect((await Promise.all(joined)).map(({ status }) => status).sort()).toEqual([200, 200, 403, 403, 403])
    const ended = await web.agent()
    await web.gateway.revoke(ended.id)
    expect((await ended.get(`${site.url}/quota`)).code).toBe('revoked')
  })

  test('the fetch goes on for the others when its leader or a joiner is revoked', async () => {
    const [leader, joiner] = [await web.agent(), await web.agent()]
    const { held, led, joined } = await overlap('/cut', leader.get, [joiner.get, agents[0].get])
    await Promise.all([web.gateway.revoke(leader.id), web.gateway.revoke(joiner.id)])
    expect([(await led).code, (await joined[0]).code]).toEqual(['revoked', 'revoked'])
    held.end('survived')
    expect((await joined[1]).text).toBe('survived')
    expect(fetchesOf('/cut')).toBe(1)
  })

  test('a leader whose bytes run out holds nobody up', async () => {
    const { held, led, joined } = await overlap('/bytes', (await web.agent('small')).get, [agents[0].get])
    held.end(Buffer.alloc(300_000))
    expect((await led).code).toBe('exhausted')
    expect((await joined[0]).bytes).toHaveLength(300_000)
  })

  test('the fetch ends when nobody is left to want it', async () => {
    const leader = await web.agent()
    const { held, led } = await overlap('/unwanted', leader.get, [])
    await Promise.all([once(held, 'close'), web.gateway.revoke(leader.id), led])
    expect(held.writableEnded).toBe(false)
  })

  test.each([
    [7, 'no length', 1],
    [20, 'a length', 1],
    [20, 'no length', 2],
  ])('a leader that reads nothing of %i MiB with %s holds nobody up', async (mebibytes, framing, fetches) => {
    const body = Buffer.alloc(mebibytes * 2 ** 20, 'm')
    site.handle = (_req, res) => res.end(body)
    const path = `/large/${mebibytes}/${fetches}`
    const { held, led, joined } = await overlap(path, agents[0].open, [agents[1].get])
    if (framing === 'a length') held.setHeader('content-length', body.length)
    held.writeHead(200, { 'cache-control': 'no-store' }).write(body, () => held.end())
    expect((await joined[0]).bytes.equals(body)).toBe(true)
    expect(Buffer.concat(await (await led).toArray()).equals(body)).toBe(true)
    // On a machine slow enough, the reply counts as a stream and is shared after all.
    expect(fetchesOf(path)).toBeLessThanOrEqual(fetches)
  })

  test('a reply that breaks off is whole for nobody, and is not kept', async () => {
    const { held, led, joined } = await overlap('/broken', agents[0].get, [agents[1].get])
    held.writeHead(200, FRESH).write('half', () => held.destroy())
    await expect(led).rejects.toThrow()
    expect((await joined[0]).code).toBe('upstream_failed')
    site.handle = (_req, res) => res.end('whole')
    expect((await agents[1].get(`${site.url}/broken`)).text).toBe('whole')
  })

  test.each([
    ['set-cookie', 'session=first'],
    ['cache-control', 'private, max-age=600'],
  ])("a reply with %s is its own caller's alone", async (name, value) => {
    site.handle = (_req, res) => res.end('their own')
    const { held, led, joined } = await overlap(`/personal/${name}`, agents[0].get, [agents[1].get, agents[2].get])
    held.writeHead(200, { ...FRESH, [name]: value }).end('mine')
    expect((await led).text).toBe('mine')
    for (const { text, headers } of await Promise.all(joined))
      expect([text, headers[name]]).toEqual(['their own', undefined])
  })

  test.each([
    ['stale', { 'cache-control': 'public, max-age=0, must-revalidate' }],
    ['no-cache', { 'cache-control': 'public, no-cache' }],
    ['no-store', { 'cache-control': 'public, no-store' }],
    ['varied', { 'cache-control': 'public, max-age=600', vary: 'Cookie' }],
  ])("a reply that begins a session is its caller's alone if it is public but %s", async (name, headers) => {
    const begin = (res, id) => res.writeHead(200, { ...headers, 'set-cookie': `session=${id}` }).end(`token of ${id}`)
    site.handle = (_req, res) => begin(res, 'second')
    const { held, led, joined } = await overlap(`/session/${name}`, agents[0].get, [agents[1].get])
    begin(held, 'first')
    expect((await led).text).toBe('token of first')
    expect(await joined[0]).toMatchObject({ text: 'token of second', headers: { 'set-cookie': ['session=second'] } })
  })

  test.each([
    ['a CDN', { 'set-cookie': ['__cf_bm=a; HttpOnly', 'AWSALB=b'], ...FRESH }, false],
    ['a public page', { 'set-cookie': ['session=a'], 'cache-control': 'public, max-age=600' }, false],
    ['a slow public page', { 'set-cookie': ['session=a'], 'cache-control': 'public, max-age=600' }, true],
  ])('the cookie of %s goes to the caller who fetched, and the reply to all', async (name, headers, isSlow) => {
    const path = `/cookie/${name.replaceAll(' ', '-')}`
    const { held, led, joined } = await overlap(path, agents[0].get, [agents[1].open])
    held.writeHead(200, headers).write('every')
    if (isSlow) await joined[0]
    held.end('one')
    expect(await led).toMatchObject({ text: 'everyone', headers: { 'set-cookie': headers['set-cookie'] } })
    const follower = await joined[0]
    expect([(await follower.toArray()).join(''), follower.headers['set-cookie']]).toEqual(['everyone', undefined])
    const later = await agents[2].get(site.url + path, { headers: { cookie: '__cf_bm=mine; AWSALB=mine' } })
    expect([later.text, later.headers['set-cookie'], fetchesOf(path)]).toEqual(['everyone', undefined, 1])
  })

  test('Cache-Status says why a reply was not stored', async () => {
    const page = { ...FRESH, 'content-type': 'text/html' }
    const cases: [string, Untyped][] = [
      ['set-cookie', { headers: { ...FRESH, 'set-cookie': ['__cf_bm=a', 'id=1'] } }],
      ['private', { headers: { 'cache-control': 'public, private' } }],
      ['vary-star', { headers: { ...FRESH, vary: '*' } }],
      ['credentials', { sent: { cookie: '__cf_bm=a; id=1' } }],
      ['request', { sent: { range: 'bytes=0-1' } }],
      ['status', { status: 500, headers: {} }],
      ['no-store', { headers: { 'cache-control': 'no-store' } }],
      ['no-lifetime', { headers: { 'content-type': 'text/plain' } }],
      ['noarchive', { headers: page, body: '<meta name="robots" content="noarchive"><p>Words.' }],
      ['stream', { headers: { 'content-type': 'text/event-stream' } }],
      ['stored', {}],
    ]
    for (const [reason, { status = 200, headers = FRESH, body, sent }] of cases) {
      site.handle = (_req, res) => res.writeHead(status, headers).end(body)
      const reply = await agents[0].get(`${site.url}/why/${reason}`, { headers: sent })
      expect(/; detail=(.*)/.exec(reply.headers['cache-status'])?.[1] ?? 'stored').toBe(reason)
    }
  })

  test("tracers' ids do not stop sharing, and their baggage does not reach the site", async () => {
    site.handle = (_req, res) => res.writeHead(200, FRESH).end()
    const tracers = [
      ['uber-trace-id', 'uberctx-user-session', 'jaeger-baggage'],
      ['x-datadog-trace-id', 'x-datadog-parent-id', 'x-datadog-sampling-priority', 'x-datadog-tags', 'ot-baggage-user'],
      ['newrelic', 'x-newrelic-id', 'x-newrelic-transaction'],
      ['x-cloud-trace-context'],
      ['elastic-apm-traceparent', 'traceparent'],
    ]
    for (const names of tracers)
      await agents[0].get(`${site.url}/traced`, { headers: Object.fromEntries(names.map((name) => [name, name])) })
    expect(fetchesOf('/traced')).toBe(1)
    expect(tracers[0].filter((name) => name in site.pages.at(-1).headers)).toEqual(['uber-trace-id'])
  })

  test.each(['authorization', 'cookie', 'x-api-key'])('a reply to a request with %s is not shared', async (name) => {
    site.handle = (req, res) => res.writeHead(200, FRESH).end(req.headers[name] ?? 'anonymous')
    const url = `${site.url}/credential/${name}`
    expect((await agents[0].get(url, { headers: { [name]: 'secret' } })).text).toBe('secret')
    expect((await agents[1].get(url)).text).toBe('anonymous')
    expect((await agents[2].get(url, { headers: { [name]: 'another' } })).text).toBe('another')
  })

  test('each caller gets the kind that it accepts, though the origin sends no Vary', async () => {
    site.handle = (req, res) => res.writeHead(200, FRESH).end(req.headers.accept)
    for (const accept of ['text/markdown', 'text/html', 'text/markdown']) {
      expect((await agents[0].get(`${site.url}/kinds`, { headers: { accept } })).text).toBe(accept)
    }
    expect(fetchesOf('/kinds')).toBe(2)
  })

  test('joiners that the reply does not suit make one more fetch between them', async () => {
    const answer = (req, res) => res.writeHead(200, { ...FRESH, vary: 'user-agent' }).end(req.headers['user-agent'])
    site.handle = answer
    const other = await web.agent('other')
    const { held, joined } = await overlap('/vary', agents[0].get, Array(4).fill(other.get))
    answer(held.req, held)
    for (const { text } of await Promise.all(joined)) expect(text).toContain('(other;')
    expect(fetchesOf('/vary')).toBe(2)
  })

  test('each caller gets a coding that it accepts, whether it leads, joins or hits', async () => {
    const offering = (offer) => (url) => agents[0].get(url, { headers: { 'accept-encoding': offer } })
    const { held, led, joined } = await overlap('/coded', offering('zstd, gzip'), [agents[1].get])
    expect(held.req.headers['accept-encoding']).toBe('gzip')
    html(held, gzipSync(page('Coded')), { ...FRESH, 'content-encoding': 'gzip' })
    expect(gunzipSync((await led).bytes).toString()).toBe(page('Coded'))
    expect((await joined[0]).text).toBe(page('Coded'))
    expect((await agents[2].get(`${site.url}/coded`)).text).toBe(page('Coded'))
    site.handle = (_req, res) => html(res, brotliCompressSync(page('Unasked')), { 'content-encoding': 'br' })
    expect((await agents[2].get(`${site.url}/unasked`)).text).toBe(page('Unasked'))
  })

  test('a stale reply is revalidated once for all who ask', async () => {
    site.handle = (_req, res) => res.writeHead(200, { 'cache-control': 'no-cache', etag: '"v1"' }).end('still good')
    await agents[0].get(`${site.url}/stale`)
    const { held, led, joined } = await overlap('/stale', agents[0].get, [agents[1].get])
    expect(held.req.headers['if-none-match']).toBe('"v1"')
    held.writeHead(304).end()
    for (const reply of await Promise.all([led, ...joined]))
      expect(reply).toMatchObject({ status: 200, text: 'still good' })
    expect(fetchesOf('/stale')).toBe(2)
  })

  test('writes are never joined and invalidate the cache, and ranges pass through', async () => {
    let version = 0
    site.handle = (req, res) => {
      if (req.method === 'POST') version++
      if (req.headers.range) res.writeHead(206, { 'content-range': 'bytes 0-0/2' }).end('v')
      else res.writeHead(200, FRESH).end(`v${version}`)
    }
    const url = `${site.url}/document`
    await agents[0].get(url)
    await Promise.all(range(3).map(() => agents[0].get(url, { body: 'same' })))
    expect((await agents[0].get(url, { headers: { range: 'bytes=0-0' } })).status).toBe(206)
    expect((await agents[1].get(url)).text).toBe('v3')
  })

  test('a write drops the stored page as soon as it is answered, though its reply never ends', async () => {
    const url = `${site.url}/draft`
    site.handle = (_req, res) => res.writeHead(200, FRESH).end('before')
    await agents[0].get(url)
    site.handle = (req, res) => (req.method === 'GET' ? res.writeHead(200, FRESH).end('after') : res.write('saved'))
    const writing = await agents[0].open(url, { body: 'edit' })
    expect((await agents[0].get(url)).text).toBe('after')
    writing.destroy()
  })

  test('a path with dot segments cannot plant a reply under another URL', async () => {
    site.handle = (req, res) => res.writeHead(200, FRESH).end(req.url)
    await agents[0].get(`${site.url}/uploads/../index`)
    expect((await agents[1].get(`${site.url}/index`)).text).toBe('/index')
  })

  test('a page longer than what is inspected arrives whole, and is kept', async () => {
    const long = page('Long') + '<p>More words.</p>'.repeat(100_000)
    site.handle = (_req, res) => html(res, long, FRESH)
    for (const agent of agents) expect((await agent.get(`${site.url}/long`)).text === long).toBe(true)
    expect(fetchesOf('/long')).toBe(1)
  })

  test('a slow stream reaches those who join it, early or late, and each can be cut alone', async () => {
    const leader = await web.agent()
    const { held, led, joined } = await overlap('/live', leader.open, [agents[0].open, agents[1].open])
    held.write('first ')
    const [stalled, early] = await Promise.all(joined)
    const late = await agents[2].open(`${site.url}/live`)
    await Promise.all([expect((await led).toArray()).rejects.toThrow(), web.gateway.revoke(leader.id)])
    // More than the sockets between us hold, and then more than a caller may fall behind.
    const block = Buffer.alloc(2 ** 20, 's')
    const bodies = [early, late].map((response) => response.toArray())
    for (const _ of range(50)) {
      const sent = Math.max(early.socket.bytesRead, late.socket.bytesRead) + block.length
      held.write(block)
      await eventually(() => Math.min(early.socket.bytesRead, late.socket.bytesRead) > sent - 1000)
    }
    held.end()
    const whole = Buffer.concat([Buffer.from('first '), ...Array(50).fill(block)])
    for (const body of await Promise.all(bodies)) expect(Buffer.concat(body).equals(whole)).toBe(true)
    await expect(stalled.toArray()).rejects.toThrow()
    expect(fetchesOf('/live')).toBe(1)
  })

  test.each([
    ['/edited', '/edited'],
    ['/item', '/items'],
  ])('a read of %s after a write to %s does not join a fetch from before it', async (read, written) => {
    site.handle = (_req, res) => res.writeHead(200, { 'content-location': read, ...FRESH }).end('new')
    const { held, led } = await overlap(read, agents[0].get, [])
    await agents[1].get(site.url + written, { body: 'edit' })
    expect((await agents[1].get(site.url + read)).text).toBe('new')
    held.writeHead(200, FRESH).end('old')
    expect((await led).text).toBe('old')
    expect((await agents[2].get(site.url + read)).text).toBe('new')
  })

  test('a slow page starts to flow before it ends', async () => {
    const arrived = nextRequest(site)
    const opening = agents[0].open(`${site.url}/slow`)
    const held = await arrived
    held.writeHead(200, { 'content-type': 'text/html' }).write(page('Slow'))
    const response = await opening
    held.end('<p>End')
    expect(Buffer.concat(await response.toArray()).toString()).toBe(`${page('Slow')}<p>End`)
  })
})
