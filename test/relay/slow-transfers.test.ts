// `npm run test:patience` runs these for ten minutes, twice as long as Node and undici wait by default.
import { once } from 'node:events'
import { setTimeout } from 'node:timers/promises'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { closed, rawHead, startRig, textOf } from './setup.js'

const LASTS_MS = Number(process.env.PATIENCE_SECONDS ?? 2) * 1000

describe.concurrent(`for ${LASTS_MS / 1000} s`, { timeout: LASTS_MS + 60_000 }, () => {
  let rig
  let grant

  beforeAll(async () => {
    rig = await startRig()
    grant = await rig.gateway.issue('any')
  })
  afterAll(() => rig.close())

  test('an upload trickles in, and completes', async () => {
    const path = rig.serve(async (req, res) => res.end(await textOf(req)))
    const { request, response } = rig.upload(grant, path, { 'content-length': 20 })
    for (let piece = 0; piece < 20; piece++) {
      await setTimeout(piece === 0 ? 0 : LASTS_MS / 19)
      request.write('x')
    }
    request.end()
    expect(await textOf(await response)).toBe('x'.repeat(20))
  })

  describe.runIf(LASTS_MS > 60_000)('an origin that has stopped reading is given up after a minute', () => {
    const tooMuch = () => Buffer.alloc(64 * 2 ** 20)

    test('in an upload, whose client is told why', async () => {
      const own = await rig.gateway.issue('any')
      const { request, response } = rig.upload(own, rig.expectCall().path)
      request.end(tooMuch())
      const refusal = JSON.parse(await textOf(await response))
      expect(refusal).toMatchObject({ code: 'upstream_failed', detail: expect.stringContaining('60 s') })
      expect(await rig.settles(own)).toMatchObject([{ outcome: 'unknown', code: 'upstream_failed' }])
    })

    test('in a WebSocket', async () => {
      const own = await rig.gateway.issue('any')
      const upgrade = ['Connection: upgrade', 'Upgrade: websocket']
      const accepted = ['HTTP/1.1 101 Switching Protocols', ...upgrade, '', ''].join('\r\n')
      rig.origin.server.once('upgrade', (_req, upstream) => upstream.on('error', () => undefined).write(accepted))
      const socket = await rig.connect()
      socket.write(rawHead(own, '/socket', upgrade))
      await once(socket, 'data')
      socket.write(tooMuch())
      await closed(socket)
      expect(await rig.settles(own)).toMatchObject([{ status: 101 }])
    })
  })

  test('an event stream is quiet, and completes', async () => {
    const path = rig.serve(async (_req, res) => {
      res.writeHead(200, { 'content-type': 'text/event-stream' }).write('data: first\n\n')
      await setTimeout(LASTS_MS)
      res.end('data: last\n\n')
    })
    const stream = await rig.open(grant, path)
    await once(stream, 'readable')
    expect(await textOf(stream)).toBe('data: first\n\ndata: last\n\n')
  })

  test('an origin thinks before it answers', async () => {
    const path = rig.serve((_req, res) => setTimeout(LASTS_MS).then(() => res.end('at last')))
    expect((await rig.send(grant, path)).text).toBe('at last')
  })
})
