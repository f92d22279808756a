// Tool calls through the gateway and through mcp-proxy, each with its own copy of one echo server.
import { freePort, send } from '../test/support/http.js'
import { ECHO, ENVELOPE, MCP_HEADERS, MODERN } from './doors.js'

const PROXY = `${import.meta.dirname}/../node_modules/.bin/mcp-proxy`

const ROWS = [
  { title: 'a small result', era: 'legacy', bytes: 0, connections: 64 },
  { title: 'a small result', era: 'modern', bytes: 0, connections: 64 },
  { title: 'a result of 1 MiB', era: 'legacy', bytes: 2 ** 20, connections: 4 },
  { title: 'a result of 8 MiB', era: 'legacy', bytes: 8 * 2 ** 20, connections: 2 },
]

export default async function mcp(bench) {
  const gateway = await bench.gateway({
    tools: { echo: { command: ECHO, read: ['echo'], env: { API_KEY: 'a-secret-to-redact' } } },
    profiles: {
      job: {
        limits: { calls: 1e9, in_flight: 1000 },
        allow: { echo: { tools: ['echo.*'], when: 'size(args.text) <= 100', calls: 1e9 } },
      },
    },
  })
  const { token } = await gateway.issue('job')
  const port = await freePort()
  // Without its store of past events, which only costs it time and memory here.
  const flags = ['--host', '127.0.0.1', '--port', port, '--server', 'stream', '--no-eventStore']
  const pid = await bench.start([process.execPath, PROXY, ...flags, '--', ...ECHO], port)

  const relays = [
    { name: 'Metegate', gateway, url: `${gateway.url}/mcp/echo`, headers: { authorization: `Bearer ${token}` } },
    { name: 'mcp-proxy', pid, url: `http://127.0.0.1:${port}/mcp` },
  ]
  for (const row of ROWS) {
    const contenders = relays.map((relay) => contender(bench, relay, row))
    const revision = row.era === 'modern' ? MODERN : '2025-11-25'
    await bench.compare(`Tools door, MCP ${revision}, ${row.title}, ${row.connections} connections`, contenders)
  }
}

function contender(bench, relay, { era, bytes, connections }) {
  const params = { name: 'echo', arguments: { text: 'hello', bytes }, _meta: era === 'modern' ? ENVELOPE : undefined }
  const call = (id) => JSON.stringify({ jsonrpc: '2.0', id, method: 'tools/call', params })
  // Each run has a session of its own, so that its ids meet none left over from the last.
  async function load(seconds) {
    const headers = { ...MCP_HEADERS, ...relay.headers, ...(await opening(relay, era)) }
    const [before, after] = call('ID').split('"ID"')
    const lua = `local id = 0
      function request()
        id = id + 1
        return wrk.format("POST", nil, nil, [[${before}]] .. id .. [[${after}]])
      end`
    return bench.wrk({ url: relay.url, headers, lua, connections, holds: bytes === 0 ? 'hello' : 'eighty' }, seconds)
  }
  return { ...relay, load }
}

/** The headers that a call needs in this era. */
async function opening({ url, headers }, era) {
  if (era === 'modern') return { 'mcp-protocol-version': MODERN, 'mcp-method': 'tools/call', 'mcp-name': 'echo' }
  const params = { protocolVersion: '2025-11-25', capabilities: {}, clientInfo: { name: 'bench', version: '1' } }
  const post = (message, more) =>
    send(url, { headers: { ...MCP_HEADERS, ...headers, ...more }, json: { jsonrpc: '2.0', ...message } })
  const greeted = await post({ id: 0, method: 'initialize', params })
  const session = {
    'mcp-session-id': greeted.headers['mcp-session-id'],
    'mcp-protocol-version': params.protocolVersion,
  }
  await post({ method: 'notifications/initialized' }, session)
  return session
}
