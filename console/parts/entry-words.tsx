// An entry of the ledger, in words.
import type { VNode } from 'preact'
import type { Evidence } from '#metegate/grants/attestation/attestation'
import type { Recorded } from '#metegate/ledger/entry'
import { amounts, bytes, clock, counted, span, spendIn } from '../format.js'
import { Code, Text } from './text.js'

const OUTCOMES = {
  ok: 'answered',
  error: 'failed',
  cut: 'cut off',
  broken: 'broke off',
  not_sent: 'never sent',
  unknown: 'outcome unknown',
}

/** What it is about. */
export function Subject({ entry }: { entry: Recorded }): VNode {
  const { operation, target } = entry
  if (target !== undefined) return <Code>{operation === 'tools/call' ? target : `${operation} ${target}`}</Code>
  return <Text>{subjectOf(entry)}</Text>
}

function subjectOf({
  event,
  action = '',
  allowance = '',
  profile,
  host,
  workload,
  data,
  expires_at = '',
}: Recorded): string {
  if (event === 'issue') return `profile ${profile}, until ${clock(expires_at)}`
  if (event === 'renew') return `${action === 'refill' ? 'a fresh quota' : 'more time'} for ${allowance}`
  if (event === 'revoke') return 'the grant and all that it delegated'
  return [action.replaceAll('_', ' '), allowance, host, workload, data?.subject, data?.name].filter(Boolean).join(' ')
}

/** What came of it, on whose word, and why. */
export function remarksOn(entry: Recorded): string {
  const { event, code, count, outcome, status, duration_ms, attestation, by, reason } = entry
  const parts = [
    entry.observed && 'let through, in observe mode',
    outcome && [OUTCOMES[outcome], status].filter(Boolean).join(' '),
    code,
    count && counted(count, 'time'),
    entry.bytes && bytes(entry.bytes),
    duration_ms !== undefined && span(duration_ms),
    entry.cache && `cache ${entry.cache}`,
    event === 'draw' && `allowance ${entry.allowance}`,
    event !== 'refuse' && amounts(spendIn(entry.cost)),
    event === 'ask' && `needs ${entry.detail}`,
    ...(attestation ?? []).map(evidenceInWords),
    by && `by ${by}`,
    reason && `“${reason}”`,
  ]
  return parts.filter(Boolean).join(' · ')
}

function evidenceInWords({ rule, policy, engine, decision, by = [] }: Evidence): string {
  const words = {
    none: 'needed no one',
    clean_record: 'on a clean record',
    policy: `by the policy ${policy}`,
    engine: `by the policy engine ${engine}${decision === undefined ? '' : `, decision ${decision}`}`,
    approval: `approved by ${by.join(', ')}`,
  }
  return words[rule]
}
