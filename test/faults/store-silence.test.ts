import { once } from 'node:events'
import http from 'node:http'
import net from 'node:net'
import { createInterface } from 'node:readline'
import { afterAll, afterEach, beforeAll, describe, expect, onTestFinished, test } from 'vitest'
import { WebSocket, WebSocketServer } from 'ws'
import { startGateway } from '../support/gateway.js'
import { eventually, open, portOf, send, startOrigin } from '../support/http.js'
import { NO_POSTGRES, storeSettings } from '../support/stores.js'
import { Wire } from './rig.js'

const PAUSED = 'open streams are paused'
const RESUMED = 'open streams are resumed'
const CUT = 'open streams are cut'
const CACHED_BYTES = 8 * 10 ** 6
/** A stdio server that hands its conversation to the test. */
const STDIO_RELAY = 'process.stdin.pipe(net.connect(process.argv[1], "127.0.0.1")).pipe(process.stdout)'

/** One direction of a stream: `write` sends at one end, and `text` is what has arrived at the other. */
function watch(write, readable, event = 'data') {
  const stream = { write, text: '', closed: false }
  readable.on(event, (chunk) => (stream.text += chunk)).on('error', () => undefined)
  readable.on('close', () => (stream.closed = true))
  return stream
}

describe.skipIf(NO_POSTGRES)('while PostgreSQL is silent', { timeout: 90_000 }, () => {
  const responses = new Map()
  const sockets = new WebSocketServer({ noServer: true })
  const mcp = { calls: [], send: undefined }
  let origin
  let web
  let tunnelled
  let tools
  let wire
  let config
  /** It reaches the database through the wire. */
  let node
  /** It reaches the database directly. */
  let other
  let named = 0
  let endSilence

  function serveTools(socket) {
    const reply = (message) => socket.write(`${JSON.stringify({ jsonrpc: '2.0', ...message })}\n`)
    const capabilities = { tools: {}, prompts: { listChanged: true } }
    const results = {
      initialize: { protocolVersion: '2025-06-18', capabilities, serverInfo: { name: 'desk', version: '1' } },
      'tools/list': { tools: [{ name: 'wait', inputSchema: { type: 'object' } }] },
      'prompts/list': { prompts: [] },
    }
    createInterface({ input: socket.on('error', () => undefined) }).on('line', (line) => {
      const { id, method, params } = JSON.parse(line)
      if (method === 'tools/call') mcp.calls.push({ id, progressToken: params._meta.progressToken, reply })
      else if (method in results) reply({ id, result: results[method] })
      else if (id !== undefined) reply({ id, error: { code: -32601, message: 'no such method' } })
    })
  }

  function serveHttp(req, res) {
    if (req.url === '/cached') res.writeHead(200, { 'cache-control': 'max-age=600' }).end(Buffer.alloc(CACHED_BYTES))
    else if (req.url.startsWith('/hold')) responses.set(req.url, res)
    else res.end('ok')
  }

  const listen = async (handler?) => {
    const server = net.createServer(handler)
    await once(server.listen(0, '127.0.0.1'), 'listening')
    return Object.assign(server, { port: portOf(server) })
  }

  beforeAll(async () => {
    ;[origin, web, tunnelled, tools] = await Promise.all([
      startOrigin(serveHttp),
      startOrigin(serveHttp),
      listen(),
      listen(serveTools),
    ])
    origin.server.on('upgrade', (req, socket, head) =>
      sockets.handleUpgrade(req, socket, head, (peer) => sockets.emit('connection', peer)),
    )
    const settings = await storeSettings('postgres')
    wire = await Wire.to(Number(new URL(settings.store).port))
    const scope = { apis: ['shop'], tools: ['desk.*'], paths: ['/'], urls: [`${web.url}/`] }
    const write = { ...scope, class: 'write', urls: [`http://127.0.0.1:${tunnelled.port}/`] }
    const allow = { read: scope, write }
    const host = { private: true, interval: '0s', concurrency: 50 }
    config = {
      ...settings,
      lease: '60s',
      apis: { shop: { url: origin.url } },
      tools: { desk: { command: [process.execPath, '-e', STDIO_RELAY, String(tools.port)], read: ['wait'] } },
      egress: {
        contact: 'https://example.com/bot',
        hosts: { [web.host]: { ...host, kind: 'api' }, [`127.0.0.1:${tunnelled.port}`]: { ...host, tunnel: true } },
      },
      sites: {
        docs: { listen: '127.0.0.1:0', origin: origin.url, open: [{ paths: ['/open'] }] },
        trial: { listen: '127.0.0.1:0', origin: origin.url, mode: 'observe' },
      },
      profiles: {
        unmetered: { limits: { in_flight: 50 }, allow },
        metered: { limits: { in_flight: 50, bytes: '1GB' }, allow },
      },
    }
    other = await startGateway(config)
    node = await startGateway({ ...config, store: wire.through(settings.store) })
  })

  afterEach(() => endSilence?.())

  afterAll(async () => {
    await Promise.all([node?.close(), other?.close()])
    for (const server of [wire, origin, web, tunnelled, tools]) server?.close()
  })

  /** Gives a function that waits until the gateway has logged a text since this call. */
  function logFromNow(gateway) {
    const from = gateway.log.length
    return (text) => eventually(() => gateway.log.includes(text, from), 15_000)
  }

  /** Picks the connections that read rows. Pings and renewals of the lease use others. */
  const readsRows = (chunk, link) => (link.readsRows ||= chunk.includes('read\0'))

  /** Holds back what is sent to the database, or the part that `isHeld` picks, until `endSilence` is called. */
  async function silence(gateway = node, isHeld = (_chunk, _link) => true) {
    const logged = logFromNow(gateway)
    const held = []
    wire.tap = (chunk, link) => isHeld(chunk, link) && held.push(() => link.server.write(chunk))
    endSilence = () => {
      wire.tap = undefined
      for (const deliver of held.splice(0)) deliver()
    }
    await logged(PAUSED)
    return logged
  }

  /** An open route is never paused, so what was sent before this has had its chance to pass. */
  async function overtake() {
    for (let trip = 0; trip < 3; trip++) expect((await send(`${node.sites.docs}/open`)).text).toBe('ok')
  }

  const proxied = ({ token }, url) => ({ path: url, headers: { 'proxy-authorization': `Bearer ${token}` } })

  async function download(start, headers?) {
    const path = `/hold/${++named}`
    const starting = start(path)
    const res = await eventually(() => responses.get(path))
    res.writeHead(200, { 'content-type': 'text/event-stream', ...headers }).write('open')
    const response = await starting
    onTestFinished(() => response.destroy())
    return Object.assign(
      watch((text) => res.write(text), response),
      { res },
    )
  }

  const fromApi = ({ token }, gateway = node) => download((path) => open(`${gateway.url}/api/shop${path}`, { token }))

  async function upload({ token }) {
    const path = `/hold/${++named}`
    const headers = { authorization: `Bearer ${token}` }
    const request = http.request(`${node.url}/api/shop${path}`, { method: 'POST', headers, agent: false })
    onTestFinished(() => void request.destroy())
    request.on('error', () => undefined).write(Buffer.alloc(100_000))
    return watch((text) => request.write(text), (await eventually(() => responses.get(path))).req)
  }

  async function webSocket({ token }) {
    const client = new WebSocket(`${node.url}/api/shop/ws`, { headers: { authorization: `Bearer ${token}` } })
    onTestFinished(() => client.terminate())
    const [[peer]] = await Promise.all([once(sockets, 'connection'), once(client, 'open')])
    return {
      'WebSocket down': watch((text) => peer.send(text), client, 'message'),
      'WebSocket up': watch((text) => client.send(text), peer, 'message'),
    }
  }

  async function tunnel(grant) {
    const request = http.request(node.url, { method: 'CONNECT', ...proxied(grant, `127.0.0.1:${tunnelled.port}`) })
    const [[peer], [, client]] = await Promise.all([once(tunnelled, 'connection'), once(request.end(), 'connect')])
    onTestFinished(() => client.destroy())
    return {
      'tunnel down': watch((text) => peer.write(text), client),
      'tunnel up': watch((text) => client.write(text), peer),
    }
  }

  async function mcpStreams({ token }) {
    const headers = { accept: 'application/json, text/event-stream' }
    const post = (method, params) => ({ token, headers, json: { jsonrpc: '2.0', id: ++named, method, params } })
    const greeting = { protocolVersion: '2025-06-18', capabilities: {}, clientInfo: { name: 'test', version: '1' } }
    headers['mcp-session-id'] = (await node.send('/mcp/desk', post('initialize', greeting))).headers['mcp-session-id']
    const feed = await open(`${node.url}/mcp/desk`, { token, headers })
    onTestFinished(() => feed.destroy())
    const call = async (write) => {
      const starting = open(`${node.url}/mcp/desk`, post('tools/call', { name: 'wait', _meta: { progressToken: 1 } }))
      const { id, progressToken, reply } = await eventually(() => mcp.calls.shift())
      const progress = (message) =>
        reply({ method: 'notifications/progress', params: { progressToken, progress: ++named, message } })
      const finish = (text) => reply({ id, result: { content: [{ type: 'text', text }] } })
      mcp.send = reply
      progress('open')
      const response = await starting
      onTestFinished(() => response.destroy())
      return watch(write({ progress, finish }), response)
    }
    const announce = (note) => mcp.send({ method: 'notifications/prompts/list_changed', params: { note } })
    return {
      'MCP progress': await call(({ progress }) => progress),
      'MCP reply': await call(({ finish }) => finish),
      'MCP notifications': watch(announce, feed),
    }
  }

  async function streamsAtEveryDoor(grant) {
    return {
      'API reply': await fromApi(grant),
      'API upload': await upload(grant),
      'egress reply': await download((path) => open(node.url, proxied(grant, web.url + path))),
      'site reply': await download((path) => open(node.sites.docs + path, { token: grant.token })),
      ...(await webSocket(grant)),
      ...(await tunnel(grant)),
      ...(await mcpStreams(grant)),
    }
  }

  const namesOf = (streams, holds) => Object.keys(streams).filter((name) => holds(streams[name]))
  const hasLateText = ({ text }) => text.includes('late')

  test.each(['unmetered', 'metered'])(
    'no byte passes at any door, and none is lost, if bytes are %s',
    async (profile) => {
      const streams = await streamsAtEveryDoor(await node.issue(profile))
      const logged = await silence()
      for (const stream of Object.values(streams)) stream.write('late')
      await overtake()
      expect(namesOf(streams, (stream) => hasLateText(stream) || stream.closed)).toEqual([])
      endSilence()
      await logged(RESUMED)
      await expect.poll(() => namesOf(streams, hasLateText), { timeout: 15_000 }).toEqual(Object.keys(streams))
      expect(namesOf(streams, ({ closed }) => closed)).toEqual(['MCP reply'])
    },
  )

  test("the streams of a grant whose parent is revoked meanwhile are cut unread, and another's go on", async () => {
    const parent = await node.issue('unmetered')
    const child = (await node.send('/v1/grant/delegate', { token: parent.token, json: { agent: 'child' } })).json
    const streams = await streamsAtEveryDoor(child)
    const bystander = await fromApi(await node.issue('unmetered'))
    await silence()
    await other.revoke(parent.id)
    for (const stream of [bystander, ...Object.values(streams)]) stream.write('late')
    await overtake()
    endSilence()
    await expect.poll(() => namesOf(streams, ({ closed }) => !closed), { timeout: 15_000 }).toEqual([])
    expect(namesOf(streams, hasLateText)).toEqual([])
    await eventually(() => hasLateText(bystander))
  })

  test('a revoked stream passes no byte if pings are answered but grants cannot be read', async () => {
    const grant = await node.issue('unmetered')
    const stream = await fromApi(grant)
    await silence(node, readsRows)
    await other.revoke(grant.id)
    stream.write('late')
    await overtake()
    endSilence()
    await eventually(() => stream.closed)
    expect(stream.text).toBe('open')
  })

  test('a cached reply stops for a client that had not read it yet', async () => {
    const grant = await node.issue('unmetered')
    await send(node.url, proxied(grant, `${web.url}/cached`))
    const response = await open(node.url, proxied(grant, `${web.url}/cached`))
    expect(response.headers['cache-status']).toMatch(/hit/)
    await silence()
    const stream = watch(undefined, response)
    // What the operating system had buffered still arrives.
    await eventually(async () => {
      const before = stream.text.length
      await overtake()
      return stream.text.length === before
    })
    expect(stream.text.length).toBeLessThan(CACHED_BYTES)
    endSilence()
    await eventually(() => stream.text.length === CACHED_BYTES)
  })

  test('a site that is only observed is not paused', async () => {
    const { token } = await node.issue('unmetered')
    const stream = await download((path) => open(node.sites.trial + path, { token }))
    await silence()
    stream.write('late')
    await eventually(() => hasLateText(stream))
  })

  test('a stream that must draw more bytes while connections are refused waits for the database', async () => {
    const grant = await node.issue('metered')
    const stream = await fromApi(grant)
    const logged = logFromNow(node)
    const body = 'x'.repeat(4 * 2 ** 20)
    endSilence = () => {
      wire.down = false
    }
    wire.down = true
    wire.cutAll()
    stream.res.end(body)
    await logged(PAUSED)
    endSilence()
    await eventually(() => stream.closed)
    expect(stream.text.length).toBe('open'.length + body.length)
    const [settle] = await eventually(async () => {
      const settles = await other.ledger({ grant: grant.id, event: 'settle' })
      return settles.length > 0 && settles
    })
    expect(settle).toMatchObject({ outcome: 'ok', bytes: stream.text.length })
    expect(await other.verify()).toMatchObject({ ok: true })
  })

  test('an MCP stream that has too much held back is cut off', async () => {
    const streams = await mcpStreams(await node.issue('unmetered'))
    const flooded = [streams['MCP progress'], streams['MCP notifications']]
    await silence()
    for (const stream of flooded) for (let mib = 0; mib < 17; mib++) stream.write('x'.repeat(2 ** 20))
    await eventually(() => flooded.every(({ closed }) => closed))
    expect(flooded.filter(({ text }) => text.includes('xxx'))).toEqual([])
  })

  test('two hundred paid streams all arrive whole, and are settled as such', async () => {
    const grants = await Promise.all([1, 2, 3, 4].map(() => node.issue('metered')))
    const streams = await Promise.all(Array.from({ length: 200 }, (_, index) => fromApi(grants[index % 4])))
    await silence()
    for (const { res } of streams) res.end('late')
    await overtake()
    expect(streams.filter(hasLateText)).toEqual([])
    endSilence()
    await eventually(() => streams.every(({ closed }) => closed))
    expect(new Set(streams.map(({ text }) => text))).toEqual(new Set(['openlate']))
    const outcomes = async () => {
      const settles = await Promise.all(grants.map(({ id }) => other.ledger({ grant: id, event: 'settle' })))
      return settles.flat().map(({ outcome }) => outcome)
    }
    await expect.poll(outcomes, { timeout: 15_000 }).toEqual(Array(200).fill('ok'))
  })

  test('streams are cut unread once the lease has lapsed, and a call that was sent is told so', async () => {
    const hasty = await startGateway({ ...config, store: wire.through(config.store), lease: '3s' })
    onTestFinished(() => hasty.close())
    const grant = await hasty.issue('unmetered')
    const stream = await fromApi(grant, hasty)
    const unanswered = hasty.send('/api/shop/hold/unanswered', { token: grant.token })
    await eventually(() => responses.has('/hold/unanswered'))
    const logged = await silence(hasty)
    stream.write('late')
    await logged(CUT)
    await eventually(() => stream.closed)
    expect(stream.text).toBe('open')
    const detail = expect.stringContaining('may have been carried out')
    expect((await unanswered).json).toMatchObject({ code: 'store_unavailable', admitted: true, detail })
  })

  test('a pause ends with the lease if the database answers everything but reads of grants', async () => {
    const hasty = await startGateway({ ...config, store: wire.through(config.store), lease: '3s' })
    onTestFinished(() => hasty.close())
    const stream = await fromApi(await hasty.issue('unmetered'), hasty)
    let isAllSilent = true
    const logged = await silence(hasty, (chunk, link) => readsRows(chunk, link) || isAllSilent)
    isAllSilent = false
    for (const link of wire.links) if (!link.readsRows) link.cut()
    stream.write('late')
    await logged(CUT)
    await eventually(() => stream.closed)
    expect(stream.text).toBe('open')
  })
})
