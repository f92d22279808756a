// What passes between a client and a server, for each era of client and each kind of server.
import { describe, expect, test } from 'vitest'
import { BareClient, connect, ERAS, jsonOf, META, refusalOf, textOf } from './clients.ts'
import { overStores, start } from './gateway.ts'
import { fixture, stdio, UPSTREAMS } from './servers.ts'

const ASKABLE = { capabilities: { elicitation: {} } }
const TALKATIVE = { progressToken: 7, [`${META}logLevel`]: 'info' }
const PAIRS = ERAS.flatMap((era) => UPSTREAMS.map((kind) => [era, kind]))

describe.each(overStores(PAIRS))('a %s client and a %s server, on %s', (era, kind, store) => {
  async function setUp(settings?) {
    const gateway = await start({ tools: { desk: await fixture(kind, settings) }, limits: { calls: 100 } }, store)
    const grant = await gateway.issue()
    const open = (token = grant.token) => BareClient.open(era, `${gateway.url}/mcp`, token, ASKABLE)
    return { gateway, grant, open, client: await open() }
  }

  test('pass numbers digit for digit, and 8 MiB of text unharmed', async () => {
    const { client } = await setUp()
    const edit = (text) =>
      text.replaceAll('"BIG"', '9007199254740993').replace('"DEEP"', '\r\n1.10000000000000000001\n')
    const sent = await client.send(
      'tools/call',
      { name: 'desk__raw', arguments: { n: 'BIG', d: 'DEEP' } },
      { id: 'BIG', edit },
    )
    const reply = await sent.text()
    expect(reply).toContain('"id":9007199254740993,')
    expect(textOf(JSON.parse(reply).result)).toMatch(/"n":9007199254740993,"d":\s*1.10000000000000000001/)
    const exact = await client.send('tools/call', { name: 'desk__exact' })
    expect(await exact.text()).toContain('"structuredContent":{"n":9007199254740993,"d":0.10000000000000000001}')

    const of = '"é😀\\'
    expect(textOf(await client.call('desk__big', { bytes: 8 * 2 ** 20, of })) === of.repeat(2 ** 20)).toBe(true)
  })

  test('keep apart two callers that use the same ids, and cancel only the call that was given up', async () => {
    const { gateway, grant, open, client } = await setUp({ shared: true })
    const other = await open((await gateway.issue()).token)
    const hold = (label) => ({ name: 'desk__hold', arguments: { label }, _meta: TALKATIVE })
    const hangUp = new AbortController()
    // Each is read while its call is still running, so nothing is held back until the result.
    const first = await client.stream('tools/call', hold('first'), { signal: hangUp.signal })
    expect((await first()).params).toEqual({ level: 'info', data: 'first' })
    expect((await first()).params).toEqual({ progressToken: 7, progress: 1, message: 'first' })
    const second = await other.stream('tools/call', hold('second'))
    // Over stdio a log line has no owner while two callers are waiting, so it goes to neither.
    if (kind.endsWith('http')) expect((await second()).params.data).toBe('second')
    expect((await second()).params).toEqual({ progressToken: 7, progress: 1, message: 'second' })

    if (era === 'modern') hangUp.abort()
    else await client.post({ method: 'notifications/cancelled', params: { requestId: 1 } })
    if (era === 'legacy') expect(await first()).toBeUndefined()
    const settled = await gateway.entry({ grant: grant.id, event: 'settle' })
    expect(settled.outcome).toBe('cut')
    const inspect = async () => jsonOf((await other.ask('tools/call', { name: 'desk__inspect' }, { id: 2 })).result)
    await expect.poll(async () => (await inspect()).cancelled, { timeout: 20_000, interval: 250 }).toEqual(['first'])
    await other.ask('tools/call', { name: 'desk__release', arguments: { label: 'second' } }, { id: 3 })
    expect(textOf((await second()).result)).toBe('second')
    expect((await gateway.budget(grant.token)).limits.remaining.calls).toBe(99)
  })

  test('bring each caller its own question, and charge the call once', async () => {
    // A 2025 server's questions over stdio name no call, so they pass only from a process that serves one grant.
    const { gateway, grant } = await setUp({ shared: kind !== 'legacy stdio' })
    const converse = async (label, token) => {
      const elicit = ({ params }) => ({ action: 'accept', content: { name: `${label} was asked ${params.message}` } })
      const client = await connect(era, `${gateway.url}/mcp`, token, { elicit })
      return () => client.callTool({ name: 'desk__confirm', arguments: { label } }).then(jsonOf)
    }
    const calls = [await converse('a', grant.token), await converse('b', (await gateway.issue()).token)]
    expect(await Promise.all(calls.map((call) => call()))).toEqual([
      { label: 'a', answer: { name: 'a was asked a' } },
      { label: 'b', answer: { name: 'b was asked b' } },
    ])
    expect(await gateway.ledger({ grant: grant.id, event: 'draw' })).toHaveLength(1)
  })

  test('tell of changed lists, and of changes to the resources that were asked for', async () => {
    const { client } = await setUp()
    const next = await client.listen({ toolsListChanged: true, resourceSubscriptions: ['test://watched-resource'] })
    await client.call('desk__touch', { uri: 'test://static-text' })
    await client.call('desk__touch', { uri: 'test://watched-resource' })
    const updated = await next()
    expect(updated).toMatchObject({
      method: 'notifications/resources/updated',
      params: { uri: 'test://watched-resource' },
    })
    expect(updated.params._meta?.[`${META}subscriptionId`]).toBe(era === 'modern' ? 'listening' : undefined)
    await client.call('desk__test_trigger_tool_change')
    expect((await next()).method).toBe('notifications/tools/list_changed')
  })
})

describe.each(overStores(ERAS))('a %s client, on %s', (era, store) => {
  test('is served in its own era by a server that speaks both, from one process', async () => {
    const gateway = await start({ tools: { desk: stdio('both') } }, store)
    const { token } = await gateway.issue()
    const seen = []
    for (const one of [era, ...ERAS]) {
      const { modern, pid } = jsonOf(
        await (await BareClient.open(one, `${gateway.url}/mcp`, token)).call('desk__inspect'),
      )
      expect(modern).toBe(one === 'modern')
      seen.push(pid)
    }
    expect(new Set(seen).size).toBe(1)
  })

  test('is not asked to sample or for roots unless the operator has turned that on', async () => {
    const gateway = await start({ tools: { off: stdio(era), on: stdio(era, { sampling: true }) } }, store)
    const capabilities = { sampling: {}, roots: {}, experimental: { other: {} } }
    const client = await BareClient.open(era, `${gateway.url}/mcp`, (await gateway.issue()).token, { capabilities })
    expect(jsonOf(await client.call('off__inspect')).capabilities).toEqual({})
    expect(jsonOf(await client.call('on__inspect')).capabilities).toEqual({ sampling: {} })
    for (const name of ['off__sample', 'on__roots']) {
      const reply = await client.ask('tools/call', { name })
      expect(reply).toMatchObject({
        before: [],
        error: { message: expect.stringContaining('operator has not turned on') },
      })
    }
    const asked = await (await client.stream('tools/call', { name: 'on__sample' }))()
    expect((asked.result?.inputRequests.answer ?? asked).method).toBe('sampling/createMessage')
  })

  test('hears logs from the level that it asks for', async () => {
    const gateway = await start({ tools: { desk: stdio('legacy') } }, store)
    const client = await BareClient.open(era, `${gateway.url}/mcp`, (await gateway.issue()).token)
    const levels = async (_meta?) =>
      (await client.ask('tools/call', { name: 'desk__levels', _meta })).before.map(({ params }) => params.level)
    expect(await levels()).toEqual(era === 'modern' ? [] : ['debug', 'warning'])
    if (era === 'legacy') await client.ask('logging/setLevel', { level: 'notice' })
    expect(await levels({ [`${META}logLevel`]: 'notice' })).toEqual(['warning'])
  })

  test('sees a credential that a server echoes only as [redacted]', async () => {
    const KEY = 'sk-"live"/4f9a&7c1e'
    const remote = await fixture(`${era} http`, { headers: { authorization: 'Bearer remote-secret-1' } })
    const gateway = await start({ tools: { local: stdio(era, { env: { KEY } }), remote } }, store)
    const client = await BareClient.open(era, `${gateway.url}/mcp`, (await gateway.issue()).token)
    for (const [name, fail] of [
      ['local__leak', false],
      ['local__leak', true],
      ['remote__leak', true],
    ]) {
      const reply = await client.ask('tools/call', { name, arguments: { fail }, _meta: TALKATIVE })
      const told = [reply.before[0].params.data, fail ? reply.error.message : textOf(reply.result)]
      for (const text of told) expect(text).toMatch(/^the key (Bearer )?\[redacted\] was rejected$/)
    }
    // Here it is JSON within JSON, and so escaped twice.
    expect(jsonOf(await client.call('local__inspect')).env.KEY).toBe('[redacted]')
  })

  test('is cut off mid-call, and from its stream, when its grant is revoked', async () => {
    const gateway = await start({ tools: { desk: stdio('legacy', { shared: true }) } }, store)
    const grant = await gateway.issue()
    const client = await BareClient.open(era, `${gateway.url}/mcp`, grant.token)
    const listening = await client.listen()
    const held = await client.stream('tools/call', {
      name: 'desk__hold',
      arguments: { label: 'x' },
      _meta: { progressToken: 1 },
    })
    while ((await held()).method !== 'notifications/progress');
    await gateway.revoke(grant.id)
    expect(refusalOf((await held()).result).code).toBe('revoked')
    // A server that was slow to start has announced its lists.
    let last = await listening()
    while (last?.method?.endsWith('/list_changed')) last = await listening()
    expect(last?.method).toBeUndefined()
    expect(refusalOf(await client.call('desk__echo')).code).toBe('revoked')
    expect((await client.send('tools/list')).headers.get('metegate-refusal')).toBe('revoked')
  })

  test('has a task to itself, which holds its slot until the result is collected', async () => {
    const gateway = await start(
      { tools: { desk: stdio(era, { shared: true }) }, limits: { in_flight: 1, calls: 10 } },
      store,
    )
    const [grant, stranger] = [await gateway.issue(), await gateway.issue()]
    const capabilities = { extensions: { [`${META}tasks`]: {} } }
    const client = await BareClient.open(era, `${gateway.url}/mcp`, grant.token, { capabilities })
    const other = await BareClient.open(era, `${gateway.url}/mcp`, stranger.token, { capabilities })
    const begin = async () => {
      const started = await client.call('desk__start_task', {}, era === 'legacy' ? { task: {} } : {})
      return (started.task ?? started).taskId
    }
    const taskId = await begin()

    expect((await client.ask('tasks/get', { taskId })).result.status).toBe('working')
    for (const method of ['tasks/get', 'tasks/result', 'tasks/cancel']) {
      expect((await other.ask(method, { taskId })).error.code).toBe(-32602)
    }
    if (era === 'legacy') {
      expect((await client.ask('tasks/list')).result.tasks).toMatchObject([{ taskId }])
      expect((await other.ask('tasks/list')).result.tasks).toEqual([])
    }
    expect(refusalOf(await client.call('desk__echo')).code).toBe('too_many_in_flight')
    await other.call('desk__finish_task', { taskId })
    await client.ask(era === 'legacy' ? 'tasks/result' : 'tasks/get', { taskId })
    expect((await gateway.entry({ grant: grant.id, event: 'settle' })).outcome).toBe('ok')

    const abandoned = await begin()
    expect((await gateway.budget(grant.token)).limits.remaining.calls).toBe(8)
    await gateway.revoke(grant.id)
    await gateway.entry({ grant: grant.id, event: 'settle', outcome: 'unknown' })
    expect(jsonOf(await other.call('desk__inspect')).tasks[abandoned].status).toBe('cancelled')
  })
})
