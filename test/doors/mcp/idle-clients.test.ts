// Clients that are connected but do nothing, and what a caller is told when its process has been stopped.
import { describe, expect, test } from 'vitest'
import { BareClient, ERAS, jsonOf, refusalOf } from './clients.ts'
import { skippableClock } from './clock.ts'
import { start } from './gateway.ts'
import { isRunning, stdio } from './servers.ts'

const PATIENTLY = { timeout: 15_000 }

const inspect = (client) => client.call('desk__inspect')
const noticeOf = (result) => result._meta?.['metegate/restarted']

async function setUp(era, settings?) {
  const gateway = await start({ tools: { desk: stdio(era, settings) } })
  const open = async (grant?) => BareClient.open(era, `${gateway.url}/mcp`, (grant ?? (await gateway.issue())).token)
  return { gateway, open }
}

describe.each(ERAS)('a %s client', (era) => {
  test('that only has a stream open gives up its process, is told once, and still gets notifications', async () => {
    const { gateway, open } = await setUp(era, { max_instances: 1 })
    const idle = await open()
    const next = await idle.listen()
    const { pid } = jsonOf(await inspect(idle))

    const other = await inspect(await open())
    expect([refusalOf(other), noticeOf(other), isRunning(pid)]).toEqual([undefined, undefined, false])
    expect(gateway.logged.join('')).toMatch(/desk was stopped to make room.*tools\.desk\.max_instances/)

    const result = await inspect(idle)
    expect(result.content[1].text).toMatch(/^\[Metegate\] The server desk was stopped to make room.*is gone/)
    expect(noticeOf(result)).toEqual({ server: 'desk', reason: 'was stopped to make room' })
    expect((await idle.call('desk__test_trigger_tool_change')).content).toHaveLength(1)
    expect((await next()).method).toBe('notifications/tools/list_changed')
  })

  test('that only has a stream open does not keep its process past `idle`', async () => {
    const client = await (await setUp(era)).open()
    await client.listen()
    const { pid } = jsonOf(await inspect(client))
    skippableClock().skip(31 * 60_000)
    await expect.poll(() => isRunning(pid), PATIENTLY).toBe(false)
    expect(noticeOf(await inspect(client)).reason).toBe('was stopped for being idle')
  })

  test('that follows a resource keeps its process', async () => {
    const { open } = await setUp(era, { max_instances: 1 })
    const follower = await open()
    await follower.listen({ resourceSubscriptions: ['test://watched-resource'] })
    const { pid } = jsonOf(await inspect(follower))
    expect(refusalOf(await inspect(await open()))).toMatchObject({ code: 'overloaded', next: 'wait' })
    expect(jsonOf(await inspect(follower)).pid).toBe(pid)
  })
})

test('clients that only connect take each other’s place, and not that of a process with state', async () => {
  const { open } = await setUp('legacy', { max_instances: 2 })
  const worker = await open()
  const { pid } = jsonOf(await inspect(worker))
  for (let count = 0; count < 3; count++) {
    const idle = await open()
    await idle.listen()
    expect(await idle.toolNames()).toContain('desk__echo')
  }
  expect(jsonOf(await inspect(worker)).pid).toBe(pid)
})

test('every grant that used a process is told of its crash, in a read, a prompt, an error or a result', async () => {
  const { gateway, open } = await setUp('legacy', { shared: true })
  const [reader, prompter, mistaken, newcomer] = [await open(), await open(), await open(), await open()]
  for (const client of [reader, prompter, mistaken]) await inspect(client)
  await reader.call('desk__crash')
  const notice = { server: 'desk', reason: 'exited with code 3' }

  const read = async () => (await reader.ask('resources/read', { uri: 'test://static-text' })).result
  expect([noticeOf(await read()), noticeOf(await read())]).toEqual([notice, undefined])
  // A model does not see `_meta`, so the next tool result says it too.
  expect((await inspect(reader)).content[1].text).toContain('exited with code 3')
  expect(noticeOf((await prompter.ask('prompts/get', { name: 'desk__test_simple_prompt' })).result)).toEqual(notice)
  expect((await mistaken.call('desk__missing')).error.message).toMatch(/^No tool named missing.*exited with code 3/s)
  expect(noticeOf(await inspect(newcomer))).toBeUndefined()

  await gateway.reload({ tools: { desk: stdio('legacy', { shared: true, env: { LABEL: 'new' } }) } })
  expect(noticeOf(await inspect(newcomer)).reason).toBe('was stopped because its configuration changed')
})
