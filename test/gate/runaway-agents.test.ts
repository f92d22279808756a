// What an agent can make the gateway keep or hold without spending any budget.

import { rmSync } from 'node:fs'
import { join } from 'node:path'
import { pino } from 'pino'
import { describe, expect, onTestFinished, test } from 'vitest'
import { stringify } from 'yaml'
import { CurrentConfig } from '#metegate/config/current'
import { parseConfig } from '#metegate/config/load'
import { ConfigSource } from '#metegate/config/source'
import { requestRenewal } from '#metegate/gate/approvals/renewals'
import { revoke, stepDown } from '#metegate/gate/lifecycle/amend'
import { recordQuotaKey } from '#metegate/gate/lifecycle/record-quota'
import { openGate } from '#metegate/gate/open'
import { readJson } from '#metegate/grants/json'
import type { Address, Operation } from '#metegate/grants/operation'
import { Refusal } from '#metegate/grants/refusal'
import { Redactor } from '#metegate/redaction/redactor'
import { searchLedger } from '#metegate/store/ledger/search'
import { stubForwarder } from '../support/forwarder.js'
import { scratchDir } from '../support/gateway.js'
import { accepted } from '../support/narrow.js'
import { STORES, storeSettings } from '../support/stores.js'

const DAY_MS = 86_400_000
const allow = {
  look: { tools: ['desk.look'], ttl: '1s' },
  pay: { class: 'irreversible', tools: ['desk.pay'] },
}
const settings = { state: 'state', approval_wait: '0s', tools: { desk: { command: ['true'] } } }

async function openWorld(store) {
  const dir = scratchDir()
  const text = stringify({ ...settings, ...(await storeSettings(store)), profiles: { job: { ttl: '9d', allow } } })
  const config = new CurrentConfig(parseConfig(new ConfigSource(join(dir, 'metegate.yaml'), {}, text)))
  const clock = { now: Date.UTC(2100, 0, 1) }
  const services = await openGate(config, new Redactor(), pino({ enabled: false }), () => clock.now)
  const { gate, issuer, storage } = services
  onTestFinished(async () => {
    await gate.close(0)
    expect(await storage.verify()).toMatchObject({ ok: true })
    await storage.close()
    rmSync(dir, { recursive: true })
  })
  const root = accepted(
    await gate.identify(accepted(await issuer.issue({ profile: 'job', agent: 'a', task: 't', by: 'b' })).token),
  )
  const delegate = async (asked = {}, parent = root): Promise<Untyped> => {
    const issued = await issuer.delegate(parent.grant, {}, asked)
    return issued instanceof Refusal ? issued : gate.identify(issued.token)
  }
  const pay = (caller, order) => {
    const call = { method: 'tools/call', address: { kind: 'tools' as const, name: 'desk.pay' }, target: 'desk.pay' }
    const operation: Operation = {
      door: 'tools',
      class: 'irreversible',
      ...call,
      args: accepted(readJson(`{"order": ${order}}`)),
    }
    return gate.pass(caller, operation, stubForwarder())
  }
  const hog = (caller) => Promise.all(Array.from({ length: 100 }, (_, order) => pay(caller, order)))
  return { ...services, services, clock, root, delegate, pay, hog }
}

test("a crowd of children's refusals fold by their tree, and still spoil each one's record", async () => {
  const { refusals, store, root, delegate } = await openWorld('sqlite')
  const children = await Promise.all(Array.from({ length: 1500 }, () => delegate()))
  const attempted = { door: 'tools' as const, method: 'tools/call', target: 'desk.other' }
  await Promise.all(children.map(({ grant }) => refusals.record(grant, attempted, new Refusal('out_of_scope', ''))))
  await refusals.flush()
  await store.flush()
  const { entries } = await searchLedger(store.reader, { filter: { event: 'refuse' }, limit: 5000 })
  expect(entries).toHaveLength(1002)
  expect(entries.filter(({ count }) => count > 1)).toMatchObject([{ grant: root.grant.id, count: 499 }])
  expect(children.filter(({ grant }) => store.peek<Untyped>(grant.keys[0]).strikes === 0)).toEqual([])
})

describe.each(STORES)('a runaway on %s', (kind) => {
  test("delegating and revoking, asking and renewing all stop at the tree's limit, until the next day", async () => {
    const { services, store, clock, root, delegate, pay } = await openWorld(kind)
    const key = recordQuotaKey(root.grant.id)
    const nearlyFull = { bytes: 256 * 2 ** 20 - 100_000, until: clock.now + DAY_MS }
    await store.transact([key], (tx) => tx.put(key, nearlyFull))
    let rounds = 0
    for (let child = await delegate(); child.grant !== undefined && ++rounds < 100; child = await delegate()) {
      await revoke(store, child.grant.id, { by: 'holder' })
    }
    expect(rounds).toBeGreaterThan(30)
    expect(rounds).toBeLessThan(50)

    clock.now += 2000
    const renew = () => requestRenewal(services, root.grant, { allowance: 'look', reason: 'x'.repeat(2000) })
    const full = { code: 'rate_limited', details: { meter: 'paperwork', retry_after_ms: DAY_MS - 2000 } }
    expect([await delegate(), await pay(root, 1), await renew()]).toMatchObject([full, full, full])
    clock.now += DAY_MS
    expect(await renew()).toMatchObject([{ action: 'extend' }])
    expect((await delegate()).grant).toBeDefined()
  })

  test('a request that hangs up while it waits for a slot takes none, and gives none back', async () => {
    const { gate, queries, delegate } = await openWorld(kind)
    const child = await delegate({ limits: { totals: {}, in_flight: 1 } })
    const address: Address = { kind: 'tools', name: 'desk.look' }
    const look = (forwarder) =>
      gate.pass(child, { door: 'tools', class: 'read', method: 'tools/call', address, target: address.name }, forwarder)
    const plain = stubForwarder(async () => ({ sent: 'yes' }))
    const second = async () => {
      const leaves = { ...stubForwarder(async () => ({ sent: 'yes' })), slotWaitMs: 60_000 }
      const queued = look(leaves)
      expect((await look(plain)).code).toBe('too_many_in_flight')
      leaves.cancellation.cancel()
      expect(await queued).toEqual({ sent: 'no' })
      expect((await look(plain)).code).toBe('too_many_in_flight')
      return { sent: 'yes' }
    }
    await look(stubForwarder(second))
    expect(await look(plain)).toEqual({ sent: 'yes' })
    expect((await queries.budget(child.grant)).limits).toMatchObject({
      used: { calls: 2 },
      in_flight: { remaining: 1 },
    })
  })

  test('stepping down to the same again, in any order, records nothing', async () => {
    const { store, root } = await openWorld(kind)
    for (const names of ['look pay pay', 'pay look', 'look look pay']) {
      await stepDown(store, root.grant.id, { allowances: names.split(' ') })
    }
    const { entries } = await searchLedger(store.reader, { filter: { event: 'step_down' }, limit: 9 })
    expect(entries.map(({ data }) => data)).toEqual([{ allowances: ['look', 'pay'] }])
  })

  test("the pending approvals of a subtree that is revoked, or has expired, leave room for its siblings'", async () => {
    const { store, clock, root, delegate, pay, hog } = await openWorld(kind)
    const child = await delegate()
    await hog(await delegate({}, child))
    expect((await pay(root, 1)).code).toBe('too_many_in_flight')
    await revoke(store, child.grant.id, { by: 'operator' })

    expect((await hog(await delegate({ ttl_ms: 1000 }))).at(-1).code).toBe('approval_required')
    expect((await pay(root, 1)).code).toBe('too_many_in_flight')
    clock.now += 1000
    expect((await pay(root, 1)).code).toBe('approval_required')
  })
})
