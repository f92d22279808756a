// Which requests count as the same one, for a refusal, a fetch under way and the cache.
import { expect, onTestFinished, test, vi } from 'vitest'
import { egress } from '#metegate/config/sections/egress'
import { PendingFetches } from '#metegate/doors/egress/collapse/pending-fetch'
import { startOneHost } from './one-host.ts'

test('a refused URL stays closed under a host name with a final dot', async () => {
  const { site, agent } = await startOneHost({ name: 'localhost' })
  site.handle = (_req, res) => res.writeHead(403).end()
  await agent.get(`${site.url}/paid`)
  expect((await agent.get(`http://localhost.:${site.port}/paid`)).code).toBe('host_refused')
  expect(site.pages).toHaveLength(1)
})

test('a fetch that hangs stops gathering new requests', () => {
  const joins = new PendingFetches()
  const join = joins.begin('name')
  join.started({ isOutdated: false, onReadersChanged() {} })
  expect(joins.find('name')).toBe(join)
  const later = performance.now() + 31_000
  const clock = vi.spyOn(performance, 'now').mockReturnValue(later)
  onTestFinished(() => clock.mockRestore())
  expect(joins.find('name')).toBeUndefined()
})

test('only a header that is known or named as a label is left out of what makes two reads the same', async () => {
  const { site, agent } = await startOneHost({}, { egress: { ignore_headers: ['X-Run'] } })
  site.handle = (_req, res) => res.writeHead(200, { 'cache-control': 'max-age=600' }).end(`${site.pages.length}`)
  const texts = []
  for (const name of ['x-run', 'x-request-id', 'x-merge-request-id', 'request-number']) {
    for (const value of ['a', 'b']) texts.push((await agent.get(site.url, { headers: { [name]: value } })).text)
  }
  expect(texts).toEqual(['1', '1', '1', '1', '2', '3', '4', '5'])
  expect(() => egress.parse({ ignore_headers: ['Cookie'] })).toThrow('may hold a credential')
})
