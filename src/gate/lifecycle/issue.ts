import { createHmac, randomBytes, randomUUID } from 'node:crypto'
import { isoDateOf } from '../../grants/dates.js'
import {
  childTerms,
  MAX_DELEGATION_DEPTH,
  MAX_DESCENDANTS,
  type NarrowingSpec,
  narrowedTerms,
  unpricedLimit,
} from '../../grants/delegation.js'
import type { Grant } from '../../grants/grant.js'
import type { Holder } from '../../grants/identity.js'
import { emptyUsage } from '../../grants/meters/meter.js'
import { Refusal } from '../../grants/refusal.js'
import type { Terms } from '../../grants/terms.js'
import type { Entry } from '../../ledger/entry.js'
import { fingerprintOf, termsHash } from '../../ledger/fingerprint.js'
import type { Tx } from '../../store/store.js'
import type { Key } from '../../store/table.js'
import { DESCENDANT_COUNTS, GRANTS, ISSUES, TERMS, UNUSED_TERMS } from '../../store/tables.js'
import { unknownToken } from '../authenticate.js'
import { entryFor, type Lineage, saveGrant } from '../lineage.js'
import type { Services } from '../services.js'
import { digestOf, newSecret, tokenKey } from '../tokens.js'
import { descendantKeys, liveDescendants, updateDescendantCounts } from './descendants.js'
import { endedIn } from './queries.js'
import { chargeRecordQuota, recordQuotaKey } from './record-quota.js'

/** Everything that a new grant is made from, and what its `issue` entry says of how it came about. */
export interface GrantSpec
  extends Pick<Grant, 'profile' | 'purpose' | 'only' | 'transient'>,
    Pick<Entry, 'by' | 'door' | 'attestation'> {
  holder: Holder
  terms: Terms
}

/** A grant that is ready to be made in a step of the caller's own, which declares `keys`. */
export interface PreparedGrant {
  id: string
  keys: Key[]
  /** How many characters the grant's terms, agent, task and purpose take, for the record quota. */
  size: number
  create(tx: Tx, parent?: Grant): Grant
}

export interface IssuedGrant {
  id: string
  token: string
}

/** A user's request for a root grant of a profile. */
export interface IssueRequest extends Pick<Holder, 'agent' | 'task'> {
  profile: string
  purpose?: string
  narrowing?: NarrowingSpec
  by: string
  /** A repeat by the same user under the same key gives the same grant and token. */
  idempotencyKey?: string
}

/** Builds a new grant's row. A child ends no later than its parent. */
export function newGrant(
  facts: Omit<Grant, 'issued_at' | 'ends_at' | 'limits' | 'usage' | 'lines' | 'strikes'>,
  { ttl_ms, limits }: Terms,
  now: number,
  parent?: Grant,
): Grant {
  const ends_at = Math.min(now + ttl_ms, parent?.ends_at ?? Infinity)
  return { issued_at: now, ends_at, ...facts, limits, usage: emptyUsage(), lines: {}, strikes: 0 }
}

/** What is worked out once for each object of terms, since many grants share one. */
interface TermsDigest {
  hash: string
  size: number
  /** The terms as the ledger may show them. */
  shown: Terms
}

/** Makes grants: from a profile, or from another grant. */
export class GrantIssuer {
  private readonly digests = new WeakMap<Terms, TermsDigest>()

  constructor(private readonly services: Services) {}

  prepare({ holder, terms, profile, purpose: declared, only, transient, ...recorded }: GrantSpec): PreparedGrant {
    const { store, config, redactor } = this.services
    const purpose = declared && redactor.text(declared)
    // The time comes first so that ids sort by age.
    const id = `g_${store.now().toString(36).padStart(9, '0')}${randomUUID().slice(-12)}`
    const { hash, size, shown } = this.digest(terms)
    const create = (tx: Tx, parent?: Grant): Grant => {
      const ancestors = parent === undefined ? [] : [parent.id, ...parent.ancestors]
      const facts = { id, profile, ...holder, purpose, terms: hash, ancestors, only, transient }
      const grant = newGrant(facts, terms, tx.now, parent)
      if (tx.get(TERMS.key(hash)) === undefined) tx.put(TERMS.key(hash), terms)
      if (tx.get(UNUSED_TERMS.key(hash)) !== undefined) tx.delete(UNUSED_TERMS.key(hash))
      saveGrant(tx, grant)
      tx.record({
        ...entryFor('issue', grant),
        profile,
        purpose,
        parent: parent?.id,
        expires_at: isoDateOf(grant.ends_at, tx.corrections),
        ...recorded,
        terms: shown,
        config: config.value.hash,
        data: only,
        transient,
        ...fingerprintOf(grant),
      })
      return grant
    }
    const textLength = holder.agent.length + holder.task.length + (purpose?.length ?? 0)
    return { id, keys: [GRANTS.key(id), TERMS.key(hash), UNUSED_TERMS.key(hash)], size: size + textLength, create }
  }

  async issue(asked: IssueRequest): Promise<IssuedGrant | Refusal> {
    const { profile, agent, task, purpose, narrowing, by, idempotencyKey } = asked
    const { profiles } = this.services.config.value
    const profileTerms = profiles.get(profile)
    if (profileTerms === undefined) {
      const names = [...profiles.keys()].join(', ') || 'none'
      return new Refusal('not_found', `There is no profile "${profile}". The config has: ${names}.`)
    }
    const narrows = Object.values(narrowing ?? {}).some((part) => part !== undefined)
    const terms = narrowing !== undefined && narrows ? narrowedTerms(profileTerms, narrowing) : profileTerms
    if (terms instanceof Refusal) return terms
    const unpriced = unpricedLimit(narrowing?.limits, profileTerms.allowances)
    if (unpriced !== undefined) return new Refusal('invalid_request', `limits: ${unpriced}.`)

    const prepared = this.prepare({ profile, holder: { agent, task }, purpose, terms, by })
    const idempotencyRow = idempotencyKey ? ISSUES.key(digestOf(JSON.stringify([by, idempotencyKey]))) : undefined
    const token = idempotencyRow === undefined ? newSecret('mgt') : await this.repeatableToken(idempotencyRow)
    const request = digestOf(JSON.stringify([profile, agent, task, purpose, narrowing]))
    const keys = [...prepared.keys, tokenKey(token), ...(idempotencyRow ? [idempotencyRow] : [])]
    return this.services.store.transact(keys, (tx) => {
      const earlier = idempotencyRow && tx.get(idempotencyRow)
      if (earlier?.request === request) return { id: earlier.grant, token }
      if (earlier !== undefined) return new Refusal('conflict', 'This idempotency key was used for another request.')
      const { id } = prepared.create(tx)
      tx.put(tokenKey(token), { grant: id })
      if (idempotencyRow !== undefined) tx.put(idempotencyRow, { grant: id, request })
      return { id, token }
    })
  }

  /** Issues a child grant. Whatever `names` or `asked` leaves out is inherited from the parent. */
  async delegate(
    parent: Lineage,
    names: Partial<Pick<Grant, 'agent' | 'task' | 'purpose'>>,
    asked: NarrowingSpec,
  ): Promise<IssuedGrant | Refusal> {
    const { store } = this.services
    const [own] = parent.members
    const row = await store.peek(GRANTS.key(parent.id))
    if (own === undefined || row === undefined) return unknownToken()
    if (row.ancestors.length >= MAX_DELEGATION_DEPTH) {
      return new Refusal(
        'out_of_scope',
        `Delegation stops at a depth of ${MAX_DELEGATION_DEPTH}, which this grant has reached.`,
      )
    }
    // The row has the limits and the end time as an operator may have raised them.
    const terms = childTerms({ ...own.terms.source, limits: row.limits, ttl_ms: row.ends_at - row.issued_at }, asked)
    if (terms instanceof Refusal) return terms
    const unpriced = unpricedLimit(asked.limits, parent.members.at(-1)?.terms.source.allowances ?? [])
    if (unpriced !== undefined) return new Refusal('invalid_request', `limits: ${unpriced}.`)

    const { agent = parent.agent, task = parent.task, purpose = parent.purpose } = names
    const { profile, workload, subject, site } = parent
    const holder = { agent, task, workload, subject, site }
    const prepared = this.prepare({ profile, holder, purpose, terms, by: parent.id })
    const token = newSecret('mgt')
    const ancestors = [parent.id, ...row.ancestors]
    const key = tokenKey(token)
    const keys = [...parent.keys, ...descendantKeys(ancestors), recordQuotaKey(parent.root), ...prepared.keys, key]
    return store.transact(keys, (tx) => {
      const ended = endedIn(tx, parent)
      if (ended !== undefined) return ended
      if (liveDescendants(tx.get(DESCENDANT_COUNTS.key(parent.root)), tx.now) >= MAX_DESCENDANTS) {
        const detail = `This tree has ${MAX_DESCENDANTS} live descendants, which is the limit. End some first.`
        return new Refusal('exhausted', detail, { meter: 'descendants' })
      }
      const overQuota = chargeRecordQuota(tx, parent.root, prepared.size)
      if (overQuota !== undefined) return overQuota
      const child = prepared.create(tx, tx.get(own.key))
      updateDescendantCounts(tx, ancestors, { endsAt: child.ends_at, count: 1 })
      tx.put(key, { grant: child.id })
      return { id: child.id, token }
    })
  }

  /**
   * A repeated request must get the same token from any node. No token is stored, so it is derived from a shared key.
   */
  private async repeatableToken(issue: string): Promise<string> {
    const key = await this.services.keyring.obtain('issue', () => randomBytes(32).toString('base64'))
    return `mgt_${createHmac('sha256', key).update(issue).digest('base64url')}`
  }

  private digest(terms: Terms): TermsDigest {
    const known = this.digests.get(terms)
    if (known !== undefined) return known
    const { redactor } = this.services
    const json = JSON.stringify(terms)
    // An engine's URL or a rule may hold a secret.
    const redact = (_: string, value: unknown): unknown => (typeof value === 'string' ? redactor.text(value) : value)
    const shown = redactor.text(json) === json ? terms : JSON.parse(json, redact)
    const digest = { hash: termsHash(json), size: json.length, shown }
    this.digests.set(terms, digest)
    return digest
  }
}
