// The official suite starts a mock server and issuer for each scenario, and then a client. Its client here is `curl`,
// which hands the scenario to a gateway in this process.
import { readFileSync } from 'node:fs'
import { fileURLToPath } from 'node:url'
import { expect, test } from 'vitest'
import { parse } from 'yaml'
import { run } from '../../support/gateway.js'
import { findProgram, lacks } from '../../support/programs.js'
import { BareClient } from './clients.ts'
import { listening, scratch, start } from './gateway.ts'
import { logIn } from './hosted.ts'

const SUITE = new URL('../../../node_modules/@modelcontextprotocol/conformance/', import.meta.url)
const SHIMS = ['conformance-on-loopback.js', ...(process.version < 'v22' ? ['conformance-on-node-20.js'] : [])]
/** The suite fixes the id of the client that has a metadata document, and never fetches it. */
const DOCUMENT_CLIENT = { client_id: 'https://conformance-test.local/client-metadata.json' }

/** An agent lists and calls the server's tool. An operator signs in whenever the agent is told to ask, three times at most. */
async function useServer(gateway, era, name) {
  const { token } = await gateway.issue()
  const agent = new BareClient(era, `${gateway.url}/mcp/${name}`, token)
  for (let logins = 0; logins <= 3; logins++) {
    const listed = await agent.ask('tools/list')
    const answer = JSON.stringify(listed.error ?? (await agent.call('test-tool')))
    if (!answer.includes(`metegate login ${name}`)) return answer.includes('"text":"test"')
    if (logins < 3) await logIn(gateway, name)
  }
  return false
}

test.skipIf(lacks(findProgram('curl'), 'curl')).each([
  ['2026-07-28', 'modern', 25],
  ['2025-11-25', 'legacy', 14],
])('every client authorization scenario of %s passes', async (revision, era, count) => {
  const tools = {}
  const gateway = await start({ tools })
  const driver = await listening(async (req, res) => {
    const { scenario, context, url } = Object.fromEntries(new URL(req.url, 'http://driver').searchParams)
    if (!scenario.startsWith('auth/')) return res.writeHead(501).end()
    const { client_id, client_secret } = JSON.parse(context || '{}')
    const name = scenario.slice('auth/'.length)
    tools[name] = { url, read: ['*'], oauth: name === 'basic-cimd' ? DOCUMENT_CLIENT : { client_id, client_secret } }
    gateway.reload({ tools })
    res.writeHead((await useServer(gateway, era, name).catch(() => false)) ? 200 : 500).end()
  })
  const fields =
    '--data-urlencode "scenario=$MCP_CONFORMANCE_SCENARIO" --data-urlencode "context=$MCP_CONFORMANCE_CONTEXT"'
  const command = `sh -c 'curl -sfG --noproxy "*" ${driver} ${fields} --data-urlencode "url=$0"'`
  const shims = SHIMS.flatMap((shim) => ['--import', new URL(shim, import.meta.url).href])
  const main = fileURLToPath(new URL('dist/index.js', SUITE))
  const args = [...shims, main, 'client', '--requirements', revision, '--command', command]
  const { stdout, stderr } = await run(process.execPath, args, { cwd: scratch() })

  const required = parse(readFileSync(new URL(`requirements/${revision}.yaml`, SUITE), 'utf8')).client
  const scenarios = required.filter((scenario) => scenario.startsWith('auth/'))
  const passed = (scenario) => new RegExp(`^✓ ${scenario}: [1-9]\\d* passed, 0 failed$`, 'm').test(stdout + stderr)
  expect(scenarios).toHaveLength(count)
  expect(scenarios.filter((scenario) => !passed(scenario))).toEqual([])
})
