import { spawnSync } from 'node:child_process'
import { existsSync } from 'node:fs'
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest'
import { startGateway } from '../support/gateway.js'
import { eventually } from '../support/http.js'
import { configFor, countingOrigin, hold, pathFor } from './rig.js'

const ANSWER_MS = 15_000
/** Each failed reload logs this key, so that a few of them are more than a pipe and the log's queue hold. */
const LONG_KEY = 'k'.repeat(600_000)
const RELOADS = 4
/** Runs a command on a terminal whose output is stopped, as Ctrl-S does. Node cannot open a terminal by itself. */
const ON_STOPPED_TERMINAL = `
import os, sys, termios
controller, terminal = os.openpty()
os.set_inheritable(controller, True)
termios.tcflow(terminal, termios.TCOOFF)
os.dup2(terminal, 1)
os.dup2(terminal, 2)
os.execvp(sys.argv[1], sys.argv[1:])`
const NO_PYTHON = spawnSync('python3', ['--version']).status !== 0

let origin
beforeAll(async () => {
  origin = await countingOrigin()
})
afterAll(() => origin.close())

async function start(options?, settings?) {
  const gateway = await startGateway(configFor(origin, settings), options)
  onTestFinished(async () => {
    await gateway.stop('SIGKILL')
    await gateway.close()
  })
  return gateway
}

const promptly = (options?) => ({ signal: AbortSignal.timeout(ANSWER_MS), ...options })

async function logMuch(gateway) {
  gateway.configure(configFor(origin, { [LONG_KEY]: true }))
  for (let line = 0; line < RELOADS; line++) await gateway.admin('/v1/reload', promptly({ json: {} }))
}

async function expectToServeRevokeAndStop(gateway) {
  expect((await gateway.admin('/healthz', promptly())).status).toBe(200)
  const grant = await gateway.issue('ample')
  const { ended } = await hold(gateway, grant)
  await gateway.revoke(grant.id)
  await ended
  expect((await gateway.send(pathFor(grant), { token: grant.token })).code).toBe('revoked')
  expect(await gateway.stop()).toBe(0)
}

test.skipIf(!existsSync('/dev/full'))('a gateway whose log is on a full disk serves, revokes and stops', async () => {
  const gateway = await start({ prefix: ['sh', '-c', 'exec "$@" 2>/dev/full', 'sh'] })
  await logMuch(gateway)
  await expectToServeRevokeAndStop(gateway)
})

test("a gateway whose log's reader has gone serves, revokes and stops", async () => {
  const gateway = await start()
  gateway.process.stderr.destroy()
  await logMuch(gateway)
  await expectToServeRevokeAndStop(gateway)
})

test('a gateway whose log is never read serves, revokes and stops', async () => {
  const gateway = await start()
  gateway.process.stderr.pause()
  await logMuch(gateway)
  await expectToServeRevokeAndStop(gateway)
})

test.skipIf(NO_PYTHON)(
  'a gateway whose log and ledger stream go to a stopped terminal serves, revokes and stops',
  async () => {
    const gateway = await start({ prefix: ['python3', '-c', ON_STOPPED_TERMINAL] }, { stream: { stdout: true } })
    await logMuch(gateway)
    await expectToServeRevokeAndStop(gateway)
  },
)

test('a log that is read again has whole lines, and says how many were dropped', async () => {
  const gateway = await start()
  await eventually(() => gateway.log.includes('listening'))
  gateway.process.stderr.pause()
  await logMuch(gateway)
  gateway.process.stderr.resume()
  await eventually(() => /were dropped.*\n/.test(gateway.log))
  const lines = gateway.log.trimEnd().split('\n')
  const { dropped } = lines.map((line) => JSON.parse(line)).at(-1)
  expect(dropped).toBeGreaterThan(0)
  expect(dropped + lines.filter((line) => line.includes(LONG_KEY)).length).toBe(RELOADS)
})
