import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { Admin } from 'metegate/client'
import { expect, onTestFinished, test } from 'vitest'
import { run, startGateway } from '../support/gateway.js'
import { eventually, freePort } from '../support/http.js'

/** The example's stand-in server and its config, on a free port. */
async function startExample(name, server, env = {}) {
  const port = String(await freePort())
  const child = spawn(process.execPath, [`examples/${name}/${server}`, port], { env: { ...process.env, ...env } })
  onTestFinished(() => void child.kill())
  await once(child.stdout, 'data')
  let served = ''
  child.stdout.on('data', (chunk) => (served += chunk))
  const config = readFileSync(`examples/${name}/metegate.yaml`, 'utf8').replaceAll(/(?<=127\.0\.0\.1:)940\d/g, port)
  const gateway = await startGateway(config, { env })
  onTestFinished(() => gateway.close())
  return {
    gateway,
    url: `http://127.0.0.1:${port}`,
    async runAgent(profile, script, args = []) {
      const { token } = await gateway.issue(profile)
      const variables = { METEGATE_URL: gateway.url, METEGATE_TOKEN: token }
      const result = await run(process.execPath, [`examples/${name}/${script}`, ...args], { env: variables })
      child.kill()
      await once(child, 'close')
      return { ...result, served: served.trim().split('\n') }
    },
  }
}

test('research-fleet: readers stop at their budgets, and the site sees one polite client', async () => {
  const { url, runAgent } = await startExample('research-fleet', 'library.js')
  const topics = ['tides', 'comets', 'moss']
  const { stdout, stderr, served } = await runAgent(
    'research',
    'fleet.js',
    topics.map((topic) => `${url}/${topic}`),
  )
  expect(stderr).toBe('')
  expect(stdout).toContain(`reader-2
  read Notes on comets, part 1
  read Glossary
  robots_disallowed: ${url}/drafts
  read Notes on comets, part 2
  read Notes on comets, part 3
  exhausted: ${url}/comets/4
`)
  expect(stdout).toContain('The fleet used 12 of 40 calls.')
  const paths = ['robots.txt', 'glossary', ...topics.flatMap((topic) => [topic, `${topic}/2`, `${topic}/3`])]
  expect(served.sort()).toEqual(paths.map((path) => `GET /${path}`).sort())
})

test('refund-agent: small refunds pass, a lead decides on large ones, and nobody can pass the limit', async () => {
  const { gateway, runAgent } = await startExample('refund-agent', 'billing.js', { BILLING_KEY: 'example-billing-key' })
  const added = await gateway.cli(['user', 'add', 'lead', '--role', 'approver', '--group', 'leads', '--json'])
  const lead = new Admin({ url: gateway.adminUrl, token: JSON.parse(added.stdout).token })
  const running = runAgent('support', 'agent.js')
  const asked = (amount) =>
    eventually(async () => (await lead.approvals()).find(({ args }: Untyped) => args.amount === amount))
  await lead.approve((await asked(180)).id)
  await lead.deny((await asked(95)).id, { reason: 'Not our product.' })
  const { stdout, stderr, served } = await running
  expect(stderr).toBe('')
  expect(stdout.trim().split('\n')).toEqual([
    'A-100, $19.99: refunded',
    expect.stringContaining('Waiting for a lead'),
    'A-101, $180: refunded',
    expect.stringContaining('Waiting for a lead'),
    'A-102, $95: approval_denied Not our product.',
    expect.stringContaining('A-103, $900: exhausted'),
    'A-104, $5: left for a person',
    '$100.01 is left.',
  ])
  expect(served).toEqual(['Refunded {"order":"A-100","amount":19.99}', 'Refunded {"order":"A-101","amount":180}'])
})
