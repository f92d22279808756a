import { createHash, randomBytes } from 'node:crypto'
import { once } from 'node:events'
import http from 'node:http'
import { setTimeout } from 'node:timers/promises'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { Dialer } from '#metegate/http/client/dialer'
import { eventually, sendRaw } from '../support/http.js'
import { closed, rawHead, startRig, textOf } from './setup.js'

const MIB = 2 ** 20
const digest = (bytes) => createHash('sha256').update(bytes).digest('hex')

let rig
let grant

beforeAll(async () => {
  rig = await startRig()
  grant = await rig.gateway.issue('any')
})

afterAll(async () => {
  expect(await rig.gateway.verify()).toMatchObject({ ok: true })
  expect(rig.gateway.log).not.toMatch(/Warning|"level":50/)
  await rig.close()
})

/** Writes until the stream has taken nothing for a while, or `most` MiB are out. Gives how many went. */
async function fill(stream, most) {
  for (let written = 1; written <= most; written++) {
    if (stream.write(Buffer.alloc(MIB))) continue
    if (!(await Promise.race([once(stream, 'drain'), setTimeout(400)]))) return written
  }
  return most
}

describe('backpressure', () => {
  test('a client that does not read holds the origin back, and then gets every byte', async () => {
    const { path, called } = rig.expectCall()
    const opening = rig.open(grant, path)
    const { res } = await called
    const written = await fill(res, 128)
    expect(written).toBeLessThan(64)
    res.end()
    expect(Buffer.concat(await (await opening).toArray())).toHaveLength(written * MIB)
  })

  test('an origin that does not read holds the upload back, and then gets every byte', async () => {
    const { path, called } = rig.expectCall()
    const { request, response } = rig.upload(grant, path)
    const written = await fill(request, 128)
    expect(written).toBeLessThan(64)
    request.end()
    const { req, res } = await called
    expect(Buffer.concat(await req.toArray())).toHaveLength(written * MIB)
    res.end('done')
    expect(await textOf(await response)).toBe('done')
  })

  test.each(['length', 'chunks', 'close'])('a slow client gets all of a body delimited by %s', async (framing) => {
    const body = randomBytes(12 * MIB)
    const path = rig.serve((req, res) => {
      if (framing === 'close') req.socket.end(Buffer.concat([Buffer.from('HTTP/1.0 200 OK\r\n\r\n'), body]))
      else
        res
          .writeHead(200, { connection: 'close', ...(framing === 'length' && { 'content-length': body.length }) })
          .end(body)
    })
    const reply = await rig.open(grant, path)
    await setTimeout(100)
    expect(digest(Buffer.concat(await reply.toArray()))).toBe(digest(body))
  })
})

describe('streaming', () => {
  test.each([
    ['chunks', { 'content-type': 'application/json' }],
    ['a form', { 'content-type': 'application/x-www-form-urlencoded' }],
    ['a long body', { 'content-type': 'application/json', 'content-length': 100_005 }],
  ])('the origin gets the start of %s before the client has sent the rest', async (_, headers) => {
    const { path, called } = rig.expectCall()
    const { request, response } = rig.upload(grant, path, headers)
    request.write('start')
    const { req, res } = await called
    expect(String((await once(req, 'data'))[0])).toBe('start')
    request.end('x'.repeat(100_000))
    req.on('end', () => res.end('done'))
    expect(await textOf(await response)).toBe('done')
  })

  test("a stream's head arrives before any of its body, and each event before the next is written", async () => {
    const { path, called } = rig.expectCall()
    const opening = rig.open(grant, path)
    const { res } = await called
    res.writeHead(200, { 'content-type': 'text/event-stream' }).flushHeaders()
    const stream = await opening
    for (const event of ['data: 1\n\n', 'data: 2\n\n']) {
      res.write(event)
      expect(String((await once(stream, 'data'))[0])).toBe(event)
    }
    res.end()
    await once(stream, 'end')
  })

  test('an origin that answers before the upload is over is heard', async () => {
    const path = rig.serve((_req, res) => res.writeHead(413).end('too much'))
    const headers = { connection: 'keep-alive' }
    expect(await rig.send(grant, path, { body: Buffer.alloc(8 * MIB), headers })).toMatchObject({
      status: 413,
      text: 'too much',
    })
  })

  test('replies without a body, and interim ones, leave the connection usable', async () => {
    const agent = new http.Agent({ keepAlive: true, maxSockets: 1 })
    const path = rig.serve((req, res) => {
      res.writeEarlyHints({ link: '</a.css>; rel=preload' })
      res.writeHead(Number(req.headers['x-status']), { 'content-length': 5 }).end('hello')
    })
    const ask = (method, status) => rig.send(grant, path, { agent, method, headers: { 'x-status': status } })
    expect(await ask('HEAD', 200)).toMatchObject({ status: 200, text: '', headers: { 'content-length': '5' } })
    expect(await ask('GET', 304)).toMatchObject({ status: 304, text: '' })
    expect(await ask('GET', 200)).toMatchObject({ status: 200, text: 'hello' })
    agent.destroy()
  })
})

describe('headers', () => {
  test('hop-by-hop headers stop at the gateway in both directions, and the rest pass as they are', async () => {
    const path = rig.serve((_req, res) => {
      res.setHeader('set-cookie', ['a=1', 'b=2'])
      const ours = { 'metegate-refusal': 'revoked', 'proxy-authenticate': 'Basic' }
      res.writeHead(200, { connection: 'x-secret', 'x-secret': '1', 'x-name': 'caf\xe9', ...ours }).end()
    })
    const hops = {
      connection: 'close, X-Hop',
      'x-hop': '1',
      te: 'trailers',
      'keep-alive': 'timeout=1',
      'proxy-connection': 'x',
    }
    const reply = await rig.send(grant, `${path}?q=%2f|{a}`, { headers: { ...hops, 'x-kept': 'caf\xe9' } })
    const { url, headers } = rig.origin.requests.at(-1)
    expect(url).toBe(`${path}?q=%2f|{a}`)
    expect(headers).toEqual({ host: rig.origin.host, connection: 'keep-alive', 'x-kept': 'caf\xe9' })
    expect(reply.headers).toMatchObject({ 'set-cookie': ['a=1', 'b=2'], 'x-name': 'caf\xe9' })
    for (const name of ['x-secret', 'metegate-refusal', 'proxy-authenticate'])
      expect(reply.headers).not.toHaveProperty(name)
  })

  test('a file name in UTF-8 arrives byte for byte', async () => {
    const disposition = Buffer.from('attachment; filename="résumé 履歴.pdf"').toString('latin1')
    const head = `HTTP/1.1 200 OK\r\nContent-Length: 2\r\nContent-Disposition: ${disposition}\r\n\r\n`
    const reply = await rig.send(
      grant,
      rig.serve((req) => req.socket.end(`${head}ok`, 'latin1')),
    )
    expect(reply.headers['content-disposition']).toBe(disposition)
  })

  test('Connection cannot strip the headers that a body was judged by', async () => {
    await rig.send(grant, '/typed', { json: {}, headers: { connection: 'content-type, content-length' } })
    expect(rig.origin.requests.at(-1).headers).toMatchObject({
      'content-type': 'application/json',
      'content-length': '2',
    })
  })

  test.each([
    ['two Authorization headers', ['Authorization: Bearer other'], 400],
    ['two Host headers', ['Host: other'], 400],
    ['a length beside chunks', ['Content-Length: 5', 'Transfer-Encoding: chunked'], 400],
    ['a transfer coding besides chunked', ['Transfer-Encoding: gzip, chunked'], 400],
    ['over 1,000 headers', Array.from({ length: 999 }, (_, index) => `x-${index}: 1`), 431],
    ['over 64 KiB of headers', [`x-long: ${'x'.repeat(66_000)}`], 431],
  ])('%s: refused', async (_, lines, status) => {
    expect(await sendRaw(rig.gateway.url, rawHead(grant, '/flawed', lines))).toMatch(`HTTP/1.1 ${status} `)
    expect(rig.origin.requests.filter(({ url }) => url === '/flawed')).toEqual([])
  })
})

describe('Expect: 100-continue', () => {
  const lines = ['Expect: 100-continue', 'Content-Type: application/json', 'Content-Length: 12']

  test.each(['any', 'ruled'])('a request that will be refused is, before its body is sent (%s)', async (profile) => {
    const revoked = await rig.gateway.issue(profile)
    await rig.gateway.revoke(revoked.id)
    expect(await sendRaw(rig.gateway.url, rawHead(revoked, '/x', lines, 'POST'))).toMatch(/^HTTP\/1.1 403 /)
  })

  test.each(['any', 'ruled'])('one that may pass is invited to send it (%s)', async (profile) => {
    const path = rig.serve(async (req, res) => res.end(await textOf(req)))
    const socket = await rig.connect()
    socket.write(rawHead(await rig.gateway.issue(profile), path, [...lines, 'Connection: close'], 'POST'))
    expect(String((await once(socket, 'data'))[0])).toBe('HTTP/1.1 100 Continue\r\n\r\n')
    socket.write('{"amount":1}')
    expect(await textOf(socket)).toMatch(/^HTTP\/1.1 200 .*\{"amount":1\}$/s)
  })
})

describe('aborts', () => {
  test.each([
    ['a length', 'HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nhalf'],
    ['a length and Connection: close', 'HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 100\r\n\r\nhalf'],
    ['chunks', 'HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n'],
    [
      'chunks and Connection: close',
      'HTTP/1.1 200 OK\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n',
    ],
  ])('an origin that drops a body with %s gives a broken reply', async (_, start) => {
    for (const drop of ['end', 'resetAndDestroy']) {
      const own = await rig.gateway.issue('any')
      const { path, called } = rig.expectCall()
      const opening = rig.open(own, path)
      const { socket } = (await called).req
      socket.write(start)
      const reply = await opening
      socket[drop]()
      await expect(reply.toArray()).rejects.toThrow('aborted')
      expect(await rig.settles(own)).toMatchObject([{ outcome: 'broken', code: 'upstream_failed' }])
    }
  })

  test('a body that a close would end is broken by a reset', async () => {
    const { path, called } = rig.expectCall()
    const opening = rig.open(grant, path)
    const { socket } = (await called).req
    socket.write('HTTP/1.0 200 OK\r\n\r\nhalf')
    const reply = await opening
    await once(reply, 'readable')
    socket.resetAndDestroy()
    await expect(reply.toArray()).rejects.toThrow('aborted')
  })

  test('an HTTP/1.0 client, for which a close ends the body, is reset instead', async () => {
    const { path, called } = rig.expectCall()
    const socket = await rig.connect()
    socket.write(rawHead(grant, path).replace('HTTP/1.1', 'HTTP/1.0'))
    const { res } = await called
    res.write('half')
    await once(socket, 'data')
    res.destroy()
    await expect(socket.toArray()).rejects.toThrow('ECONNRESET')
  })

  test('a write whose origin hangs up unanswered is sent once, stays spent and is of unknown outcome', async () => {
    const own = await rig.gateway.issue('any')
    const path = rig.serve((req) => req.socket.destroy())
    expect(await rig.send(own, path, { json: {} })).toMatchObject({ status: 502, code: 'upstream_failed' })
    expect(await rig.settles(own)).toMatchObject([{ outcome: 'unknown' }])
    expect(rig.origin.requests.filter(({ url }) => url === path)).toHaveLength(1)
    expect((await rig.gateway.budget(own.id)).limits.used).toMatchObject({ writes: 1 })
  })

  test.each(['before the head', 'in the body'])(
    'a client that hangs up %s ends the call and frees its slot',
    async (when) => {
      const own = await rig.gateway.issue('single')
      const { path, called } = rig.expectCall()
      const socket = await rig.connect()
      socket.write(rawHead(own, path))
      const { res } = await called
      if (when === 'in the body') await Promise.all([once(socket, 'data'), res.write('x')])
      socket.destroy()
      await closed(res)
      await rig.settles(own)
      expect((await rig.send(own, '/next')).status).toBe(200)
    },
  )

  test.each(['hangs up', 'is revoked'])('an upload whose client %s never looks complete', async (how) => {
    const own = await rig.gateway.issue('any')
    const { path, called } = rig.expectCall()
    const { request, response } = rig.upload(own, path)
    request.write('half')
    const { req } = await called
    if (how === 'hangs up') request.destroy()
    else await rig.gateway.revoke(own.id)
    await closed(req.resume())
    expect(req.complete).toBe(false)
    if (how === 'is revoked') expect((await response).headers['metegate-refusal']).toBe('revoked')
  })

  test('an upload in chunks is cut at the quota of bytes', async () => {
    const { path, called } = rig.expectCall()
    const { request, response } = rig.upload(await rig.gateway.issue('sized'), path, { connection: 'keep-alive' })
    request.write('start')
    const { req } = await called
    let received = 0
    req.on('data', (chunk) => (received += chunk.length))
    request.end(Buffer.alloc(MIB))
    expect((await response).headers['metegate-refusal']).toBe('exhausted')
    await closed(req)
    expect(req.complete).toBe(false)
    expect(received).toBeLessThanOrEqual(200_000)
  })
})

test.each([
  ['headersTimeout', () => undefined, 'headers did not come in time', 'maybe'],
  ['bodyTimeout', (_req, res) => res.write('x'), 'body was silent for too long', 'yes'],
])('a transfer past its %s fails, and says that the request left', async (timeout, script, cause, sent) => {
  const dialer = new Dialer()
  const outbound: Parameters<typeof dialer.send>[0] = {
    addressPolicy: 'private',
    origin: rig.origin.url,
    method: 'GET',
    path: rig.serve(script),
    headers: [],
    body: null,
  }
  let transfer
  const why = await new Promise((fail) => {
    transfer = dialer.send({ ...outbound, [`${timeout}Ms`]: 50 }, { head() {}, data: () => true, end() {}, fail })
  })
  expect(why).toMatchObject({ code: 'upstream_failed', detail: expect.stringContaining(cause) })
  expect(transfer.sent).toBe(sent)
  await dialer.close()
})

describe('pipelining and other protocols', () => {
  const H2C = ['Connection: Upgrade, HTTP2-Settings', 'Upgrade: h2c', 'HTTP2-Settings: AAMAAABkAAQAAP__']

  test('pipelined requests are answered in order, and take one slot at a time', async () => {
    const own = await rig.gateway.issue('single')
    const paths = Array.from({ length: 30 }, (_, index) => `/piped-${index}`)
    const heads = paths.map((path) => rawHead(own, path, path === paths.at(-1) ? ['Connection: close'] : []))
    expect((await sendRaw(rig.gateway.url, heads.join(''))).match(/\/piped-\d+/g)).toEqual(paths)
  })

  test('those that wait behind a stream cost nothing when the client hangs up', async () => {
    const own = await rig.gateway.issue('single')
    const socket = await rig.connect()
    socket.write(
      rawHead(
        own,
        rig.serve((_req, res) => res.write('x')),
      ) + rawHead(own, '/behind').repeat(5),
    )
    await once(socket, 'data')
    socket.destroy()
    await rig.settles(own)
    expect((await rig.send(own, '/next')).status).toBe(200)
    expect(await rig.gateway.ledger({ grant: own.id, event: 'draw' })).toHaveLength(2)
  })

  test.each([
    ['a WebSocket handshake', (own) => rawHead(own, '/ws', ['Connection: Upgrade', 'Upgrade: websocket'])],
    ['a CONNECT', () => `CONNECT ${rig.origin.host} HTTP/1.1\r\nHost: ${rig.origin.host}\r\n\r\n`],
  ])('%s pipelined behind an open reply waits, and costs nothing if its client leaves', async (_, second) => {
    const own = await rig.gateway.issue('single')
    const socket = await rig.connect()
    socket.write(
      rawHead(
        own,
        rig.serve((_req, res) => res.write('x')),
      ),
    )
    await once(socket, 'data')
    await closed(socket.end(second(own)))
    await rig.settles(own)
    expect((await rig.send(own, '/next')).status).toBe(200)
  })

  test('an offer of h2c is declined, however often one connection makes it, and bodies arrive whole', async () => {
    const path = rig.serve(async (req, res) => res.end(digest(await textOf(req))))
    const agent = new http.Agent({ keepAlive: true, maxSockets: 1 })
    const headers = Object.fromEntries(H2C.map((line) => line.split(': ')))
    for (let turn = 0; turn < 30; turn++) {
      const body = 'x'.repeat(turn * 10_000)
      expect(await rig.send(grant, path, { agent, headers, body })).toMatchObject({ status: 200, text: digest(body) })
    }
    expect(Object.keys(rig.origin.requests.at(-1).headers).sort()).toEqual(['connection', 'content-length', 'host'])
    agent.destroy()
  })
})

describe('bodies that a rule reads', () => {
  const post = async (body, type = 'application/json') =>
    rig.send(await rig.gateway.issue('ruled'), '/ruled', { body, headers: { 'content-type': type } })

  test('the bytes that were checked are the bytes that are sent', async () => {
    const body = '{ "amount" : 1.50, "id": 9007199254740993, "note": "\\u00e9" }'
    const path = rig.serve(async (req, res) => res.end(await textOf(req)))
    const { request, response } = rig.upload(await rig.gateway.issue('ruled'), path, {
      'content-type': 'application/json',
    })
    request.write(body.slice(0, 9))
    request.end(body.slice(9))
    expect(await textOf(await response)).toBe(body)
  })

  test.each([
    ['a key twice', '{"amount": 1, "amount": 900}', 'twice'],
    ['a key twice but for case', '{"amount": 1, "Amount": 900}', 'twice'],
    ['a number that no double holds', '{"amount": 100.000000000000000001}', 'exact'],
    ['100,000 levels', `{"amount":1,"a":${'['.repeat(100_000)}${']'.repeat(100_000)}}`, '128'],
    ['bytes that are not UTF-8', Buffer.from('{"amount":1,"a":"\xff"}', 'latin1'), 'UTF-8'],
    ['JSON labelled as a form', '{"a":"&amount=1&","amount":900}', 'Content-Type', 'application/x-www-form-urlencoded'],
    ['a field twice', 'amount=1&amount=900', 'twice', 'application/x-www-form-urlencoded'],
  ])('%s: refused as ambiguous', async (_, body, cause, type?) => {
    const reply = await post(body, type)
    expect(reply).toMatchObject({ status: 400, code: 'ambiguous_request' })
    expect(reply.json.detail).toContain(cause)
    expect(rig.origin.requests.filter(({ url }) => url === '/ruled')).toEqual([])
  })

  test('one past its limit is refused, whether or not it says its length', async () => {
    for (const headers of [{ 'content-length': 33 * MIB }, {}]) {
      const { request, response } = rig.upload(await rig.gateway.issue('ruled'), '/ruled', {
        ...headers,
        connection: 'keep-alive',
      })
      request.end(Buffer.alloc(33 * MIB))
      expect(JSON.parse(await textOf(await response))).toMatchObject({
        code: 'too_large',
        detail: expect.stringContaining('32 MiB'),
      })
    }
  })

  test('together they have a bound, which small ones are outside, and a hang-up gives the room back', async () => {
    const own = await rig.gateway.issue('ruled')
    const piece = Buffer.alloc(30 * MIB, ' ')
    const uploads = Array.from({ length: 9 }, () => rig.upload(own, '/stalled', { connection: 'keep-alive' }))
    for (const { request } of uploads) request.write(piece)
    const refused = await Promise.race(uploads.map(({ response }) => response))
    expect(JSON.parse(await textOf(refused))).toMatchObject({
      code: 'overloaded',
      detail: expect.stringContaining('256 MiB'),
    })
    expect((await rig.send(own, '/small', { json: { amount: 1 } })).status).toBe(200)
    for (const { request } of uploads) request.destroy()
    const large = {
      body: Buffer.concat([piece, Buffer.from('{"amount":1}')]),
      headers: { 'content-type': 'application/json', connection: 'keep-alive' },
    }
    await eventually(async () => (await rig.send(own, '/large', large)).status === 200)
  })
})
