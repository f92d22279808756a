// Two nodes on one PostgreSQL, behind a balancer that knows nothing of sessions.
import { request } from 'node:http'
import { pipeline } from 'node:stream'
import { expect, test } from 'vitest'
import { NO_POSTGRES } from '../../support/stores.js'
import { BareClient, connect, ERAS, jsonOf, refusalOf } from './clients.ts'
import { listening, start } from './gateway.ts'
import { stdio } from './servers.ts'

async function twoNodes() {
  const config = { tools: { desk: stdio() }, limits: { calls: 4 } }
  const first = await start(config, 'postgres')
  return [first, await start(config, first)]
}

function roundRobin(nodes) {
  let turn = 0
  return listening((req, res) => {
    const { method, headers } = req
    const onward = request(nodes[turn++ % nodes.length].url + req.url, { method, headers }, (reply) => {
      res.writeHead(reply.statusCode, reply.headers).flushHeaders()
      pipeline(reply, res, () => undefined)
    })
    req.pipe(onward.on('error', () => res.destroy()))
  })
}

test.skipIf(NO_POSTGRES).each(ERAS)('a %s client lists and calls tools on both, from one budget', async (era) => {
  const nodes = await twoNodes()
  const client = await connect(era, `${await roundRobin(nodes)}/mcp`, (await nodes[0].issue()).token)
  const inspect = () => client.callTool({ name: 'desk__inspect', arguments: {} })
  for (const _ of nodes) expect((await client.listTools()).tools.map(({ name }) => name)).toContain('desk__echo')
  const pids = new Set()
  for (let call = 0; call < 4; call++) pids.add(jsonOf(await inspect()).pid)
  expect(pids.size).toBe(2)
  expect(refusalOf(await inspect()).code).toBe('exhausted')
})

test.skipIf(NO_POSTGRES)('a session keeps its handshake on another node, and stays its grant’s own', async () => {
  const [first, second] = await twoNodes()
  const [{ token }, stranger] = [await first.issue(), await first.issue()]
  const options = { version: '2025-03-26', capabilities: { elicitation: {} } }
  const { session } = await BareClient.open('legacy', `${first.url}/mcp`, token, options)
  const at = (path, holder, id = session) =>
    Object.assign(new BareClient('legacy', second.url + path, holder), { session: id })
  const altered = session.replace('2025-03-26', '2025-06-18')
  for (const other of [at('/mcp', stranger.token), at('/mcp/desk', token), at('/mcp', token, altered)]) {
    expect((await other.send('ping')).status).toBe(404)
  }
  expect(jsonOf(await at('/mcp', token).call('desk__inspect')).capabilities).toEqual({ elicitation: {} })
  expect((await at('/mcp', token).call('desk__link')).content[0].type).toBe('text')
})
