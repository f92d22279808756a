import { decodeJwt, errors, type JWTPayload, type JWTVerifyOptions, jwtVerify } from 'jose'
import type { KeySet, PublicKeys } from '../../../auth/key-set.js'
import type { Issuer } from '../../../config/sections/issuers.js'
import type { Rule } from '../../../grants/scope/rule.js'

export const CLOCK_SKEW_S = 10
export const MAX_NAME_LENGTH = 256

/** Who is asking, as an issuer that we believe has vouched. */
export interface WorkloadIdentity {
  /** The issuer's name in the config. */
  issuer: string
  /** What lasts across jobs, such as a repository or a service account. Pools are counted by it. */
  subject: string
  /** One running job. */
  workload: string
  task: string
  claims: JWTPayload
}

/** An issuer of the config, ready to verify with. */
export interface TrustedIssuer {
  name: string
  issuer: Issuer
  keys: KeySet
  subject: Rule
  workload: Rule
}

/**
 * Verifies a workload's JWT, or says what is wrong with it. Two entries of the config may name one issuer, so there
 * is an identity for each that vouches.
 */
export async function verifyWorkload(
  jwt: string,
  audience: string[],
  believed: TrustedIssuer[],
): Promise<WorkloadIdentity[] | string> {
  let stated: JWTPayload
  try {
    stated = decodeJwt(jwt)
  } catch {
    return 'it is not a JWT'
  }
  const identities: WorkloadIdentity[] = []
  let fault = 'this site has no offer for its issuer'
  for (const voucher of believed.filter(({ issuer }) => speaksFor(issuer, stated))) {
    try {
      const options = { audience, requiredClaims: ['exp', 'sub'], clockTolerance: CLOCK_SKEW_S }
      const claims = await voucher.keys.use((current) => verify(jwt, current, options))
      const identity = claims ? identify(voucher, claims) : 'no key of its issuer signed it'
      if (typeof identity === 'string') fault = identity
      else identities.push(identity)
    } catch (error) {
      // jose reports a key that does not suit the token's algorithm as a TypeError.
      if (!(error instanceof errors.JOSEError || error instanceof TypeError)) throw error
      const wrongAudience = error instanceof errors.JWTClaimValidationFailed && error.claim === 'aud'
      fault = wrongAudience ? `its audience must be ${audience[0]}` : error.message
    }
  }
  return identities.length > 0 ? identities : fault
}

function speaksFor({ kind, issuer }: Issuer, { iss, sub }: JWTPayload): boolean {
  // A JWT-SVID need not have `iss`: the trust domain in its subject says whose keys to use.
  if (kind === 'spiffe') return typeof sub === 'string' && sub.startsWith(`${issuer}/`)
  return kind === 'jwt' && iss === issuer
}

/** The claims, or nothing if no key made the signature. */
async function verify(jwt: string, keys: PublicKeys, options: JWTVerifyOptions): Promise<JWTPayload | undefined> {
  try {
    return (await jwtVerify(jwt, keys.forJwt, options)).payload
  } catch (error) {
    if (!(error instanceof errors.JWKSMultipleMatchingKeys)) return unsigned(error)
    // Without a `kid`, any key of the right type may be the one.
    for await (const key of error) {
      const verified = await jwtVerify(jwt, key, options).catch(unsigned)
      if (verified) return verified.payload
    }
    return undefined
  }
}

function unsigned(error: unknown): undefined {
  if (error instanceof errors.JWKSNoMatchingKey || error instanceof errors.JWSSignatureVerificationFailed) return
  throw error
}

function identify(voucher: TrustedIssuer, claims: JWTPayload): WorkloadIdentity | string {
  const subject = asName(voucher.subject.evaluate({ claims }))
  const workload = asName(voucher.workload.evaluate({ claims }))
  if (subject === undefined) return lacks('subject', voucher.issuer.subject)
  if (workload === undefined) return lacks('workload', voucher.issuer.workload)
  return { issuer: voucher.name, subject, workload, task: asName(claims.task) ?? workload, claims }
}

function asName(value: unknown): string | undefined {
  const name = typeof value === 'bigint' || Number.isSafeInteger(value) ? String(value) : value
  return typeof name === 'string' && /^\P{Cc}+$/u.test(name) && name.length <= MAX_NAME_LENGTH ? name : undefined
}

function lacks(part: string, source: string): string {
  return `it does not name its ${part} in one line of up to ${MAX_NAME_LENGTH} characters (${source})`
}
