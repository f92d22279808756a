// Questions of a 2025 server over stdio, which do not say whose call they are for.
import { setTimeout as sleep } from 'node:timers/promises'
import { expect, test } from 'vitest'
import { BareClient, connect, jsonOf } from './clients.ts'
import { start } from './gateway.ts'
import { stdio } from './servers.ts'

const ASKABLE = { capabilities: { elicitation: {} } }

test('callers of one tool are each asked their own question, however long the first takes to answer', async () => {
  const gateway = await start({ tools: { desk: stdio('legacy', { shared: true }) } })
  const labels = ['a', 'b', 'c', 'd']
  let think_ms = 1500
  const callers = labels.map(async (label) => {
    async function elicit({ params }) {
      await sleep(think_ms)
      think_ms = 0
      return { action: 'accept', content: { name: label + params.message } }
    }
    return connect('legacy', `${gateway.url}/mcp`, (await gateway.issue()).token, { elicit })
  })
  const calls = (await Promise.all(callers)).map((client, index) =>
    client.callTool({ name: 'desk__confirm', arguments: { label: labels[index] } }),
  )
  expect((await Promise.all(calls)).map((result) => jsonOf(result).answer.name)).toEqual(['aa', 'bb', 'cc', 'dd'])
})

test('questions that can no longer be told apart fail, and do not wait for each other for ever', async () => {
  const gateway = await start({ tools: { desk: stdio('legacy', { shared: true }) } })
  const open = async (options) =>
    BareClient.open('legacy', `${gateway.url}/mcp`, (await gateway.issue()).token, options)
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
