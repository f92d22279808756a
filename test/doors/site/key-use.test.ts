// Which keys of a key set may vouch for a workload, by their `use`.

import { rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { errors, jwtVerify } from 'jose'
import { afterAll, expect, test } from 'vitest'
import { KeySet } from '#metegate/auth/key-set'
import { Dialer } from '#metegate/http/client/dialer'
import { scratchDir } from '../../support/gateway.js'
import { partial } from '../../support/narrow.js'
import { newKey } from './support.js'

const dir = scratchDir()
afterAll(() => rmSync(dir, { recursive: true }))

/** Publishes one key for each use, and gives the uses of those that are trusted. */
async function trusted(kind, uses, members = {}) {
  const keys = await Promise.all(uses.map((_, index) => newKey(`key-${index}`)))
  const jwks = join(dir, 'keys.json')
  writeFileSync(
    jwks,
    JSON.stringify({ ...members, keys: keys.map(({ jwk }, index) => ({ ...jwk, use: uses[index] })) }),
  )
  const { forJwt, byThumbprint } = await new KeySet(
    partial({ kind, issuer: 'lab', jwks }),
    new Dialer(),
    expect.fail,
  ).use(async (all) => all)
  const isTrusted = async ({ jwk, sign }) => {
    if (kind === 'web-bot-auth') return [...byThumbprint.values()].some(({ kid }) => kid === jwk.kid)
    return jwtVerify(await sign({}), forJwt).catch(
      (error) => void expect(error).toBeInstanceOf(errors.JWKSNoMatchingKey),
    )
  }
  const verdicts = await Promise.all(keys.map(isTrusted))
  return uses.filter((_, index) => verdicts[index])
}

test('of a SPIFFE bundle, only the keys for JWT-SVIDs are trusted', async () => {
  const uses = ['jwt-svid', 'x509-svid', 'wit-svid', 'JWT-SVID', 'enc', 'sig', '', undefined]
  expect(await trusted('spiffe', uses)).toEqual(['jwt-svid'])
  expect(await trusted('spiffe', ['other', 'sig', undefined], { spiffe_sequence: 1 })).toEqual([])
})

test.each(['spiffe', 'jwt', 'web-bot-auth'])(
  'of a plain key set, a %s issuer trusts the signing keys',
  async (kind) => {
    expect(await trusted(kind, ['sig', undefined, 'enc', 'other'])).toEqual(['sig', undefined])
  },
)
