import { generateKeyPairSync } from 'node:crypto'
import { expect, test } from 'vitest'
import { HTTP_MESSAGE_SIGNATURES_DIRECTORY, verify } from 'web-bot-auth'
import { verifierFromJWK } from 'web-bot-auth/crypto'
import { startOneHost } from './one-host.ts'

test("Cloudflare's library verifies a signed request with the key that the gateway publishes", async () => {
  const signing_key = generateKeyPairSync('ed25519').privateKey.export({ type: 'pkcs8', format: 'pem' })
  const { web, site, agent } = await startOneHost({}, { egress: { signing_key, issuer: 'https://agents.example.com' } })
  await agent.get(`${site.url}/a%20page?q=1`)
  const [{ url, headers }] = site.pages
  const [key] = (await web.gateway.send(HTTP_MESSAGE_SIGNATURES_DIRECTORY)).json.keys
  const verifier = await verifierFromJWK(key)

  await expect(verify(new Request(site.url + url, { headers }), verifier)).resolves.toBeUndefined()
  await expect(verify(new Request(`${site.url}/other`, { headers }), verifier)).rejects.toThrow()
  // Cloudflare's documentation asks for a plain string here, and for components without parameters.
  expect(headers['signature-agent']).toBe('"https://agents.example.com"')
  expect(headers['signature-input']).toContain('=("@authority" "@method" "@path" "signature-agent");')
})
