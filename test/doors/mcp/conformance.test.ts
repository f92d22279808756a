import { execFile } from 'node:child_process'
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { createServer, request } from 'node:http'
import { fileURLToPath } from 'node:url'
import { expect, onTestFinished, test } from 'vitest'
import { parse } from 'yaml'
import { portOf } from '../../support/http.js'
import { start } from './gateway.ts'
import { http, stdio } from './servers.ts'

const SUITE = new URL('../../../node_modules/@modelcontextprotocol/conformance/', import.meta.url)
const SHIM = new URL('conformance-on-node-20.js', import.meta.url)
const ASKING = { sampling: true, roots: true }

/** The suite cannot send a token, so this adds one and changes nothing else. */
async function addingToken(url, token) {
  const server = createServer((req, res) => {
    const headers = { ...req.headers, authorization: `Bearer ${token}` }
    const onward = request(url, { method: req.method, headers }, (reply) => {
      res.writeHead(reply.statusCode, reply.headers).flushHeaders()
      reply.on('error', () => res.destroy()).pipe(res)
    })
    req.pipe(onward.on('error', () => res.destroy()))
    res.on('close', () => onward.destroy())
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  onTestFinished(() => void server.close().closeAllConnections())
  return `http://127.0.0.1:${portOf(server)}/mcp`
}

/** The suite's own verdict on each scenario that the revision requires, and what it printed. */
async function run(revision, server) {
  const gateway = await start({ tools: { fixture: server }, limits: { calls: 1000 } })
  const url = await addingToken(`${gateway.url}/mcp/fixture`, (await gateway.issue()).token)
  const shim = Number.parseInt(process.versions.node, 10) < 22 ? ['--import', SHIM.href] : []
  const args = [
    ...shim,
    fileURLToPath(new URL('dist/index.js', SUITE)),
    'server',
    '--url',
    url,
    '--requirements',
    revision,
  ]
  const output = await new Promise<string>((resolve) =>
    execFile(process.execPath, args, (_, out, err) => resolve(out + err)),
  )
  const required = parse(readFileSync(new URL(`requirements/${revision}.yaml`, SUITE), 'utf8')).server
  const passed = (scenario) => new RegExp(`^✓ ${scenario}: [1-9]\\d* passed, 0 failed`, 'm').test(output)
  return { required: required.length, failed: required.filter((scenario) => !passed(scenario)) }
}

test('all 37 scenarios of 2026-07-28 pass through the gateway', async () => {
  expect(await run('2026-07-28', stdio('both', ASKING))).toEqual({ required: 37, failed: [] })
})

test('all 30 scenarios of 2025-11-25 pass through the gateway', async () => {
  expect(await run('2025-11-25', stdio('both', ASKING))).toEqual({ required: 30, failed: [] })
})

test('all 30 scenarios of 2025-11-25 pass against an HTTP server that speaks only 2026-07-28', async () => {
  expect(await run('2025-11-25', await http('modern', ASKING))).toEqual({ required: 30, failed: [] })
})
