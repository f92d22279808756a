import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { CurrentConfig } from '#metegate/config/current'
import { startGateway } from '../support/gateway.js'
import { eventually, startOrigin } from '../support/http.js'
import { STORES } from '../support/stores.js'

describe.each(STORES)('reload on %s', (store) => {
  let origin, gateway
  const config = (key, calls, more?) => ({
    apis: { shop: { url: origin.url, headers: { 'x-api-key': key } } },
    profiles: { job: { allow: { all: { apis: ['shop'], calls } } } },
    ...more,
  })
  const lastKey = async ({ token }) => {
    await gateway.send('/api/shop/', { token })
    return origin.requests.at(-1).headers['x-api-key']
  }

  beforeAll(async () => {
    origin = await startOrigin()
    gateway = await startGateway(config('first-key', 1e6), { store })
  })
  afterAll(async () => {
    await gateway.close()
    origin.close()
  })

  test('no request is dropped, credentials follow the file, and a live grant keeps its terms', async () => {
    const grant = await gateway.issue('job')
    const statuses = new Set()
    let reloading = true
    const load = (async () => {
      while (reloading) statuses.add((await gateway.send('/api/shop/', { token: grant.token })).status)
    })()
    gateway.configure(config('second-key', 2e6))
    expect((await gateway.cli(['reload'])).stdout).toMatch(/^Reloaded\./)
    expect(await lastKey(grant)).toBe('second-key')
    gateway.configure(config('third-key', 2e6))
    gateway.process.kill('SIGHUP')
    await eventually(async () => (await lastKey(grant)) === 'third-key')
    reloading = false
    await load
    expect([...statuses]).toEqual([200])
    expect((await gateway.budget(grant.id)).allowances.all.of.calls).toBe(1e6)
    expect((await gateway.issue('job')).allowances.all.of.calls).toBe(2e6)
    const reloads = (await gateway.ledger({ event: 'note' })).filter(({ action }) => action === 'reload')
    expect(reloads.map(({ by }) => by)).toEqual(['operator', 'SIGHUP'])
  })

  test.each([
    [{ approval_wait: 10 }, /metegate.yaml:\d+: approval_wait: 10 is not a duration/],
    [{ listen: { gateway: 1, admin: 0 } }, /:\d+: listen.gateway: this cannot change while the gateway runs/],
    [{ egress: { cache: { memory: '1MB' } } }, /egress.cache: this cannot change/],
    [{ sites: { docs: { listen: 0, origin: 'http://127.0.0.1:1' } } }, /sites.docs.listen: this cannot change/],
  ])('none of a file with %j is applied', async (flaw, message) => {
    gateway.configure(config('never-key', 1, flaw))
    const { status, json } = await gateway.admin('/v1/reload', { json: {} })
    expect({ status, detail: json.detail }).toEqual({ status: 400, detail: expect.stringMatching(message) })
    expect(await lastKey(await gateway.issue('job'))).not.toBe('never-key')
  })
})

test('a config that one part cannot take is taken by none', () => {
  const current = new CurrentConfig({ size: 1 } as Untyped)
  const doubled = current.derive(({ size }: Untyped) => size * 2)
  current.watch(({ size }: Untyped) => {
    if (size > 1) throw new Error('too big')
  })
  expect(() => current.replace({ size: 2 } as Untyped)).toThrow('too big')
  expect([(current.value as Untyped).size, doubled()]).toEqual([1, 2])
})
