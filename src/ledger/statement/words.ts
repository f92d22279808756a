// Words the lines of a statement for a reader who has never seen Metegate. They hold no id, code or word of its own.
import { APPROVAL_TTL_MS } from '../../grants/attestation/approval.js'
import { CATALOGUE, type Code } from '../../grants/refusal.js'
import type { Recorded, Result } from '../entry.js'
import { chargeOf } from '../spend/sums.js'

/** The entry that a line rests on, and the other entries of the same request. */
export interface LineEntries {
  main: Recorded
  /** The entries of its approval, newest first, and then its settle and its top-ups. */
  related: Recorded[]
}

/** Why a statement starts with an amount that has no lines of its own. */
export const BROUGHT_FORWARD = {
  archived: 'Brought forward. Earlier records have been moved to the archive, so only their sum is shown.',
  limit: 'Brought forward. There are too many earlier lines to list, so only their sum is shown.',
  time: 'Brought forward. Earlier lines take too long to find, so only their sum is shown.',
  unexplained: 'Not accounted for. The records do not add up to the total, and they should be verified.',
}

const RESULTS: Record<Result, string> = {
  ok: 'Completed.',
  error: 'The service answered with an error.',
  cut: 'Stopped before it had finished.',
  broken: 'The reply broke off.',
  not_sent: 'Never sent, so nothing was charged.',
  unknown: 'Sent, but nobody knows whether it was carried out.',
}

/** The reasons for the refusals whose titles in the catalogue assume that the reader knows Metegate. */
const REASONS: Partial<Record<Code, string>> = {
  out_of_scope: 'The agent is not permitted to do this',
  revoked: 'The permission had been withdrawn',
  expired: 'The permitted time had run out',
  exhausted: 'Too little of the budget was left',
  pool_exhausted: 'Too little was left of the budget that it shares with other jobs',
  budget_held: 'The rest of the budget was set aside for requests that were still running',
  invalid_cost: 'Its cost could not be worked out beforehand',
  no_grant: 'The agent did not identify itself',
  token_expired: "The agent's sign-in had expired",
  robots_disallowed: 'The website asks automated visitors to stay away from this page',
  host_refused: 'The website does not accept these visits',
  soft_block: 'The website answered with a page that blocks automated visitors',
  host_backoff: 'The service had asked for a pause',
  store_unavailable: 'The request could not be recorded',
}

const NOTES: Partial<Record<string, string>> = {
  robots: "Read the website's rules for automated visitors at",
  close_url: 'The website turned down the request for',
  stop_task: 'Visits by this task were stopped after the website turned down',
  close_host: 'Visits to the website were stopped after it turned down',
  widen: 'Permission widened',
}

export function describeWhat({ main }: LineEntries): string {
  const { event, door, action = '', operation = '', target, allowance } = main
  if (event === 'issue') return main.parent === undefined ? 'Permission given' : 'Took on part of the work'
  if (event === 'revoke') return 'Permission withdrawn'
  if (event === 'raise') return 'Limits raised'
  if (event === 'step_down') return 'Gave up part of its permission'
  if (event === 'renew') return `Got ${action === 'refill' ? 'a fresh budget' : 'more time'} for “${allowance}”`
  if (action === 'renewal') return `Asked for more budget or time for “${allowance}”`
  if (event === 'note' && main.approval === undefined) return `${NOTES[action] ?? 'Notice'} ${target ?? ''}`.trim()
  if (door === 'models' && operation === 'POST' && !target?.endsWith('/'))
    return `${event === 'draw' ? 'Used' : 'Asked to use'} the AI model ${target}`
  if (operation === 'tools/call') return `${event === 'draw' ? 'Used' : 'Asked to use'} the tool ${target}`
  return `${event === 'draw' ? 'Sent' : 'Asked to send'} the request ${operation} ${target ?? ''}`.trim()
}

export function describeResult({ main, related }: LineEntries, now: number): string {
  const all = [main, ...related]
  const voters = all.flatMap(({ event, by }) => (event === 'approve' ? [by] : [])).reverse()
  const approvers = new Set([...(main.attestation ?? []).flatMap(({ by }) => by ?? []), ...voters].map(describePerson))
  const approved = approvers.size > 0 && `Approved by ${[...approvers].join(' and ')}.`
  return [approved, describeEnd(main, all, now)].filter(Boolean).join(' ')
}

function describeEnd(main: Recorded, all: Recorded[], now: number): string {
  const { event, by, reason } = main
  if (event === 'draw')
    return describeOutcome(
      main,
      all.find((entry) => entry.event === 'settle'),
    )
  if (main.parent !== undefined) return ''
  const denial = all.find((entry) => entry.event === 'deny')
  if (denial !== undefined) return `Declined by ${describePerson(denial.by)}.${quoted(denial.reason)}`
  const refusal = all.find(({ code }) => code !== undefined && (code !== 'approval_required' || all.length === 1))
  if (refusal?.code !== undefined) return describeRefusal(refusal, refusal.code)
  if (main.approval === undefined)
    return `${by === undefined ? '' : `By ${describePerson(by)}.`}${quoted(reason)}`.trim()
  const hasLapsed = now - Date.parse(main.time) >= APPROVAL_TTL_MS || all.some(({ action }) => action === 'annul')
  if (hasLapsed) return 'The request lapsed, and was not carried out.'
  return all.some((entry) => entry.event === 'approve') ? 'Not carried out yet.' : 'Waiting for approval.'
}

function describeOutcome(draw: Recorded, settle: Recorded | undefined): string {
  if (settle?.outcome === undefined) {
    const isHeld = draw.reserved !== undefined
    return `Still running, so the amount ${isHeld ? 'is the most that it can cost, and is only held' : 'may change'}.`
  }
  const unreported = ' Its real cost was never reported, so it was charged the most that it could have cost.'
  return RESULTS[settle.outcome] + (chargeOf(draw, settle)?.unreported ? unreported : '')
}

function describeRefusal({ count, observed }: Recorded, code: Code): string {
  const verb = observed ? 'Let through without charge, as a trial, but would have been refused' : 'Refused'
  return `${verb}${count === undefined ? '' : ` ${count} times`}. ${REASONS[code] ?? CATALOGUE[code].title}.`
}

/** An entry names a user by their name, and an agent by its grant's id. */
function describePerson(by = ''): string {
  if (by === 'holder') return 'the agent itself'
  return /^g_[0-9a-z]{21}$/.test(by) ? 'the agent in charge of it' : by
}

function quoted(reason: string | undefined): string {
  return reason ? ` Reason: “${reason}”` : ''
}
