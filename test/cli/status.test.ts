import { appendFileSync } from 'node:fs'
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest'
import { startGateway } from '../support/gateway.js'
import { eventually, send } from '../support/http.js'
import { NO_POSTGRES } from '../support/stores.js'

const config = (calls, more?) => ({ profiles: { job: { allow: { all: { apis: ['shop'], calls } } } }, ...more })
const callsOn = async (node) => (await node.issue('job')).allowances.all.of.calls

describe.skipIf(NO_POSTGRES)('the config of two nodes', () => {
  let first, second
  const policyIn = async ({ adminUrl }) =>
    /^metegate_config_info\{.*policy="(\w+)"/m.exec((await send(`${adminUrl}/metrics`)).text)?.[1]
  const configure = (firstCalls, secondCalls) => {
    first.configure(config(firstCalls, { lease: '2s' }))
    second.configure(config(secondCalls, { lease: '2s' }))
  }

  beforeAll(async () => {
    first = await startGateway(config(7, { lease: '2s' }), { store: 'postgres', env: { CALLS: '1' } })
    second = await startGateway(config(7, { lease: '2s' }), { join: first, env: { CALLS: '2' } })
  })
  afterAll(() => Promise.all([first.close(), second.close()]))

  test('is put in force on both by one reload', async () => {
    configure(8, 8)
    expect(await first.cli(['reload'])).toMatchObject({ code: 0, stdout: expect.stringMatching(/^Reloaded 2 nodes\./) })
    expect([await callsOn(first), await callsOn(second)]).toEqual([8, 8])
    const { code, stdout } = await second.cli(['status', '--json'])
    expect({ code, ...JSON.parse(stdout) }).toMatchObject({
      code: 0,
      agree: true,
      nodes: [{ pid: second.process.pid }, { pid: first.process.pid }],
    })
    const reloads = (await first.ledger({ event: 'note' })).filter(({ action }) => action === 'reload')
    expect(reloads.map(({ by }) => by)).toEqual(['operator', 'operator'])
  })

  test('shows in reload, status, the metrics and both logs when the files differ', async () => {
    configure(7, 100_000)
    for (const command of ['reload', 'status']) {
      const { code, stdout } = await first.cli([command])
      expect(code).toBe(1)
      expect(stdout).toContain(`[${second.process.pid}] differs from`)
      expect(stdout).toContain(`${second.file} has another policy`)
    }
    expect(await policyIn(first)).not.toBe(await policyIn(second))
    await eventually(() => [first, second].every(({ log }) => /"warn".*config differs/.test(log)))
  })

  test('agrees again if only the text differs', async () => {
    configure(7, 7)
    appendFileSync(second.file, '# A remark.\nlog_level: debug\n')
    expect(await first.cli(['reload'])).toMatchObject({ code: 0, stdout: expect.stringContaining('the same policy') })
    expect(await policyIn(first)).toBe(await policyIn(second))
    await eventually(() => first.log.includes('all nodes have the same config again'))
  })

  test('differs if the same file gets other values from the environment', async () => {
    configure('${CALLS}', '${CALLS}')
    expect(await first.cli(['reload'])).toMatchObject({ code: 1, stdout: expect.stringContaining('another value') })
  })

  test("stays as it was on a node whose file is not valid, and reload passes on that node's error", async () => {
    configure(9, 'many')
    const { code, stdout } = await first.cli(['reload'])
    expect({ code, stdout }).toEqual({ code: 1, stdout: expect.stringMatching(/did not reload:\n.*all\.calls: /) })
    expect([await callsOn(first), await callsOn(second)]).toEqual([9, 2])
    expect((await send(`${second.adminUrl}/metrics`)).text).toContain('metegate_config_reload_ok 0')
  })

  test('is reloaded nowhere if the file of the node that is asked is not valid', async () => {
    configure('many', 10)
    expect((await first.admin('/v1/reload', { json: {} })).status).toBe(400)
    expect([await callsOn(first), await callsOn(second)]).toEqual([9, 2])
  })

  test('is no longer listed for a node that has stopped', async () => {
    await second.stop()
    expect((await first.succeed('/v1/nodes')).map(({ pid }) => pid)).toEqual([first.process.pid])
  })
})

test('a long config is reloaded while requests are answered, to the same effect as a start', async () => {
  const hosts = Object.fromEntries(Array.from({ length: 600 }, (_, n) => [`h${n}.example.com`, { interval: '1s' }]))
  const long = (calls) => config(calls, { egress: { hosts } })
  const gateway = await startGateway(long(1))
  onTestFinished(() => gateway.close())
  const [started] = await gateway.succeed('/v1/nodes')
  expect((await gateway.succeed('/v1/reload', { json: {} })).nodes).toMatchObject([{ policy: started.policy }])

  gateway.configure(long(2))
  let answered = 0
  let reloaded
  gateway.succeed('/v1/reload', { json: {} }).then((reply) => {
    reloaded = reply
  })
  for (; reloaded === undefined; answered++) await send(`${gateway.adminUrl}/healthz`)
  expect(answered).toBeGreaterThan(10)
  expect(await callsOn(gateway)).toBe(2)

  gateway.configure(long('many'))
  expect((await gateway.admin('/v1/reload', { json: {} })).json.detail).toMatch(/metegate\.yaml:\d+: .*all\.calls: /)
})
