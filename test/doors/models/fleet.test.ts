// Many calls against one budget: their order, how much of it they can use, and what holds when things fail.
import { setTimeout } from 'node:timers/promises'
import { afterAll, beforeAll, beforeEach, describe, expect, test } from 'vitest'
import { locationOf, sql } from '../../store/ledger-access.js'
import { startGateway } from '../../support/gateway.js'
import { eventually, open } from '../../support/http.js'
import { FULL_LOAD } from '../../support/load.js'
import { picodollars, startProvider } from '../../support/provider.js'
import { STORES } from '../../support/stores.js'
import { APIS, CALLS, KEY, latch, providersAt } from './setup.js'

const RACE = FULL_LOAD ? { streams: 200, subagents: 50, usd: 5 } : { streams: 40, subagents: 10, usd: 1 }

describe.each(STORES)('on %s', (store) => {
  let provider: Untyped
  const nodes: Untyped[] = []
  const nodeAt = (index) => nodes[index % nodes.length]
  const grantOf = (usd) => nodes[0].issue('coder', { allow: { think: { spend: { usd } } } })
  const think = async ({ id }) => (await nodes[0].budget(id)).allowances.think
  const call = (node, { token }, [path, json]: Untyped) => node.send(`/models/${path}`, { token, json })
  const subagentsOf = ({ token }, count) =>
    Promise.all(
      Array.from(
        { length: count },
        async (_, index) => (await nodeAt(index).send('/v1/grant/delegate', { token, json: {} })).json,
      ),
    )

  beforeAll(async () => {
    provider = await startProvider({ key: KEY })
    const models = providersAt(provider.url)
    const config = {
      lease: '3s',
      models: { ...models, hasty: { ...models.lab, max_wait: '100ms' } },
      profiles: {
        coder: { allow: { think: { models: ['*'], spend: { usd: 20 } } } },
        pooled: { pool: { per: 'month', spend: { usd: 20 } }, allow: { think: { models: ['*'] } } },
      },
    }
    nodes.push(await startGateway(config, { store }))
    if (store === 'postgres')
      nodes.push(...(await Promise.all([1, 2].map(() => startGateway(config, { join: nodes[0] })))))
  })
  beforeEach(() => provider.reset())
  afterAll(async () => {
    await Promise.all(nodes.map((node) => node.close()))
    provider.close()
  })

  /** Starts a stream that holds most of a grant's dollar until it is released. */
  async function holdMost(grant) {
    const { until, release } = latch()
    provider.script({ until })
    const [path, json] = CALLS.chat({ stream: true, max_tokens: 30_000 })
    const stream = await open(`${nodes[0].url}/models/${path}`, { token: grant.token, json })
    return () => {
      release()
      return stream.toArray()
    }
  }

  test("a grant that drains keeps a subagent's open call, and admits nothing more on any node", async () => {
    const grant = await grantOf(1)
    const [subagent] = await subagentsOf(grant, 1)
    const release = await holdMost(subagent)
    const finish = () => nodeAt(1).admin(`/v1/grants/${grant.id}/finish`, { json: { drain: true } })
    expect((await finish()).code).toBe('budget_held')
    for (const node of nodes) expect((await call(node, subagent, CALLS.chat())).code).toBe('revoked')
    await release()
    expect((await finish()).json).toMatchObject({ status: 'revoked', limits: { used: { usd: provider.bill } } })
  })

  test('a client that has seen the last event finds its money on any node', async () => {
    const grant = await grantOf(1)
    for (const [index, api] of APIS.entries()) {
      const [path, json] = CALLS[api]({ stream: true })
      let text = ''
      for await (const chunk of await open(`${nodeAt(index).url}/models/${path}`, { token: grant.token, json })) {
        text += chunk
        if (/\[DONE\]|message_stop|response\.completed|finishReason/.test(text)) break
      }
      const { json: budget } = await nodeAt(index + 1).send('/v1/grant', { token: grant.token })
      expect(budget.allowances.think).toMatchObject({ used: { usd: provider.bill }, held: { usd: '0' } })
    }
  })

  test('calls wait for a reservation in order, holding nothing, and a small one does not pass a large one', async () => {
    const grant = await grantOf(1)
    const end = await holdMost(grant)
    const { held } = await think(grant)
    const large = call(nodeAt(1), grant, CALLS.chat({ max_tokens: 39_000, user: 'large' }))
    // The small call fits beside the stream, so it passes until the large one is waiting.
    const probe = ['hasty/chat/completions', CALLS.chat({ max_tokens: 10 })[1]] as const
    await eventually(async () => {
      const startedAt = performance.now()
      await call(nodeAt(2), grant, probe)
      return performance.now() - startedAt > 100 && (await setTimeout(200, true))
    })
    const small = call(nodeAt(2), grant, CALLS.chat({ user: 'small' }))
    await setTimeout(300)
    expect((await think(grant)).held).toEqual(held)
    await end()
    expect((await Promise.all([large, small])).map(({ status }) => status)).toEqual([200, 200])
    expect(provider.calls.flatMap(({ body }) => body.user ?? [])).toEqual(['large', 'small'])
  })

  test('`verify` finds a hold that the ledger does not explain, in each kind of meter', async () => {
    const end = await holdMost(await nodes[0].issue('pooled'))
    const replace = (kind, from, to) =>
      sql(
        locationOf(nodes[0]),
        `UPDATE state SET value = replace(value, '${from}', '${to}') WHERE key LIKE '${kind}/%'`,
      )
    expect(await nodes[0].verify()).toMatchObject({ ok: true })
    // The draw is now known only from the archive's balances.
    expect(await nodes[0].cli(['ledger', 'archive', '--before', '0s'])).toMatchObject({ code: 0 })
    expect(await nodes[0].verify()).toMatchObject({ ok: true })
    for (const kind of ['grant', 'pool']) {
      await replace(kind, '"held":{"usd":"0.', '"held":{"usd":"7.')
      const verified = JSON.stringify(await nodes[0].verify())
      await replace(kind, '"held":{"usd":"7.', '"held":{"usd":"0.')
      expect(verified).toMatch(RegExp(`${kind} .*: 7\\.\\d+ usd held, but the ledger adds up to 0\\.`))
    }
    await end()
  })

  test('a call that has waited too long makes do with what is free, or is told to retry soon', async () => {
    const grant = await grantOf(1)
    const end = await holdMost(grant)
    const hasty = (more) =>
      call(nodeAt(1), grant, ['hasty/chat/completions', CALLS.chat({ max_tokens: 12_000, ...more })[1]])
    expect(Number((await hasty({})).headers['metegate-output-cap'])).toBeLessThan(9000)
    const refused = await hasty({ n: 3 })
    expect(refused).toMatchObject({ status: 429, code: 'budget_held', headers: { 'retry-after': '2' } })
    expect(refused.headers).not.toHaveProperty('x-should-retry')
    await end()
  })

  test("a provider's 429 is passed on, and holds back that model alone, on every node", async () => {
    const grant = await grantOf(1)
    provider.script({ status: 429, headers: { 'retry-after': '120' } })
    const limited = CALLS.messages({ model: 'small' })
    expect(await call(nodeAt(0), grant, limited)).toMatchObject({
      status: 429,
      code: undefined,
      headers: { 'retry-after': '120' },
    })
    expect(await call(nodeAt(1), grant, limited)).toMatchObject({ status: 429, code: 'host_backoff' })
    expect(provider.calls).toHaveLength(1)
    expect((await think(grant)).used.usd).toBe('0')
    for (const other of [CALLS.messages(), CALLS.chat({ model: 'small' })])
      expect((await call(nodeAt(2), grant, other)).status).toBe(200)

    provider.script({ status: 429, headers: { 'retry-after-ms': '300' } })
    const startedAt = performance.now()
    await call(nodeAt(0), grant, CALLS.gemini())
    expect((await call(nodeAt(0), grant, CALLS.gemini())).status).toBe(200)
    expect(performance.now() - startedAt).toBeGreaterThan(295)
  })

  /** Calls as a coding agent does until it is refused: 400 kB, nearly all cached, and a cap far above its replies. */
  async function code(grant, api, node, onRefusal = async () => undefined) {
    const file = 'const answer = compute("value");\n'.repeat(11_000)
    const messages: Untyped[] = [
      { role: 'user', content: [{ type: 'text', text: file, cache_control: { type: 'ephemeral' } }] },
    ]
    for (;;) {
      const input = [{ role: 'user', content: file }, ...messages.slice(1)]
      const body = api === 'responses' ? { input, max_output_tokens: 64_000 } : { messages, max_tokens: 64_000 }
      const { status, code } = await call(node, grant, CALLS[api]({ ...body, stream: true }))
      if (status !== 200) return onRefusal().then(() => code)
      messages.push({ role: 'assistant', content: 'Done.' }, { role: 'user', content: 'Go on.' })
    }
  }
  const mostlyCached = ({ bytes }) => ({
    cached: Math.floor(bytes.length / 4) - 2000,
    cacheWrite: 1500,
    output: FULL_LOAD ? 500 : 4000,
    gapMs: FULL_LOAD ? 5 : undefined,
  })

  test.each(store === 'sqlite' || FULL_LOAD ? ['messages', 'responses', 'chat'] : [])(
    'a coding agent on %s uses at least 85% of five dollars',
    async (api) => {
      const grant = await grantOf(5)
      provider.reply = mostlyCached
      expect(await code(grant, api, nodes[0])).toBe('exhausted')
      expect(provider.calls[0].bytes.length).toBeGreaterThan(395_000)
      expect((await think(grant)).used.usd).toBe(provider.bill)
      if (FULL_LOAD) console.log(`${api} on ${store}: $${provider.bill} of $5`)
      expect(Number(provider.bill)).toBeGreaterThanOrEqual(4.25)
      expect(Number(provider.bill)).toBeLessThanOrEqual(5)
    },
  )

  test.runIf(store === STORES.at(-1) || FULL_LOAD)(
    'ten coding agents under $20 are not refused while half is unspent',
    async () => {
      const root = await grantOf(20)
      provider.reply = mostlyCached
      const billsAtRefusal = []
      const note = async () => void billsAtRefusal.push(Number(provider.bill))
      const subagents = await subagentsOf(root, 10)
      const codes = await Promise.all(subagents.map((grant, index) => code(grant, 'messages', nodeAt(index), note)))
      expect(new Set(codes)).toEqual(new Set(['exhausted']))
      if (FULL_LOAD) console.log(`ten agents on ${store}: first refused at $${billsAtRefusal[0]} of $20`)
      expect(billsAtRefusal[0]).toBeGreaterThan(17)
      expect((await think(root)).used.usd).toBe(provider.bill)
    },
    180_000,
  )

  /** Starts every stream at once. Each uses its whole cap and nearly all the input that its bytes could hold. */
  async function race({ hangsUp = (_index) => false, midway = async () => undefined }) {
    const root = await grantOf(RACE.usd)
    const subagents = await subagentsOf(root, RACE.subagents)
    const { until, release } = latch()
    provider.reply = ({ bytes }) => ({ input: bytes.length + 1500, cacheWrite: 0, output: 9999, until, gapMs: 1 })
    const urls = nodes.map(({ url }) => url)
    // The last node, which may be killed, gets a stream before the others can take all of the budget.
    const [path, json] = CALLS.chat({ stream: true })
    const first = await open(`${urls.at(-1)}/models/${path}`, { token: root.token, json })
    first.on('error', () => undefined).resume()
    const streams = Array.from({ length: RACE.streams }, async (_, index) => {
      const [path, json] = CALLS[APIS[index % APIS.length]]({ stream: true })
      const stream = await open(`${urls[index % urls.length]}/models/${path}`, {
        token: subagents[index % RACE.subagents].token,
        json,
      })
      if (hangsUp(index)) stream.destroy()
      else await stream.toArray()
      return stream.statusCode
    }).map((stream) => stream.catch(() => 'broken'))
    await eventually(() => provider.billed > picodollars(RACE.usd) / 2n)
    await midway()
    release()
    const statuses = await Promise.all(streams)
    await eventually(async () => (await think(root)).held.usd === '0')
    const settles = await nodes[0].ledger({ root: root.id, event: 'settle' })
    const draws = await nodes[0].ledger({ root: root.id, event: 'draw' })
    const { usd } = (await think(root)).used
    if (FULL_LOAD)
      console.log(
        `race on ${store}: billed $${provider.bill}, ledger $${usd}`,
        tally(statuses),
        tally(settles.map(({ outcome }) => outcome)),
      )
    expect(provider.billed).toBeLessThanOrEqual(picodollars(RACE.usd))
    expect(settles.filter(({ overrun }) => overrun)).toEqual([])
    expect(await nodes[0].verify()).toMatchObject({ ok: true })
    const charged = settles.map(({ draw, used }) => picodollars((used ?? draws.find(({ id }) => id === draw).cost).usd))
    expect(charged.reduce((sum, cost) => sum + cost)).toBe(picodollars(usd))
    return { statuses, settles, usd }
  }

  test.each([
    ['with no faults', () => false, ['ok']],
    ['though clients hang up', (index) => index % 5 === 0, ['ok', 'cut']],
  ])(
    `${RACE.streams} racing streams stay within ${RACE.usd} usd, and the ledger equals the bill %s`,
    async (_, hangsUp, outcomes) => {
      const { statuses, settles, usd } = await race({ hangsUp })
      expect(new Set(statuses)).toEqual(new Set([200, 402]))
      expect(settles.filter(({ outcome }) => !outcomes.includes(outcome))).toEqual([])
      expect(usd).toBe(provider.bill)
      expect(Number(usd)).toBeGreaterThan(RACE.usd * 0.95)
    },
    120_000,
  )

  test(`${RACE.streams} racing streams stay within $${RACE.usd} when a node is killed, and the ledger is never below the bill`, async () => {
    const victim = nodes.at(-1)
    const kill = async () => {
      await victim.stop('SIGKILL')
      if (nodes.length === 1) await victim.start()
    }
    const { settles, usd } = await race({ hangsUp: (index) => index % 5 === 0, midway: kill })
    expect(settles.map(({ outcome }) => outcome)).toContain('unknown')
    expect(picodollars(usd)).toBeGreaterThan(provider.billed)
    expect(Number(usd)).toBeLessThanOrEqual(RACE.usd)
  }, 120_000)
})

function tally(values) {
  const counts = {}
  for (const value of values) counts[value] = (counts[value] ?? 0) + 1
  return counts
}
