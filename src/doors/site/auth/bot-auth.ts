// Web Bot Auth: an HTTP message signature (RFC 9421) by a key that the bot's operator publishes.
import { constants, createPublicKey, verify } from 'node:crypto'
import type { IncomingHttpHeaders } from 'node:http'
import { isSignatureError, type RequestDescriptor, type Verifier, verifySignature } from 'http-message-sig'
import type { JWK } from 'jose'
import { type InnerList, isInnerList, parseDictionary, parseItem } from 'structured-headers'
import { KeysUnavailable } from '../../../auth/key-set.js'
import { CLOCK_SKEW_S, type TrustedIssuer, type WorkloadIdentity } from './workload.js'

const MAX_SIGNATURES = 4

export interface SignedRequest {
  method: string
  /** The site's public origin and the target as it was sent, so a signature made for another site cannot verify. */
  url: string
  headers: IncomingHttpHeaders
}

/** The trusted operator that signed this request, if one did. */
export async function verifyOperator(
  request: SignedRequest,
  believed: TrustedIssuer[],
): Promise<WorkloadIdentity | undefined> {
  for (const { label, operator, keyId } of statedSignatures(request.headers)) {
    const trusted = believed.find(({ issuer }) => issuer.kind === 'web-bot-auth' && issuer.issuer === operator)
    if (!trusted) continue
    try {
      // The key is looked up under the operator that the signature names, never by its id alone.
      const key = await trusted.keys.use(async (keys) => keys.byThumbprint.get(keyId))
      if (!key || !isCurrent(key)) continue
      await verifySignature(describe(request), {
        label,
        resolveVerifier: () => verifierFor(key),
        policy: {
          algorithms: ['ed25519', 'rsa-pss-sha512'],
          requiredComponents: [],
          requiredParameters: ['created', 'expires'],
          clockSkew: CLOCK_SKEW_S,
          validate: ({ components }) => components.some(({ name }) => name === '@authority' || name === '@target-uri'),
        },
      })
      const claims = { iss: operator, sub: operator, keyid: keyId }
      return { issuer: trusted.name, subject: operator, workload: operator, task: operator, claims }
    } catch (error) {
      if (!isSignatureError(error) && !(error instanceof KeysUnavailable)) throw error
    }
  }
  return undefined
}

interface Stated {
  label: string
  operator: string
  keyId: string
}

function statedSignatures(headers: IncomingHttpHeaders): Stated[] {
  try {
    const inputs = [...parseDictionary(String(headers['signature-input']))].slice(0, MAX_SIGNATURES)
    return inputs.flatMap(([label, input]) => {
      if (!isInnerList(input) || input[1].get('tag') !== 'web-bot-auth') return []
      const operator = coveredAgent(input, String(headers['signature-agent']))
      return operator === undefined ? [] : [{ label, operator, keyId: String(input[1].get('keyid')) }]
    })
  } catch {
    // A client whose signature headers are malformed counts as one that did not sign.
    return []
  }
}

/** Only the `Signature-Agent` that a signature covers counts: a dictionary's member, or the older bare string. */
function coveredAgent([components]: InnerList, header: string): string | undefined {
  const covered = components.find(([name]) => name === 'signature-agent')
  if (!covered) return undefined
  const member = covered[1].get('key')
  const agent = typeof member === 'string' ? parseDictionary(header).get(member) : parseItem(header)
  return typeof agent?.[0] === 'string' ? agent[0].replace(/\/$/, '') : undefined
}

function isCurrent({ nbf = 0, exp = Number.POSITIVE_INFINITY }: JWK & { nbf?: number; exp?: number }): boolean {
  const now = Date.now() / 1000
  return nbf <= now + CLOCK_SKEW_S && now < exp
}

function describe({ method, url, headers }: SignedRequest): RequestDescriptor {
  const fields = Object.entries(headers).map(([name, value]) => ({ name, value: String(value) }))
  return { kind: 'request', method, targetUri: url, fields }
}

function verifierFor(jwk: JWK): Verifier {
  const key = createPublicKey({ key: { ...jwk }, format: 'jwk' })
  if (jwk.kty !== 'RSA')
    return { algorithm: 'ed25519', verify: (data, signature) => verify(null, data, key, signature) }
  const pss = { key, padding: constants.RSA_PKCS1_PSS_PADDING, saltLength: 64 }
  return { algorithm: 'rsa-pss-sha512', verify: (data, signature) => verify('sha512', data, pss, signature) }
}
