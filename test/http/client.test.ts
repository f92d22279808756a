// The client side of the connection layer, against servers that misbehave on real sockets.
import { once } from 'node:events'
import http2 from 'node:http2'
import net from 'node:net'
import tls from 'node:tls'
import { beforeAll, describe, expect, onTestFinished, test } from 'vitest'
import { bufferResponse } from '#metegate/http/client/buffered'
import { Dialer } from '#metegate/http/client/dialer'
import { CertificateAuthority, createAuthority } from '#metegate/proxy/certificate-authority'
import { eventually, portOf } from '../support/http.js'

const ok = (body) => `HTTP/1.1 200 OK\r\nContent-Length: ${body.length}\r\n\r\n${body}`
const MEGABYTE = Buffer.alloc(1_000_000)
let root
let pair

beforeAll(async () => {
  root = await createAuthority(Date.now())
  pair = await new CertificateAuthority(root, Date.now).issue('127.0.0.1')
})

async function* chunksOf(...chunks) {
  for (const chunk of chunks) yield Buffer.from(chunk)
}

/** Gives `call`, which resolves to `STATUS BODY`, or to the words of the refusal. */
async function callerOf(server, scheme) {
  await once(server.listen(0, '127.0.0.1'), 'listening')
  const dialer = new Dialer(undefined, { ca: root.cert })
  onTestFinished(async () => {
    await dialer.close()
    server.close()
  })
  const origin = `${scheme}://127.0.0.1:${portOf(server)}`
  const request = { addressPolicy: 'private' as const, origin, method: 'GET', path: '/', headers: [], body: null }
  const call = async (more = {}) => {
    const { result }: Untyped = await bufferResponse((to) => dialer.send({ ...request, ...more }, to), 2 ** 26, 30_000)
    return result.detail ?? `${result.status} ${result.body}`
  }
  return { call, dialer, request }
}

describe.each(['http', 'https'])('over %s', (scheme) => {
  /** `answer` is called for each request line, with how many came before it on its connection. */
  async function setUp(answer) {
    const sockets = []
    const received = []
    const serve = (socket) => {
      let served = 0
      sockets.push(socket.on('error', () => undefined))
      socket.on('data', (bytes) => {
        const text = bytes.toString('latin1', 0, 1000)
        if (!/^[A-Z]+ \S+ HTTP/.test(text)) return
        received.push(text)
        answer(socket, served++)
      })
    }
    const server = scheme === 'https' ? tls.createServer(pair, serve) : net.createServer(serve)
    return { ...(await callerOf(server, scheme)), sockets, received }
  }

  test('interim responses that were not asked for are skipped, and the connection is used again', async () => {
    const interim = 'HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n'
    const { call, sockets } = await setUp((socket) => socket.write(interim + ok('final')))
    expect([await call(), await call({ method: 'POST', body: Buffer.from('x') })]).toEqual(['200 final', '200 final'])
    expect(sockets).toHaveLength(1)
  })

  test('a reply fails at its 1,001st header', async () => {
    const { call } = await setUp((socket) => socket.end(`HTTP/1.1 200 OK\r\n${'a: b\r\n'.repeat(1002)}`))
    expect(await call()).toContain('more than 1000 headers')
  })

  test('an interim response that announces a body is refused, since that body would come with no head', async () => {
    const { call } = await setUp((socket) =>
      socket.write('HTTP/1.1 199 Odd\r\nContent-Length: 5\r\n\r\n', () => socket.end()),
    )
    expect(await call()).toContain('an interim response has a body')
  })

  test.each([
    ['closes', ''],
    ['answers 408 on', 'HTTP/1.1 408 Request Timeout\r\nConnection: close\r\n\r\n'],
  ])('a POST is sent once if the server %s its connection while the body is awaited', async (_, lastWords) => {
    const { call, sockets, received } = await setUp((socket) => socket.write(ok('a')))
    await call()
    async function* late() {
      await once(sockets[0].end(lastWords), 'close')
      yield Buffer.from('late')
    }
    expect(await call({ method: 'POST', headers: ['content-length', '4'], body: late() })).toBe('200 a')
    expect(received.slice(1)).toEqual([expect.stringMatching(/^POST .*\r\n\r\nlate$/s)])
  })

  test.each([
    ['a length', 'Content-Length: 3\r\n'],
    ['no length', ''],
  ])('an early 413 with %s is passed on, though the server closes in the middle of the upload', async (_, length) => {
    const { call } = await setUp((socket) => {
      socket.pause().write(`HTTP/1.1 413 Too Large\r\nConnection: close\r\n${length}\r\nbig`, () => socket.destroy())
    })
    const whole = Buffer.concat(Array(8).fill(MEGABYTE))
    for (let round = 0; round < 4; round++) {
      expect(await call({ method: 'POST', body: whole })).toBe('413 big')
      expect(await call({ method: 'POST', body: chunksOf(...Array(8).fill(MEGABYTE)) })).toBe('413 big')
    }
  })

  test('a connection that closes as it is reused costs a repeatable request nothing, and no other is repeated', async () => {
    const { call, received } = await setUp((socket, served) =>
      served === 0 ? socket.write(ok('a')) : socket.destroy(),
    )
    for (let round = 0; round < 3; round++) expect(await call({ isRepeatable: true })).toBe('200 a')
    expect(received.splice(0)).toHaveLength(5)
    expect(await call({ method: 'POST' })).toContain('may have been carried out')
    expect(received).toHaveLength(1)
  })

  test.each([
    ['on a new connection', (socket) => socket.destroy(), 2],
    [
      'after part of an answer',
      (socket, served) => (served === 0 ? socket.write(ok('a')) : socket.end('HTTP/1.1 2')),
      2,
    ],
  ])('a repeatable request that fails %s is not sent again', async (_, answer, count) => {
    const { call, received } = await setUp(answer)
    await call()
    expect(await call({ isRepeatable: true })).toContain('may have been carried out')
    expect(received).toHaveLength(count)
  })

  test.each([
    ['a second response behind the first', {}, ok('a') + ok('stolen')],
    ['a HEAD, whose body may follow', { method: 'HEAD' }, 'HTTP/1.1 200 OK\r\nContent-Length: 44\r\n\r\n'],
    ['a 304 that states a length', {}, 'HTTP/1.1 304 Not Modified\r\nContent-Length: 44\r\n\r\n'],
    ['a GET with a body, which a server may take for a request', { body: Buffer.from('x') }, ok('a')],
    ['an answer that came before the upload ended', { method: 'POST', body: endless() }, ok('a')],
    ['a server that keeps connections for only a second', {}, ok('a').replace('\r\n', '\r\nKeep-Alive: timeout=1\r\n')],
  ])('no connection is used again after %s', async (_, request, first) => {
    const { call, sockets } = await setUp((socket) => socket.write(sockets.length === 1 ? first : ok('mine')))
    expect(await call(request)).toMatch(/^(200|304)/)
    expect(await call()).toBe('200 mine')
    expect(sockets).toHaveLength(2)
  })

  test('bytes that come on an idle connection close it, and reach no caller', async () => {
    const { call, sockets } = await setUp((socket) => socket.write(ok('mine')))
    await call()
    sockets[0].write(ok('stolen'))
    await once(sockets[0], 'close')
    expect(await call()).toBe('200 mine')
  })

  test('the rest of a response that was aborted reaches no later caller', async () => {
    const { call, dialer, request, sockets } = await setUp((socket, served) => {
      socket.write(sockets.length === 1 && served === 0 ? ok('x'.repeat(50)).slice(0, -50) : ok('mine'))
    })
    await new Promise((resolve) => {
      const first = dialer.send(request, { head: () => resolve(first.abort()), data: () => true, end() {}, fail() {} })
    })
    expect(await call()).toBe('200 mine')
    expect(sockets).toHaveLength(2)
  })

  test('a reader that pauses gets nothing until it resumes, holds the server back, and loses no byte', async () => {
    const body = Buffer.alloc(24_000_000, 'abcdefg')
    const { dialer, request, sockets } = await setUp((socket) => socket.write(ok(body.toString())))
    const chunks = []
    let resume
    let isPatient = false
    const ended = new Promise((end, fail) => {
      const data = (chunk, again) => {
        resume = again
        chunks.push(chunk)
        if (isPatient) setImmediate(again)
        return false
      }
      dialer.send(request, { head() {}, data, end: () => end(undefined), fail })
    })
    await eventually(() => resume)
    expect(chunks).toHaveLength(1)
    expect(sockets[0].writableLength).toBeGreaterThan(0)
    isPatient = true
    resume()
    await ended
    expect(Buffer.concat(chunks).equals(body)).toBe(true)
  })

  test.each([
    { headers: ['x', 'a\r\nInjected: 1'] },
    { headers: ['x', 'a\u010aInjected: 1'] },
    { headers: ['x: a\r\nInjected', '1'] },
    { headers: ['host', 'a\r\nInjected: 1'] },
    { path: '/ HTTP/1.1\r\nInjected: 1\r\nX: ' },
    { method: 'GET / HTTP/1.1\r\nX:' },
  ])('a request with %j is not sent', async (request) => {
    const { call, sockets } = await setUp((socket) => socket.write(ok('')))
    expect(await call(request)).toContain('Nothing was sent')
    expect(sockets).toEqual([])
  })

  test.each(['ab', 'abcd'])(
    'a streamed body of %j under a length of 3 fails, and no excess is written',
    async (body) => {
      const { call, received } = await setUp(() => undefined)
      const request = { method: 'POST', headers: ['content-length', '3'], body: chunksOf(body) }
      expect(await call(request)).toContain('RangeError')
      expect(received.join('')).not.toContain('abcd')
    },
  )

  test('a server that speaks only HTTP/2 is named as such', async () => {
    const server = scheme === 'https' ? http2.createSecureServer(pair) : http2.createServer()
    expect(await (await callerOf(server, scheme)).call()).toContain('speaks only HTTP/2')
  })
})

async function* endless() {
  yield Buffer.from('start')
  await new Promise(() => undefined)
}
