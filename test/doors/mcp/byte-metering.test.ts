// Whatever passes during a call counts against `bytes`, and not only its result.
import { describe, expect, test } from 'vitest'
import { BareClient, connect, ERAS, jsonOf, META, refusalOf, textOf } from './clients.ts'
import { overStores, start } from './gateway.ts'
import { stdio } from './servers.ts'

describe.each(overStores(ERAS))('for a %s client, on %s', (era, store) => {
  async function setUp() {
    const gateway = await start({ tools: { desk: stdio(era) }, limits: { bytes: '100KB' } }, store)
    return { gateway, url: `${gateway.url}/mcp`, grant: await gateway.issue() }
  }

  test('questions and their answers are counted, and withheld if they do not fit', async () => {
    const { gateway, url, grant } = await setUp()
    const asked = []
    function elicit({ params }) {
      asked.push(params.message.length)
      return { action: 'accept', content: { name: 'x'.repeat(30_000) } }
    }
    const client = await connect(era, url, grant.token, { elicit })
    const survey = (bytes) => client.callTool({ name: 'desk__survey', arguments: { bytes } })
    expect(textOf(await survey(30_000))).toBe('thanks')
    expect((await gateway.entry({ event: 'settle' })).bytes).toBeGreaterThan(60_000)
    for (const bytes of [50_000, 20_000]) expect(refusalOf(await survey(bytes)).code).toBe('exhausted')
    expect(asked).toEqual([30_000, 20_000])
  })

  test('what a call carries in `_meta` is counted', async () => {
    const { url, grant } = await setUp()
    const client = await BareClient.open(era, url, grant.token)
    const _meta = { note: 'x'.repeat(200_000) }
    expect(refusalOf(await client.call('desk__echo', {}, { _meta })).code).toBe('exhausted')
    expect(jsonOf(await client.call('desk__inspect')).calls).toEqual(['inspect'])
  })

  test('a task is counted until its result has been collected, and is not passed again after that', async () => {
    const { gateway, url, grant } = await setUp()
    const capabilities = { extensions: { [`${META}tasks`]: {} } }
    const client = await BareClient.open(era, url, grant.token, { capabilities })
    const started = await client.call('desk__start_task', {}, era === 'legacy' ? { task: {} } : {})
    const { taskId } = started.task ?? started
    await client.ask('tasks/get', { taskId, note: 'x'.repeat(10_000) })
    await client.call('desk__finish_task', { taskId })
    const collect = () => client.ask(era === 'legacy' ? 'tasks/result' : 'tasks/get', { taskId })
    expect((await collect()).error).toBeUndefined()
    expect((await gateway.entry({ event: 'settle', target: 'desk.start_task' })).bytes).toBeGreaterThan(10_000)
    expect((await collect()).error.code).toBe(-31403)
  })
})
