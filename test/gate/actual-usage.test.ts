import { rmSync } from 'node:fs'
import { join } from 'node:path'
import { pino } from 'pino'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { stringify } from 'yaml'
import { CurrentConfig } from '#metegate/config/current'
import { parseConfig } from '#metegate/config/load'
import { ConfigSource } from '#metegate/config/source'
import type { Caller } from '#metegate/gate/authenticate'
import type { Draw } from '#metegate/gate/draw'
import { openGate } from '#metegate/gate/open'
import type { Settler } from '#metegate/gate/settle'
import { settle, settleEntry, settleKeys } from '#metegate/gate/settle-step'
import { Redactor } from '#metegate/redaction/redactor'
import { StoreUnavailable } from '#metegate/store/store'
import type { Key } from '#metegate/store/table'
import { GRANTS, POOLS } from '#metegate/store/tables'
import { stubForwarder } from '../support/forwarder.js'
import { scratchDir } from '../support/gateway.js'
import { STORES, storeSettings } from '../support/stores.js'

const HOUR = 3_600_000
const RESERVATION = { usd: '2', tokens: 1000 }
/** Each call has a price of one cent, on top of what its door reserves. No meter limits tokens or bytes. */
const PROFILES = {
  job: {
    ttl: '1d',
    pool: { per: '1h', spend: { usd: 100 } },
    allow: { think: { tools: ['lab.think'], cost: { usd: 0.01 }, spend: { usd: 5 } } },
  },
}

/** A gate in this process, whose clock and requests the test moves by hand. A child grant makes the calls. */
async function startGate(kind) {
  const dir = scratchDir()
  const settings = { state: 'state', profiles: PROFILES, ...(await storeSettings(kind)) }
  const config = parseConfig(new ConfigSource(join(dir, 'metegate.yaml'), {}, stringify(settings)))
  const clock = { now: Date.UTC(2100, 0, 1) }
  const open = () => openGate(new CurrentConfig(config), new Redactor(), pino({ enabled: false }), () => clock.now)
  let services = await open()
  onTestFinished(async () => {
    await services.gate.close(0)
    await services.storage.close()
    rmSync(dir, { recursive: true })
  })
  const callerOf = async (issued) => (await services.gate.identify(issued.token)) as Caller
  const parent = await callerOf(await services.issuer.issue({ profile: 'job', agent: 'a', task: 't', by: 'test' }))
  const child = await callerOf(await services.issuer.delegate(parent.grant, {}, {}))
  const address = { kind: 'tools', name: 'lab.think' } as const
  const call = { door: 'tools', class: 'read', method: 'tools/call', address, target: address.name } as const
  const pass = (forward) => services.gate.pass(child, { ...call, reservation: RESERVATION }, stubForwarder(forward))
  const read = <V>(key: Key<V>) => services.store.view([key], (rows) => rows.get(key))
  return {
    clock,
    pass,
    storage: services.storage,
    /** Hands an unsettled draw to recovery, as the store does after a failed commit. */
    recover({ id, entry }: Draw) {
      const settler: Settler = Reflect.get(services.gate, 'settler')
      return settler.settleOrphans([{ ...entry, id, time: entry.time ?? '' }], services.store)
    },
    /** Gives the draw of an admitted request, and the function that ends the request with an outcome. */
    begin: () =>
      new Promise<{ draw: Draw; end(outcome): Promise<unknown> }>((admitted) => {
        const passing = pass(
          (draw) =>
            new Promise((finish) => {
              const end = (outcome) => {
                finish(outcome)
                return passing.then(() => services.store.flush())
              }
              admitted({ draw, end })
            }),
        )
      }),
    /** Drops the gate with its requests unfinished, and opens another on the same store. */
    async crash() {
      services.activeRequests.close()
      await services.refusals.close()
      await services.storage.close()
      services = await open()
    },
    /** The allowance and the limits of both grants have `used`, the pool has `pooled`, and the ledger agrees. */
    async expectUsed(used, pooled = used) {
      const slotsAndTotals = async ({ grant }) => {
        const { lines, usage } = await read(GRANTS.key(grant.id))
        return [usage.in_flight, lines.think.used, usage.used]
      }
      await expect.poll(() => slotsAndTotals(child), { timeout: 30_000 }).toEqual([0, used, used])
      expect(await slotsAndTotals(parent)).toEqual([0, used, used])
      expect((await read(POOLS.key('job'))).used).toEqual(pooled)
      const { ok, problem } = await services.storage.verify()
      expect({ ok, problem }).toEqual({ ok: true })
    },
  }
}

describe.each(STORES)("a door's reservation, on %s", (store) => {
  test.each([
    ['below it', { sent: 'yes', used: { usd: '0.25', tokens: 10 } }, { calls: 1, usd: '0.26', tokens: 10, bytes: 7 }],
    ['at it', { sent: 'yes', used: RESERVATION }, { calls: 1, usd: '2.01', tokens: 1000, bytes: 7 }],
    ['above the limit', { sent: 'yes', used: { usd: '6', tokens: 0 } }, { calls: 1, usd: '6.01', tokens: 0, bytes: 7 }],
    ['in one unit only', { sent: 'maybe', used: { tokens: 1 } }, { calls: 1, usd: '2.01', tokens: 1, bytes: 7 }],
    ['with no usage stated', { sent: 'yes' }, { calls: 1, usd: '2.01', tokens: 1000, bytes: 7 }],
    ['below zero', { sent: 'yes', used: { usd: '-5', tokens: -1 } }, { calls: 1, usd: '2.01', tokens: 1000, bytes: 7 }],
    ['in bytes too', { sent: 'yes', used: { bytes: 99, tokens: 1 } }, { calls: 1, usd: '2.01', tokens: 1, bytes: 7 }],
    ['as never sent', { sent: 'no', used: { usd: '6' } }, { calls: 0, usd: '0', tokens: 0, bytes: 0 }],
  ])('is settled %s', async (_, outcome, used) => {
    const { begin, expectUsed } = await startGate(store)
    const { draw, end } = await begin()
    expect(draw.entry.cost).toEqual({ calls: 1, usd: '2.01', tokens: 1000 })
    await draw.countBytes(7)
    await end(outcome)
    await expectUsed(used)
  })

  test('keeps other calls out until it is settled', async () => {
    const { begin, pass } = await startGate(store)
    const sent = async () => ({ sent: 'yes' })
    const [first, second] = [await begin(), await begin()]
    expect(await pass(sent)).toMatchObject({ code: 'budget_held', details: { meter: 'allow.think.usd' } })
    await first.end({ sent: 'yes', used: { usd: '0.5' } })
    expect(await pass(sent)).toEqual({ sent: 'yes' })
    await second.end({ sent: 'yes' })
  })

  test("is corrected in the pool's window that admitted it, and not in a later one", async () => {
    const { begin, clock, expectUsed } = await startGate(store)
    const early = await begin()
    clock.now += HOUR
    await (await begin()).end({ sent: 'yes', used: { usd: '1', tokens: 1 } })
    await early.end({ sent: 'yes', used: { usd: '3', tokens: 2 } })
    await expectUsed({ calls: 2, usd: '4.02', tokens: 3, bytes: 0 }, { calls: 1, usd: '1.01', tokens: 1, bytes: 0 })
  })

  test('stays spent after a crash', async () => {
    const { begin, crash, expectUsed } = await startGate(store)
    await begin()
    await crash()
    await expectUsed({ calls: 1, usd: '2.01', tokens: 1000, bytes: 0 })
  })

  test('is settled to the actual usage by recovery, if the commit of its settle failed', async () => {
    const { begin, storage, recover, expectUsed } = await startGate(store)
    const { draw, end } = await begin()
    const transact = vi.spyOn(storage.store, 'transact').mockRejectedValueOnce(new StoreUnavailable('It is down.'))
    await end({ sent: 'yes', used: { usd: '3', tokens: 1 } })
    expect(transact.mock.settledResults[0].type).toBe('rejected')
    await recover(draw)
    await expectUsed({ calls: 1, usd: '3.01', tokens: 1, bytes: 0 })
  })

  test('verify rejects a settle that charges something other than what it says was used', async () => {
    const { begin, storage } = await startGate(store)
    const { draw, end } = await begin()
    const entry = { ...settleEntry(draw.id, draw.entry), used: { usd: '3' }, returned: [] }
    const keys = settleKeys(draw.entry)
    await storage.store.transact(keys, (tx) => settle(tx, draw.entry, entry, keys))
    await end({ sent: 'yes' })
    const problem = expect.stringMatching(/used 3 usd, but charges 2.01/)
    expect(await storage.verify()).toMatchObject({ ok: false, problem })
  })
})
