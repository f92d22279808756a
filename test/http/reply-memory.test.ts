// Many large replies at once, on a gateway whose heap could not hold them all.
import { fileURLToPath } from 'node:url'
import { gzipSync } from 'node:zlib'
import { afterAll, beforeAll, expect, test } from 'vitest'
import { overHttp } from '../doors/mcp/fixture/bulky.js'
import { startGateway } from '../support/gateway.js'
import { eventually, open, startOrigin } from '../support/http.js'
import { FULL_LOAD } from '../support/load.js'

const MIB = 2 ** 20
const HEAP_MIB = 256
const RESULT = 10 * MIB
/** At two bytes a character, this many results are larger than the heap. */
const CALLS = 16
const BULKY = fileURLToPath(new URL('../doors/mcp/fixture/bulky.js', import.meta.url))

const PAGE = `€${'x'.repeat(6 * MIB)}`
const PAGES = { plain: Buffer.from(PAGE), packed: gzipSync(PAGE + PAGE) }

let origin
let site
let gateway
let job

beforeAll(async () => {
  origin = await startOrigin(overHttp)
  site = await startOrigin((req, res) => {
    const [, kind] = req.url.split('/')
    const coding = kind === 'packed' ? 'gzip' : 'identity'
    res.writeHead(200, { 'content-type': 'text/plain', 'content-encoding': coding, 'cache-control': 'no-store' })
    res.end(PAGES[kind])
  })
  const egress = { hosts: { [site.host]: { private: true, interval: '0s' } } }
  const tools = {
    stdio: { command: [process.execPath, BULKY], read: ['*'] },
    json: { url: `${origin.url}/json`, read: ['*'] },
    sse: { url: `${origin.url}/sse`, read: ['*'] },
    long: { url: `${origin.url}/json/${RESULT}`, read: ['*'] },
  }
  const profiles = { job: { allow: { read: { tools: ['*'], urls: [site.url], bytes: '100GB' } } } }
  const env = { NODE_OPTIONS: `--max-old-space-size=${HEAP_MIB}` }
  gateway = await startGateway({ overload: { lag: '1h' }, tools, egress, profiles }, { env })
  job = await gateway.issue('job')
})

afterAll(async () => {
  origin.close()
  site.close()
  await gateway.close()
})

const times = (count, make) => Array.from({ length: count }, (_, index) => make(index))
const message = (method, params?, id = 1) => ({ jsonrpc: '2.0', id, method, params })
const big = (size, id?) => message('tools/call', { name: 'big', arguments: { size } }, id)
const post = (server, json, accept = 'application/json') =>
  open(`${gateway.url}/mcp/${server}`, { token: job.token, json, headers: { accept } })

/** Reads a response to its end, and keeps none of it. */
async function lengthOf(responding) {
  let length = 0
  for await (const chunk of await responding) {
    if (length === 0) expect(String(chunk)).not.toContain('metegate/refusal')
    length += chunk.length
  }
  return length
}

async function expectWhole(responses, size = RESULT) {
  for (const length of await Promise.all(responses.map(lengthOf))) expect(length).toBeGreaterThan(size)
}

/** Reads none of the responses until several have begun and the rest are seen to wait. */
async function expectToWaitForReaders(responses, size) {
  let begun = 0
  for (const response of responses)
    response.then(
      () => begun++,
      () => undefined,
    )
  await eventually(() => begun >= 6)
  // Small calls pass meanwhile, which gives the gateway time to read on if it were going to.
  for (let count = 0; count < 40; count++) await expectWhole([post('json', big(10))], 10)
  expect(begun).toBeLessThan(responses.length)
  await expectWhole(responses, size)
}

test.each(['json', 'sse', 'stdio'])('large results that come at once over %s all arrive whole', async (server) => {
  const accepts = ['application/json', 'text/event-stream']
  const responses = times(CALLS, (index) => post(server, big(RESULT), accepts[index % 2]))
  await expectWhole(responses)
})

test('a stdio server waits for clients that are slow to read, and they get every result', async () => {
  await expectToWaitForReaders(
    times(CALLS, () => post('stdio', big(RESULT))),
    RESULT,
  )
})

test('a large list that many clients ask for at once reaches them all', async () => {
  await expectWhole(times(2 * CALLS, () => post('long', message('tools/list'))))
})

test.each(['plain', 'packed'])(
  'large %s pages wait for clients that are slow to read, and arrive whole',
  async (kind) => {
    const fetchPage = (index) =>
      open(`${gateway.url}/v1/fetch`, { token: job.token, json: { url: `${site.url}/${kind}/${index}` } })
    await expectToWaitForReaders(times(24, fetchPage), PAGE.length)
  },
)

test('a batch of large results arrives whole', async () => {
  await expectWhole([post('json', [big(2 * RESULT, 1), big(2 * RESULT, 2)], 'text/event-stream')], 4 * RESULT)
})

if (FULL_LOAD)
  test('clients that do not read delay no small result, and are cut off for the sake of a large one', async () => {
    // Four of these fill the memory for replies.
    const size = 22 * MIB
    const unread = []
    for (let count = 0; count < 4; count++) unread.push(await post('json', big(size)))
    const asked = origin.requests.length
    let isAnswered = false
    const waiting = post('sse', big(size)).finally(() => {
      isAnswered = true
    })
    await eventually(() => origin.requests.length > asked)

    for (const server of ['json', 'sse', 'stdio']) {
      for (const small of [10, MIB / 2]) await expectWhole([post(server, big(small))], small)
    }
    expect(isAnswered).toBe(false)

    await expectWhole([waiting], size)
    const ends = await Promise.allSettled(unread.map(lengthOf))
    expect(ends.map(({ status }) => status)).toContain('rejected')
  })
