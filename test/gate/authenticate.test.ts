import { setFlagsFromString } from 'node:v8'
import { runInNewContext } from 'node:vm'
import { expect, test } from 'vitest'
import { Authenticator } from '#metegate/gate/authenticate'
import { newSecret, tokenIn, tokenKey } from '#metegate/gate/tokens'
import { partial } from '../support/narrow.js'

setFlagsFromString('--expose-gc')
const collectGarbage = runInNewContext('gc')

/** The store's tokens have expired, so that no grant is needed to tell them from unknown ones. */
function authenticatorOf(secrets: string[]) {
  const rows = new Map(secrets.map((secret) => [tokenKey(secret), { grant: 'g', expires_at: 0 }]))
  const authenticator = new Authenticator(partial({ peek: (key) => rows.get(key), now: () => 1 }))
  return { authenticator, rows }
}

test('a token that was in use is unknown once its row has been deleted', async () => {
  const secret = newSecret('mgt')
  const { authenticator, rows } = authenticatorOf([secret])
  expect(await authenticator.identify(secret)).toMatchObject({ code: 'token_expired' })
  rows.clear()
  expect(await authenticator.identify(secret)).toMatchObject({ code: 'no_grant' })
})

test('a token in use does not keep in memory the header that it came in', async () => {
  const HEADER_BYTES = 60_000
  const secrets = Array.from({ length: 500 }, () => newSecret('mgt'))
  const { authenticator } = authenticatorOf(secrets)
  const heapUsed = () => {
    collectGarbage()
    return process.memoryUsage().heapUsed
  }
  const before = heapUsed()
  for (const secret of secrets) await authenticator.identify(tokenIn(secret.padEnd(HEADER_BYTES)))
  expect(heapUsed() - before).toBeLessThan((secrets.length * HEADER_BYTES) / 4)
  expect(await authenticator.identify(secrets[0])).toMatchObject({ code: 'token_expired' })
})
