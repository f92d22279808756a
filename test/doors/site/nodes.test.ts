import { join } from 'node:path'
import Database from 'better-sqlite3'
import { describe, expect, test } from 'vitest'
import { createProver } from '#metegate/admission/dpop'
import { eventually, open, send, startOrigin } from '../../support/http.js'
import { STORES } from '../../support/stores.js'
import { answer, exchangeForm, post, startSites } from './support.js'

const configFor = (origin) => ({
  sites: {
    docs: {
      url: 'https://docs.example.com',
      origin: origin.url,
      open: [{ paths: ['/open'] }],
      anonymous: [{ profile: 'few' }],
      offers: [{ profile: 'few', issuer: 'lab' }],
    },
  },
  profiles: { few: { allow: { all: { paths: ['/'], calls: 3 } } } },
  drain: '20s',
})

/** Gets a token that is bound to a key. Gives what asked for it, and what makes the headers of one request. */
async function bind(site) {
  const prove = createProver()
  const [form, dpop] = [exchangeForm(await site.jwt()), prove('POST', 'https://docs.example.com/.metegate/token')]
  const exchange = (at) => post(`${at.url}/.metegate/token`, form, { dpop })
  const token = (await exchange(site)).json.access_token
  const proved = () => ({ authorization: `DPoP ${token}`, dpop: prove('GET', 'https://docs.example.com/', token) })
  return { exchange, proved }
}

describe.runIf(STORES.includes('postgres'))('a site on two nodes', () => {
  test('has one contract for a workload, one share for a visitor, one use of a proof, and one revocation', async () => {
    const origin = await startOrigin(answer)
    const first = await startSites(configFor(origin), { store: 'postgres' })
    const second = await startSites(configFor(origin), { join: first })
    const sites = [first, second, first, second, first, second].map((node) => node.site('docs'))
    const claims = { sub: 'both', job_id: 'both' }
    try {
      const contracts = await Promise.all(sites.map((site) => site.contract(claims)))
      expect(new Set(contracts.map(({ id }) => id)).size).toBe(1)
      const { id, token } = contracts[0]
      const cut = expect((await open(`${sites[1].url}/hold`, { token })).toArray()).rejects.toThrow()
      const held = await Promise.all(sites.map((site) => site.send('/', { token })))
      expect(held.map(({ json }) => json?.next ?? 'ok').sort()).toEqual(['ok', 'ok', ...Array(4).fill('stop')])
      const visits = await Promise.all(sites.map((site) => site.send('/')))
      expect(visits.map(({ status }) => status).sort()).toEqual([200, 200, 200, 429, 429, 429])

      const { exchange, proved } = await bind(sites[0])
      expect((await exchange(sites[1])).json.error).toBe('invalid_dpop_proof')
      const headers = proved()
      const replays = await Promise.all(sites.map((site) => site.send('/', { headers })))
      expect(replays.map(({ status }) => status).sort()).toEqual([200, ...Array(5).fill(401)])

      await first.revoke(id)
      expect((await sites[1].exchange(claims)).json.code).toBe('revoked')
      await cut
    } finally {
      await Promise.all([first.close(), second.close()])
      origin.close()
    }
  })
})

test("a proof stays used through a restart, and a stranger's proofs are not kept", async () => {
  const origin = await startOrigin(answer)
  const gateway = await startSites(configFor(origin))
  try {
    const { proved } = await bind(gateway.site('docs'))
    const headers = proved()
    expect((await gateway.site('docs').send('/', { headers })).status).toBe(200)
    const dpop = createProver()('POST', 'https://docs.example.com/.metegate/token')
    await post(`${gateway.sites.docs}/.metegate/token`, exchangeForm('no JWT'), { dpop })
    await gateway.stop()
    const database = new Database(join(gateway.state, 'metegate.db'))
    const kept = database.prepare("SELECT count(*) FROM state WHERE key LIKE 'proof/%'").pluck().get()
    database.close()
    await gateway.start()
    expect(kept).toBe(2)
    expect((await gateway.site('docs').send('/', { headers })).json.detail).toContain('used before')
    expect((await gateway.site('docs').send('/', { headers: proved() })).status).toBe(200)
  } finally {
    await gateway.close()
    origin.close()
  }
})

test('a shutdown lets a request on an open route finish', async () => {
  let pending
  const origin = await startOrigin((_req, res) => {
    pending = res
  })
  const gateway = await startSites(configFor(origin))
  const reply = send(`${gateway.sites.docs}/open`)
  await eventually(() => pending)
  const closed = gateway.close()
  await eventually(async () => (await gateway.admin('/readyz')).status === 503)
  pending.end('late')
  expect((await reply).text).toBe('late')
  await closed
  origin.close()
})
