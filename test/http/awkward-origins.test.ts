// Origins whose good replies are easy to lose, through the doors of a real gateway.
import { once } from 'node:events'
import http2 from 'node:http2'
import { afterAll, beforeAll, expect, test } from 'vitest'
import { startGateway } from '../support/gateway.js'
import { portOf, send, startOrigin } from '../support/http.js'

let origin
let h2Origin
let gateway
let token
const used = new WeakSet()

function answer(req, res) {
  const wasUsed = used.has(req.socket)
  used.add(req.socket)
  if (req.url === '/continue') res.writeContinue()
  if (req.url.startsWith('/stale') && wasUsed) req.socket.destroy()
  else if (req.url === '/small') res.writeHead(413, { connection: 'close' }).end('too large')
  else res.end('ok')
}

beforeAll(async () => {
  origin = await startOrigin(answer)
  h2Origin = http2.createServer().listen(0, '127.0.0.1')
  await once(h2Origin, 'listening')
  const h2Host = `127.0.0.1:${portOf(h2Origin)}`
  const scope = { apis: ['lab'], urls: [`http://${h2Host}`] }
  gateway = await startGateway({
    apis: { lab: { url: origin.url, write: ['GET /stale/send'] } },
    egress: { contact: 'https://example.com/bot', hosts: { [h2Host]: { private: true } } },
    profiles: { job: { allow: { read: scope, write: { class: 'write', ...scope } } } },
  })
  token = (await gateway.issue('job')).token
})

afterAll(async () => {
  origin.close()
  h2Origin.close()
  await gateway.close()
})

const call = (path, more = {}) => gateway.send(`/api/lab${path}`, { token, ...more })

test('a reply behind a 100 Continue that was not asked for is passed on', async () => {
  expect(await call('/continue', { json: {} })).toMatchObject({ status: 200, text: 'ok' })
})

test('an early 413 with Connection: close is passed on during an upload of 8 MB', async () => {
  const upload = { body: Buffer.alloc(8_000_000), headers: { connection: 'keep-alive' } }
  for (let round = 0; round < 10; round++) {
    expect(await call('/small', upload)).toMatchObject({ status: 413, text: 'too large' })
  }
})

test('a read is sent again if its pooled connection closes, but not a write, even one made with GET', async () => {
  await call('/')
  expect(await call('/stale')).toMatchObject({ status: 200 })
  expect(await call('/stale/send')).toMatchObject({ status: 502 })
  expect(origin.requests.filter(({ url }) => url === '/stale/send')).toHaveLength(1)
})

test('a host that speaks only HTTP/2 is reported as that, and not as needing a pause', async () => {
  const path = `http://127.0.0.1:${portOf(h2Origin)}/page`
  const reply = await send(gateway.url, { path, headers: { 'proxy-authorization': `Bearer ${token}` } })
  expect(reply.json).toMatchObject({ code: 'upstream_failed', detail: expect.stringContaining('speaks only HTTP/2') })
})
