import { readdirSync, readFileSync, rmSync, utimesSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import type { Miss } from '#metegate/doors/egress/cache/cache'
import { openCache } from '#metegate/doors/egress/cache/cache'
import { DiskStorage } from '#metegate/doors/egress/cache/storage/disk'
import { scratchDir } from '../../support/gateway.js'
import { partial } from '../../support/narrow.js'
import { exchange, FRESH, headerList, PAGE, readRequest } from './cache-exchange.ts'
import { range } from './web.js'

test("a shelf works while it is still taking in an earlier run's files", async () => {
  const directory = scratchDir()
  onTestFinished(() => rmSync(directory, { recursive: true }))
  const keepUntil = Date.now() + 3_600_000
  const leave = (name: string, until = keepUntil) => {
    writeFileSync(join(directory, name), 'old')
    utimesSync(join(directory, name), new Date(), new Date(until))
  }
  for (const name of ['kept', 'removed', 'replaced', ...range(500).map(String)]) leave(name)
  leave('expired', Date.now() - 1000)

  const shelf = await DiskStorage.open(
    directory,
    partial({ maxBytes: 2 ** 30, onFault: (error) => expect.fail(String(error)) }),
  )
  shelf.remove(['removed'])
  shelf.put([{ name: 'replaced', bytes: Buffer.from('new'), keepUntil, immutable: false }])
  const [kept, ...gone] = await Promise.all(['kept', 'removed', 'expired'].map((name) => shelf.get(name)))
  expect([String(kept), ...gone]).toEqual(['old', undefined, undefined])
  expect(await shelf.list()).toHaveLength(502)
  await shelf.close()
  expect(readdirSync(directory).filter((name) => /\D/.test(name))).toEqual(['kept', 'replaced'])
  expect(readFileSync(join(directory, 'replaced'), 'utf8')).toBe('new')
})

test('a reply that a write overtook is not kept, however many other writes came after', async () => {
  const directory = scratchDir()
  const cache = await openCache({ directory, onFault: (error) => expect.fail(String(error)) })
  onTestFinished(() => cache.close().then(() => rmSync(directory, { recursive: true })))
  const underWay = (await cache.lookup(readRequest('GET', new URL(PAGE)))) as Miss
  for (const url of [PAGE, ...range(5000).map(String)]) await exchange(cache, {}, { method: 'POST', url })
  await cache.update(underWay, { status: 200, headers: headerList(FRESH) }, Buffer.from('old'))
  expect((await exchange(cache, { headers: FRESH, body: 'new' })).text).toBe('new')
  expect(await exchange(cache, {})).toMatchObject({ hit: true, text: 'new' })
})
