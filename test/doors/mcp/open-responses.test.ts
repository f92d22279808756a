// What becomes of an HTTP server's response when the gateway needs no more of it.
import { text } from 'node:stream/consumers'
import { expect, test } from 'vitest'
import { eventually, send } from '../../support/http.js'
import { listening, start } from './gateway.js'

const EVENTS = { 'content-type': 'text/event-stream' }
const GREETING = { protocolVersion: '2025-06-18', capabilities: { tools: {} }, serverInfo: { name: 's', version: '1' } }
const DONE = { content: [{ type: 'text', text: 'done' }] }
const event = (id, result) => `id: ${id}\ndata: ${JSON.stringify({ jsonrpc: '2.0', id, result })}\n\n`

/** A gateway before a server that ends no response, unless `onCall` does. `unended` are those still open. */
async function behind(onCall, onGet: Untyped = (res) => res.writeHead(405, EVENTS).flushHeaders()) {
  const unended = new Set()
  const url = await listening(async (req, res) => {
    unended.add(res.on('close', () => unended.delete(res)))
    if (req.method === 'GET') return onGet(res, req)
    const { id, method } = JSON.parse(await text(req))
    if (id === undefined) return res.writeHead(202).flushHeaders()
    if (method === 'tools/call') return onCall(res, id)
    res.writeHead(200, EVENTS).write(event(id, method === 'initialize' ? GREETING : { tools: [] }))
  })
  const gateway = await start({ tools: { desk: { url, read: ['*'] } } })
  const { token } = await gateway.issue()
  const json = { jsonrpc: '2.0', id: 1, method: 'tools/call', params: { name: 'work' } }
  const call = async () => (await send(`${gateway.url}/mcp/desk`, { token, json })).json.result.content[0].text
  return { unended, call }
}

test('streams that a server leaves open after its answers are few at any time, and all are closed', async () => {
  const { unended, call } = await behind((res, id) => res.writeHead(200, EVENTS).write(event(id, DONE)))
  for (let round = 0; round < 10; round++) {
    expect(await Promise.all(Array.from({ length: 15 }, call))).toEqual(Array(15).fill('done'))
    expect(unended.size).toBeLessThan(100)
  }
  await eventually(() => unended.size === 0, 10_000)
})

test('an error whose body never ends fails the call, and is closed', async () => {
  const { unended, call } = await behind((res) => res.writeHead(500, EVENTS).write(': sorry\n\n'))
  expect(await call()).toContain('answered with HTTP 500')
  await eventually(() => unended.size === 0, 10_000)
})

test('a resumed stream is closed once it has brought the answer', async () => {
  const { unended, call } = await behind(
    (res, id) => res.writeHead(200, EVENTS).end(`id: ${id}\nretry: 1\ndata:\n\n`),
    (res, { headers }) => {
      const id = headers['last-event-id']
      res.writeHead(id === undefined ? 405 : 200, EVENTS).write(event(Number(id), DONE))
    },
  )
  expect(await call()).toBe('done')
  await eventually(() => unended.size === 0, 10_000)
})

test('a call’s stream is closed when its answer comes on the session’s stream', async () => {
  let session
  const { unended, call } = await behind(
    async (res, id) => {
      res.writeHead(200, EVENTS).flushHeaders()
      await eventually(() => session)
      session.write(event(id, DONE))
    },
    (res) => {
      session = res.writeHead(200, EVENTS)
    },
  )
  expect(await call()).toBe('done')
  await eventually(() => unended.size === 1 && unended.has(session), 10_000)
})

test('a server that ends its stream just after the answer keeps its connection', async () => {
  const answered = []
  const { call } = await behind((res, id) => {
    answered.push({ res, socket: res.socket })
    res.writeHead(200, EVENTS).write(event(id, DONE))
  })
  for (let count = 0; count < 10; count++) {
    expect(await call()).toBe('done')
    answered.at(-1).res.end()
  }
  expect(answered.filter(({ socket }) => socket.destroyed)).toEqual([])
  expect(new Set(answered.map(({ socket }) => socket)).size).toBeLessThan(answered.length)
})
