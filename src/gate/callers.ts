import type { Logger } from 'pino'
import { type Grant, type Identity, identityOf, type Member } from '../grants/grant.js'
import type { Usage } from '../grants/meter.js'
import type { PoolUsage } from '../grants/pool.js'
import { Refusal } from '../grants/refusal.js'
import { CompiledTerms } from '../grants/terms.js'
import type { Entry } from '../ledger/entry.js'
import { logFault } from '../store/faults.js'
import { Generations } from '../store/generations.js'
import { GRANTS, POOLS, TERMS, type Token, WORKLOADS } from '../store/kinds.js'
import { type Key, type Rows, type Store, StoreLost, StoreUnavailable, type Tx } from '../store/store.js'
import { tokenKey } from './tokens.js'

/** Of one generation of each cache. A grant or a token counts as one, and terms as one for each `TERMS_UNIT` characters. */
const MAX_CACHED = 200_000
const TERMS_UNIT = 256
const MAX_TOKEN_LENGTH = 64
const TRANSIENT_GRACE_MS = 60_000

/** What never changes about a grant and its ancestors, so it can be kept in memory on any node. */
export interface Lineage extends Readonly<Identity> {
  /** The id of the top of its tree; its own, if it has no parent. */
  readonly root: string
  readonly rootTask: string
  /** The grant first, the root last. */
  readonly members: readonly { readonly key: Key<Grant>; readonly terms: CompiledTerms }[]
  readonly keys: readonly Key<Grant>[]
  readonly poolId: string
  readonly poolKey: Key<PoolUsage>
  readonly workloadKey: Key<Usage> | undefined
}

/** Who is asking. Being identified says nothing of whether the grant is still active. */
export interface Caller {
  readonly grant: Lineage
  readonly token?: Token
}

/** Turns tokens into callers. */
export class Callers {
  private readonly lineages = new Generations<Lineage>(MAX_CACHED)
  private readonly compiled = new Generations<CompiledTerms>(MAX_CACHED)
  private readonly tokenKeys = new Generations<Key<Token>>(MAX_CACHED)

  constructor(private readonly store: Store) {}

  /** A token made for one audience is good nowhere else. Answers at once when all is in memory. */
  identify(secret: string | undefined, audience?: string): Caller | Refusal | Promise<Caller | Refusal> {
    if (secret === undefined) return new Refusal('no_grant', 'Send the token of a grant.')
    const token = this.store.peek(this.keyOf(secret))
    if (token instanceof Promise) return token.then((found) => this.holderOf(found, audience)).catch(refusalForOutage)
    return this.holderOf(token, audience)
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
    remember(this.lineages, id, lineage, shared ? 1 : sizeOf(terms))
    return lineage
  }

  /** Hashing the token again for each request would cost as much as drawing it. */
  private keyOf(secret: string): Key<Token> {
    const known = this.tokenKeys.find(secret)
    if (known !== undefined) return known.value
    const key = tokenKey(secret)
    // A copy, since a slice would keep the whole header alive.
    if (secret.length <= MAX_TOKEN_LENGTH) remember(this.tokenKeys, Buffer.from(secret).toString(), key, 1)
    return key
  }

  private holderOf(
    token: Token | undefined,
    audience: string | undefined,
  ): Caller | Refusal | Promise<Caller | Refusal> {
    if (token === undefined || (token.audience !== undefined && token.audience !== audience)) return unknownToken()
    if (token.expires_at !== undefined && this.store.now() >= token.expires_at) {
      return new Refusal('token_expired', 'The token has expired. Get a new one; the budget stays as it is.')
    }
    const grant = this.lineages.find(token.grant)?.value
    if (grant !== undefined) return { grant, token }
    return this.lineage(token.grant).then(
      (found) => (found ? { grant: found, token } : unknownToken()),
      refusalForOutage,
    )
  }

  private async terms(hash: string): Promise<CompiledTerms> {
    const cached = this.compiled.find(hash)?.value
    if (cached !== undefined) return cached
    const terms = await this.store.peek(TERMS.key(hash))
    if (terms === undefined) throw new Error(`the terms ${hash} are missing`)
    const compiled = new CompiledTerms(terms)
    remember(this.compiled, hash, compiled, sizeOf(compiled))
    return compiled
  }
}

function remember<V>(cache: Generations<V>, key: string, value: V, weight: number): void {
  cache.trim()
  cache.set(key, value, weight)
}

function sizeOf({ terms }: CompiledTerms): number {
  return Math.ceil(JSON.stringify(terms).length / TERMS_UNIT)
}

export function lineageFrom(grant: Grant, terms: CompiledTerms, parent: Lineage | undefined): Lineage {
  const { id, profile, task, workload, subject } = grant
  const members = [{ key: GRANTS.key(id), terms }, ...(parent?.members ?? [])]
  if (members.length !== grant.ancestors.length + 1) throw new Error(`an ancestor of grant ${id} is missing`)
  const poolId = subject === undefined ? profile : `${profile} ${subject}`
  return {
    root: parent?.root ?? id,
    ...identityOf(grant),
    rootTask: parent?.rootTask ?? task,
    members,
    keys: members.map(({ key }) => key),
    poolId,
    poolKey: POOLS.key(poolId),
    workloadKey: workload === undefined ? undefined : WORKLOADS.key(workload),
  }
}

/** The lineage's rows as they stand; undefined if it was transient and has been dropped. */
export function membersOf(rows: Rows, lineage: Lineage): [Member, ...Member[]] | undefined {
  const members: Member[] = []
  for (const { key, terms } of lineage.members) {
    const grant = rows.get(key)
    if (grant === undefined) return undefined
    members.push({ grant, terms })
  }
  // A lineage has at least the grant itself.
  return members as [Member, ...Member[]]
}

/** A grant and its ancestors, in a step that has declared them. */
export function lineageIn(tx: Tx, id: string): Grant[] {
  const ids = [id, ...(tx.get(GRANTS.key(id))?.ancestors ?? [])]
  return ids.flatMap((member) => tx.get(GRANTS.key(member)) ?? [])
}

/** A grant and its ancestors as this node last saw them; none, if there is no such grant. */
export async function lineageRows(store: Store, id: string | undefined): Promise<Grant[]> {
  const grant = id === undefined ? undefined : await store.peek(GRANTS.key(id))
  if (grant === undefined) return []
  const ancestors = await Promise.all(grant.ancestors.map((ancestor) => store.peek(GRANTS.key(ancestor))))
  return [grant, ...ancestors.filter((ancestor) => ancestor !== undefined)]
}

export function saveGrant(tx: Tx, grant: Grant, key: Key<Grant> = GRANTS.key(grant.id)): void {
  tx.put(key, grant, grant.transient && grant.ends_at + TRANSIENT_GRACE_MS)
}

/** The fields by which an entry names a grant. */
export function entryFor(
  event: Entry['event'],
  grant: Pick<Grant, 'id' | 'agent' | 'task' | 'workload'>,
  root: string | undefined,
): Entry {
  const { id, agent, task, workload } = grant
  return { time: undefined, event, grant: id, root: root === id ? undefined : root, agent, task, workload }
}

export function unknownToken(): Refusal {
  return new Refusal('no_grant', 'The token is not known here.')
}

export function unavailable(cause?: StoreUnavailable): Refusal {
  if (cause instanceof StoreLost) {
    const detail = "The gateway's ledger was deleted or replaced, so nothing was sent. Its operator must restart it."
    return new Refusal('store_unavailable', detail)
  }
  return new Refusal('store_unavailable', 'The gateway cannot reach its ledger, so nothing was sent. Retry shortly.')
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
