// What the ledger keeps of a call's arguments and query.
import { text } from 'node:stream/consumers'
import { fileURLToPath } from 'node:url'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { Redactor } from '#metegate/redaction/redactor'
import { startGateway } from '../support/gateway.js'
import { eventually, send, startOrigin } from '../support/http.js'
import { STORES } from '../support/stores.js'

const DESK = fileURLToPath(new URL('../../dist/cli/demo/desk-server.js', import.meta.url))
const SECRET_NAMES = [
  ...['refreshToken', 'idToken', 'sessionToken', 'signingKey', 'sig', 'X-Amz-Signature'],
  ...['jwt', 'pwd', 'card_number', 'cvc', 'ssn'],
]
const ORDINARY = { max_tokens: '100', design: 'plain', author: 'Ada', pageToken: 'p2' }
const named = (value) => ({ ...Object.fromEntries(SECRET_NAMES.map((name) => [name, value])), ...ORDINARY })

test.each([
  ['postgres://app:hunter2@db/x', 'postgres://app:[redacted]@db/x'],
  ['redis://:p@ss@cache:6379/0', 'redis://:[redacted]@cache:6379/0'],
  ['https://a.test/cb#access_token=abc&state=1', 'https://a.test/cb#access_token=[redacted]&state=1'],
  ['?next=https://a.test/?sig=abc&n=1', '?next=https://a.test/?sig=[redacted]&n=1'],
  ['?next=%2Fcb%3Faccess_token%3Dabc%26n%3D1&m=2', '?next=%2Fcb%3Faccess_token%3D[redacted]%26n%3D1&m=2'],
  ['?next=%252Fcb%253Fjwt%253Dabc', '?next=%252Fcb%253Fjwt%253D[redacted]'],
  ['?db=postgres%3A%2F%2Fapp%3Ahunter2%40db', '?db=postgres%3A%2F%2Fapp%3A[redacted]%40db'],
  ['?card%5Bnumber%5D=4242&api%5Fkey=abc&key=abc', '?card%5Bnumber%5D=[redacted]&api%5Fkey=[redacted]&key=[redacted]'],
  ['{"idToken": "a \\" b", "cvc":123, "key":"k"}', '{"idToken": [redacted], "cvc":[redacted], "key":"k"}'],
  ['Server=db;UID=app;PWD=hunter2', 'Server=db;UID=app;PWD=[redacted]'],
  ["PGPASSWORD='a b' psql --api-key=abc -v", 'PGPASSWORD=[redacted] psql --api-key=[redacted] -v'],
  ['curl -H "Authorization: Bearer abc" a.test', 'curl -H "Authorization: [redacted]" a.test'],
])('in text, %s is kept as %s', (given, kept) => {
  expect(new Redactor().argsForLedger(given, 2048)).toBe(kept)
})

test.each([
  'https://a.test:8443/@ada?q=100%25+%zz%e9&to=ada@a.test',
  'https://a.test:8443?to=ada@a.test',
  'ssh://git@a.test/x',
  'PWD=/srv/app max_tokens=5 design: plain',
  'if (token === other) return',
])('%s is kept as it is', (given) => {
  expect(new Redactor().argsForLedger(given, 2048)).toBe(given)
})

test('a quote in one field of a query does not hide the others', () => {
  expect(new Redactor().target('shop/jwt="/x?sig="&do=drop&end="')).toBe(
    'shop/jwt=[redacted]/x?sig=[redacted]&do=drop&end="',
  )
})

test('a password is not kept where a long text is cut in the middle of it', () => {
  const given = `${'x '.repeat(244)}postgres://app:hunter2hunter2hunter2@db/x`
  expect(new Redactor().argsForLedger(given, 2048)).not.toContain('hunter')
})

const config = ({ origin, hook, web }) => `
approval_wait: 0s
notify: ${hook.url}
apis:
  shop: { url: "${origin.url}" }
tools:
  desk: { command: ["${process.execPath}", "${DESK}"] }
egress:
  hosts: { "${web.host}": { private: true, interval: 0s } }
sites:
  docs: { listen: "127.0.0.1:0", origin: "${web.url}", anonymous: [{ profile: visitor }] }
profiles:
  visitor:
    allow: { look: { paths: [/], record_args: false } }
  roamer:
    allow:
      web: { urls: ["${web.url}/"], record_args: false }
      desk: { class: irreversible, tools: [desk.*], approve: none, calls: 5, record_args: false }
  job:
    allow: { edit: { class: write, apis: [shop] } }
  clinic:
    allow:
      look: { apis: [shop/patients], record_args: false }
      edit: { class: write, apis: [shop/patients], when: "!has(args.barred)", calls: 3, record_args: false }
      sign: { class: write, apis: [shop/sign], approve: { quorum: 1 }, record_args: false }
      order: { class: write, apis: [shop/orders], calls: 1 }
`

describe.each(STORES)('the ledger on %s', (store) => {
  const servers: Untyped = {}
  const notices = []
  let gateway

  beforeAll(async () => {
    servers.origin = await startOrigin()
    servers.web = await startOrigin((req, res) => res.writeHead(req.url.startsWith('/closed') ? 403 : 200).end())
    servers.hook = await startOrigin(async (req, res) => {
      notices.push(await text(req))
      res.end()
    })
    gateway = await startGateway(config(servers), { store })
  })

  afterAll(async () => {
    expect(await gateway.verify()).toMatchObject({ ok: true })
    await gateway.close()
    for (const server of Object.values<Untyped>(servers)) server.close()
  })

  const call = ({ token }, path, json?) => gateway.send(`/api/shop${path}`, { token, json })
  const delegate = ({ token }, allow) => gateway.send('/v1/grant/delegate', { token, json: { allow } })
  const entriesOf = async ({ id }, event) => gateway.ledger({ root: id, event })

  test('keeps no field or member that is named like a secret, and keeps the others', async () => {
    const grant = await gateway.issue('job')
    const query = new URLSearchParams(named('s3cr3t'))
    const fields = [{ name: 'password', value: 's3cr3t' }]
    await call(grant, '/a', { ...named('s3cr3t'), fields, env: { PWD: '/srv/app' }, db: 'postgres://app:s3cr3t@db/x' })
    await call(grant, `/b?${query}`, {})
    expect((await call(grant, `/c?${query}`)).code).toBe('out_of_scope')
    const [first, second] = await entriesOf(grant, 'draw')
    expect(first.args).toEqual({
      ...named('[redacted]'),
      fields: [{ name: 'password', value: '[redacted]' }],
      env: { PWD: '/srv/app' },
      db: 'postgres://app:[redacted]@db/x',
    })
    expect(Object.fromEntries(new URLSearchParams(second.target.split('?')[1]))).toEqual(named('[redacted]'))
    expect(JSON.stringify(await gateway.ledger())).not.toContain('s3cr3t')
  })

  test('with record_args off, no value is in a draw, a refusal, a child’s entries, an export or the log', async () => {
    const grant = await gateway.issue('clinic')
    const child = (await delegate(grant, { mine: { class: 'write', apis: ['shop/patients/7'] } })).json
    const json = { illness: 'measles' }
    const replies = [
      await call(grant, '/patients?illness=measles'),
      await call(grant, '/patients/7?measles', json),
      await call(child, '/patients/7?also=measles', json),
      await call(child, '/patients/8', json),
      await call(grant, '/patients/7', { ...json, barred: true }),
      await call(grant, '/misspelt?also=measles', json),
      await call(grant, '/patients/7?measles=1', { measles: 2 }),
      await call({ token: 'lost' }, '/patients/7?illness=measles'),
      await call(grant, '/patients/7', json),
      await call(grant, '/patients/7', json),
    ]
    expect(replies.map(({ code, status }) => code ?? status)).toEqual([
      ...[200, 200, 200, 'out_of_scope', 'out_of_scope', 'out_of_scope'],
      ...['ambiguous_request', 'no_grant', 200, 'exhausted'],
    ])
    expect((await entriesOf(grant, 'draw')).map(({ target }) => target)).toEqual([
      ...['shop/patients?[redacted]', 'shop/patients/7?[redacted]', 'shop/patients/7?[redacted]', 'shop/patients/7'],
    ])
    const { stdout } = await gateway.cli(['ledger', 'export'])
    expect(stdout).toContain('"code":"exhausted"')
    expect(stdout + gateway.log).not.toContain('measles')
  })

  test('with record_args off, an approver still sees the call, and its entries do not', async () => {
    const grant = await gateway.issue('clinic')
    const fields = [
      { name: 'password', value: 's3cr3t' },
      { Key: 'ApiToken', Value: 's3cr3t' },
    ]
    const sign = () => call(grant, '/sign?for=mumps', { illness: 'mumps', db: 'postgres://app:s3cr3t@db/x', fields })
    const { approval } = (await sign()).json
    expect(await gateway.succeed(`/v1/approvals/${approval}`)).toMatchObject({
      target: 'shop/sign?for=mumps',
      args: { illness: 'mumps' },
    })
    const notice = await eventually(() => notices.find((body) => body.includes(approval)))
    expect([notice.includes('mumps'), notice.includes('s3cr3t')]).toEqual([true, false])
    await gateway.succeed(`/v1/approvals/${approval}/approve`, { json: {} })
    expect((await sign()).status).toBe(200)
    expect(await entriesOf(grant, 'approve')).toMatchObject([{ target: 'shop/sign?[redacted]' }])
    expect(JSON.stringify(await gateway.ledger()) + gateway.log).not.toContain('mumps')
  })

  test('record_args holds for tools, the web and sites', async () => {
    const { id, token } = await gateway.issue('roamer')
    const params = { name: 'desk__get_ticket', arguments: { id: 'rubella' } }
    const json = { jsonrpc: '2.0', id: 1, method: 'tools/call', params }
    await gateway.send('/mcp', { token, json, headers: { accept: 'application/json, text/event-stream' } })
    for (const page of ['open', 'closed']) {
      const path = `${servers.web.url}/${page}?q=rubella`
      await send(gateway.url, { path, headers: { host: servers.web.host, 'proxy-authorization': `Bearer ${token}` } })
    }
    expect((await send(`${gateway.sites.docs}/find?q=rubella`)).status).toBe(200)
    expect((await entriesOf({ id }, 'draw')).map(({ door }) => door)).toEqual(['tools', 'egress', 'egress'])
    expect(await gateway.ledger({ door: 'site', event: 'draw' })).toHaveLength(1)
    expect(JSON.stringify(await gateway.ledger()) + gateway.log).not.toContain('rubella')
  })

  test('the other allowances of the profile keep their arguments, also in a refusal', async () => {
    const grant = await gateway.issue('clinic')
    for (const item of ['gauze', 'tape']) await call(grant, '/orders?rush=1', { item })
    expect(await entriesOf(grant, 'draw')).toMatchObject([{ target: 'shop/orders?rush=1', args: { item: 'gauze' } }])
    expect(await entriesOf(grant, 'refuse')).toMatchObject([{ code: 'exhausted', args: { item: 'tape' } }])
  })

  test('neither a holder nor an issuer can change record_args', async () => {
    const grant = await gateway.issue('clinic')
    for (const allow of [{ order: { record_args: false } }, { look: { record_args: true } }]) {
      expect((await delegate(grant, allow)).json.detail).toContain('record_args" is the profile\'s to set')
      await expect(gateway.issue('clinic', { allow })).rejects.toThrow("is the profile's to set")
    }
  })
})
