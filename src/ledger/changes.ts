// Reads the old and the new terms out of an entry that changed a grant. The console bundles this file.
import type { Grant } from '../grants/grant.js'
import { type Amount, differs } from '../grants/meters/amount.js'
import type { Quota } from '../grants/meters/meter.js'
import type { Entry } from './entry.js'

/** One term of a grant, before and after an entry. `from` is absent where the entry does not record it. */
export type TermChange =
  | { term: 'limit'; unit: string; from: Amount; to: Amount }
  | { term: 'rate' | 'in_flight' | 'end' | 'access'; from?: string; to: string }

type Access = NonNullable<Grant['only']>
type RaiseData = { limits: Quota; before: Quota; previous_end?: string }

const CLASS_WORDS = { read: 'reading', write: 'making changes', irreversible: 'actions that cannot be undone' }

export function changesIn({ event, action, data, expires_at = '' }: Entry): TermChange[] {
  // The steps that record these entries give `data` these shapes.
  if (event === 'raise') return raisedTerms(data as RaiseData, expires_at)
  if (event !== 'step_down' && action !== 'widen') return []
  const { before, ...after } = (data ?? {}) as Access & { before?: Access }
  return [
    { term: 'access', from: event === 'step_down' ? describeAccess(before) : undefined, to: describeAccess(after) },
  ]
}

function raisedTerms({ limits, before, previous_end }: RaiseData, end: string): TermChange[] {
  const changes: TermChange[] = []
  for (const [unit, to] of Object.entries(limits.totals)) {
    const from = before.totals[unit] ?? to
    if (differs(from, to)) changes.push({ term: 'limit', unit, from, to })
  }
  if (describeRate(limits) !== describeRate(before)) {
    changes.push({ term: 'rate', from: describeRate(before), to: describeRate(limits) })
  }
  if (limits.in_flight !== before.in_flight) {
    changes.push({ term: 'in_flight', from: String(before.in_flight), to: String(limits.in_flight) })
  }
  // An entry of store format 1 does not say whether the end moved, so it shows the end if nothing else changed.
  if (previous_end !== undefined || changes.length === 0) changes.push({ term: 'end', from: previous_end, to: end })
  return changes
}

function describeRate({ rate }: Quota): string {
  return rate === undefined ? 'no limit' : `${rate.count} in ${rate.per_ms / 1000} s`
}

function describeAccess({ classes, allowances }: Access = {}): string {
  if (classes?.length === 0 || allowances?.length === 0) return 'nothing'
  const kept = [classes?.map((kind) => CLASS_WORDS[kind]).join(' and '), allowances?.join(', ')]
  return kept.some(Boolean) ? `only ${kept.filter(Boolean).join(', within ')}` : 'all that it was given'
}
