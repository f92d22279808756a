// Real gateways on a wall clock that jumps: their own on SQLite, and the server's on PostgreSQL.
import { setTimeout } from 'node:timers/promises'
import { afterAll, beforeAll, describe, test } from 'vitest'
import { fakeClock, NO_FAKETIME } from '../support/clock.js'
import { startGateway } from '../support/gateway.js'
import { eventually, open, startOrigin } from '../support/http.js'
import { startPostgres } from '../support/postgres.js'
import { NO_POSTGRES, STORES, storeSettings } from '../support/stores.js'
import { holdOrAnswer, locationOf, sql } from './ledger-access.js'

const DAY_S = 86_400
/** The clock is wrong by a day, so a minute tells right from wrong on any machine. */
const NEAR_MS = 60_000

let origin
beforeAll(async () => {
  origin = await startOrigin(holdOrAnswer)
})
afterAll(() => origin.close())

async function openWorld(store, onTestFinished) {
  const clock = fakeClock()
  const server = store === 'postgres' ? await startPostgres({ prefix: clock.prefix }) : undefined
  const allow = { all: { apis: ['shop'] } }
  const config = {
    ...(await storeSettings(store, server?.url)),
    lease: '3s',
    apis: { shop: { url: origin.url } },
    profiles: {
      brief: { ttl: '2s', allow },
      hour: { ttl: '1h', allow },
      paced: { ttl: '30d', limits: { rate: '2/s' }, allow },
      pooled: { ttl: '30d', pool: { per: '2s', calls: 1 }, allow },
      yearly: { ttl: '3650d', pool: { per: '365d', calls: 1 }, allow },
      single: { ttl: '30d', limits: { in_flight: 1 }, allow },
    },
  }
  const gateways = []
  const startNode = async () => {
    gateways.push(await startGateway(config, { prefix: server === undefined ? clock.prefix : [] }))
    return gateways.at(-1)
  }
  onTestFinished(async () => {
    await Promise.all(gateways.map((gateway) => gateway.close()))
    await server?.close()
    clock.close()
  })
  const gateway = await startNode()
  const call = async ({ token }, node = gateway) => (await node.send('/api/shop/items', { token })).code ?? 'ok'
  const answers = (grant, code, node?) => eventually(async () => (await call(grant, node)) === code)
  // A commit that is under way at the moment of a jump may fail, so a refusal here only means "ask again".
  const dateIs = (offsetS) =>
    eventually(async () => {
      const { json } = await gateway.admin('/v1/grants', { json: { profile: 'hour', agent: 'agent', task: 'task' } })
      return isNear(json.issued_at, offsetS * 1000) || setTimeout(200, false)
    })
  return { clock, gateway, startNode, call, answers, dateIs, location: { ...locationOf(gateway), ...config } }
}

function isNear(date, fromNowMs = 0) {
  return Math.abs(Date.parse(date) - Date.now() - fromNowMs) < NEAR_MS
}

/** A short grant ends, and a rate and a pool that were spent come back. */
async function timePasses({ gateway, call, answers }) {
  const [brief, paced, pooled] = await Promise.all(['brief', 'paced', 'pooled'].map((name) => gateway.issue(name)))
  for (const grant of [paced, pooled]) {
    await eventually(async () => (await Promise.all([1, 2, 3].map(() => call(grant)))).some((code) => code !== 'ok'))
  }
  await Promise.all([answers(paced, 'ok'), answers(pooled, 'ok'), answers(brief, 'expired')])
}

describe.skipIf(NO_FAKETIME).concurrent.each(STORES)('on %s', { timeout: 120_000 }, (store) => {
  test('a clock that is ahead for a moment changes nothing, and is logged', async ({ expect, onTestFinished }) => {
    const world = await openWorld(store, onTestFinished)
    const { clock, gateway, call } = world
    const [hour, yearly] = [await gateway.issue('hour'), await gateway.issue('yearly')]
    expect(await call(yearly)).toBe('ok')
    clock.set(400 * DAY_S)
    const during = await Promise.all([call(hour), call(yearly)])
    clock.set(0)

    expect(during).toEqual(['ok', 'pool_exhausted'])
    await timePasses(world)
    expect(await call(hour)).toBe('ok')
    expect((await gateway.ledger()).filter(({ time }) => Date.parse(time) > Date.now())).toEqual([])
    expect(gateway.log).toMatch(/the clock has jumped/)
  })

  test('a jump ahead that lasts ends what is due, and time goes on when the clock comes back', async (context) => {
    const { expect } = context
    const world = await openWorld(store, context.onTestFinished)
    const { clock, gateway, call, answers, dateIs } = world
    const before = await gateway.issue('hour')
    clock.set(DAY_S)
    await answers(before, 'expired')
    const during = await gateway.issue('hour')
    clock.set(0)
    await dateIs(0)
    await timePasses(world)

    await gateway.stop('SIGKILL')
    await gateway.start()
    expect([await call(before), await call(during)]).toEqual(['expired', 'ok'])
    expect((await gateway.budget(before.id)).issued_at).toBe(before.issued_at)
    expect(isNear((await gateway.budget(during.id)).expires_at, 3_600_000)).toBe(true)
    const after = await gateway.issue('hour')
    const [issue] = await gateway.ledger({ grant: after.id })
    expect([isNear(issue.time), isNear(issue.expires_at, 3_600_000)]).toEqual([true, true])
    expect(await gateway.verify()).toMatchObject({ ok: true, checkpointed: true })
  })

  test('time goes on when the clock is set back, and what ended unseen stays ended', async (context) => {
    const world = await openWorld(store, context.onTestFinished)
    const { clock, gateway, call, dateIs } = world
    clock.set(-DAY_S)
    await timePasses(world)
    await dateIs(-DAY_S)

    const brief = await gateway.issue('brief')
    await eventually(async () => (await gateway.budget(brief.id)).status === 'expired')
    await gateway.stop()
    clock.set(-2 * DAY_S)
    await gateway.start()
    context.expect(await call(brief)).toBe('expired')
    context.expect(await gateway.verify()).toMatchObject({ ok: true })
  })

  test('a clock that is set back and put right ends no grant and refills no pool', async (context) => {
    const { clock, gateway, call, dateIs } = await openWorld(store, context.onTestFinished)
    const [hour, yearly] = [await gateway.issue('hour'), await gateway.issue('yearly')]
    context.expect(await call(yearly)).toBe('ok')
    clock.set(-400 * DAY_S)
    await dateIs(-400 * DAY_S)
    clock.set(0)
    await dateIs(0)

    await gateway.stop()
    await gateway.start()
    context.expect([await call(hour), await call(yearly)]).toEqual(['ok', 'pool_exhausted'])
    context.expect(await gateway.verify()).toMatchObject({ ok: true })
  })

  test('a store whose only trace of a jump is an entry dated tomorrow recovers at once', async (context) => {
    const world = await openWorld(store, context.onTestFinished)
    const { clock, gateway, call, answers, location } = world
    const before = await gateway.issue('hour')
    await gateway.stop()
    clock.set(DAY_S)
    await gateway.start()
    const frozen = await gateway.issue('brief')
    await gateway.stop()
    // Format 1 kept no row for the clock.
    await sql(location, "DELETE FROM state WHERE key LIKE 'clock/%'")
    clock.set(0)
    await gateway.start()

    context.expect(isNear((await gateway.issue('hour')).issued_at)).toBe(true)
    context.expect(await call(before)).toBe('expired')
    await Promise.all([answers(frozen, 'expired'), timePasses(world)])
    context.expect(await gateway.verify()).toMatchObject({ ok: true })
  })
})

test
  .skipIf(NO_FAKETIME || NO_POSTGRES)
  .concurrent(
    "a lease outlasts a jump ahead of the database's clock, and a dead node's lapses after a jump back",
    { timeout: 120_000 },
    async ({ expect, onTestFinished }) => {
      const { clock, gateway, startNode, call, answers, dateIs } = await openWorld('postgres', onTestFinished)
      const other = await startNode()
      const grant = await gateway.issue('single')
      ;(await open(`${other.url}/api/shop/hold`, { token: grant.token })).on('error', () => {})
      clock.set(DAY_S)
      await dateIs(DAY_S)
      await timePasses({ gateway, call, answers })
      expect(await call(grant)).not.toBe('ok')

      await other.stop('SIGKILL')
      clock.set(0)
      await answers(grant, 'ok')
      expect(await gateway.verify()).toMatchObject({ ok: true })
    },
  )
