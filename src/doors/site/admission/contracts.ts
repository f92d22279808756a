// From a deal to a contract: the one that the workload holds already, or a new one.

import { consume } from '../../../gate/approvals/steps.js'
import type { Caller } from '../../../gate/authenticate.js'
import { recordChange } from '../../../gate/lifecycle/amend.js'
import { barKey } from '../../../gate/lifecycle/bars.js'
import { approvalKeyOf } from '../../../gate/match.js'
import type { ServicesWith } from '../../../gate/open.js'
import { type Approval, approvalStatus, evidenceOf, refusalFor } from '../../../grants/attestation/approval.js'
import type { Evidence, RequiredApproval } from '../../../grants/attestation/attestation.js'
import { type Grant, statusOf, usageOf } from '../../../grants/grant.js'
import { charge, emptyUsage, type Quota, rateWaitMs, type Usage } from '../../../grants/meters/meter.js'
import { CLASSES, type Class } from '../../../grants/operation.js'
import { Refusal } from '../../../grants/refusal.js'
import type { Terms } from '../../../grants/terms.js'
import type { Rows, Tx } from '../../../store/store.js'
import { type Key, Table } from '../../../store/table.js'
import { APPROVALS, GRANTS, type Token } from '../../../store/tables.js'
import { type Proof, unproved, useProof } from '../auth/dpop.js'
import { contractIndexKey, type LiveContract, liveOf, openClasses, saveContractIndex } from './contract-index.js'

import { describeTerms } from './metadata.js'
import { type AgreedTerms, classesOf, onlyOf } from './offer.js'

/** Each exchange leaves a row behind for some minutes, so one subject may not make them without end. */
const EXCHANGES = { totals: {}, rate: { count: 3000, per_ms: 60_000 } } satisfies Quota
/** An expired token is kept this long, so that its bearer is told that it has expired. */
const TOKEN_MEMORY_MS = 10 * 60_000

/** By subject. */
const PACES = new Table<Usage>('exchanges')

interface Needed {
  need: RequiredApproval
  notes: string[]
}

/** How writes under a contract are vouched for: by a rule that has passed, or by whose word. */
export type WriteAttestation = { evidence: Evidence } | Needed

/** A token to make in the same step, and what is good for only one. */
export interface TokenOptions {
  key: Key<Token>
  ttl_ms: number
  proof: Proof | undefined
  code: Key | undefined
}

export interface IssuedContract {
  grant: Grant
  tokenEndsAt: number
}

export class ContractIssuer {
  constructor(private readonly services: ServicesWith<'authenticator' | 'issuer' | 'approvals'>) {}

  /** For one who reads with no token. It takes a transaction only to make the contract. */
  async reader(deal: AgreedTerms): Promise<Caller | Refusal | undefined> {
    const { store } = this.services
    const [first] = (await store.peek(contractIndexKey(deal))) ?? []
    let grant = first && (await store.peek(GRANTS.key(first.id)))
    if (grant === undefined || statusOf([grant], store.now()) !== 'active') {
      const made = await this.issue(deal, undefined)
      if (made instanceof Refusal) return made
      grant = 'tokenEndsAt' in made ? made.grant : undefined
    }
    const lineage = grant && (await this.services.authenticator.lineage(grant.id))
    return lineage && { grant: lineage }
  }

  /**
   * Until a contract ends, its workload gets that same contract, however spent. Its terms hold every class of the
   * offer, and one that is asked for later is opened there, once vouched for. Only a class that takes another profile
   * leads to a second contract.
   */
  async issue(
    asked: AgreedTerms,
    vouching?: WriteAttestation,
    minting?: TokenOptions,
  ): Promise<IssuedContract | Approval | Refusal> {
    const { store } = this.services
    const [holding, pace] = [contractIndexKey(asked), PACES.key(asked.holder.subject)]
    const known = (await store.view([holding], (rows) => rows.get(holding))) ?? []
    const knownKeys = known.map(({ id }) => GRANTS.key(id))
    const ofProfile = (live: LiveContract[]): LiveContract | undefined =>
      live.find(({ grant }) => grant.profile === asked.profile)
    const earlier = known[0] && (await store.view(knownKeys, (rows) => ofProfile(liveOf(rows, known))?.id))
    // Whoever approves a further class is shown the terms that will hold, which are the first ones.
    const deal = earlier === undefined ? asked : { ...asked, terms: await this.termsOf(earlier) }
    const { holder, profile, purpose, terms, actions } = deal
    const attestation: Evidence[] = []
    const only = { classes: opened(deal) }
    const prepared = this.services.issuer.prepare({ holder, profile, purpose, terms, only, door: 'site', attestation })
    const keys = [holding, pace, ...deal.knownAs.map(barKey), ...prepared.keys, ...knownKeys, ...keysOf(minting)]
    if (vouching !== undefined) keys.push(APPROVALS.key(bindingFor(deal)))

    const result = await store.transact(keys, (tx) => {
      if (tx.get(holding)?.at(-1)?.id !== known.at(-1)?.id) return 'raced'
      const live = liveOf(tx, tx.get(holding) ?? [])
      const own = ofProfile(live)
      if (own?.id !== earlier) return 'raced'
      const held = live.find(({ grant }) => actions.every((kind) => openClasses(grant).includes(kind)))
      const dpop = held?.dpop ?? (own?.dpop || deal.dpop)
      const refusal = barred(tx, deal) ?? paced(tx, pace) ?? (minting && unmintable(tx, minting, dpop))
      if (refusal !== undefined) return refusal
      if (held !== undefined) return mint(tx, held.grant, deal, minting)
      if (!actions.every((kind) => classesOf(terms).includes(kind))) {
        return new Refusal('out_of_scope', "This workload's contract is older than that offer. Ask again when it ends.")
      }

      const vouched = vouching && vouchedBy(tx, deal, vouching)
      if (vouched !== undefined && 'need' in vouched) return vouched
      if (vouched !== undefined) attestation.push(vouched.evidence)
      const grant = own?.grant ?? prepared.create(tx)
      if (own !== undefined) widen(tx, grant, deal, attestation)
      saveContractIndex(tx, holding, live, { id: grant.id, dpop })
      return mint(tx, grant, deal, minting)
    })
    if (result === 'raced') return this.issue(asked, vouching, minting)
    return 'need' in result ? this.petition(deal, result) : result
  }

  async termsOf(contract: string): Promise<Terms> {
    const terms = (await this.services.authenticator.lineage(contract))?.members[0]?.terms.terms
    if (terms === undefined) throw new Error(`the contract ${contract} is missing`)
    return terms
  }

  private async petition(deal: AgreedTerms, { need, notes }: Needed): Promise<Approval | Refusal> {
    const { holder, profile, purpose, terms } = deal
    const { agent, task, workload, subject, site } = holder
    const classes = opened(deal)
    const approval = await this.services.approvals.ask({
      kind: 'contract',
      binding: bindingFor(deal),
      tree: subject,
      needs: [need],
      notes,
      agent,
      task,
      workload,
      profile,
      purpose,
      door: 'site',
      class: classes.at(-1),
      operation: classes.join(' and '),
      target: site,
      args: describeTerms(onlyOf(terms, classes), ''),
    })
    return approval instanceof Refusal || approval.denial === undefined ? approval : refusalFor(approval)
  }
}

/** What an approval covers. */
function bindingFor({ holder, profile, purpose, terms, actions }: AgreedTerms): string {
  return approvalKeyOf('contract', JSON.stringify([holder, profile, purpose, terms, actions]))
}

function barred(rows: Rows, { knownAs }: AgreedTerms): Refusal | undefined {
  const bar = knownAs.map((party) => rows.get(barKey(party))).find((found) => found !== undefined)
  const detail = `This ${bar?.kind} was revoked, and gets no contract until the site's operator lifts that. Stop.`
  return bar && new Refusal('revoked', detail, { reason: bar.reason })
}

function paced(tx: Tx, key: Key<Usage>): Refusal | undefined {
  const usage = tx.get(key) ?? emptyUsage()
  const retry_after_ms = rateWaitMs(EXCHANGES.rate, usage, tx.now)
  if (retry_after_ms > 0) {
    const detail = `This subject has made ${EXCHANGES.rate.count} exchanges in a minute. Use a token until it expires.`
    return new Refusal('rate_limited', detail, { retry_after_ms })
  }
  charge(EXCHANGES, usage, {}, tx.now)
  tx.put(key, usage, tx.now + EXCHANGES.rate.per_ms)
  return undefined
}

/** Uses up the approval, if it has been given. Otherwise the need stands. */
function vouchedBy(tx: Tx, deal: AgreedTerms, vouching: WriteAttestation): WriteAttestation {
  const approval = 'need' in vouching ? tx.get(APPROVALS.key(bindingFor(deal))) : undefined
  if (approval === undefined || approvalStatus(approval, tx.now) !== 'approved') return vouching
  consume(tx, approval)
  return { evidence: evidenceOf(approval) }
}

/** Reads need nobody's word, so they are open from the start. */
function opened({ terms, actions }: AgreedTerms): Class[] {
  return classesOf(terms).filter((kind) => kind === 'read' || actions.includes(kind))
}

/** An allowance's time and its clean record start when it is opened. */
function widen(tx: Tx, grant: Grant, { terms, actions }: AgreedTerms, attestation: Evidence[]): void {
  const before = openClasses(grant)
  const added = actions.filter((kind) => !before.includes(kind))
  for (const { name } of onlyOf(terms, added).allowances) {
    grant.lines[name] = { ...usageOf(grant, name), since: tx.now, strikes: grant.strikes }
  }
  grant.only = { classes: CLASSES.filter((kind) => before.includes(kind) || added.includes(kind)) }
  recordChange(tx, grant, { event: 'note', door: 'site', action: 'widen', attestation, data: grant.only })
}

function keysOf(minting: TokenOptions | undefined): Key[] {
  return [minting?.key, minting?.proof?.key, minting?.code].filter((key) => key !== undefined)
}

/** Why no token can be made, if none can. The proof is used up either way. */
function unmintable(tx: Tx, { proof, code }: TokenOptions, needsProof: boolean): Refusal | undefined {
  if (code !== undefined && tx.get(code) === undefined) return new Refusal('conflict', 'The device code has been used.')
  if (proof !== undefined) return useProof(tx, proof)
  return needsProof ? unproved('this offer binds its tokens to a key') : undefined
}

function mint(
  tx: Tx,
  grant: Grant,
  { actions, holder }: AgreedTerms,
  minting: TokenOptions | undefined,
): IssuedContract {
  const expires_at = Math.min(grant.ends_at, tx.now + (minting?.ttl_ms ?? 0))
  if (minting !== undefined) {
    const { key, proof, code } = minting
    const token = { grant: grant.id, classes: actions, expires_at, audience: holder.site, bound_to: proof?.thumbprint }
    tx.put(key, token, expires_at + TOKEN_MEMORY_MS)
    if (code !== undefined) tx.delete(code)
  }
  return { grant, tokenEndsAt: expires_at }
}
