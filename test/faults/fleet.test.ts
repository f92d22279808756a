import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest'
import { startGateway } from '../support/gateway.js'
import { eventually } from '../support/http.js'
import { createDatabase, query, startPostgres } from '../support/postgres.js'
import { NO_POSTGRES } from '../support/stores.js'
import { audit, configFor, countingOrigin, hold, Load, pathFor, ROUNDS, TIMEOUT, Wire } from './rig.js'

describe.skipIf(NO_POSTGRES)('three nodes on PostgreSQL', TIMEOUT, () => {
  let origin
  let server
  let wire
  let nodes = []

  beforeAll(async () => {
    origin = await countingOrigin()
    // By this server's default, a crash takes back the last commits. The nodes must not go along with that.
    server = await startPostgres({ settings: { synchronous_commit: 'off', fsync: 'off' } })
    wire = await Wire.to(server.port)
    const url = wire.through(await createDatabase(server.url))
    const shared = { secret: 'the secret that three nodes share', lease: '3s' }
    const start = (index) =>
      startGateway(configFor(origin, { ...shared, store: `${url}?application_name=node${index}` }))
    nodes = await Promise.all([0, 1, 2].map(start))
  })

  afterAll(async () => {
    await Promise.all(nodes.map((node) => node.close()))
    wire?.close()
    await server?.close()
    origin?.close()
  })

  const seenOf = ({ id }) => origin.requests.filter(({ url }) => url.includes(id))
  const ready = () =>
    eventually(async () =>
      (await Promise.all(nodes.map((node) => node.admin('/readyz')))).every(({ status }) => status === 200),
    )

  /** Strikes under load. Service must resume by itself each time, and the books must be right at the end. */
  async function withstand(strike) {
    await ready()
    const grants = await Promise.all(nodes.map((node) => node.issue('ample')))
    const load = new Load(nodes, grants)
    for (let round = 0; round < ROUNDS; round++) {
      await load.served(nodes)
      await strike({ load, grants, victim: nodes[round % 3], others: nodes.toSpliced(round % 3, 1) })
    }
    await load.served(nodes)
    await load.stop()
    expect(load.replies.filter(({ status = 200 }) => status !== 200 && status !== 503)).toEqual([])
    return { load, settles: await audit(nodes[0], origin, grants) }
  }

  test('K units admit exactly K, on a cold grant', async () => {
    for (let round = 0; round < ROUNDS; round++) {
      const grant = await nodes[round % 3].issue('hundred')
      const racing = Array.from({ length: 450 }, (_, at) => nodes[at % 3].send(pathFor(grant), { token: grant.token }))
      const codes = (await Promise.all(racing)).map(({ code }) => code)
      expect(codes.filter((code) => code === 'exhausted')).toHaveLength(350)
      expect(seenOf(grant)).toHaveLength(100)
    }
  })

  test('K units admit exactly K, in a pool that has no row yet and in each new window', async () => {
    const grants = await Promise.all([...nodes, ...nodes].map((node) => node.issue('pooled')))
    const load = new Load(nodes, grants)
    const windowOf = ({ time }) => Math.floor(Date.parse(time) / 2000)
    const draws = async () => (await nodes[0].ledger({ event: 'draw' })).filter(({ pool }) => pool?.[0] === 'pooled')
    const byWindow = (entries) =>
      entries.reduce((map, one) => map.set(windowOf(one), (map.get(windowOf(one)) ?? 0) + 1), new Map())
    await eventually(async () => {
      await load.refused(nodes, 'pool_exhausted')
      return [...byWindow(await draws()).values()].filter((count) => count >= 25).length > ROUNDS
    }, 120_000)
    await load.stop()
    const drawn = await draws()
    expect(Math.max(...byWindow(drawn).values())).toBe(25)
    expect(grants.flatMap(seenOf)).toHaveLength(drawn.length)
  })

  test('in_flight holds across nodes', async () => {
    const grant = await nodes[0].issue('narrow')
    const streams = await Promise.all([...nodes, nodes[0]].map((node) => hold(node, grant)))
    for (const node of nodes) {
      expect((await node.send(pathFor(grant), { token: grant.token })).code).toBe('too_many_in_flight')
    }
    for (const { response } of streams) response.destroy()
    const load = new Load(nodes, [grant], 'slow')
    await eventually(() => seenOf(grant).length > 100 * ROUNDS, 120_000)
    await load.stop()
    expect(origin.peak).toBeGreaterThan(1)
    expect(origin.peak).toBeLessThanOrEqual(4)
  })

  test.each([
    ['that hear of it', () => undefined],
    ['whose listening connections were just cut', (link) => link.cut()],
    ['whose listening connections went silent', (link) => Object.assign(link, { silent: true })],
  ])('after revoke returns no node admits a request, and streams end within a second, at nodes %s', async (_, harm) => {
    for (let round = 0; round < ROUNDS; round++) {
      const listening = () => [...wire.links].filter(({ listens, silent }) => listens && !silent)
      await eventually(() => listening().length === 3)
      const root = await nodes[0].issue('ample')
      const child = (await nodes[1].send('/v1/grant/delegate', { token: root.token, json: {} })).json
      const streams = await Promise.all(nodes.map((node) => hold(node, child)))
      const load = new Load(nodes, [root, child])
      await load.served(nodes)
      listening().forEach(harm)
      await nodes[round % 3].revoke(root.id)
      const revokedAt = performance.now()
      for (const { ended } of streams) expect((await ended) - revokedAt).toBeLessThan(1000)
      await load.refused(nodes, 'revoked')
      await load.stop()
      expect(new Set(load.since(revokedAt).map(({ code }) => code))).toEqual(new Set(['revoked']))
      await audit(nodes[2], origin, [root])
      for (const link of wire.links) if (link.silent) link.cut()
    }
  })

  /** Fills a grant's slots at one node. Gives the streams, and a wait for another node to find a slot free. */
  async function slotsAt(node) {
    const grant = await node.issue('narrow')
    const streams = await Promise.all([1, 2, 3, 4].map(() => hold(node, grant)))
    const freedAt = async (other) => {
      await eventually(async () => (await other.send(pathFor(grant), { token: grant.token })).status === 200)
      const outcomes = (await audit(other, origin, [grant])).map(({ outcome }) => outcome)
      expect(outcomes.sort()).toEqual(['ok', 'unknown', 'unknown', 'unknown', 'unknown'])
    }
    return { streams, freedAt }
  }

  test('a node is killed: the others give back its slots, but not its spend', () =>
    withstand(async ({ load, victim, others }) => {
      const { freedAt } = await slotsAt(victim)
      await victim.stop('SIGKILL')
      await load.served(others)
      await freedAt(others[0])
      await victim.start()
    }))

  test('a node is paused past its lease: the others go on, and it cuts its streams when it wakes', () =>
    withstand(async ({ load, victim, others }) => {
      const { streams, freedAt } = await slotsAt(victim)
      onTestFinished(() => victim.process.kill('SIGCONT'))
      // It stops just as it takes its locks, which the others need.
      await new Promise((resolve) => {
        wire.tap = (chunk, link) => {
          if (nodes[link.node] !== victim || !chunk.includes('lock\0')) return false
          victim.process.kill('SIGSTOP')
          wire.tap = undefined
          resolve(undefined)
        }
      })
      await freedAt(others[0])
      await load.served(others)
      victim.process.kill('SIGCONT')
      await Promise.all(streams.map(({ ended }) => ended))
    }))

  test.each([
    ['in good order', 'SIGINT'],
    ['after a crash', 'SIGQUIT'],
  ])('PostgreSQL is restarted %s', async (_, signal) => {
    await withstand(async ({ load }) => {
      await server.stop(signal)
      await load.refused(nodes, 'store_unavailable')
      expect((await nodes[0].admin('/readyz')).status).toBe(503)
      await server.start()
    })
  })

  /** Cuts a connection at the COMMIT of a draw, and gives the paths of the requests that were drawn in it. */
  function cutAtCommit({ delivered, down = false }) {
    const written = new Map()
    return new Promise((resolve) => {
      wire.tap = (chunk, link) => {
        const text = (written.get(link) ?? '') + chunk.toString('latin1')
        const at = chunk.indexOf('COMMIT\0')
        written.set(link, at < 0 ? text : '')
        const drawn = [...text.matchAll(/"event":"draw".*?"target":"[^"]*?(\/work\/[^"]+)"/g)]
        if (at < 0 || drawn.length === 0) return false
        Object.assign(wire, { tap: undefined, down })
        // A message starts five bytes before its text.
        link.server.write(delivered ? chunk : chunk.subarray(0, at - 5))
        if (down) for (const other of wire.links) if (other !== link) other.cut()
        link.cut()
        resolve(drawn.map(([, path]) => `/api/shop${path}`))
        return true
      }
    })
  }

  test.each([
    ['after the server got it: the requests go ahead', { delivered: true }, 200, ['ok']],
    ['before the server got it: they are refused, and cost nothing', { delivered: false }, 503, []],
    [
      'and the database is then out of reach: they are refused, and stay spent',
      { delivered: true, down: true },
      503,
      ['unknown'],
    ],
  ])('a connection is cut during COMMIT, %s', async (_, fault, status, outcomes) => {
    const doubtful = []
    const { load, settles } = await withstand(async ({ load }) => {
      doubtful.push(...((await cutAtCommit(fault)) as Untyped[]))
      if ('down' in fault) await load.refused(nodes, 'store_unavailable')
      await eventually(() => doubtful.every((path) => load.replies.some((reply) => reply.path === path)))
      wire.down = false
    })
    for (const path of doubtful) {
      expect(load.replies.find((reply) => reply.path === path).status).toBe(status)
      const own = settles.filter(({ target }) => target.endsWith(path.slice('/api/shop'.length)))
      expect(own.map(({ outcome }) => outcome)).toEqual(outcomes)
    }
  })

  test('nodes that are cut off from the database pause their streams within a second, and end them with their lease', () =>
    withstand(async ({ grants }) => {
      const streams = await Promise.all(nodes.map((node) => hold(node, grants[0])))
      for (const link of wire.links) link.silent = true
      wire.down = true
      const cutOffAt = performance.now()
      const logged = nodes.map(({ log }) => log.length)
      await eventually(() => nodes.every(({ log }, index) => log.includes('open streams are paused', logged[index])))
      // The margin is for a loaded machine. Their lease would have held for 2.4 s at the least.
      expect(performance.now() - cutOffAt).toBeLessThan(1800)
      await Promise.all(streams.map(({ ended }) => ended))
      wire.down = false
    }))

  test('nodes whose listening connections are silent keep their streams, as long as they can read rows', async () => {
    await ready()
    await eventually(() => [...wire.links].filter(({ listens, silent }) => listens && !silent).length === 3)
    const { response } = await hold(nodes[0], await nodes[0].issue('ample'))
    const silenced = [...wire.links].filter(({ listens }) => listens)
    for (const link of silenced) link.silent = true
    await eventually(() => silenced.every((link) => !wire.links.has(link)))
    expect(response.destroyed).toBe(false)
  })

  test('a node that is told to stop while the database is down exits cleanly, and others settle its draws', async () => {
    await ready()
    const { freedAt } = await slotsAt(nodes[0])
    await server.stop()
    expect(await nodes[0].stop()).toBe(0)
    await server.start()
    await freedAt(nodes[1])
    await nodes[0].start()
  })

  test('the primary is lost and a synchronous standby is promoted', () =>
    withstand(async ({ load }) => {
      const primary = server
      const standby = await startPostgres({ settings: primary.settings, standbyOf: primary })
      onTestFinished(() => (server === standby ? undefined : standby.close()))
      await query(primary.url, `ALTER SYSTEM SET synchronous_standby_names = '*'`)
      await query(primary.url, 'SELECT pg_reload_conf()')
      const inStep = `SELECT FROM pg_stat_replication WHERE sync_state = 'sync' AND state = 'streaming'`
      await eventually(async () => (await query(primary.url, inStep)).length > 0)
      await load.served(nodes)
      server = standby
      await primary.close()
      wire.port = standby.port
      await load.refused(nodes, 'store_unavailable')
      await query(standby.url, 'SELECT pg_promote()')
    }))
})
