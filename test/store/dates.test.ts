// What depends on dates, after the wall clock has jumped.

import { generateKeyPairSync, randomUUID } from 'node:crypto'
import { rmSync } from 'node:fs'
import { syncBuiltinESMExports } from 'node:module'
import os from 'node:os'
import { SignJWT } from 'jose'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { readProof, useProof } from '#metegate/doors/site/auth/dpop'
import { dateOf } from '#metegate/grants/dates'
import { poolUsageAt } from '#metegate/grants/meters/meter'
import { CertificateAuthority, createAuthority } from '#metegate/proxy/certificate-authority'
import { archiveLedger } from '#metegate/store/ledger/archive'
import { searchLedger } from '#metegate/store/ledger/search'
import { accepted } from '../support/narrow.js'
import { STORES } from '../support/stores.js'
import { newLocation, openNode } from './ledger-access.js'

const HOUR = 3_600_000
const DAY = 24 * HOUR

/** Commits more entries than a segment of the index holds. */
function write(node, task) {
  return node.store.transact([], (tx) => Array.from({ length: 1100 }, () => tx.record({ event: 'note', task })))
}

/** A store with entries dated two days ago and then tomorrow, opened again on the true clock. */
async function openAfterJump(store) {
  const location = await newLocation(store)
  let time = Date.now() - 2 * DAY
  const wrong = await openNode(location, () => time)
  await write(wrong, 'past')
  time += 3 * DAY
  await write(wrong, 'future')
  await wrong.close()
  const node = await openNode(location)
  onTestFinished(() => node.close().then(() => rmSync(location.state, { recursive: true })))
  return { location, node, frozenAt: time }
}

describe.each(STORES)('on %s', (store) => {
  test('searches, archives and verification are right when dates are out of order', async () => {
    const { location, node } = await openAfterJump(store)
    await write(node, 'present')
    await write(node, 'last')
    const now = Date.now()
    for (const direction of ['forward', 'backward'] as const) {
      const tasks = async (filter) => {
        const { entries } = await searchLedger(node.reader, { filter, direction, limit: 5000 })
        return [...new Set(entries.map(({ task }) => task))].sort()
      }
      expect(await tasks({ since: now - HOUR, until: now + HOUR })).toEqual(['last', 'present'])
      expect(await tasks({ since: now + HOUR })).toEqual(['future'])
      expect(await tasks({ until: now - HOUR })).toEqual(['past'])
    }
    const checkpoint = JSON.stringify(await node.checkpoint())
    expect((await archiveLedger(location, now - HOUR, location.state)).entries).toBe(1100)
    expect((await archiveLedger(location, now + HOUR, location.state)).entries).toBe(2200)
    expect(await node.verify({ archive: true, against: checkpoint })).toMatchObject({ ok: true, entries: 1100 })
  })

  test('the time at which a store was frozen is shown as today', async () => {
    const { node, frozenAt } = await openAfterJump(store)
    expect(Math.abs(dateOf(frozenAt, node.store.corrections) - Date.now())).toBeLessThan(HOUR)
  })

  test('a fresh DPoP proof is good once, and one from before the correction is not', async () => {
    const { node } = await openAfterJump(store)
    const { publicKey, privateKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' })
    const use = { method: 'GET', url: 'https://site.test/' }
    const present = async (ageS) => {
      const header = await new SignJWT({ htm: use.method, htu: use.url, jti: randomUUID() })
        .setProtectedHeader({ typ: 'dpop+jwt', alg: 'ES256', jwk: publicKey.export({ format: 'jwk' }) })
        .setIssuedAt(Math.floor(Date.now() / 1000) - ageS)
        .sign(privateKey)
      return readProof(node.store, header, use)
    }
    const proof = accepted(await present(0))
    const spend = () => node.store.transact([proof.key], (tx) => useProof(tx, proof))
    expect(await spend()).toBeUndefined()
    expect((await spend()).detail).toMatch(/used before/)
    expect(((await present(50)) as Untyped).detail).toMatch(/too old/)
  })
})

test('time that the machine spent suspended counts at once', async () => {
  const location = await newLocation('sqlite')
  const node = await openNode(location)
  onTestFinished(async () => {
    vi.useRealTimers()
    vi.restoreAllMocks()
    syncBuiltinESMExports()
    await node.close()
    rmSync(location.state, { recursive: true })
  })
  const woken = Date.now() + HOUR
  const uptime = os.uptime() + HOUR / 1000
  vi.useFakeTimers({ toFake: ['Date'], now: woken })
  expect(node.store.now()).toBeLessThan(woken)
  vi.spyOn(os, 'uptime').mockReturnValue(uptime)
  syncBuiltinESMExports()
  expect(node.store.now()).toBeGreaterThanOrEqual(woken)
})

test("a pool's windows return to midnight after a correction, with no short window between", () => {
  const pool = { quota: { totals: { calls: 1 } }, per_ms: DAY }
  const midnight = Date.parse('2027-01-03T00:00Z')
  const spent = { used: { calls: 1 }, in_flight: 0, window_end: midnight }
  const setBack = [{ at: 0, ahead_ms: HOUR }]
  expect(poolUsageAt(pool, spent, midnight - 1, setBack)).toBe(spent)
  expect(poolUsageAt(pool, spent, midnight, setBack).window_end - HOUR).toBe(midnight + DAY)

  const putRight = [...setBack, { at: 1, ahead_ms: 0 }]
  const early = { ...spent, window_end: midnight - HOUR }
  expect(poolUsageAt(pool, early, early.window_end, putRight).window_end).toBe(midnight + DAY)
})

test('a certificate that was made while the clock was ahead is not used afterwards', async () => {
  let now = Date.now() + 9 * DAY
  const authority = new CertificateAuthority(await createAuthority(Date.now()), () => now)
  const early = await authority.contextFor('site.test')
  expect(await authority.contextFor('site.test')).toBe(early)
  now = Date.now()
  expect(await authority.contextFor('site.test')).not.toBe(early)
})
