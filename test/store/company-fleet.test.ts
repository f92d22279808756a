// Three nodes run in a network namespace that has only loopback. Unix sockets join it to Squid, to PostgreSQL and to the
// test's clients.
import { spawn, spawnSync } from 'node:child_process'
import { once } from 'node:events'
import { readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { Agent } from 'node:http'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { gunzipSync } from 'node:zlib'
import { expect, onTestFinished, test } from 'vitest'
import { run, scratchDir, startGateway } from '../support/gateway.js'
import { eventually, freePort, startOrigin } from '../support/http.js'
import { FULL_LOAD } from '../support/load.js'
import { lacks } from '../support/programs.js'
import { relay } from '../support/relay.js'
import { SQUID, startSquid } from '../support/squid.js'
import { NO_POSTGRES, storeSettings } from '../support/stores.js'

const TEAMS = ['crimson', 'indigo']
const ROTATIONS = FULL_LOAD ? 5 : 1
/** The requests that the teams make before the first rotation and after each. */
const REQUESTS_BETWEEN = FULL_LOAD ? 5000 : 60
/** The requests that each team has in flight on each node. */
const CONCURRENCY = FULL_LOAD ? 8 : 1
const RELAY = fileURLToPath(new URL('../support/relay.js', import.meta.url))
const ISOLATE = ['--user', '--map-root-user', '--net', 'sh', '-c', 'ip link set lo up && exec "$@"', 'sh']
const canIsolate = spawnSync('unshare', [...ISOLATE, 'true']).status === 0

/** Makes the namespace, in which the ports `outward` lead out. The ports `inward` lead into it. Gives a command prefix. */
async function isolatedNetwork(dir, outward, inward) {
  const socketOf = (port) => join(dir, `${port}.sock`)
  const pairs = (listening, connecting) => [
    ...listening.map((port) => [port, socketOf(port)]),
    ...connecting.map((port) => [socketOf(port), port]),
  ]
  const servers = await Promise.all(pairs(inward, outward).map(([from, to]) => relay(from, to)))
  const holder = spawn('unshare', [...ISOLATE, process.execPath, RELAY, JSON.stringify(pairs(outward, inward))])
  onTestFinished(() => {
    holder.kill()
    for (const server of servers) server.close()
  })
  await once(holder.stdout, 'data')
  return ['nsenter', `--target=${holder.pid}`, '--user', '--net', '--preserve-credentials']
}

async function startFleet(dir, squid, origin) {
  const { store } = await storeSettings('postgres')
  const ports = new Set<number>()
  while (ports.size < 6) ports.add(await freePort())
  const prefix = await isolatedNetwork(dir, [squid.port, Number(new URL(store).port)], [...ports])
  const [nsenter = '', ...into] = prefix
  const connect = `require('node:net').connect(${origin.port}, '127.0.0.1').end()`
  expect((await run(nsenter, [...into, process.execPath, '-e', connect])).stderr).toContain('ECONNREFUSED')

  writeFileSync(join(dir, 'secret'), 'the secret that the fleet starts with')
  const profileOf = (team) => [
    `${team}-job`,
    { limits: { calls: 1e6, in_flight: 100 }, allow: { all: { apis: ['shop'] } } },
  ]
  const config = {
    store,
    secret: `\${file:${join(dir, 'secret')}}`,
    // A busy machine must not make a node lose its chain.
    lease: '60s',
    upstream_proxy: squid.url,
    ledger: { archive_after: '2s', archive_to: join(dir, 'archive') },
    apis: { shop: { url: `http://only-squid.test:${origin.port}` } },
    profiles: Object.fromEntries(TEAMS.map(profileOf)),
  }
  const addresses = [...ports].map((port) => `127.0.0.1:${port}`)
  const listens = [0, 2, 4].map((index) => ({ gateway: addresses[index], admin: addresses[index + 1] }))
  const nodes = await Promise.all(listens.map((listen) => startGateway({ ...config, listen }, { prefix })))
  onTestFinished(async () => void (await Promise.all(nodes.map((node) => node.close()))))
  return nodes
}

function archivedEntries(directory) {
  const files = readdirSync(directory).filter((name) => name.endsWith('.jsonl.gz'))
  const lines = files.flatMap((name) =>
    String(gunzipSync(readFileSync(join(directory, name))))
      .trimEnd()
      .split('\n'),
  )
  return lines.flatMap((line) => JSON.parse(line).entries)
}

test.skipIf(NO_POSTGRES || lacks(SQUID, 'squid') || !canIsolate)(
  'three nodes behind Squid keep two teams apart and lose nothing, while the secret is rotated and the ledger archived',
  { timeout: 600_000 },
  async () => {
    const [dir, squid, origin] = [scratchDir(), await startSquid(), await startOrigin()]
    const agent = new Agent({ keepAlive: true })
    onTestFinished(async () => {
      origin.close()
      await squid.close()
      rmSync(dir, { recursive: true })
    })
    const nodes = await startFleet(dir, squid, origin)
    onTestFinished(() => agent.destroy())
    const [first] = nodes
    const nodeAt = (index) => nodes[index % nodes.length]
    const issue = (node, token, team) =>
      node.admin('/v1/grants', { token, json: { profile: `${team}-job`, agent: team, task: team } })
    const leads: Untyped = {}
    for (const team of TEAMS) {
      const json = { name: team, roles: ['issuer', 'auditor'], profiles: `${team}-*` }
      const { token } = await first.succeed('/v1/users', { json })
      leads[team] = { token, lasting: (await issue(first, token, team)).json }
    }

    let served = 0
    let isDone = false
    /** Issues a grant on one node, uses it on the next, looks round on the third and revokes it, again and again. */
    const serve = async (team, index) => {
      const { token } = leads[team]
      const other = TEAMS.find((name) => name !== team)
      while (!isDone) {
        const grant = (await issue(nodeAt(index), token, team)).json
        const calls = async () => {
          for (let call = 0; call < 25; call++, served++) {
            const { status, text } = await nodeAt(index + 1).send(`/api/shop/${team}`, { token: grant.token, agent })
            expect([status, text]).toEqual([200, 'ok'])
          }
        }
        await Promise.all(Array.from({ length: CONCURRENCY }, calls))
        const node = nodeAt(index + 2)
        for (const path of ['/v1/grants', '/v1/ledger?limit=200']) {
          const { status, text } = await node.admin(path, { token })
          expect([status, text.includes(other)], text).toEqual([200, false])
          if (path === '/v1/grants') expect(text).toContain(grant.id)
        }
        expect((await node.admin(`/v1/grants/${leads[other].lasting.id}`, { token })).status).toBe(404)
        expect((await issue(node, token, other)).status).toBe(403)
        expect((await node.admin('/v1/grants/revoke', { token, json: { id: grant.id } })).status).toBe(200)
      }
    }
    /** Waits until more requests have been served and more entries archived. The ledger must verify all along. */
    const goOn = async (node) => {
      const [enough, { archived }] = [served + REQUESTS_BETWEEN, await node.verify()]
      await eventually(async () => {
        if (served < enough) return false
        const verification = await node.verify()
        expect(verification.problem).toBeUndefined()
        return verification.archived > archived
      }, 100_000)
    }
    const operate = async () => {
      await goOn(first)
      for (let rotation = 0; rotation < ROTATIONS; rotation++) {
        const { stdout, stderr } = await nodeAt(rotation + 1).cli(['secret', 'rotate', '--json'])
        expect([stderr, JSON.parse(stdout || '{}').nodes]).toEqual(['', 3])
        await goOn(nodeAt(rotation))
      }
    }
    const tasks = [operate(), ...TEAMS.flatMap((team) => nodes.map((_, index) => serve(team, index)))]
    await Promise.race(tasks).finally(() => {
      isDone = true
    })
    await Promise.all(tasks)

    await eventually(async () => (await first.verify()).entries === 0)
    expect((await first.cli(['ledger', 'verify', '--archive'])).stdout).toMatch(/^The ledger verifies/)
    const entries = archivedEntries(join(dir, 'archive'))
    expect(entries.filter(({ event }) => event === 'draw')).toHaveLength(served)
    expect(entries.filter(({ event, outcome }) => event === 'settle' && outcome === 'ok')).toHaveLength(served)
    expect(entries.filter(({ action }) => action === 'secret_rotated')).toHaveLength(ROTATIONS)
    expect(origin.requests.filter(({ headers }) => headers.via?.includes('squid'))).toHaveLength(served)
    for (const { log } of nodes) expect(log).not.toMatch(/"level":("error"|50)/)
  },
)
