// Our server and client beside Node's. The sockets are in memory, since TCP would not keep a message split as asked.
// `npm run test:fuzz` runs the same properties for longer, from a new seed. A failure prints its seed, for FUZZ_SEED.
import http from 'node:http'
import { Duplex } from 'node:stream'
import { setImmediate as nextTurn } from 'node:timers/promises'
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { ConnectionPool } from '#metegate/http/client/pool'
import { UpstreamRoute } from '#metegate/http/client/route'
import { endToEnd } from '#metegate/http/headers'
import { Listener } from '#metegate/http/server/listener'
import { partial } from '../../support/narrow.js'
import { hostileRequests, hostileResponse, validRequests, validResponse } from './messages.js'

const FUZZ_MS = Number(process.env.FUZZ_SECONDS ?? 0) * 1000
const TIMEOUT_MS = FUZZ_MS + 120_000
const seed = Number(process.env.FUZZ_SEED ?? (FUZZ_MS === 0 ? 1 : Date.now()))

/** `numRuns` is for the usual run. The fuzzing command shares its time among the properties instead. */
function check(messages, numRuns, property) {
  const size = FUZZ_MS === 0 ? { numRuns } : { numRuns: Infinity, interruptAfterTimeLimit: FUZZ_MS / 6 }
  return fc.assert(fc.asyncProperty(messages, property), { seed, ...size })
}

function memorySocket(): Untyped {
  const socket: Untyped = new Duplex({
    read() {},
    write(chunk, _encoding, done) {
      socket.written += chunk.toString('latin1')
      done()
    },
  })
  const close = () => socket.destroy()
  return Object.assign(socket, { written: '', ref() {}, unref() {}, destroySoon: close, resetAndDestroy: close })
}

/** Each piece is one read. The turns that follow let a pipeline be served, at three turns for each request. */
async function feed(socket, pieces) {
  for (const piece of pieces) {
    if (piece !== '' && !socket.destroyed) socket.push(Buffer.from(piece, 'latin1'))
    await nextTurn()
  }
  for (let turn = 0; turn < 24; turn++) await nextTurn()
}

/** The text byte by byte, and in two pieces at every byte. */
const splitsOf = (text) => [[...text], ...Array.from(text, (_, at) => [text.slice(0, at), text.slice(at)])]
const inLowerCase = (raw) => raw.map((text, index) => (index % 2 === 0 ? text.toLowerCase() : text))

async function requestsSeenByNode(text) {
  const seen = []
  const server = http.createServer((req) => {
    const request = { method: req.method, target: req.url, headers: inLowerCase(req.rawHeaders), body: '' }
    // Node serves any list of expectations that has `100-continue`. We answer 417, and go on to the next request.
    const isRefused = req.httpVersion === '1.1' && !/^100-continue$/i.test(req.headers.expect ?? '100-continue')
    req.on('data', (chunk) => (request.body += chunk.toString('latin1')))
    req.on('end', () => isRefused || seen.push(request))
    req.on('error', () => undefined)
  })
  const socket = memorySocket()
  server.on('clientError', () => undefined).emit('connection', socket)
  await feed(socket, [text])
  socket.destroy()
  return seen
}

async function requestsSeenByUs(pieces) {
  const seen = []
  const listener = new Listener(
    ({ method, target, headers, body }, res) => {
      const request = { method, target, headers, body: '' }
      const finish = () => {
        seen.push(request)
        res.end()
      }
      if (body === undefined) finish()
      else body.receive((chunk) => (request.body += chunk.toString('latin1')), finish)
    },
    partial({ error: console.error }),
  )
  const socket = memorySocket()
  listener.adopt(socket)
  await feed(socket, pieces)
  const hasRefused = /^HTTP\/1.1 4/m.test(socket.written) && (socket.writableEnded || socket.destroyed)
  listener.close()
  return { seen, hasRefused }
}

async function responseSeenByNode(text) {
  const socket = memorySocket()
  let seen = () => undefined
  const request = http.get({ createConnection: () => socket }, (res) => {
    let body = ''
    res.on('data', (chunk) => (body += chunk.toString('latin1'))).on('error', () => undefined)
    const response = { status: res.statusCode, headers: endToEnd(inLowerCase(res.rawHeaders)) }
    seen = () => (res.complete ? { ...response, body } : undefined)
  })
  request.on('error', () => undefined)
  await nextTurn()
  await feed(socket, [...text])
  socket.push(null)
  await feed(socket, [])
  socket.destroy()
  return seen()
}

/** Gives undefined if the call failed. */
async function responseSeenByUs(pieces) {
  const socket = memorySocket()
  const pool = new ConnectionPool({
    routeFor: (origin) => new UpstreamRoute(origin, undefined, () => undefined),
    open: async () => socket,
  })
  const response = { status: 0, headers: [], body: '' }
  const seen = new Promise((resolve) => {
    pool.send(
      { addressPolicy: 'any', origin: 'http://a.test', method: 'GET', path: '/', headers: [], body: null },
      {
        head: (status, headers) => Object.assign(response, { status, headers }),
        data(chunk) {
          response.body += chunk.toString('latin1')
          return true
        },
        end: () => resolve(response),
        fail: () => resolve(undefined),
      },
    )
  })
  await nextTurn()
  await feed(socket, pieces)
  socket.push(null)
  return seen
}

async function expectSameOrRefused(text, splits) {
  const expected = await requestsSeenByNode(text)
  for (const pieces of splits) {
    const { seen, hasRefused } = await requestsSeenByUs(pieces)
    expect(seen).toEqual(hasRefused ? expected.slice(0, seen.length) : expected)
  }
}

async function expectSameOrFailed(text, splits) {
  // Node takes an interim response of HTTP/1.0 for the last on its connection. We wait for the final one.
  const expected = await responseSeenByNode(text.replace(/(?<=^\s*HTTP\/1\.)0(?= 1\d\d)/, '1'))
  for (const pieces of splits) expect((await responseSeenByUs(pieces)) ?? expected).toEqual(expected)
}

const property = (name, run) => test(name, run, TIMEOUT_MS)

property('valid requests are read as Node reads them, wherever they are split', () =>
  check(validRequests, 20, async (text) => {
    const seen = await requestsSeenByNode(text)
    expect(seen).not.toEqual([])
    for (const pieces of splitsOf(text)) expect(await requestsSeenByUs(pieces)).toEqual({ seen, hasRefused: false })
  }),
)

property('hostile requests are read as Node reads them or are refused, wherever they are split', () =>
  check(hostileRequests, 30, (text) => expectSameOrRefused(text, splitsOf(text))),
)

property('many more hostile requests are so read, whole and byte by byte', () =>
  check(hostileRequests, 600, (text) => expectSameOrRefused(text, [[text], [...text]])),
)

property('a valid response is read as Node reads it, wherever it is split', () =>
  check(validResponse, 15, async (text) => {
    const expected = await responseSeenByNode(text)
    expect(expected).toBeDefined()
    for (const pieces of splitsOf(text)) expect(await responseSeenByUs(pieces)).toEqual(expected)
  }),
)

property('a hostile response is read as Node reads it or fails, wherever it is split', () =>
  check(hostileResponse, 20, (text) => expectSameOrFailed(text, splitsOf(text))),
)

property('many more hostile responses are so read, whole and byte by byte', () =>
  check(hostileResponse, 600, (text) => expectSameOrFailed(text, [[text], [...text]])),
)

test('a request with a second expectation is refused alone, and the next is read as Node reads it', () => {
  const head = 'GET / HTTP/1.1\r\nHost: a.test\r\n'
  const text = `${head}Expect: 100-continue\r\nExpect: x\r\n\r\n${head}\r\n`
  return expectSameOrRefused(text, [[text], [...text]])
})
