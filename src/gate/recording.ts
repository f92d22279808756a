// Decides what the ledger keeps of a request's arguments and query.
import type { Config } from '../config/config.js'
import type { Holder } from '../grants/identity.js'
import type { Operation } from '../grants/operation.js'
import { Refusal } from '../grants/refusal.js'
import { matchAllowance } from '../grants/scope/match.js'
import type { Allowance, Terms } from '../grants/terms.js'
import type { Entry } from '../ledger/entry.js'
import { type Redactor, targetForStorage } from '../redaction/redactor.js'
import type { Lineage } from './lineage.js'

/** How many characters of a write's arguments an entry keeps, so that entries stay small. It is a round guess. */
const MAX_ARGS_LENGTH = 2048

/** As much as is known of a request that may have been refused before it could be described. */
export type RefusedRequest = Pick<Operation, 'door' | 'method' | 'target'> &
  Partial<Operation> & {
    /** Whose request it is, if that is known although it has no grant, as with a workload that is barred. */
    holder?: Holder | undefined
  }

/**
 * An entry keeps a read's target, and a write's arguments too. With `recordsArgs` off, it keeps no arguments or query.
 */
export function shownInLedger(
  redactor: Redactor,
  { target, ledgerArgs, args = ledgerArgs, class: kind }: RefusedRequest,
  recordsArgs: boolean,
): Pick<Entry, 'target' | 'args'> {
  const keepsArgs = recordsArgs && args !== undefined && kind !== 'read'
  return {
    target: targetForStorage(redactor.text(target), recordsArgs),
    args: keepsArgs ? redactor.argsForLedger(args, MAX_ARGS_LENGTH) : undefined,
  }
}

/**
 * Whether a matched request's arguments are kept. The root's allowance decides, so no child can hide or expose its
 * calls.
 */
export function recordsArgsOf(allowances: readonly Allowance[]): boolean {
  return allowances.at(-1)?.record_args !== false
}

/** A request that matches no allowance may have been meant for any, so its arguments are kept only if all keep them. */
export function recordsArgsOfAttempt(grant: Lineage, attempted: RefusedRequest): boolean {
  const terms = grant.members.at(-1)?.terms
  if (terms === undefined || recordsAllArgs(terms.source)) return true
  const { address, class: kind } = attempted
  if (address === undefined || kind === undefined) return false
  const matched = matchAllowance(terms, { ...attempted, address, class: kind })
  return matched !== 'needs_body' && !(matched instanceof Refusal) && recordsArgsOf([matched])
}

/** A request without a grant may have been meant for any allowance of any profile. */
export function recordsArgsWithoutGrant({ profiles }: Config): boolean {
  return [...profiles.values()].every(recordsAllArgs)
}

function recordsAllArgs({ allowances }: Terms): boolean {
  return allowances.every(({ record_args }) => record_args !== false)
}
