import * as oauth from 'openid-client'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { JWT_TYPE, TOKEN_EXCHANGE } from '#metegate/admission/protocol'
import { eventually, send, startOrigin } from '../../support/http.js'
import { STORES } from '../../support/stores.js'
import { answer, discover, exchangeForm, newKey, post, startSites } from './support.js'

const JWT_BEARER = 'urn:ietf:params:oauth:grant-type:jwt-bearer'

describe.each(STORES)('negotiation on %s', (store) => {
  let origin
  let gateway
  let docs

  beforeAll(async () => {
    origin = await startOrigin(answer)
    const offering = (profile, more?) => ({ origin: origin.url, offers: [{ profile, issuer: 'lab', ...more }] })
    gateway = await startSites(
      {
        sites: {
          docs: offering('reader', { when: "claims.sub.startsWith('team-a/')" }),
          other: offering('reader'),
          bare: offering('bare'),
          tiny: offering('tiny'),
          short: offering('short'),
          brief: { ...offering('reader'), token_ttl: '1s' },
          bound: offering('reader', { dpop: true }),
        },
        profiles: {
          reader: {
            ttl: '1h',
            limits: { calls: 100, in_flight: 4, rate: '600/min' },
            allow: { docs: { paths: ['/docs/', '/blog/'] } },
          },
          bare: { allow: { all: { paths: ['/'] }, edit: { class: 'write', paths: ['/'] } } },
          short: { ttl: '200ms', allow: { all: { paths: ['/'] } } },
          tiny: { ttl: '3650d', limits: { calls: 1 }, allow: { all: { paths: ['/'] } } },
        },
      },
      { store },
    )
    docs = gateway.site('docs')
  })
  afterAll(async () => {
    const verified = await gateway.verify()
    await gateway.close()
    origin.close()
    expect(verified).toMatchObject({ ok: true })
  })

  test('openid-client goes from a 401 to the page, and gives the token up', async () => {
    const page = new URL(`${docs.url}/docs/a?q=1`)
    const challenge = (await send(page.href)).headers['www-authenticate']
    const resource = (await send(/resource_metadata="([^"]+)"/.exec(challenge)[1])).json
    expect(resource.resource).toBe(page.href)

    const client = await discover(resource.authorization_servers[0])
    const tokens = await oauth.genericGrantRequest(client, TOKEN_EXCHANGE, {
      subject_token: await docs.jwt(),
      subject_token_type: JWT_TYPE,
    })
    expect(tokens).toMatchObject({ token_type: 'bearer', scope: 'read', contract_id: expect.stringMatching(/^g_/) })
    expect(tokens.expires_in).toBeLessThanOrEqual(300)
    const reply = await oauth.fetchProtectedResource(client, tokens.access_token, page, 'GET')
    expect(await reply.text()).toBe('ok')
    expect(reply.headers.get('ratelimit')).toContain('"total";r=99')

    await oauth.tokenRevocation(client, tokens.access_token)
    await expect(oauth.fetchProtectedResource(client, tokens.access_token, page, 'GET')).rejects.toMatchObject({
      cause: [{ scheme: 'bearer', parameters: { error: 'invalid_token' } }],
    })
    await oauth.tokenRevocation(client, 'never issued')
  })

  test('a JWT bearer assertion is an alias of the exchange', async () => {
    const client = await discover(docs.url)
    const claims = { sub: 'team-a/alias', job_id: 'alias' }
    const tokens = await oauth.genericGrantRequest(client, JWT_BEARER, { assertion: await docs.jwt(claims) })
    expect(tokens.contract_id).toBe((await docs.contract(claims)).id)
    await expect(oauth.genericGrantRequest(client, JWT_BEARER, { assertion: 'junk' })).rejects.toMatchObject({
      error: 'invalid_grant',
    })
  })

  test.each(['/', '/docs/a//b?x=%22', '/docs/caf%C3%A9'])('the metadata of %s names that very URL', async (path) => {
    const challenge = (await docs.send(path)).headers['www-authenticate']
    expect((await send(/resource_metadata="([^"]+)"/.exec(challenge)[1])).json.resource).toBe(docs.url + path)
  })

  test('a 401 says how to get a contract and what is on offer, but not to whom', async () => {
    const { status, json, text } = await docs.send('/docs/a')
    expect([status, json.code, json.next]).toEqual([401, 'no_grant', 'authenticate'])
    expect(json.admission.instructions).toContain(`${docs.url}/.metegate/token`)
    expect(json.admission.offers).toMatchObject([
      {
        issuer: 'https://id.example.com',
        actions: ['read'],
        locations: [`${docs.url}/docs/`, `${docs.url}/blog/`],
        limits: { calls: 100, in_flight: 4, rate: '600/min' },
        ttl: '1h',
      },
    ])
    expect(text).not.toContain('team-a')
  })

  test('the counter-offer is the lesser of the ask and the offer, and binds', async () => {
    const { token, terms, scope } = await docs.contract(undefined, {
      actions: ['read', 'write'],
      locations: [`${docs.url}/docs/guide/`, '/admin/', 'https://elsewhere.example/blog/'],
      limits: { calls: 2, in_flight: 50 },
    })
    expect(scope).toBe('read')
    expect(terms).toMatchObject({
      actions: ['read'],
      locations: [`${docs.url}/docs/guide/`],
      limits: { calls: 2, in_flight: 4 },
      ttl: '1h',
    })
    const codes = []
    for (const path of ['/docs/api', '/admin/', '/blog/', '/docs/guide/1', '/docs/guide/2', '/docs/guide/3']) {
      codes.push((await docs.send(path, { token })).code)
    }
    expect(codes).toEqual(['out_of_scope', 'out_of_scope', 'out_of_scope', undefined, undefined, 'exhausted'])
  })

  test('exchanging again, even at once and for more, gives the same contract with what it has spent', async () => {
    const claims = { sub: 'team-a/again', job_id: 'again' }
    const first = await Promise.all(Array.from({ length: 10 }, () => docs.contract(claims, { limits: { calls: 1 } })))
    expect(new Set(first.map(({ id }) => id)).size).toBe(1)
    await docs.send('/docs/a', { token: first[0].token })
    const again = await docs.contract(claims, { limits: { calls: 100 }, purpose: 'another' })
    expect([again.id, again.terms.limits.calls]).toEqual([first[0].id, 1])
    expect((await docs.send('/docs/a', { token: again.token })).code).toBe('exhausted')
  })

  test('after its end a workload gets a new contract', async () => {
    const claims = { sub: 'team-a/ended', job_id: 'ended' }
    const short = gateway.site('short')
    const first = await short.contract(claims)
    await eventually(async () => (await short.contract(claims)).id !== first.id)
    expect((await short.send('/docs/a', { token: first.token })).code).toBe('token_expired')
  })

  test('a token expires, and the next one is for the same contract', async () => {
    const brief = gateway.site('brief')
    const claims = { sub: 'brief', job_id: 'brief' }
    const { token, id } = await brief.contract(claims)
    await eventually(async () => (await brief.send('/docs/a', { token })).code === 'token_expired')
    expect(await gateway.ledger({ workload: 'lab:brief', code: 'token_expired' })).toHaveLength(1)
    expect((await brief.contract(claims)).id).toBe(id)
  })

  test('the purpose is recorded, and reaches the origin as text', async () => {
    const purpose = 'café 100%\r\nMetegate-Contract: other'
    const { token, id } = await docs.contract({ sub: 'team-a/p', job_id: 'p' }, { purpose })
    await docs.send('/docs/a', { token })
    const { headers } = origin.requests.at(-1)
    expect(decodeURIComponent(headers['metegate-purpose'])).toBe(purpose)
    expect(headers).toMatchObject({
      'metegate-contract': id,
      'metegate-workload': 'lab:p',
      'metegate-subject': 'lab:team-a/p',
    })
    expect(await gateway.ledger({ grant: id, event: 'issue' })).toMatchObject([{ purpose, workload: 'lab:p' }])
  })

  test('an offer without limits has modest ones, and a smaller quota for writes', async () => {
    const { offers } = (await gateway.site('bare').send('/')).json.admission
    expect(offers[0].limits).toEqual({ calls: 1000, in_flight: 8, writes: 100 })
  })

  test('new jobs of one subject share ten times the limits', async () => {
    const tiny = gateway.site('tiny')
    const codes = []
    for (let job = 0; job < 12; job++) codes.push((await tiny.send('/', await tiny.contract({ sub: 'many' }))).code)
    expect(codes).toEqual([...Array(10).fill(undefined), 'pool_exhausted', 'pool_exhausted'])
    expect((await tiny.send('/', await tiny.contract())).status).toBe(200)
  })

  test("a contract's token is good at its own site and nowhere else", async () => {
    const { token } = await docs.contract()
    expect((await gateway.site('other').send('/docs/a', { token })).code).toBe('no_grant')
    expect((await gateway.send('/v1/grant/delegate', { token, json: {} })).code).toBe('no_grant')
    await post(`${gateway.sites.other}/.metegate/revoke`, { token })
    expect((await docs.send('/docs/a', { token })).status).toBe(200)
  })

  const now = () => Math.floor(Date.now() / 1000)
  const withJwt = (claims) => async () => exchangeForm(await docs.jwt(claims))
  const withAsk = (ask) => async () => exchangeForm(await docs.jwt(), ask)
  const withField = (fields) => async () => ({ ...exchangeForm(await docs.jwt()), ...fields })
  const forged = async () => {
    const stranger = await newKey('one')
    return exchangeForm(await stranger.sign({ iss: 'https://id.example.com', aud: docs.url, sub: 'team-a/x' }))
  }

  test.each([
    ['no JWT at all', withField({ subject_token: 'junk' }), 'invalid_request', 'not a JWT'],
    ['another key', forged, 'invalid_request', 'no key of its issuer'],
    ['another audience', withJwt({ aud: 'https://elsewhere.example' }), 'invalid_request', 'audience must be'],
    ['another issuer', withJwt({ iss: 'https://elsewhere.example' }), 'invalid_request', 'its issuer'],
    ['no exp', withJwt({ exp: undefined }), 'invalid_request', 'exp'],
    ['a past exp', withJwt({ exp: now() - 60 }), 'invalid_request', 'exp'],
    ['no workload', withJwt({ job_id: undefined }), 'invalid_request', 'claims.job_id'],
    ['a subject with no offer', withJwt({ sub: 'team-b/x' }), 'invalid_request', 'No offer'],
    ['an unknown field', withAsk({ limit: {} }), 'invalid_authorization_details', "nearest valid key is 'limits'"],
    ['an early end, which would refill the quota,', withAsk({ ttl: '1s' }), 'invalid_authorization_details', 'ttl'],
    ['an unknown type', withAsk({ type: 'payment' }), 'invalid_authorization_details', 'type'],
    ['a negative limit', withAsk({ limits: { calls: -1 } }), 'invalid_authorization_details', 'calls'],
    ['nothing on offer', withAsk({ locations: ['/admin'] }), 'invalid_authorization_details', 'on offer'],
    ['broken details', withField({ authorization_details: '[' }), 'invalid_authorization_details', 'not JSON'],
    ['another resource', withField({ resource: 'https://elsewhere.example' }), 'invalid_target', 'good only at'],
    ['an unknown scope', withField({ scope: 'admin' }), 'invalid_scope', 'read, write'],
    ['another grant type', withField({ grant_type: 'password' }), 'unsupported_grant_type', 'token-exchange'],
    ['a huge form', withField({ more: 'x'.repeat(66_000) }), 'invalid_request', 'limit'],
  ])('%s is an OAuth error that names the cause', async (_, form, error, cause) => {
    const { status, headers, json } = await post(`${docs.url}/.metegate/token`, await form())
    expect([status, headers['content-type'], json.error]).toEqual([400, 'application/json', error])
    expect(json.error_description).toContain(cause)
  })

  test("an issuer's clock may be a few seconds ahead", async () => {
    expect((await docs.exchange({ iat: now() + 4, nbf: now() + 4 })).status).toBe(200)
  })

  test('where an offer asks for DPoP, a token is worth nothing without its key', async () => {
    const bound = gateway.site('bound')
    expect((await bound.exchange()).json.error).toBe('invalid_dpop_proof')

    const client = await discover(bound.url)
    const handle = async () => ({ DPoP: oauth.getDPoPHandle(client, await oauth.randomDPoPKeyPair()) })
    const mine = await handle()
    const form = { subject_token: await bound.jwt(), subject_token_type: JWT_TYPE }
    const { access_token: token, token_type } = await oauth.genericGrantRequest(client, TOKEN_EXCHANGE, form, mine)
    expect(token_type).toBe('dpop')

    let sent
    client[oauth.customFetch] = (url, init) => {
      sent = init.headers
      return fetch(url, init as RequestInit)
    }
    const page = new URL(`${bound.url}/docs/a?b`)
    const get = (key) => oauth.fetchProtectedResource(client, token, page, 'GET', null, undefined, key)
    expect((await get(mine)).status).toBe(200)
    expect(origin.requests.at(-1).headers).not.toHaveProperty('dpop')
    expect((await bound.send('/docs/a', { headers: sent })).json.detail).toContain('used before')
    expect((await bound.send('/docs/b', { headers: sent })).json.detail).toContain('htu')
    expect((await bound.send('/docs/a', { token })).status).toBe(401)
    await expect(get(await handle())).rejects.toMatchObject({
      cause: [{ scheme: 'dpop', parameters: { error: 'invalid_dpop_proof' } }],
    })
  })
})
