// Two teams on one gateway. Everything of the other team has "zeta" in its name, so a leak shows in any reply.
import { readdirSync, readFileSync } from 'node:fs'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { startSites } from '../doors/site/support.js'
import { send, startOrigin } from '../support/http.js'
import { STORES } from '../support/stores.js'

const cost = { usd: 'args.amount' }
const job = (team) => ({
  pool: { per: '1d', spend: { usd: 1000 } },
  allow: {
    look: { apis: ['shop/orders'], calls: 100 },
    pay: { class: 'write', apis: ['shop/pay'], cost, spend: { usd: 100 } },
    refund: { class: 'irreversible', apis: ['shop/refund'] },
    web: { urls: [`https://${team}.example.com:8443/`] },
  },
})
const reader = { limits: { calls: 100 }, allow: { docs: { paths: ['/'] } } }

describe.each(STORES)('a user who is limited to one team, on %s', (store) => {
  let origin, gateway, token, own, other, operations

  /** Gives a team one of everything that the admin API can show. */
  async function work(team) {
    const names = { agent: `${team}-agent`, task: `${team}-task`, purpose: `${team}-purpose` }
    const grant = await gateway.issue(`${team}-job`, names)
    const child = (await gateway.send('/v1/grant/delegate', { token: grant.token, json: {} })).json
    const call = (path, json?) => gateway.send(`/api/shop/${path}/${team}`, { token: child.token, json })
    await call('orders')
    await call('pay', { amount: '2.5' })
    await call('outside')
    const { approval } = (await call('refund', { team })).json
    const site = gateway.site(`${team}-site`)
    const contract = await site.contract({ sub: `${team}-visitor`, job_id: `${team}-crawl` })
    await site.send(`/${team}`, { token: contract.token })
    await site.send(`/${team}/without-a-grant`)
    const barred = await site.contract({ sub: `${team}-rogue`, job_id: `${team}-scrape` })
    await gateway.revoke(barred.id)
    const { workload, subject } = await gateway.budget(contract.id)
    const ids = [grant.id, child.id, contract.id, barred.id, approval]
    const values = [...ids, ...Object.values(names), `${team}-job`, `${team}-site`, workload, subject]
    return { grant, child, approval, contract, ids, values }
  }

  beforeAll(async () => {
    origin = await startOrigin()
    const site = (team) => ({ origin: origin.url, offers: [{ profile: `${team}-reader`, issuer: 'lab' }] })
    const config = {
      approval_wait: '0s',
      apis: { shop: { url: origin.url, irreversible: ['POST /refund'] } },
      sites: { 'red-site': site('red'), 'zeta-site': site('zeta') },
      profiles: { 'red-job': job('red'), 'red-reader': reader, 'zeta-job': job('zeta'), 'zeta-reader': reader },
    }
    gateway = await startSites(config, { store })
    own = await work('red')
    other = await work('zeta')
    expect((await send(`${gateway.adminUrl}/metrics`)).text).toContain('profile="zeta-job"')
    // An operator has every role, so only the limit stands in this user's way.
    const added = await gateway.cli(['user', 'add', 'red-lead', '--role', 'operator', '--profiles', 'red-*', '--json'])
    token = JSON.parse(added.stdout).token
    await gateway.succeed('/v1/users', { json: { name: 'zeta-lead', roles: ['issuer'], profiles: 'zeta-*' } })
    const { paths } = (await send(`${gateway.adminUrl}/openapi.json`)).json
    operations = Object.entries<Untyped>(paths).flatMap(([path, methods]) =>
      Object.entries<Untyped>(methods).map(([method, operation]) => ({
        ...operation,
        path,
        method: method.toUpperCase(),
      })),
    )
  })

  afterAll(async () => {
    await gateway.close()
    origin.close()
  })

  const asTeam = (path, options?) => gateway.admin(path, { token, ...options })
  const withRule = (...rules) => operations.filter((operation) => rules.includes(operation['x-teams']))
  const call = ({ method, path }, id, fields = {}, as = token) => {
    const target = path.replace(/\{\w+\}/g, id)
    if (method === 'POST') return gateway.admin(target, { token: as, json: fields })
    return gateway.admin(`${target}?${new URLSearchParams(fields)}`, { token: as, method })
  }
  /** What a reply shows of the other team, apart from what the request itself named. */
  const leaksIn = (text, sent = '\0') =>
    text.replaceAll(sent, '').match(new RegExp(['zeta', ...other.ids].join('|'), 'g')) ?? []

  test('finds a rule for teams on every route of the OpenAPI document', () => {
    expect(operations.length).toBeGreaterThan(30)
    expect(withRule('refused', 'grant', 'approval', 'filtered', 'personal')).toEqual(operations)
  })

  test('is refused on every route that concerns the whole gateway', async () => {
    for (const operation of withRule('refused')) {
      const { code, json } = await call(operation, 'zeta-lead')
      expect([operation.path, code, json.detail]).toEqual([
        operation.path,
        'forbidden',
        expect.stringMatching(/limited/),
      ])
    }
  })

  test("cannot tell another team's grant or approval from one that does not exist", async () => {
    for (const operation of withRule('grant', 'approval')) {
      const missing = await call(operation, 'missing')
      expect([operation.path, missing.status]).toEqual([operation.path, 404])
      for (const id of other.ids) expect((await call(operation, id)).text).toBe(missing.text.replaceAll('missing', id))
    }
  })

  test('neither sees nor changes anything of the other team, whatever value of it any field of any route is given', async () => {
    const changes = async () => (await gateway.ledger()).filter(({ event }) => !['settle', 'refuse'].includes(event))
    const before = await changes()
    for (const operation of withRule('filtered', 'personal')) {
      const body = operation.requestBody?.content['application/json'].schema ?? {}
      const fields = [...operation.parameters.map(({ name }) => name), ...Object.keys(body.properties ?? {})]
      const required = Object.fromEntries((body.required ?? []).map((field) => [field, 'any']))
      expect([operation.path, leaksIn((await call(operation, 'any', required)).text)]).toEqual([operation.path, []])
      for (const field of fields) {
        const tryValue = async (value) =>
          leaksIn((await call(operation, value, { ...required, [field]: value })).text, value)
        const leaks = (await Promise.all(other.values.map(tryValue))).flat()
        expect([operation.path, field, leaks]).toEqual([operation.path, field, []])
      }
    }
    expect(await changes()).toEqual(before)
  })

  test('gets less than the operator from every route that filters, which shows that the scene has something to hide', async () => {
    for (const operation of withRule('filtered').filter(({ method }) => method === 'GET')) {
      const [limited, whole] = await Promise.all(
        [token, gateway.operatorToken].map((as) => call(operation, '', {}, as)),
      )
      expect([operation.path, limited.status, whole.status]).toEqual([operation.path, 200, 200])
      expect(limited.text, operation.path).not.toBe(whole.text)
    }
  })

  test('can read every route of its own grants and approvals, and finds nothing of the other team there', async () => {
    for (const operation of withRule('grant', 'approval').filter(({ method }) => method === 'GET')) {
      const { status, text } = await call(operation, operation['x-teams'] === 'grant' ? own.grant.id : own.approval)
      expect([operation.path, status, leaksIn(text)]).toEqual([operation.path, 200, []])
    }
  })

  test('reads all of its own ledger, a page at a time and through the command', async () => {
    const expected = (await gateway.ledger()).filter(({ grant }) => own.ids.includes(grant)).map(({ id }) => id)
    const paged = []
    for (let page: Untyped = { more: true, cursor: '' }; page.more; paged.push(...page.entries)) {
      page = (await asTeam(`/v1/ledger?limit=3&cursor=${page.cursor}`)).json
    }
    expect(expected.length).toBeGreaterThan(10)
    expect(paged.map(({ id }) => id)).toEqual(expected)
    const { stdout } = await gateway.cli(['ledger', 'export'], { METEGATE_USER_TOKEN: token })
    expect([stdout.includes(own.child.id), leaksIn(stdout)]).toEqual([true, []])
  })

  test('sees only its own traffic in the charts and the metrics, and a scrape without a token sees no profile', async () => {
    const { doors } = (await asTeam('/v1/activity')).json
    expect(doors.tools.allowed.reduce((sum, count) => sum + count)).toBe(2)
    const { text } = await asTeam('/metrics')
    expect(text).toContain('metegate_profile_draws_total{profile="red-job"} 2')
    expect(text).toContain('metegate_profile_spend_total{profile="red-job",unit="usd"} 2.5')
    expect(leaksIn(text)).toEqual([])
    expect((await send(`${gateway.adminUrl}/metrics`)).text).not.toContain('profile="')
    expect((await gateway.admin('/metrics')).text).toContain('profile="zeta-job"')
  })

  test('keeps the limit in a session, and in it issues, approves and revokes its own', async () => {
    const session = (await asTeam('/v1/sessions', { json: {} })).json.token
    const post = (path, json = {}) => gateway.admin(path, { token: session, json })
    const issue = (profile) => post('/v1/grants', { profile, agent: 'zeta-agent', task: 'task' })
    expect((await issue('zeta-job')).json.detail).toBe('Your role is limited to these profiles: red-job, red-reader.')
    const namesake = (await issue('red-job')).json
    expect((await post(`/v1/approvals/${own.approval}/approve`)).json.status).toBe('approved')
    expect((await post('/v1/grants/revoke', { agent: 'zeta-agent' })).json.revoked).toEqual([namesake.id])
    expect((await gateway.budget(other.grant.id)).status).toBe('active')
  })

  test("revokes its own contract without barring the workload from the other team's site", async () => {
    const bars = await gateway.succeed('/v1/bars')
    expect((await asTeam('/v1/grants/revoke', { json: { id: own.contract.id } })).json.revoked).toEqual([
      own.contract.id,
    ])
    expect(await gateway.succeed('/v1/bars')).toEqual(bars)
  })
})

test('no admin route gets round the OpenAPI document, except those that are known to hold no data of a team', () => {
  const sources = readdirSync('src/api/admin', { recursive: true }).filter((file) => String(file).endsWith('.ts'))
  const text = sources.map((file) => readFileSync(`src/api/admin/${file}`, 'utf8')).join('')
  const bare = [...text.matchAll(/\bapp\.(?:get|post|put|delete|all|on)\(\s*'([^'{]*)/g)].map(([, path]) => path)
  const known = ['/', '/console/*', '/console/assets/:file', '/healthz', '/metrics', '/openapi.json', '/readyz']
  expect(bare.sort()).toEqual(known)
})
