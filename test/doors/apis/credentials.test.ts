import { once } from 'node:events'
import { brotliCompressSync, constants, createGzip, deflateSync, gzipSync } from 'node:zlib'
import OpenAI from 'openai'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { WebSocket, WebSocketServer } from 'ws'
import { startGateway } from '../../support/gateway.js'
import { open, send, startOrigin } from '../../support/http.js'

const KEY = 'sk-live/4f9+a1b2c3d4e5=='
const PASSWORD = 'open-sesame'
const BOT_TOKEN = '4711:AAtq7'
const BASE64 = 'wJ4lr+K7MDENGbPx1RfiCYq/Z9=='
const MASKED = '[redacted]'.padEnd(KEY.length, '*')

let script
let origin
let elsewhere
let gateway
let token

beforeAll(async () => {
  origin = await startOrigin((req, res) => script(req, res))
  elsewhere = await startOrigin()
  gateway = await startGateway(
    `
apis:
  shop: { url: "${origin.url}/v1", headers: { authorization: "Bearer \${SHOP_KEY}", x-shop-version: "2026-01-01" } }
  legacy: { url: "${origin.url}/old", headers: { Authorization: "Basic ${btoa(`robot:${PASSWORD}`)}", x-auth: literal-value } }
  bot: { url: "${origin.url}/bot\${BOT_TOKEN}" }
  blob: { url: "${origin.url}/blob", headers: { x-key: "${BASE64}" } }
egress: { interval: 0s, hosts: { "${origin.host}": { private: true, kind: api }, "${elsewhere.host}": { private: true, kind: api } } }
profiles:
  job:
    allow:
      read: { apis: [shop, legacy, bot, blob], urls: ["${elsewhere.url}/"] }
      write: { class: write, apis: [shop] }
      rest: { class: irreversible, apis: [shop], approve: none, calls: 10 }
  web: { allow: { all: { urls: ["*"] } } }
  nothing: { allow: { all: { apis: [legacy] } } }
  once: { allow: { chat: { class: write, apis: [shop/chat/completions], when: "args.model == 'small'", calls: 1 } } }
`,
    { env: { SHOP_KEY: KEY, BOT_TOKEN } },
  )
  token = (await gateway.issue('job')).token
})

afterAll(async () => {
  const kept = JSON.stringify(await gateway.ledger()) + gateway.log
  for (const secret of [KEY, PASSWORD, BOT_TOKEN, token]) expect(kept).not.toContain(secret)
  await gateway.close()
  origin.close()
  elsewhere.close()
})

function call(answer, options?, path = '/api/shop/x') {
  script = answer
  return gateway.send(path, { token, ...options })
}

const ok = (_req, res) => res.end('ok')
const seen = () => origin.requests.at(-1)
const proxied = (url, given, headers?) =>
  send(gateway.url, { path: url, headers: { 'proxy-authorization': `Bearer ${given}`, ...headers } })

describe('the official openai client, with only a grant token as its key', () => {
  const event = (content) => `data: ${JSON.stringify({ choices: [{ index: 0, delta: { content } }] })}\n\n`
  const chat = (apiKey, model = 'small') =>
    new OpenAI({ baseURL: `${gateway.url}/api/shop`, apiKey }).chat.completions.create({
      model,
      messages: [{ role: 'user', content: 'Count.' }],
      stream: true,
    })

  test('gets each event before the next is written, and does not retry a refusal', async () => {
    const grant = await gateway.issue('once')
    await expect(chat(grant.token, 'large')).rejects.toMatchObject({ status: 403 })
    const words = ['one', 'two s', `key ${KEY}`]
    let next
    script = (_req, res) => {
      next = () => (words.length > 0 ? res.write(event(words.shift())) : res.end('data: [DONE]\n\n'))
      res.writeHead(200, { 'content-type': 'text/event-stream' })
      next()
    }
    const heard = []
    for await (const chunk of await chat(grant.token)) {
      heard.push(chunk.choices[0].delta.content)
      next()
    }
    expect(heard).toEqual(['one', 'two s', `key ${MASKED}`])
    expect(seen()).toMatchObject({ url: '/v1/chat/completions', headers: { authorization: `Bearer ${KEY}` } })
    await expect(chat(grant.token)).rejects.toMatchObject({ status: 403 })
    const refusals = await gateway.ledger({ grant: grant.id, event: 'refuse' })
    expect(refusals.map(({ code }) => code)).toEqual(['out_of_scope', 'exhausted'])
  })
})

describe('the token', () => {
  test.each([
    ['x-api-key', () => ({ 'x-api-key': token })],
    ['api-key', () => ({ 'api-key': token })],
    ["a header of the API's own", () => ({ 'x-subscription-token': token })],
    ['another scheme', () => ({ authorization: `token ${token}` })],
    ['Basic', () => ({ authorization: `Basic ${btoa(`${token}:`)}` })],
    ['a header beside a dummy key', () => ({ authorization: 'Bearer dummy', 'x-goog-api-key': token })],
  ])('is taken from %s, and goes no further', async (_, headers) => {
    const reply = await call(ok, { token: undefined, headers: headers() }, `/api/shop/x?a=1&key=${token}&b=2`)
    expect(reply.status).toBe(200)
    expect(seen().url).toBe('/v1/x?a=1&b=2')
    expect(seen().headers).toEqual({
      host: origin.host,
      connection: 'keep-alive',
      authorization: `Bearer ${KEY}`,
      'x-shop-version': '2026-01-01',
      'accept-encoding': 'identity',
    })
  })

  test("is not sent on as a header's name, whose case is lost", async () => {
    const other = `mgt_${'Ab1'.repeat(14)}Q`
    expect((await call(ok, { headers: { [token]: '1', [`x-${other}`]: '1' } })).status).toBe(200)
    expect(Object.keys(seen().headers).join()).not.toContain('mgt_')
  })

  test('is not sent on in the path', async () => {
    const before = origin.requests.length
    expect((await call(ok, {}, `/api/shop/bot${token}/x`)).code).toBe('invalid_request')
    expect(origin.requests).toHaveLength(before)
  })

  test('is not mistaken for a cursor or a name that only looks like one', async () => {
    const cursor = `eyJmgt_${'a1'.repeat(40)}`
    await call(ok, { headers: { 'x-cursor': cursor } }, `/api/shop/x?after=${cursor}`)
    expect(seen()).toMatchObject({ url: `/v1/x?after=${cursor}`, headers: { 'x-cursor': cursor } })
  })

  test('an agent cannot add a key, replace a header or reroute the call', async () => {
    const headers = {
      'x-api-key': 'mine',
      X_Shop_Version: 'x',
      'X-Shop-Version': 'x',
      'x-original-url': '/admin',
      'x-forwarded-host': 'other.example',
      'x-trace': 'kept',
    }
    await call(ok, { headers })
    expect(Object.entries(seen().headers).filter(([name]) => name.startsWith('x'))).toEqual([
      ['x-trace', 'kept'],
      ['x-shop-version', '2026-01-01'],
    ])
  })
})

describe('a credential that the API echoes', () => {
  test('is redacted in headers and body, in each spelling, and the rest is untouched', async () => {
    const spellings = [KEY, KEY.replace('/', '\\/'), encodeURIComponent(KEY)]
    const reply = await call((req, res) => {
      res.setHeader('x-echo', req.headers.authorization).statusCode = 401
      res.end(`2026-01-01 é ${spellings.join(' ')} sk-live`)
    })
    expect(reply).toMatchObject({ status: 401, code: undefined, headers: { 'x-echo': `Bearer ${MASKED}` } })
    expect(reply.text).toMatch(/^2026-01-01 é( \[redacted\]\*+){3} sk-live$/)
  })

  test('is redacted when it was written in the config, as Basic, or for another API of the host', async () => {
    const echo = (req, res) => res.end([req.headers.authorization, PASSWORD, req.headers['x-auth'], KEY].join(' '))
    expect((await call(echo, {}, '/api/legacy/x')).text).toMatch(/^Basic( \[redacted\]\*+){4}$/)
  })

  test("is redacted when it is part of the API's URL, and redirects still lead back", async () => {
    const moved = (req, res) => res.writeHead(301, { location: `${req.url}/` }).end(`Moved: ${req.url}`)
    const reply = await call(moved, {}, '/api/bot/x')
    expect(reply).toMatchObject({ text: 'Moved: /bot[redacted]/x', headers: { location: '/api/bot/x/' } })
  })

  test.each([
    ["Gson's JSON", BASE64.replaceAll('=', '\\u003d')],
    ["Python's quote", encodeURIComponent(BASE64).replace('%2F', '/')],
    ['HTML', BASE64.replaceAll('=', '&#x3D;')],
  ])('loses its longest part when it is escaped as in %s', async (_, spelling) => {
    const { text } = await call((_req, res) => res.end(spelling), {}, '/api/blob/x')
    expect(text).toBe(spelling.replace('K7MDENGbPx1RfiCYq', '[redacted]*******'))
  })

  test.each(['le', 'be'])('is redacted in UTF-16%s, and no other charset can be asked for', async (order) => {
    const wide = (text) => (order === 'le' ? Buffer.from(text, 'utf16le') : Buffer.from(text, 'utf16le').swap16())
    const answer = (_req, res) => res.setHeader('content-type', 'text/plain; charset=utf-16').end(wide(`<${KEY}>`))
    const { text } = await call(answer, { headers: { accept: 'text/plain; charset=ibm037; q=0.9, */*' } })
    expect(text.replaceAll('\0', '')).toMatch(/^<\[redacted\]\*+>$/)
    expect(seen().headers.accept).toBe('text/plain; q=0.9, */*')
  })

  test('does not come back as the cookie of a session', async () => {
    const reply = await call((_req, res) => res.setHeader('set-cookie', ['session=signed-in', 'b=2']).end())
    expect([reply.status, reply.headers['set-cookie']]).toEqual([200, undefined])
  })

  test('does not come back in a status line or a trailer', async () => {
    script = (_req, res) => {
      res.writeHead(200, KEY, { trailer: 'x-key' }).write('body')
      res.addTrailers({ 'x-key': KEY })
      res.end()
    }
    const reply = await open(`${gateway.url}/api/shop/x`, { token })
    await reply.toArray()
    expect([reply.statusMessage, reply.rawTrailers]).toEqual(['OK', []])
  })

  test.each(['identity', 'gzip'])(
    'is redacted when split between chunks of a stream in %s, which is not delayed',
    async (coding) => {
      const coder = coding === 'gzip' ? createGzip({ flush: constants.Z_SYNC_FLUSH }) : undefined
      let out
      script = (_req, res) => {
        res.writeHead(200, { 'content-encoding': coding })
        coder?.pipe(res)
        out = coder ?? res
        out.write('start\n')
      }
      const stream = (await open(`${gateway.url}/api/shop/x`, { token })).setEncoding('utf8')
      expect((await once(stream, 'data'))[0]).toBe('start\n')
      for (let cut = 1; cut < KEY.length; cut++) {
        out.write(`<${KEY.slice(0, cut)}`)
        expect((await once(stream, 'data'))[0]).toBe('<')
        out.write(`${KEY.slice(cut)}>`)
        expect((await once(stream, 'data'))[0]).toBe(`${MASKED}>`)
      }
      out.end('sk-l')
      expect((await stream.toArray()).join('')).toBe('sk-l')
    },
  )

  test.each([
    ['gzip', gzipSync],
    ['deflate', deflateSync],
    ['br', brotliCompressSync],
  ])('is redacted inside %s', async (coding, compress) => {
    const padding = 'x'.repeat(3_000_000)
    const answer = (_req, res) => res.setHeader('content-encoding', coding).end(compress(padding + KEY))
    const reply = await call(answer, { headers: { 'accept-encoding': coding } })
    expect(reply.headers['content-encoding']).toBeUndefined()
    expect(reply.text === padding + MASKED).toBe(true)
    expect((await call(answer, { method: 'HEAD' })).status).toBe(200)
  })

  test('does not pass in a coding that cannot be searched, and a corrupt one breaks off', async () => {
    for (const coding of ['zstd', 'gzip, gzip']) {
      const reply = await call((_req, res) => res.setHeader('content-encoding', coding).end(KEY))
      expect(reply).toMatchObject({ status: 502, code: 'upstream_failed' })
    }
    const cutShort = (_req, res) => res.setHeader('content-encoding', 'gzip').end(gzipSync(KEY).subarray(0, 20))
    await expect(call(cutShort)).rejects.toThrow()
  })

  test('cannot be fetched in halves by Range, though paging by items works', async () => {
    const whole = (_req, res) => res.setHeader('accept-ranges', 'bytes').end(KEY)
    const headers = {
      range: 'bytes=0-9',
      'request-range': 'bytes=0-9',
      'x-ms-range': 'bytes=0-9',
      'accept-charset': 'utf-16',
    }
    expect(await call(whole, { headers })).toMatchObject({ text: MASKED, headers: { 'accept-ranges': 'none' } })
    expect(Object.keys(seen().headers).filter((name) => name in headers)).toEqual([])
    const part = (range) => (_req, res) => res.writeHead(206, { 'content-range': range }).end(KEY.slice(0, 10))
    expect((await call(part('bytes 0-9/24'))).code).toBe('upstream_failed')
    expect((await call(part('0-9/100'), { headers: { range: '0-9' } })).status).toBe(206)
    expect(seen().headers.range).toBe('0-9')
  })

  test('is no reason to drop the range that an upload writes', async () => {
    await call(ok, { method: 'PUT', body: 'part', headers: { 'x-ms-range': 'bytes=4-7' } })
    expect(seen().headers['x-ms-range']).toBe('bytes=4-7')
  })

  test('cannot be asked for by TRACE, whatever the grant allows', async () => {
    expect((await call(ok, { method: 'DELETE' })).status).toBe(200)
    expect((await call(ok, { method: 'TRACE' })).code).toBe('out_of_scope')
    expect((await call(ok, { headers: { 'x-http-method-override': 'trace' } })).code).toBe('out_of_scope')
  })

  test("is redacted in a WebSocket's messages, and revoking cuts that too", async () => {
    const grant = await gateway.issue('job')
    const server = new WebSocketServer({ server: origin.server, perMessageDeflate: { threshold: 0 } })
    server.on('connection', (peer) => {
      peer.send(KEY.slice(0, 9), { fin: false })
      peer.send(`${KEY.slice(9)} sk-`)
      peer.on('message', (data) => peer.send(data))
    })
    const client = new WebSocket(`${gateway.url}/api/shop/live`, { headers: { 'x-api-key': grant.token } })
    expect(String((await once(client, 'message'))[0])).toBe(`${MASKED} sk-`)
    client.send(Buffer.alloc(3_000_000, 's'))
    expect((await once(client, 'message'))[0].equals(Buffer.alloc(3_000_000, 's'))).toBe(true)
    await Promise.all([once(client, 'close'), once([...server.clients][0], 'close'), gateway.revoke(grant.id)])
    server.close()
  })
})

describe('redirects', () => {
  const to = (location) => (req, res) =>
    req.url.endsWith('/x') ? res.writeHead(307, { location }).end() : res.end(req.url)

  test('to another host: the credential does not follow', async () => {
    script = to(`${elsewhere.url}/landing?key=${encodeURIComponent(KEY)}`)
    await (await fetch(`${gateway.url}/api/shop/x`, { headers: { authorization: `Bearer ${token}` } })).text()
    const { location } = (await proxied(`${origin.url}/v1/x`, token)).headers
    expect((await proxied(location, token)).status).toBe(200)
    expect(elsewhere.requests).toHaveLength(2)
    expect(JSON.stringify(elsewhere.requests)).not.toMatch(/sk-live|mgt_/)
  })

  test.each([() => '/v1/moved?a=1', () => 'moved?a=1', () => `${origin.url}/v1/moved?a=1`])(
    'inside the API lead back through the gateway, as a new draw (%#)',
    async (location) => {
      const grant = await gateway.issue('job')
      script = to(location())
      const reply = await fetch(`${gateway.url}/api/shop/x`, { headers: { authorization: `Bearer ${grant.token}` } })
      expect(await reply.text()).toBe('/v1/moved?a=1')
      const draws = await gateway.ledger({ grant: grant.id, event: 'draw' })
      expect(draws.map(({ target }) => target)).toEqual(['shop/x', 'shop/moved?a=1'])
    },
  )

  test("outside the API do not lead to the gateway's own routes; links to further pages lead through it", async () => {
    expect((await call(to('/api/legacy/y'))).headers.location).toBe(`${origin.url}/api/legacy/y`)
    const link = `<${origin.url}/v1/x?page=2>; rel="next", <https://example.com>; rel="help"`
    const paged = (_req, res) => res.setHeader('link', link).end()
    expect((await call(paged)).headers.link).toBe(link.replace(`${origin.url}/v1`, `${gateway.url}/api/shop`))
    expect((await proxied(`${origin.url}/v1/x`, token)).headers.link).toBe(link)
  })
})

describe('through the proxy, at its own URL', () => {
  const echo = (req, res) => res.end(`auth: ${req.headers.authorization}`)

  test('an API gets its credential, and its reply is redacted', async () => {
    script = echo
    expect((await proxied(`${origin.url}/v1/x`, token, { authorization: 'Bearer dummy' })).text).toBe(
      `auth: Bearer ${MASKED}`,
    )
    expect(JSON.stringify(seen())).not.toContain(token)
  })

  test('urls: ["*"] never brings the credential, by any way in', async () => {
    script = echo
    const web = await gateway.issue('web')
    expect((await proxied(`${origin.url}/v1/x`, web.token)).text).toBe('auth: undefined')
    const fetched = await gateway.send('/v1/fetch', { token: web.token, json: { url: `${origin.url}/v1/y` } })
    expect(fetched.json.content).toBe('auth: undefined')
    expect((await call(echo, { token: web.token })).code).toBe('out_of_scope')
    expect((await proxied(`${origin.url}/v1/x`, (await gateway.issue('nothing')).token)).code).toBe('out_of_scope')
  })

  test.each(['/v1/../private', '/v1/%2e%2e/private', '/v1/..;/private', '/v1-private'])(
    '%s is outside the API',
    async (path) => {
      const before = origin.requests.length
      expect((await proxied(origin.url + path, token)).code).toBe('out_of_scope')
      expect((await call(ok, {}, `/api/shop${path.slice(3)}`)).status).toBeGreaterThan(400)
      expect(origin.requests).toHaveLength(before)
    },
  )
})
