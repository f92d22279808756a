import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { connect } from 'node:net'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { parse } from 'yaml'
import { withProgress } from '#metegate/cli/terminal/progress'
import { Overload } from '#metegate/monitor/overload'
import { startScene } from '../console/scene.js'
import { CLI, startGateway } from '../support/gateway.js'
import { eventually, open, send, startOrigin } from '../support/http.js'
import { FULL_LOAD } from '../support/load.js'
import { partial } from '../support/narrow.js'
import { findProgram, lacks } from '../support/programs.js'
import { STORES } from '../support/stores.js'

const TRACEPARENT = '00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01'
const JOB = { profiles: { job: { allow: { any: { urls: ['*'] } } } } }

async function closing(starting) {
  const started = await starting
  onTestFinished(() => started.close())
  return started
}

const bodyOf = async (req) => JSON.parse(Buffer.concat(await req.toArray()).toString())

async function metricsOf(gateway) {
  const { text } = await send(`${gateway.adminUrl}/metrics`)
  return new Map([...text.matchAll(/^(metegate_.*) (\S+)$/gm)].map(([, series, value]) => [series, Number(value)]))
}

test('metrics count what happened, no request adds a series, and the example alerts read only these', async () => {
  const { gateway, call, fetch, web } = await closing(startScene())
  const grant = await gateway.issue('support')
  await call(grant, 'credits', { json: { amount: '2.5' } })
  await gateway.site('blog').send('/')
  await gateway.verify()
  const before = await metricsOf(gateway)
  for (let index = 0; index < 5; index++) {
    const other = await gateway.issue('support', { agent: `agent-${index}`, task: `task-${index}` })
    await call(other, `orders/${index}`)
    await fetch(other, `${web.url}/${index}`)
    await gateway.site('docs').send(`/${index}`)
  }
  const after = await metricsOf(gateway)
  expect([...after.keys()]).toEqual([...before.keys()])
  expect(Object.fromEntries(after)).toMatchObject({
    'metegate_draws_total{door="tools",class="read"}': 5,
    'metegate_draws_total{door="tools",class="write"}': 1,
    'metegate_refusals_total{door="egress",code="out_of_scope"}': 5,
    'metegate_refusals_total{door="site",code="no_grant"}': 5,
    'metegate_observed_total{code="no_grant"}': 1,
    'metegate_settles_total{door="tools",outcome="ok"}': 6,
    'metegate_spend_total{door="tools",unit="usd"}': 2.5,
    'metegate_request_duration_seconds_bucket{door="tools",le="+Inf"}': 6,
    metegate_store_healthy: 1,
    metegate_ledger_verified: 1,
  })

  const names = [...after.keys()].map((series) => series.split('{')[0])
  const { rules } = parse(readFileSync('examples/alerts.yml', 'utf8')).groups[0]
  const read = rules.flatMap(({ expr }) => expr.match(/metegate_\w+/g) ?? [])
  expect(read.length).toBeGreaterThan(5)
  expect(read.filter((name) => !names.includes(name))).toEqual([])
  expect(JSON.parse(gateway.log.split('\n')[0])).toMatchObject({ level: 'info', time: expect.stringMatching(/Z$/) })
})

test('traceparent goes on to APIs, MCP servers and our own sites, and not to the web', async () => {
  const calls = []
  const mcp = await closing(
    startOrigin(async (req, res) => {
      if (req.method !== 'POST') return res.writeHead(405).end()
      const { id, method, params } = await bodyOf(req)
      if (id === undefined) return res.writeHead(202).end()
      if (method === 'tools/call') calls.push([req.headers.traceparent, params._meta?.traceparent])
      const result = {
        initialize: {
          protocolVersion: '2025-06-18',
          capabilities: { tools: {} },
          serverInfo: { name: 'desk', version: '1' },
        },
        'tools/list': { tools: [{ name: 'look', inputSchema: { type: 'object' } }] },
        'tools/call': { content: [] },
      }[method]
      const reply = result ? { result } : { error: { code: -32601, message: 'no such method' } }
      res.writeHead(200, { 'content-type': 'application/json' }).end(JSON.stringify({ jsonrpc: '2.0', id, ...reply }))
    }),
  )
  const { gateway, call, fetch, origin, web } = await closing(
    startScene({ tools: { desk: { url: mcp.url, read: ['*'] } } }),
  )
  const headers = { traceparent: TRACEPARENT }
  const grant = await gateway.issue('support')
  await call(grant, 'orders/1', { headers })
  await gateway.site('docs').send('/docs/', { token: (await gateway.site('docs').contract()).token, headers })
  await fetch(await gateway.issue('research'), `${web.url}/page`, { ...headers, baggage: 'customer=7' })
  expect(origin.requests.map((request) => request.headers.traceparent)).toEqual([TRACEPARENT, TRACEPARENT])
  expect(web.requests.at(-1).url).toBe('/page')
  expect(JSON.stringify(web.requests)).not.toMatch(/traceparent|baggage/)

  const use = (headers, _meta?) =>
    gateway.send('/mcp/desk', {
      token: grant.token,
      headers: { accept: 'application/json, text/event-stream', ...headers },
      json: { jsonrpc: '2.0', id: 1, method: 'tools/call', params: { name: 'look', _meta } },
    })
  const own = TRACEPARENT.replace('4bf9', 'aaaa')
  await use(headers)
  await use(headers, { traceparent: own })
  await use({}, { traceparent: 'two\r\nlines' })
  expect(calls).toEqual([
    [TRACEPARENT, TRACEPARENT],
    [own, own],
    [undefined, 'two\r\nlines'],
  ])
})

describe('overload', () => {
  test('past the limits work is shed uncharged, while a revocation gets through and makes room', async () => {
    const { gateway, call, origin } = await closing(startScene({ overload: { in_flight: 3, connections: 10 } }))
    const [hog, other] = [await gateway.issue('support'), await gateway.issue('support')]
    for (let count = 0; count < 3; count++) {
      const stream = await open(`${gateway.url}/api/billing/v1/orders/stream`, { token: hog.token })
      stream.resume().on('error', () => undefined)
    }
    const shed = await call(other, 'orders/1')
    expect([shed.status, shed.code, shed.headers['retry-after']]).toEqual([503, 'overloaded', '1'])
    expect([origin.requests.length, (await gateway.budget(other.id)).limits.used]).toEqual([3, {}])

    const idle = Array.from({ length: 20 }, () =>
      connect(Number(new URL(gateway.url).port), '127.0.0.1').on('error', () => undefined),
    )
    await eventually(async () => (await metricsOf(gateway)).get('metegate_connections_dropped_total') >= 13)
    await gateway.revoke(hog.id)
    for (const socket of idle) socket.destroy()
    await eventually(async () => (await call(other, 'orders/1').catch(() => ({}))).status === 200)
  })

  test('a node sheds while it stays behind, and not for one pause', () => {
    vi.useFakeTimers({ toFake: ['setInterval', 'clearInterval'] })
    let now = 0
    const clock = vi.spyOn(performance, 'now').mockImplementation(() => now)
    onTestFinished(() => void [clock.mockRestore(), vi.useRealTimers()])
    const core = { config: { value: { overload: { in_flight: 10, lag: 1000 } } }, log: { warn() {} } }
    const overload = new Overload(partial({ ...core, activeRequests: { size: 0 } }))
    const codes = [60_000, 250, 2000, 2000, 2000, 250].map((turnMs) => {
      now += turnMs
      vi.advanceTimersByTime(250)
      return overload.refusal()?.code
    })
    expect(codes).toEqual([undefined, undefined, undefined, undefined, 'overloaded', undefined])
  })
})

describe.each(STORES)('streaming the ledger on %s', (store) => {
  test('a collector gets each entry once, through its own outage and a restart of the node that feeds it', async () => {
    const records = []
    let down = false
    const collector = await closing(
      startOrigin(async (req, res) => {
        const { resourceLogs } = await bodyOf(req)
        if (!down) records.push(...resourceLogs[0].scopeLogs[0].logRecords)
        res.writeHead(down ? 503 : 200).end('{}')
      }),
    )
    const config = { ...JOB, stream: { otlp: { url: collector.url, headers: { 'api-key': 'for-the-collector' } } } }
    const first = await closing(startGateway(config, { store }))
    const last = store === 'postgres' ? await closing(startGateway(config, { join: first })) : first
    const { id } = await first.issue('job')
    await eventually(() => records.length === 1)

    down = true
    await last.issue('job')
    await eventually(async () => (await metricsOf(first)).get('metegate_stream_lag_seconds{sink="otlp"}') > 0)
    await first.stop()
    down = false
    await first.start()
    await last.revoke(id)
    await eventually(() => records.length >= 3)

    const entries = await first.ledger()
    expect(records.map(({ body }) => JSON.parse(body.stringValue))).toEqual(entries)
    expect(records[0]).toMatchObject({
      eventName: 'metegate.issue',
      timeUnixNano: `${Date.parse(entries[0].time)}000000`,
    })
    expect(records[0].attributes).toContainEqual({ key: 'metegate.grant', value: { stringValue: id } })
    expect(collector.requests[0]).toMatchObject({ url: '/v1/logs', headers: { 'api-key': 'for-the-collector' } })
  })
})

test('standard output gets every entry, and a reader that stalls or leaves holds up nothing', async () => {
  const gateway = await closing(startGateway({ ...JOB, stream: { stdout: true } }))
  const { stdout } = gateway.process
  let printed = ''
  stdout.setEncoding('utf8').on('data', (text) => {
    printed += text
  })
  stdout.pause()
  const issue = () => gateway.issue('job', { purpose: `\u202e${'x'.repeat(1900)}` })
  for (let round = 0; round < 10; round++) await Promise.all(Array.from({ length: 40 }, issue))
  await eventually(async () => (await metricsOf(gateway)).get('metegate_stream_lag_seconds{sink="stdout"}') > 0)
  stdout.resume()
  await eventually(() => printed.split('\n').length > 400)
  expect(printed).not.toContain('\u202e')
  expect(
    printed
      .trimEnd()
      .split('\n')
      .map((line) => JSON.parse(line)),
  ).toEqual(await gateway.ledger())

  stdout.destroy()
  await issue()
  await eventually(() => gateway.log.includes('ledger entries wait to be streamed'))
  expect((await issue()).status).toBe('active')
})

test.each([
  [true, 1000, ['\r\x1b[KVerifying: 2,500 of 10,000 (25%), 1 s', '\r\x1b[K']],
  [true, 900, []],
  [false, 10_000, ['Verifying: 2,500 of 10,000 (25%), 10 s\n']],
])('progress, where a terminal is %s, of work that takes %i ms', async (isTTY, ms, expected) => {
  const written = []
  const stderr = vi
    .spyOn(process, 'stderr', 'get')
    .mockReturnValue(partial({ isTTY, write: (text) => written.push(text) }))
  vi.useFakeTimers()
  onTestFinished(() => void [stderr.mockRestore(), vi.useRealTimers()])
  const work = new Promise((resolve) => setTimeout(resolve, ms + 1, 'done'))
  const result = withProgress('Verifying', () => ({ done: 2500, total: 10_000 }), work)
  await vi.advanceTimersByTimeAsync(60_000)
  expect([await result, written]).toEqual(['done', expected])
})

// On a terminal the demo pauses between its steps, so this test waits for many seconds.
if (FULL_LOAD)
  test.skipIf(lacks(findProgram('python3'), 'python3'))(
    'on a terminal the demo stays up, with a link to its console and a refund to decide',
    { timeout: 120_000 },
    async () => {
      const terminal = 'import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))'
      const demo = spawn('python3', ['-c', terminal, process.execPath, CLI, 'demo'], {
        stdio: ['pipe', 'pipe', 'inherit'],
      })
      onTestFinished(() => void demo.kill())
      let screen = ''
      demo.stdout.on('data', (text) => {
        screen += text
      })
      const [, admin, code] = await eventually(() => /(http:\S+)\/console\/#([\w-]{47})/.exec(screen), 90_000)
      const { token } = (await send(`${admin}/v1/sessions`, { token: code, json: {} })).json
      const { id } = await eventually(async () => (await send(`${admin}/v1/approvals`, { token })).json[0])
      await send(`${admin}/v1/approvals/${id}/approve`, { token, json: {} })
      await eventually(() => screen.includes('refunded $25'))
      demo.stdin.write('\n')
      await eventually(() => screen.match(/#mgl_/g).length === 2)
      demo.stdin.write('\x03')
      expect((await once(demo, 'exit'))[0]).toBe(0)
    },
  )
