// Says whether a request would pass, by the gate's own matching and checks. Nothing is spent or recorded.

import { z } from 'zod'
import type { Config } from '../../../config/config.js'
import { scalar, section } from '../../../config/values.js'
import type { WorstCase } from '../../../doors/models/worst-case.js'
import { AttestationNeeded, checkDraw } from '../../../gate/check.js'
import { newGrant } from '../../../gate/lifecycle/issue.js'
import { type Lineage, lineageFrom } from '../../../gate/lineage.js'
import { type MatchedRequest, matchLineage, priceRequest } from '../../../gate/match.js'
import type { ServicesWith } from '../../../gate/open.js'
import { roomFor } from '../../../gate/reservation-wait.js'
import { describeNeed } from '../../../grants/attestation/approval.js'
import { JsonObject, readJson } from '../../../grants/json.js'
import { amountUnspent } from '../../../grants/meters/meter.js'
import { CLASSES, type Operation } from '../../../grants/operation.js'
import { Refusal } from '../../../grants/refusal.js'
import { matchAllowance } from '../../../grants/scope/match.js'
import { CompiledScope } from '../../../grants/scope/scope.js'
import { type Allowance, CompiledTerms, type Terms } from '../../../grants/terms.js'
import type { Rows, Store } from '../../../store/store.js'
import type { Key } from '../../../store/table.js'
import type { AdminApi } from '../../framework/route.js'
import { amount } from '../../schemas.js'
import { lineageOf } from '../../views.js'
import { describeTarget, UnknownTarget } from './describe.js'
import { type ExplainReason, reasonSchema } from './target.js'

/** How many allowances that nearly matched are named. More would bury the reason that decides. */
const MAX_NEAR_MISSES = 10

export const question = section({
  method: scalar('an HTTP method', (text) => (/^[a-z-]+$/i.test(text) ? text.toUpperCase() : undefined)).default('GET'),
  target: z.string().describe("A URL, PROVIDER/MODEL, API/PATH, SERVER.TOOL, or a site's /PATH"),
  args: z.string().optional().describe("A tool's arguments or a request's body, as JSON text"),
  site: z.string().optional(),
})

const explanationSchema = z.object({
  verdict: z.enum(['pass', 'approval', 'refuse']),
  detail: z.string(),
  code: z.string().optional(),
  class: z.enum(CLASSES).optional(),
  allowance: z.string().optional(),
  cost: z.record(z.string(), amount).optional(),
  reasons: z.array(reasonSchema).describe('The last one decides. `at` is a path in the config'),
})

export type ExplainRequest = z.output<typeof question>
export type Explanation = z.output<typeof explanationSchema>

/** Explains a request as if for a grant that was just issued from the profile, with its pool untouched. */
export function explainProfile(
  config: Config,
  profile: string,
  terms: Terms,
  request: ExplainRequest,
): Promise<Explanation> {
  const now = Date.now()
  const row = newGrant({ id: 'new', profile, agent: 'agent', task: 'task', terms: '', ancestors: [] }, terms, now)
  const grant = lineageFrom(row, new CompiledTerms(terms), undefined)
  // The grant's row is the only one. The cast is safe because the key is that row's.
  const rows: Rows = { now, corrections: [], get: <V>(key: Key<V>) => (key === grant.keys[0] ? (row as V) : undefined) }
  return explain(config, grant, { view: (_, read) => read(rows) }, request)
}

async function explain(
  config: Config,
  grant: Lineage,
  store: Pick<Store, 'view'>,
  request: ExplainRequest,
): Promise<Explanation> {
  const args = request.args === undefined ? new JsonObject() : readJson(request.args)
  const described = args instanceof Refusal ? args : await describeTarget(config, grant, { ...request, args })
  if (described instanceof Refusal) return { ...refused(described), reasons: [] }
  const { operation, classReason, open, obstacle, unpriced, worst } = described
  const reasons = [classReason]
  const known = { class: operation.class, reasons }
  const because = (reason: ExplainReason): typeof known => ({ ...known, reasons: [...reasons, reason] })
  if (open !== undefined) return { verdict: 'pass', detail: 'It needs no grant.', ...because(open) }

  const profile = ['profiles', grant.profile]
  reasons.push(...nearMisses(grant, operation))
  const allowances = matchLineage({ grant }, operation)
  if (allowances === 'needs_body') throw new Error('a rule lacks arguments that it was given')
  if (allowances instanceof Refusal) {
    const none = { says: `no ${operation.class} allowance covers it`, at: [...profile, 'allow'] }
    return { ...refused(allowances), ...(reasons.length > 1 ? known : because(none)) }
  }
  const allowance = allowances[0]?.name
  const allowancePath = [...profile, 'allow', allowances.at(-1)?.name ?? '']
  reasons.push({ says: 'this is the first allowance that covers it', at: allowancePath })
  if (unpriced !== undefined) return { ...refused(unpriced.refusal), allowance, ...because(unpriced.reason) }
  const priced = priceRequest(grant, operation, allowances, config)
  if (priced instanceof Refusal) {
    const cost = { says: 'it is priced here', at: [...allowancePath, 'cost'] }
    return { ...refused(priced), allowance, ...(priced.code === 'invalid_cost' ? because(cost) : known) }
  }
  const { cost, verdict } = await store.view(priced.keys, (rows) => {
    const matched = worst === undefined ? priced : madeToFit(rows, priced, worst, config)
    return { cost: matched.cost, verdict: checkDraw(rows, matched) }
  })
  const drawn = { allowance, cost }
  if (worst !== undefined) reasons.push({ says: describeBound(worst) })
  if (verdict instanceof Refusal && verdict.code === 'budget_held')
    return { verdict: 'pass', detail: 'It would first wait for running calls to settle.', ...drawn, ...known }
  if (verdict instanceof Refusal)
    return { ...refused(verdict), ...drawn, ...because(meterReason(verdict, profile, allowancePath)) }
  if (obstacle !== undefined) return { ...refused(obstacle.refusal), ...drawn, ...because(obstacle.reason) }
  if (!(verdict instanceof AttestationNeeded)) {
    const unchecked =
      "The host's address, its robots.txt and whether it is closed are checked when the request is sent."
    const detail = operation.door === 'egress' ? unchecked : 'Nothing stands in its way.'
    return { verdict: 'pass', detail, ...drawn, ...known }
  }
  const { needs, queries: questions, notes } = verdict.verdict
  const approvers = [...needs.map(describeNeed), ...(questions.length > 0 ? ['the policy engine'] : [])].join(' and ')
  const detail = [`It would be held for the approval of ${approvers}.`, ...notes].join(' ')
  return {
    verdict: 'approval',
    detail,
    ...drawn,
    ...because({ says: 'a call needs approval', at: [...allowancePath, 'approve'] }),
  }
}

/** Lowers a model call's output cap to what is unspent, as the door does. The door would also have its input counted. */
function madeToFit(rows: Rows, matched: MatchedRequest, worst: WorstCase, config: Config): MatchedRequest {
  const room = roomFor(rows, matched, amountUnspent)
  if (room instanceof Refusal) return matched
  worst.lowerCap(room)
  const operation = { ...matched.operation, reservation: worst.reservation() }
  const lowered = priceRequest(matched.grant, operation, [...matched.allowances], config)
  return lowered instanceof Refusal ? matched : lowered
}

function describeBound({ inputTokens, outputTokens, isLowered, fullCap }: WorstCase): string {
  const lowered = isLowered ? `, since the budget lowers its cap from ${fullCap}` : ''
  return `its worst case is ${inputTokens} tokens of input and ${outputTokens} of output${lowered}`
}

function refused({ code, detail }: Refusal): Pick<Explanation, 'verdict' | 'code' | 'detail'> {
  return { verdict: 'refuse', code, detail }
}

/** Lists the allowances before the match that name the address, with what turned the request away from each. */
function nearMisses(grant: Lineage, operation: Operation): ExplainReason[] {
  const terms = grant.members.at(-1)?.terms
  const matched = terms && matchAllowance(terms, operation)
  const misses: ExplainReason[] = []
  for (const { allowance } of terms?.allowances ?? []) {
    if (allowance === matched || misses.length >= MAX_NEAR_MISSES) break
    const miss = missOf(allowance, operation)
    if (miss !== undefined)
      misses.push({ says: miss.says, at: ['profiles', grant.profile, 'allow', allowance.name, miss.key] })
  }
  // An allowance of the request's own class came nearest to matching, so it goes last, where the deciding reason is.
  return misses.toSorted((a, b) => Number(b.at?.at(-1) === 'class') - Number(a.at?.at(-1) === 'class'))
}

function missOf({ class: kind, scope }: Allowance, operation: Operation): { key: string; says: string } | undefined {
  const { except, methods, when, ...targets } = scope
  const inside = (more: object): boolean => new CompiledScope({ ...targets, ...more }).covers(operation) === 'inside'
  if (!inside({})) return undefined
  if (kind !== operation.class) return { key: 'class', says: `this allowance names it, but covers only ${kind} calls` }
  if (!inside({ except })) return { key: 'except', says: 'it is excepted' }
  if (!inside({ methods })) return { key: 'methods', says: 'its method is not one of these' }
  return inside({ when }) ? undefined : { key: 'when', says: `\`${when}\` does not hold` }
}

function meterReason({ code, details }: Refusal, profile: string[], allowancePath: string[]): ExplainReason {
  const [owner, ...rest] = details.meter?.split('.') ?? []
  const unit = rest.at(-1)
  if (owner === undefined || unit === undefined) {
    const lapsed = details.allowance !== undefined && code === 'expired'
    return lapsed
      ? { says: 'its time is up', at: [...allowancePath, 'ttl'] }
      : { says: `the grant's state decides: ${code}` }
  }
  const key = ['calls', 'writes', 'bytes', 'tokens', 'rate', 'in_flight'].includes(unit) ? [unit] : ['spend', unit]
  return {
    says: 'this meter has too little left',
    at: [...(owner === 'allow' ? allowancePath : [...profile, owner]), ...key],
  }
}

export function addExplainRoute(api: AdminApi, services: ServicesWith<'authenticator'>): void {
  api.post('/v1/grants/:id/explain', {
    summary: 'Whether a request would pass under this grant now, and why. Nothing is spent',
    roles: ['issuer', 'auditor'],
    teams: 'grant',
    input: question,
    output: explanationSchema,
    handler: async ({ id, input }) => {
      const grant = await lineageOf(services, id)
      if (grant instanceof Refusal) return grant
      return explain(services.config.value, grant, services.store, input).catch((error) =>
        error instanceof UnknownTarget ? new Refusal('not_found', error.message) : Promise.reject(error),
      )
    },
  })
}
