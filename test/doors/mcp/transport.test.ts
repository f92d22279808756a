// Streamable HTTP on both sides of the gateway, and requests that are not what they should be.
import { describe, expect, test } from 'vitest'
import { BareClient, jsonOf, messagesOf, refusalOf, textOf } from './clients.ts'
import { listening, start } from './gateway.ts'
import { http, stdio } from './servers.ts'

async function setUp(era, desk: Untyped = stdio(), options = {}) {
  const gateway = await start({ tools: { desk }, limits: { calls: 100 } })
  const grant = await gateway.issue()
  return { gateway, grant, client: await BareClient.open(era, `${gateway.url}/mcp`, grant.token, options) }
}

const refusedWith = (response) => `${response.status} ${response.headers.get('metegate-refusal')}`

describe('towards a client', () => {
  test('a session that is unknown, ended, another grant’s or another endpoint’s is a 404', async () => {
    const { gateway, grant, client } = await setUp('legacy')
    const headers = { 'mcp-session-id': client.session }
    const stranger = new BareClient('legacy', client.url, (await gateway.issue()).token)
    expect((await stranger.send('tools/list', {}, { headers })).status).toBe(404)
    for (const method of ['GET', 'DELETE']) expect((await stranger.http(method, { headers })).status).toBe(404)
    const elsewhere = new BareClient('legacy', `${client.url}/desk`, grant.token)
    expect((await elsewhere.send('tools/list', {}, { headers })).status).toBe(404)
    expect((await client.send('ping', {}, { headers: { 'mcp-session-id': 'made-up' } })).status).toBe(404)
    expect((await client.send('ping')).status).toBe(200)
    expect((await client.http('DELETE')).status).toBe(200)
    expect((await client.send('ping')).status).toBe(404)
  })

  test('no token, a foreign page and an unknown server are refused before anything is read', async () => {
    const { grant, client } = await setUp('modern')
    expect(refusedWith(await new BareClient('modern', client.url, 'wrong').send('tools/list'))).toBe('401 no_grant')
    const headers = { origin: 'http://pages.example' }
    expect(refusedWith(await client.send('tools/list', {}, { headers }))).toBe('403 forbidden')
    expect(refusedWith(await new BareClient('modern', `${client.url}/nope`, grant.token).send('tools/list'))).toBe(
      '404 not_found',
    )
    expect((await client.http('GET')).status).toBe(405)
  })

  test('a request that can be read two ways, or is past the limit, reaches no server', async () => {
    const { client } = await setUp('legacy')
    const call = (edit) => client.send('tools/call', { name: 'desk__echo', arguments: { amount: 1 } }, { edit })
    const ambiguous = [
      (text) => text.replace('"amount":1', '"amount":1,"amount":900'),
      (text) => text.replace('"amount":1', '"amount":1,"Amount":900'),
      (text) => text.replace('"arguments"', '"Arguments"'),
      (text) => text.replace('"name":', '"name":"desk__crash","name":'),
      (text) => text.replace(':1}', `:${'['.repeat(100_000)}${']'.repeat(100_000)}}`),
    ]
    for (const edit of ambiguous)
      expect(refusalOf((await (await call(edit)).json()).result).code).toBe('ambiguous_request')
    const unreadable = [(text) => text.slice(0, -1), (text) => Buffer.from(text.replace('amount', 'caf\xe9'), 'latin1')]
    for (const edit of unreadable) expect(refusedWith(await call(edit))).toBe('400 ambiguous_request')
    const large = await call((text) => text + ' '.repeat(32 * 2 ** 20))
    expect([large.status, (await large.json()).detail]).toEqual([413, expect.stringContaining('32 MiB')])
    expect((await client.call('desk__echo', [1])).error.code).toBe(-32602)
    expect((await client.call('echo')).error.code).toBe(-32602)
    expect(jsonOf(await client.call('desk__inspect')).calls).toEqual(['inspect'])
  })

  test.each(['2025-03-26', '2025-06-18', '2025-11-25'])('a client of %s keeps its revision', async (version) => {
    const { client } = await setUp('legacy', stdio('modern'), { version })
    expect(client.greeting.result.protocolVersion).toBe(version)
    expect(client.greeting.result.instructions).toContain('Call echo to hear yourself.')
    const reply = await client.ask(
      'tools/call',
      { name: 'desk__echo' },
      { headers: { 'mcp-protocol-version': version } },
    )
    expect(Object.keys(reply.result)).toEqual(['content', '_meta'])
    const [link] = (await client.call('desk__link')).content
    expect(link.type).toBe(version === '2025-03-26' ? 'text' : 'resource_link')
    expect(JSON.stringify(link)).toContain('test://static-text')
  })

  test('a call without a session, as typed into curl, is served and told of its quota in headers', async () => {
    const { grant, client } = await setUp('legacy')
    const edit = (text) => `\uFEFF${JSON.stringify(JSON.parse(text), null, '\t').replaceAll('\n', '\r\n')}\r\n`
    const params = { name: 'desk__echo', arguments: { a: [1] } }
    const response = await new BareClient('legacy', client.url, grant.token).send('tools/call', params, { edit })
    expect(jsonOf((await response.json()).result)).toEqual({ a: [1] })
    expect(response.headers.get('ratelimit')).toBe('"total";r=99')
  })

  test('a reply is still JSON, under its own id, when a secret in it is a number', async () => {
    const { client } = await setUp('modern', stdio('legacy', { env: { PIN_SECRET: '740993' } }))
    const { id, result } = await client.ask('tools/call', { name: 'desk__exact' }, { id: 740993 })
    expect([id, result.structuredContent]).toEqual([740993, { n: '[redacted]', d: 0.1 }])
  })

  test('each call of a batch is judged and charged by itself', async () => {
    const { gateway, client } = await setUp('legacy', stdio('legacy', { read: ['echo'] }), { version: '2025-03-26' })
    const calls = ['desk__echo', 'desk__crash', 'desk__echo'].map((name, id) => ({
      jsonrpc: '2.0',
      id,
      method: 'tools/call',
      params: { name },
    }))
    const codes = []
    for await (const { id, result } of messagesOf(await client.http('POST', { body: JSON.stringify(calls) }))) {
      codes[id] = refusalOf(result)?.code ?? 'ran'
    }
    expect(codes).toEqual(['ran', 'out_of_scope', 'ran'])
    expect(await gateway.ledger({ event: 'draw' })).toHaveLength(2)
  })

  test('a header that differs from the body is a 400; the server gets headers that match what it is sent', async () => {
    const { gateway, client } = await setUp('modern', await http('modern', { headers: { 'x-key': 'ours' } }))
    const params = { name: 'desk__headers', arguments: { region: 'Zürich' } }
    const wrong = [{ 'mcp-name': 'desk__echo' }, { 'mcp-method': 'tools/list' }, { 'mcp-param-region': 'Bern' }]
    for (const headers of wrong) {
      const response = await client.send('tools/call', params, { headers })
      expect([response.status, (await response.json()).error.code]).toEqual([400, -32020])
    }
    const region = `=?base64?${Buffer.from('Zürich').toString('base64')}?=`
    const headers = { 'mcp-param-region': region, cookie: 'theirs' }
    const seen = jsonOf((await client.ask('tools/call', params, { headers })).result)
    expect(seen).toMatchObject({
      'mcp-name': 'headers',
      'mcp-method': 'tools/call',
      'mcp-param-region': region,
      'x-key': 'ours',
    })
    expect([seen.authorization, seen.cookie]).toEqual([undefined, undefined])
    expect((await gateway.budget(client.token)).limits.remaining.calls).toBe(99)
  })
})

describe('towards an HTTP server', () => {
  test('a forgotten session is opened again, and a reply that is broken off on purpose is resumed', async () => {
    const { client } = await setUp('legacy', await http('legacy'))
    await client.call('desk__forget_sessions')
    expect(textOf(await client.call('desk__hang_up'))).toBe('resumed')
    expect(jsonOf(await client.call('desk__inspect')).calls).toEqual(['forget_sessions', 'hang_up', 'inspect'])
  })

  test('the gateway’s own port is not a server that it will call', async () => {
    const { gateway, client } = await setUp('modern')
    await gateway.reload({ tools: { desk: { url: `${gateway.url}/mcp`, read: ['*'] } } })
    expect(textOf(await client.call('desk__echo'))).toContain('could not be reached (ADDRESS_FORBIDDEN)')
  })

  test('a redirect is not followed, so the credential stays with its host', async () => {
    let followed = 0
    const elsewhere = await listening((_, res) => res.end(String(++followed)))
    const url = await listening((_, res) => res.writeHead(307, { location: elsewhere }).end())
    const { client } = await setUp('modern', { url, headers: { authorization: 'Bearer for-one-host' }, read: ['*'] })
    expect(textOf(await client.call('desk__echo'))).toContain('answered with HTTP 307')
    expect(followed).toBe(0)
  })
})
