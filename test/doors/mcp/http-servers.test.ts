// Ordinary HTTP servers: behind a firewall, behind a redirect, and just restarted.
import { text } from 'node:stream/consumers'
import { expect, test } from 'vitest'
import { BareClient, textOf } from './clients.ts'
import { listening, start } from './gateway.ts'

const JSON_TYPE = { 'content-type': 'application/json' }

/** A legacy server with sessions. `before` may answer a request in its place, and `onUnknown` answers a lost session. */
async function sessionServer({ before, onUnknown }: Untyped) {
  const server = { url: '', session: 1, calls: 0 }
  server.url = await listening(async (req, res) => {
    const { id, method } = JSON.parse((await text(req)) || '{}')
    if (before?.(req, res)) return
    if (method !== 'initialize' && req.headers['mcp-session-id'] !== String(server.session)) return onUnknown(res, id)
    if (id === undefined) return res.writeHead(req.method === 'POST' ? 202 : 405).end()
    const content = method === 'tools/call' && [{ type: 'text', text: `call ${++server.calls}` }]
    const result = content
      ? { content }
      : { protocolVersion: '2025-11-25', capabilities: {}, tools: [{ name: 'count' }] }
    res
      .writeHead(200, { ...JSON_TYPE, 'mcp-session-id': server.session })
      .end(JSON.stringify({ jsonrpc: '2.0', id, result }))
  })
  return server
}

const rpcError = (status, code, message) => (res, id) =>
  res.writeHead(status, JSON_TYPE).end(JSON.stringify({ jsonrpc: '2.0', id, error: { code, message } }))
const plain = (status, message) => (res) => res.writeHead(status, { 'content-type': 'text/plain' }).end(message)

async function agentOf(tools) {
  const readable = Object.entries<Untyped>(tools).map(([name, url]) => [name, { url, read: ['*'] }])
  const gateway = await start({ tools: Object.fromEntries(readable), limits: { calls: 100 } })
  const { token } = await gateway.issue()
  return { gateway, token, agent: new BareClient('legacy', `${gateway.url}/mcp`, token) }
}

test('however a restarted server reports the old session, calls and lists go to a new one, once each', async () => {
  const ways = {
    notFound: plain(404, ''),
    notFoundAsInternal: rpcError(404, -32603, 'Session not found'),
    notFoundAsParams: rpcError(404, -32602, 'No such thing'),
    badRequest: rpcError(400, -32000, 'Bad Request: No valid session ID provided'),
    badRequestInText: plain(400, 'Invalid or missing session ID'),
    bareBadRequest: plain(400, ''),
    unauthorized: plain(401, 'Unauthorized: Session not found'),
    gone: plain(410, ''),
    internal: rpcError(500, -32603, 'No transport found for sessionId'),
    asReply: rpcError(200, -32001, 'Session expired'),
  }
  const starting = Object.entries(ways).map(async ([name, onUnknown]) => [name, await sessionServer({ onUnknown })])
  const servers: Record<string, Untyped> = Object.fromEntries(await Promise.all(starting))
  const names = Object.keys(servers)
  const { agent } = await agentOf(Object.fromEntries(names.map((name) => [name, servers[name].url])))
  const restart = () => names.map((name) => servers[name].session++)
  const listed = async () => (await agent.toolNames()).filter((tool) => tool.endsWith('__count'))
  await listed()

  restart()
  const callTwice = async (name) => {
    const results = await Promise.all([agent.call(`${name}__count`), agent.call(`${name}__count`)])
    return [name, ...results.map(textOf).sort()]
  }
  expect(await Promise.all(names.map(callTwice))).toEqual(names.map((name) => [name, 'call 1', 'call 2']))
  restart()
  expect(await listed()).toEqual(names.map((name) => `${name}__count`))
})

test('a server that fails every request with a 500 has not lost its session, so the call is not repeated', async () => {
  let failed = 0
  const server = await sessionServer({ before: (_, res) => server.calls > 0 && ++failed && res.writeHead(500).end() })
  const { agent } = await agentOf({ desk: server.url })
  await agent.call('desk__count')
  expect(textOf(await agent.call('desk__count'))).toContain('may or may not have taken effect')
  expect(failed).toBe(1)
})

test.each([301, 302, 307, 308])('a %i within the origin is followed, and a circle of them ends', async (status) => {
  const redirect = (res, location) => res.writeHead(status, { location }).end()
  const server = await sessionServer({ before: ({ url }, res) => url === '/mcp' && redirect(res, '/mcp/') })
  const circle = await listening((req, res) => redirect(res, req.url))
  const { agent } = await agentOf({ desk: `${server.url}/mcp`, circle })
  expect(textOf(await agent.call('desk__count'))).toBe('call 1')
  expect(textOf(await agent.call('circle__count'))).toContain('in a circle')
})

test('a server, a policy engine and a webhook each get a User-Agent', async () => {
  const agents = {}
  const before = (req, res) => {
    agents[req.url] = req.headers['user-agent']
    return req.url !== '/mcp' && res.writeHead(200, JSON_TYPE).end('{"result":true}')
  }
  const { url } = await sessionServer({ before })
  const allow = { act: { class: 'irreversible', tools: ['desk.*'], calls: 1, approve: { engine: `${url}/engine` } } }
  const gateway = await start({ tools: { desk: { url: `${url}/mcp` } }, notify: `${url}/hook`, allow })
  const agent = new BareClient('legacy', `${gateway.url}/mcp`, (await gateway.issue()).token)
  for (let nth = 0; nth < 2; nth++) await agent.call('desk__count')
  const named = expect.stringMatching(/^Metegate\//)
  await expect.poll(() => agents, { timeout: 30_000 }).toEqual({ '/mcp': named, '/engine': named, '/hook': named })
})
