import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import http from 'node:http'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { WebSocket, WebSocketServer } from 'ws'
import { eventually, send } from '../support/http.js'
import { closed, rawHead, startRig, textOf } from './setup.js'

async function startSocketRig(more) {
  const rig = await startRig(more)
  const server = new WebSocketServer({ noServer: true, perMessageDeflate: true })
  rig.origin.server.on('upgrade', (req, socket, head) => {
    socket.on('error', () => undefined)
    if (req.url === '/silent') server.emit('silent', socket)
    else if (req.url === '/declined') socket.end('HTTP/1.1 404 Not Found\r\nContent-Length: 2\r\n\r\nno')
    else server.handleUpgrade(req, socket, head, (peer) => server.emit('connection', peer))
  })
  server.on('connection', (peer) => peer.on('message', (data, binary) => peer.send(data, { binary })))
  const dial = ({ token }, path = '/ws') =>
    new WebSocket(rig.url(path), ['chat'], { headers: { authorization: `Bearer ${token}` } }).on(
      'error',
      () => undefined,
    )
  const pair = async (grant) => {
    const client = dial(grant)
    const [[peer]] = await Promise.all([once(server, 'connection'), once(client, 'open')])
    return { client, peer }
  }
  return { ...rig, server, dial, pair }
}

describe('WebSockets', () => {
  let rig

  beforeAll(async () => {
    rig = await startSocketRig('')
  })
  afterAll(() => rig.close())

  test('messages pass both ways as one write, and a close carries its code', async () => {
    const grant = await rig.gateway.issue('single')
    const { client, peer } = await rig.pair(grant)
    expect(client.protocol).toBe('chat')
    for (const message of [Buffer.from('hello'), randomBytes(4 * 2 ** 20)]) {
      client.send(message)
      expect((await once(client, 'message'))[0].equals(message)).toBe(true)
    }
    expect((await rig.send(grant, '/x')).code).toBe('too_many_in_flight')
    peer.close(4001, 'done')
    expect((await once(client, 'close')).map(String)).toEqual(['4001', 'done'])
    const [settle] = await rig.settles(grant)
    expect(settle).toMatchObject({ status: 101, outcome: 'ok' })
    expect(settle.bytes).toBeGreaterThan(8 * 2 ** 20)
    expect(await rig.gateway.ledger({ grant: grant.id, event: 'draw' })).toMatchObject([{ class: 'write' }])
  })

  test('revoking cuts both sides, and the next handshake is refused', async () => {
    const grant = await rig.gateway.issue('any')
    const { client, peer } = await rig.pair(grant)
    const cut = Promise.all([once(client, 'close'), once(peer, 'close')])
    await rig.gateway.revoke(grant.id)
    expect((await cut).map(([code]) => code)).toEqual([1006, 1006])
    expect(await rig.settles(grant)).toMatchObject([{ outcome: 'cut', code: 'revoked' }])
    const [, refused] = await once(rig.dial(grant), 'unexpected-response')
    expect(JSON.parse(await textOf(refused)).code).toBe('revoked')
  })

  test('revoking cuts an origin that has stopped reading', async () => {
    const grant = await rig.gateway.issue('any')
    const { client, peer } = await rig.pair(grant)
    peer.pause()
    client.send(Buffer.alloc(32 * 2 ** 20), { compress: false })
    await eventually(() => peer._socket.bytesRead > 10_000)
    await rig.gateway.revoke(grant.id)
    // Only a write tells a side that does not read that its connection is gone.
    await eventually(() => peer.readyState !== WebSocket.OPEN || peer.ping())
    expect(await rig.settles(grant)).toMatchObject([{ outcome: 'cut' }])
  })

  test('the quota of bytes cuts one, and is not passed', async () => {
    const grant = await rig.gateway.issue('sized')
    const { client, peer } = await rig.pair(grant)
    peer.send(randomBytes(300_000))
    await once(client, 'close')
    const [settle] = await rig.settles(grant)
    expect(settle.code).toBe('exhausted')
    expect(settle.bytes).toBeLessThanOrEqual(200_000)
  })

  test.each(['client', 'peer'])('when the %s vanishes, the other side is closed and the slot freed', async (side) => {
    const grant = await rig.gateway.issue('single')
    const ends = await rig.pair(grant)
    ends[side].terminate()
    await once(ends[side === 'peer' ? 'client' : 'peer'], 'close')
    await rig.settles(grant)
    expect((await rig.send(grant, '/x')).status).toBe(200)
  })

  test('a client that leaves during the handshake frees its slot', async () => {
    const grant = await rig.gateway.issue('single')
    const socket = await rig.connect()
    socket.write(rawHead(grant, '/silent', ['Connection: Upgrade', 'Upgrade: websocket']))
    const [upstream] = await once(rig.server, 'silent')
    socket.end()
    await once(upstream.resume(), 'end')
    await rig.settles(grant)
    expect((await rig.send(grant, '/x')).status).toBe(200)
  })

  test("an origin's refusal of the handshake is relayed", async () => {
    const [, reply] = await once(rig.dial(await rig.gateway.issue('any'), '/declined'), 'unexpected-response')
    expect([reply.statusCode, await textOf(reply)]).toEqual([404, 'no'])
  })
})

test('SIGTERM fails readiness, lets work finish, cuts the rest at the deadline, settles all and exits 0', async () => {
  const rig = await startSocketRig('drain: 5s')
  const { gateway } = rig
  const grant = await gateway.issue('any')
  const { client } = await rig.pair(grant)
  const endless = await rig.open(
    grant,
    rig.serve((_req, res) => res.write('x')),
  )
  const slow = rig.expectCall()
  const finishing = rig.send(grant, slow.path)
  const { res } = await slow.called
  const tunnel = await rig.connect()
  tunnel.write(`CONNECT ${rig.origin.host} HTTP/1.1\r\nHost: x\r\nProxy-Authorization: Bearer ${grant.token}\r\n\r\n`)
  expect(String((await once(tunnel, 'data'))[0])).toMatch('HTTP/1.1 200')
  const agent = new http.Agent({ keepAlive: true })
  const busy = Array.from({ length: 4 }, async () => {
    for (let turn = 0; turn < 100_000; turn++) await rig.send(grant, '/busy', { agent })
  }).map((loop) => loop.catch((error) => error.code))
  await eventually(() => rig.origin.requests.length > 20)

  const cut = Promise.all([once(client, 'close'), closed(tunnel), expect(endless.toArray()).rejects.toThrow('aborted')])
  const stopped = gateway.stop()
  await eventually(async () => (await send(`${gateway.adminUrl}/readyz`)).status === 503)
  res.end('finished')
  expect((await finishing).text).toBe('finished')
  for (const code of await Promise.all(busy)) expect(['ECONNREFUSED', 'ECONNRESET', 'EPIPE']).toContain(code)
  await cut
  expect(await stopped).toBe(0)

  await gateway.start()
  const entries = await gateway.ledger({ grant: grant.id })
  const settles = entries.filter(({ event }) => event === 'settle')
  expect(settles).toHaveLength(entries.filter(({ event }) => event === 'draw').length)
  expect(settles.map(({ outcome }) => outcome).filter((outcome) => outcome !== 'ok')).toEqual(['cut', 'cut'])
  expect(await gateway.verify()).toMatchObject({ ok: true })
  await rig.close()
})
