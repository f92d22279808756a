import { createHmac, randomBytes, randomUUID } from 'node:crypto'
import { isoDateOf } from '../../grants/dates.js'
import {
  childTerms,
  MAX_DEPTH,
  MAX_DESCENDANTS,
  type NarrowingSpec,
  narrowedTerms,
  unpricedLimit,
} from '../../grants/delegation.js'
import { type Grant, type Holder, whyEnded } from '../../grants/grant.js'
import { unused } from '../../grants/meters/meter.js'
import { Refusal } from '../../grants/refusal.js'
import type { Terms } from '../../grants/terms.js'
import type { Entry } from '../../ledger/entry.js'
import { fingerprintOf, termsHash } from '../../ledger/fingerprint.js'
import { type Key, Table, type Tx } from '../../store/store.js'
import { DESCENDANT_COUNTS, GRANTS, TERMS } from '../../store/tables.js'
import { unknownToken } from '../authenticate.js'
import { entryFor, type Lineage, membersOf, saveGrant } from '../lineage.js'
import type { Services } from '../services.js'
import { digestOf, newSecret, tokenKey } from '../tokens.js'
import { descendantKeys, liveDescendants, updateDescendantCounts } from './descendants.js'
import { chargeRecordQuota, recordQuotaKey } from './record-quota.js'

/** By the hash of a user's name and their idempotency key. */
const ISSUES = new Table<{ grant: string; request: string }>('issue')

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
  /** Of its terms and its holder's words, in characters. */
  size: number
  create(tx: Tx, parent?: Grant): Grant
}

export interface IssuedGrant {
  id: string
  token: string
}

export interface IssueRequest extends Pick<Holder, 'agent' | 'task'> {
  profile: string
  purpose?: string
  narrowing?: NarrowingSpec
  by: string
  /** A repeat by the same user under the same key gives the same grant and token. */
  idempotencyKey?: string
}

/** A grant's row as it starts. */
export function newGrant(
  facts: Omit<Grant, 'issued_at' | 'ends_at' | 'limits' | 'usage' | 'lines' | 'strikes'>,
  { ttl_ms, limits }: Terms,
  now: number,
  parent?: Grant,
): Grant {
  const ends_at = Math.min(now + ttl_ms, parent?.ends_at ?? Infinity)
  return { issued_at: now, ends_at, ...facts, limits, usage: unused(), lines: {}, strikes: 0 }
}

interface Digest {
  hash: string
  size: number
  /** The terms as the ledger may show them. */
  shown: Terms
}

/** Makes grants: from a profile, or from another grant. */
export class GrantIssuer {
  private readonly digests = new WeakMap<Terms, Digest>()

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
      saveGrant(tx, grant)
      tx.record({
        time: undefined,
        ...entryFor('issue', grant, grant.ancestors.at(-1)),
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
    const words = holder.agent.length + holder.task.length + (purpose?.length ?? 0)
    return { id, keys: [GRANTS.key(id), TERMS.key(hash)], size: size + words, create }
  }

  async issue(asked: IssueRequest): Promise<IssuedGrant | Refusal> {
    const { profile, agent, task, purpose, narrowing, by, idempotencyKey } = asked
    const { profiles } = this.services.config.value
    const whole = profiles.get(profile)
    if (whole === undefined) {
      return new Refusal(
        'not_found',
        `There is no profile "${profile}". The config has: ${[...profiles.keys()].join(', ') || 'none'}.`,
      )
    }
    const narrows = Object.values(narrowing ?? {}).some((part) => part !== undefined)
    const terms = narrowing !== undefined && narrows ? narrowedTerms(whole, narrowing) : whole
    if (terms instanceof Refusal) return terms
    const idle = unpricedLimit(narrowing?.limits, whole.allowances)
    if (idle !== undefined) return new Refusal('invalid_request', `limits: ${idle}.`)

    const prepared = this.prepare({ profile, holder: { agent, task }, purpose, terms, by })
    const once = idempotencyKey ? ISSUES.key(digestOf(JSON.stringify([by, idempotencyKey]))) : undefined
    const token = once === undefined ? newSecret('mgt') : await this.repeatableToken(once)
    const request = digestOf(JSON.stringify([profile, agent, task, purpose, narrowing]))
    return this.services.store.transact([...prepared.keys, tokenKey(token), ...(once ? [once] : [])], (tx) => {
      const earlier = once && tx.get(once)
      if (earlier?.request === request) return { id: earlier.grant, token }
      if (earlier !== undefined) return new Refusal('conflict', 'This idempotency key was used for another request.')
      const { id } = prepared.create(tx)
      tx.put(tokenKey(token), { grant: id })
      if (once !== undefined) tx.put(once, { grant: id, request })
      return { id, token }
    })
  }

  async delegate(
    parent: Lineage,
    holder: Partial<Pick<Grant, 'agent' | 'task' | 'purpose'>>,
    asked: NarrowingSpec,
  ): Promise<IssuedGrant | Refusal> {
    const { store } = this.services
    const [own, row] = [parent.members[0], await store.peek(GRANTS.key(parent.id))]
    if (own === undefined || row === undefined) return unknownToken()
    if (row.ancestors.length >= MAX_DEPTH) {
      return new Refusal('out_of_scope', `Delegation stops at a depth of ${MAX_DEPTH}, which this grant has reached.`)
    }
    // The row has the limits and the end time as an operator may have raised them.
    const terms = childTerms({ ...own.terms.terms, limits: row.limits, ttl_ms: row.ends_at - row.issued_at }, asked)
    if (terms instanceof Refusal) return terms
    const idle = unpricedLimit(asked.limits, parent.members.at(-1)?.terms.terms.allowances ?? [])
    if (idle !== undefined) return new Refusal('invalid_request', `limits: ${idle}.`)

    const { agent = parent.agent, task = parent.task, purpose = parent.purpose } = holder
    const { profile, workload, subject, site } = parent
    const prepared = this.prepare({
      profile,
      holder: { agent, task, workload, subject, site },
      purpose,
      terms,
      by: parent.id,
    })
    const token = newSecret('mgt')
    const above = [parent.id, ...row.ancestors]
    const key = tokenKey(token)
    const keys = [...parent.keys, ...descendantKeys(above), recordQuotaKey(parent.root), ...prepared.keys, key]
    return store.transact(keys, (tx) => {
      const grants = membersOf(tx, parent)?.map(({ grant }) => grant)
      const refusal = grants === undefined ? unknownToken() : whyEnded(grants, tx.now)
      if (refusal !== undefined) return refusal
      if (liveDescendants(tx.get(DESCENDANT_COUNTS.key(parent.root)), tx.now) >= MAX_DESCENDANTS) {
        const detail = `This tree has ${MAX_DESCENDANTS} live descendants, which is the limit. End some first.`
        return new Refusal('exhausted', detail, { meter: 'descendants' })
      }
      const excess = chargeRecordQuota(tx, parent.root, prepared.size)
      if (excess !== undefined) return excess
      const child = prepared.create(tx, grants?.[0])
      updateDescendantCounts(tx, above, [[child.ends_at, 1]])
      tx.put(key, { grant: child.id })
      return { id: child.id, token }
    })
  }

  /** No token is stored, so one that a repeat must get again, from any node, is derived from a key that they share. */
  private async repeatableToken(issue: string): Promise<string> {
    const key = await this.services.keyring.obtain('issue', () => randomBytes(32).toString('base64'))
    return `mgt_${createHmac('sha256', key).update(issue).digest('base64url')}`
  }

  private digest(terms: Terms): Digest {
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
