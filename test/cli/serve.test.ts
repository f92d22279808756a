import { mkdirSync, writeFileSync } from 'node:fs'
import { expect, onTestFinished, test } from 'vitest'
import { operatorTokenPath, writeRuntimeInfo } from '#metegate/store/admin/runtime-info'
import { prepareGateway } from '../support/gateway.js'
import { startOrigin } from '../support/http.js'
import { partial } from '../support/narrow.js'

test('a gateway starts though another node of its state directory has stalled', async () => {
  const stalled = await startOrigin(() => undefined)
  const gateway = await prepareGateway({})
  onTestFinished(async () => {
    stalled.close()
    await gateway.close()
  })
  mkdirSync(gateway.state)
  writeFileSync(operatorTokenPath(gateway.state), 'token')
  writeRuntimeInfo(gateway.state, partial({ pid: process.pid, admin: stalled.url, onDemand: false }))
  await gateway.start()
  expect(stalled.requests).toEqual([])
})
