import { createHash } from 'node:crypto'
import { calculateJwkThumbprint, EmbeddedJWK, jwtVerify } from 'jose'
import { CLOCK_SKEW_S } from './workload.js'

export const DPOP_ALGORITHMS = ['ES256', 'ES384', 'PS256', 'RS256', 'EdDSA', 'Ed25519']
const MAX_AGE_S = 60
const MAX_REMEMBERED = 200_000

export type Proof = { thumbprint: string } | { fault: string }

/** Checks DPoP proofs (RFC 9449, section 4.3) and remembers them for as long as they could be used again. */
export class Proofs {
  /** Each proof's digest and `iat`, in order of arrival. */
  readonly #seen = new Map<string, number>()
  /** Proofs this old may have been forgotten, so they are no longer accepted. */
  #forgottenUpTo = 0

  async check(proof: unknown, method: string, url: string, token?: string): Promise<Proof> {
    if (typeof proof !== 'string') return { fault: 'the request needs one DPoP header' }
    try {
      const { payload, protectedHeader } = await jwtVerify(proof, EmbeddedJWK, {
        typ: 'dpop+jwt',
        algorithms: DPOP_ALGORITHMS,
        maxTokenAge: MAX_AGE_S,
        clockTolerance: CLOCK_SKEW_S,
        requiredClaims: ['jti', 'htm', 'htu'],
      })
      const expected = withoutQuery(url)
      if (payload.htm !== method) return { fault: `htm must be ${method}` }
      if (withoutQuery(String(payload.htu)) !== expected) return { fault: `htu must be ${expected}` }
      if (token !== undefined && payload.ath !== digest(token)) return { fault: 'ath is not the hash of the token' }
      const thumbprint = await calculateJwkThumbprint(protectedHeader.jwk ?? {})
      const isNew = this.#remember(digest(`${thumbprint} ${payload.jti}`), payload.iat ?? 0)
      return isNew ? { thumbprint } : { fault: 'the proof was used before' }
    } catch (error) {
      return { fault: error instanceof Error ? error.message : String(error) }
    }
  }

  #remember(id: string, issuedAt: number): boolean {
    if (issuedAt <= this.#forgottenUpTo || this.#seen.has(id)) return false
    const tooOld = Date.now() / 1000 - MAX_AGE_S - CLOCK_SKEW_S
    for (const [oldId, oldIssuedAt] of this.#seen) {
      if (oldIssuedAt >= tooOld && this.#seen.size < MAX_REMEMBERED) break
      this.#seen.delete(oldId)
      this.#forgottenUpTo = Math.max(this.#forgottenUpTo, oldIssuedAt)
    }
    this.#seen.set(id, issuedAt)
    return true
  }
}

function withoutQuery(url: string): string {
  const { origin, pathname } = new URL(url)
  return origin + pathname
}

function digest(text: string): string {
  return createHash('sha256').update(text).digest('base64url')
}
