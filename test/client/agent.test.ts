import { once } from 'node:events'
import { ClientRequest } from 'node:http'
import { inspect } from 'node:util'
import { gzipSync } from 'node:zlib'
import { Admin, Agent, RefusalError, refusalOf } from 'metegate/client'
import OpenAI from 'openai'
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest'
import { startGateway } from '../support/gateway.js'
import { eventually, startOrigin } from '../support/http.js'
import { partial } from '../support/narrow.js'

let origin
let gateway
let admin: Admin
let stream

beforeAll(async () => {
  origin = await startOrigin(async (req, res) => {
    const body = Buffer.concat(await req.toArray()).toString()
    const [path, to] = req.url.split('?to=')
    if (path === '/stream') stream = res
    if (to) res.writeHead(Number(path.slice(1)), { location: to }).end()
    else if (path === '/stream') res.writeHead(200, { 'content-type': 'text/event-stream' }).write('first\n')
    else if (path === '/zipped') res.setHeader('content-encoding', 'gzip').end(gzipSync('unzipped'))
    else if (path === '/large') res.end(Buffer.alloc(5000))
    else if (path === '/models') res.setHeader('content-type', 'application/json').end('{"data":[{"id":"small"}]}')
    else res.writeHead(Number(path.slice(1)) || 200).end(`${req.method} ${req.url} ${body}`.trim())
  })
  gateway = await startGateway(`
approval_wait: 0s
apis: { shop: { url: "${origin.url}/", irreversible: [/pay] } }
egress: { hosts: { "${origin.host}": { private: true, kind: api, interval: 0s, retain: false } } }
profiles:
  web: { allow: { read: { urls: ["${origin.url}/"] }, write: { class: write, urls: ["${origin.url}/"] } } }
  two: { allow: { read: { apis: [shop], calls: 2, refill: none } } }
  asks: { allow: { read: { apis: [shop], calls: 1 } } }
  capped: { limits: { calls: 1 }, allow: { read: { apis: [shop] } } }
  pooled: { pool: { per: 3650d, calls: 1 }, allow: { read: { apis: [shop] } } }
  paced: { allow: { read: { apis: [shop], rate: 1/2s } } }
  slow: { allow: { read: { apis: [shop], rate: 1/h } } }
  writer: { allow: { read: { apis: [shop] }, write: { class: write, apis: [shop], calls: 1 } } }
  sized: { allow: { write: { class: write, apis: [shop], bytes: 8000, refill: none } } }
  payer: { allow: { pay: { class: irreversible, apis: [shop/pay] } } }
`)
  admin = new Admin({ url: gateway.adminUrl, token: gateway.operatorToken })
})

afterAll(async () => {
  await gateway.close()
  origin.close()
})

async function holder(profile, choice: Untyped = { action: 'stop' }, options = {}) {
  const grant = await admin.issue({ profile, agent: 'agent', task: profile })
  const onExhausted = vi.fn(() => choice)
  const agent = new Agent({ url: gateway.url, token: grant.token, onExhausted, ...options })
  const count = async (event) => (await gateway.ledger({ grant: grant.id, event })).length
  const outcome = async (path = '/x', init?) => {
    const response = await agent.fetch(`/api/shop${path}`, init)
    const refusal = await refusalOf(response)
    await response.arrayBuffer()
    return refusal?.code ?? response.status
  }
  const pending = () => eventually(async () => (await admin.approvals()).find((one) => one.grant === grant.id))
  return { grant, agent, onExhausted, count, outcome, pending }
}

describe('fetch', () => {
  test('goes through the gateway with any kind of body, and the origin never sees the token', async () => {
    const { agent, grant, count } = await holder('web')
    const text = async (url, init?) => (await agent.fetch(url, init)).text()
    const headers = { 'x-api-key': grant.token }
    expect(await text(`${origin.url}/a?b=1#c`, { headers })).toBe('GET /a?b=1')
    expect(await text(new URL('/form', origin.url), { method: 'POST', body: new URLSearchParams('a=é') })).toBe(
      'POST /form a=%C3%A9',
    )
    expect(await text(new Request(`${origin.url}/put`, { method: 'PUT', body: 'text' }))).toBe('PUT /put text')
    expect(await text(`${origin.url}/up`, { method: 'POST', body: new Blob(['flow']).stream(), duplex: 'half' })).toBe(
      'POST /up flow',
    )
    expect(await text(`${origin.url}/zipped`, { headers: { 'accept-encoding': 'gzip' } })).toBe('unzipped')
    expect((await agent.fetch(`${origin.url}/204`)).body).toBeNull()
    expect(await count('draw')).toBe(6)
    expect(JSON.stringify(origin.requests)).not.toContain(grant.token)
  })

  test('follows redirects as new draws', async () => {
    const { agent, count } = await holder('web')
    const post = { method: 'POST', body: 'kept' }
    expect(await (await agent.fetch(`${origin.url}/307?to=/b`, post)).text()).toBe('POST /b kept')
    const seen = await agent.fetch(`${origin.url}/303?to=/c`, post)
    expect([seen.url, await seen.text()]).toEqual([`${origin.url}/c`, 'GET /c'])
    expect((await agent.fetch(`${origin.url}/302?to=/d`, { redirect: 'manual' })).status).toBe(302)
    expect(await count('draw')).toBe(5)
  })

  test("a site cannot redirect it to the gateway's own routes", async () => {
    const { agent } = await holder('web')
    const reply = await agent.fetch(`${origin.url}/307?to=${gateway.url}/v1/grant/step-down`, {
      method: 'POST',
      body: '{}',
    })
    expect((await refusalOf(reply)).code).toBe('out_of_scope')
    expect(Object.keys((await agent.budget()).allowances)).toEqual(['read', 'write'])
  })

  test("an API cannot redirect it to the gateway's own routes, only within itself", async () => {
    const { agent, outcome } = await holder('writer')
    expect(await outcome('/307?to=/200')).toBe(200)
    expect(await outcome(`/307?to=${gateway.url}/v1/grant/step-down`, { method: 'POST', body: '{}' })).toBe(
      'out_of_scope',
    )
    expect(Object.keys((await agent.budget()).allowances)).toEqual(['read', 'write'])
    await expect(outcome('/302?to=data:,text')).rejects.toThrow('Refused a redirect')
  })

  test("tells our refusal from an origin's, and retries neither", async () => {
    const { agent, count } = await holder('writer')
    expect(await refusalOf(await agent.fetch('/api/shop/403'))).toBeUndefined()
    expect(await refusalOf(await agent.fetch('/api/shop/503'))).toBeUndefined()
    const refused = await agent.fetch(`https://${origin.host}/x`)
    expect(await refusalOf(refused)).toMatchObject({
      code: 'out_of_scope',
      next: 'stop',
      detail: expect.stringContaining('https://'),
    })
    expect((await refused.json()).budget.status).toBe('active')
    expect([await count('draw'), await count('refuse')]).toEqual([2, 1])
  })

  test.each(['cancel', 'abort', 'revoke'])('streams a reply, until a %s ends it at both sides', async (how) => {
    const { agent, grant } = await holder('writer')
    const stop = new AbortController()
    const reader = (await agent.fetch('/api/shop/stream', { signal: stop.signal })).body.getReader()
    expect(Buffer.from((await reader.read()).value).toString()).toBe('first\n')
    const hungUp = once(stream, 'close')
    if (how === 'cancel') await reader.cancel()
    else if (how === 'abort') stop.abort()
    else await admin.revoke(grant.id)
    if (how !== 'cancel') await expect(reader.read()).rejects.toThrow('aborted')
    await hungUp
  })

  test('serves as the fetch of the openai client', async () => {
    const { agent, count } = await holder('two', { action: 'renew', reason: 'more' })
    const openai = new OpenAI({ baseURL: `${gateway.url}/api/shop`, apiKey: 'unused', fetch: agent.fetch })
    for (let turn = 0; turn < 3; turn++) expect((await openai.models.list()).data).toEqual([{ id: 'small' }])
    expect(await count('renew')).toBe(1)
  })
})

describe('waiting', () => {
  test('cures a rate', async () => {
    const { outcome, onExhausted } = await holder('paced')
    expect([await outcome(), await outcome()]).toEqual([200, 200])
    expect(onExhausted).not.toHaveBeenCalled()
  })

  test('is not begun if it would outlast maxWaitMs, and can be aborted', async () => {
    const { outcome, count, grant } = await holder('slow')
    expect([await outcome(), await outcome()]).toEqual([200, 'rate_limited'])
    const patient = new Agent({ url: gateway.url, token: grant.token, maxWaitMs: Infinity, onExhausted: vi.fn() })
    const stop = new AbortController()
    const waiting = expect(patient.fetch('/api/shop/x', { signal: stop.signal })).rejects.toThrow('abort')
    await eventually(async () => (await count('refuse')) === 2)
    stop.abort()
    await waiting
  })

  test('for a person: an approved call runs once, and a denied one gives the reason', async () => {
    const onApproval = vi.fn()
    const { agent, outcome, pending, count } = await holder('payer', undefined, { onApproval })
    const paying = outcome('/pay', { method: 'POST', body: 'one' })
    const { id } = await pending()
    // An approval that came before the refusal had left would let the call through unasked.
    await eventually(() => onApproval.mock.calls.length > 0)
    await admin.approve(id)
    expect(await paying).toBe(200)
    expect(onApproval.mock.calls).toEqual([[id]])
    const denied = agent.fetch('/api/shop/pay', { method: 'POST', body: 'two' })
    await admin.deny((await pending()).id, { reason: 'No.' })
    expect(await refusalOf(await denied)).toMatchObject({ code: 'approval_denied', reason: 'No.' })
    expect(await count('draw')).toBe(1)
  })

  test('for a person ends with the grant, or is declined by onApproval', async () => {
    const { grant, outcome, pending } = await holder('payer')
    const paying = outcome('/pay', { method: 'POST' })
    await pending()
    await admin.revoke(grant.id)
    expect(await paying).toBe('revoked')
    const hasty = await holder('payer', undefined, { onApproval: () => false })
    expect(await hasty.outcome('/pay', { method: 'POST' })).toBe('approval_required')
  })
})

describe('exhaustion', () => {
  test('needs a handler, and the handler must choose', async () => {
    expect(() => new Agent(partial({ url: gateway.url, token: 'x' }))).toThrow('onExhausted')
    const { outcome } = await holder('capped', { action: 'retry' })
    await outcome()
    await expect(outcome()).rejects.toThrow('must return')
  })

  test('stop: the handler is asked once for all calls, and no more are sent', async () => {
    const { agent, outcome, onExhausted, count } = await holder('capped')
    const results = await Promise.all([outcome(), outcome(), outcome(), outcome()])
    expect(results.sort()).toEqual([200, 'exhausted', 'exhausted', 'exhausted'])
    expect(onExhausted.mock.calls).toMatchObject([[{ code: 'exhausted', next: 'stop', meter: 'limits.calls' }]])
    expect([agent.state, await outcome()]).toEqual(['stopped', 'exhausted'])
    await expect(agent.read(origin.url)).rejects.toMatchObject({ refusal: { code: 'exhausted' } })
    expect(await count('refuse')).toBe(3)
  })

  test('renew: calls that ran out together share one renewal', async () => {
    const { agent, outcome, onExhausted, count } = await holder('two', { action: 'renew', reason: 'two more' })
    expect(await Promise.all([outcome(), outcome(), outcome(), outcome()])).toEqual([200, 200, 200, 200])
    expect([onExhausted.mock.calls.length, await count('renew'), agent.state]).toEqual([1, 1, 'active'])
  })

  test('renew: waits for whoever must agree, and gives the refusal if they do not', async () => {
    const { agent, outcome, pending } = await holder('asks', { action: 'renew', reason: 'one more page' })
    await outcome()
    const second = outcome()
    const asked = await pending()
    expect([asked.reason, agent.state]).toEqual(['one more page', 'renewing'])
    await admin.approve(asked.id)
    expect(await second).toBe(200)
    const third = outcome()
    await admin.deny((await pending()).id)
    expect(await third).toBe('exhausted')
  })

  test('renew: is not asked for where it cannot help', async () => {
    const { outcome, count } = await holder('capped', { action: 'renew', reason: 'please' })
    expect([await outcome(), await outcome()]).toEqual([200, 'exhausted'])
    expect([await count('refuse'), await count('renew')]).toEqual([1, 0])
  })

  test('a write whose reply did not fit has been carried out, and is not repeated', async () => {
    const { outcome, count } = await holder('sized', { action: 'renew', reason: 'more' })
    expect([await outcome('/large', { method: 'POST' }), await outcome('/large', { method: 'POST' })]).toEqual([
      200,
      'exhausted',
    ])
    expect(await count('draw')).toBe(2)
  })

  test('pause: the call is held until the budget grows, is repeated on resume, and ends with the grant', async () => {
    const { agent, grant, outcome, onExhausted, count } = await holder('capped', { action: 'pause' })
    await outcome()
    const held = outcome()
    await eventually(() => agent.state === 'paused')
    await admin.raise(grant.id, { limits: { calls: 2 } })
    expect([await held, agent.state, await count('refuse')]).toEqual([200, 'active', 1])
    const last = outcome()
    await eventually(() => agent.state === 'paused')
    agent.resume()
    await eventually(() => onExhausted.mock.calls.length === 3)
    await admin.revoke(grant.id)
    expect(await last).toBe('exhausted')
  })

  test('step down: writes are given up at the gateway, and reads go on', async () => {
    const { agent, outcome } = await holder('writer', { action: 'step_down' })
    const write = () => outcome('/x', { method: 'POST' })
    expect([await write(), await write(), await write(), await outcome()]).toEqual([
      200,
      'exhausted',
      'out_of_scope',
      200,
    ])
    expect(agent.state).toBe('stepped_down')
  })

  test('a pool that will be long in refilling goes to the handler, for a HEAD too', async () => {
    const { outcome, onExhausted } = await holder('pooled')
    expect([await outcome(), await outcome('/x', { method: 'HEAD' })]).toEqual([200, 'pool_exhausted'])
    expect(onExhausted).toHaveBeenCalledOnce()
  })
})

describe('an orchestrator', () => {
  test("delegates, answers a child's request, and revokes it", async () => {
    const { agent } = await holder('two')
    const child = await agent.delegate({ agent: 'child', allow: { read: { calls: 1, refill: 'orchestrator' } } })
    const helper = new Agent({
      url: gateway.url,
      token: child.token,
      onExhausted: () => ({ action: 'renew', reason: 'again' }),
    })
    await helper.fetch('/api/shop/x')
    const second = helper.fetch('/api/shop/x')
    await agent.attest((await eventually(async () => (await agent.approvals())[0])).id, 'approve')
    expect((await second).status).toBe(200)
    expect((await agent.budget()).allowances.read.remaining.calls).toBe(0)
    expect((await agent.revokeChild(child.id)).status).toBe('revoked')
    await expect(helper.budget()).rejects.toThrow(RefusalError)
    expect((await agent.release()).status).toBe('revoked')
  })

  test('issues once for a key, lists across pages, renews, reads the ledger and revokes by task', async () => {
    const terms = { profile: 'asks', agent: 'crowd', task: 'many' }
    const first = await admin.issue(terms, 'job 1')
    expect(await admin.issue(terms, 'job 1')).toMatchObject({ id: first.id, token: first.token })
    await Promise.all(Array.from({ length: 110 }, () => admin.issue(terms)))
    const listed = new Set()
    for await (const { id } of admin.grants({ task: 'many' })) listed.add(id)
    expect(listed.size).toBe(111)
    await gateway.send('/api/shop/x', { token: first.token })
    expect((await admin.renew(first.id, { allowance: 'read' })).renewed).toMatchObject([{ action: 'refill' }])
    expect(await admin.revoke({ task: 'many' }, 'done')).toHaveLength(111)
    expect((await admin.grant(first.id)).revoked.reason).toBe('done')
    const events = []
    for await (const { event } of admin.ledger({ grant: first.id })) events.push(event)
    expect(events).toEqual(expect.arrayContaining(['issue', 'draw', 'renew', 'revoke']))
    await expect(admin.grant('../nothing')).rejects.toMatchObject({ refusal: { code: 'not_found' } })
  })
})

test('a gateway that stays silent for six minutes is given up on', async () => {
  const silent = await startOrigin(() => undefined)
  const { setTimeout } = ClientRequest.prototype
  const hurried = vi.spyOn(ClientRequest.prototype, 'setTimeout').mockImplementation(function (_, expired) {
    return setTimeout.call(this, 20, expired)
  })
  onTestFinished(() => {
    hurried.mockRestore()
    return silent.close()
  })
  const asking = new Agent({ url: silent.url, token: 'token', onExhausted: (): Untyped => 'stop' }).budget()
  await expect(asking).rejects.toMatchObject({ cause: { message: 'the gateway did not answer' } })
  expect(hurried).toHaveBeenCalledWith(6 * 60_000, expect.any(Function))
})

test('a client that is logged or serialised does not show its token', () => {
  const options = { url: gateway.url, token: 'made-up-token' }
  for (const client of [new Agent({ ...options, onExhausted: () => ({ action: 'stop' }) }), new Admin(options)]) {
    expect(inspect(client, { depth: null })).not.toContain(options.token)
    expect(JSON.stringify(client)).toBe('{}')
  }
})
