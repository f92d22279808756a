// DPoP proofs (RFC 9449): each is checked as section 4.3 has it, and is good once, on whichever node.

import { calculateJwkThumbprint, EmbeddedJWK, jwtVerify } from 'jose'
import { digestOf } from '../../../gate/tokens.js'
import { aheadMs, dateOf } from '../../../grants/dates.js'
import { Refusal } from '../../../grants/refusal.js'
import type { Store, Tx } from '../../../store/store.js'
import { type Key, Table } from '../../../store/table.js'
import { CLOCK_SKEW_S } from './workload.js'

export const DPOP_ALGORITHMS = ['ES256', 'ES384', 'PS256', 'RS256', 'EdDSA', 'Ed25519']
const MAX_AGE_S = 60

/** By the hash of the key's thumbprint and the `jti`. */
const USED = new Table<true>('proof')

export interface Proof {
  thumbprint: string
  key: Key<true>
  /** From this time of the store on it is too old to be taken, and need not be remembered. */
  until: number
}

/** What a proof has to be for. */
export interface Use {
  method: string
  url: string
  token?: string
}

export function unproved(fault: string): Refusal {
  return new Refusal('no_grant', `A DPoP proof is needed: ${fault}.`, { reason: 'dpop' })
}

/** A proof's age is measured on the store's clock, so that nodes agree on it. */
export async function readProof(store: Store, header: unknown, { method, url, token }: Use): Promise<Proof | Refusal> {
  if (typeof header !== 'string') return unproved('send one DPoP header')
  const now = store.now()
  const { corrections } = store
  try {
    const { payload, protectedHeader } = await jwtVerify(header, EmbeddedJWK, {
      typ: 'dpop+jwt',
      algorithms: DPOP_ALGORITHMS,
      currentDate: new Date(dateOf(now, corrections)),
      maxTokenAge: MAX_AGE_S,
      clockTolerance: CLOCK_SKEW_S,
      requiredClaims: ['jti', 'htm', 'htu'],
    })
    const expected = withoutQuery(url)
    if (payload.htm !== method) return unproved(`htm must be ${method}`)
    if (withoutQuery(String(payload.htu)) !== expected) return unproved(`htu must be ${expected}`)
    if (token !== undefined && payload.ath !== digestOf(token)) return unproved('ath is not the hash of the token')
    // A proof from before the clock was set back may have been used and forgotten.
    const correctedAt = dateOf(corrections.at(-1)?.at ?? 0, corrections)
    if ((payload.iat ?? 0) < Math.floor(correctedAt / 1000)) return unproved('this one is too old')
    const thumbprint = await calculateJwkThumbprint(protectedHeader.jwk ?? {})
    const until = Math.ceil((payload.iat ?? 0) + MAX_AGE_S + CLOCK_SKEW_S + 1) * 1000 + aheadMs(corrections)
    return { thumbprint, key: USED.key(digestOf(`${thumbprint} ${payload.jti}`)), until }
  } catch (error) {
    return unproved(error instanceof Error ? error.message : String(error))
  }
}

/** Anyone can make a proof, so call this only once it is known whose it is: a stranger's must leave no row. */
export function useProof(tx: Tx, { key, until }: Proof): Refusal | undefined {
  if (tx.now >= until) return unproved('this one is too old')
  if (tx.get(key) !== undefined) return unproved('this one was used before')
  tx.put(key, true, until)
  return undefined
}

function withoutQuery(url: string): string {
  const { origin, pathname } = new URL(url)
  return origin + pathname
}
