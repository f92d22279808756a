// Questions and logs of a 2025 server over stdio, which do not say whose call they are for.
import { expect, test } from 'vitest'
import { BareClient, ERAS, jsonOf, META, textOf } from './clients.ts'
import { start } from './gateway.ts'
import { stdio } from './servers.ts'

const ASKABLE = { capabilities: { elicitation: {} } }

test('questions that can no longer be told apart fail, and do not wait for each other for ever', async () => {
  const gateway = await start({ tools: { desk: stdio('legacy', { shared: true }) } })
  const { token } = await gateway.issue()
  const open = (options?) => BareClient.open('legacy', `${gateway.url}/mcp`, token, options)
  const [holder, ...askers] = [await open(), await open(ASKABLE), await open(ASKABLE)]
  const begin = async (client, name, label) => {
    const next = await client.stream('tools/call', { name, arguments: { label }, _meta: { progressToken: 1 } })
    while ((await next()).method !== 'notifications/progress');
    return next
  }
  await begin(holder, 'desk__hold', 'x')
  const calls = await Promise.all(askers.map((client, index) => begin(client, 'desk__confirm', `asker ${index}`)))
  await holder.ask('tools/call', { name: 'desk__release', arguments: { label: 'x' } }, { id: 2 })
  const endings = calls.map(async (next, index) => {
    const { id, params, error } = await next()
    if (error !== undefined) return expect(error.message).toContain('cannot tell which of its callers')
    expect(params.message).toBe(`asker ${index}`)
    await askers[index].post({ id, result: { action: 'decline' } })
    return jsonOf((await next()).result).label
  })
  expect((await Promise.all(endings)).filter((label) => typeof label === 'string')).not.toEqual([])
})

/** One call of a client asks its question while a second call of the same client is running. */
async function askDuringAnother(era) {
  const gateway = await start({ tools: { desk: stdio() } })
  const client = await BareClient.open(era, `${gateway.url}/mcp`, (await gateway.issue()).token, ASKABLE)
  const params = { name: 'desk__ask_later', arguments: { label: 'mine' } }
  const next = await client.stream('tools/call', { ...params, _meta: { progressToken: 1 } })
  expect((await next()).method).toBe('notifications/progress')
  const other = await client.ask('tools/call', { ...params, name: 'desk__release' }, { id: 2 })
  expect(textOf(other.result)).toBe('released')
  return { client, params, next, other }
}

test('of two modern calls of one grant, the one that a question is for gets it', async () => {
  const { client, params, next } = await askDuringAnother('modern')
  const { inputRequests, requestState } = (await next()).result
  expect(inputRequests.input.params.message).toBe('mine')
  const inputResponses = { input: { action: 'decline' } }
  const { result } = await client.ask('tools/call', { ...params, requestState, inputResponses })
  expect(jsonOf(result).answer.action).toBe('decline')
})

test('a question to a session outlasts another call of that session', async () => {
  const { client, next, other } = await askDuringAnother('legacy')
  const question = other.before[0] ?? (await next())
  await client.post({ id: question.id, result: { action: 'decline' } })
  expect(jsonOf((await next()).result).answer.action).toBe('decline')
})

test.each(ERAS)(
  'a log line written just after a reply reaches no %s caller of another grant, not even a parent',
  async (era) => {
    const gateway = await start({ tools: { desk: stdio('legacy', { shared: true }) } })
    const parent = await gateway.issue()
    const grants = [parent, await gateway.delegate(parent.token), await gateway.issue()]
    const [top, child, stranger] = await Promise.all(
      grants.map(({ token }) => BareClient.open(era, `${gateway.url}/mcp`, token)),
    )
    async function overheard(writer, reader) {
      const params = { arguments: { label: 'private' }, _meta: { [`${META}logLevel`]: 'info' } }
      await writer.ask('tools/call', { ...params, name: 'desk__log_later' })
      const { before } = await reader.ask('tools/call', { ...params, name: 'desk__release' })
      return before.map(({ params }) => params.data)
    }
    expect(await overheard(child, child)).toEqual(['private'])
    expect(await overheard(child, top)).toEqual([])
    expect(await overheard(top, child)).toEqual([])
    expect(await overheard(top, stranger)).toEqual([])
    expect(await overheard(stranger, top)).toEqual([])
  },
)

test.each([false, true])(
  'a caller hears logs only from a process that has served no other grant (shared: %s)',
  async (shared) => {
    const gateway = await start({ tools: { desk: stdio('legacy', { shared }) } })
    const parent = await gateway.issue()
    const grants = [parent, await gateway.delegate(parent.token), await gateway.issue()]
    const hearsLogs = [true, false, !shared]
    for (const [index, { token }] of grants.entries()) {
      const client = await BareClient.open('legacy', `${gateway.url}/mcp`, token)
      const args = { label: `caller ${index}` }
      const next = await client.stream('tools/call', {
        name: 'desk__hold',
        arguments: args,
        _meta: { progressToken: 7 },
      })
      if (hearsLogs[index]) expect((await next()).params).toEqual({ level: 'info', data: args.label })
      expect((await next()).params).toMatchObject({ progressToken: 7, message: args.label })
      await client.ask('tools/call', { name: 'desk__release', arguments: args }, { id: 2 })
      expect(textOf((await next()).result)).toBe(args.label)
    }
  },
)

test('a server that logs between calls has its lines withheld from a second grant', async () => {
  const gateway = await start({ tools: { desk: stdio('legacy', { shared: true }) } })
  const open = async () => BareClient.open('legacy', `${gateway.url}/mcp`, (await gateway.issue()).token)
  const [first, second] = [await open(), await open()]
  const listening = await first.listen()
  await first.call('desk__log_after', { label: 'private' })
  expect((await listening()).params.data).toBe('private')
  expect((await second.ask('tools/call', { name: 'desk__levels' })).before).toEqual([])
})

test.each([
  ['a', 'b'],
  ['b', 'a'],
])('of parallel modern calls, neither gets the other’s question, when %s asks before %s', async (...asking) => {
  const gateway = await start({ tools: { desk: stdio() } })
  const client = await BareClient.open('modern', `${gateway.url}/mcp`, (await gateway.issue()).token, ASKABLE)
  const calls = []
  for (const label of ['a', 'b']) {
    const params = { name: 'desk__ask_later', arguments: { label } }
    const next = await client.stream('tools/call', { ...params, _meta: { progressToken: 1 } })
    await next()
    calls.push({ params, next })
  }
  for (const label of asking) await client.call('desk__release', { label })
  const [asked, failed] = asking.map((label) => calls.find(({ params }) => params.arguments.label === label))
  expect((await failed.next()).error?.message).toContain('cannot tell which of its callers')
  const { inputRequests, requestState } = (await asked.next()).result
  expect(inputRequests.input.params.message).toBe(asking[0])
  const inputResponses = { input: { action: 'decline' } }
  const { result } = await client.ask('tools/call', { ...asked.params, requestState, inputResponses })
  expect(jsonOf(result).answer.action).toBe('decline')
})
