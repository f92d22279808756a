import { LRUCache } from 'lru-cache'
import { Refusal } from '../grants/refusal.js'
import { CompiledTerms } from '../grants/terms.js'
import { refusalForOutage } from '../store/faults.js'
import type { Store } from '../store/store.js'
import type { Key } from '../store/table.js'
import { GRANTS, TERMS, type Token } from '../store/tables.js'
import { TwoGenerationCache } from '../store/two-generation-cache.js'
import { type Lineage, lineageFrom } from './lineage.js'
import { tokenKey } from './tokens.js'

/**
 * Bounds one generation of each cache, by weight. A grant weighs one, and terms weigh one for each
 * `TERMS_UNIT` characters of their JSON. Both values are round guesses.
 */
const MAX_CACHED = 200_000
const TERMS_UNIT = 256
/** How many tokens have their digests kept. A round guess. */
const MAX_DIGESTS = 4096

/** Who is asking. Being identified says nothing of whether the grant is still active. */
export interface Caller {
  readonly grant: Lineage
  readonly token?: Token
}

/** Turns tokens into callers. It caches only what never changes about a grant: its ancestors and its compiled terms. */
export class Authenticator {
  private readonly lineages = new TwoGenerationCache<Lineage>(MAX_CACHED)
  private readonly compiled = new TwoGenerationCache<CompiledTerms>(MAX_CACHED)
  /** The rows' keys of the tokens in use, by their secrets. A digest costs a fiftieth of a whole request. */
  private readonly tokenKeys = new LRUCache<string, Key<Token>>({ max: MAX_DIGESTS })

  constructor(private readonly store: Store) {}

  /** Finds whose token this is. A token that was made for one audience is good nowhere else. */
  async identify(secret: string | undefined, audience?: string): Promise<Caller | Refusal> {
    if (secret === undefined) return new Refusal('no_grant', 'Send the token of a grant.')
    try {
      const knownKey = this.tokenKeys.get(secret)
      const key = knownKey ?? tokenKey(secret)
      const token = await this.store.peek(key)
      // The secret is copied, since it may be a slice that keeps a whole header in memory.
      if (token !== undefined && knownKey === undefined) this.tokenKeys.set(structuredClone(secret), key)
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

  /** Finds a grant by its id, for those who act on it without its token. */
  async lineage(id: string): Promise<Lineage | undefined> {
    const cached = this.lineages.find(id)?.value
    const grant = cached === undefined ? await this.store.peek(GRANTS.key(id)) : undefined
    if (grant === undefined) return cached
    const parent = grant.ancestors[0] === undefined ? undefined : await this.lineage(grant.ancestors[0])
    const wasCompiled = this.compiled.find(grant.terms) !== undefined
    const terms = await this.terms(grant.terms)
    const lineage = lineageFrom(grant, terms, parent)
    // A lineage keeps its terms in memory, so terms that were compiled for it count toward its weight.
    this.lineages.set(id, lineage, wasCompiled ? 1 : weightOf(terms))
    return lineage
  }

  private async terms(hash: string): Promise<CompiledTerms> {
    const cached = this.compiled.find(hash)?.value
    if (cached !== undefined) return cached
    const terms = await this.store.peek(TERMS.key(hash))
    if (terms === undefined) throw new Error(`the terms ${hash} are missing`)
    const compiled = new CompiledTerms(terms)
    this.compiled.set(hash, compiled, weightOf(compiled))
    return compiled
  }
}

function weightOf({ source }: CompiledTerms): number {
  return Math.ceil(JSON.stringify(source).length / TERMS_UNIT)
}

export function unknownToken(): Refusal {
  return new Refusal('no_grant', 'The token is not known here.')
}
