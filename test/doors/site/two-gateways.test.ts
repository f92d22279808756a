import { generateKeyPairSync } from 'node:crypto'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { run, startGateway } from '../../support/gateway.js'
import { eventually, freePort, send, startOrigin } from '../../support/http.js'
import { STORES } from '../../support/stores.js'
import { startSites } from './support.js'

const SITES = ['docs', 'slow', 'paced', 'brief', 'bound', 'closed', 'signed', 'editable', 'shared']

describe.each(STORES)('an egress door that meets a site door, on %s', (store) => {
  let origin
  let fleet
  let owner
  let open = 0
  let mostOpen = 0

  beforeAll(async () => {
    origin = await startOrigin((req, res) => {
      mostOpen = Math.max(mostOpen, ++open)
      res.setHeader('cache-control', 'public, max-age=600')
      setTimeout(() => {
        open--
        res.end(`page for ${req.headers['metegate-workload']}`)
      }, 20)
    })
    const ports = {}
    for (const name of SITES) ports[name] = await freePort()
    const hosts = SITES.map((name) => [`127.0.0.1:${ports[name]}`, { private: true, interval: '0s', retain: '1h' }])
    const { privateKey } = generateKeyPairSync('ed25519')
    fleet = await startGateway(
      {
        egress: { signing_key: '${BOT_KEY}', hosts: Object.fromEntries(hosts) },
        profiles: { web: { allow: { read: { urls: ['*'] }, write: { class: 'write', urls: ['*'] } } } },
      },
      { store, env: { BOT_KEY: privateKey.export({ type: 'pkcs8', format: 'pem' }) } },
    )
    const site = (name, offer, more?) => ({
      listen: ports[name],
      origin: origin.url,
      offers: [{ profile: 'reader', issuer: 'fleet', ...offer }],
      ...more,
    })
    const allow = { docs: { paths: ['/docs/'] } }
    owner = await startSites({
      issuers: { fleet: { issuer: fleet.url }, bots: { preset: 'web-bot-auth', issuer: fleet.url } },
      sites: {
        docs: site('docs', { when: "claims.task != 'unwelcome'" }, { open: [{ paths: ['/about'] }] }),
        slow: site('slow', { profile: 'narrow' }),
        paced: site('paced', { profile: 'paced' }),
        brief: site('brief', {}, { token_ttl: '1s' }),
        bound: site('bound', { dpop: true }),
        closed: site('closed', { issuer: 'lab' }),
        signed: site('signed', { issuer: 'bots' }),
        shared: site(
          'shared',
          { when: "claims.task != 'unwelcome'" },
          { anonymous: [{ profile: 'agent', agents: 'only' }], open: [{ paths: ['/robots.txt'] }] },
        ),
        editable: site('editable', { profile: 'editor' }),
      },
      profiles: {
        agent: { limits: { calls: 1 }, allow },
        reader: { limits: { calls: 1000 }, allow },
        narrow: { limits: { calls: 12, in_flight: 2 }, allow },
        paced: { limits: { rate: '2/200ms' }, allow },
        editor: { allow: { ...allow, edit: { class: 'write', paths: ['/docs/'] } } },
      },
    })
  })
  afterAll(async () => {
    await Promise.all([fleet.close(), owner.close()])
    origin.close()
  })

  async function agent(task, more?) {
    const { id, token } = await fleet.issue('web', { task, ...more })
    return { id, token, get: getter(token) }
  }
  const getter = (token) => (site, path, options?) =>
    send(fleet.url, {
      path: owner.sites[site] + path,
      headers: { 'proxy-authorization': `Bearer ${token}` },
      ...options,
    })
  const refusalsOf = (task) => owner.ledger({ task, event: 'refuse' })

  test("curl sees only its page, both ledgers name the task, and the site's revocation stops it", async () => {
    const { id, token } = await agent('survey', { purpose: 'compare prices' })
    const curl = () =>
      run('curl', ['-si', '--noproxy', '', '-x', fleet.url, '-U', `agent:${token}`, `${owner.sites.docs}/docs/a`])
    const { stdout } = await curl()
    expect(stdout).toMatch(/^HTTP\/1.1 200 OK.*page for fleet:survey$/s)
    expect(stdout).not.toMatch(/mgt_|www-authenticate/i)

    const [contract] = await owner.ledger({ task: 'survey', event: 'issue' })
    expect(contract).toMatchObject({ purpose: 'compare prices', workload: 'fleet:survey' })
    expect(await owner.ledger({ task: 'survey', event: 'draw' })).toHaveLength(1)
    const ours = await fleet.ledger({ grant: id })
    expect(ours.filter(({ event }) => event === 'draw')).toMatchObject([{ task: 'survey' }])
    expect(ours.find(({ action }) => action === 'contract').data.contract).toBe(contract.grant)

    await owner.revoke(contract.grant)
    const served = origin.requests.length
    for (let again = 0; again < 3; again++) expect((await curl()).stdout).toMatch(/403.*"host_refused".*revoked/s)
    expect(origin.requests).toHaveLength(served)
    expect(await refusalsOf('survey')).toHaveLength(1)

    const child = (await fleet.send('/v1/grant/delegate', { token, json: { agent: 'new', task: 'new' } })).json
    expect((await getter(child.token)('docs', '/docs/a')).code).toBe('host_refused')
    expect((await (await agent('bystander')).get('docs', '/docs/a')).status).toBe(200)
  })

  test('tasks that ask for one page at once, or after each other, each get their own', async () => {
    const tasks = ['a', 'b', 'c', 'd']
    const agents = await Promise.all(tasks.map((task) => agent(task)))
    for (const _round of [1, 2]) {
      const replies = await Promise.all(agents.map(({ get }) => get('bound', '/docs/same')))
      expect(replies.map(({ text }) => text)).toEqual(tasks.map((task) => `page for fleet:${task}`))
    }
  })

  test("it takes a contract once the agents' share is spent, and passes the 429 on if it gets none", async () => {
    const [welcome, unwelcome] = [await agent('sharer'), await agent('unwelcome')]
    const texts = [(await welcome.get('shared', '/docs/a')).text, (await welcome.get('shared', '/docs/b')).text]
    expect(texts).toEqual(['page for undefined', 'page for fleet:sharer'])
    expect((await unwelcome.get('shared', '/docs/c')).status).toBe(429)
  })

  test('it keeps within in_flight and calls without being refused', async () => {
    const { get } = await agent('eager')
    mostOpen = 0
    const replies = await Promise.all(Array.from({ length: 14 }, (_, index) => get('slow', `/docs/${index}`)))
    expect(replies.map(({ code }) => code ?? 'ok').sort()).toEqual([
      'host_refused',
      'host_refused',
      ...Array(12).fill('ok'),
    ])
    expect(mostOpen).toBeLessThanOrEqual(2)
    expect(await refusalsOf('eager')).toEqual([])
  })

  test('it keeps within the rate without being refused', async () => {
    const { get } = await agent('hasty')
    const replies = await Promise.all(Array.from({ length: 6 }, (_, index) => get('paced', `/docs/${index}`)))
    expect(replies.map(({ status }) => status)).toEqual(Array(6).fill(200))
    expect(await refusalsOf('hasty')).toEqual([])
  })

  test('what the contract does not cover is never tried under it', async () => {
    const { get } = await agent('stray')
    expect((await get('docs', '/admin')).json).toMatchObject({ code: 'host_refused', reason: 'out_of_scope' })
    expect((await get('docs', '/about')).status).toBe(200)
    expect(await refusalsOf('stray')).toEqual([])
  })

  test('a task that the site has no offer for can still read what is open', async () => {
    const { get } = await agent('unwelcome')
    expect((await get('docs', '/docs/a')).json).toMatchObject({ code: 'host_refused', reason: 'forbidden' })
    expect((await get('docs', '/about')).status).toBe(200)
  })

  test('tokens are renewed', async () => {
    const { get } = await agent('long')
    const until = performance.now() + 1500
    while (performance.now() < until) expect((await get('brief', '/docs/a')).status).toBe(200)
    expect(await owner.ledger({ task: 'long', event: 'issue' })).toHaveLength(1)
  })

  test("a write waits for the site's approval, while reads go on", async () => {
    const { get } = await agent('editor')
    expect((await get('editable', '/docs/a')).status).toBe(200)
    const write = () => get('editable', '/docs/a', { method: 'PUT' })
    expect((await write()).code).toBe('host_backoff')
    expect((await get('editable', '/docs/a')).status).toBe(200)
    const [{ id }] = JSON.parse((await owner.cli(['approvals', 'list', '--json'])).stdout)
    await owner.cli(['approvals', 'approve', id])
    expect((await write()).status).toBe(200)
  })

  test('a site with no offer for us gets no token, and the agent gets its 401', async () => {
    const { status, json } = await (await agent('stranger')).get('closed', '/docs/a')
    expect([status, json.admission.offers[0].issuer]).toEqual([401, 'https://id.example.com'])
    expect(
      (await owner.ledger({ event: 'refuse', host: new URL(owner.sites.closed).host })).filter(({ target }) =>
        target.includes('token'),
      ),
    ).toEqual([])
  })

  test("a site that trusts the fleet's signature needs no negotiation, until it revokes", async () => {
    const { get } = await agent('signer')
    expect((await get('signed', '/docs/a')).text).toBe(`page for bots:${fleet.url}`)
    await owner.revoke(origin.requests.at(-1).headers['metegate-contract'])
    await eventually(async () => (await get('signed', '/docs/b')).status === 403)
    expect(await owner.ledger({ workload: `bots:${fleet.url}`, code: 'revoked' })).not.toEqual([])
  })
})
