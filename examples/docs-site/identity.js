// Stands in for an identity provider, such as your CI or your cluster. Run it to make its keys.
import { generateKeyPairSync, sign } from 'node:crypto'
import { readFileSync, writeFileSync } from 'node:fs'
import { fileURLToPath } from 'node:url'

/** A JWT that says which job this is, for one site and five minutes. */
export function identity(audience) {
  const encode = (value) => Buffer.from(JSON.stringify(value)).toString('base64url')
  const now = Math.floor(Date.now() / 1000)
  const claims = { iss: 'https://id.example.com', aud: audience, sub: 'team-a/indexer', iat: now, exp: now + 300 }
  const signed = `${encode({ alg: 'ES256' })}.${encode(claims)}`
  const signature = sign('sha256', Buffer.from(signed), { key: readFileSync('lab.key'), dsaEncoding: 'ieee-p1363' })
  return `${signed}.${signature.toString('base64url')}`
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  const { publicKey, privateKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' })
  writeFileSync('lab.key', privateKey.export({ type: 'pkcs8', format: 'pem' }), { mode: 0o600 })
  writeFileSync('lab.jwks.json', JSON.stringify({ keys: [publicKey.export({ format: 'jwk' })] }))
}
