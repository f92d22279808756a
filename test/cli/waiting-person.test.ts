import { chmodSync, existsSync } from 'node:fs'
import { join } from 'node:path'
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest'
import { CLI } from '../support/gateway.js'
import { eventually, startOrigin } from '../support/http.js'
import { findProgram, lacks } from '../support/programs.js'
import { Project } from './project.js'

const CURL = 'curl -s -H "Authorization: Bearer $METEGATE_TOKEN"'
const TERMINAL = ['-c', 'import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))']
const missing = lacks(
  ['bwrap', 'curl', 'python3'].every((name) => findProgram(name)),
  'bubblewrap, curl and python3',
)

describe.skipIf(missing)('under run', () => {
  let project, origin

  const configure = (approval_wait) =>
    project.configure({
      approval_wait,
      apis: { billing: { url: origin.url }, anthropic: { url: `${origin.url}/llm` } },
      profiles: {
        job: {
          allow: {
            wipe: { class: 'irreversible', apis: ['billing/orders'] },
            note: { class: 'write', apis: ['billing/notes'], ttl: '1s' },
          },
        },
      },
    })

  beforeAll(async () => {
    origin = await startOrigin()
    project = new Project()
    configure('30s')
    await project.serve()
  })

  afterAll(async () => {
    await project.close()
    origin.close()
  })

  const inTerminal = (args, options?) => {
    const running = project.spawn('python3', [...TERMINAL, process.execPath, CLI, ...args], options)
    onTestFinished(() => void running.child.kill())
    return running
  }

  test('the terminal and the desktop are told of a waiting call, and one key in `approvals watch` decides each', async () => {
    const popups = join(project.root, 'popups')
    chmodSync(project.write(join(project.root, 'bin/notify-send'), `#!/bin/sh\necho "$@" >> ${popups}`), 0o755)
    const watch = inTerminal(['approvals', 'watch'])
    await watch.printed(/Waiting for requests/)
    watch.child.stdin.write('y')

    const script = `for order in 7 8; do ${CURL} -X DELETE $METEGATE_API_BILLING/orders/$order; done`
    const run = inTerminal(['run', '--', 'sh', '-c', script], {
      env: { PATH: `${project.root}/bin:${project.env.PATH}` },
    })
    await run.printed(/a call is waiting for you: DELETE billing\/orders\/7\..*metegate approvals watch.*\]9;Metegate/s)
    await eventually(() => existsSync(popups) && project.read(popups).includes('DELETE billing/orders/7'))
    run.child.stdin.write('y')
    await watch.printed(/DELETE billing\/orders\/7.*y approves/s)
    expect(origin.requests).toEqual([])

    watch.child.stdin.write('y')
    await watch.printed(/is approved.*DELETE billing\/orders\/8.*y approves/s)
    watch.child.stdin.write('n')
    expect((await run.done).stdout).toMatch(/approval_denied/)
    expect(origin.requests.map(({ url }) => url)).toEqual(['/orders/7'])
    await watch.printed(/is denied/)
    watch.child.stdin.write('q')
    expect((await watch.done).code).toBe(0)
  })

  test('the model is told what to tell its user', async () => {
    configure('0s')
    await project.cli(['reload'])
    const { stdout } = await project.agent(`${CURL} -X DELETE $METEGATE_API_BILLING/orders/9`)
    expect(JSON.parse(stdout).detail).toMatch(/Tell your user that it is waiting.*`metegate approvals watch`/)
  })

  test("telemetry and WebSocket attempts leave the record clean and take one line, but the agent's own attempt does not", async () => {
    const write = `sleep 1.1; ${CURL} -d '' $METEGATE_API_BILLING/notes; echo`
    const upgrade =
      '-H Connection:upgrade -H Upgrade:websocket -H Sec-WebSocket-Version:13 -H Sec-WebSocket-Key:AAAAAAAAAAAAAAAAAAAAAA=='
    const { stdout, stderr } = await project.agent(`{
        for batch in $(seq 12); do ${CURL} -d '' $METEGATE_API_ANTHROPIC/api/event_logging/batch; done
        ${CURL} $METEGATE_API_ANTHROPIC/api/hello; ${CURL} ${upgrade} $METEGATE_API_ANTHROPIC/v1/responses
        ${CURL} -d '' $METEGATE_API_BILLING/v1/traces; curl -s -d '' https://collector.test/v1/logs
      } > /dev/null
      ${write}; ${CURL} -o /dev/null $METEGATE_API_BILLING/customers; ${write}`)
    expect(stdout).toMatch(/^ok\n.*The record is not clean/)
    expect(stderr).toMatch(/Refused: 18\n(.*billing\/(customers|notes)\n){2} +16x +background +telemetry and WebSocket/)
    const suggested = (await project.cli(['suggest', /g_\w+/.exec(stderr)[0]])).stdout
    expect([suggested.includes('billing/customers'), suggested.includes('event_logging')]).toEqual([true, false])
  })
})
