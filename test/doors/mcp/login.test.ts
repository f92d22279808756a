import { readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, test } from 'vitest'
import { eventually } from '../../support/http.js'
import { NO_POSTGRES, STORES } from '../../support/stores.js'
import { BareClient, textOf } from './clients.ts'
import { start } from './gateway.ts'
import { consent, HostedServer, logIn } from './hosted.ts'

const COMMAND = '`metegate login wiki`'

async function setUp(store = 'sqlite', more = {}) {
  const server = await HostedServer.start()
  const settings = { tools: { wiki: { url: server.url, read: ['*'], ...more } }, limits: { calls: 100 } }
  const gateway = await start(settings, store)
  const { token } = await gateway.issue()
  const agent = new BareClient('legacy', `${gateway.url}/mcp`, token)
  const call = async (tool = 'whoami') => textOf(await agent.call(`wiki__${tool}`))
  return { server, settings, gateway, token, agent, call }
}

describe.each(STORES)('a login on %s', (store) => {
  test('is asked for, used at once, kept from agents, and revoked by a logout', async () => {
    const { server, gateway, token, agent, call } = await setUp(store)
    expect(await call()).toMatch(/needs a login.*`metegate login wiki`.*cost nothing/)
    expect(textOf(await agent.call('metegate__budget'))).toContain(COMMAND)
    expect((await BareClient.open('legacy', agent.url, token)).greeting.result.instructions).toContain(COMMAND)
    expect(gateway.logged.filter((line) => line.includes('login.required') && line.includes(COMMAND))).toHaveLength(1)

    expect(await logIn(gateway, 'wiki')).toMatchObject({ status: 'active', scope: ['read'], by: 'operator' })
    expect(await call()).toBe('ok: [redacted] [redacted]')
    expect(textOf(await agent.call('metegate__budget'))).not.toContain(COMMAND)
    expect((await gateway.budget(token)).limits.remaining.calls).toBe(99)
    const files = readdirSync(gateway.state, { withFileTypes: true }).filter((file) => file.isFile())
    const stored = files.map(({ name }) => readFileSync(join(gateway.state, name), 'latin1'))
    const everything = JSON.stringify([stored, gateway.logged, await gateway.ledger({})])
    expect(server.issued.filter((secret) => everything.includes(secret))).toEqual([])

    expect(await gateway.admin.call('DELETE', '/v1/logins/wiki')).toEqual({ revoked: true })
    expect([server.accessTokens.size, server.refreshTokens.size]).toEqual([0, 0])
    expect(await call()).toContain(COMMAND)
    const notes = await gateway.ledger({ event: 'note', target: 'wiki' })
    expect(notes.map(({ action }) => action).sort()).toEqual(['login', 'logout'])
  })

  test('is refreshed when its token is rejected, and reported once it has lapsed', async () => {
    const { server, gateway, call } = await setUp(store)
    await logIn(gateway, 'wiki')
    for (const refreshes of [1, 2]) {
      server.accessTokens.clear()
      expect(await Promise.all([call(), call(), call()])).toEqual(
        Array(3).fill(expect.stringMatching(/^ok:( \[redacted\])+$/)),
      )
      expect(server.refreshes).toBe(refreshes)
    }
    server.accessTokens.clear()
    server.refreshTokens.clear()
    for (let nth = 0; nth < 2; nth++) expect(await call()).toMatch(/has lapsed.*`metegate login wiki`/)
    expect(server.refreshes).toBe(3)
    expect(await gateway.admin.call('GET', '/v1/logins')).toMatchObject([{ server: 'wiki', status: 'lapsed' }])
    await logIn(gateway, 'wiki')
    expect(await call()).toMatch(/^ok/)
  })
})

test.skipIf(NO_POSTGRES)(
  'two nodes that race on an expired token refresh it once, and both redact the new one',
  async () => {
    const { server, settings, gateway, token } = await setUp('postgres')
    const other = await start(settings, gateway)
    server.lifetimeS = 0.001
    await logIn(gateway, 'wiki')
    await eventually(async () => (await other.admin.call<Untyped>('GET', '/v1/logins'))[0].status === 'active')
    server.accessTokens.clear()
    server.lifetimeS = 3600
    // The refresh is held for the time of a request to each node, by when both have found the token expired.
    server.beforeRefresh = async () => void (await Promise.all([gateway.budget(token), other.budget(token)]))
    const agents = [gateway, other].map(({ url }) => new BareClient('legacy', `${url}/mcp`, token))
    const results = await Promise.all(Array.from({ length: 10 }, (_, nth) => agents[nth % 2].call('wiki__whoami')))
    expect(results.map(textOf)).toEqual(Array(10).fill(`ok:${' [redacted]'.repeat(4)}`))
    expect(server.refreshes).toBe(1)
  },
)

test('an issuer that is down does not end the login', async () => {
  const { server, gateway, call } = await setUp()
  await logIn(gateway, 'wiki')
  await call()
  server.accessTokens.clear()
  server.beforeRefresh = async () => 503
  for (let nth = 0; nth < 2; nth++) expect(await call()).toMatch(/could not be renewed just now.*cost nothing/)
  expect(server.refreshes).toBe(1)
  server.beforeRefresh = undefined
  await eventually(async () => (await call()).startsWith('ok'))
})

test('scope that a call lacked is added to the next login, beside what the last one had', async () => {
  const { gateway, call } = await setUp()
  await logIn(gateway, 'wiki')
  expect(await call('edit')).toMatch(/more scope .*\(write\).*`metegate login wiki`/)
  expect(await gateway.admin.call('GET', '/v1/logins')).toMatchObject([{ scope: ['read'], wanted_scope: ['write'] }])
  expect(await logIn(gateway, 'wiki')).toMatchObject({ scope: ['read', 'write'], wanted_scope: [] })
  expect(await call('edit')).toMatch(/^ok/)
})

test('a token is not sent to the new `url` of its server', async () => {
  const { server, gateway, call } = await setUp()
  await logIn(gateway, 'wiki')
  gateway.reload({ tools: { wiki: { url: `${server.url}?other`, read: ['*'] } } })
  expect(await call()).toContain('needs a login')
})

test('an answer counts only with the state of the login under way, and only once', async () => {
  const { gateway } = await setUp()
  const finish = (url) => gateway.admin.call('POST', '/v1/logins/wiki/callback', { url })
  const begin = () => gateway.admin.call<Untyped>('POST', '/v1/logins/wiki', { redirect_uri: 'http://127.0.0.1:1/' })
  const { state } = await begin()
  await expect(finish(`http://127.0.0.1:1/?error=access_denied&state=${state}`)).rejects.toThrow('(access_denied)')
  const answer = await consent((await begin()).url)
  await expect(finish(answer.replace('state=', 'state=x'))).rejects.toThrow('answers no login')
  await finish(answer)
  await expect(finish(answer)).rejects.toThrow('answers no login')
})

test.each([
  [{ registration_endpoint: undefined }, 'oauth: { client_id: ID'],
  [{ code_challenge_methods_supported: ['plain'] }, 'PKCE'],
])('an issuer that cannot be used is explained: %j', async (metadata, explanation) => {
  const { server, gateway } = await setUp()
  server.metadata = metadata
  await expect(logIn(gateway, 'wiki')).rejects.toThrow(explanation)
})

test("a login outlasts a rotation of the store's secret", async () => {
  const { server, gateway, call } = await setUp()
  await logIn(gateway, 'wiki')
  await gateway.admin.call('POST', '/v1/secret/rotate')
  server.accessTokens.clear()
  expect([await call(), server.refreshes]).toEqual([`ok:${' [redacted]'.repeat(4)}`, 1])
})

test('a token that a server or its issuer quotes in an error reaches no agent, log or ledger', async () => {
  const { server, gateway, agent } = await setUp()
  await logIn(gateway, 'wiki')
  const told = [await agent.call('wiki__whoami')]
  const quoted = server.issued.join(' ')
  const answers = [
    (id) => [200, { jsonrpc: '2.0', id, error: { code: -32000, message: quoted, data: { quoted } } }],
    () => [500, { error: quoted }],
    () => [403, {}, { 'www-authenticate': `Bearer error=insufficient_scope, scope="${quoted}"` }],
    (id) => (id ? [401, { error: quoted }] : [400, { error: 'invalid_grant', error_description: quoted }]),
  ]
  for (const answer of answers) {
    Object.assign(server, { serve: (_, { id }) => answer(id), exchange: () => answer(undefined) })
    told.push(await agent.call('wiki__whoami'), await agent.call('metegate__budget'))
  }
  expect(JSON.stringify(gateway.logged)).toContain('invalid_grant: [redacted] [redacted]')
  const places = {
    told,
    log: gateway.logged,
    ledger: await gateway.ledger({}),
    logins: await gateway.admin.call('GET', '/v1/logins'),
  }
  const leaks = Object.entries(places).filter(([, place]) =>
    server.issued.some((token) => JSON.stringify(place).includes(token)),
  )
  expect(leaks.map(([name]) => name)).toEqual([])
})
