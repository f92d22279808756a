import { createHash, generateKeyPairSync, randomUUID, sign } from 'node:crypto'

/** Signs a proof for one request. With `token`, the proof is bound to that access token. */
export type Prover = (method: string, url: string, token?: string) => string

/** Makes DPoP proofs (RFC 9449) with a key that never leaves this process. */
export function createProver(): Prover {
  const { publicKey, privateKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' })
  const encode = (value: object): string => Buffer.from(JSON.stringify(value)).toString('base64url')
  const header = encode({ typ: 'dpop+jwt', alg: 'ES256', jwk: publicKey.export({ format: 'jwk' }) })
  return (htm, url, token) => {
    const { origin, pathname } = new URL(url)
    const ath = token && createHash('sha256').update(token).digest('base64url')
    const claims = encode({ jti: randomUUID(), htm, htu: origin + pathname, iat: Math.floor(Date.now() / 1000), ath })
    const signature = sign('sha256', Buffer.from(`${header}.${claims}`), { key: privateKey, dsaEncoding: 'ieee-p1363' })
    return `${header}.${claims}.${signature.toString('base64url')}`
  }
}
