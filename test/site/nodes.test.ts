import { describe, expect, test } from 'vitest'
import { eventually, open, send, startOrigin } from '../support/http.js'
import { STORES } from '../support/stores.js'
import { answer, startSites } from './support.js'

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

describe.runIf(STORES.includes('postgres'))('a site on two nodes', () => {
  test('has one contract for a workload, one share for a visitor, and one revocation', async () => {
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

      await first.revoke(id)
      expect((await sites[1].exchange(claims)).json.code).toBe('revoked')
      await cut
    } finally {
      await Promise.all([first.close(), second.close()])
      origin.close()
    }
  })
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
