import { mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { gunzipSync } from 'node:zlib'
import { pino } from 'pino'
import { describe, expect, onTestFinished, test } from 'vitest'
import { stringify } from 'yaml'
import { CurrentConfig } from '#metegate/config/current'
import { parseConfig } from '#metegate/config/load'
import { ConfigSource } from '#metegate/config/source'
import { requestRenewal } from '#metegate/gate/approvals/renewals'
import { stepDown } from '#metegate/gate/lifecycle/amend'
import { openGate } from '#metegate/gate/open'
import { settle, settleEntry, settleKeys } from '#metegate/gate/settle-step'
import type { Address, Operation } from '#metegate/grants/operation'
import { Redactor } from '#metegate/redaction/redactor'
import { archiveLedger } from '#metegate/store/ledger/archive'
import { StoreUnavailable } from '#metegate/store/store'
import type { Key } from '#metegate/store/table'
import { GRANTS, POOLS } from '#metegate/store/tables'
import { stubForwarder } from '../support/forwarder.js'
import { prepareGateway, scratchDir, startGateway } from '../support/gateway.js'
import { eventually, open, startOrigin } from '../support/http.js'
import { accepted } from '../support/narrow.js'
import { STORES, storeSettings } from '../support/stores.js'

const HOUR = 3_600_000
const FIRST_BLOCK = 65_536
const PROFILES = {
  job: {
    ttl: '1d',
    pool: { per: '1h', calls: 100, bytes: '4MB' },
    allow: { files: { tools: ['files.*'], calls: 10, bytes: '2MB' } },
  },
}

/** A gate in this process, whose clock and requests the test moves by hand. */
async function startGate(store) {
  const dir = scratchDir()
  const settings = { state: 'state', approval_wait: '0s', profiles: PROFILES, ...(await storeSettings(store)) }
  const config = parseConfig(new ConfigSource(join(dir, 'metegate.yaml'), {}, stringify(settings)))
  const clock = { now: Date.UTC(2100, 0, 1) }
  const log = pino({ enabled: false })
  const services = await openGate(new CurrentConfig(config), new Redactor(), log, () => clock.now)
  const { gate, issuer, storage } = services
  onTestFinished(async () => {
    await gate.close(0)
    await storage.close()
    rmSync(dir, { recursive: true })
  })
  const read = <V>(key: Key<V>) => storage.store.view([key], (rows) => rows.get(key))
  const address: Address = { kind: 'tools', name: 'files.read' }
  const operation: Operation = { door: 'tools', class: 'read', method: 'tools/call', address, target: address.name }
  const parent = accepted(
    await gate.identify(accepted(await issuer.issue({ profile: 'job', agent: 'a', task: 't', by: 'test' })).token),
  )
  return {
    config,
    clock,
    storage,
    parent,
    child: accepted(await gate.identify(accepted(await issuer.delegate(parent.grant, {}, {})).token)),
    /** Gives the draw of an admitted request, and the function that ends the request. */
    begin: (caller) =>
      new Promise<Untyped>((admitted) => {
        const forward = (draw) =>
          new Promise<Untyped>((finish) => {
            const end = (sent) => {
              finish({ sent })
              return passing.then(() => storage.store.flush())
            }
            admitted({ draw, end })
          })
        const passing = gate.pass(caller, operation, stubForwarder(forward))
      }),
    async refill({ grant }) {
      const voter = { name: 'operator', person: true, issuer: true, groups: [] }
      expect(await requestRenewal(services, grant, { allowance: 'files', action: 'refill', voter })).toHaveLength(1)
    },
    async used({ grant }) {
      const { lines, usage } = await read(GRANTS.key(grant.id))
      return { allowance: lines.files.used, limits: usage.used, pool: (await read(POOLS.key('job'))).used }
    },
    async expectSound() {
      const { ok, problem } = await storage.verify()
      expect({ ok, problem }).toEqual({ ok: true })
    },
  }
}

describe.each(STORES)('a reservation that outlives its period, on %s', (store) => {
  test('replies that break off after a refill leave no more than the limit', async () => {
    const held = []
    const origin = await startOrigin((req, res) =>
      req.url === '/large' ? res.end(Buffer.alloc(2_600_000)) : held.push(res),
    )
    const profiles = { job: { allow: { files: { apis: ['files'], bytes: '2MB' } } } }
    const gateway = await startGateway({ apis: { files: { url: origin.url } }, profiles }, { store })
    onTestFinished(() => gateway.close().finally(() => origin.close()))
    const { id, token } = await gateway.issue('job')

    const replies = Array.from({ length: 10 }, () => open(`${gateway.url}/api/files/small`, { token }))
    await eventually(() => held.length === 10)
    await gateway.succeed(`/v1/grants/${id}/renew`, { json: { allowance: 'files', action: 'refill' } })
    for (const res of held) res.writeHead(200, { 'content-length': 70_000 }).write('x')
    for (const reply of await Promise.all(replies)) reply.on('error', () => {})
    for (const res of held) res.destroy()
    await eventually(async () => (await gateway.ledger({ event: 'settle' })).length === 10)

    const { allowances, limits } = await gateway.budget(id)
    expect(allowances.files.remaining.bytes).toBe(2_000_000)
    expect(limits.used.bytes).toBe(10)
    expect((await gateway.send('/api/files/large', { token })).code).toBe('exhausted')
    expect(await gateway.verify()).toMatchObject({ ok: true })
  })

  test('a new pool window gets back only what was reserved in it', async () => {
    const { parent, begin, clock, used, expectSound } = await startGate(store)
    const { draw, end } = await begin(parent)
    await draw.countBytes(1000)
    clock.now += HOUR
    await draw.reserveBytes(500_000)
    await end('yes')

    const whole = { calls: 1, bytes: 1000 }
    expect(await used(parent)).toEqual({ allowance: whole, limits: whole, pool: { bytes: 0 } })
    await expectSound()
  })

  test('a request that never left returns its call to the period that paid for it', async () => {
    const { parent, begin, refill, clock, used, expectSound } = await startGate(store)
    const { draw, end } = await begin(parent)
    await refill(parent)
    clock.now += HOUR
    await draw.reserveBytes(500_000)
    await end('no')

    expect(await used(parent)).toEqual({ allowance: { bytes: 0 }, limits: { calls: 0, bytes: 0 }, pool: { bytes: 0 } })
    await expectSound()
  })

  test('a grant and its parent each keep the bytes of their own period, also after a step down', async () => {
    const { parent, child, begin, refill, storage, used, expectSound } = await startGate(store)
    const { draw, end } = await begin(child)
    await refill(parent)
    await draw.reserveBytes(300_000)
    await draw.countBytes(100_000)
    await refill(child)
    await draw.reserveBytes(900_000)
    await stepDown(storage.store, child.grant.id, { classes: ['write'] })
    await end('yes')

    expect(await used(child)).toMatchObject({ allowance: { bytes: 0 }, limits: { bytes: 100_000 } })
    expect(await used(parent)).toMatchObject({ allowance: { bytes: 100_000 - FIRST_BLOCK }, pool: { bytes: 100_000 } })
    await expectSound()
  })

  test('a top-up whose commit was reported as failed stays spent, and the ledger agrees', async () => {
    const { parent, begin, refill, storage, used, expectSound } = await startGate(store)
    const { draw, end } = await begin(parent)
    await refill(parent)
    // The commit goes through, and its answer is lost.
    storage.store.transact = async (...step) => {
      delete storage.store.transact
      await storage.store.transact(...step)
      throw new StoreUnavailable('The connection was lost.')
    }
    expect(await draw.reserveBytes(FIRST_BLOCK + 1000)).toBe(false)
    await end('yes')

    const topUp = { bytes: 1000 + FIRST_BLOCK }
    expect(await used(parent)).toMatchObject({ allowance: topUp, limits: topUp })
    await expectSound()
  })

  test('the ledger verifies with reservations in the archive and their settle in the store', async () => {
    const { config, parent, begin, refill, clock, used, expectSound } = await startGate(store)
    const { draw, end } = await begin(parent)
    await refill(parent)
    await draw.reserveBytes(500_000)
    const before = clock.now + HOUR / 4
    clock.now += HOUR / 2
    await end('yes')

    expect((await archiveLedger(config, before, join(config.state, 'archive'))).entries).toBeGreaterThan(4)
    expect((await used(parent)).allowance).toEqual({ bytes: 0 })
    await expectSound()
  })

  test.each([
    ['to a period that it reserved nothing in', { returned: [{ period: 1, cost: { bytes: 1000 } }] }],
    ['more than it reserved', { held: FIRST_BLOCK + 1000, bytes: 0 }],
  ])('verify rejects usage below zero from a settle that returns %s', async (_, fields) => {
    const { parent, begin, refill, storage } = await startGate(store)
    const { draw, end } = await begin(parent)
    await refill(parent)
    const entry = { ...settleEntry(draw.id, draw.entry), outcome: 'ok' as const, ...fields }
    const keys = settleKeys(draw.entry)
    await storage.store.transact(keys, (tx) => settle(tx, draw.entry, entry, keys))
    await end('yes')

    expect(await storage.verify()).toMatchObject({ ok: false, problem: expect.stringMatching(/usage below zero/) })
  })

  test('a store in which 0.1.0 returned too much still verifies, takes new requests and is archived', async () => {
    const kept = join(import.meta.dirname, '../store/formats/1-over-refunded')
    const { config, grants } = JSON.parse(readFileSync(join(kept, 'facts.json'), 'utf8'))
    const origin = await startOrigin()
    const gateway = await prepareGateway({ ...config, apis: { files: { url: origin.url } } }, { store })
    mkdirSync(gateway.state)
    writeFileSync(join(gateway.state, 'metegate.db'), gunzipSync(readFileSync(join(kept, 'metegate.db.gz'))))
    const firstCommand = store === 'postgres' ? ['store', 'move'] : ['ledger', 'verify']
    expect(await gateway.cli(firstCommand)).toMatchObject({ code: 0 })
    await gateway.start()
    onTestFinished(() => gateway.close().finally(() => origin.close()))

    for (const { token } of Object.values<Untyped>(grants)) {
      expect((await gateway.send('/api/files/small', { token })).status).toBe(200)
    }
    expect(await gateway.cli(['ledger', 'archive', '--before', '0s'])).toMatchObject({ code: 0 })
    expect(await gateway.verify()).toMatchObject({ ok: true, grants: 3 })
  })
})
