// Whether an MCP server is ready is decided after a call's wait for approval, not before it.
import { rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { BareClient, jsonOf, refusalOf } from './clients.ts'
import { scratch, start } from './gateway.ts'
import { sendSignal, stdio } from './servers.ts'

const PATIENTLY = { timeout: 30_000 }

test('an approval is not used up on a server that went down while the call waited for it', async () => {
  const available = join(scratch(), 'available')
  writeFileSync(available, '')
  const { command } = stdio()
  const desk = { command: ['sh', '-c', 'test -e "$0" && exec "$@"', available, ...command], read: ['inspect'] }
  const allow = { look: { tools: ['desk.inspect'] }, act: { class: 'irreversible', tools: ['desk.search'] } }
  const gateway = await start({ tools: { desk }, allow })
  const client = await BareClient.open('legacy', `${gateway.url}/mcp`, (await gateway.issue()).token)
  const { pid } = jsonOf(await client.call('desk__inspect'))

  const called = client.call('desk__search')
  await expect.poll(gateway.approvals, PATIENTLY).toHaveLength(1)
  rmSync(available)
  sendSignal(pid, 'SIGKILL')
  await expect.poll(() => gateway.logged.join(''), PATIENTLY).toContain('SIGKILL')
  const [approval] = await gateway.approvals()
  await gateway.approve(approval.id)
  expect(refusalOf(await called).code).toBe('upstream_failed')
  expect(await gateway.ledger({ event: 'draw', allowance: 'act' })).toEqual([])

  await gateway.reload({ tools: { desk: { ...desk, command } }, allow })
  expect((await client.call('desk__search')).isError).toBeFalsy()
  expect(await gateway.ledger({ event: 'ask' })).toHaveLength(1)
})
