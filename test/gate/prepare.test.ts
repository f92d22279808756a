import { rmSync } from 'node:fs'
import { join } from 'node:path'
import { pino } from 'pino'
import { expect, onTestFinished, test, vi } from 'vitest'
import { stringify } from 'yaml'
import { CurrentConfig } from '#metegate/config/current'
import { parseConfig } from '#metegate/config/load'
import { ConfigSource } from '#metegate/config/source'
import type { Caller } from '#metegate/gate/authenticate'
import { openGate } from '#metegate/gate/open'
import { Refusal } from '#metegate/grants/refusal'
import { Redactor } from '#metegate/redaction/redactor'
import { stubForwarder } from '../support/forwarder.js'
import { scratchDir } from '../support/gateway.js'

/** A gate in this process, with a grant for one call. */
async function startGate() {
  const dir = scratchDir()
  const settings = { state: 'state', profiles: { job: { allow: { look: { tools: ['desk.look'], calls: 1 } } } } }
  const config = parseConfig(new ConfigSource(join(dir, 'metegate.yaml'), {}, stringify(settings)))
  const { gate, issuer, storage } = await openGate(new CurrentConfig(config), new Redactor(), pino({ enabled: false }))
  onTestFinished(async () => {
    await gate.close(0)
    await storage.close()
    rmSync(dir, { recursive: true })
  })
  const issued = (await issuer.issue({ profile: 'job', agent: 'a', task: 't', by: 'test' })) as { token: string }
  const caller = (await gate.identify(issued.token)) as Caller
  const address = { kind: 'tools', name: 'desk.look' } as const
  const operation = { door: 'tools', class: 'read', method: 'tools/call', address, target: address.name } as const
  const prepared = { forward: vi.fn(async () => ({ sent: 'yes' })), release: vi.fn(), abort() {} }
  const pass = (prepare, forwarder = stubForwarder()) => gate.pass(caller, operation, { ...forwarder, prepare })
  return { pass, prepared, store: storage.store }
}

test('a request that waits for nothing is checked only by its draw, and is released if that refuses it', async () => {
  const { pass, prepared, store } = await startGate()
  const view = vi.spyOn(store, 'view')
  expect(await pass(async () => prepared)).toEqual({ sent: 'yes' })
  expect(view).not.toHaveBeenCalled()
  expect(prepared.release).not.toHaveBeenCalled()

  expect((await pass(async () => prepared)).code).toBe('exhausted')
  expect(prepared.forward).toHaveBeenCalledOnce()
  expect(prepared.release).toHaveBeenCalledOnce()
})

test("a door's own refusal stands only if the grant could have drawn", async () => {
  const { pass, prepared } = await startGate()
  const refuse = async () => new Refusal('host_refused', 'The host is closed.')
  expect((await pass(refuse)).code).toBe('host_refused')
  await pass(async () => prepared)
  expect((await pass(refuse)).code).toBe('exhausted')
})

test('a client that leaves while its door prepares ends the request at once, and the late result is released', async () => {
  const { pass, prepared } = await startGate()
  const forwarder = stubForwarder()
  let finishPreparing
  const preparing = new Promise((resolve) => {
    finishPreparing = resolve
  })
  const passing = pass(() => preparing, forwarder)
  forwarder.cancellation.cancel()
  expect(await passing).toEqual({ sent: 'no' })

  finishPreparing(prepared)
  await expect.poll(() => prepared.release).toHaveBeenCalledOnce()
  expect(prepared.forward).not.toHaveBeenCalled()
  expect(await pass(async () => prepared)).toEqual({ sent: 'yes' })
})
