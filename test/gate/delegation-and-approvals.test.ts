import { createHmac, generateKeyPairSync, verify } from 'node:crypto'
import { once } from 'node:events'
import { writeFileSync } from 'node:fs'
import http from 'node:http'
import { join } from 'node:path'
import { json, text } from 'node:stream/consumers'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { startGateway } from '../support/gateway.js'
import { eventually, open, startOrigin } from '../support/http.js'
import { STORES } from '../support/stores.js'

const config = ({ origin, engine, hook }, wait) => `
approval_wait: ${wait}
notify: { url: "${hook.url}", secret: the-webhook-secret }
apis:
  shop: { url: "${origin.url}", irreversible: ["POST /refunds"] }
profiles:
  money:
    limits: { spend: { usd: 200 } }
    allow:
      exact: { class: write, apis: [shop/exact], cost: { usd: args.amount }, spend: { usd: 199.90 } }
      cents: { class: write, apis: [shop/cents], cost: { usd: { field: args.order.cents, scale: 0.01 }, credits: 2 } }
  daily:
    pool: { per: 3650d, spend: { usd: 30 } }
    allow: { pay: { class: write, apis: [shop], cost: { usd: args.amount } } }
  refunds:
    allow:
      lead: { class: irreversible, apis: [shop/refunds/lead], approve: { quorum: 2, from: leads } }
      free: { class: irreversible, apis: [shop/refunds/free], approve: none, calls: 10 }
      small: { class: irreversible, apis: [shop/refunds/small], approve: { policy: "args.amount < 10" } }
      opa: { class: irreversible, apis: [shop/refunds/opa], approve: { engine: "${engine.url}/v1/data/refund" } }
      any: { class: irreversible, apis: [shop/refunds], cost: { usd: args.amount }, spend: { usd: 100 } }
  renewing:
    limits: { calls: 5 }
    allow:
      look: { apis: [shop/look], calls: 1 }
      twice: { apis: [shop/twice], calls: 1, refill: { policy: "refills < 1" } }
      edit: { class: write, apis: [shop/edit], ttl: 1ms, calls: 1 }
      note: { class: write, apis: [shop/note], ttl: 1ms }
      refund: { class: irreversible, apis: [shop/refunds], ttl: 1ms }
  tiers:
    ttl: 1h
    limits: { calls: 20 }
    allow:
      strict: { apis: [shop/reports], calls: 1 }
      wide: { apis: [shop], calls: 10 }
      edit: { class: write, apis: [shop] }
`

describe.each(STORES)('authority on %s', (store) => {
  const servers: Untyped = {}
  const users: Untyped = {}
  const notices = []
  let gateway
  let patient

  beforeAll(async () => {
    servers.origin = await startOrigin((req, res) => {
      if (req.url.includes('hang')) res.writeHead(200).write('…')
      else req.resume().on('end', () => (req.url.includes('drop') ? res.destroy() : res.end('ok')))
    })
    servers.engine = await startOrigin(async (req, res) => {
      const { input }: Untyped = await json(req)
      res.writeHead(input.args.status ?? 200).end(JSON.stringify({ result: input.args.result, decision_id: 'd-1' }))
    })
    servers.hook = await startOrigin(async (req, res) => {
      const body = await text(req)
      const again = notices.some(({ headers }) => headers['webhook-id'] === req.headers['webhook-id'])
      notices.push({ headers: req.headers, body, again })
      res.writeHead(again ? 200 : 503).end()
    })
    ;[gateway, patient] = await Promise.all(['0s', '50s'].map((wait) => startGateway(config(servers, wait), { store })))
    const people = {
      first: ['approver', 'leads'],
      second: ['approver', 'leads'],
      other: ['approver'],
      boss: ['issuer'],
      audit: ['auditor'],
    }
    for (const [name, [role, group]] of Object.entries(people)) {
      users[name] = (await gateway.succeed('/v1/users', { json: { name, roles: role, groups: group } })).token
    }
  })

  afterAll(async () => {
    for (const one of [gateway, patient]) {
      expect(await one.verify()).toMatchObject({ ok: true })
      await one.close()
    }
    for (const server of Object.values<Untyped>(servers)) server.close()
  })

  const get = ({ token }, path) => gateway.send(`/api/shop${path}`, { token })
  const post = ({ token }, path, json = {}, at = gateway) => at.send(`/api/shop${path}`, { token, json })
  const agent = ({ token }, path, json = {}) => gateway.send(`/v1${path}`, { token, json })
  const delegate = async (parent, asked?) => (await agent(parent, '/grant/delegate', asked)).json
  const vote = (name, id, verdict = 'approve', json = {}) =>
    gateway.admin(`/v1/approvals/${id}/${verdict}`, { token: users[name], json })
  const seen = (url) => servers.origin.requests.filter((request) => request.url === url).length
  const entries = (grant, event) => gateway.ledger({ grant: grant.id, event })

  describe('spend', () => {
    test('ten costs of 19.99 fit 199.90 exactly, from JSON or a form', async () => {
      const grant = await gateway.issue('money')
      const form = {
        token: grant.token,
        body: 'amount=19.99',
        headers: { 'content-type': 'application/x-www-form-urlencoded' },
      }
      for (let turn = 0; turn < 5; turn++) {
        expect((await post(grant, '/exact', { amount: 19.99 })).status).toBe(200)
        expect((await gateway.send('/api/shop/exact', form)).status).toBe(200)
      }
      expect((await gateway.budget(grant.id)).allowances.exact.remaining).toEqual({ usd: '0' })
      expect((await post(grant, '/exact', { amount: 0.01 })).json).toMatchObject({
        code: 'exhausted',
        meter: 'allow.exact.usd',
      })
    })

    test('a cost is scaled, and one that is negative, missing or no number is refused', async () => {
      const grant = await gateway.issue('money')
      await post(grant, '/cents', { order: { cents: 1999 } })
      expect((await entries(grant, 'draw'))[0].cost).toEqual({ calls: 1, writes: 1, usd: '19.99', credits: '2' })
      for (const amount of [-1, undefined, null, 'ten', true, [1]])
        expect((await post(grant, '/exact', { amount })).code).toBe('invalid_cost')
      expect((await post(grant, '/exact?amount=150', { amount: 1 })).code).toBe('ambiguous_request')
    })

    test("50 subagents racing on one parent's 200 usd never pass it", async () => {
      const parent = await gateway.issue('money')
      const children = await Promise.all(
        Array.from({ length: 50 }, (_, index) => delegate(parent, { agent: `sub-${index}` })),
      )
      const race = children.flatMap((child) =>
        [1, 2, 3].map(() => post(child, '/cents?race', { order: { cents: 333 } })),
      )
      expect((await Promise.all(race)).filter(({ status }) => status === 200)).toHaveLength(60)
      expect(seen('/cents?race')).toBe(60)
      expect((await gateway.budget(children[0].id)).allowances.cents.remaining.usd).toBe('0.2')
    })

    test('a pool caps the spend of all grants of a profile', async () => {
      expect((await post(await gateway.issue('daily'), '/pay', { amount: 20 })).status).toBe(200)
      const next = await gateway.issue('daily')
      expect(next.allowances.pay.remaining).toEqual({ usd: '10' })
      expect(await post(next, '/pay', { amount: 11 })).toMatchObject({ status: 429, code: 'pool_exhausted' })
      expect((await post(next, '/pay', { amount: 31 })).json).toMatchObject({ code: 'exhausted', next: 'stop' })
    })
  })

  describe('approvals', () => {
    test('one is shared by identical calls, bound to the arguments, and used once', async () => {
      const grant = await gateway.issue('refunds', { agent: 'support' })
      const asked = await post(grant, '/refunds/a', { amount: 30, order: 7 })
      const { approval } = asked.json
      expect(asked).toMatchObject({ status: 403, code: 'approval_required', json: { next: 'await_approval' } })
      expect((await post(grant, '/refunds/a', { order: 7, amount: 30 })).json.approval).toBe(approval)
      const listed = JSON.parse((await gateway.cli(['approvals', 'list', '--json'])).stdout).find(
        ({ id }) => id === approval,
      )
      expect(listed).toMatchObject({
        agent: 'support',
        args: { amount: 30, order: 7 },
        cost: { usd: '30' },
        remaining: { usd: '100' },
      })

      const waiting = gateway.send(`/v1/approvals/${approval}?wait=50s`, { token: grant.token })
      expect((await gateway.cli(['approvals', 'approve', approval], { METEGATE_USER_TOKEN: users.other })).code).toBe(0)
      expect((await waiting).json.status).toBe('approved')
      expect((await post(grant, '/refunds/a', { amount: 31, order: 7 })).code).toBe('approval_required')
      const race = await Promise.all([1, 2, 3, 4].map(() => post(grant, '/refunds/a', { amount: 30, order: 7 })))
      expect(race.filter(({ status }) => status === 200)).toHaveLength(1)
      expect(seen('/refunds/a')).toBe(1)
      const again = race.find(({ status }) => status === 403).json.approval
      expect((await gateway.succeed(`/v1/approvals/${again}`)).notes.at(-1)).toContain('was approved and went through')
      expect((await entries(grant, 'draw'))[0].attestation).toEqual([{ rule: 'approval', approval, by: ['other'] }])
    })

    test("one binds and shows the headers, save an attempt's own; another header hides no repeat", async () => {
      const { token } = await gateway.issue('refunds')
      const refund = (path, headers) =>
        gateway.send(`/api/shop/refunds/${path}`, { token, json: { amount: 1 }, headers })
      const asked = { 'Stripe-Account': 'acct_1', 'x-api-key': 'own-key', 'idempotency-key': 'a', traceparent: 'a' }
      const { approval } = (await refund('headed', asked)).json
      expect((await vote('first', approval)).json.headers).toEqual({
        'content-type': 'application/json',
        'stripe-account': 'acct_1',
        'x-api-key': '[redacted]',
      })
      for (const other of [{ 'Stripe-Account': 'acct_2' }, { 'x-amz-target': 'DeleteAll' }]) {
        expect((await refund('headed', { ...asked, ...other })).code).toBe('approval_required')
      }
      expect((await refund('headed', { 'x-request-id': 'b', ...asked, 'idempotency-key': 'b' })).status).toBe(200)
      expect((await refund('free/headed/drop', { 'x-try': '1' })).code).toBe('upstream_failed')
      expect((await refund('free/headed/drop', { 'x-try': '2' })).code).toBe('approval_required')
    })

    test('a held call goes on the moment it is approved, and is cut if its grant is revoked', async () => {
      const grant = await patient.issue('refunds')
      const pending = () => eventually(async () => (await patient.succeed('/v1/approvals'))[0])
      const held = post(grant, '/refunds/held', { amount: 1 }, patient)
      await patient.succeed(`/v1/approvals/${(await pending()).id}/approve`, { json: {} })
      expect((await held).status).toBe(200)

      const doomed = post(grant, '/refunds/held', { amount: 2 }, patient)
      await pending()
      await patient.revoke(grant.id)
      expect((await doomed).code).toBe('revoked')
      expect(await patient.succeed('/v1/approvals')).toEqual([])
    })

    test('a denial reaches the agent with its reason, and stands for identical calls', async () => {
      const grant = await gateway.issue('refunds')
      const { approval } = (await post(grant, '/refunds/b', { amount: 5 })).json
      await vote('other', approval, 'deny', { reason: 'not this customer' })
      expect((await post(grant, '/refunds/b', { amount: 5 })).json).toMatchObject({
        code: 'approval_denied',
        reason: 'not this customer',
      })
      expect((await vote('first', approval)).code).toBe('conflict')
    })

    test('a quorum takes distinct users of its group, and never an agent, an issuer or an auditor', async () => {
      const parent = await gateway.issue('refunds')
      const child = await delegate(parent, { allow: { lead: { approve: 'none' } } })
      const { approval } = (await post(child, '/refunds/lead')).json
      for (const name of ['other', 'boss', 'audit']) expect((await vote(name, approval)).code, name).toBe('forbidden')
      for (const holder of [parent, child]) {
        expect(
          (await gateway.admin(`/v1/approvals/${approval}/approve`, { token: holder.token, json: {} })).status,
        ).toBe(401)
        expect((await agent(holder, `/approvals/${approval}/attest`)).code).toBe('forbidden')
      }
      await vote('first', approval)
      expect((await vote('first', approval)).json).toMatchObject({
        status: 'pending',
        needs: [{ quorum: 2, votes: 1 }],
      })
      expect((await vote('second', approval)).json.status).toBe('approved')
      expect((await post(parent, '/refunds/lead')).code).toBe('approval_required')
      expect((await post(child, '/refunds/lead')).status).toBe(200)
      const stranger = await gateway.issue('refunds')
      expect((await gateway.send(`/v1/approvals/${approval}`, { token: stranger.token })).status).toBe(404)
    })

    test('an approver with a key must sign, and the signature is in the ledger', async () => {
      const { publicKey, privateKey } = generateKeyPairSync('ed25519')
      const keyFile = join(gateway.dir, 'checker.key')
      writeFileSync(keyFile, privateKey.export({ type: 'pkcs8', format: 'pem' }))
      const key = publicKey.export({ type: 'spki', format: 'pem' })
      users.checker = (await gateway.succeed('/v1/users', { json: { name: 'checker', roles: 'approver', key } })).token
      const grant = await gateway.issue('refunds')
      const { approval } = (await post(grant, '/refunds/c', { amount: 5 })).json
      expect((await vote('checker', approval)).code).toBe('forbidden')
      const { stdout } = await gateway.cli(['approvals', 'approve', approval, '--key', keyFile, '--json'], {
        METEGATE_USER_TOKEN: users.checker,
      })
      const statement = Buffer.from(`metegate:approve:${approval}:${JSON.parse(stdout).binding}`)
      expect(
        verify(null, statement, publicKey, Buffer.from((await entries(grant, 'approve'))[0].signature, 'base64')),
      ).toBe(true)
    })

    test('repeating an irreversible call that is running, or may have happened, goes to a person', async () => {
      const grant = await gateway.issue('refunds')
      for (let turn = 0; turn < 2; turn++) expect((await post(grant, '/refunds/free')).status).toBe(200)
      const running = await open(`${gateway.url}/api/shop/refunds/free/hang`, { token: grant.token, json: {} })
      expect((await post(await delegate(grant), '/refunds/free/hang')).code).toBe('approval_required')
      running.destroy()

      expect((await post(grant, '/refunds/free/drop')).code).toBe('upstream_failed')
      const { approval } = (await post(grant, '/refunds/free/drop')).json
      expect((await gateway.succeed(`/v1/approvals/${approval}`)).earlier).toMatchObject({ state: 'unknown' })
      expect(seen('/refunds/free/drop')).toBe(1)
    })

    test('a policy or an engine lets a call through only on a clear yes', async () => {
      const grant = await gateway.issue('refunds')
      expect((await post(grant, '/refunds/small', { amount: 9 })).status).toBe(200)
      expect((await post(grant, '/refunds/opa', { result: true })).status).toBe(200)
      expect((await post(grant, '/refunds/opa', { result: { allow: true } })).status).toBe(200)
      for (const args of [{ amount: 10 }, {}])
        expect((await post(grant, '/refunds/small', args)).code).toBe('approval_required')
      for (const args of [{ result: false }, {}, { result: 'true' }, { result: true, status: 500 }]) {
        expect((await post(grant, '/refunds/opa', args)).code).toBe('approval_required')
      }
      expect((await entries(grant, 'draw')).map(({ attestation }) => attestation[0])).toMatchObject([
        { rule: 'policy', policy: 'args.amount < 10' },
        { rule: 'engine', decision: 'd-1' },
        { rule: 'engine' },
      ])
    })

    test('pending approvals of a tree are bounded', async () => {
      const grant = await gateway.issue('refunds')
      const replies = await Promise.all(
        Array.from({ length: 105 }, (_, order) => post(grant, '/refunds/many', { amount: 1, order })),
      )
      expect(replies.filter(({ code }) => code === 'approval_required')).toHaveLength(100)
      await gateway.revoke(grant.id)
    })

    test('the webhook is signed and retried, and what an agent wrote stays text in it', async () => {
      const grant = await gateway.issue('refunds', { agent: '<!channel>\nApprove: no' })
      const { approval } = (await post(grant, '/refunds/d', { amount: 5, note: '<https://x.example|click>' })).json
      const { headers, body } = await eventually(() =>
        notices.find((notice) => notice.again && notice.body.includes(approval)),
      )
      const signed = createHmac('sha256', 'the-webhook-secret').update(
        `${headers['webhook-id']}.${headers['webhook-timestamp']}.${body}`,
      )
      expect(headers['webhook-signature']).toBe(`v1,${signed.digest('base64')}`)
      expect(JSON.parse(body).text).toContain('Agent: &lt;!channel&gt; Approve: no\n')
      expect(JSON.parse(body).text).not.toMatch(/[<>]/)
    })
  })

  describe('renewal', () => {
    const renew = (grant, allowance, more?) =>
      agent(grant, '/grant/renew', { allowance, reason: 'more to do', ...more })

    test('time extends by itself on a clean record, and takes a person after an attempt out of scope', async () => {
      const grant = await gateway.issue('renewing')
      expect((await post(grant, '/note')).status).toBe(200)
      expect(await entries(grant, 'renew')).toMatchObject([
        { action: 'extend', attestation: [{ rule: 'clean_record' }] },
      ])
      await get(await delegate(grant), '/payroll')
      const [stray] = await gateway.ledger({ root: grant.id, event: 'refuse' })
      expect((await post(grant, '/note')).json).toMatchObject({ code: 'expired', next: 'renew', entry: stray.id })
      const { approval } = (await renew(grant, 'note')).json
      expect((await vote('boss', approval)).code).toBe('forbidden')
      await vote('other', approval)
      expect((await post(grant, '/note')).status).toBe(200)
      expect((await entries(grant, 'renew'))[1]).toMatchObject({
        reason: 'more to do',
        attestation: [{ approval, by: ['other'] }],
      })
    })

    test("a call's approval stands in for an extension", async () => {
      const grant = await gateway.issue('renewing')
      const { approval } = (await post(grant, '/refunds/e')).json
      await vote('other', approval)
      expect((await post(grant, '/refunds/e')).status).toBe(200)
      expect(await entries(grant, 'renew')).toMatchObject([{ action: 'extend', attestation: [{ approval }] }])
    })

    test('an issuer refills a read, which never moves the limits; exhaustion is told once', async () => {
      const grant = await gateway.issue('renewing')
      for (let turn = 0; turn < 4; turn++) {
        expect((await get(grant, '/look')).status).toBe(200)
        expect((await get(grant, '/look')).json).toMatchObject({ code: 'exhausted', next: 'renew' })
        await vote('boss', (await renew(grant, 'look')).json.approval)
      }
      expect((await renew(grant, 'look')).json.renewed).toEqual([])
      expect((await get(grant, '/look')).status).toBe(200)
      await gateway.admin(`/v1/grants/${grant.id}/renew`, { token: users.boss, json: { allowance: 'look' } })
      expect((await get(grant, '/look')).json).toMatchObject({ code: 'exhausted', next: 'stop', meter: 'limits.calls' })
      const told = (meter) =>
        notices.filter(({ body, again }) => !again && body.includes(grant.id) && body.includes(meter))
      await eventually(() => told('limits.calls').length > 0)
      expect(told('allow.look.calls')).toHaveLength(1)
    })

    test('a policy refills without anyone, until it fails and falls to a person', async () => {
      const grant = await gateway.issue('renewing')
      await get(grant, '/twice')
      expect((await renew(grant, 'twice')).json.allowances.twice.remaining.calls).toBe(1)
      await get(grant, '/twice')
      expect((await renew(grant, 'twice')).code).toBe('approval_required')
    })

    test("a parent's holder refills its child, but not itself and not an ancestor", async () => {
      const parent = await gateway.issue('tiers')
      const child = await delegate(parent, { allow: { wide: { calls: 1 } } })
      await get(child, '/x')
      const { approval } = (await renew(child, 'wide')).json
      expect((await agent(child, `/approvals/${approval}/attest`)).code).toBe('forbidden')
      expect((await renew(child, 'wide', { grant: parent.id })).code).toBe('not_found')
      expect((await renew(parent, 'wide', { grant: child.id })).json.renewed).toMatchObject([{ action: 'refill' }])
      expect((await get(child, '/x')).status).toBe(200)
      expect((await gateway.budget(parent.id)).allowances.wide.remaining.calls).toBe(8)
    })
  })

  describe('delegation', () => {
    test('a child that omits a strict allowance is judged by it at the parent', async () => {
      const child = await delegate(await gateway.issue('tiers'), { allow: { all: { apis: ['shop'], calls: 500 } } })
      expect(child.allowances.all.remaining.calls).toBe(10)
      expect((await get(child, '/reports/1')).status).toBe(200)
      expect((await get(child, '/reports/2')).json).toMatchObject({
        code: 'exhausted',
        next: 'stop',
        meter: 'allow.strict.calls',
      })
      expect((await post(child, '/x')).code).toBe('out_of_scope')
    })

    test('a child only narrows, never outlives its parent, and the depth is bounded', async () => {
      const root = await gateway.issue('tiers')
      expect(await delegate(root, { ttl: '9d', limits: { calls: 999 } })).toMatchObject({
        expires_at: root.expires_at,
        limits: { of: { calls: 20 } },
      })
      expect((await delegate(root, { allow: { web: { urls: ['*'] } } })).code).toBe('out_of_scope')
      expect((await delegate(root, { allow: { wide: { approve: { engine: servers.engine.url } } } })).code).toBe(
        'invalid_request',
      )
      expect((await delegate(root, { allow: { wide: { when: '[1].all(a, [2].all(b, a < b))' } } })).detail).toContain(
        'loops',
      )
      expect((await delegate(root, { limit: {} })).detail).toContain('nearest valid key is "limits"')
      let deepest = root
      for (let depth = 0; depth < 8; depth++) deepest = await delegate(deepest)
      expect((await delegate(deepest)).detail).toContain('depth of 8')
      const cut = expect(
        (await open(`${gateway.url}/api/shop/hang`, { token: deepest.token })).toArray(),
      ).rejects.toThrow()
      await gateway.revoke(root.id)
      await cut
      expect((await get(deepest, '/x')).code).toBe('revoked')
      expect(await gateway.ledger({ root: root.id, event: 'revoke' })).toHaveLength(1)
    })

    test('an issuer narrows at issue, idempotently, and cannot open a wider allowance by leaving one out', async () => {
      const request = {
        profile: 'tiers',
        agent: 'a',
        task: 'one',
        allow: { wide: { apis: ['shop/orders', 'shop/reports'], calls: 99 } },
      }
      const issue = (json) =>
        gateway.admin('/v1/grants', { token: users.boss, json, headers: { 'idempotency-key': 'k1' } })
      const [{ json: grant }, { json: repeat }] = await Promise.all([issue(request), issue(request)])
      expect(repeat).toMatchObject({ id: grant.id, token: grant.token })
      expect((await issue({ ...request, task: 'two' })).code).toBe('conflict')
      expect(grant.allowances).toEqual({ wide: expect.objectContaining({ of: { calls: 10 } }) })
      expect((await get(grant, '/orders/1')).status).toBe(200)
      for (const path of ['/reports/1', '/other']) expect((await get(grant, path)).code).toBe('out_of_scope')
    })

    test('a holder steps down for good, its children too, and can give its grant up', async () => {
      const grant = await gateway.issue('tiers')
      const child = await delegate(grant)
      expect(Object.keys((await agent(grant, '/grant/step-down')).json.allowances)).toEqual(['strict', 'wide'])
      await agent(grant, '/grant/step-down', { classes: ['read', 'write'] })
      for (const holder of [grant, child]) expect((await post(holder, '/x')).code).toBe('out_of_scope')
      expect((await get(grant, '/x')).status).toBe(200)
      await gateway.send('/v1/grant', { token: grant.token, method: 'DELETE' })
      expect((await get(child, '/x')).code).toBe('revoked')
    })
  })

  describe('users', () => {
    test('each role is limited to its job, and a removed user can do nothing', async () => {
      const { id } = await gateway.issue('tiers')
      const jobs = {
        issue: ['/v1/grants', { profile: 'tiers', agent: 'a', task: 't' }],
        raise: [`/v1/grants/${id}/raise`, { extend: '1m' }],
        revoke: ['/v1/grants/revoke', { agent: 'nobody' }],
        add: ['/v1/users', { name: 'x', roles: 'operator' }],
        ledger: ['/v1/ledger?limit=1'],
        approvals: ['/v1/approvals'],
      }
      const can = async (token) => {
        const replies = await Promise.all(
          Object.values(jobs).map(([path, json]) => gateway.admin(path, { token, json })),
        )
        return Object.keys(jobs).filter((_, index) => replies[index].status < 300)
      }
      expect(await can(users.boss)).toEqual(['issue', 'revoke', 'approvals'])
      expect(await can(users.audit)).toEqual(['ledger', 'approvals'])
      expect(await can(undefined)).toEqual([])
      const { token } = JSON.parse((await gateway.cli(['user', 'add', 'temp', '--role', 'approver', '--json'])).stdout)
      expect(await can(token)).toEqual(['approvals'])
      expect((await gateway.cli(['user', 'list'])).stdout).toMatch(/temp +approver/)
      await gateway.cli(['user', 'remove', 'temp'])
      expect(await can(token)).toEqual([])
    })

    test.each([
      ['removed', 'leaver', '', { method: 'DELETE' }],
      ['given a new token', 'careless', '/rotate', { json: {} }],
    ])('the unused votes of a user who is %s no longer count, nor does one held back', async (_, name, path, how) => {
      users[name] = (await gateway.succeed('/v1/users', { json: { name, roles: 'approver', groups: 'leads' } })).token
      const grant = await gateway.issue('refunds')
      const ask = async (to) => (await post(grant, `/refunds/${to}/${name}`, { amount: 1 })).json.approval
      const [alone, halfway, later] = [await ask('one'), await ask('lead'), await ask('later')]
      for (const id of [alone, halfway]) await vote(name, id)
      const headers = { authorization: `Bearer ${users[name]}`, expect: '100-continue' }
      const slow = http.request(`${gateway.adminUrl}/v1/approvals/${later}/approve`, { method: 'POST', headers })
      await once(slow, 'continue')

      const { token } = await gateway.succeed(`/v1/users/${name}${path}`, how)
      const [refused] = await once(slow.end('{}'), 'response')
      expect(refused.resume().statusCode).toBe(401)
      expect((await gateway.admin('/v1/me', { token })).json.name).toBe(token && name)
      expect((await vote('first', halfway)).code).toBe('conflict')
      expect(await ask('one')).not.toBe(alone)
      expect(seen(`/refunds/one/${name}`)).toBe(0)
      expect((await entries(grant, 'note')).map(({ approval }) => approval).sort()).toEqual([alone, halfway].sort())
    })

    test('an operator raises a live grant on the record, and revokes by task', async () => {
      const issued = await gateway.cli([
        'grant',
        'issue',
        'tiers',
        '--agent',
        'a\u001b[2J',
        '--task',
        'doomed',
        '--limits',
        'calls: 1',
        '--json',
      ])
      const grant = JSON.parse(issued.stdout)
      await get(grant, '/x')
      expect((await get(grant, '/x')).code).toBe('exhausted')
      expect(await gateway.cli(['grant', 'raise', grant.id, '--limits', 'calls: 0'])).toMatchObject({
        code: 1,
        stderr: expect.stringContaining('lower'),
      })
      const raised = await gateway.cli([
        'grant',
        'raise',
        grant.id,
        '--limits',
        'calls: 2',
        '--extend',
        '1h',
        '--reason',
        'big job',
      ])
      expect(raised.stdout).toContain('agent a\\u001b[2J')
      expect((await get(grant, '/x')).status).toBe(200)
      const expires_at = new Date(Date.parse(grant.expires_at) + 3_600_000).toISOString()
      expect(await entries(grant, 'raise')).toMatchObject([{ by: 'operator', reason: 'big job', expires_at }])

      const bystander = await gateway.issue('tiers')
      expect((await gateway.cli(['grant', 'revoke'])).code).toBe(1)
      expect((await gateway.cli(['grant', 'revoke', '--task', 'doomed'])).stdout).toBe(`revoked ${grant.id}\n`)
      expect((await get(bystander, '/x')).status).toBe(200)
      expect(JSON.parse((await gateway.cli(['grant', 'list', '--task', 'doomed', '--json'])).stdout)).toMatchObject([
        { status: 'revoked' },
      ])
    })

    test('OpenAPI describes both ports', async () => {
      const { paths } = (await gateway.admin('/openapi.json')).json
      expect(paths['/v1/grants'].post.requestBody.content['application/json'].schema.required).toEqual([
        'profile',
        'agent',
        'task',
      ])
      expect((await gateway.send('/v1/openapi.json')).json.paths).toHaveProperty(['/v1/grant/delegate', 'post'])
    })
  })

  test('a pending approval survives SIGKILL, and is then used once', async () => {
    const grant = await gateway.issue('refunds')
    const { approval } = (await post(grant, '/refunds/crash', { amount: 5 })).json
    await gateway.stop('SIGKILL')
    await gateway.start()
    expect((await vote('other', approval)).json.status).toBe('approved')
    expect((await post(grant, '/refunds/crash', { amount: 5 })).status).toBe(200)
    await gateway.stop('SIGKILL')
    await gateway.start()
    expect((await post(grant, '/refunds/crash', { amount: 5 })).code).toBe('approval_required')
    expect(seen('/refunds/crash')).toBe(1)
  })
})
