// Puts ledger entries into words.
import type { VNode } from 'preact'
import type { Evidence } from '#metegate/grants/attestation/attestation'
import type { Recorded } from '#metegate/ledger/entry'
import { amounts, bytes, counted, duration, onlySpend, shortTime } from '../format.js'
import { SafeCode, SafeText } from './inline.js'

const OUTCOME_LABELS = {
  ok: 'answered',
  error: 'failed',
  cut: 'cut off',
  broken: 'broke off',
  not_sent: 'never sent',
  unknown: 'outcome unknown',
}

/** Shows what an entry is about: the operation, or else the grant, allowance, host or user that it concerns. */
export function EntrySubject({ entry }: { entry: Recorded }): VNode {
  if (entry.target !== undefined) return <SafeCode>{describeOperation(entry.operation, entry.target)}</SafeCode>
  return <SafeText>{describeSubject(entry)}</SafeText>
}

/** Names a tool call by its tool, and any other operation by its method and target. */
export function describeOperation(operation: string | undefined, target: string | undefined): string | undefined {
  return operation === 'tools/call' ? target : `${operation} ${target}`
}

export function describeRenewal(action: string, allowance: string): string {
  return `${action === 'refill' ? 'a fresh quota' : 'more time'} for ${allowance}`
}

function describeSubject(entry: Recorded): string {
  const { event, action = '', allowance = '', profile, host, workload, data, expires_at = '' } = entry
  if (event === 'issue') return `profile ${profile}, until ${shortTime(expires_at)}`
  if (event === 'renew') return describeRenewal(action, allowance)
  if (event === 'revoke') return 'the grant and all that it delegated'
  return [action.replaceAll('_', ' '), allowance, host, workload, data?.subject, data?.name].filter(Boolean).join(' ')
}

/** Describes an entry's outcome and cost, who decided it, and why. */
export function describeOutcome(entry: Recorded): string {
  const { event, code, count, outcome, status, duration_ms, attestation, by, reason } = entry
  const parts = [
    entry.observed && 'let through, in observe mode',
    outcome && [OUTCOME_LABELS[outcome], status].filter(Boolean).join(' '),
    code,
    count && counted(count, 'time'),
    entry.bytes && bytes(entry.bytes),
    duration_ms !== undefined && duration(duration_ms),
    entry.cache && `cache ${entry.cache}`,
    event === 'draw' && `allowance ${entry.allowance}`,
    event !== 'refuse' && amounts(onlySpend(entry.cost)),
    event === 'ask' && `needs ${entry.detail}`,
    ...(attestation ?? []).map(describeEvidence),
    by && `by ${by}`,
    reason && `“${reason}”`,
  ]
  return parts.filter(Boolean).join(' · ')
}

function describeEvidence({ rule, policy, engine, decision, by = [] }: Evidence): string {
  const descriptions = {
    none: 'needed no one',
    clean_record: 'on a clean record',
    policy: `by the policy ${policy}`,
    engine: `by the policy engine ${engine}${decision === undefined ? '' : `, decision ${decision}`}`,
    approval: `approved by ${by.join(', ')}`,
  }
  return descriptions[rule]
}
