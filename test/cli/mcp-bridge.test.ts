// `metegate mcp`, and what else takes a gateway in a process of its own.
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { text } from 'node:stream/consumers'
import { StdioClientTransport as StdioV2 } from '@modelcontextprotocol/client/stdio'
import { StdioClientTransport as StdioV1 } from '@modelcontextprotocol/sdk/client/stdio.js'
import { describe, expect, onTestFinished, test } from 'vitest'
import { BareClient, ERAS, jsonOf, officialClient, refusalOf } from '../doors/mcp/clients.ts'
import { configWith, start } from '../doors/mcp/gateway.ts'
import { stdio } from '../doors/mcp/servers.ts'
import { CLI, startGateway } from '../support/gateway.js'
import { eventually, freePort } from '../support/http.js'
import { STORES } from '../support/stores.js'

async function bridged(era, args, env, options) {
  const client = officialClient(era, options)
  const Transport = era === 'legacy' ? StdioV1 : StdioV2
  await client.connect(new Transport({ command: process.execPath, args: [CLI, 'mcp', ...args], env }))
  return client
}

/** Feeds the bridge its whole input at once. */
async function piped(input, env) {
  const child = spawn(process.execPath, [CLI, 'mcp'], { env })
  child.stdin.end(input)
  const [out, err, [code]] = await Promise.all([text(child.stdout), text(child.stderr), once(child, 'exit')])
  return { lines: out.split('\n').filter(Boolean), err, code }
}

async function spawned(settings, options?) {
  const gateway = await startGateway(configWith(settings), options)
  onTestFinished(() => gateway.close())
  return gateway
}

test.each(ERAS)('a %s host lists, calls, answers questions and cancels over stdio', async (era) => {
  const gateway = await start({ tools: { desk: stdio(era) }, limits: { calls: 3 } })
  const env = { METEGATE_URL: gateway.url, METEGATE_TOKEN: (await gateway.issue()).token }
  const client = await bridged(era, [], env, { elicit: () => ({ action: 'accept', content: { name: 'Ada' } }) })
  expect((await client.listTools()).tools.map(({ name }) => name)).toContain('desk__echo')
  const confirmed = await client.callTool({ name: 'desk__confirm', arguments: { label: 'x' } })
  expect(jsonOf(confirmed).answer).toEqual({ name: 'Ada' })

  const abort = new AbortController()
  const hold = { name: 'desk__hold', arguments: { label: 'slow' } }
  const options = { signal: abort.signal, onprogress: () => abort.abort() }
  await expect(
    era === 'legacy' ? client.callTool(hold, undefined, options) : client.callTool(hold, options),
  ).rejects.toThrow()
  await gateway.entry({ event: 'settle', target: 'desk.hold' })
  expect(jsonOf(await client.callTool({ name: 'desk__inspect', arguments: {} })).cancelled).toEqual(['slow'])
  expect(refusalOf(await client.callTool({ name: 'desk__echo', arguments: {} })).code).toBe('exhausted')
})

test('piped input is answered before the bridge exits, and each fault says what it is', async () => {
  const gateway = await start({ tools: { desk: stdio() } })
  const env = { METEGATE_URL: gateway.url, METEGATE_TOKEN: (await gateway.issue()).token }
  const call = '{"jsonrpc":"2.0","id":9007199254740993,"method":"tools/call","params":{"name":"desk__exact"}}\r\n'
  const unused = `http://127.0.0.1:${await freePort()}`
  const [good, stranger, down, tokenless] = await Promise.all([
    piped(`not json\r\n${call}`, env),
    piped(call, { ...env, METEGATE_TOKEN: 'wrong' }),
    piped(call, { ...env, METEGATE_URL: unused }),
    piped('', { METEGATE_URL: gateway.url }),
  ])
  expect([good.code, JSON.parse(good.lines[0]).error.code]).toEqual([0, -32700])
  expect(good.lines[1]).toMatch(/^{"jsonrpc":"2.0","id":9007199254740993,.*"n":9007199254740993/)
  expect(JSON.parse(stranger.lines[0]).error.data.code).toBe('no_grant')
  expect(JSON.parse(down.lines[0]).error.message).toContain('could not be reached (ECONNREFUSED)')
  expect([tokenless.code, tokenless.err]).toEqual([1, expect.stringContaining('METEGATE_TOKEN')])
})

test('with --profile the bridge has a grant for as long as it runs, through a restart of the gateway', async () => {
  const listen = { gateway: `127.0.0.1:${await freePort()}`, admin: `127.0.0.1:${await freePort()}` }
  const gateway = await spawned({ listen, tools: { desk: stdio() } })
  const args = ['desk', '--config', gateway.file, '--profile', 'job']
  const client = await bridged('legacy', args, {}, { elicit: () => ({ action: 'decline' }) })
  const inspect = async () => jsonOf(await client.callTool({ name: 'inspect', arguments: {} }))
  const before = await inspect()
  expect(await gateway.stop()).toBe(0)
  await gateway.start()
  expect((await inspect()).capabilities).toEqual(before.capabilities)
  await client.close()
  const [revoked] = await eventually(async () => {
    const entries = await gateway.ledger({ event: 'revoke' })
    return entries.length > 0 && entries
  })
  expect(revoked.agent).toBe('mcp')
})

describe.each(STORES)('on %s', (store) => {
  test('budgets and what is known of each tool outlast the gateway', async () => {
    const gateway = await spawned({ tools: { desk: stdio() }, limits: { calls: 2 } }, { store })
    const { token } = await gateway.issue('job')
    const open = () => BareClient.open('modern', `${gateway.url}/mcp`, token)
    const first = await open()
    await first.toolNames()
    await first.call('desk__redescribe', { tool: 'search' })
    await first.toolNames()
    await gateway.stop()
    await gateway.start()

    // The new process describes the tool as it did at first, which is a change from what was last seen.
    const second = await open()
    await second.toolNames()
    expect((await gateway.ledger({ event: 'note' })).map(({ target }) => target)).toEqual([
      'desk.search',
      'desk.search',
    ])
    const results = await Promise.all([second.call('desk__echo'), second.call('desk__echo')])
    expect(results.map((result) => refusalOf(result)?.code).sort()).toEqual(['exhausted', undefined])
  })
})
