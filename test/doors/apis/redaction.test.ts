import { once } from 'node:events'
import { afterEach, expect, onTestFinished, test, vi } from 'vitest'
import { WebSocket, WebSocketServer } from 'ws'
import { open, send, startOrigin } from '../../support/http.js'
import { STORES } from '../../support/stores.js'
import { listening, scratch, start } from '../mcp/gateway.ts'

/** Its base64 has `+` and `/` at every alignment. */
const KEY = 'sk-live-???>>>4f9a7c1e2b8d6035a1b2c3d4e5f60718293a4b5c6d7e8f90'
const allow = { look: { apis: ['*'] }, edit: { class: 'write', apis: ['*'] } }

afterEach(() => vi.unstubAllEnvs())

/** An origin that answers a GET with `said`, in a header too, and keeps the bodies and messages that arrive whole. */
async function startApi() {
  const api = { said: '', stored: [] }
  const origin = await startOrigin((req, res) => {
    if (req.method === 'GET') return res.setHeader('x-said', api.said.replace(/\s/g, '')).end(api.said)
    req.toArray().then(
      (chunks) => res.end(String(api.stored.push(chunks.join('')))),
      () => undefined,
    )
  })
  new WebSocketServer({ server: origin.server }).on('connection', (socket) => {
    socket.on('message', (message) => socket.send(String(api.stored.push(String(message)))))
    socket.send(api.said)
  })
  onTestFinished(origin.close)
  return Object.assign(api, origin)
}

async function setUp(store?) {
  const api = await startApi()
  const apis = {
    shop: { url: api.url, headers: { 'x-api-key': KEY } },
    model: { url: `http://localhost:${api.port}` },
  }
  const gateway = await start({ apis, allow }, store)
  const { token } = await gateway.issue()
  const call = (options?, path: Untyped = 'shop/x') => send(`${gateway.url}/api/${path}`, { token, ...options })
  const connect = () => new WebSocket(`${gateway.url}/api/shop/x`, { headers: { authorization: `Bearer ${token}` } })
  return { api, gateway, call, connect }
}

test('ordinary values of headers stay in replies, unless the config lists them', async () => {
  vi.stubEnv('ORG', 'acme-corp')
  const api = await startApi()
  api.said = 'acme-corp by Jane-Doe'
  const apis = { shop: { url: api.url, headers: { 'x-org': '${ORG}', 'x-author': 'Jane-Doe', 'x-api-key': KEY } } }
  const gateway = await start({ apis, allow })
  const { token } = await gateway.issue()
  const read = async () => (await send(`${gateway.url}/api/shop/x`, { token })).text
  expect(await read()).toBe('acme-corp by Jane-Doe')
  gateway.reload({ apis, allow, redact: ['${ORG}'] })
  expect(await read()).toBe('[rdct]*** by Jane-Doe')
})

test('a key in base64 or hex is redacted from bodies, headers and WebSocket messages, and the rest still decodes', async () => {
  const { api, call, connect } = await setUp()
  for (const encoding of ['base64', 'base64url', 'hex']) {
    for (const before of ['key', 'key=', 'key: ']) {
      const encoded = Buffer.from(`${before}${KEY}; end`).toString(encoding as BufferEncoding)
      api.said = encoding === 'hex' && before === 'key' ? encoded.toUpperCase() : encoded
      const { text, headers } = await call()
      const socket = connect()
      const [message] = await once(socket, 'message')
      socket.close()
      for (const shown of [text, headers['x-said'], String(message)]) {
        expect(Buffer.from(shown, encoding as BufferEncoding).toString()).toMatch(
          new RegExp(`^${before}.?\\[redacted\\]\\*+.; end$`),
        )
      }
    }
  }
})

test('a key in base64 is redacted inside JSON, with escaped slashes or broken into lines', async () => {
  const { api, call } = await setUp()
  const encoded = btoa(`The key is ${KEY}; end`)
  for (const said of [
    JSON.stringify(encoded).replaceAll('/', '\\/'),
    JSON.stringify(encoded.replace(/.{60}/g, '$&\n')),
  ]) {
    api.said = `{"content":${said}}`
    const decoded = Buffer.from(JSON.parse((await call()).text).content, 'base64').toString()
    expect(decoded).toMatch(/^The key is .\[redacted\]\*+.; end$/)
  }
})

test.each(STORES)('a write that would store the marker is refused once a secret was hidden, on %s', async (store) => {
  const { api, gateway, call, connect } = await setUp(store)
  expect((await call({ json: { note: 'The witness, [redacted], said so.' } })).status).toBe(200)
  api.said = `{"key":"${KEY}"}`
  const { text: body } = await call()
  const long = body + ' '.repeat(100_000)
  for (const [options, path] of [
    [{ json: JSON.parse(body) }],
    [{ method: 'PUT', body }],
    [{ method: 'PUT', body: long }],
    [{ method: 'PUT', json: { content: btoa(body) } }],
    [{ body: String(new URLSearchParams({ body })) }],
    [{ body: '', headers: { 'x-meta': body } }],
    [{ body: '' }, `shop/x?value=${encodeURIComponent(body)}`],
    [{ method: 'PUT', body }, 'model/x'],
  ]) {
    const { code, json } = await call(options, path)
    expect([code, json?.detail]).toEqual(['invalid_request', expect.stringContaining('in place of a secret')])
  }
  const socket = connect()
  await once(socket, 'message')
  socket.send('ordinary')
  await once(socket, 'message')
  socket.send(body.slice(0, 12), { fin: false })
  socket.send(body.slice(12))
  const [status, reason] = await once(socket, 'close')
  expect([status, String(reason)]).toEqual([1008, expect.stringContaining('in place of a secret')])
  expect(api.stored.slice(1)).toEqual(['ordinary'])

  // A conversation with a model quotes all that its agent has read.
  expect((await call({ json: { messages: [body] } }, 'model/x')).status).toBe(200)
  expect((await call({ method: 'PUT', body: long, token: (await gateway.issue()).token })).status).toBe(200)
})

test('a key that is too short for the whole marker cannot be overwritten either', async () => {
  const { api, gateway, call } = await setUp()
  gateway.reload({ apis: { shop: { url: api.url, headers: { 'x-api-key': 'a8Kd93jx' } } }, allow })
  for (const said of ['key=a8Kd93jx;', btoa('key=a8Kd93jx;')]) {
    api.said = said
    const { text: body } = await call()
    expect((await call({ method: 'PUT', body })).code).toBe('invalid_request')
  }
  expect(api.stored).toEqual([])
})

test('a key that a reload has replaced is still redacted', async () => {
  const { api, gateway, call } = await setUp()
  gateway.reload({ apis: { shop: { url: api.url, headers: { 'x-api-key': 'the-next-key' } } }, allow })
  api.said = `${KEY} the-next-key`
  expect((await call()).text).toMatch(/^\[redacted\]\*+ \[redacted\]\*+$/)
})

test.each(STORES)(
  'access tokens from before a reload or a restart, or of another node, are redacted on %s',
  async (store) => {
    const issued = []
    const tokenUrl = await listening((_req, res) => {
      issued.push(`access-token-${issued.length}`)
      res.end(JSON.stringify({ access_token: issued.at(-1) }))
    })
    let stream
    const url = await listening((req, res) => {
      if (req.url !== '/stream') return res.end(issued.join(' '))
      stream = res
      res.write('tokens: ')
    })
    const oauth = { token_url: tokenUrl, client_id: 'app', client_secret: 'client-secret' }
    const config = { apis: { crm: { url, oauth } }, allow }
    const settings = { ...config, state: scratch() }
    const first = await start(settings, store)
    const { token } = await first.issue()
    const call = async (node, options?) => (await send(`${node.url}/api/crm/x`, { token, ...options })).text
    const hidden = () => issued.map(() => '[redacted]****').join(' ')

    const streamed = await open(`${first.url}/api/crm/stream`, { token })
    first.reload(settings)
    expect(await call(first)).toBe(hidden())
    if (store === 'postgres') {
      expect(await call(await start(config, first))).toBe(hidden())
      expect(await call(first)).toBe(hidden())
    }
    stream.end(issued.join(' '))
    expect((await streamed.toArray()).join('')).toBe(`tokens: ${hidden()}`)

    await first.stop()
    const restarted = await start(settings, first)
    expect(await call(restarted, { json: { found: issued[0] } })).toBe(hidden())
    expect(issued).toHaveLength(store === 'postgres' ? 4 : 3)
    expect((await restarted.entry({ event: 'draw', class: 'write' })).args).toEqual({ found: '[redacted]' })
  },
)
