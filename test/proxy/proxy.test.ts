import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import http from 'node:http'
import net from 'node:net'
import tls from 'node:tls'
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest'
import { WebSocket, WebSocketServer } from 'ws'
import { CONTACT, nextRequest, startWeb } from '../doors/egress/web.js'
import { eventually, send, sendRaw } from '../support/http.js'
import { STORES } from '../support/stores.js'

describe.each(STORES)('the forward proxy on %s', (store) => {
  let web
  let sites
  let agent

  beforeAll(async () => {
    const hosts = {
      plain: { irreversible: ['GET /delete'] },
      secure: { tls: true, name: 'localhost' },
      pinned: { tls: true, tunnel: true },
      registry: { kind: 'api' },
      stranger: { unnamed: true },
      billing: { kind: 'api' },
    }
    const config = ({ pinned, plain, billing }) => {
      const write = (more?) => ({ class: 'write', urls: [`${pinned.url}/`], ...more })
      return {
        apis: { billing: { url: `${billing.url}/v1`, headers: { 'x-api-key': 'billing-secret-key' } } },
        profiles: {
          guide: { allow: { read: { urls: [`${plain.url}/guide/`] } } },
          clerk: { allow: { read: { apis: ['billing'] } } },
          reads: { allow: { read: { urls: ['*'] } } },
          whole: { allow: { all: write({ bytes: '50KB' }) } },
          path: { allow: { all: write({ urls: [`${pinned.url}/upload/`] }) } },
          except: { allow: { all: write({ except: ['/admin'] }) } },
          methods: { allow: { all: write({ methods: ['POST'] }) } },
          rule: { allow: { all: write({ when: "path == '/'" }) } },
          strictFirst: { allow: { one: write({ urls: [`${pinned.url}/pay`], calls: 1 }), all: write() } },
        },
      }
    }
    // Every port of this address is named, so that only the rule about our own ports stands in the way.
    web = await startWeb(hosts, {
      store,
      config,
      egress: { hosts: { '0.0.0.0': { private: true }, localhost: { private: true } } },
    })
    sites = web.sites
    agent = await web.agent()
  })
  afterAll(() => web.close())

  async function connect(authority, token = agent.token) {
    const headers = token ? { 'proxy-authorization': `Basic ${btoa(`any:${token}`)}` } : {}
    const request = http.request(web.gateway.url, { method: 'CONNECT', path: authority, headers, agent: false })
    const [response, socket] = await once(request.end(), 'connect')
    onTestFinished(() => void socket.destroy())
    return { status: response.statusCode, headers: response.headers, socket: socket.on('error', () => {}) }
  }

  async function secure(socket, { ca = web.ca, ...names }) {
    const secured = tls.connect({ socket, ca: readFileSync(ca), ...names })
    await once(secured, 'secureConnect')
    return secured.on('error', () => {})
  }

  const over = (socket, host, path) =>
    send(`http://${host}${path}`, { agent: undefined, createConnection: () => socket })

  test('a request reaches the origin as sent, under our name, and is drawn once', async () => {
    const caller = await web.agent()
    const disguise = { 'user-agent': 'Mozilla/5.0 Chrome/140', 'sec-ch-ua': '"Chrome"', 'x-forwarded-for': '8.8.8.8' }
    const reply = await caller.get(`${sites.plain.url}/a%2Fb?x='1'`, { headers: { ...disguise, 'x-mine': 'kept' } })
    expect(reply).toMatchObject({ status: 200, text: "ok /a%2Fb?x='1'" })
    expect(reply.headers['cache-status']).toBe('metegate; fwd=uri-miss; detail=no-lifetime')
    const { 'user-agent': name, connection: _, ...others } = sites.plain.pages.at(-1).headers
    expect(name).toMatch(/^Metegate\/[\d.]+ /)
    expect(name).toContain(`(web; +${CONTACT})`)
    expect(others).toEqual({ host: sites.plain.host, 'x-mine': 'kept' })
    const settled = await eventually(async () => (await web.gateway.ledger({ grant: caller.id, event: 'settle' }))[0])
    expect(settled).toMatchObject({ door: 'egress', host: sites.plain.host, status: 200, cache: 'miss', outcome: 'ok' })
    expect(settled.dedupe_key).toMatch(/^\w+$/)
    expect(await web.gateway.ledger({ grant: caller.id, event: 'draw' })).toHaveLength(1)
  })

  test("an API host keeps the client's name before ours, and is not asked for robots.txt", async () => {
    await agent.get(`${sites.registry.url}/tiny`, { headers: { 'user-agent': 'npm/10' } })
    expect(sites.registry.requests.map(({ headers }) => headers['user-agent'])).toEqual([
      expect.stringMatching(/^npm\/10 Metegate\//),
    ])
  })

  test('without a token the proxy answers 407', async () => {
    const expected = {
      status: 407,
      headers: { 'proxy-authenticate': 'Basic realm="metegate"', 'metegate-refusal': 'no_grant' },
    }
    expect(await send(web.gateway.url, { path: `${sites.plain.url}/` })).toMatchObject(expected)
    expect(await connect(sites.secure.host, null)).toMatchObject(expected)
    expect(await connect(sites.secure.host, 'wrong')).toMatchObject(expected)
  })

  test('a URL outside the grant is refused before its address is looked at', async () => {
    const narrow = await web.agent('guide')
    expect((await narrow.get(`${sites.stranger.url}/guide/`)).code).toBe('out_of_scope')
    expect((await narrow.get(`${sites.plain.url}/guide/../secret`)).code).toBe('out_of_scope')
    expect((await narrow.get(`${sites.plain.url}/guide/a`)).status).toBe(200)
  })

  test("the operator's class rules hold for a host", async () => {
    expect((await agent.get(`${sites.plain.url}/delete?id=1`)).code).toBe('out_of_scope')
  })

  test('a private address that the config does not name is forbidden, however it is spelt', async () => {
    const caller = await web.agent()
    for (const host of ['127.0.0.1', '2130706433', '0x7f.1', '[::ffff:127.0.0.1]']) {
      expect((await caller.get(`http://${host}:${sites.stranger.port}/`)).code).toBe('address_forbidden')
    }
    expect(sites.stranger.requests).toEqual([])
    expect(await web.gateway.ledger({ grant: caller.id, event: 'draw' })).toEqual([])
  })

  test('our own ports are forbidden even when their host is named', async () => {
    for (const own of [web.gateway.url, web.gateway.adminUrl]) {
      for (const host of ['localhost', '0.0.0.0']) {
        const reply = await agent.get(`http://${host}:${new URL(own).port}/readyz`)
        expect(reply.json).toMatchObject({ code: 'address_forbidden', detail: expect.stringContaining('own ports') })
      }
    }
  })

  test("an API's URL goes to the APIs door, and the public web never brings its credentials", async () => {
    const url = `${sites.billing.url}/v1/invoices`
    expect((await agent.get(url)).status).toBe(200)
    expect((await (await web.agent('clerk')).get(url)).status).toBe(200)
    expect(sites.billing.requests.map(({ headers }) => headers['x-api-key'])).toEqual([undefined, 'billing-secret-key'])
  })

  test.each([
    'http://user:pw@HOST/',
    'http://HOST\\@example.com/',
    'ftp://HOST/',
    'http://HOST/#part',
    'http://127.0.0.1:99999/',
  ])('the target %s is refused', async (target) => {
    expect((await agent.get(target.replace('HOST', sites.plain.host))).status).toBe(400)
  })

  test('plain HTTP inside CONNECT works, and cannot reach the routes of the gateway', async () => {
    const { socket } = await connect(sites.plain.host)
    expect((await over(socket, sites.plain.host, '/v1/grant')).text).toBe('ok /v1/grant')
  })

  test('a request sent together with its CONNECT is not lost', async () => {
    const { host } = sites.plain
    const socket = net.connect(Number(new URL(web.gateway.url).port), '127.0.0.1')
    const opening = `CONNECT ${host} HTTP/1.1\r\nHost: ${host}\r\nProxy-Authorization: Bearer ${agent.token}\r\n\r\n`
    socket.write(`${opening}GET /eager HTTP/1.1\r\nHost: ${host}\r\nConnection: close\r\n\r\n`)
    expect(Buffer.concat(await socket.toArray()).toString()).toMatch(/^HTTP\/1.1 200 Conn.*ok \/eager$/s)
  })

  test('CONNECT to an address is judged by the name inside, which we resolve ourselves', async () => {
    const { socket } = await connect(`127.0.0.9:${sites.secure.port}`)
    const reply = await over(await secure(socket, { servername: 'localhost' }), sites.secure.host, '/named')
    expect(reply.text).toBe('ok /named')
  })

  test.each([
    ['127.0.0.1', 'other.localhost', 'localhost:PORT'],
    ['localhost', 'localhost', '127.0.0.1:PORT'],
    ['other.localhost', 'localhost', 'localhost:PORT'],
    ['localhost', 'localhost', 'localhost:1'],
  ])('CONNECT %s, server name %s and Host %s disagree, and are refused', async (to, servername, host) => {
    const { socket } = await connect(`${to}:${sites.secure.port}`)
    const reply = await over(await secure(socket, { servername }), host.replace('PORT', sites.secure.port), '/split')
    expect(reply.code).toBe('ambiguous_request')
  })

  test('each request on a connection is judged by its own host', async () => {
    const { plain, registry, stranger } = sites
    const token = `Proxy-Authorization: Bearer ${agent.token}\r\n`
    const get = (target, host, more) => `GET ${target} HTTP/1.1\r\nHost: ${host}\r\n${more}\r\n`
    const statuses = async (...requests) => {
      const replies = await sendRaw(web.gateway.url, requests.join('') + get('/', 'a b', 'Connection: close\r\n'))
      return replies.match(/(?<=HTTP\/1.1 )\d+/g).slice(0, -1)
    }
    const direct = [plain, registry, stranger, plain].map(({ url, host }) => get(`${url}/each`, host, token))
    expect(await statuses(...direct)).toEqual(['200', '200', '403', '200'])
    expect([plain, registry].map(({ pages }) => pages.filter(({ url }) => url === '/each').length)).toEqual([2, 1])

    const opening = `CONNECT ${plain.host} HTTP/1.1\r\nHost: ${plain.host}\r\n${token}\r\n`
    const inside = [plain, registry, plain].map(({ host }) => get('/inside', host, ''))
    expect(await statuses(opening, ...inside)).toEqual(['200', '200', '400', '200'])
  })

  test('a client that sends no TLS after all, or does not trust us, is dropped and harms nothing', async () => {
    const garbled = await connect(sites.secure.host)
    garbled.socket.resume().write(Buffer.from([0x16, 3, 1, 0, 4, 9, 9, 0, 0]))
    await once(garbled.socket, 'close')
    const wary = await connect(sites.secure.host)
    await expect(secure(wary.socket, { servername: 'localhost', ca: web.originCa })).rejects.toThrow(/certificate/)
    expect((await agent.get(`${sites.secure.url}/after`)).text).toBe('ok /after')
  })

  test('revocation breaks a stream, closes an idle tunnel, and is explained inside a new one', async () => {
    const caller = await web.agent()
    const { socket } = await connect(sites.secure.host, caller.token)
    const idle = (await secure(socket, { servername: 'localhost' })).resume()
    const idleClosed = once(idle, 'close')
    nextRequest(sites.plain).then((res) => res.write('first'))
    const stream = await caller.open(`${sites.plain.url}/stream`)
    const broken = expect(stream.toArray()).rejects.toThrow()
    await web.gateway.revoke(caller.id)
    await Promise.all([broken, idleClosed])
    const later = await connect(sites.secure.host, caller.token)
    expect((await over(await secure(later.socket, { servername: 'localhost' }), sites.secure.host, '/')).code).toBe(
      'revoked',
    )
  })

  test('a WebSocket passes, as a write', async () => {
    const server = new WebSocketServer({ server: sites.secure.server })
    server.on('connection', (peer) => peer.on('message', (message) => peer.send(`echo ${message}`)))
    const dial = async ({ token }) => {
      const socket = await secure((await connect(sites.secure.host, token)).socket, { servername: 'localhost' })
      return new WebSocket(`wss://${sites.secure.host}/live`, { createConnection: () => socket })
    }
    const client = await dial(agent)
    client.on('open', () => client.send('hello'))
    expect(String((await once(client, 'message'))[0])).toBe('echo hello')
    client.close()
    await expect(once(await dial(await web.agent('reads')), 'open')).rejects.toThrow(/403/)
  })

  describe('a host with `tunnel: true`', () => {
    const pin = (socket) => secure(socket, { host: '127.0.0.1', ca: web.originCa })

    test("shows the client the origin's own certificate, and is one write", async () => {
      const caller = await web.agent('whole')
      const { socket } = await connect(sites.pinned.host, caller.token)
      expect((await over(await pin(socket), sites.pinned.host, '/inside')).text).toBe('ok /inside')
      const settled = await eventually(async () => (await web.gateway.ledger({ grant: caller.id, event: 'settle' }))[0])
      expect(settled).toMatchObject({ class: 'write', operation: 'CONNECT', target: sites.pinned.host, outcome: 'ok' })
      expect(settled.bytes).toBeGreaterThan(500)
    })

    test.each(['reads', 'path', 'except', 'methods', 'rule', 'strictFirst'])(
      'is out of the scope of %s',
      async (profile) => {
        const reply = await connect(sites.pinned.host, (await web.agent(profile)).token)
        expect(reply).toMatchObject({ status: 403, headers: { 'metegate-refusal': 'out_of_scope' } })
      },
    )

    test('is cut when its bytes run out', async () => {
      nextRequest(sites.pinned).then((res) => res.end(Buffer.alloc(500_000)))
      const { socket } = await connect(sites.pinned.host, (await web.agent('whole')).token)
      await expect(over(await pin(socket), sites.pinned.host, '/large')).rejects.toThrow()
    })

    test('is cut by revocation', async () => {
      const caller = await web.agent('whole')
      const inside = (await pin((await connect(sites.pinned.host, caller.token)).socket)).resume()
      await Promise.all([new Promise((closed) => inside.on('close', closed)), web.gateway.revoke(caller.id)])
      const settled = await eventually(async () => (await web.gateway.ledger({ grant: caller.id, event: 'settle' }))[0])
      expect(settled).toMatchObject({ outcome: 'cut', code: 'revoked' })
    })
  })
})
