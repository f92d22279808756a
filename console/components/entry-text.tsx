// Puts ledger entries into words.
import type { VNode } from 'preact'
import type { Evidence } from '#metegate/grants/attestation/attestation'
import { changesIn, type TermChange } from '#metegate/ledger/changes'
import type { Recorded } from '#metegate/ledger/entry'
import { amount, amounts, bytes, counted, duration, fullTime, onlySpend, quantity, shortTime } from '../format.js'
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
  // A note on a host names the URL that led to it, but has no operation.
  const operation = entry.operation ?? entry.action?.replaceAll('_', ' ')
  if (entry.target !== undefined) return <SafeCode>{describeOperation(operation, entry.target)}</SafeCode>
  return <SafeText>{describeSubject(entry)}</SafeText>
}

/** Names a tool call by its tool, and any other operation by its method and target. */
export function describeOperation(operation: string | undefined, target: string | undefined): string | undefined {
  return operation === 'tools/call' ? target : [operation, target].filter(Boolean).join(' ')
}

export function describeRenewal(action: string, allowance: string): string {
  return `${action === 'refill' ? 'a fresh quota' : 'more time'} for ${allowance}`
}

const TERM_NAMES = { rate: 'Requests allowed', in_flight: 'Requests at once', end: 'Permitted until', access: 'May do' }

export function describeChange(change: TermChange): string {
  if (change.term === 'limit')
    return `Limit: from ${quantity(change.unit, change.from)} to ${amount(change.unit, change.to)}`
  const { term, from, to } = change
  const format = term === 'end' ? fullTime : String
  return `${TERM_NAMES[term]}: ${format(to)}${from === undefined ? '' : ` (before: ${format(from)})`}`
}

function describeSubject(entry: Recorded): string {
  const { event, action = '', allowance = '', profile, host, workload, data, expires_at = '' } = entry
  if (event === 'issue') return `profile ${profile}, until ${shortTime(expires_at)}`
  if (event === 'renew') return describeRenewal(action, allowance)
  const changes = changesIn(entry)
  if (changes.length > 0) return changes.map(describeChange).join('; ')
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
    event !== 'refuse' && describeCost(entry),
    event === 'ask' && `needs ${entry.detail}`,
    event === 'note' && entry.detail,
    ...(attestation ?? []).map(describeEvidence),
    by && `by ${by}`,
    reason && `“${reason}”`,
  ]
  return parts.filter(Boolean).join(' · ')
}

/** A model call's draw has the most that it can cost, and its settle has what it did cost. */
function describeCost({ cost, reserved, used }: Recorded): string {
  const spend = amounts(onlySpend(used ?? cost))
  return reserved === undefined ? spend : `at most ${spend}`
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
