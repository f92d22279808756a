// Clients and servers that we did not write, with the gateway between them.

import { randomUUID } from 'node:crypto'
import { readFileSync, realpathSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { getRequestListener } from '@hono/node-server'
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js'
import { McpServer } from '@modelcontextprotocol/sdk/server/mcp.js'
import { StreamableHTTPServerTransport } from '@modelcontextprotocol/sdk/server/streamableHttp.js'
import { ListRootsRequestSchema, LoggingMessageNotificationSchema } from '@modelcontextprotocol/sdk/types.js'
import { createMcpHandler } from '@modelcontextprotocol/server'
import { describe, expect, test } from 'vitest'
import { connect, ERAS, jsonOf, officialClient, refusalOf, textOf } from './clients.ts'
import { sdkServer } from './fixture/sdk-server.js'
import { listening, overStores, scratch, start } from './gateway.ts'
import { official } from './servers.ts'

describe.each(overStores(ERAS))('the official %s client, on %s', (era, store) => {
  test('reads and writes files as far as its grant goes', async () => {
    const folder = realpathSync(scratch())
    const path = join(folder, 'note.txt')
    writeFileSync(path, 'première')
    const gateway = await start(
      {
        tools: { fs: official('filesystem', [folder], { read: ['read_*', 'list_*'], write: ['write_file'] }) },
        allow: { look: { tools: ['fs.*'] }, edit: { class: 'write', tools: ['fs.write_file'], calls: 1 } },
      },
      store,
    )
    const grant = await gateway.issue()
    const client = await connect(era, `${gateway.url}/mcp`, grant.token)

    const names = (await client.listTools()).tools.map(({ name }) => name)
    expect(names).toEqual(expect.arrayContaining(['fs__read_text_file', 'fs__write_file', 'metegate__budget']))
    expect(names).not.toContain('fs__move_file')
    const read = await client.callTool({ name: 'fs__read_text_file', arguments: { path } })
    expect(read.structuredContent).toEqual({ content: 'première' })

    const write = (content) => client.callTool({ name: 'fs__write_file', arguments: { path, content } })
    expect((await write('second')).isError).toBeFalsy()
    expect(refusalOf(await write('third')).code).toBe('exhausted')
    const move = await client.callTool({ name: 'fs__move_file', arguments: { source: path, destination: `${path}2` } })
    expect(refusalOf(move).code).toBe('out_of_scope')
    expect(readFileSync(path, 'utf8')).toBe('second')
    const draws = await gateway.ledger({ grant: grant.id, event: 'draw' })
    expect(draws.map(({ target }) => target)).toEqual(['fs.read_text_file', 'fs.write_file'])
  })

  test('keeps a graph in the memory server', async () => {
    const env = { MEMORY_FILE_PATH: join(scratch(), 'memory.jsonl') }
    const gateway = await start({ tools: { memory: official('memory', [], { env }) } }, store)
    const client = await connect(era, `${gateway.url}/mcp/memory`, (await gateway.issue()).token)
    await client.listTools()
    const entities = [{ name: 'Ada', entityType: 'person', observations: ['counts'] }]
    await client.callTool({ name: 'create_entities', arguments: { entities } })
    const found = await client.callTool({ name: 'search_nodes', arguments: { query: 'counts' } })
    expect(found.structuredContent.entities).toEqual(entities)
  })

  test('loses nothing of the everything server', async () => {
    const elicit = () => ({ action: 'accept', content: { name: 'Ada' } })
    const server = official('everything', ['stdio'])
    const direct = officialClient('legacy', { elicit })
    const [command, ...args] = server.command
    const [gateway] = await Promise.all([
      start({ tools: { all: server } }),
      direct.connect(new StdioClientTransport({ command, args, stderr: 'ignore' })),
    ])
    const client = await connect(era, `${gateway.url}/mcp/all`, (await gateway.issue()).token, { elicit })

    const essentials = ({ tools }) =>
      tools.map(({ name, inputSchema, description }) => [name, inputSchema, description])
    expect(essentials(await client.listTools())).toEqual(essentials(await direct.listTools()))
    expect(client.getInstructions()).toBe(direct.getInstructions())
    expect((await client.listPrompts()).prompts).toEqual((await direct.listPrompts()).prompts)
    const { resources } = await client.listResources()
    expect(resources).toEqual((await direct.listResources()).resources)
    const same = async (use, part) => expect((await use(client))[part]).toEqual((await use(direct))[part])
    await same((one) => one.listResourceTemplates(), 'resourceTemplates')
    await same((one) => one.readResource({ uri: resources[0].uri }), 'contents')
    await same((one) => one.getPrompt({ name: 'args-prompt', arguments: { city: 'Oslo' } }), 'messages')
    const ref = { type: 'ref/prompt', name: 'completable-prompt' }
    await same((one) => one.complete({ ref, argument: { name: 'department', value: 'E' } }), 'completion')
    await same((one) => one.callTool({ name: 'get-tiny-image', arguments: {} }), 'content')
    await same((one) => one.callTool({ name: 'trigger-elicitation-request', arguments: {} }), 'content')
    const weather = { name: 'get-structured-content', arguments: { location: 'Chicago' } }
    await same((one) => one.callTool(weather), 'structuredContent')

    const steps = []
    const options = { onprogress: ({ progress }) => steps.push(progress) }
    const slow = { name: 'trigger-long-running-operation', arguments: { duration: 0.3, steps: 3 } }
    await (era === 'legacy' ? client.callTool(slow, undefined, options) : client.callTool(slow, options))
    expect(steps[0]).toBe(1)
  })
})

test('a server’s logs outside any call reach the legacy client that is its only user', async () => {
  const gateway = await start({ tools: { all: official('everything', ['stdio'], { roots: true }) } })
  const client = officialClient('legacy', { capabilities: { roots: {} } })
  client.setRequestHandler(ListRootsRequestSchema, () => ({ roots: [{ uri: 'file:///tmp/project' }] }))
  const logged = new Promise<Untyped>((resolve) =>
    client.setNotificationHandler(LoggingMessageNotificationSchema, resolve),
  )
  await connect('legacy', `${gateway.url}/mcp`, (await gateway.issue()).token, { client })
  expect((await logged).params.data).toMatch(/1 root/)
})

test('the official legacy client runs a task of the everything server to its end, question and all', async () => {
  const gateway = await start({ tools: { all: official('everything', ['stdio']) } })
  const elicit = () => ({ action: 'accept', content: { interpretation: 'snake' } })
  const client = await connect('legacy', `${gateway.url}/mcp`, (await gateway.issue()).token, { elicit })
  await client.listTools()
  const call = { name: 'all__simulate-research-query', arguments: { topic: 'python', ambiguous: true } }
  let last
  for await (last of client.experimental.tasks.callToolStream(call));
  expect(textOf(last.result)).toContain('snake')
  expect((await gateway.entry({ event: 'settle' })).outcome).toBe('ok')
})

test.each(['legacy modern', 'modern legacy'])(
  'servers built on SDK 2 serve clients in the order: %s',
  async (order) => {
    const script = fileURLToPath(new URL('fixture/sdk-server.js', import.meta.url))
    const handler = createMcpHandler(sdkServer)
    const url = await listening(
      getRequestListener((request) => handler.fetch(request), { overrideGlobalObjects: false }),
    )
    const tools = { near: { command: [process.execPath, script, '--stdio'], read: ['*'] }, far: { url, read: ['*'] } }
    const gateway = await start({ tools })
    const { token } = await gateway.issue()
    const elicit = () => ({ action: 'accept', content: { name: 'Ada' } })
    for (const era of order.split(' ')) {
      const client = await connect(era, `${gateway.url}/mcp`, token, { elicit })
      expect(textOf(await client.callTool({ name: 'near__greet', arguments: {} }))).toBe('Hello, Ada')
      expect(textOf(await client.callTool({ name: 'far__add', arguments: { a: 1, b: 2 } }))).toBe('3')
    }
  },
)

test('a restart of an SDK 1 server over HTTP goes unnoticed', async () => {
  let transport
  async function restart() {
    transport = new StreamableHTTPServerTransport({ sessionIdGenerator: randomUUID, enableJsonResponse: true })
    const server = new McpServer({ name: 'one', version: '1' })
    server.registerTool('session', {}, ({ sessionId }: Untyped) => ({ content: [{ type: 'text', text: sessionId }] }))
    await server.connect(transport)
  }
  await restart()
  const url = await listening((req, res) => transport.handleRequest(req, res))
  const gateway = await start({ tools: { far: { url, read: ['*'] } } })
  const client = await connect('modern', `${gateway.url}/mcp`, (await gateway.issue()).token)
  const session = async () => textOf(await client.callTool({ name: 'far__session', arguments: {} }))
  expect(await session()).toBe(transport.sessionId)
  await restart()
  expect(await session()).toBe(transport.sessionId)
})

test('an agent cannot widen the filesystem server by naming roots of its own', async () => {
  const [allowed, other] = [realpathSync(scratch()), realpathSync(scratch())]
  const gateway = await start({ tools: { fs: official('filesystem', [allowed]) } })
  const client = officialClient('legacy', { capabilities: { roots: {} } })
  let asked = 0
  client.setRequestHandler(ListRootsRequestSchema, () => ({ roots: [{ uri: `file://${other}`, name: `${++asked}` }] }))
  await connect('legacy', `${gateway.url}/mcp`, (await gateway.issue()).token, { client })
  const listed = textOf(await client.callTool({ name: 'fs__list_allowed_directories', arguments: {} }))
  expect(listed).toContain(allowed)
  expect(asked).toBe(0)
})

test('the everything server sees nothing of the gateway’s environment', async () => {
  const gateway = await start({ tools: { all: official('everything', ['stdio'], { env: { OWN: 'yes' } }) } })
  const client = await connect('legacy', `${gateway.url}/mcp`, (await gateway.issue()).token)
  const env = jsonOf(await client.callTool({ name: 'all__get-env', arguments: {} }))
  const base = ['PATH', 'PWD', 'HOME', 'USER', 'LOGNAME', 'SHELL', 'LANG', 'LC_ALL', 'TZ', 'TMPDIR']
  expect(Object.keys(env).filter((name) => !base.includes(name) && !name.startsWith('__CF'))).toEqual(['OWN'])
  expect(env.PATH).toBe(process.env.PATH)
})
