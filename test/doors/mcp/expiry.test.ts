import { expect, test } from 'vitest'
import { BareClient } from './clients.ts'
import { skippableClock } from './clock.ts'
import { start } from './gateway.ts'
import { stdio } from './servers.ts'

test('a call whose client leaves an input request unanswered for ten minutes cannot be continued', async () => {
  const gateway = await start({ tools: { desk: stdio('modern') } })
  const { token } = await gateway.issue()
  const client = await BareClient.open('modern', `${gateway.url}/mcp`, token, { capabilities: { elicitation: {} } })
  const params = { name: 'desk__confirm', arguments: { label: 'x' } }
  const { requestState } = (await client.ask('tools/call', params)).result

  skippableClock().skip(10 * 60_000 + 1000)
  const inputResponses = { answer: { action: 'decline' } }
  const { error } = await client.ask('tools/call', { ...params, requestState, inputResponses })
  expect(error?.message).toContain('unknown, used or expired')
  expect((await gateway.entry({ event: 'settle', target: 'desk.confirm' })).outcome).not.toBe('ok')
})
