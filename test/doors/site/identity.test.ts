import { constants, generateKeyPairSync, sign } from 'node:crypto'
import { rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { calculateJwkThumbprint } from 'jose'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { stringify } from 'yaml'
import { KeySet, KeysUnavailable } from '#metegate/auth/key-set'
import { loadConfig } from '#metegate/config/load'
import { Dialer } from '#metegate/http/client/dialer'
import { scratchDir } from '../../support/gateway.js'
import { startOrigin } from '../../support/http.js'
import { partial } from '../../support/narrow.js'
import { answer, exchangeForm, newKey, post, startSites } from './support.js'

const PROFILES = { reader: { allow: { read: { paths: ['/'] }, edit: { class: 'write', paths: ['/'] } } } }

/** Serves `keys` at any path, and OpenID Connect's metadata; nothing while it is `down`. */
async function startKeyServer(keys) {
  const server = await startOrigin((req, res) => {
    const metadata = { issuer: server.url, jwks_uri: `${server.url}/keys` }
    if (server.down) res.writeHead(503).end()
    else res.end(JSON.stringify(req.url.endsWith('openid-configuration') ? metadata : { keys: server.keys }))
  })
  return Object.assign(server, { keys })
}

async function newBot(type) {
  const { publicKey, privateKey } = generateKeyPairSync(type, { modulusLength: 2048 })
  const jwk = publicKey.export({ format: 'jwk' })
  const keyid = await calculateJwkThumbprint(jwk)
  const pss = { key: privateKey, padding: constants.RSA_PKCS1_PSS_PADDING, saltLength: 64 }
  /** Builds the signature base by hand, as RFC 9421 lays it out, so that no library vouches for itself. */
  const headers = (authority, agent, { bare = false, age = 0 } = {}) => {
    const created = Math.floor(Date.now() / 1000) - age
    const covered = bare ? '"signature-agent"' : '"signature-agent";key="agent2"'
    const input = `("@authority" ${covered});created=${created};keyid="${keyid}";expires=${created + 60};tag="web-bot-auth"`
    const base = Buffer.from(`"@authority": ${authority}\n${covered}: "${agent}"\n"@signature-params": ${input}`)
    const signature = type === 'rsa' ? sign('sha512', base, pss) : sign(null, base, privateKey)
    return {
      'signature-agent': bare ? `"${agent}"` : `agent2="${agent}"`,
      'signature-input': `sig2=${input}`,
      signature: `sig2=:${signature.toString('base64')}:`,
    }
  }
  return { jwk, headers }
}

describe('workload identities', () => {
  const keys: Untyped = {}
  const bots: Untyped = {}
  const servers: Untyped = {}
  let gateway
  let docs

  beforeAll(async () => {
    for (const name of ['oidc', 'github', 'cluster']) keys[name] = await newKey(name, 'RS256')
    for (const name of ['spiffe', 'sibling', 'authority']) keys[name] = await newKey(undefined)
    for (const type of ['ed25519', 'rsa']) bots[type] = await newBot(type)
    bots.other = await newBot('ed25519')
    servers.origin = await startOrigin(answer)
    servers.oidc = await startKeyServer([keys.oidc.jwk])
    servers.github = await startKeyServer([keys.github.jwk])
    servers.bots = await startKeyServer([bots.ed25519.jwk, bots.rsa.jwk])
    servers.other = await startKeyServer([bots.other.jwk])
    const uses = { sibling: 'jwt-svid', spiffe: 'jwt-svid', authority: 'x509-svid' }
    const bundle = Object.entries(uses).map(([name, use]) => ({ ...keys[name].jwk, use }))
    const issuers = {
      oidc: { issuer: servers.oidc.url },
      github: { preset: 'github-actions', jwks: `${servers.github.url}/keys` },
      cluster: { preset: 'kubernetes', issuer: 'https://cluster.example', jwks: './cluster.json' },
      mesh: { preset: 'spiffe', trust_domain: 'example.org', jwks: './bundle.json' },
      bots: { preset: 'web-bot-auth', issuer: servers.bots.url },
      other: { preset: 'web-bot-auth', issuer: servers.other.url },
    }
    const when = { github: "claims.repository_owner_id == '7'" }
    const offers = Object.keys(issuers).map((issuer) => ({ profile: 'reader', issuer, when: when[issuer] }))
    const files = {
      'cluster.json': `\ufeff${JSON.stringify({ keys: [keys.cluster.jwk] }, null, 2).replaceAll('\n', '\r\n')}`,
      'bundle.json': JSON.stringify({ keys: bundle, spiffe_sequence: 1 }),
    }
    const sites = { docs: { url: 'https://docs.example.com', origin: servers.origin.url, offers } }
    gateway = await startSites({ issuers, sites, profiles: PROFILES }, { files })
    docs = gateway.site('docs')
  })
  afterAll(async () => {
    await gateway.close()
    for (const server of Object.values<Untyped>(servers)) server.close()
  })

  const exchange = async (key, claims) => {
    const form = exchangeForm(await key.sign({ aud: ['https://docs.example.com'], ...claims }))
    return (await post(`${docs.url}/.metegate/token`, form)).json
  }
  const holder = async (key, claims) => {
    const { workload, subject } = await gateway.budget((await exchange(key, claims)).contract_id)
    return [workload, subject]
  }

  test('two GitHub jobs of one run, or on two branches, are two workloads of one subject', async () => {
    const job = (check_run_id, ref, repository_owner_id = '7') => ({
      iss: 'https://token.actions.githubusercontent.com',
      ...{ sub: `repo:a/b:ref:${ref}`, repository_id: '42', run_id: '1', check_run_id, repository_owner_id },
    })
    expect(await holder(keys.github, job('100', 'main'))).toEqual(['github:42/100', 'github:42'])
    expect(await holder(keys.github, job('101', 'next'))).toEqual(['github:42/101', 'github:42'])
    expect((await exchange(keys.github, job('102', 'main', '8'))).error).toBe('invalid_request')
  })

  test('two pods of one service account are two workloads', async () => {
    const sub = 'system:serviceaccount:a:b'
    const pod = (uid?) => ({
      iss: 'https://cluster.example',
      sub,
      'kubernetes.io': { namespace: 'a', pod: uid && { uid } },
    })
    expect(await holder(keys.cluster, pod('one'))).toEqual(['cluster:one', `cluster:${sub}`])
    expect(await holder(keys.cluster, pod('two'))).toEqual(['cluster:two', `cluster:${sub}`])
    expect((await exchange(keys.cluster, pod())).error_description).toContain('pod.uid')
  })

  test('a SPIFFE token with no iss or kid is verified by the trust domain in its subject', async () => {
    const sub = 'spiffe://example.org/crawler'
    expect(await holder(keys.spiffe, { sub })).toEqual([`mesh:${sub}`, `mesh:${sub}`])
    expect((await exchange(keys.spiffe, { sub: 'spiffe://example.org.example/crawler' })).error).toBe('invalid_request')
    expect((await exchange(keys.authority, { sub })).error).toBe('invalid_request')
  })

  test("one issuer's key does not vouch for another", async () => {
    expect((await exchange(keys.cluster, { iss: servers.github.url, sub: 'a' })).error).toBe('invalid_request')
    expect((await exchange(keys.github, { iss: 'https://cluster.example', sub: 'a' })).error).toBe('invalid_request')
  })

  test('keys are discovered, a new kid brings one refetch, and the last good keys outlast their server', async () => {
    const claims = { iss: servers.oidc.url, sub: 'job' }
    const fetches = () => servers.oidc.requests.filter(({ url }) => url === '/keys').length
    expect(await holder(keys.oidc, claims)).toEqual(['oidc:job', 'oidc:job'])
    const next = await newKey('next')
    servers.oidc.keys.push(next.jwk)
    const replies = await Promise.all(Array.from({ length: 20 }, () => exchange(next, claims)))
    expect(replies.filter(({ error }) => error)).toEqual([])
    expect(fetches()).toBe(2)
    servers.oidc.down = true
    expect((await exchange(await newKey('unknown'), claims)).error).toBe('invalid_request')
    expect((await exchange(keys.oidc, claims)).error).toBeUndefined()
  })

  test.each([
    ['ed25519', false],
    ['ed25519', true],
    ['rsa', false],
  ])('a signature by %s (bare Signature-Agent: %s) is a read-only contract', async (type, bare) => {
    const headers = bots[type].headers('docs.example.com', servers.bots.url, { bare })
    expect((await docs.send('/a', { headers })).status).toBe(200)
    expect(servers.origin.requests.at(-1).headers['metegate-workload']).toBe(`bots:${servers.bots.url}`)
    expect((await docs.send('/a', { headers, body: 'text' })).code).toBe('out_of_scope')
    expect(await gateway.ledger({ event: 'issue', workload: `bots:${servers.bots.url}` })).toHaveLength(1)
  })

  test.each([
    ['for another site', () => bots.ed25519.headers('other.example.com', servers.bots.url)],
    ['that has expired', () => bots.ed25519.headers('docs.example.com', servers.bots.url, { age: 600 })],
    ["under another operator's name", () => bots.other.headers('docs.example.com', servers.bots.url)],
    ['by an operator that is not trusted', () => bots.other.headers('docs.example.com', servers.origin.url)],
    ['that is malformed', () => ({ 'signature-agent': '"', 'signature-input': '(', signature: ':' })],
  ])('a signature %s is no identity', async (_, headers) => {
    const before = servers.origin.requests.length
    expect((await docs.send('/a', { headers: headers() })).code).toBe('no_grant')
    expect(servers.origin.requests).toHaveLength(before)
  })
})

test('a key set pauses between loads, drops a removed key, and keeps the last good ones', async () => {
  const [first, second] = [await newKey('first'), await newKey('second')]
  const server = await startKeyServer([first.jwk])
  let now = 0
  const keys = new KeySet(
    partial({ kind: 'jwt', issuer: 'lab', jwks: server.url }),
    new Dialer(),
    () => undefined,
    () => now,
  )
  const find = (kid) =>
    keys.use(async ({ byThumbprint }) => [...byThumbprint.values()].find((key) => key.kid === kid)?.kid)

  server.down = true
  await expect(find('first')).rejects.toBeInstanceOf(KeysUnavailable)
  server.down = false
  now += 1000
  expect(await find('first')).toBe('first')
  for (let junk = 0; junk < 10; junk++) await find(`junk-${junk}`)
  expect(server.requests).toHaveLength(3)

  server.keys = [second.jwk]
  now += 300_000
  expect(await find('first')).toBeUndefined()
  server.down = true
  now += 86_400_000
  expect([await find('second'), await find('second')]).toEqual(['second', 'second'])
  expect(server.requests).toHaveLength(5)
  server.close()
})

describe('config errors', () => {
  const dir = scratchDir()
  afterAll(() => rmSync(dir, { recursive: true }))
  const github = (when) => ({ site: { offers: [{ profile: 'reader', issuer: 'ci', when }] } })
  const check = (profile) => ({ site: { origin: undefined, forward_auth: 'nginx' }, profile })
  const issuer = (lab) => ({ issuers: { lab } })

  test.each([
    [github(undefined), 'anyone can get a token'],
    [github("claims.ref == 'refs/heads/release'"), 'anyone can get a token'],
    [github("claims.sub.startsWith('repo:')"), 'anyone can get a token'],
    [github("claims.repository == 'a/b' || claims.event_name == 'push'"), 'anyone can get a token'],
    [check({ limits: { in_flight: 4 } }), 'cannot see a request end, so it cannot keep the `in_flight`'],
    [check({ pool: { in_flight: 4 } }), 'in_flight'],
    [check({ limits: { bytes: '1MB' } }), 'cannot count the `bytes`'],
    [{ site: { origin: undefined } }, 'give either `origin`'],
    [{ site: { url: 'https://example.com/docs' } }, 'a scheme, a host and a port'],
    [{ site: { trusted_proxies: ['10.0.0.0/33'] } }, 'an address or a range'],
    [{ site: { offers: [{ profile: 'raeder', issuer: 'lab' }] } }, 'no profile "raeder"'],
    [{ site: { offers: [{ profile: 'reader', issuer: 'nobody' }] } }, 'no issuer "nobody"'],
    [{ site: { anonymous: [{ profile: 'reader', when: 'claims.sub' }] } }, 'the rule reads "claims"'],
    [issuer({ issuer: 'http://id.example.com' }), 'use https'],
    [issuer({ issuer: 'lab', jwks: './missing.json' }), 'missing.json'],
    [issuer({ preset: 'spiffe' }), 'trust_domain'],
  ])('%j says: %s', ({ site, profile, issuers }: Untyped, cause) => {
    const offers = [{ profile: 'reader', issuer: 'lab' }]
    const config = {
      issuers: { ci: { preset: 'github-actions' }, lab: { issuer: 'https://id.example.com' }, ...issuers },
      sites: { docs: { listen: 0, url: 'https://example.com', origin: 'http://127.0.0.1:3000', offers, ...site } },
      profiles: { reader: { ...PROFILES.reader, ...profile } },
    }
    const file = join(dir, 'metegate.yaml')
    writeFileSync(file, stringify(config))
    expect(() => loadConfig(file)).toThrow(cause)
    expect(() => loadConfig(file)).toThrow(/metegate\.yaml:\d+/)
  })
})
