import { once } from 'node:events'
import { setFlagsFromString } from 'node:v8'
import { runInNewContext } from 'node:vm'
import { negotiatingFetch } from 'metegate/client'
import { afterAll, beforeAll, expect, onTestFinished, test, vi } from 'vitest'
import { startOrigin } from '../support/http.js'

setFlagsFromString('--expose-gc')
const collectGarbage = runInNewContext('gc')
const jwtFor = (aud) => `e30.${Buffer.from(JSON.stringify({ aud })).toString('base64url')}.c2ln\n`

/** It asks for a contract, and never decides. */
let site
let pending

beforeAll(async () => {
  site = await startOrigin((req, res) => {
    const metadata = { issuer: site.url, token_endpoint: `${site.url}/token`, revocation_endpoint: site.url }
    if (req.url.startsWith('/.well-known/')) res.end(JSON.stringify(metadata))
    else if (req.url === '/token') res.end(JSON.stringify({ error: 'authorization_pending', ...pending }))
    else if (req.url !== '/silent') res.writeHead(401, { 'www-authenticate': 'Bearer realm="admission"' }).end()
  })
})
afterAll(() => site.close())

test('a site is not sent an identity that was made for another', async () => {
  const fetch = negotiatingFetch({ identity: () => jwtFor('https://docs.example.com') })
  await expect(fetch(site.url)).rejects.toThrow(`not a JWT for the audience ${site.url}`)
  expect(site.requests.map(({ url }) => url)).not.toContain('/token')
})

test('the wait for a person ends when the request for terms does', async () => {
  pending = { interval: 1, expires_in: 1 }
  await expect(negotiatingFetch({ identity: jwtFor })(site.url)).rejects.toMatchObject({ error: 'expired_token' })
})

test("a call's signal ends its wait for a person", async () => {
  pending = { interval: 1e12, expires_in: 1e12 }
  const [call, all] = [new AbortController(), new AbortController()]
  const fetch = negotiatingFetch({ identity: jwtFor, signal: all.signal, onPending: () => call.abort() })
  await expect(fetch(site.url, { signal: call.signal })).rejects.toMatchObject({ name: 'AbortError' })
  all.abort()
})

test("a call's signal still works after a garbage collection", async () => {
  const stop = new AbortController()
  const call = negotiatingFetch({ identity: jwtFor })(`${site.url}/silent`, { signal: stop.signal })
  await once(site.server, 'request')
  collectGarbage()
  stop.abort()
  await expect(call).rejects.toMatchObject({ name: 'AbortError' })
})

test('a global fetch that is replaced later carries the negotiation too', async () => {
  const negotiating = negotiatingFetch({ identity: () => jwtFor('https://docs.example.com') })
  const replaced = vi.spyOn(globalThis, 'fetch')
  onTestFinished(() => replaced.mockRestore())
  await expect(negotiating(site.url)).rejects.toThrow('not a JWT')
  expect(replaced).toHaveBeenCalledWith(`${site.url}/.well-known/oauth-authorization-server`, expect.anything())
})
