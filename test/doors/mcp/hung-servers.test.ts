// A stdio server that stops answering. SIGSTOP makes it hang, and SIGCONT makes it a server that was only slow.
import { setTimeout as sleep } from 'node:timers/promises'
import { expect, onTestFinished, test } from 'vitest'
import { BareClient, ERAS, jsonOf, textOf } from './clients.ts'
import { skippableClock } from './clock.ts'
import { start } from './gateway.ts'
import { homemade, isRunning, sendSignal, stdio } from './servers.ts'

const PATIENTLY = { timeout: 15_000 }
/** The gateway looks at a silent server four times a second, so it has done so after this long. */
const SEVERAL_LOOKS_MS = 800
const REQUESTS = {
  'tools/call': { name: 'desk__echo' },
  'prompts/get': { name: 'desk__test_simple_prompt' },
  'resources/read': { uri: 'test://static-text' },
  'resources/subscribe': { uri: 'test://watched-resource' },
}

async function setUp(era, desk = stdio(era)) {
  const gateway = await start({ tools: { desk }, limits: { calls: 100 } })
  const grant = await gateway.issue()
  const client = await BareClient.open(era, `${gateway.url}/mcp`, grant.token)
  const count = async (event) => (await gateway.ledger({ event })).length
  /** Sends a request, and hangs up once it has been drawn. */
  async function giveUp(method, params = REQUESTS[method]) {
    const [hangUp, draws] = [new AbortController(), await count('draw')]
    client.ask(method, params, { id: 'given up', signal: hangUp.signal }).catch(() => undefined)
    await expect.poll(() => count('draw'), PATIENTLY).toBe(draws + 1)
    hangUp.abort()
    await gateway.entry({ event: 'settle', outcome: 'cut' })
  }
  return { gateway, grant, client, count, giveUp, clock: skippableClock() }
}

async function freeze(client) {
  const { pid } = jsonOf(await client.call('desk__inspect'))
  sendSignal(pid, 'SIGSTOP')
  onTestFinished(() => void (isRunning(pid) && sendSignal(pid, 'SIGCONT')))
  return pid
}

test.each([
  ['legacy', 'tools/call'],
  ['modern', 'tools/call'],
  ['legacy', 'prompts/get'],
  ['modern', 'resources/read'],
  ['legacy', 'resources/subscribe'],
])('a %s server that hangs in %s is replaced, and the model and the operator are told', async (era, method) => {
  const { gateway, client, giveUp, clock } = await setUp(era)
  const pid = await freeze(client)
  await giveUp(method)
  const called = client.call('desk__inspect')
  clock.skip(10_000)
  await expect.poll(() => isRunning(pid), PATIENTLY).toBe(false)
  const result = await called
  expect(jsonOf(result)).toMatchObject({ calls: ['inspect'] })
  expect(result.content[1].text).toMatch(/^\[Metegate\] The server desk stopped answering.*is gone/)
  expect(gateway.logged.join('')).toContain('The MCP server desk stopped answering')
})

test('a hung server is stopped after a minute although no call waits for it', async () => {
  const { client, giveUp, clock } = await setUp('legacy')
  const pid = await freeze(client)
  await giveUp('tools/call')
  clock.skip(60_000)
  await expect.poll(() => isRunning(pid), PATIENTLY).toBe(false)
})

test('a call that is given up while its server is silent is neither sent nor charged', async () => {
  const { gateway, grant, client, giveUp } = await setUp('legacy')
  const pid = await freeze(client)
  await giveUp('tools/call')
  const signal = AbortSignal.timeout(SEVERAL_LOOKS_MS)
  await expect(client.ask('tools/call', { name: 'desk__search' }, { signal })).rejects.toThrow()
  expect((await gateway.budget(grant.token)).limits.remaining.calls).toBe(98)
  sendSignal(pid, 'SIGCONT')
  expect(jsonOf(await client.call('desk__inspect'))).toMatchObject({ pid, calls: ['inspect', 'echo', 'inspect'] })
})

test('a slow server keeps its state while no call waits for it', async () => {
  const { client, giveUp, clock } = await setUp('legacy')
  const pid = await freeze(client)
  await giveUp('tools/call')
  clock.skip(30_000)
  await sleep(SEVERAL_LOOKS_MS)
  sendSignal(pid, 'SIGCONT')
  expect(jsonOf(await client.call('desk__inspect')).pid).toBe(pid)
})

test.each(ERAS)('a %s server that is busy with a call that is still awaited keeps its state', async (era) => {
  const { client, count, giveUp, clock } = await setUp(era)
  const pid = await freeze(client)
  const long = client.ask('tools/call', { name: 'desk__echo', arguments: { long: true } }, { id: 'long' })
  await expect.poll(() => count('draw'), PATIENTLY).toBe(2)
  await giveUp('tools/call')
  const waiting = client.call('desk__inspect')
  clock.skip(120_000)
  await sleep(SEVERAL_LOOKS_MS)
  sendSignal(pid, 'SIGCONT')
  expect(jsonOf((await long).result)).toEqual({ long: true })
  expect(jsonOf(await waiting).pid).toBe(pid)
})

test('a server that exits on `ping` survives a cancelled call', async () => {
  const { client, giveUp } = await setUp('legacy', homemade())
  const pid = textOf(await client.call('desk__pid'))
  sendSignal(pid, 'SIGSTOP')
  await giveUp('tools/call', { name: 'desk__pid' })
  sendSignal(pid, 'SIGCONT')
  expect(textOf(await client.call('desk__pid'))).toBe(pid)
})
