// A client's close reaches the gateway behind all that it sent, so the gateway must read in order to see it.
import { createHash, randomBytes } from 'node:crypto'
import { once } from 'node:events'
import net from 'node:net'
import { setTimeout } from 'node:timers/promises'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { startGateway } from '../support/gateway.js'
import { eventually, send, startOrigin } from '../support/http.js'
import { STORES } from '../support/stores.js'
import { closed } from './setup.js'

const MIB = 2 ** 20
/** One that the kernel's buffers hold, and one far beyond them. */
const SIZES = [70_000, 20_000_000]
const BODY = Buffer.alloc(80 * MIB, randomBytes(65_537))
const digest = (bytes) => createHash('sha256').update(bytes).digest('hex')

describe.each(STORES)('a client that disconnects, on %s', (store) => {
  /** The origins' side of the requests to `/stall`, which nobody reads until a test does. */
  const stalled = []
  const origins: Untyped = {}
  let gateway

  function answer(req, res) {
    req.on('error', () => undefined)
    if (req.url.endsWith('/stall')) stalled.push({ req, res })
    else if (req.url.endsWith('/hold')) res.writeHead(429, { 'retry-after': '5' }).end()
    else req.resume().on('end', () => res.end())
  }

  beforeAll(async () => {
    for (const name of ['api', 'open', 'held', 'paced', 'tunnelled']) origins[name] = await startOrigin(answer)
    const { api, open, held, paced, tunnelled } = origins
    const scope = { apis: ['*'], urls: [open.url, held.url, paced.url, tunnelled.url] }
    const allow = { read: scope, write: { class: 'write', ...scope } }
    const host = (more?) => ({ private: true, interval: '0s', ...more })
    const config = {
      approval_wait: '20s',
      apis: {
        open: { url: `${api.url}/open` },
        held: { url: `${api.url}/held` },
        paced: { url: `${api.url}/paced`, interval: '25s' },
        narrow: { url: `${api.url}/narrow`, concurrency: 1 },
      },
      egress: {
        contact: 'https://example.com/bot',
        hosts: {
          [open.host]: host(),
          [held.host]: host(),
          [paced.host]: host({ concurrency: 1 }),
          [tunnelled.host]: host({ tunnel: true, interval: '25s' }),
        },
      },
      sites: { shop: { listen: '127.0.0.1:0', origin: api.url, anonymous: [{ profile: 'visitor' }] } },
      profiles: {
        any: { allow },
        single: { limits: { in_flight: 1 }, allow },
        watched: { allow: { write: { ...allow.write, approve: { quorum: 1 } } } },
        visitor: { allow: { write: { class: 'write', paths: ['/'] } } },
      },
    }
    gateway = await startGateway(config, { store })
  })

  afterAll(async () => {
    for (const origin of Object.values<Untyped>(origins)) origin.close()
    expect(await gateway.verify()).toMatchObject({ ok: true })
    expect(gateway.log).not.toMatch(/Warning|"level":50/)
    await gateway.close()
  })

  /** Opens a connection and writes the head of a request to an API's path, a proxied URL or a site. */
  function begin({ token }, method, target, lines = [], url = gateway.url) {
    const { host, port } = new URL(url)
    const socket = net.connect(Number(port), '127.0.0.1').on('error', () => undefined)
    const isProxied = !target.startsWith('/')
    const login = token === undefined ? [] : [`${isProxied ? 'Proxy-' : ''}Authorization: Bearer ${token}`]
    const authority = target.startsWith('http') ? new URL(target).host : host
    socket.write([`${method} ${target} HTTP/1.1`, `Host: ${authority}`, ...login, ...lines, '', ''].join('\r\n'))
    return socket.resume()
  }

  const post = (grant, target, length, url?) => begin(grant, 'POST', target, [`Content-Length: ${length}`], url)
  const proxied = ({ token }, path) =>
    send(gateway.url, { path, headers: { 'proxy-authorization': `Bearer ${token}` } })
  const entries = ({ id }, event) => gateway.ledger({ grant: id, event })
  const nextStalled = () => eventually(() => stalled.shift())

  /** The client only stops sending, which looks the same to the gateway, so that it can see the gateway close too. */
  async function expectDropped(grant, socket, bytes) {
    await closed(socket.end(bytes))
    expect(await entries(grant, 'draw')).toEqual([])
    await expectNoRefusal(grant)
  }

  /** A client that left while it was queued is recorded. One that left even sooner has no entry. */
  async function expectNoRefusal(grant) {
    expect((await entries(grant, 'refuse')).filter(({ code }) => code !== 'gave_up')).toEqual([])
  }

  async function expectPostDropped(target, size) {
    const grant = await gateway.issue('any')
    await expectDropped(grant, post(grant, `${target}/abandoned`, size), BODY.subarray(0, size))
    const received = Object.values<Untyped>(origins).flatMap(({ requests }) => requests.splice(0))
    expect(received.filter(({ url }) => url.endsWith('/abandoned'))).toEqual([])
  }

  /** Writes until the gateway takes no more. Gives how much was written. */
  async function fill(socket) {
    for (let size = MIB; size < BODY.length; size += MIB) {
      if (socket.write(BODY.subarray(size - MIB, size))) continue
      const drained = await Promise.race([once(socket, 'drain'), setTimeout(500)])
      if (!drained) return size
    }
    throw new Error('the gateway read without a bound')
  }

  test("is neither sent nor charged after an API's hold", async () => {
    await gateway.send('/api/held/hold', await gateway.issue('any').then(({ token }) => ({ token })))
    await expectPostDropped('/api/held', 70_000)
  })

  test("is neither sent nor charged after a host's hold", async () => {
    await proxied(await gateway.issue('any'), `${origins.held.url}/hold`)
    await expectPostDropped(origins.held.url, 70_000)
  })

  test("is neither sent nor charged after an API's pace, whatever the size of its body", async () => {
    await gateway.send('/api/paced/first', { token: (await gateway.issue('any')).token })
    for (const size of SIZES) await expectPostDropped('/api/paced', size)
  })

  test('is neither sent nor charged after its turn at a host, whatever the size of its body', async () => {
    const first = proxied(await gateway.issue('any'), `${origins.paced.url}/stall`)
    const { res } = await nextStalled()
    for (const size of SIZES) await expectPostDropped(origins.paced.url, size)
    res.end()
    await first
  })

  test('stops waiting for an approval', async () => {
    const grant = await gateway.issue('watched')
    const socket = post(grant, '/api/open/abandoned', 70_000)
    socket.write(BODY.subarray(0, 70_000))
    const [{ approval }] = await eventually(() => entries(grant, 'ask').then((asks) => asks.length > 0 && asks))
    await closed(socket.end())
    expect((await gateway.succeed(`/v1/approvals/${approval}/approve`, { json: {} })).status).toBe('approved')
    expect(await entries(grant, 'draw')).toEqual([])
  })

  test('stops waiting for a slot', async () => {
    const grant = await gateway.issue('single')
    const first = proxied(grant, `${origins.open.url}/stall`)
    const { res } = await nextStalled()
    await closed(post(grant, `${origins.open.url}/abandoned`, 70_000).end(BODY.subarray(0, 70_000)))
    res.end()
    await first
    expect(await entries(grant, 'draw')).toHaveLength(1)
    await expectNoRefusal(grant)
  })

  test('gets no tunnel, though it sent bytes ahead of the answer', async () => {
    const first = begin(await gateway.issue('any'), 'CONNECT', origins.tunnelled.host)
    await once(first, 'data')
    first.destroy()
    const grant = await gateway.issue('any')
    await expectDropped(grant, begin(grant, 'CONNECT', origins.tunnelled.host), 'early')
  })

  test('gets no WebSocket, though it sent bytes ahead of the answer', async () => {
    const first = gateway.send('/api/narrow/stall', { token: (await gateway.issue('any')).token })
    const { res } = await nextStalled()
    const grant = await gateway.issue('any')
    const socket = begin(grant, 'GET', '/api/narrow/socket', ['Connection: upgrade', 'Upgrade: websocket'])
    await expectDropped(grant, socket, 'early')
    res.end()
    await first
  })

  test('frees its slot in the middle of an upload that the origin has stopped reading, at every door', async () => {
    const grant = await gateway.issue('any')
    const uploads = [
      post(grant, '/api/open/stall', 30_000_000),
      post(grant, '/api/open/stall', 20_000_000),
      post(grant, `${origins.open.url}/stall`, 30_000_000),
      post({}, '/stall', 30_000_000, gateway.sites.shop),
    ]
    for (const socket of uploads) socket.write('x')
    await eventually(() => stalled.length === uploads.length)
    stalled.length = 0
    for (const socket of uploads) socket.write(BODY.subarray(1, 20_000_000), () => socket.destroy())
    await eventually(async () => (await entries(grant, 'settle')).length === 3)
    await eventually(async () => (await gateway.ledger({ door: 'site', event: 'settle' })).length === 1)
  })

  test('frees its slot by a reset, even behind more than the gateway reads ahead', async () => {
    const grant = await gateway.issue('any')
    const socket = post(grant, '/api/open/stall', BODY.length)
    await fill(socket)
    await nextStalled()
    socket.resetAndDestroy()
    await eventually(async () => (await entries(grant, 'settle')).length === 1)
  })

  test('is seen behind more than the gateway reads ahead once the origin reads, which never has it whole', async () => {
    const grant = await gateway.issue('any')
    const socket = post(grant, '/api/open/stall', BODY.length)
    await fill(socket)
    const { req } = await nextStalled()
    socket.destroy()
    await closed(req.resume())
    expect(req.complete).toBe(false)
    await eventually(async () => (await entries(grant, 'settle')).length === 1)
  })

  test('is still seen while large uploads have taken all the room that they may', async () => {
    const grant = await gateway.issue('any')
    const first = gateway.send('/api/narrow/stall', { token: grant.token })
    const { res } = await nextStalled()
    const crowd = Array.from({ length: 8 }, () => post(grant, '/api/narrow/crowd', BODY.length))
    const written = await Promise.all(crowd.map(fill))
    // Each would have 32 MiB if they did not share their room. The kernel's buffers come on top of it.
    expect(written.reduce((sum, size) => sum + size)).toBeLessThan(crowd.length * 32 * MIB)
    await expectPostDropped('/api/narrow', 1_000_000)
    for (const socket of crowd) socket.resetAndDestroy()
    res.end()
    await first
  })

  test('one that stays is read ahead within a bound, and has all of its body sent in order after the wait', async () => {
    const grant = await gateway.issue('any')
    const first = gateway.send('/api/narrow/stall', { token: grant.token })
    const ahead = await nextStalled()
    const socket = post(grant, '/api/narrow/stall', BODY.length)
    const written = await fill(socket)
    expect(written).toBeLessThan(64 * MIB)
    socket.write(BODY.subarray(written))
    ahead.res.end()
    await first
    const { req, res } = await nextStalled()
    expect(digest(Buffer.concat(await req.toArray()))).toBe(digest(BODY))
    res.end()
    expect(String(await once(socket, 'data'))).toMatch(/^HTTP\/1.1 200/)
    socket.destroy()
  })
})
