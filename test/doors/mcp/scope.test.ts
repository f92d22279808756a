// What a grant sees and may do at /mcp, and what it is told.
import { text } from 'node:stream/consumers'
import { describe, expect, test } from 'vitest'
import { send } from '../../support/http.js'
import { STORES } from '../../support/stores.js'
import { BareClient, connect, ERAS, jsonOf, refusalOf, textOf } from './clients.ts'
import { listening, overStores, start } from './gateway.ts'
import { stdio } from './servers.ts'

async function setUp({ store, ...config }: Untyped = {}, era = 'legacy', options = {}) {
  const gateway = await start({ tools: { desk: stdio(era) }, ...config }, store)
  const grant = await gateway.issue()
  return { gateway, grant, client: await BareClient.open(era, `${gateway.url}/mcp`, grant.token, options) }
}

const theirs = (names) => names.filter((name) => !name.startsWith('metegate__'))

describe('the list of tools', () => {
  test('has every page of a server’s, even if its cursors go round in a circle', async () => {
    const tools = {
      one: stdio(),
      three: stdio('legacy', {}, '--pages', 'three'),
      loop: stdio('modern', {}, '--pages', 'looping'),
    }
    const names = await (await setUp({ tools })).client.toolNames()
    const count = (server) => names.filter((name) => name.startsWith(`${server}__`)).length
    expect(count('one')).toBeGreaterThan(40)
    expect([count('three'), count('loop')]).toEqual([count('one'), count('one')])
  })

  test('has portable names that reach the right tool and stay put when a server is added', async () => {
    const labelled = (LABEL) => stdio('legacy', { env: { LABEL } })
    const { gateway, client } = await setUp({ tools: { b: labelled('b') } })
    const before = await client.toolNames()
    const { pid } = jsonOf(await client.call('b__inspect'))
    const next = await client.listen()
    await gateway.reload({ tools: { a: labelled('a'), b: labelled('b') } })
    expect((await next()).method).toBe('notifications/tools/list_changed')

    const after = await client.toolNames()
    expect(after.filter((name) => !name.startsWith('a__'))).toEqual(before)
    for (const name of after) expect(name).toMatch(/^[a-zA-Z0-9_-]{1,64}$/)
    expect([jsonOf(await client.call('a__search')), jsonOf(await client.call('b__search'))]).toEqual([
      { from: 'a' },
      { from: 'b' },
    ])
    const altered = after.filter((name) => /^b__(issues|long)/.test(name))
    const reached = await Promise.all(altered.map(async (name) => textOf(await client.call(name))))
    expect(reached).toEqual(['issues:search', 'issues.search', 'long_'.repeat(16)])
    expect(jsonOf(await client.call('b__inspect')).pid).toBe(pid)
  })

  test('has only what the grant could call, and a rule on arguments waits for the call', async () => {
    const desk = stdio('legacy', {
      read: ['echo', 'raw', 'search'],
      write: ['typed', { tool: 'raw', when: "'set' in args" }],
    })
    const { client } = await setUp({
      tools: { desk, unseen: { command: ['no-such-program'] } },
      allow: {
        small: { tools: ['desk.echo'], when: 'args.n <= 10' },
        look: { tools: ['desk.raw', 'desk.typed', 'desk.crash'] },
      },
    })
    const listed = await client.ask('tools/list')
    expect(theirs(listed.result.tools.map(({ name }) => name))).toEqual(['desk__echo', 'desk__raw'])
    expect(listed.result._meta).toBeUndefined()
    expect(jsonOf(await client.call('desk__echo', { n: 10 }))).toEqual({ n: 10 })
    expect((await client.call('desk__raw', { get: 1 })).isError).toBeUndefined()
    const refused = [
      ['desk__echo', { n: 11 }],
      ['desk__echo'],
      ['desk__raw', { set: 1 }],
      ['desk__crash'],
      ['unseen__x'],
    ]
    for (const [name, args] of refused) expect(refusalOf(await client.call(name, args)).code).toBe('out_of_scope')
    expect(textOf(await client.call('desk__crash')).match(/do not retry/gi)).toHaveLength(1)
  })

  test('follows the grant, the config and the server, though what was last written for each is kept', async () => {
    const config = (read) => ({ tools: { desk: stdio('legacy', { read, shared: true }) } })
    const { gateway, grant, client } = await setUp(config(['echo', 'search', 'redescribe']))
    const json = { agent: 'sub', allow: { look: { tools: ['desk.echo'] } } }
    const child = (await send(`${gateway.url}/v1/grant/delegate`, { token: grant.token, json })).json
    expect(theirs(await client.toolNames())).toEqual(['desk__echo', 'desk__search', 'desk__redescribe'])
    expect(theirs(await (await BareClient.open('legacy', client.url, child.token)).toolNames())).toEqual(['desk__echo'])
    await client.call('desk__redescribe', { tool: 'echo' })
    expect((await client.ask('tools/list')).result.tools[0].description).toContain('keys')
    await gateway.reload(config(['echo']))
    expect(theirs(await client.toolNames())).toEqual(['desk__echo'])
  })

  test('a class rule that errors, or that differs from the name by case, only ever makes a call stricter', async () => {
    const rules = { read: ['e*', { tool: 'raw', when: 'args.safe' }], write: [{ tool: 'echo', when: 'args.n > 1' }] }
    const { gateway, client } = await setUp({ tools: { desk: stdio('legacy', rules) } })
    for (const [name, args] of [['desk__echo'], ['desk__raw'], ['desk__eCHO', { n: 2 }]]) await client.call(name, args)
    const refusals = await gateway.ledger({ event: 'refuse' })
    expect(refusals.map((entry) => entry.class)).toEqual(['write', 'irreversible', 'write'])
  })

  test('a changed description is in the ledger, once, without anyone listing again', async () => {
    const { gateway, client } = await setUp()
    await client.toolNames()
    await client.call('desk__redescribe', { tool: 'search' })
    const note = await gateway.entry({ event: 'note' })
    expect(note).toMatchObject({ action: 'tool_changed', target: 'desk.search', data: { changed: ['description'] } })
    expect(note.data.description).toContain('keys')
    await client.toolNames()
    expect(await gateway.ledger({ event: 'note' })).toHaveLength(1)
  })
})

describe.each(overStores(ERAS))('for a %s client, on %s', (era, store) => {
  test('resources, prompts and completions are reads, within the scope', async () => {
    const tools = ['desk.resource:test://static-*', 'desk.resource:test://template/*', 'desk.prompt:test_simple_prompt']
    const { gateway, client } = await setUp(
      { store, allow: { look: { tools, except: ['desk.resource:*binary'], calls: 4 } } },
      era,
    )
    expect((await client.ask('resources/list')).result.resources).toMatchObject([{ uri: 'test://static-text' }])
    expect((await client.ask('prompts/list')).result.prompts).toMatchObject([{ name: 'desk__test_simple_prompt' }])
    const code = async (method, params) => (await client.ask(method, params)).error?.data['metegate/refusal'].code
    const completing = (name) => ({ ref: { type: 'ref/prompt', name }, argument: { name: 'a', value: 'b' } })
    expect(await code('resources/read', { uri: 'test://static-%62inary' })).toBe('out_of_scope')
    expect(await code('resources/read', { uri: 'test://template/%2e%2e/secret' })).toBe('ambiguous_request')
    expect(await code('prompts/get', { name: 'desk__test_prompt_with_image' })).toBe('out_of_scope')
    expect(await code('completion/complete', completing('desk__test_prompt_with_image'))).toBe('out_of_scope')

    expect(await code('resources/read', { uri: 'test://static-text' })).toBeUndefined()
    expect(await code('resources/read', { uri: 'test://template/7/data' })).toBeUndefined()
    expect(await code('prompts/get', { name: 'desk__test_simple_prompt' })).toBeUndefined()
    const completed = await client.ask('completion/complete', completing('desk__test_simple_prompt'))
    expect(completed.result.completion.values).toEqual(['test_simple_prompt b'])
    expect(await code('resources/read', { uri: 'test://static-text' })).toBe('exhausted')
    const draws = await gateway.ledger({ event: 'draw' })
    expect(draws.map((entry) => `${entry.class} ${entry.operation} ${entry.target}`)).toEqual([
      'read resources/read desk.resource:test://static-text',
      'read resources/read desk.resource:test://template/7/data',
      'read prompts/get desk.prompt:test_simple_prompt',
      'read completion/complete desk.prompt:test_simple_prompt',
    ])
  })

  test('a method that cannot be classified reaches no server, and is in the ledger', async () => {
    const { gateway, client } = await setUp({ store }, era)
    expect((await client.ask('vendor/wipe')).error.code).toBe(-32601)
    await client.post({ method: 'tools/call', params: { name: 'desk__echo' } })
    expect(jsonOf(await client.call('desk__inspect')).calls).toEqual(['inspect'])
    expect(await gateway.ledger({ event: 'refuse' })).toMatchObject([{ operation: 'vendor/wipe' }])
  })

  test('a result says what is left and still fits its output schema', async () => {
    const allow = { look: { tools: ['desk.*'], calls: 5, cost: { usd: '0.10' }, spend: { usd: 1 } } }
    const { gateway, grant } = await setUp({ store, allow, limits: { writes: 3 } }, era)
    const client = await connect(era, `${gateway.url}/mcp`, grant.token)
    await client.listTools()
    const result = await client.callTool({ name: 'desk__typed', arguments: {} })
    expect(result.structuredContent).toEqual({ n: 1 })
    expect(result.content.map(({ text }) => text)).toEqual(['{"n":1}', '[Metegate] Left on look: 4 calls, 0.9 usd.'])
    expect(result._meta['metegate/budget']).toEqual({ allowance: 'look', remaining: { calls: 4, usd: '0.9' } })
  })
})

test('a URI goes to the server that lists it, or else to the one whose list is most like it', async () => {
  const other = await listening(async (req, res) => {
    const { id } = JSON.parse((await text(req)) || '{}')
    if (id === undefined) return res.writeHead(req.method === 'POST' ? 202 : 405).end()
    const resources = ['test://static-other', 'notes://a', 'notes://c'].map((uri) => ({ uri, name: uri }))
    const result = { protocolVersion: '2025-11-25', capabilities: { resources: {} }, resources }
    res.writeHead(200, { 'content-type': 'application/json' }).end(JSON.stringify({ jsonrpc: '2.0', id, result }))
  })
  const { gateway, client } = await setUp({ tools: { desk: stdio(), other: { url: other } } })
  const uris = ['test://static-text', 'test://static-other', 'notes://b', 'test://template/1/data']
  for (const uri of uris) await client.ask('resources/read', { uri })
  const servers = (await gateway.ledger({ event: 'draw' })).map(({ target }) => target.split('.')[0])
  expect(servers).toEqual(['desk', 'other', 'other', 'desk'])
})

test('a pattern meant for tools covers no resource or prompt, however one is spelt', async () => {
  const tools = ['desk.*_text', 'desk.re*', '*search*', '*.test_*', '*.resource:test://template/*']
  const { client } = await setUp({ allow: { look: { tools } } })
  const code = async (method, params) => (await client.ask(method, params)).error?.data['metegate/refusal'].code
  for (const tail of ['', '#_text', '?search', '#.test_', '#.resource:test://template/']) {
    expect(await code('resources/read', { uri: `test://static-text${tail}` })).toBe('out_of_scope')
  }
  expect(await code('prompts/get', { name: 'desk__test_simple_prompt' })).toBe('out_of_scope')
  expect(await code('resources/read', { uri: 'test://template/1/data' })).toBeUndefined()
  expect(textOf(await client.call('desk__test_simple_text'))).toBe('Some text.')
})

describe.each(STORES)('a budget on %s', (store) => {
  test('a model that runs out is told how to renew, and can', async () => {
    const { client } = await setUp({
      store,
      allow: { look: { tools: ['desk.*'], calls: 1, refill: 'none' } },
      limits: { calls: 2 },
    })
    await client.call('desk__echo')
    const refused = await client.call('desk__echo')
    expect(refused.isError).toBe(true)
    expect(refusalOf(refused)).toMatchObject({ code: 'exhausted', next: 'renew', budget: { status: 'active' } })
    expect(textOf(refused)).toContain('call metegate__renew with allowance "look"')
    const budget = await client.call('metegate__budget')
    expect(textOf(budget)).toContain('- look: read; tools desk.*. Left: 0 of 1 calls.')
    expect(budget.structuredContent.limits.remaining.calls).toBe(1)

    expect(refusalOf(await client.call('metegate__renew', { allowance: 'other', reason: 'x' })).code).toBe(
      'invalid_request',
    )
    expect(textOf(await client.call('metegate__renew', { allowance: 'look', reason: 'one more' }))).toContain(
      'look is renewed',
    )
    expect((await client.call('desk__echo')).isError).toBeUndefined()
    const spent = await client.call('desk__echo')
    expect(textOf(spent)).toMatch(/do not retry/i)
    expect(textOf(spent)).not.toContain('metegate__renew')
  })

  test('200 racing calls against `calls: 50`: the server sees exactly 50', async () => {
    const { client } = await setUp(
      { store, allow: { few: { tools: ['desk.echo'], calls: 50 }, rest: { tools: ['desk.*'] } } },
      'modern',
    )
    const results = await Promise.all(Array.from({ length: 200 }, () => client.call('desk__echo')))
    expect(results.filter((result) => !result.isError)).toHaveLength(50)
    expect(jsonOf(await client.call('desk__inspect')).calls.filter((name) => name === 'echo')).toHaveLength(50)
  })

  test('a result past the bytes that are left is withheld', async () => {
    const { client } = await setUp({ store, limits: { bytes: '100KB' } })
    expect(textOf(await client.call('desk__big', { bytes: 60_000 }))).toHaveLength(60_000)
    expect(refusalOf(await client.call('desk__big', { bytes: 60_000 })).code).toBe('exhausted')
  })
})

test('a legacy client’s answer to a question is refused once its grant is revoked', async () => {
  const { gateway, grant, client } = await setUp({}, 'legacy', { capabilities: { elicitation: {} } })
  const { id } = await (await client.stream('tools/call', { name: 'desk__confirm', arguments: { label: 'pay' } }))()
  await gateway.revoke(grant.id)
  expect((await client.post({ id, result: { action: 'accept' } })).headers.get('metegate-refusal')).toBe('revoked')
})

describe.each(STORES)('an irreversible call on %s', (store) => {
  const config = {
    store,
    tools: { desk: stdio('modern', { read: ['inspect'] }) },
    allow: { look: { tools: ['desk.*'] }, act: { class: 'irreversible', tools: ['desk.*'], calls: 10 } },
  }
  const ran = async (client) => jsonOf(await client.call('desk__inspect')).calls.filter((name) => name !== 'inspect')

  test('whose client times out and repeats it is put to a person once, and runs once', async () => {
    const { gateway, client } = await setUp(config)
    const timeout = new AbortController()
    const params = { name: 'desk__echo', arguments: { amount: 40 } }
    const abandoned = client.send('tools/call', params, { signal: timeout.signal }).catch(() => 'gave up')
    await gateway.entry({ event: 'ask' })
    timeout.abort()
    expect(await abandoned).toBe('gave up')

    const repeated = client.ask('tools/call', params, { id: 2 })
    await client.ask('ping', {}, { id: 3 })
    const pending = await gateway.approvals()
    expect(pending).toMatchObject([{ target: 'desk.echo', args: { amount: 40 } }])
    await gateway.approve(pending[0].id)
    expect(jsonOf((await repeated).result)).toEqual({ amount: 40 })
    expect(await ran(client)).toEqual(['echo'])
  })

  test('needs a new approval if one argument has changed', async () => {
    const { gateway, client } = await setUp({ ...config, approval_wait: '0s' })
    const first = await client.call('desk__echo', { amount: 40, to: 'a' })
    expect(textOf(first)).toContain('exactly the same call')
    await gateway.approve(refusalOf(first).approval)
    const changed = refusalOf(await client.call('desk__echo', { amount: 41, to: 'a' }))
    expect(changed.code).toBe('approval_required')
    expect(changed.approval).not.toBe(refusalOf(first).approval)
    expect(await ran(client)).toEqual([])
    expect(jsonOf(await client.call('desk__echo', { to: 'a', amount: 40 })).amount).toBe(40)
  })

  test('that needs input is charged and approved once; its continuation is bound to it and works once', async () => {
    const options = { capabilities: { elicitation: {} } }
    const { gateway, client } = await setUp({ ...config, approval_wait: '0s' }, 'modern', options)
    await gateway.approve(refusalOf(await client.call('desk__confirm', { label: 'pay' })).approval)
    const asked = await client.call('desk__confirm', { label: 'pay' })
    expect(asked.resultType).toBe('input_required')
    const inputResponses = { answer: { action: 'accept', content: { name: 'Ada' } } }
    const carryOn = (caller, name, label) =>
      caller.ask(
        'tools/call',
        { name, arguments: { label }, requestState: asked.requestState, inputResponses },
        { id: 2 },
      )

    const stranger = await BareClient.open('modern', client.url, (await gateway.issue()).token, options)
    expect((await carryOn(stranger, 'desk__confirm', 'pay')).error.code).toBe(-32602)
    expect((await carryOn(client, 'desk__confirm', 'pay more')).error.code).toBe(-32602)
    expect((await carryOn(client, 'desk__echo', 'pay')).error.code).toBe(-32602)
    const done = await carryOn(client, 'desk__confirm', 'pay')
    expect([done.id, jsonOf(done.result)]).toEqual([2, { label: 'pay', answer: { name: 'Ada' } }])
    expect((await carryOn(client, 'desk__confirm', 'pay')).error.code).toBe(-32602)

    expect(await gateway.ledger({ event: 'draw' })).toHaveLength(1)
    expect(await gateway.ledger({ event: 'ask' })).toHaveLength(1)
    expect(await ran(client)).toEqual(['confirm', 'confirm'])
  })

  test('that is waiting for input goes no further once the grant is revoked', async () => {
    const allow = { act: { ...config.allow.act, approve: 'none' } }
    const { gateway, grant, client } = await setUp({ ...config, allow }, 'modern', {
      capabilities: { elicitation: {} },
    })
    const { requestState } = await client.call('desk__confirm', { label: 'pay' })
    await gateway.revoke(grant.id)
    const inputResponses = { answer: { action: 'accept' } }
    expect(refusalOf(await client.call('desk__confirm', { label: 'pay' }, { requestState, inputResponses })).code).toBe(
      'revoked',
    )
    expect((await gateway.entry({ event: 'settle' })).outcome).toBe('unknown')
  })
})
