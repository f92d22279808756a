// From a deal to a contract: the one that the workload holds already, or a new one.

import { type Bar, barKey } from '../../../gate/bars.js'
import { entryFor, saveGrant } from '../../../gate/callers.js'
import type { Gate } from '../../../gate/gate.js'
import { consume } from '../../../gate/petitions.js'
import { bindingOf } from '../../../gate/ticket.js'
import { type Approval, approvalStatus, evidenceOf, refusalFor } from '../../../grants/approval.js'
import type { Evidence, Need } from '../../../grants/attestation.js'
import { type Grant, lineOf, statusOf } from '../../../grants/grant.js'
import { charge, type Quota, rateWait, type Usage, unused } from '../../../grants/meter.js'
import { CLASSES, type Class } from '../../../grants/operation.js'
import { Refusal } from '../../../grants/refusal.js'
import { APPROVALS, GRANTS, type Token } from '../../../store/kinds.js'
import { type Key, Kind, type Rows, type Tx } from '../../../store/store.js'
import { describeTerms } from './metadata.js'
import { classesOf, type Deal, onlyOf } from './offer.js'

/** Each exchange leaves a row behind for some minutes, so one subject may not make them without end. */
const EXCHANGES = { totals: {}, rate: { count: 3000, per_ms: 60_000 } } satisfies Quota
/** An expired token is kept this long, so that its bearer is told that it has expired. */
const TOKEN_MEMORY_MS = 10 * 60_000

/** A contract as its workload's row lists it. */
interface Held {
  id: string
  dpop: boolean
}

interface Live extends Held {
  grant: Grant
}

/** By site, subject and workload: the oldest first, and at most one that is live for each profile. */
const HOLDINGS = new Kind<Held[]>('holding')
/** By subject. */
const PACES = new Kind<Usage>('exchanges')

/** How writes under a contract are vouched for: by a rule that has passed, or by whose word. */
export type Vouching = { evidence: Evidence } | { need: Need; notes: string[] }

/** A token to make in the same step. */
export interface Minting {
  key: Key<Token>
  ttl_ms: number
  /** The thumbprint of the key that the asker has proved to hold. */
  boundTo: string | undefined
}

export interface Concluded {
  grant: Grant
  tokenEndsAt: number
}

export class Contracts {
  constructor(private readonly gate: Gate) {}

  /** The live contract that covers the deal, as far as this node knows without a transaction. */
  async held(deal: Deal): Promise<string | undefined> {
    const { store } = this.gate.core
    const id = (await store.peek(holdingKey(deal)))?.[0]?.id
    const grant = id === undefined ? undefined : await store.peek(GRANTS.key(id))
    return grant && statusOf([grant], store.now()) === 'active' ? id : undefined
  }

  /**
   * Until a contract ends, its workload gets that same contract, however spent. Its terms hold every class of the
   * offer, and one that is asked for later is opened there, once vouched for. Only a class that takes another profile
   * leads to a second contract. `unproved`: the contract demands DPoP.
   */
  async conclude(
    asked: Deal,
    vouching: Vouching | undefined,
    minting?: Minting,
  ): Promise<Concluded | Approval | Refusal | 'unproved'> {
    const { store } = this.gate.core
    const [holding, pace] = [holdingKey(asked), PACES.key(asked.holder.subject)]
    const known = (await store.view([holding], (rows) => rows.get(holding))) ?? []
    const knownKeys = known.map(({ id }) => GRANTS.key(id))
    const ofProfile = (live: Live[]): Live | undefined => live.find(({ grant }) => grant.profile === asked.profile)
    const earlier = await store.view(knownKeys, (rows) => ofProfile(liveOf(rows, known))?.id)
    // Whoever approves a further class is shown the terms that will hold, which are the first ones.
    const terms = (earlier && (await this.gate.callers.lineage(earlier))?.members[0]?.terms.terms) || asked.terms
    const deal = { ...asked, terms }
    const { holder, profile, purpose, actions } = deal
    const binding = bindingOf('contract', JSON.stringify([holder, profile, purpose, terms, actions]))
    const approvalKey = APPROVALS.key(binding)
    const attestation: Evidence[] = []
    const data = { classes: opened(deal) }
    const blueprint = this.gate.issuing.blueprint({ holder, profile, purpose, terms, door: 'site', attestation, data })
    const keys = [holding, pace, approvalKey, ...barKeys(deal), ...blueprint.keys, ...knownKeys]

    const result = await store.transact(minting ? [...keys, minting.key] : keys, (tx) => {
      if (tx.get(holding)?.at(-1)?.id !== known.at(-1)?.id) return 'raced'
      const live = liveOf(tx, tx.get(holding) ?? [])
      const own = ofProfile(live)
      if (own?.id !== earlier) return 'raced'
      const refusal = barred(tx, deal) ?? paced(tx, pace)
      if (refusal !== undefined) return refusal
      const held = live.find(({ grant }) => actions.every((kind) => openClasses(grant).includes(kind)))
      const dpop = held?.dpop ?? (own?.dpop || deal.dpop)
      if (dpop && minting !== undefined && minting.boundTo === undefined) return 'unproved'
      if (held !== undefined) return mint(tx, held.grant, deal, minting)
      if (!actions.every((kind) => classesOf(terms).includes(kind))) {
        return new Refusal('out_of_scope', "This workload's contract is older than that offer. Ask again when it ends.")
      }

      if (vouching !== undefined && 'evidence' in vouching) attestation.push(vouching.evidence)
      else if (vouching !== undefined) {
        const approval = tx.get(approvalKey)
        if (approval === undefined || approvalStatus(approval, tx.now) !== 'approved') return vouching
        consume(tx, approval)
        attestation.push(evidenceOf(approval))
      }
      const grant = own?.grant ?? blueprint.create(tx)
      if (own === undefined) grant.only = data
      else widen(tx, grant, deal, attestation)
      saveGrant(tx, grant)
      const contracts = new Map(live.map((one) => [one.id, one.dpop])).set(grant.id, dpop)
      // The row has no end of its own, since an operator may extend the contract.
      tx.put(
        holding,
        [...contracts].map(([id, dpop]) => ({ id, dpop })),
      )
      tx.announce(holding)
      return mint(tx, grant, deal, minting)
    })
    if (result === 'raced') return this.conclude(asked, vouching, minting)
    if (result === 'unproved' || result instanceof Refusal || 'grant' in result) return result
    return this.petition(deal, binding, result)
  }

  private async petition(
    deal: Deal,
    binding: string,
    { need, notes }: { need: Need; notes: string[] },
  ): Promise<Approval | Refusal> {
    const { holder, profile, purpose, terms } = deal
    const { agent, task, workload, subject, site } = holder
    const classes = opened(deal)
    const approval = await this.gate.approvals.ask({
      ...{ kind: 'contract', binding, tree: subject, needs: [need], notes, agent, task, workload, profile, purpose },
      ...{ door: 'site', class: classes.at(-1), operation: classes.join(' and '), target: site },
      args: describeTerms(onlyOf(terms, classes), ''),
    })
    return approval instanceof Refusal || approval.denial === undefined ? approval : refusalFor(approval)
  }
}

function holdingKey({ holder }: Deal): Key<Held[]> {
  return HOLDINGS.key(bindingOf(holder.site, holder.subject, holder.workload))
}

function barKeys({ holder }: Deal): Key<Bar>[] {
  return [barKey({ kind: 'workload', name: holder.workload }), barKey({ kind: 'subject', name: holder.subject })]
}

function barred(rows: Rows, deal: Deal): Refusal | undefined {
  const bar = barKeys(deal)
    .map((key) => rows.get(key))
    .find((found) => found !== undefined)
  const detail = `This ${bar?.kind} was revoked, and gets no contract until the site's operator lifts that. Stop.`
  return bar && new Refusal('revoked', detail, { reason: bar.reason })
}

function paced(tx: Tx, key: Key<Usage>): Refusal | undefined {
  const usage = tx.get(key) ?? unused()
  const retry_after_ms = rateWait(EXCHANGES.rate, usage, tx.now)
  if (retry_after_ms > 0) {
    const detail = `This subject has made ${EXCHANGES.rate.count} exchanges in a minute. Use a token until it expires.`
    return new Refusal('rate_limited', detail, { retry_after_ms })
  }
  charge(EXCHANGES, usage, {}, tx.now)
  tx.put(key, usage, tx.now + EXCHANGES.rate.per_ms)
  return undefined
}

function liveOf(rows: Rows, contracts: Held[]): Live[] {
  return contracts.flatMap((held) => {
    const grant = rows.get(GRANTS.key(held.id))
    return grant !== undefined && statusOf([grant], rows.now) === 'active' ? [{ ...held, grant }] : []
  })
}

/** The classes of its terms that a contract may use so far. */
export function openClasses({ only }: Grant): Class[] {
  return only?.classes ?? []
}

/** Reads need nobody's word, so they are open from the start. */
function opened({ terms, actions }: Deal): Class[] {
  return classesOf(terms).filter((kind) => kind === 'read' || actions.includes(kind))
}

/** An allowance's time and its clean record start when it is opened. */
function widen(tx: Tx, grant: Grant, { terms, actions }: Deal, attestation: Evidence[]): void {
  const before = openClasses(grant)
  const added = actions.filter((kind) => !before.includes(kind))
  for (const { name } of onlyOf(terms, added).allowances) {
    grant.lines[name] = { ...lineOf(grant, name), since: tx.now, strikes: grant.strikes }
  }
  grant.only = { classes: CLASSES.filter((kind) => before.includes(kind) || added.includes(kind)) }
  tx.announce(GRANTS.key(grant.id))
  tx.record({ ...entryFor('note', grant, undefined), door: 'site', action: 'widen', attestation, data: grant.only })
}

function mint(tx: Tx, grant: Grant, { actions, holder }: Deal, minting: Minting | undefined): Concluded {
  const expires_at = Math.min(grant.ends_at, tx.now + (minting?.ttl_ms ?? 0))
  if (minting !== undefined) {
    const token = { grant: grant.id, classes: actions, expires_at, audience: holder.site, bound_to: minting.boundTo }
    tx.put(minting.key, token, expires_at + TOKEN_MEMORY_MS)
  }
  return { grant, tokenEndsAt: expires_at }
}
