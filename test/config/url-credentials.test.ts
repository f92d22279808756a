// Credentials in a URL of the config are sent or refused. They are never dropped, stored or shown.
import { readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import pg from 'pg'
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest'
import { loadConfig } from '#metegate/config/load'
import { exchangeForm, ISSUER, newKey, post as postForm } from '../doors/site/support.js'
import { scratchDir, startGateway } from '../support/gateway.js'
import { eventually, startOrigin } from '../support/http.js'
import { STORES } from '../support/stores.js'

const basic = (pair) => `Basic ${Buffer.from(pair).toString('base64')}`

/** All that the store holds, as text. */
async function storedRows({ settings, state }) {
  if (settings.store === undefined) {
    return ['metegate.db', 'metegate.db-wal'].map((name) => readFileSync(join(state, name), 'latin1')).join('')
  }
  const client = new pg.Client(settings.store)
  await client.connect()
  onTestFinished(() => client.end())
  return JSON.stringify((await client.query('SELECT * FROM state')).rows)
}

describe.each(STORES)('credentials in a URL, on %s', (store) => {
  let server
  let gateway
  let key

  const at = (credentials, path) => `http://${credentials}@${server.host}${path}`
  const edit = (rules) => ({ allow: { edit: { class: 'write', apis: ['shop'], calls: 5, ...rules } } })
  const config = (password) => ({
    approval_wait: '0s',
    notify: at('hook:s3cr3t-hook', '/hook'),
    stream: { otlp: at('s3cr3t-collector', '') },
    apis: { shop: { url: server.url } },
    issuers: { lab: { issuer: ISSUER, jwks: at('keys:s3cr3t-keys', '/keys') } },
    sites: {
      docs: {
        listen: '127.0.0.1:0',
        origin: server.url,
        offers: [{ profile: 'guest', issuer: 'lab', approve: { engine: at('site:s3cr3t-site', '/offer') } }],
      },
    },
    profiles: {
      job: edit({ approve: { engine: at(`opa:${password}`, '/call') } }),
      other: edit({ approve: { engine: `${server.url}/call?token=s3cr3t-query` } }),
      routed: edit({ approve: { engine: `${server.url}/\${OPA_TOKEN}/call` } }),
      spent: edit({ calls: 1, refill: { engine: at('opa:s3cr3t-refill', '/refill') } }),
      held: edit({ approve: { quorum: 1 } }),
      guest: { allow: { edit: { class: 'write', paths: ['/'] } } },
    },
  })
  const reload = (given) => {
    gateway.configure(given)
    return gateway.succeed('/v1/reload', { json: {} })
  }
  const post = ({ token }) => gateway.send('/api/shop/x', { token, json: {} })
  const sentTo = async (path) =>
    (await eventually(() => server.requests.findLast(({ url }) => url === path))).headers.authorization

  beforeAll(async () => {
    key = await newKey('one')
    server = await startOrigin((_, res) => res.end(JSON.stringify({ result: true, keys: [key.jwk] })))
    gateway = await startGateway(config('s3cr3t%40:%'), { store, env: { OPA_TOKEN: 's3cr3t-path' } })
  })

  afterAll(async () => {
    expect(await gateway.verify()).toMatchObject({ ok: true })
    expect(JSON.stringify(await gateway.ledger()) + gateway.log).not.toContain('s3cr3t')
    await gateway.close()
    server.close()
  })

  test("an engine gets its own, for a call, a child's call and a renewal", async () => {
    const [job, other, spent] = await Promise.all(['job', 'other', 'spent'].map((name) => gateway.issue(name)))
    const child = (await gateway.send('/v1/grant/delegate', { token: job.token, json: {} })).json
    for (const grant of [job, child, other, spent]) expect((await post(grant)).status).toBe(200)
    await gateway.send('/v1/grant/renew', { token: spent.token, json: { allowance: 'edit' } })
    expect(await sentTo('/call')).toBe(basic('opa:s3cr3t@:%'))
    expect(await sentTo('/call?token=s3cr3t-query')).toBeUndefined()
    expect((await post(await gateway.issue('routed'))).status).toBe(200)
    await sentTo('/s3cr3t-path/call')
    expect(await sentTo('/refill')).toBe(basic('opa:s3cr3t-refill'))
    expect(JSON.stringify([job, other, spent, child])).not.toContain('s3cr3t')
  })

  test("the store does not hold an engine's", async () => {
    for (const name of ['job', 'other', 'routed', 'spent']) await gateway.issue(name)
    const rows = await storedRows(gateway)
    expect(rows).toContain(`${server.url}/refill`)
    expect(rows).not.toContain('s3cr3t')
  })

  test("the webhook, the collector, a key server and an offer's engine get theirs", async () => {
    await post(await gateway.issue('held'))
    const jwt = await key.sign({ iss: ISSUER, aud: gateway.sites.docs, sub: 'job' })
    await postForm(`${gateway.sites.docs}/.metegate/token`, exchangeForm(jwt, { actions: ['write'] }))
    expect(await sentTo('/hook')).toBe(basic('hook:s3cr3t-hook'))
    expect(await sentTo('/v1/logs')).toBe(basic('s3cr3t-collector:'))
    expect(await sentTo('/keys')).toBe(basic('keys:s3cr3t-keys'))
    expect(await sentTo('/offer')).toBe(basic('site:s3cr3t-site'))
  })

  test("a live grant follows a change of its engine's password, and falls to a person once that is gone", async () => {
    const grant = await gateway.issue('job')
    const changed = config('s3cr3t-new')
    await reload(changed)
    expect((await post(grant)).status).toBe(200)
    expect(await sentTo('/call')).toBe(basic('opa:s3cr3t-new'))
    await reload({ ...changed, profiles: { ...changed.profiles, job: edit({}) } })
    expect((await post(grant)).code).toBe('approval_required')
    await eventually(() => gateway.log.includes('no longer has its credentials'))
  })
})

const site = (more) => ({ sites: { docs: { listen: 0, origin: 'https://a.test', ...more } } })

describe.each(['https://ada:s3cr3t@a.test', 'https://s3cr3t@a.test'])('%s is refused, unquoted, as', (url) => {
  test.each([
    ['tools.desk.url', { tools: { desk: { url } } }],
    ['apis.shop.url', { apis: { shop: { url } } }],
    [
      'apis.shop.oauth.token_url',
      { apis: { shop: { url: 'https://a.test', oauth: { token_url: url, client_id: 'a', client_secret: 'b' } } } },
    ],
    ['sites.docs.origin', site({ origin: url })],
    ['sites.docs.url', site({ url })],
    ['admin.url', { admin: { url } }],
    ['egress.issuer', { egress: { issuer: url } }],
    ['egress.contact', { egress: { contact: url } }],
    ['issuers.lab', { issuers: { lab: { issuer: url } } }],
    ['issuers.bot', { issuers: { bot: { preset: 'web-bot-auth', issuer: url } } }],
    ['issuers.plain', { issuers: { plain: { issuer: 'lab', jwks: url.replace('https', 'http') } } }],
    ['stream.otlp', { stream: { otlp: { url, headers: { Authorization: 'Bearer other' } } } }],
    ['notify.url', { notify: `${url}:port` }],
    ['profiles.job.allow.web.urls', { profiles: { job: { allow: { web: { urls: [`${url}/`] } } } } }],
  ])('%s', (path, config) => {
    const dir = scratchDir()
    onTestFinished(() => rmSync(dir, { recursive: true }))
    writeFileSync(join(dir, 'metegate.yaml'), JSON.stringify(config))
    const load = () => loadConfig(join(dir, 'metegate.yaml'))
    expect(load).toThrow(path)
    expect(load).not.toThrow('s3cr3t')
  })
})
