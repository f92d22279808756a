// What a stdio server says without naming a call, once its process has served more than one grant.
import { describe, expect, test } from 'vitest'
import { BareClient, ERAS, jsonOf, META, textOf } from './clients.ts'
import { skippableClock } from './clock.ts'
import { start } from './gateway.ts'
import { stdio } from './servers.ts'

const ASKABLE = { capabilities: { elicitation: {}, sampling: {}, roots: {} } }
const TALKATIVE = { progressToken: 1, [`${META}logLevel`]: 'info' }

/** Two subagents of one parent, which therefore share a process. */
async function subagents(era, serverEra) {
  const gateway = await start({ tools: { desk: stdio(serverEra, { sampling: true, roots: true }) } })
  const parent = await gateway.issue()
  const open = async () =>
    BareClient.open(era, `${gateway.url}/mcp`, (await gateway.delegate(parent.token)).token, ASKABLE)
  return [await open(), await open()]
}

describe.each(ERAS)('a %s subagent', (era) => {
  test.each(ERAS)('gets no log line or progress of a %s server’s earlier call for its sibling', async (serverEra) => {
    const [first, second] = await subagents(era, serverEra)
    const clock = skippableClock()
    const params = { arguments: { label: 'private' }, _meta: TALKATIVE }
    await first.ask('tools/call', { ...params, name: 'desk__log_later' })
    clock.skip(1500)
    const { before, result } = await second.ask('tools/call', { ...params, name: 'desk__release' })
    expect([before, textOf(result)]).toEqual([[], 'released'])
  })

  test.each(['elicitation', 'sampling', 'roots'])('is not asked for %s after its sibling’s call', async (kind) => {
    const [first, second] = await subagents(era, 'legacy')
    await first.call('desk__ask_after', { label: 'private', kind })
    const next = await second.stream('tools/call', { name: 'desk__await_answer', arguments: { label: 'private' } })
    const message = await next()
    expect(message.method ?? message.result.inputRequests).toBeUndefined()
    expect(jsonOf(message.result).refused).toMatch(/cannot tell which of its callers.*more than one grant/)
  })

  test('hears that a resource has changed, but not which part of it its sibling touched', async () => {
    const [first, second] = await subagents(era, 'modern')
    const uri = 'test://watched-resource'
    const next = await second.listen({ resourceSubscriptions: [uri] })
    await first.call('desk__touch', { uri, part: '/private' })
    expect((await next()).params.uri).toBe(uri)
  })

  test('hears which part of a resource has changed while the process has served only it', async () => {
    const [only] = await subagents(era, 'modern')
    const uri = 'test://watched-resource'
    const next = await only.listen({ resourceSubscriptions: [uri] })
    await only.call('desk__touch', { uri, part: '/own' })
    expect((await next()).params.uri).toBe(`${uri}/own`)
  })
})
