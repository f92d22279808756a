import * as oauth from 'openid-client'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { createProver } from '#metegate/admission/dpop'
import { DEVICE_CODE, JWT_TYPE, TOKEN_EXCHANGE } from '#metegate/admission/protocol'
import { negotiatingFetch } from '#metegate/client/negotiating-fetch'
import { run } from '../../support/gateway.js'
import { open, startOrigin } from '../../support/http.js'
import { STORES } from '../../support/stores.js'
import { answer, discover, exchangeForm, ISSUER, post, startSites } from './support.js'

const WRITE: Untyped = { actions: ['read', 'write'] }
const ANYONE = { policy: 'true' }

describe.each(STORES)('writes and revocation at a site, on %s', (store) => {
  let origin
  let engine
  let gateway
  let wiki

  beforeAll(async () => {
    origin = await startOrigin((req, res) => {
      if (req.url.startsWith('/go')) res.writeHead(302, { location: `${engine.url}/elsewhere` }).end()
      else answer(req, res)
    })
    engine = await startOrigin(async (req, res) => {
      const body = Buffer.concat(await req.toArray()).toString()
      res.end(JSON.stringify({ result: body !== '' && JSON.parse(body).input.claims.trusted === true }))
    })
    const site = (offer?) => ({ origin: origin.url, offers: [{ profile: 'editor', issuer: 'lab', ...offer }] })
    gateway = await startSites(
      {
        issuers: { twin: { issuer: ISSUER, jwks: './lab.jwks.json', workload: 'claims.job_id' } },
        sites: {
          wiki: site(),
          twinned: site({ issuer: 'twin' }),
          ruled: site({ approve: { policy: 'claims.trusted' } }),
          judged: site({ approve: { engine: `${engine.url}/v1/data/allow` } }),
          bound: site({ dpop: true }),
          tiered: { ...site(), offers: [{ profile: 'viewer', issuer: 'lab' }, ...site({ approve: ANYONE }).offers] },
        },
        profiles: {
          viewer: { limits: { calls: 1 }, allow: { read: { paths: ['/'] } } },
          editor: { limits: { calls: 20 }, allow: { read: { paths: ['/'] }, edit: { class: 'write', paths: ['/'] } } },
        },
      },
      { store },
    )
    wiki = gateway.site('wiki')
  })
  afterAll(async () => {
    const verified = await gateway.verify()
    await gateway.close()
    origin.close()
    engine.close()
    expect(verified).toMatchObject({ ok: true })
  })

  const decide = (verb, id) => gateway.succeed(`/v1/approvals/${id}/${verb}`, { json: {} })
  const lift = (workload) => gateway.succeed('/v1/bars/lift', { json: { workload } })
  const edit = (site, token) => site.send('/page', { token, body: 'text' })

  test('openid-client waits through the device flow, and writes have their own smaller quota', async () => {
    const client = await discover(wiki.url)
    const claims = { sub: 'device', job_id: 'device' }
    const started = await oauth.initiateDeviceAuthorization(client, {
      subject_token: await wiki.jwt(claims),
      subject_token_type: JWT_TYPE,
      authorization_details: JSON.stringify([{ type: 'admission', ...WRITE, purpose: 'fix typos' }]),
    })
    const poll = () =>
      post(`${wiki.url}/.metegate/token`, { grant_type: DEVICE_CODE, device_code: started.device_code })
    expect((await poll()).json.error).toBe('authorization_pending')
    const pending = JSON.parse((await gateway.cli(['approvals', 'list', '--json'])).stdout)
    expect(pending).toMatchObject([{ id: started.user_code, workload: 'lab:device', purpose: 'fix typos' }])

    const waiting = oauth.pollDeviceAuthorizationGrant(client, started)
    await decide('approve', started.user_code)
    const { access_token: token, contract_id } = await waiting
    expect((await poll()).json.error).toBe('invalid_grant')
    expect(await gateway.ledger({ grant: contract_id, event: 'issue' })).toMatchObject([
      { attestation: [{ rule: 'approval', approval: started.user_code }] },
    ])

    const reader = await wiki.contract(claims, { actions: ['read'] })
    expect(reader.id).toBe(contract_id)
    expect((await edit(wiki, reader.token)).code).toBe('out_of_scope')
    const codes = []
    for (let count = 0; count < 3; count++) codes.push((await edit(wiki, token)).code)
    expect(codes).toEqual([undefined, undefined, 'exhausted'])
    expect((await wiki.send('/page', { token })).status).toBe(200)
  })

  test('plain curl completes every flow', async () => {
    const curl = async (...args) => (await run('curl', ['-s', '--noproxy', '*', ...args])).stdout
    const form = async (url, fields) =>
      JSON.parse(await curl(url, ...Object.entries(fields).flatMap((pair) => ['--data-urlencode', pair.join('=')])))
    const { admission } = JSON.parse(await curl(`${wiki.url}/page`))
    const endpoints = JSON.parse(await curl(`${wiki.url}/.well-known/oauth-authorization-server`))
    const jwt = await wiki.jwt({ aud: admission.audience })
    const exchange = { grant_type: TOKEN_EXCHANGE, subject_token_type: JWT_TYPE, subject_token: jwt }
    const page = (token, ...more) => curl('-H', `Authorization: Bearer ${token}`, ...more, `${wiki.url}/page`)

    const reader = await form(admission.token_endpoint, exchange)
    expect(await page(reader.access_token)).toBe('ok')
    const alias = { grant_type: 'urn:ietf:params:oauth:grant-type:jwt-bearer', assertion: jwt }
    expect((await form(admission.token_endpoint, alias)).contract_id).toBe(reader.contract_id)

    const asked = await form(admission.token_endpoint, { ...exchange, scope: 'read write' })
    expect(asked.error).toBe('authorization_pending')
    await gateway.cli(['approvals', 'approve', asked.user_code])
    const writer = await form(admission.token_endpoint, { grant_type: DEVICE_CODE, device_code: asked.device_code })
    expect(await page(writer.access_token, '-d', 'text')).toBe('ok')

    const prove = createProver()
    const proof = `DPoP: ${prove('POST', admission.token_endpoint)}`
    const bound = JSON.parse(
      await curl(admission.token_endpoint, '-H', proof, '-d', String(new URLSearchParams(exchange))),
    )
    const headers = [
      `Authorization: DPoP ${bound.access_token}`,
      `DPoP: ${prove('GET', `${wiki.url}/page`, bound.access_token)}`,
    ]
    expect([bound.token_type, await curl('-H', headers[0], '-H', headers[1], `${wiki.url}/page`)]).toEqual([
      'DPoP',
      'ok',
    ])

    await form(endpoints.revocation_endpoint, { token: writer.access_token })
    expect(JSON.parse(await page(writer.access_token)).code).toBe('no_grant')
  })

  test('asking for a class that the contract lacks opens it there, with nothing refilled', async () => {
    const claims = { sub: 'widened', job_id: 'widened' }
    const reader = await wiki.contract(claims, { locations: ['/page'], limits: { calls: 2 } })
    expect(reader.terms.allowances.map(({ name }) => name)).toEqual(['read'])
    expect((await wiki.send('/page', reader)).status).toBe(200)
    const { user_code } = (await wiki.exchange(claims, WRITE)).json
    expect((await gateway.succeed(`/v1/approvals/${user_code}`)).args.limits.calls).toBe(2)
    await decide('approve', user_code)

    const writer = await wiki.contract(claims, WRITE)
    expect(writer.id).toBe(reader.id)
    expect((await edit(wiki, reader.token)).code).toBe('out_of_scope')
    expect((await edit(wiki, writer.token)).status).toBe(200)
    expect((await wiki.send('/page', writer)).code).toBe('exhausted')
    expect(await gateway.ledger({ grant: reader.id, event: 'note' })).toMatchObject([
      { action: 'widen', data: { classes: ['read', 'write'] }, attestation: [{ approval: user_code }] },
    ])
  })

  test('a contract under a second offer does not refill the reads of the first', async () => {
    const tiered = gateway.site('tiered')
    const claims = { sub: 'tiered', job_id: 'tiered' }
    const reader = await tiered.contract(claims)
    await tiered.send('/page', reader)
    expect((await edit(tiered, (await tiered.contract(claims, WRITE)).token)).status).toBe(200)
    expect((await tiered.send('/page', await tiered.contract(claims))).code).toBe('exhausted')
  })

  test('two offers give no more than each holds, and a bar closes both', async () => {
    const tiered = gateway.site('tiered')
    const claims = { sub: 'greedy', job_id: 'greedy' }
    const asks = [undefined, WRITE, { actions: ['write'] }, { ...WRITE, locations: ['/page'], purpose: 'afresh' }]
    const ids = new Set()
    let served = 0
    for (const ask of [...asks, ...asks]) {
      const { id, token } = await tiered.contract(claims, ask)
      ids.add(id)
      while ((await tiered.send('/page', { token })).status === 200) served++
    }
    expect([ids.size, served]).toEqual([2, 1 + 20])
    await gateway.revoke([...ids][0])
    for (const ask of asks) expect((await tiered.exchange(claims, ask)).json.code).toBe('revoked')
    await lift('lab:greedy')
  })

  test('a bar holds under another entry of the config for the same issuer', async () => {
    const claims = { sub: 'twin', job_id: 'twin' }
    await gateway.revoke((await wiki.contract(claims)).id)
    expect((await gateway.site('twinned').exchange(claims)).json.code).toBe('revoked')
    await lift('lab:twin')
    expect((await gateway.site('twinned').exchange(claims)).status).toBe(200)
  })

  test('each device code of a repeated ask gives one token, and outlasts a poll without its proof', async () => {
    const bound = gateway.site('bound')
    const url = `${bound.url}/.metegate/token`
    const prove = createProver()
    const form = exchangeForm(await bound.jwt(), WRITE)
    const asked = await Promise.all([1, 2].map(() => post(url, form, { dpop: prove('POST', url) })))
    await decide('approve', asked[0].json.user_code)
    for (const { json } of asked) {
      const poll = (headers?) => post(url, { grant_type: DEVICE_CODE, device_code: json.device_code }, headers)
      expect((await poll()).json.error).toBe('invalid_dpop_proof')
      const polls = await Promise.all([1, 2, 3].map(() => poll({ dpop: prove('POST', url) })))
      expect(polls.map(({ json }) => json.error ?? 'ok').sort()).toEqual(['invalid_grant', 'invalid_grant', 'ok'])
    }
  })

  test("revoking one contract ends its workload's others, and after a lift it ends no more", async () => {
    const claims = { sub: 'twice', job_id: 'twice' }
    const ruled = gateway.site('ruled')
    const [first, second] = [await wiki.contract(claims), await ruled.contract(claims)]
    const sibling = await ruled.contract({ sub: 'twice' })
    const revoke = () => gateway.succeed('/v1/grants/revoke', { json: { id: first.id } })
    const { revoked } = await revoke()
    expect((await ruled.send('/page', second)).code).toBe('revoked')
    expect(revoked).toEqual([first.id, second.id])
    expect((await ruled.send('/page', sibling)).status).toBe(200)

    await lift('lab:twice')
    const again = await ruled.contract(claims)
    await revoke()
    expect((await ruled.send('/page', again)).status).toBe(200)
  })

  test('a denial ends the wait, and stands when the same is asked again', async () => {
    const claims = { sub: 'denied', job_id: 'denied' }
    const { user_code, device_code } = (await wiki.exchange(claims, WRITE)).json
    await decide('deny', user_code)
    const polled = await post(`${wiki.url}/.metegate/token`, { grant_type: DEVICE_CODE, device_code })
    expect([polled.json.error, (await wiki.exchange(claims, WRITE)).json.error]).toEqual([
      'access_denied',
      'access_denied',
    ])
    expect((await wiki.exchange(claims)).status).toBe(200)
  })

  test('an approval covers the terms that were shown and no others', async () => {
    const claims = { sub: 'shown', job_id: 'shown' }
    await decide('approve', (await wiki.exchange(claims, { ...WRITE, locations: ['/drafts/'] })).json.user_code)
    expect((await wiki.exchange(claims, WRITE)).json.error).toBe('authorization_pending')
    const { token } = await wiki.contract(claims, { ...WRITE, locations: ['/drafts/'] })
    expect((await edit(wiki, token)).code).toBe('out_of_scope')
  })

  test.each(['ruled', 'judged'])('at the site %s a policy stands in for a person, and fails to one', async (name) => {
    const site = gateway.site(name)
    expect((await edit(site, (await site.contract({ trusted: true }, WRITE)).token)).status).toBe(200)
    const pleading = { ...WRITE, purpose: 'trusted' }
    expect((await site.exchange({}, pleading)).json.error).toBe('authorization_pending')
  })

  test('the negotiating fetch gets a contract, proves its key, waits for approval and keeps its token home', async () => {
    const bound = gateway.site('bound')
    const fetch = negotiatingFetch({
      identity: (aud) => bound.jwt({ aud, sub: 'client', job_id: 'client' }),
      ask: WRITE,
      onPending: ({ userCode }) => decide('approve', userCode),
    })
    const replies = await Promise.all([1, 2].map(() => fetch(`${bound.url}/page`, { method: 'POST', body: 'text' })))
    expect(await Promise.all(replies.map((reply) => reply.text()))).toEqual(['ok', 'ok'])
    expect((await fetch(`${bound.url}/go`)).url).toBe(`${engine.url}/elsewhere`)
    expect(JSON.stringify(engine.requests.at(-1).headers)).not.toMatch(/mgt_|dpop/)

    const stranger = negotiatingFetch({ identity: () => 'junk' })
    await expect(stranger(`${bound.url}/page`)).rejects.toMatchObject({
      name: 'NegotiationError',
      error: 'invalid_request',
    })
  })

  test.each([
    ['a contract', ({ id }) => [id], 'workload', false],
    ['a workload', ({ name }) => ['--workload', `lab:${name}`], 'workload', false],
    ['a subject', ({ name }) => ['--subject', `lab:${name}`], 'subject', true],
  ])('revoking %s cuts its streams and bars it until that is lifted', async (name, selector, kind, barsNewJobs) => {
    const claims = { sub: name, job_id: name }
    const { id, token } = await wiki.contract(claims)
    const cut = expect((await open(`${wiki.url}/hold`, { token })).toArray()).rejects.toThrow()
    expect((await gateway.cli(['grant', 'revoke', ...selector({ id, name }), '--reason', 'too much'])).code).toBe(0)
    expect((await wiki.send('/page', { token })).code).toBe('revoked')
    await cut

    for (const site of [wiki, gateway.site('ruled')]) {
      expect((await site.exchange(claims)).json).toMatchObject({ error: 'invalid_request', code: 'revoked' })
    }
    expect((await wiki.exchange({ sub: name })).status).toBe(barsNewJobs ? 400 : 200)
    const barred = JSON.parse((await gateway.cli(['contracts', 'barred', '--json'])).stdout)
    expect(barred).toMatchObject([{ kind, name: `lab:${name}`, reason: 'too much' }])

    expect((await gateway.cli(['contracts', 'lift', `--${kind}`, `lab:${name}`])).code).toBe(0)
    expect((await wiki.contract(claims)).id).not.toBe(id)
    expect((await wiki.send('/page', { token })).code).toBe('revoked')
  })

  test.each(['job-1', 'system:serviceaccount:ci:bot', 'spiffe://example.org/bot'])(
    '%s, named without its issuer, is an error and not a bar on nobody',
    async (subject) => {
      const { status, json } = await gateway.admin('/v1/grants/revoke', { json: { subject } })
      expect([status, json.detail]).toEqual([400, expect.stringContaining(`lab:${subject}`)])
    },
  )

  test('the list of grants gives the names that revoking takes', async () => {
    await wiki.contract({ sub: 'listed', job_id: 'seven', task: 'nightly' })
    expect((await gateway.cli(['grant', 'list', '--agent', 'listed'])).stdout).toMatch(/lab:listed +lab:seven\n/)
  })
})
