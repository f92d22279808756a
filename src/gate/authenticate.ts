import type { Logger } from 'pino'
import { Refusal } from '../grants/refusal.js'
import { CompiledTerms } from '../grants/terms.js'
import { logFault } from '../store/faults.js'
import { type Key, type Store, StoreUnavailable, unavailable } from '../store/store.js'
import { GRANTS, TERMS, type Token } from '../store/tables.js'
import { TwoGenerationCache } from '../store/two-generation-cache.js'
import { type Lineage, lineageFrom } from './lineage.js'
import { tokenKey } from './tokens.js'

/** Of one generation of each cache. A grant or a token counts as one, and terms as one for each `TERMS_UNIT` characters. */
const MAX_CACHED = 200_000
const TERMS_UNIT = 256
const MAX_TOKEN_LENGTH = 64
export const TRANSIENT_GRACE_MS = 60_000

/** Who is asking. Being identified says nothing of whether the grant is still active. */
export interface Caller {
  readonly grant: Lineage
  readonly token?: Token
}

/** Turns tokens into callers. */
export class Authenticator {
  private readonly lineages = new TwoGenerationCache<Lineage>(MAX_CACHED)
  private readonly compiled = new TwoGenerationCache<CompiledTerms>(MAX_CACHED)
  private readonly tokenKeys = new TwoGenerationCache<Key<Token>>(MAX_CACHED)

  constructor(private readonly store: Store) {}

  /** A token made for one audience is good nowhere else. */
  async identify(secret: string | undefined, audience?: string): Promise<Caller | Refusal> {
    if (secret === undefined) return new Refusal('no_grant', 'Send the token of a grant.')
    try {
      const token = await this.store.peek(this.keyOf(secret))
      if (token === undefined || (token.audience !== undefined && token.audience !== audience)) return unknownToken()
      if (token.expires_at !== undefined && this.store.now() >= token.expires_at) {
        return new Refusal('token_expired', 'The token has expired. Get a new one; the budget stays as it is.')
      }
      const grant = this.lineages.find(token.grant)?.value ?? (await this.lineage(token.grant))
      return grant === undefined ? unknownToken() : { grant, token }
    } catch (error) {
      return refusalForOutage(error)
    }
  }

  /** By id, for those who act on a grant without its token. */
  async lineage(id: string): Promise<Lineage | undefined> {
    const cached = this.lineages.find(id)?.value
    const grant = cached === undefined ? await this.store.peek(GRANTS.key(id)) : undefined
    if (grant === undefined) return cached
    const parent = grant.ancestors[0] === undefined ? undefined : await this.lineage(grant.ancestors[0])
    const shared = this.compiled.find(grant.terms) !== undefined
    const terms = await this.terms(grant.terms)
    const lineage = lineageFrom(grant, terms, parent)
    // A lineage keeps its terms in memory, so it answers for those that were compiled for it.
    this.lineages.set(id, lineage, shared ? 1 : sizeOf(terms))
    return lineage
  }

  /** Hashing the token again for each request would cost as much as drawing it. */
  private keyOf(secret: string): Key<Token> {
    const known = this.tokenKeys.find(secret)
    if (known !== undefined) return known.value
    const key = tokenKey(secret)
    // A copy, since a slice would keep the whole header alive.
    if (secret.length <= MAX_TOKEN_LENGTH) this.tokenKeys.set(Buffer.from(secret).toString(), key, 1)
    return key
  }

  private async terms(hash: string): Promise<CompiledTerms> {
    const cached = this.compiled.find(hash)?.value
    if (cached !== undefined) return cached
    const terms = await this.store.peek(TERMS.key(hash))
    if (terms === undefined) throw new Error(`the terms ${hash} are missing`)
    const compiled = new CompiledTerms(terms)
    this.compiled.set(hash, compiled, sizeOf(compiled))
    return compiled
  }
}

function sizeOf({ terms }: CompiledTerms): number {
  return Math.ceil(JSON.stringify(terms).length / TERMS_UNIT)
}

export function unknownToken(): Refusal {
  return new Refusal('no_grant', 'The token is not known here.')
}

/** What a request is told that the store's outage ends midway. */
export function cutByOutage(): Refusal {
  const detail =
    'The gateway cannot reach its ledger, so it cut this request short. If it was sent, it may have been carried out.'
  return new Refusal('store_unavailable', detail)
}

/** What a client is told of the store's outage. Any other exception is thrown on. */
export function refusalForOutage(error: unknown): Refusal {
  if (error instanceof StoreUnavailable) return unavailable(error)
  throw error
}

/** What a client is told of any exception. One that is not the store's outage is logged. */
export function refusalForFault(error: unknown, log: Logger): Refusal {
  if (error instanceof StoreUnavailable) return unavailable(error)
  logFault(log, error, 'a request failed')
  return new Refusal('internal_error', 'The gateway failed on this request. Its log has the cause.')
}
