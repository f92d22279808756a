import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { json } from 'node:stream/consumers'
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest'
import { startGateway } from '../support/gateway.js'
import { eventually, startOrigin } from '../support/http.js'
import { STORES } from '../support/stores.js'

const config = ({ origin, engine }) => `
approval_wait: 0s
apis:
  shop: { url: "${origin.url}" }
profiles:
  by-path:
    allow: { edit: { class: write, apis: [shop], approve: { policy: "!path.startsWith('/admin')" } } }
  by-target:
    allow: { edit: { class: write, apis: [shop], approve: { policy: "!target.startsWith('shop/admin')" } } }
  by-engine:
    allow: { edit: { class: write, apis: [shop], approve: { engine: "${engine.url}/v1/data/edit?token=\${OPA_TOKEN}" } } }
  by-method:
    allow: { edit: { class: write, apis: [shop], when: "method == 'POST'" } }
  job:
    allow:
      look: { apis: [shop], calls: 5 }
      pay: { class: write, apis: [shop/pay], cost: { usd: args.amount }, spend: { usd: 10 } }
      note: { class: write, apis: [shop/note], calls: 5, ttl: 1ms, extend: { quorum: 1 }, approve: { quorum: 1 } }
`

describe.each(STORES)('the edges of authority on %s', (store) => {
  const servers: Untyped = {}
  let gateway

  beforeAll(async () => {
    servers.origin = await startOrigin()
    servers.engine = await startOrigin(async (req, res) => {
      const { input }: Untyped = await json(req)
      res.end(JSON.stringify({ result: !input.target.startsWith('shop/admin') }))
    })
    gateway = await startGateway(config(servers), { store, env: { OPA_TOKEN: 'the-engine-token' } })
  })

  afterAll(async () => {
    expect(await gateway.verify()).toMatchObject({ ok: true })
    await gateway.close()
    for (const server of Object.values<Untyped>(servers)) server.close()
  })

  const post = ({ token }, path, more?) => gateway.send(`/api/shop${path}`, { token, json: {}, ...more })
  const agent = ({ token }, path, json = {}) => gateway.send(`/v1${path}`, { token, json })
  const approve = (id, reason?) => gateway.succeed(`/v1/approvals/${id}/approve`, { json: { reason } })

  test.each(['by-path', 'by-target', 'by-engine'])(
    '%s: a call passes only if each reading of it does',
    async (name) => {
      const grant = await gateway.issue(name)
      for (const path of ['/admin/x', '/%61dmin/x', '/orders/../admin/x', '//admin/x']) {
        expect((await post(grant, path)).code, path).toBe('approval_required')
      }
      for (const path of ['/orders/1', '/orders/a%2Fb']) expect((await post(grant, path)).status, path).toBe(200)
    },
  )

  test('a rule on the method also judges the method that a request asks to be taken for', async () => {
    const grant = await gateway.issue('by-method')
    expect((await post(grant, '/x')).status).toBe(200)
    expect((await post(grant, '/x', { headers: { 'x-http-method-override': 'PUT' } })).json).toMatchObject({
      code: 'out_of_scope',
      detail: expect.stringContaining('"edit" takes it only when `method == \'POST\'`'),
    })
  })

  test('a form cannot give its price twice under spellings that servers take for one', async () => {
    const grant = await gateway.issue('job')
    const headers = { 'content-type': 'application/x-www-form-urlencoded' }
    const pay = (body, query = '') => post(grant, `/pay${query}`, { json: undefined, body, headers })
    for (const twin of ['[amount]', 'amount[]', '+amount', 'amount%00', 'amount]']) {
      expect((await pay(`amount=1&${twin}=900`)).code, twin).toBe('ambiguous_request')
      expect((await pay('amount=1', `?${twin}=900`)).code, twin).toBe('ambiguous_request')
    }
    expect((await pay('amount=1&tags[]=a&tags[]=b&meta[a]=1&meta[b]=2')).status).toBe(200)
  })

  test('a request that another has replaced is not reported as granted', async () => {
    const grant = await gateway.issue('job')
    await approve((await post(grant, '/note')).json.approval)
    expect((await post(grant, '/note')).status).toBe(200)
    const held = agent(grant, '/grant/renew', { allowance: 'note', action: 'extend', wait: '50s' })
    await eventually(async () => (await gateway.send('/v1/approvals', { token: grant.token })).json.length > 0)
    await agent(grant, '/grant/renew', { allowance: 'note', action: 'refill' })
    expect((await held).json).toMatchObject({
      code: 'conflict',
      detail: expect.stringContaining('Nothing was renewed'),
    })
  })

  test('nothing is approved or renewed for a grant that has ended', async () => {
    const parent = await gateway.issue('job')
    const child = (await agent(parent, '/grant/delegate')).json
    const { approval } = (await agent(child, '/grant/renew', { allowance: 'note' })).json
    await gateway.revoke(parent.id)
    await expect(approve(approval)).rejects.toThrow('The grant that asked is revoked')
    expect(await gateway.ledger({ root: parent.id, event: 'renew' })).toEqual([])
  })

  test('options are taken as people type them', async () => {
    const typed = ['--allow', 'look, pay', '--limits', 'calls: 3, writes: 1', '--json']
    const { allowances, limits } = JSON.parse((await gateway.cli(['grant', 'issue', 'job', ...typed])).stdout)
    expect([Object.keys(allowances), limits.of]).toEqual([['look', 'pay'], { calls: 3, writes: 1 }])
  })

  if (store === 'postgres')
    test('two nodes share an idempotent issue, and use an approval once', async () => {
      const other = await startGateway(config(servers), { join: gateway, env: gateway.env })
      onTestFinished(() => other.close())
      const nodes = [gateway, other, gateway, other, gateway, other]
      const request = { json: { profile: 'job', agent: 'a', task: 't' }, headers: { 'idempotency-key': 'job-2' } }
      const issued = await Promise.all(nodes.map((node) => node.succeed('/v1/grants', request)))
      expect(new Set(issued.map(({ id, token }) => id + token)).size).toBe(1)
      const race = () =>
        Promise.all(nodes.map((node) => node.send('/api/shop/note', { token: issued[0].token, json: {} })))
      const asked = new Set((await race()).map(({ json }) => json.approval))
      expect(asked.size).toBe(1)
      await approve([...asked][0])
      expect((await race()).filter(({ status }) => status === 200)).toHaveLength(1)
    })

  test('a limit in a unit that nothing costs is refused, since it would hold nothing back', async () => {
    const limits = { spend: { USD: 5 } }
    const refused = { code: 'invalid_request', detail: expect.stringContaining('USD') }
    const issued = await gateway.admin('/v1/grants', { json: { profile: 'job', agent: 'a', task: 't', limits } })
    expect(issued.json).toMatchObject(refused)
    const parent = await gateway.issue('job')
    expect((await agent(parent, '/grant/delegate', { limits })).json).toMatchObject(refused)
    const child = await agent(parent, '/grant/delegate', { limits: { spend: { usd: 5 } }, allow: 'look' })
    expect((await agent(child.json, '/grant/delegate', { limits: { spend: { usd: 1 } } })).status).toBe(200)
  })

  test("a holder's own terms cannot keep the gateway busy", async () => {
    const parent = await gateway.issue('job')
    const delegate = async (look) => (await agent(parent, '/grant/delegate', { allow: { look } })).json
    expect((await delegate({ when: 'path.matches(query.pattern)' })).detail).toContain('matches')
    expect((await delegate({ apis: Array(10_000).fill('shop/a') })).code).toBe('too_large')
  })

  test('no secret reaches the ledger or the log through terms, names, reasons or an approval', async () => {
    const grant = await gateway.issue('by-engine')
    await approve((await post(grant, '/admin?api_key=the-query-key')).json.approval, `for ${grant.token}`)
    expect((await gateway.send('/api/shop/x?api_key=the-query-key', { token: grant.token })).code).toBe('out_of_scope')
    await agent(grant, '/grant/delegate', { agent: grant.token, task: `with ${grant.token}` })
    await gateway.succeed(`/v1/grants/${grant.id}/raise`, { json: { extend: '1h', reason: grant.token } })
    await gateway.succeed('/v1/grants/revoke', { json: { id: grant.id, reason: `leaked ${grant.token}` } })
    const kept = JSON.stringify(await gateway.ledger()) + gateway.log
    expect(['the-engine-token', 'the-query-key', grant.token].filter((secret) => kept.includes(secret))).toEqual([])
  })

  test("the store's own secret is redacted too, wherever it is kept", async () => {
    const secret = gateway.settings.secret ?? readFileSync(join(gateway.state, 'secret'), 'utf8')
    expect((await gateway.issue('job', { purpose: `found ${secret}` })).purpose).toBe('found [redacted]')
  })

  test("an idempotent issue gives the same token however the issuer's credential travels", async () => {
    const issue = (scheme) =>
      gateway.admin('/v1/grants', {
        json: { profile: 'job', agent: 'a', task: 't' },
        headers: { authorization: `${scheme} ${gateway.operatorToken}`, 'idempotency-key': 'job-1' },
      })
    const { id, token } = (await issue('Bearer')).json
    expect((await issue('bearer')).json).toMatchObject({ id, token })
  })

  test('a listing finds grants by parent, by status, and by any part of a name, however it is spelt', async () => {
    const task = 'Über "ends_at":1 \\ listing'
    const root = await gateway.issue('job', { task })
    const [child, brief] = [
      (await agent(root, '/grant/delegate')).json,
      await gateway.issue('job', { task, ttl: '1ms' }),
    ]
    const listed = async (query) =>
      (await gateway.succeed(`/v1/grants?${new URLSearchParams(query)}`)).grants.map(({ id }) => id).sort()
    await eventually(async () => (await listed({ task, status: 'expired' })).includes(brief.id))
    expect(await listed({ search: ' üBER "ENDS_AT":1 \\ ', status: 'active' })).toEqual([root.id, child.id].sort())
    expect(await listed({ task, parent: 'none' })).toEqual([root.id, brief.id].sort())
    expect(await listed({ parent: root.id })).toEqual([child.id])
    await gateway.revoke(root.id)
    expect(await listed({ task, status: 'revoked' })).toEqual([root.id, child.id].sort())
  })

  test('revoking by id and by a selector at once is refused, not half obeyed', async () => {
    const { id } = await gateway.issue('job')
    expect((await gateway.admin('/v1/grants/revoke', { json: { id, agent: 'other' } })).code).toBe('invalid_request')
    expect((await gateway.budget(id)).status).toBe('active')
  })

  test('an id or a name that no store could hold is not found, and harms nobody', async () => {
    const grant = await gateway.issue('job', { agent: 'a\0b', task: '\ud800' })
    for (const odd of ['a_\0aaaaaaaaaa', 'x'.repeat(5000)]) {
      const id = encodeURIComponent(odd)
      const replies = await Promise.all([
        gateway.admin(`/v1/grants/${id}`),
        gateway.admin(`/v1/approvals/${id}`),
        gateway.admin(`/v1/users/${id}`, { method: 'DELETE' }),
        gateway.admin('/v1/grants/revoke', { json: { id: odd } }),
        gateway.send(`/v1/approvals/${id}`, { token: grant.token }),
        agent(grant, '/grant/renew', { allowance: 'look', grant: odd }),
      ])
      expect(replies.map(({ code }) => code)).toEqual(replies.map(() => 'not_found'))
      expect((await gateway.admin(`/v1/grants?before=${id}`)).status).toBeLessThan(500)
    }
    expect((await gateway.send('/api/shop/x', { token: grant.token })).status).toBe(200)
  })
})
