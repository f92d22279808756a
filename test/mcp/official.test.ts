// Clients and servers that we did not write, with the gateway between them.
import { readFileSync, realpathSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js'
import { ListRootsRequestSchema, LoggingMessageNotificationSchema } from '@modelcontextprotocol/sdk/types.js'
import { describe, expect, test } from 'vitest'
import { connect, ERAS, jsonOf, officialClient, refusalOf, textOf } from './clients.ts'
import { scratch, start } from './gateway.ts'
import { official } from './servers.ts'

describe.each(ERAS)('the official %s client', (era) => {
  test('reads and writes files as far as its grant goes', async () => {
    const folder = realpathSync(scratch())
    const path = join(folder, 'note.txt')
    writeFileSync(path, 'première')
    const gateway = await start({
      tools: { fs: official('filesystem', [folder], { read: ['read_*', 'list_*'], write: ['write_file'] }) },
      allow: { look: { tools: ['fs.*'] }, edit: { class: 'write', tools: ['fs.write_file'], calls: 1 } },
    })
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
    const gateway = await start({ tools: { memory: official('memory', [], { env }) } })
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
  const logged = new Promise((resolve) => client.setNotificationHandler(LoggingMessageNotificationSchema, resolve))
  await connect('legacy', `${gateway.url}/mcp`, (await gateway.issue()).token, { client })
  expect((await logged).params.data).toMatch(/1 root/)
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
  const base = ['PATH', 'HOME', 'USER', 'LOGNAME', 'SHELL', 'LANG', 'LC_ALL', 'TZ', 'TMPDIR']
  expect(Object.keys(env).filter((name) => !base.includes(name) && !name.startsWith('__CF'))).toEqual(['OWN'])
  expect(env.PATH).toBe(process.env.PATH)
})
