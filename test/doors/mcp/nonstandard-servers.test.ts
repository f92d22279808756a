// Servers and clients that keep to less of the protocol than the official ones.
import { text } from 'node:stream/consumers'
import { expect, test } from 'vitest'
import { BareClient, jsonOf, refusalOf, textOf } from './clients.ts'
import { listening, start } from './gateway.ts'
import { homemade, stdio } from './servers.ts'

async function setUp(desk, era = 'legacy', options = {}) {
  const gateway = await start({ tools: { desk }, limits: { calls: 100 } })
  const grant = await gateway.issue()
  const open = (one = era) => BareClient.open(one, `${gateway.url}/mcp`, grant.token, options)
  return { gateway, grant, open, client: await open() }
}

test('a log on standard output is not a reply, and a sloppy reply still ends its call', async () => {
  const { client } = await setUp(homemade())
  for (const name of ['desk__noisy', 'desk__quoted_id']) expect(textOf(await client.call(name))).toBe('heard')
  for (const name of ['desk__bare_error', 'desk__codeless_error']) {
    expect((await client.call(name)).error).toEqual({ code: -32603, message: 'it broke' })
  }
})

test('a server that exits on unknown methods keeps running when a modern client joins a legacy one', async () => {
  const { client, open } = await setUp(homemade())
  const pid = textOf(await client.call('desk__pid'))
  expect(textOf(await (await open('modern')).call('desk__pid'))).toBe(pid)
})

test('a server is not sent what only /mcp advertises', async () => {
  const { gateway, grant, client } = await setUp(homemade())
  const pid = textOf(await client.call('desk__pid'))
  const params = { ref: { type: 'ref/prompt', name: 'desk__greet' }, argument: { name: 'a', value: '' } }
  expect((await client.ask('completion/complete', params)).error.code).toBe(-32601)
  for (const method of ['resources/read', 'resources/subscribe']) {
    expect((await client.ask(method, { uri: 'test://a' })).error.code).toBe(-32601)
  }
  expect(textOf(await client.call('desk__pid'))).toBe(pid)
  expect((await gateway.budget(grant.token)).limits.remaining.calls).toBe(98)
})

test('a client gets JSON unless it accepts events, and events if it accepts nothing else', async () => {
  const { client } = await setUp(stdio())
  const call = (name, accept) => client.send('tools/call', { name }, { headers: { accept } })
  for (const accept of ['application/json', '*/*', '']) {
    expect(textOf((await (await call('desk__levels', accept)).json()).result)).toBe('logged')
  }
  expect((await call('desk__echo', 'text/event-stream')).headers.get('content-type')).toBe('text/event-stream')
})

test('a progress token in another case, which could name another caller’s call, reaches no server', async () => {
  const { client } = await setUp(stdio())
  const { params } = jsonOf(await client.call('desk__raw', {}, { _meta: { ProgressToken: 3, other: 1 } }))
  expect(params._meta).toEqual({ other: 1 })
})

test('an answer with `"error": null` beside its result is an answer', async () => {
  const { client } = await setUp(stdio(), 'legacy', { capabilities: { elicitation: {} } })
  const next = await client.stream('tools/call', { name: 'desk__confirm', arguments: { label: 'x' } })
  await client.post({ id: (await next()).id, error: null, result: { action: 'accept', content: { name: 'Ada' } } })
  expect(jsonOf((await next()).result).answer).toEqual({ name: 'Ada' })
})

/** A 2025 server over HTTP. `called` answers tool calls. */
function overHttp(called) {
  return listening(async (req, res) => {
    const { id, method } = JSON.parse((await text(req)) || '{}')
    const send = (status, message) =>
      res
        .writeHead(status, { 'content-type': 'application/json', 'mcp-session-id': 'one' })
        .end(JSON.stringify({ jsonrpc: '2.0', id, ...message }))
    if (method === 'tools/call') called(send)
    else if (id === undefined) res.writeHead(req.method === 'POST' ? 202 : 405).end()
    else send(200, { result: { protocolVersion: '2025-11-25', capabilities: {}, tools: [] } })
  })
}

test('a tool’s own complaint about a session is not a lost session: the call is neither repeated nor refunded', async () => {
  let calls = 0
  const message = 'Invalid session ID for the browser'
  const url = await overHttp((send) => send(400, { error: { code: -32602, message, data: ++calls } }))
  const { gateway, grant, client } = await setUp({ url, read: ['*'] })
  expect((await client.call('desk__click')).error).toMatchObject({ message, data: 1 })
  expect([calls, (await gateway.budget(grant.token)).limits.remaining.calls]).toEqual([1, 99])
})

test('a result or a request of too many members fails at once, naming the limit', async () => {
  const many = Object.fromEntries(Array.from({ length: 100_001 }, (_, index) => [`k${index}`, 0]))
  const { client } = await setUp({ url: await overHttp((send) => send(200, { result: many })), read: ['*'] })
  expect(textOf(await client.call('desk__click'))).toMatch(/upstream_failed.*limit of 100000 members/)
  expect(textOf(await client.call('desk__click', {}, many))).toMatch(/too_large.*limit of 100000 members/)
})

test.each(['application/json', 'text/event-stream'])(
  'a reply in %s is read after a byte order mark, and refused past 64 MiB',
  async (type) => {
    const url = await listening(async (req, res) => {
      const { id, params } = JSON.parse((await text(req)) || '{}')
      if (id === undefined) return res.writeHead(req.method === 'POST' ? 202 : 405).end()
      const content = [{ type: 'text', text: 'x'.repeat(params.arguments?.bytes ?? 0) }]
      const message = JSON.stringify({ jsonrpc: '2.0', id, result: { content } })
      res
        .writeHead(200, { 'content-type': type })
        .end(`\uFEFF${type.includes('json') ? message : `data: ${message}\n\n`}`)
    })
    const { client } = await setUp({ url, read: ['*'] })
    expect(textOf(await client.call('desk__big', { bytes: 3 }))).toBe('xxx')
    expect(textOf(await client.call('desk__big', { bytes: 65 * 2 ** 20 }))).toContain('over the limit of 64 MiB')
  },
)

test('a call that waits for its server’s list of tools is cut when the grant is revoked', async () => {
  const url = await listening(async (req, res) => {
    const { id, method } = JSON.parse(await text(req))
    if (method !== 'server/discover') return
    const result = { supportedVersions: ['2026-07-28'], capabilities: {} }
    res.writeHead(200, { 'content-type': 'application/json' }).end(JSON.stringify({ jsonrpc: '2.0', id, result }))
  })
  const { gateway, grant, client } = await setUp({ url, read: ['*'], shared: true }, 'modern')
  const called = client.call('desk__echo')
  await gateway.entry({ event: 'draw' })
  await gateway.revoke(grant.id)
  expect(refusalOf(await called).code).toBe('revoked')
  expect((await gateway.entry({ event: 'settle' })).outcome).toBe('not_sent')
}, 30_000)
