/** What the gateway says to a model. It is short, because the model pays for it, and it ends in what to do. */
import type { Draw } from '../../gate/draw.js'
import type { Amounts } from '../../grants/amount.js'
import type { AllowanceBudget, Budget, Headroom } from '../../grants/budget.js'
import type { Problem, Refusal } from '../../grants/refusal.js'
import { SCOPE_KINDS } from '../../grants/scope.js'
import { ERROR, errorReply, type Reply, resultReply } from './protocol.js'
import { type Fields, fieldsOf, objectText } from './raw-json.js'

export const INSTRUCTIONS =
  'These tools are metered by Metegate. Call metegate__budget before you plan a long job: it is free, and says ' +
  'what you may do and how much is left. If a call is refused, do as the refusal says, and do not look for a way round it.'

export function unavailable(server: string, why: string): string {
  return `The server ${server} ${why}.`
}

/** A tool call gets a result, which its model reads. Anything else can only get an error. */
export function refusalReply(refusal: Refusal, method: string, hasOwnTools: boolean): Reply {
  const problem = refusal.toProblem()
  // The advice says this, and more.
  const detail = problem.detail.replace(/ Do not retry( it)?\.$/, '')
  const text = `Metegate refused this (${problem.code}). ${detail} ${advice(problem, hasOwnTools)}`
  if (method !== 'tools/call') return errorReply(ERROR.refused, text, { 'metegate/refusal': problem })
  return resultReply({ content: [{ type: 'text', text }], isError: true, _meta: { 'metegate/refusal': problem } })
}

function advice({ code, next, allowance, retry_after }: Problem, hasOwnTools: boolean): string {
  if (next === 'wait') return `Wait ${retry_after} s, then send the same call again.`
  if (next === 'await_approval') {
    return 'It has not run. Do other work, then send exactly the same call again: other arguments need a new approval.'
  }
  if (next === 'renew') {
    const how = hasOwnTools ? 'call metegate__renew' : 'have your user renew the grant'
    return `Do not retry as things stand. If the task needs more, ${how} with allowance "${allowance}" and a reason.`
  }
  if (code === 'upstream_failed') return 'Tools of other servers are not affected.'
  if (code === 'ambiguous_request' || code === 'invalid_cost' || code === 'invalid_request') {
    return 'Do not retry it unchanged: correct the arguments.'
  }
  const look = hasOwnTools && code !== 'revoked' && code !== 'expired' ? ' metegate__budget shows what is allowed.' : ''
  return `Do not retry it or try another way to the same end; tell your user what is left undone.${look}`
}

/** Adds what a draw left: for programs in `_meta`, and for a model as a last line of content. */
export function addStanding(result: Fields, { standing, ticket }: Draw): void {
  const allowance = ticket.allowances[0]?.name
  const remaining: Amounts = {}
  const parts: string[] = []
  for (const unit in standing.remaining) {
    const left = standing.remaining[unit]
    if (left === undefined || (unit !== 'bytes' && ticket.cost[unit] === undefined)) continue
    remaining[unit] = left
    // Bytes are drawn ahead, so the figure is too low by what this call is about to give back.
    parts.push(unit === 'bytes' ? `about ${left} bytes` : `${left} ${unit}`)
  }
  if (standing.rate) parts.push(`${standing.rate.left} calls in this ${standing.rate.quota.per_ms / 1000} s`)

  const meta = fieldsOf(result.get('_meta')).set('metegate/budget', JSON.stringify({ allowance, remaining }))
  result.set('_meta', objectText(meta))
  const content = result.get('content')
  if (parts.length === 0 || !content?.startsWith('[')) return
  const note = JSON.stringify({ type: 'text', text: `[Metegate] Left on ${allowance}: ${parts.join(', ')}.` })
  result.set('content', /^\[\s*\]$/.test(content) ? `[${note}]` : `${content.slice(0, -1)},${note}]`)
}

export function describeBudget(budget: Budget, faults: string[]): string {
  const { status, seconds_left, limits, pool, allowances } = budget
  if (status !== 'active') return `The grant is ${status}. Nothing more will be admitted: stop, and tell your user.`
  const resets = pool?.resets_at === undefined ? '' : ` A pool shared with other jobs refills at ${pool.resets_at}.`
  return [
    `The grant ends in ${span(seconds_left)}. Left in all, which no renewal raises: ${room(limits)}.${resets}`,
    'A call draws on the first allowance of its class that covers it:',
    ...Object.entries(allowances).map(
      ([name, allowance]) => `- ${name}: ${describeAllowance(allowance, seconds_left)}`,
    ),
    ...faults,
  ].join('\n')
}

function describeAllowance(allowance: AllowanceBudget, grantSeconds: number): string {
  const { scope, cost, needs, seconds_left } = allowance
  const covers = SCOPE_KINDS.flatMap((kind) => (scope[kind] ? `${kind} ${scope[kind].join(', ')}` : [])).join('; ')
  const prices = Object.entries(cost ?? {}).map(([unit, price]) => `${price} ${unit}`)
  const sentences = [
    `${allowance.class}; ${covers}`,
    scope.except && `Except ${scope.except.join(', ')}`,
    scope.methods && `Only by ${scope.methods.join(', ')}`,
    scope.when && `Only when ${scope.when}`,
    `Left: ${room(allowance)}`,
    prices.length > 0 && `A call costs ${prices.join(' and ')}`,
    needs.approve !== 'nothing' && `Each call needs approval by ${needs.approve}`,
    seconds_left < grantSeconds && `After ${span(seconds_left)}, more time needs ${needs.extend}`,
    Object.keys(allowance.remaining).length > 0 && `A refill needs ${needs.refill}`,
  ]
  return `${sentences.filter(Boolean).join('. ')}.`
}

function room({ remaining, of, rate, in_flight }: Headroom): string {
  const parts = Object.entries(remaining).map(([unit, left]) => `${left} of ${of[unit]} ${unit}`)
  if (rate) parts.push(`at most ${rate.limit} calls per ${span(rate.per_seconds)}`)
  if (in_flight) parts.push(`${in_flight.limit} at once`)
  return parts.join(', ') || 'no limit'
}

function span(seconds: number): string {
  if (seconds < 120) return `${seconds} s`
  return seconds < 7200 ? `${Math.floor(seconds / 60)} min` : `${Math.floor(seconds / 3600)} h`
}
