// A stdio server whose output is not being read, because there is no memory for its reply.
import { spawn } from 'node:child_process'
import { setTimeout as sleep } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import { expect, onTestFinished, test } from 'vitest'
import { JsonRpcClient } from '#metegate/doors/mcp/upstream/json-rpc-client'
import { Liveness } from '#metegate/doors/mcp/upstream/liveness'
import { StdioTransport } from '#metegate/doors/mcp/upstream/transport/stdio'
import { ReplyMemory } from '#metegate/http/reply-memory'
import { eventually } from '../../support/http.js'
import { skippableClock } from './clock.ts'

const MIB = 2 ** 20
/** The gateway looks at a silent server four times a second, so it has done so after this long. */
const SEVERAL_LOOKS_MS = 800
const command = [process.execPath, fileURLToPath(new URL('fixture/bulky.js', import.meta.url))]

test('a server that waits for memory is not taken for hung, and its result arrives', async () => {
  const memory = new ReplyMemory()
  const unread = memory.undelivered(() => undefined)
  unread.add(96 * MIB)
  const child = spawn(command[0], command.slice(1), { detached: true })
  const peer = new JsonRpcClient((events) => new StdioTransport(child, false, memory, events, () => undefined))
  onTestFinished(() => peer.transport.close())
  const call = (size) =>
    peer.request({ method: 'tools/call', params: new Map([['arguments', `{"size":${size}}`]]), meta: new Map() })
  const large = call(2 * MIB)
  await eventually(() => peer.transport.isPaused)

  const clock = skippableClock()
  const liveness = new Liveness(peer)
  liveness.check(() => call(0))
  const verdict = liveness.waitForResult()
  clock.skip(3_600_000)
  await sleep(SEVERAL_LOOKS_MS)
  unread.release()
  await verdict
  expect(peer.closeReason).toBeUndefined()
  expect(((await large) as Untyped).result.get('content').length).toBeGreaterThan(2 * MIB)
})
