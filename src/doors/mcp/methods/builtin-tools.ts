/** The two tools that the gateway always adds at `/mcp`: `metegate__budget` and `metegate__renew`. */
import { requestRenewal } from '../../../gate/approvals/renewals.js'
import { unknownToken } from '../../../gate/authenticate.js'
import type { BuiltinTool } from '../../../gate/builtin-tool.js'
import type { AllowanceBudget, Budget, Headroom } from '../../../grants/budget.js'
import { exceeds } from '../../../grants/meters/amount.js'
import { Refusal } from '../../../grants/refusal.js'
import { SCOPE_KINDS } from '../../../grants/scope/scope.js'
import { EndpointView, type McpServices } from '../endpoint-view.js'
import type { ServerRegistry } from '../upstream/registry.js'

/** Limits the reason for a renewal, which a person may have to read. It is a round guess. */
const MAX_REASON_LENGTH = 2000

export function budgetTool(services: McpServices, registry: ServerRegistry): BuiltinTool {
  return {
    name: 'budget',
    description:
      'Shows what you may do and how much is left: calls, spend and time for each allowance, which calls need ' +
      'approval, and which servers are down. It is free. Use it to plan a long job, and after a refusal. ' +
      'In it, the tool SERVER__TOOL is written SERVER.TOOL.',
    inputSchema: { type: 'object', properties: {} },
    annotations: { readOnlyHint: true, openWorldHint: false },
    async call(caller) {
      const { grant } = caller
      const budget = await services.queries.budget(grant)
      if (budget === undefined) return unknownToken()
      const { servers } = new EndpointView(services, caller, registry, undefined)
      const faults = servers.flatMap(({ name }) => registry.pools.get(name)?.faults(grant.root) ?? [])
      return { text: describeBudget(budget, faults), structured: budget }
    },
  }
}

export function renewTool(services: McpServices): BuiltinTool {
  return {
    name: 'renew',
    description:
      'Asks for a fresh quota or more time on one allowance. Use it when a refusal tells you to and the task ' +
      'still needs it. A person may have to decide, so it can take up to a minute; if it is still open then, ' +
      'ask again later in the same words. It cannot widen what you may do or raise the limits of the whole grant.',
    inputSchema: {
      type: 'object',
      properties: {
        allowance: { type: 'string', description: 'Its name, from the refusal or from metegate__budget.' },
        reason: {
          type: 'string',
          description: 'For whoever decides: what is done, what is left, and why it needs more.',
        },
      },
      required: ['allowance', 'reason'],
    },
    annotations: { readOnlyHint: false, openWorldHint: false },
    async call(caller, args, cancellation) {
      const allowance = args.get('allowance')
      const reason = args.get('reason') ?? ''
      if (typeof allowance !== 'string' || typeof reason !== 'string' || reason.length > MAX_REASON_LENGTH) {
        const detail = `Give the name of an allowance, and a reason of at most ${MAX_REASON_LENGTH} characters.`
        return new Refusal('invalid_request', detail)
      }
      const renewed = await requestRenewal(services, caller.grant, { allowance, reason, cancellation })
      if (renewed instanceof Refusal) {
        return services.gate.refuse(caller, { door: 'tools', method: 'renew', target: allowance }, renewed)
      }
      const budget = await services.queries.budget(caller.grant, [allowance])
      if (budget === undefined) return unknownToken()
      const summary = renewed.length === 0 ? `${allowance} lacked nothing.` : `${allowance} is renewed. Carry on.`
      return { text: `${summary}\n${describeBudget(budget, [])}`, structured: budget }
    },
  }
}

function describeBudget(budget: Budget, faults: string[]): string {
  const { status, seconds_left, limits, pool, allowances } = budget
  if (status !== 'active') return `The grant is ${status}. Nothing more will be admitted: stop, and tell your user.`
  const resets = pool?.resets_at === undefined ? '' : ` A pool shared with other jobs refills at ${pool.resets_at}.`
  return [
    `The grant ends in ${describeSeconds(seconds_left)}. Left in all, which no renewal raises: ${describeHeadroom(limits)}.${resets}`,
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
    `Left: ${describeHeadroom(allowance)}`,
    prices.length > 0 && `A call costs ${prices.join(' and ')}`,
    needs.approve !== 'nothing' && `Each call needs approval by ${needs.approve}`,
    seconds_left < grantSeconds && `After ${describeSeconds(seconds_left)}, more time needs ${needs.extend}`,
    Object.keys(allowance.remaining).length > 0 && `A refill needs ${needs.refill}`,
  ]
  return `${sentences.filter(Boolean).join('. ')}.`
}

function describeHeadroom({ remaining, of, held, rate, in_flight }: Headroom): string {
  const parts = Object.entries(remaining).map(([unit, left]) => {
    const reserved = exceeds(held[unit] ?? 0, 0) ? ` (running calls hold ${held[unit]} more)` : ''
    return `${left} of ${of[unit]} ${unit}${reserved}`
  })
  if (rate) parts.push(`at most ${rate.limit} calls per ${describeSeconds(rate.per_seconds)}`)
  if (in_flight) parts.push(`${in_flight.limit} at once`)
  return parts.join(', ') || 'no limit'
}

function describeSeconds(seconds: number): string {
  if (seconds < 120) return `${seconds} s`
  return seconds < 7200 ? `${Math.floor(seconds / 60)} min` : `${Math.floor(seconds / 3600)} h`
}
