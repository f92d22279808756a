import type { Approval, Attempt } from '../grants/approval.js'
import type { Grant } from '../grants/grant.js'
import type { Usage } from '../grants/meter.js'
import type { Class } from '../grants/operation.js'
import type { PoolUsage } from '../grants/pool.js'
import type { Terms } from '../grants/terms.js'
import { Kind } from './store.js'

/** It points at a grant. Counters and revocation are the grant's, so a new token resets nothing. */
export interface Token {
  grant: string
  classes?: Class[]
  expires_at?: number
  /** If set, the token is good only where this audience is asked for: at one site. */
  audience?: string
  /** The thumbprint of a key that the bearer must prove to hold. */
  bound_to?: string
}

/** The calls of one tree that are identical, irreversible, and running or of unknown outcome. */
export type Attempts = Attempt[]

/** Live descendants, counted by the minute in which they end, so that expiry needs no write. */
export type Brood = Record<string, number>

export const GRANTS = new Kind<Grant>('grant')
/** By the hash of their JSON. */
export const TERMS = new Kind<Terms>('terms')
/** By the hash of the secret, which is stored nowhere. */
export const TOKENS = new Kind<Token>('token')
/** By profile, or by `PROFILE SUBJECT` for contracts. */
export const POOLS = new Kind<PoolUsage>('pool')
export const WORKLOADS = new Kind<Usage>('workload')
export const BROODS = new Kind<Brood>('brood')
export const ATTEMPTS = new Kind<Attempts>('attempts')
/** By binding. */
export const APPROVALS = new Kind<Approval>('approval')
