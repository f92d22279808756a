import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, statSync, truncateSync, utimesSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { brotliCompressSync, gzipSync } from 'node:zlib'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import type { Hit, Miss } from '#metegate/doors/egress/cache/cache'
import { openCache } from '#metegate/doors/egress/cache/cache'
import { mayShare } from '#metegate/doors/egress/cache/request'
import { DiskStorage } from '#metegate/doors/egress/cache/storage/disk'
import { partial } from '../../support/narrow.js'
import { asReply, exchange, FRESH, headerList, PAGE, readRequest } from './cache-exchange.ts'

const MINUTE = 60_000

/** A cache in a directory of its own, on a clock that the test moves. */
async function setUp(options = {}) {
  const directory = mkdtempSync(join(tmpdir(), 'metegate-cache-'))
  let aheadMs = 0
  const open = () =>
    openCache({
      directory,
      now: () => Date.now() + aheadMs,
      onFault: (error) => expect.fail(String(error)),
      ...options,
    })
  let cache = await open()
  onTestFinished(async () => {
    await cache.close()
    rmSync(directory, { recursive: true })
  })
  return {
    directory,
    cache: () => cache,
    ask: (origin, request = {}) => exchange(cache, origin, request),
    pass(ms: number) {
      aheadMs += ms
    },
    async restart(meanwhile = () => {}) {
      await cache.close()
      meanwhile()
      cache = await open()
    },
    files: () => readdirSync(directory).map((name) => join(directory, name)),
  }
}

describe('identity', () => {
  const read = (url: string, headers = {}, method = 'GET') => readRequest(method, new URL(url, PAGE), headers)

  test.each([
    ['HTTP://Site.test:80/a/../%7Ex#part', 'http://site.test/~x'],
    ['/?b=2&a=%2f', '/?a=%2F&b=2'],
  ])('%s is %s', (one, other) => {
    expect(read(one).key).toBe(read(other).key)
  })

  test.each([
    ['/?a=1&a=2', '/?a=2&a=1'],
    ['/?a[]=1&a[0]=2', '/?a[0]=2&a[]=1'],
    ['/a%2Fb', '/a/b'],
    ['/?a=+', '/?a=%2B'],
    ['http://site.test/', 'https://site.test/'],
  ])('%s is not %s', (one, other) => {
    expect(read(one).key).not.toBe(read(other).key)
  })

  test('fields that could change the answer are part of it, and labels are not', () => {
    const changes = (name: string) => read('/', { [name]: 'x' }).key !== read('/').key
    const telling = [
      'accept',
      'accept-language',
      'origin',
      'x-tenant',
      'cookie',
      'if-none-match',
      'x-merge-request-id',
      'request-number',
    ]
    const neutral = [
      'user-agent',
      'accept-encoding',
      'proxy-authorization',
      'traceparent',
      'x-request-id',
      'npm-auth-type',
    ]
    expect([...telling, ...neutral].filter(changes)).toEqual(telling)
  })

  test('only anonymous reads of a whole answer are joined', () => {
    const others = [{ authorization: 'a' }, { 'x-api-key': 'a' }, { range: 'bytes=0-1' }, { 'content-length': '2' }]
    const requests = [...others.map((headers) => read('/', headers)), read('/', {}, 'POST')]
    expect(requests.filter((request) => request.joinable)).toEqual([])
    expect(read('/').joinable).toBe(true)
  })

  test.each([
    [{}, true],
    [{ vary: 'Accept-Encoding, constructor' }, true],
    [{ 'set-cookie': ['id=1'] }, false],
    [{ 'cache-control': 'PRIVATE' }, false],
    [{ vary: 'User-Agent' }, false],
    [{ vary: ['', '*'] }, false],
  ])('a reply with %j goes to a joiner: %s', (headers, shared) => {
    const [leader, joiner] = ['a', 'b'].map((agent) => read('/', { 'user-agent': agent }))
    expect(mayShare(leader, joiner, { status: 200, headers: headerList(headers) })).toBe(shared)
  })
})

describe('what is kept', () => {
  const html = { ...FRESH, 'content-type': 'text/html' }
  const noarchive = '<META content="index, NoArchive" name=robots>'

  test.each([
    ['No-Store', { headers: { 'cache-control': 'No-Store, max-age=60' } }, {}],
    ['private', { headers: { 'cache-control': 'max-age=60, private="x"' } }, {}],
    ['Set-Cookie', { headers: { ...FRESH, 'set-cookie': ['id=1'] } }, {}],
    ["a session's cookie beside a CDN's", { headers: { ...FRESH, 'set-cookie': ['__cf_bm=1', 'id=1'] } }, {}],
    ['the cookie of a solved challenge', { headers: { ...FRESH, 'set-cookie': ['cf_clearance=1'] } }, {}],
    ["a redirect that sets a CDN's cookie", { status: 302, headers: { ...FRESH, 'set-cookie': ['AWSALB=1'] } }, {}],
    ["a Cookie behind a CDN's", { headers: FRESH }, { headers: { cookie: '__cf_bm=1; id=1' } }],
    ["a Cookie inside a CDN's", { headers: FRESH }, { headers: { cookie: '__cf_bm=1,id=1' } }],
    ['a second line of Cookie', { headers: FRESH }, { headers: { cookie: ['__cf_bm=1', 'id=1'] } }],
    ['noarchive in a header', { headers: { ...FRESH, 'x-robots-tag': 'noarchive' } }, {}],
    ['noarchive in the page', { headers: html, body: noarchive }, {}],
    ['noarchive in a packed page', { headers: { ...html, 'content-encoding': 'gzip' }, body: gzipSync(noarchive) }, {}],
    ['a refusal', { status: 403, headers: FRESH }, {}],
    ['an error with no lifetime', { status: 500, headers: { 'content-type': 'text/html' } }, {}],
    ['Authorization', { headers: { 'cache-control': 'public, max-age=60' } }, { headers: { authorization: 'a' } }],
    ['Cookie', { headers: FRESH }, { headers: { cookie: 'id=1' } }],
    ['an API key', { headers: FRESH }, { headers: { 'x-goog-api-key': 'a' } }],
    ['a request for no-store', { headers: FRESH }, { headers: { 'cache-control': 'no-store' } }],
    ['a range', { status: 206, headers: FRESH }, { headers: { range: 'bytes=0-1' } }],
    ['retain: false', { headers: FRESH }, { policy: { retainMs: false, adaptive: true } }],
  ])('with %s, nothing is stored or shared', async (_name, origin, request) => {
    const { ask, restart, files } = await setUp()
    await ask(origin, request)
    await restart()
    expect(files()).toEqual([])
    await ask(origin, request)
    expect((await ask({ status: 500 })).hit).toBe(false)
  })

  test("a CDN's cookie is not stored, and does not count under Vary: Cookie", async () => {
    const { ask, restart, files } = await setUp()
    await ask({ headers: { ...FRESH, vary: 'Cookie', 'set-cookie': '__cf_bm=first' } })
    await restart()
    expect((await ask({}, { headers: { cookie: '__cf_bm=second' } })).hit).toBe(true)
    expect((await ask({}, { headers: { cookie: 'id=1' } })).hit).toBe(false)
    expect(files().filter((file) => readFileSync(file).includes('__cf_bm'))).toEqual([])
  })

  const SCRAPY = { accept: 'text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8', 'accept-language': 'en' }
  const BROWSER = {
    accept: 'text/html,application/xhtml+xml,image/avif,*/*;q=0.8',
    'accept-language': 'en-US,en;q=0.9',
  }
  const inEnglish = { body: '<!doctype html><html class="a" lang="en">' }
  const json = { headers: { ...FRESH, 'content-type': 'application/json' } }

  test.each<[string, Untyped, object, object, boolean]>([
    ['a page for Scrapy', {}, {}, SCRAPY, true],
    ['an English page for a browser', inEnglish, {}, BROWSER, true],
    ["a browser's English page for Scrapy", inEnglish, BROWSER, SCRAPY, true],
    [
      'a German page for German',
      { headers: { ...html, 'content-language': 'de-AT' } },
      {},
      { 'accept-language': 'de' },
      true,
    ],
    ['JSON for a client that asks for it', json, {}, { accept: 'application/json' }, true],
    ['a German page for Scrapy', { body: '<HTML LANG=de>' }, {}, SCRAPY, false],
    ['a page of no language for German', {}, {}, { 'accept-language': 'de' }, false],
    ['a page fetched in German for Scrapy', {}, { 'accept-language': 'de' }, SCRAPY, false],
    ['JSON for Scrapy, which might get a page', json, {}, SCRAPY, false],
    ["Scrapy's page for a client that might get JSON", {}, SCRAPY, {}, false],
    ['a page for a client that prefers Markdown', {}, {}, { accept: 'text/html;q=0.9, text/markdown' }, false],
    [
      'one version of JSON for another',
      json,
      { accept: 'application/json; version=2' },
      { accept: 'application/json' },
      false,
    ],
    ['a page that varies by Accept for Scrapy', { headers: { ...html, vary: 'Accept' } }, {}, SCRAPY, false],
    ["one tenant's page for Scrapy", {}, { 'x-tenant': 'a' }, SCRAPY, false],
  ])('another variant stands in only as the first choice: %s', async (_name, origin, first, second, isShared) => {
    const { ask, restart, pass } = await setUp()
    await ask({ headers: html, ...origin }, { headers: first })
    await restart()
    expect((await ask({ status: 500 }, { headers: second })).hit).toBe(isShared)
    pass(2 * MINUTE)
    expect((await ask({ status: 500 }, { headers: second })).hit).toBe(false)
  })

  test('a page that merely speaks of noarchive is kept', async () => {
    const { ask } = await setUp()
    await ask({ headers: html, body: '<meta name="description" content="On noarchive"><p>noarchive' })
    expect((await ask({})).hit).toBe(true)
  })

  test('a page that turns noarchive leaves the disk', async () => {
    const { ask, pass, restart, files } = await setUp()
    await ask({ headers: html, body: 'open' })
    pass(2 * MINUTE)
    await ask({ headers: html, body: noarchive })
    await restart()
    expect(files()).toEqual([])
  })

  test('each Accept and each unknown field gets its own answer, with no Vary', async () => {
    const { ask, restart, files } = await setUp()
    const askers = [{ accept: 'text/markdown' }, { accept: 'text/html' }, { 'x-customer': 'hunter2' }, {}]
    for (const [n, headers] of askers.entries()) await ask({ headers: FRESH, body: `${n}` }, { headers })
    await restart()
    for (const [n, headers] of askers.entries()) expect((await ask({}, { headers })).text).toBe(`${n}`)
    expect(
      files()
        .map((file) => readFileSync(file))
        .join(),
    ).not.toMatch(/hunter2|site\.test\/page/)
  })

  test('Vary is honoured for fields that are otherwise neutral', async () => {
    const { ask } = await setUp()
    const as = (agent: string) =>
      ask({ headers: { ...FRESH, vary: 'user-agent' }, body: agent }, { headers: { 'user-agent': agent } })
    const replies = [await as('a'), await as('b'), await as('a')]
    expect(replies.map(({ hit, text }) => `${hit} ${text}`)).toEqual(['false a', 'false b', 'true a'])
  })

  test('a write drops what it touched, even a read that was then under way', async () => {
    const { ask, cache, restart } = await setUp()
    await ask({ headers: FRESH }, { url: '/list' })
    const underWay = (await cache().lookup(readRequest('GET', new URL(PAGE), {}))) as Miss
    await ask({ status: 201, headers: { location: '/list' } }, { method: 'POST', headers: { authorization: 'a' } })
    await cache().update(underWay, { status: 200, headers: headerList(FRESH) }, Buffer.from('old'))
    await restart()
    expect([(await ask({})).hit, (await ask({}, { url: '/list' })).hit]).toEqual([false, false])
  })
})

describe('freshness', () => {
  const date = (ms: number) => new Date(Date.now() + ms).toUTCString()

  test.each([
    [{ 'cache-control': 'max-age=600' }, true],
    [{ 'cache-control': 'max-age=30' }, false],
    [{ 'cache-control': 'max-age=600, s-maxage=30' }, false],
    [{ 'cache-control': 'x="a, max-age=600", max-age=30' }, false],
    [{ 'cache-control': 'max-age=-600' }, false],
    [{ 'cache-control': 'max-age=600, No-Cache' }, false],
    [{ 'cache-control': 'max-age=600', 'cdn-cache-control': 'no-cache' }, false],
    [{ 'cache-control': 'max-age=600', age: '590' }, false],
    [{ 'cache-control': 'max-age=600', date: date(-10 * MINUTE) }, false],
    [{ expires: date(60 * MINUTE) }, true],
    [{ expires: '0', 'content-type': 'text/html' }, false],
    [{ pragma: 'no-cache', 'content-type': 'text/html' }, false],
    [{ 'content-type': 'text/html' }, true],
    [{ 'content-type': 'application/json' }, false],
  ])('%j is fresh after a minute: %s', async (headers, fresh) => {
    const { ask, pass } = await setUp()
    await ask({ headers })
    pass(MINUTE)
    expect((await ask({})).hit).toBe(fresh)
  })

  test('an entry that was stored while the clock was ahead is not used afterwards', async () => {
    const { ask, pass } = await setUp()
    pass(60 * MINUTE)
    await ask({ headers: FRESH })
    expect((await ask({})).hit).toBe(true)
    pass(-60 * MINUTE)
    expect((await ask({})).hit).toBe(false)
  })

  test('a hit comes at once, says its age, and answers HEAD and conditions', async () => {
    const { ask, pass, cache } = await setUp()
    await ask({
      headers: { 'cache-control': 'max-age=900', etag: '"1"', connection: 'x-hop', 'x-hop': '1' },
      body: 'abc',
    })
    pass(10 * MINUTE)
    const { headers } = asReply(((await cache().lookup(readRequest('GET', new URL(PAGE), {}))) as Hit).answer)
    expect(headers).toMatchObject({ age: expect.stringMatching(/^6\d\d$/), 'content-length': '3' })
    expect(headers['cache-status']).toBe(`metegate; hit; ttl=${900 - headers.age}`)
    expect(headers).not.toHaveProperty('x-hop')
    expect(await ask({}, { method: 'HEAD' })).toMatchObject({ hit: true, text: '', headers: { 'content-length': '3' } })
    expect(await ask({}, { headers: { 'if-none-match': '"0", W/"1"' } })).toMatchObject({ hit: true, status: 304 })
    expect(await ask({}, { headers: { 'if-none-match': '"0"' } })).toMatchObject({ hit: true, status: 200 })
  })

  test('a caller can insist on the origin, or on the cache', async () => {
    const { ask } = await setUp()
    const saying = (control: string) => ask({ headers: FRESH }, { headers: { 'cache-control': control } })
    expect((await saying('only-if-cached')).status).toBe(504)
    await saying('')
    for (const control of ['no-cache', 'max-age=0', 'min-fresh=90']) expect((await saying(control)).hit).toBe(false)
    expect((await saying('only-if-cached')).status).toBe(200)
  })

  test('a stale entry is revalidated, and a 304 renews it', async () => {
    const { ask, pass } = await setUp()
    await ask({ headers: { ...FRESH, etag: '"1"', 'x-note': 'old' }, body: 'page' })
    pass(2 * MINUTE)
    const renewed = await ask({ status: 304, headers: { 'x-note': 'new' } }, { headers: { 'if-none-match': '"0"' } })
    expect(renewed).toMatchObject({ sent: { 'if-none-match': '"1"' }, status: 200, text: 'page' })
    expect(await ask({})).toMatchObject({ hit: true, headers: { 'x-note': 'new' } })
  })

  test('a cookie on a 304 reaches only the caller that it was for', async () => {
    const { ask, pass, cache } = await setUp()
    await ask({ headers: { ...FRESH, etag: '"1"' }, body: 'page' })
    pass(2 * MINUTE)
    const [leader, joiner] = [1, 2].map(() => readRequest('GET', new URL(PAGE), {}))
    const miss = (await cache().lookup(leader)) as Miss
    const head = { status: 304, headers: ['set-cookie', 'id=1'] }
    expect(asReply(await cache().update(miss, head)).headers['set-cookie']).toBe('id=1')
    expect(await cache().refreshed(miss, joiner, head)).toBeUndefined()
    expect((await ask({})).hit).toBe(false)
  })

  test('with no lifetime given, ours grows while a page stays the same and shrinks when it changes', async () => {
    const { ask, pass } = await setUp()
    const lifetimes = []
    for (const body of ['a', 'a', 'a', 'b', 'c']) {
      expect((await ask({ headers: { 'content-type': 'text/html' }, body })).hit).toBe(false)
      lifetimes.push(Number(/ttl=(\d+)/.exec((await ask({})).headers['cache-status'])?.[1]))
      pass((lifetimes.at(-1) + 60) * 1000)
    }
    expect(lifetimes.map((seconds) => Math.round(seconds / 60 + 0.25))).toEqual([5, 8, 13, 3, 1])
  })

  test('data earns a lifetime only by staying the same, and never on an API', async () => {
    for (const adaptive of [true, false]) {
      const { ask, pass } = await setUp()
      const read = () => ask({ headers: { 'content-type': 'application/json' } }, { policy: { adaptive } })
      await read()
      pass(10 * MINUTE)
      expect([(await read()).hit, (await read()).hit]).toEqual([false, adaptive])
    }
  })

  test('retain caps the lifetime, also of what was stored before it was set', async () => {
    const { ask, pass } = await setUp()
    await ask({ headers: { 'cache-control': 'max-age=9999', etag: '"1"' } })
    pass(2 * MINUTE)
    expect((await ask({}, { policy: { retainMs: 60 * MINUTE } })).hit).toBe(true)
    expect((await ask({}, { policy: { retainMs: MINUTE } })).sent).toEqual({})
  })
})

describe('codings', () => {
  test.each([
    ['gzip', gzipSync],
    ['br', brotliCompressSync],
  ])('a %s body reaches each caller in a coding that it accepts', async (coding, pack) => {
    const { ask } = await setUp()
    const offering = (offer, origin = {}) => ask(origin, { headers: { 'accept-encoding': offer } })
    const headers = { ...FRESH, 'content-encoding': coding, vary: 'Accept-Encoding', etag: '"1"' }
    const first = await offering(`zstd, ${coding}`, { headers, body: pack('page') })
    expect(first.sent['accept-encoding']).toBe(coding)
    for (const offer of [undefined, 'zstd', `${coding};q=0, *`]) {
      const plain = await offering(offer)
      expect(plain).toMatchObject({ hit: true, text: 'page', headers: { 'content-length': '4', etag: 'W/"1"' } })
      expect(plain.headers).not.toHaveProperty('content-encoding')
    }
    expect((await offering(`${coding};q=0.5`)).body).toEqual(pack('page'))
  })

  test('a body that cannot be decoded is a miss', async () => {
    const { ask } = await setUp()
    await ask({ headers: { ...FRESH, 'content-encoding': 'gzip' }, body: 'not gzip' })
    expect(await ask({ body: 'page' })).toMatchObject({ hit: false, text: 'page' })
  })
})

describe('on disk', () => {
  test('equal bodies are stored once, and outlive a restart', async () => {
    const { ask, restart, files } = await setUp()
    for (const url of ['/a', '/b']) await ask({ headers: FRESH, body: 'same' }, { url })
    await restart()
    expect(files().filter((file) => readFileSync(file, 'utf8') === 'same')).toHaveLength(1)
    expect(await ask({}, { url: '/b' })).toMatchObject({ hit: true, text: 'same' })
  })

  test('memory and disk keep within their bounds, and the newest pages stay', async () => {
    const { ask, restart, files, cache } = await setUp({ memoryBytes: 100_000, diskBytes: 400_000 })
    for (let n = 0; n < 60; n++) await ask({ headers: FRESH, body: Buffer.alloc(20_000, n) }, { url: `/${n}` })
    const older = cache().lookup(readRequest('GET', new URL('/54', PAGE), {}))
    // A hit in memory needs only microtasks, so it would come before the next tick.
    const nextTick = new Promise((resolve) => process.nextTick(resolve, { hit: false }))
    expect(await Promise.race([older, nextTick]), 'a page that has left memory').toMatchObject({ hit: false })
    await restart()
    expect(files().reduce((sum, file) => sum + statSync(file).size, 0)).toBeLessThan(400_000)
    expect((await ask({}, { url: '/54' })).body).toEqual(Buffer.alloc(20_000, 54))
    expect((await ask({}, { url: '/0' })).hit).toBe(false)
  })

  test.each(['body-', 'entries-'])('a torn %s file is a miss, and is mended', async (kind) => {
    const { ask, restart, files } = await setUp()
    const origin = { headers: FRESH, body: 'whole page' }
    await ask(origin)
    await restart(() => {
      const file = files().find((path) => path.includes(kind))
      const { mtime } = statSync(file)
      truncateSync(file, 5)
      utimesSync(file, mtime, mtime)
    })
    expect((await ask(origin)).hit).toBe(false)
    await restart()
    expect(await ask({})).toMatchObject({ hit: true, text: 'whole page' })
  })

  test('nothing is written to a disk that is nearly full, and a folder among the files is let be', async () => {
    const { directory, files } = await setUp()
    mkdirSync(join(directory, 'lost+found'))
    const options = { maxBytes: 2 ** 20, onFault: (error) => expect.fail(String(error)) }
    const shelf = await DiskStorage.open(directory, partial(options), Number.MAX_SAFE_INTEGER)
    await shelf.put([{ name: 'body-1', bytes: Buffer.from('page'), keepUntil: Date.now() + MINUTE, immutable: true }])
    await shelf.close()
    expect(files()).toEqual([join(directory, 'lost+found')])
  })

  test('files are deleted when retain ends, with no request to prompt it', async () => {
    const { ask, files } = await setUp()
    await ask({ headers: FRESH, body: 'brief' }, { url: '/brief', policy: { retainMs: 200 } })
    await ask({ headers: FRESH, body: 'lasting' })
    const contents = () => files().map((file) => readFileSync(file, 'utf8'))
    await vi.waitFor(() => expect(contents()).toEqual(['lasting', expect.any(String)]), 30_000)
  })
})
