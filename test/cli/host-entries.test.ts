import { createRequire } from 'node:module'
import { Client } from '@modelcontextprotocol/sdk/client/index.js'
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { eventually } from '../support/http.js'
import { findProgram, lacks } from '../support/programs.js'
import { Project } from './project.js'

const { resolve } = createRequire(import.meta.url)
const FILESYSTEM = resolve('@modelcontextprotocol/server-filesystem/dist/index.js')

describe('the entries that init prints for an MCP host', () => {
  let project, entries, read

  beforeAll(async () => {
    project = new Project()
    read = { name: 'read_text_file', arguments: { path: project.write('note', 'hello') } }
    project.write(
      '.mcp.json',
      JSON.stringify({ mcpServers: { 'My Files': { command: process.execPath, args: [FILESYSTEM, project.dir] } } }),
    )
    const { paste } = await project.json(['init', '--yes'])
    entries = paste[0].json.mcpServers
    project.write('metegate.yaml', `${project.read('metegate.yaml')}listen: { gateway: 0, admin: 0 }\n`)
    project.write('.mcp.json', JSON.stringify(paste[0].json))
  })
  afterAll(() => project.close())

  const connect = async (entry) => {
    const client = new Client({ name: 'claude-code', version: '1' })
    await client.connect(new StdioClientTransport({ ...entry, env: project.env, cwd: '/' }))
    return client
  }
  const toolNames = async (client) => (await client.listTools()).tools.map(({ name }) => name)

  test("keep each server's title and its tools' names, and share one grant, which ends with the last of them", async () => {
    expect(Object.keys(entries)).toEqual(['My Files', 'metegate'])
    const [files, own] = await Promise.all(Object.values(entries).map(connect))
    expect(await toolNames(files)).toContain('read_text_file')
    expect(await toolNames(own)).toEqual(['metegate__budget', 'metegate__renew', 'metegate__fetch'])
    // The client checks this against the schema that it was listed, which allows no other members.
    const { structuredContent } = await files.callTool(read)
    expect(structuredContent).toEqual({ content: 'hello', metegate: 'Left on look: 999 calls.' })

    await files.close()
    const budget: Untyped = (await own.callTool({ name: 'metegate__budget' })).structuredContent
    expect(budget).toMatchObject({ status: 'active', limits: { used: { calls: 1 } } })
    await own.close()
    await eventually(async () => (await project.json(['grant', 'show', budget.id])).status === 'revoked')
  })

  test.skipIf(lacks(findProgram('bwrap'), 'bubblewrap'))(
    "draw on the run's grant under run, even with no variables",
    async () => {
      const { command, args } = entries['My Files']
      project.write('call.json', `${JSON.stringify({ jsonrpc: '2.0', id: 1, method: 'tools/call', params: read })}\n`)
      const { stdout, stderr } = await project.agent(`env -i ${command} ${args.join(' ')} < call.json`)
      expect(stdout, stderr).toContain('hello')
      expect(stderr).toMatch(/look +read +1 call/)
    },
  )

  test('are not imported again', async () => {
    const { servers, notes } = await project.json(['--config', 'other.yaml', 'init', '--no-start'])
    expect([servers, notes]).toEqual([
      [],
      expect.arrayContaining([expect.stringMatching(/My Files.*it is this gateway/)]),
    ])
  })
})
