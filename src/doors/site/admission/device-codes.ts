// RFC 8628's device codes, by which an asker comes back for a proposal.
import { randomBytes } from 'node:crypto'
import { digestOf } from '../../../gate/tokens.js'
import { APPROVAL_TTL_MS, type Approval } from '../../../grants/attestation/approval.js'
import type { Store } from '../../../store/store.js'
import { type Key, Table } from '../../../store/table.js'
import type { Proposal } from './proposal.js'

export interface DeviceCode {
  proposal: Key<Proposal>
  approval?: string
  expires_at: number
}

/** By the hash of the code. */
const CODES = new Table<DeviceCode>('device')
/** Terms can be long and an asker may repeat itself, so the codes of one ask share a row. */
const PROPOSALS = new Table<Proposal>('proposal')

export interface Waiting {
  key: Key<DeviceCode>
  code: DeviceCode
  proposal: Proposal
}

/** Without an `approval`, the contract has been made and only its token is waited for. */
export async function issueCode(
  store: Store,
  proposal: Proposal,
  approval: Approval | undefined,
): Promise<{ secret: string; expires_at: number }> {
  const { site, subject, workload } = proposal.deal.holder
  const secret = randomBytes(32).toString('base64url')
  const key = CODES.key(digestOf(secret))
  const shared = PROPOSALS.key(digestOf(JSON.stringify([site, subject, workload, proposal.deal.actions, approval?.id])))
  const expires_at = approval?.expires_at ?? store.now() + APPROVAL_TTL_MS
  // The rows outlast the code, so that its bearer is told that it has expired.
  const dropAt = expires_at + APPROVAL_TTL_MS
  await store.transact([key, shared], (tx) => {
    tx.put(key, { proposal: shared, approval: approval?.id, expires_at }, dropAt)
    tx.put(shared, proposal, dropAt)
  })
  return { secret, expires_at }
}

export async function findWaiting(store: Store, secret: string): Promise<Waiting | undefined> {
  const key = CODES.key(digestOf(secret))
  const code = await store.view([key], (rows) => rows.get(key))
  const proposal = code && (await store.view([code.proposal], (rows) => rows.get(code.proposal)))
  return code && proposal && { key, code, proposal }
}
