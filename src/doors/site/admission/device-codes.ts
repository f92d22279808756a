// Device codes (RFC 8628), with which a workload comes back for a contract that is waiting for approval.
import { randomBytes } from 'node:crypto'
import type { ServicesWith } from '../../../gate/open.js'
import { digestOf } from '../../../gate/tokens.js'
import { APPROVAL_TTL_MS, type Approval, approvalStatus, refusalFor } from '../../../grants/attestation/approval.js'
import type { Store } from '../../../store/store.js'
import { type Key, Table } from '../../../store/table.js'
import type { Site } from '../site.js'
import { DEVICE_PATH } from './metadata.js'
import { invalid, type OAuthBody, OAuthError } from './oauth-reply.js'
import type { Proposal } from './proposal.js'

/** How often a client may poll. The RFC's default of five seconds would keep an approved workload waiting. */
const POLL_INTERVAL_S = 1

/** Device codes, by their hash. */
const CODES = new Table<{ proposal: Key<Proposal>; approval?: string; expires_at: number }>('device')
/** Terms can be long and a workload may repeat its request, so the codes of one request share a row of this table. */
const PROPOSALS = new Table<Proposal>('proposal')

/** Stores a new code, and returns the reply that carries it. Without an `approval`, the contract already exists. */
export async function issueCode(store: Store, site: Site, proposal: Proposal, approval?: Approval): Promise<OAuthBody> {
  const { holder, actions } = proposal.deal
  const secret = randomBytes(32).toString('base64url')
  const key = CODES.key(digestOf(secret))
  const request = JSON.stringify([holder.site, holder.subject, holder.workload, actions, approval?.id])
  const proposalKey = PROPOSALS.key(digestOf(request))
  const expires_at = approval?.expires_at ?? store.now() + APPROVAL_TTL_MS
  // The rows outlast the code, so that its bearer is told that it has expired.
  const dropAt = expires_at + APPROVAL_TTL_MS
  await store.transact([key, proposalKey], (tx) => {
    tx.put(key, { proposal: proposalKey, approval: approval?.id, expires_at }, dropAt)
    tx.put(proposalKey, proposal, dropAt)
  })
  return {
    device_code: secret,
    user_code: approval?.id ?? 'APPROVED',
    verification_uri: site.url + DEVICE_PATH,
    expires_in: Math.floor((expires_at - store.now()) / 1000),
    interval: POLL_INTERVAL_S,
  }
}

/** Finds the proposal that a code stands for, once its approval is no longer pending. The code is not used up here. */
export async function pollCode(
  { store, approvals }: ServicesWith<'approvals'>,
  site: Site,
  secret: string,
): Promise<{ key: Key; proposal: Proposal } | OAuthError> {
  const key = CODES.key(digestOf(secret))
  const code = await store.view([key], (rows) => rows.get(key))
  const proposal = code && (await store.view([code.proposal], (rows) => rows.get(code.proposal)))
  if (code === undefined || proposal?.deal.holder.site !== site.name) {
    return invalid('The device code is not known here, or has been used.', 'invalid_grant')
  }
  const isOffered = site.offers.some(({ config }) => config.profile === proposal.deal.profile)
  const hasExpired = store.now() >= code.expires_at || !isOffered
  if (hasExpired) return invalid('The device code has expired. Ask again.', 'expired_token')
  const approval = code.approval === undefined ? undefined : await approvals.find(code.approval)
  const isPending = approval !== undefined && approvalStatus(approval, store.now()) === 'pending'
  if (isPending) return new OAuthError('authorization_pending', refusalFor(approval))
  return { key, proposal: { ...proposal, unacceptable: 'access_denied' } }
}
