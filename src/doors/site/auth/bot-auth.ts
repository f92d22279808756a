// Web Bot Auth: an HTTP message signature (RFC 9421) by a key that the bot's operator publishes.
import { constants, createPublicKey, verify } from 'node:crypto'
import { isSignatureError, type RequestDescriptor, type Verifier, verifySignature } from 'http-message-sig'
import type { JWK } from 'jose'
import { type InnerList, isInnerList, parseDictionary, parseItem } from 'structured-headers'
import { KeysUnavailable } from '../../../auth/key-set.js'
import type { Caller } from '../../../gate/authenticate.js'
import { Refusal } from '../../../grants/refusal.js'
import { combinedHeaders, type HeaderList, headerIn } from '../../../http/headers.js'
import type { HttpRequest } from '../../../http/message.js'
import { NO_DETAILS } from '../admission/authorization-details.js'
import type { ContractIssuer } from '../admission/contracts.js'
import { counterOffer } from '../admission/offer.js'
import type { Site } from '../site.js'
import type { RefusedHolder } from './authenticate.js'
import { CLOCK_SKEW_S, type WorkloadIdentity } from './workload.js'

/** Limits how many signatures of one request are verified, since each costs time. It is a round guess. */
const MAX_SIGNATURES = 4

/** A bot that a trusted operator runs needs no token. It gets a read-only contract, which is made on first sight. */
export async function identifyBot(
  contracts: ContractIssuer,
  site: Site,
  req: HttpRequest,
): Promise<Caller | RefusedHolder | undefined> {
  const identity = headerIn(req.headers, 'signature-agent') === undefined ? undefined : await verifyOperator(site, req)
  const offered = identity && counterOffer(site.name, site.offers, [identity], { ...NO_DETAILS, actions: ['read'] })
  if (typeof offered !== 'object') return undefined
  const caller = await contracts.forReader(offered.agreed)
  return caller instanceof Refusal ? { refusal: caller, holder: offered.agreed.holder } : caller
}

/** Returns the identity of the trusted bot operator that signed this request, if one did. */
async function verifyOperator(site: Site, req: HttpRequest): Promise<WorkloadIdentity | undefined> {
  const fields = [...combinedHeaders(req.headers)].map(([name, value]) => ({ name, value }))
  // The URL starts with the site's public origin, so a signature that was made for another site cannot verify.
  const signed: RequestDescriptor = { kind: 'request', method: req.method, targetUri: site.url + req.target, fields }
  for (const { label, operator, keyId } of claimedSignatures(req.headers)) {
    const trusted = site.trustedIssuers.find(
      ({ issuer }) => issuer.kind === 'web-bot-auth' && issuer.issuer === operator,
    )
    if (!trusted) continue
    try {
      // The key is looked up under the operator that the signature names, never by its id alone.
      const key = await trusted.keys.use(async (keys) => keys.byThumbprint.get(keyId))
      if (!key || !isCurrent(key)) continue
      await verifySignature(signed, {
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

/** The signatures that a request claims to have. None is verified yet. */
function claimedSignatures(headers: HeaderList): { label: string; operator: string; keyId: string }[] {
  try {
    const inputs = [...parseDictionary(String(headerIn(headers, 'signature-input')))].slice(0, MAX_SIGNATURES)
    return inputs.flatMap(([label, input]) => {
      if (!isInnerList(input) || input[1].get('tag') !== 'web-bot-auth') return []
      const operator = coveredAgent(input, String(headerIn(headers, 'signature-agent')))
      return operator === undefined ? [] : [{ label, operator, keyId: String(input[1].get('keyid')) }]
    })
  } catch {
    // A client whose signature headers are malformed counts as one that did not sign.
    return []
  }
}

/** The `Signature-Agent` that a signature covers. It is a member of a dictionary, or in older drafts a bare string. */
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

function verifierFor(jwk: JWK): Verifier {
  const key = createPublicKey({ key: { ...jwk }, format: 'jwk' })
  if (jwk.kty !== 'RSA')
    return { algorithm: 'ed25519', verify: (data, signature) => verify(null, data, key, signature) }
  const pss = { key, padding: constants.RSA_PKCS1_PSS_PADDING, saltLength: 64 }
  return { algorithm: 'rsa-pss-sha512', verify: (data, signature) => verify('sha512', data, pss, signature) }
}
