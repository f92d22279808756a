// The lives of stdio servers.

import { existsSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, test } from 'vitest'
import { FULL_LOAD } from '../../support/load.js'
import { STORES } from '../../support/stores.js'
import { BareClient, jsonOf, refusalOf, textOf } from './clients.ts'
import { scratch, start } from './gateway.ts'
import { homemade, isRunning, stdio } from './servers.ts'

const PATIENTLY = { timeout: 30_000 }

const open = (gateway, { token }, era = 'legacy', options = {}) =>
  BareClient.open(era, `${gateway.url}/mcp`, token, options)
const pidOf = async (client, server = 'desk') => jsonOf(await client.call(`${server}__inspect`)).pid

/** A server that adds its `processId` to a file as it starts. */
function recorded(settings?) {
  const file = join(scratch(), 'starts')
  const { command, ...rest } = stdio('legacy', settings)
  const starts = () => (existsSync(file) ? readFileSync(file, 'utf8').trim().split('\n') : [])
  const id = '#$$$(test -e /proc/$$ && echo " $(readlink /proc/$$/ns/pid) $(cut -d " " -f 22 /proc/$$/stat)")'
  return { server: { ...rest, command: ['sh', '-c', `echo "${id}" >> "$0"; exec "$@"`, file, ...command] }, starts }
}

describe.each(STORES)('on %s', (store) => {
  test('each tree of grants has a process of its own, started on demand and ended with the tree', async () => {
    const { server, starts } = recorded()
    const gateway = await start({ tools: { desk: server, common: stdio('legacy', { shared: true }) } }, store)
    const [parent, stranger] = [await gateway.issue(), await gateway.issue()]
    const child = await gateway.delegate(parent.token)
    expect(starts()).toEqual([])

    const clients = [await open(gateway, child, 'modern'), await open(gateway, parent), await open(gateway, stranger)]
    const own = await Promise.all(clients.map((client) => pidOf(client)))
    expect(own[1]).toBe(own[0])
    expect(own[2]).not.toBe(own[0])
    const started = starts()
    expect(started.filter(isRunning)).toEqual([own[0], own[2]])
    const common = await Promise.all(clients.map((client) => pidOf(client, 'common')))
    expect(new Set(common).size).toBe(1)

    await gateway.revoke(child.id)
    expect(await pidOf(clients[1])).toBe(own[0])
    await gateway.revoke(parent.id)
    await expect.poll(() => isRunning(own[0]), PATIENTLY).toBe(false)
    await clients[1].call('desk__echo')
    expect([await pidOf(clients[2]), await pidOf(clients[2], 'common')]).toEqual([own[2], common[0]])
    expect(starts()).toEqual(started)
  })

  test('a crash leaves the call’s outcome unknown and not replayed; the server is started and listed again', async () => {
    const record = join(scratch(), 'calls')
    const gateway = await start({ tools: { desk: stdio() }, limits: { calls: 10 } }, store)
    const grant = await gateway.issue()
    const client = await open(gateway, grant)
    const next = await client.listen({ resourceSubscriptions: ['test://watched-resource'] })
    const crashed = await client.call('desk__crash', { record })
    expect(refusalOf(crashed).code).toBe('upstream_failed')
    expect(textOf(crashed)).toMatch(/exited with code 3.*may or may not have taken effect/)
    expect((await gateway.entry({ event: 'settle', target: 'desk.crash' })).outcome).toBe('unknown')

    expect((await next()).method).toBe('notifications/tools/list_changed')
    expect(await client.toolNames()).toContain('desk__echo')
    await client.call('desk__touch', { uri: 'test://watched-resource' })
    while ((await next()).method !== 'notifications/resources/updated');
    expect(readFileSync(record, 'utf8')).toBe('called\n')
    expect((await gateway.budget(grant.token)).limits.remaining.calls).toBe(7)
  })

  test('a call whose server crashes between two rounds of it is neither begun again nor refunded', async () => {
    const gateway = await start({ tools: { desk: stdio('modern') } }, store)
    const client = await open(gateway, await gateway.issue(), 'modern', { capabilities: { elicitation: {} } })
    const { requestState } = await client.call('desk__confirm', { label: 'x' })
    await client.call('desk__crash')
    const inputResponses = { answer: { action: 'accept' } }
    const continued = await client.call('desk__confirm', { label: 'x' }, { requestState, inputResponses })
    expect(refusalOf(continued).code).toBe('upstream_failed')
    expect((await gateway.entry({ event: 'settle', target: 'desk.confirm' })).outcome).toBe('unknown')
    expect(jsonOf(await client.call('desk__inspect')).calls).toEqual(['inspect'])
  })
})

test('a legacy server is told of what its client can do, even if an earlier client could do less', async () => {
  const gateway = await start({ tools: { desk: stdio() } })
  const grant = await gateway.issue()
  const told = async (client) => jsonOf(await client.call('desk__inspect')).capabilities
  const plain = await open(gateway, grant)
  const able = await open(gateway, grant, 'legacy', { capabilities: { elicitation: {} } })
  expect([await told(plain), await told(able)]).toEqual([{}, { elicitation: {} }])
})

test('a server that keeps failing is started ever more slowly, and its calls cost nothing', async () => {
  const file = join(scratch(), 'starts')
  const gateway = await start({ tools: { desk: { command: ['sh', '-c', 'echo >> "$0"', file], read: ['*'] } } })
  const client = await open(gateway, await gateway.issue())
  await expect.poll(async () => textOf(await client.call('desk__echo')), PATIENTLY).toContain('the next start is in')
  const starts = readFileSync(file, 'utf8').length
  expect(starts).toBeLessThanOrEqual(10)
  expect(await gateway.ledger({ event: 'draw' })).toEqual([])
})

test('with one of three servers down, the others work and the fault shows', async () => {
  const gateway = await start({
    tools: { a: stdio(), down: { command: ['no-such-program'], read: ['*'] }, c: stdio('modern', {}, '--banner') },
  })
  const grant = await gateway.issue()
  const client = await open(gateway, grant)
  const { result } = await client.ask('tools/list')
  expect(result.tools.map(({ name }) => name)).toEqual(expect.arrayContaining(['a__echo', 'c__echo']))
  expect(result._meta['metegate/unavailable']).toEqual({ down: 'could not be started (ENOENT)' })
  expect(jsonOf(await client.call('c__echo', { n: 1 }))).toEqual({ n: 1 })
  expect((await client.ask('resources/read', { uri: 'test://static-text' })).result.contents).toHaveLength(1)
  expect(textOf(await client.call('metegate__budget'))).toContain('The server down could not be started')
  const alone = await BareClient.open('legacy', `${gateway.url}/mcp/down`, grant.token)
  expect(alone.greeting.error.message).toContain('could not be started')
})

// This test waits for 15 s of real time.
if (FULL_LOAD)
  test('servers that hang, start slowly, or exit or fall silent at a modern probe, hold up the others only once', async () => {
    const hung = { command: [process.execPath, '-e', 'process.stdin.resume()'] }
    const probed = (how) => stdio('legacy', {}, '--probe', how)
    // `slow` exits only once its silence has been taken for a no; `slower` outlasts the first keep-alive.
    const late = { slow: homemade(5500), slower: homemade(15_200) }
    const gateway = await start({ tools: { hung, exits: probed('exit'), ignores: probed('ignore'), ...late } })
    const grant = await gateway.issue()
    const client = await open(gateway, grant, 'modern')
    const greeted = new BareClient('legacy', `${gateway.url}/mcp/slower`, grant.token).send('initialize')
    const slow = client.call('slow__noisy')
    const [{ result }, ...echoes] = await Promise.all([
      client.ask('tools/list'),
      client.call('exits__echo', { n: 1 }),
      client.call('ignores__echo', { n: 2 }),
    ])
    expect(result._meta['metegate/unavailable'].hung).toBe('has not answered yet')
    expect(echoes.map(jsonOf)).toEqual([{ n: 1 }, { n: 2 }])
    const started = performance.now()
    expect(await client.toolNames()).toEqual(expect.arrayContaining(['exits__echo', 'ignores__echo']))
    expect(performance.now() - started).toBeLessThan(9000)
    expect(textOf(await slow)).toBe('heard')
    expect((await greeted).headers.get('mcp-session-id')).not.toBeNull()
  })

test('a message past the limit fails its call, naming the limit, and the server comes back', async () => {
  const gateway = await start({ tools: { desk: stdio() } })
  const client = await open(gateway, await gateway.issue())
  expect(textOf(await client.call('desk__big', { bytes: 65 * 2 ** 20 }))).toContain('over the limit of 64 MiB')
  expect(jsonOf(await client.call('desk__echo', { n: 1 }))).toEqual({ n: 1 })
})

if (FULL_LOAD)
  test('a thousand clients come and vanish: processes stay within the cap, and go when idle', async () => {
    const { server, starts } = recorded({ max_instances: 2, idle: '1s' })
    const gateway = await start({ tools: { desk: server } })
    let most = 0
    for (let tree = 0; tree < 5; tree++) {
      const grant = await gateway.issue()
      for (let wave = 0; wave < 4; wave++) {
        const clients = await Promise.all(Array.from({ length: 50 }, () => open(gateway, grant)))
        await Promise.all(clients.map((client) => client.listen()))
        for (const client of clients) client.close()
        most = Math.max(most, starts().filter(isRunning).length)
      }
    }
    expect(most).toBeLessThanOrEqual(2)
    expect(starts().length).toBeGreaterThanOrEqual(5)
    await expect.poll(() => starts().filter(isRunning), PATIENTLY).toEqual([])
  })

test('at the cap, a process in use is never taken from its tree', async () => {
  const gateway = await start({ tools: { desk: stdio('legacy', { max_instances: 1 }) } })
  const first = await open(gateway, await gateway.issue())
  const pid = await pidOf(first)
  const next = await first.stream('tools/call', { name: 'desk__hold', arguments: { label: 'x' } }, { id: 2 })
  await next()
  const second = await open(gateway, await gateway.issue())
  expect(refusalOf(await second.call('desk__echo'))).toMatchObject({ code: 'overloaded', next: 'wait' })
  expect(await pidOf(first)).toBe(pid)
})

test('when the gateway stops, so do a server that ignores SIGTERM and the child that it started', async () => {
  const gateway = await start({ tools: { desk: stdio() } })
  const pids = jsonOf(await (await open(gateway, await gateway.issue())).call('desk__dig_in'))
  expect(pids.map(isRunning)).toEqual([true, true])
  await gateway.stop()
  await expect.poll(() => pids.map(isRunning), { timeout: 5000 }).toEqual([false, false])
})

test('a reload with a new credential starts a new process, and lets the old one finish its call', async () => {
  const gateway = await start({ tools: { desk: stdio('legacy', { env: { LABEL: 'old' } }) } })
  const client = await open(gateway, await gateway.issue(), 'legacy', { capabilities: { elicitation: {} } })
  const pid = await pidOf(client)
  const call = await client.stream('tools/call', { name: 'desk__confirm', arguments: { label: 'x' } }, { id: 2 })
  const question = await call()
  await gateway.reload({ tools: { desk: stdio('legacy', { env: { LABEL: 'new' } }) } })
  expect(jsonOf(await client.call('desk__search'))).toEqual({ from: 'new' })
  await client.post({ id: question.id, result: { action: 'decline' } })
  expect(jsonOf((await call()).result)).toEqual({ label: 'x' })
  await expect.poll(() => isRunning(pid), PATIENTLY).toBe(false)
})

test('a call that waits for approval through a reload goes to the server as it is then configured', async () => {
  const allow = { act: { class: 'irreversible', tools: ['*'] } }
  const labelled = (LABEL) => stdio('legacy', { env: { LABEL }, read: [] })
  const gateway = await start({ tools: { desk: labelled('old'), gone: labelled('gone') }, allow })
  const client = await open(gateway, await gateway.issue())
  const calls = ['desk__search', 'gone__search'].map((name, id) => client.ask('tools/call', { name }, { id }))
  await expect.poll(gateway.approvals, PATIENTLY).toHaveLength(2)
  await gateway.reload({ tools: { desk: labelled('new') }, allow })
  for (const { id } of await gateway.approvals()) await gateway.approve(id)
  const [moved, removed] = await Promise.all(calls)
  expect(jsonOf(moved.result)).toEqual({ from: 'new' })
  expect(textOf(removed.result)).toContain('is no longer configured. The call was not made')
})

test('a grant is not told of the faults of a server outside its scope', async () => {
  const tools = { desk: stdio(), down: { command: ['no-such-program'], shared: true } }
  const gateway = await start({ tools })
  await open(gateway, await gateway.issue())
  await gateway.reload({ tools, allow: { look: { tools: ['desk.*'] } } })
  const client = await open(gateway, await gateway.issue())
  expect(textOf(await client.call('metegate__budget'))).not.toContain('down')
})
