// The server side of the connection layer, over real sockets.
import { once } from 'node:events'
import { connect, type Server } from 'node:net'
import { setImmediate as nextTurn } from 'node:timers/promises'
import { expect, onTestFinished, test, vi } from 'vitest'
import { Refusal } from '#metegate/grants/refusal'
import type { RequestHandler } from '#metegate/http/message'
import { ReplyMemory, SMALL_BYTES } from '#metegate/http/reply-memory'
import { Listener } from '#metegate/http/server/listener'
import { SendQueue } from '#metegate/http/server/send-queue'
import { DownstreamResponse } from '#metegate/relay/downstream-response'
import { eventually, sendRaw } from '../support/http.js'
import { partial } from '../support/narrow.js'

const get = (path, ...lines) => [`GET ${path} HTTP/1.1`, 'Host: x', ...lines, '', ''].join('\r\n')
const post = (...lines) => get('/', ...lines).replace('GET', 'POST')
const LAST = get('/last', 'Connection: close')
const CHUNKED = post('Transfer-Encoding: chunked')
const statuses = (text) => [...text.matchAll(/HTTP\/1\.1 (\d{3}) [\w ]+\r\n/g)].map(([, status]) => Number(status))

/** Answers with the target and the body, once it has all of the body. */
const echo: RequestHandler = async ({ target, body }, res) => {
  let text = target
  for await (const chunk of body?.stream(() => undefined) ?? []) text += chunk
  res.end(`<${text}>`)
}

async function setUp(handler = echo) {
  const targets = []
  const listener = new Listener(
    (req, res) => {
      targets.push(req.target)
      return handler(req, res)
    },
    partial({ error() {} }),
  )
  const url = await listener.listen({ host: '127.0.0.1', port: 0 })
  onTestFinished(() => listener.close())
  const open = () => {
    const socket = Object.assign(connect(listener.port, '127.0.0.1'), { text: '' })
    return socket.on('data', (chunk) => (socket.text += chunk)).on('error', () => undefined)
  }
  return { listener, url, targets, open }
}

/** The port counts seconds with one interval, which this replaces. */
function fakeSeconds() {
  vi.useFakeTimers({ toFake: ['setInterval', 'clearInterval'] })
  onTestFinished(() => void vi.useRealTimers())
  return (seconds) => vi.advanceTimersByTime(seconds * 1000)
}

test('a head is refused at its 1,001st header, and is not kept until it ends', async () => {
  const { open } = await setUp()
  const socket = open()
  const lines = (count) => Array(count).fill('a: b')
  socket.write(get('/', ...lines(999)) + get('/', ...lines(1001)).slice(0, -2))
  await once(socket, 'close')
  expect(statuses(socket.text)).toEqual([200, 431])
})

test.each([
  ['two lengths', `${post('Content-Length: 1', 'Content-Length: 2')}ab`],
  ['a length and chunks', `${post('Content-Length: 5', 'Transfer-Encoding: chunked')}0\r\n\r\n`],
  ['a length and an empty coding', `${post('Transfer-Encoding:', 'Content-Length: 1')}a`],
  [
    'chunks in HTTP/1.0',
    `${post('Connection: keep-alive', 'Transfer-Encoding: chunked').replace('1.1', '1.0')}0\r\n\r\n`,
  ],
  ['a line feed in a chunk extension', `${CHUNKED}1;a\nb\r\nx\r\n0\r\n\r\n`],
  ['a folded header', get('/', 'X: a', ' b')],
  ['no Host', 'GET / HTTP/1.1\r\n\r\n'],
  ['the preface of HTTP/2', 'PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n'],
])('a request with %s is refused, and nothing behind it is served', async (_, text) => {
  const { url, targets } = await setUp()
  expect(statuses(await sendRaw(url, text + LAST))).toEqual([400])
  expect(targets).toEqual([])
})

test.each([
  ['a chunk extension', `${CHUNKED}1;`],
  ['a trailer', `${CHUNKED}0\r\nX: `],
  ['a header', 'GET / HTTP/1.1\r\nX: '],
])('%s with no end is refused', async (_, start) => {
  const { url } = await setUp()
  expect(statuses(await sendRaw(url, start + 'a'.repeat(300_000)))).toEqual([431])
})

test('extensions and trailers are dropped, and a trailer never becomes a header', async () => {
  const { url } = await setUp(async (req, res) => {
    await echo(req, res)
    expect(req.headers).not.toContain('authorization')
  })
  const text = await sendRaw(url, `${CHUNKED}2;x="y"\r\nab\r\n1\r\nc\r\n0\r\nAuthorization: late\r\n\r\n${LAST}`)
  expect(text.match(/<.*?>/g)).toEqual(['</abc>', '</last>'])
})

test('a long pipeline is answered in order, past what is read ahead', async () => {
  const { url } = await setUp()
  const paths = Array.from({ length: 400 }, (_, index) => `/${index}`)
  const text = await sendRaw(url, paths.map((path) => get(path, `X: ${'x'.repeat(1000)}`)).join('') + LAST)
  expect(text.match(/(?<=<).*?(?=>)/g)).toEqual([...paths, '/last'])
})

test('the unread body of a request that is answered early is never taken for a request', async () => {
  const { targets, open } = await setUp((_req, res) => res.end('early'))
  const body = get('/smuggled').repeat(10_000)
  const socket = open()
  socket.write(post(`Content-Length: ${body.length}`))
  await once(socket, 'data')
  socket.write(body + LAST)
  await once(socket, 'close')
  expect(targets).toEqual(['/', '/last'])
})

test('a client that waits to continue is told to only if its body is wanted, and is otherwise closed', async () => {
  const waiting = post('Content-Length: 2', 'Expect: 100-continue')
  const socket = (await setUp()).open()
  socket.write(waiting)
  await once(socket, 'data')
  socket.write(`ab${LAST}`)
  await once(socket, 'close')
  expect(statuses(socket.text)).toEqual([100, 200, 200])
  const refusing = await setUp((_req, res) => res.writeHead(403, []).end())
  expect(await sendRaw(refusing.url, waiting)).toMatch(/^HTTP\/1.1 403 .*connection: close/s)
  expect(statuses(await sendRaw(refusing.url, get('/', 'Expect: more') + LAST))).toEqual([417, 403])
})

test('what follows a WebSocket handshake that is refused is not served', async () => {
  const { url, targets } = await setUp()
  await sendRaw(url, get('/socket', 'Connection: upgrade', 'Upgrade: websocket') + LAST)
  expect(targets).toEqual(['/socket'])
})

test.each([
  ['x', 'a\r\nInjected: 1'],
  ['x', 'a\nInjected: 1'],
  ['x', 'a\u010aInjected: 1'],
  ['x: a\r\nInjected', '1'],
  ['content-length', '0\r\nInjected: 1'],
])('the header %j: %j is never written', async (name, value) => {
  const { url } = await setUp((_req, res) => res.writeHead(200, [name, value]).end())
  const text = await sendRaw(url, LAST)
  expect(statuses(text)).toEqual([500])
  expect(text).not.toMatch(/injected/i)
})

test.each(['ab', 'abcd'])('a body of %j under a length of 3 closes the connection', async (body) => {
  const { url, targets } = await setUp((_req, res) => res.writeHead(200, ['content-length', '3']).end(body))
  expect(await sendRaw(url, get('/') + LAST)).toBe('')
  expect(targets).toEqual(['/'])
})

test('a response that is over can neither write to its connection nor abort it', async () => {
  let earlier
  const { url } = await setUp((_req, res) => {
    earlier?.write('late')
    earlier?.abort()
    earlier = res
    res.end('whole')
  })
  expect((await sendRaw(url, get('/') + LAST)).match(/whole|late/g)).toEqual(['whole', 'whole'])
})

test('a client that half-closes gets all of a response that has ended, and ends one that has not', async () => {
  const size = 8 * 2 ** 20
  const responses = []
  const { open } = await setUp(({ target }, res) => {
    responses.push(res)
    if (target === '/ended') res.end(Buffer.alloc(size))
  })
  const [ended, waiting] = [open().end(get('/ended')), open().end(get('/waiting'))]
  await Promise.all([once(ended, 'close'), once(waiting, 'close')])
  expect(ended.text.length).toBeGreaterThan(size)
  expect(waiting.text).toBe('')
  expect(responses.map(({ closed }) => closed)).toEqual([true, true])
})

test('a slow head gets a 408 however it trickles, an idle connection is closed, and a slow body is waited for', async () => {
  const pass = fakeSeconds()
  const { targets, open } = await setUp()
  const [slowHead, idle, slowBody] = [open(), open(), open()]
  slowHead.write(`${get('/first')}GET / HTTP/1.1\r\n`)
  idle.write(get('/first'))
  slowBody.write(`${post('Content-Length: 2', 'Connection: close')}a`)
  await eventually(() => targets.length === 3 && slowHead.text !== '' && idle.text !== '')
  pass(50)
  slowHead.write('X: more\r\n')
  await sendRaw(`http://127.0.0.1:${slowHead.remotePort}`, LAST)
  pass(12)
  await once(slowHead, 'close')
  expect(statuses(slowHead.text)).toEqual([200, 408])
  expect(idle.destroyed).toBe(false)
  pass(600)
  await once(idle, 'close')
  await once(slowBody.end('b'), 'close')
  expect(slowBody.text).toContain('</ab>')
})

test('draining closes idle connections, and lets a request in flight finish', async () => {
  const held = []
  const { listener, open } = await setUp((req, res) => (req.target === '/' ? res.end() : void held.push(res)))
  const [idle, busy] = [open(), open()]
  idle.write(get('/'))
  busy.write(get('/held'))
  await eventually(() => held.length === 1 && idle.text !== '')
  listener.drain()
  await once(idle, 'close')
  held[0].end('done')
  await once(busy, 'close')
  expect(busy.text).toMatch(/connection: close\r\n\r\ndone$/)
})

test("a port that has served a connection still tells those who wait for its server's close", async () => {
  const { listener, url } = await setUp()
  const servers: Server[] = []
  listener.forbidDialing({ forbidOwnPort: (server) => void servers.push(server) })
  const onClose = vi.fn()
  servers[0].once('close', onClose)
  await sendRaw(url, LAST)
  listener.close()
  await expect.poll(() => onClose).toHaveBeenCalledOnce()
})

test("bodies, pipelines, tunnels and WebSockets that are read late hold only their own client's bytes", async () => {
  const waiting: (() => unknown)[] = []
  const later = () => new Promise<void>((resolve) => waiting.push(resolve))
  const { listener, open } = await setUp(async (req, res) => {
    if (req.target === '/') await later()
    if (!req.isWebSocket) return echo(req, res)
    const socket = res.upgrade([])
    socket.pipe(socket)
  })
  listener.onConnect(async (_req, socket) => {
    await later()
    socket.pipe(socket)
    return undefined
  })
  const pipelined = (text) => post(`Content-Length: ${text.length}`).replace('/', '/behind') + text
  const forms = [
    (text) => post(`Content-Length: ${text.length}`) + text,
    (text) => get('/') + pipelined(text),
    (text) => `CONNECT x:443 HTTP/1.1\r\nHost: x\r\n\r\n${text}`,
    (text) => get('/', 'Connection: Upgrade', 'Upgrade: websocket') + text,
  ]
  // The longer texts pause their sockets.
  const clients = forms.flatMap((form, kind) =>
    [10, 30_000].map((words) => {
      const text = Array.from({ length: words }, (_, word) => `${kind}.${words}.${word}`).join()
      const socket = open()
      socket.write(form(text))
      return { socket, text }
    }),
  )
  await eventually(() => waiting.length === clients.length)
  for (const proceed of waiting) proceed()
  await eventually(() => clients.every(({ socket, text }) => socket.text.includes(text)))
})

test('a whole response that waits for the end of the turn is not broken by a later failure', async () => {
  const results = []
  const { url } = await setUp((_req, res) => {
    const response = new DownstreamResponse(res, undefined, () => results.push(response.outcome('yes').result))
    response.head(200, ['content-length', '2'])
    response.data(Buffer.from('ok'), () => undefined)
    response.fail(new Refusal('revoked', 'The grant was revoked.'))
  })
  expect(statuses(await sendRaw(url, get('/') + LAST))).toEqual([200, 200])
  expect(results).toEqual(['ok', 'ok'])
})

test('a backlog of short texts is not held to one for each turn of the event loop', async () => {
  const TEXTS = 1000
  let turns = 0
  const { url } = await setUp(async (_req, res) => {
    const queue = new SendQueue(res, new ReplyMemory())
    queue.write('x'.repeat(SMALL_BYTES + 1))
    for (let count = 0; count < TEXTS; count++) queue.write('short')
    queue.end()
    for (; !res.closed; turns++) await nextTurn()
  })
  expect((await sendRaw(url, LAST)).match(/short/g)).toHaveLength(TEXTS)
  expect(turns).toBeLessThan(TEXTS / 2)
})
