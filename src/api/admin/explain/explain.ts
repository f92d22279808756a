// Whether a request would pass, by the gate's own matching and assessment. Nothing is spent or recorded.
import { z } from 'zod'
import type { Config } from '../../../config/config.js'
import { scalar, section } from '../../../config/values.js'
import { AttestationNeeded, checkDraw } from '../../../gate/check.js'
import { newGrant } from '../../../gate/lifecycle/issue.js'
import { type Lineage, lineageFrom } from '../../../gate/lineage.js'
import { matchLineage, matchRequest } from '../../../gate/match.js'
import { describeNeed } from '../../../grants/attestation/approval.js'
import { JsonObject, readJson } from '../../../grants/json.js'
import { CLASSES, type Operation } from '../../../grants/operation.js'
import { Refusal } from '../../../grants/refusal.js'
import { matchAllowance } from '../../../grants/scope/match.js'
import { CompiledScope } from '../../../grants/scope/scope.js'
import { type Allowance, CompiledTerms, type Terms } from '../../../grants/terms.js'
import type { Key, Rows, Store } from '../../../store/store.js'
import { describeTarget, type Reason } from './describe.js'

const MAX_NEAR_MISSES = 10

export const question = section({
  method: scalar('an HTTP method', (text) => (/^[a-z-]+$/i.test(text) ? text.toUpperCase() : undefined)).default('GET'),
  target: z.string().describe("A URL, API/PATH, SERVER.TOOL, or a site's /PATH"),
  args: z.string().optional().describe("A tool's arguments or a request's body, as JSON text"),
  site: z.string().optional(),
})

export const explanationSchema = z.object({
  verdict: z.enum(['pass', 'approval', 'refuse']),
  detail: z.string(),
  code: z.string().optional(),
  class: z.enum(CLASSES).optional(),
  allowance: z.string().optional(),
  cost: z.record(z.string(), z.union([z.number(), z.string()])).optional(),
  reasons: z
    .array(z.object({ says: z.string(), at: z.array(z.union([z.string(), z.number()])).optional() }))
    .describe('The last one decides. `at` is a path in the config'),
})

export type ExplainRequest = z.output<typeof question>
export type Explanation = z.output<typeof explanationSchema>

/** As for a grant just issued from the profile, with its pool untouched. */
export function explainProfile(
  config: Config,
  profile: string,
  terms: Terms,
  asked: ExplainRequest,
): Promise<Explanation> {
  const now = Date.now()
  const row = newGrant({ id: 'new', profile, agent: 'agent', task: 'task', terms: '', ancestors: [] }, terms, now)
  const grant = lineageFrom(row, new CompiledTerms(terms), undefined)
  // The grant's is the only row there is, and its key is of its type.
  const rows: Rows = { now, corrections: [], get: <V>(key: Key<V>) => (key === grant.keys[0] ? (row as V) : undefined) }
  return explain(config, grant, { view: (_, read) => read(rows) }, asked)
}

export async function explain(
  config: Config,
  grant: Lineage,
  store: Pick<Store, 'view'>,
  asked: ExplainRequest,
): Promise<Explanation> {
  const args = asked.args === undefined ? new JsonObject() : readJson(asked.args)
  const described = args instanceof Refusal ? args : describeTarget(config, grant, { ...asked, args })
  if (described instanceof Refusal) return { ...refused(described), reasons: [] }
  const { operation, classed, open, obstacle } = described
  const reasons = [classed]
  const known = { class: operation.class, reasons }
  const because = (reason: Reason): typeof known => ({ ...known, reasons: [...reasons, reason] })
  if (open !== undefined) return { verdict: 'pass', detail: 'It needs no grant.', ...because(open) }

  const profile = ['profiles', grant.profile]
  reasons.push(...nearMisses(grant, operation))
  const allowances = matchLineage({ grant }, operation)
  if (allowances === 'unread') throw new Error('a rule lacks arguments that it was given')
  if (allowances instanceof Refusal) {
    const none = { says: `no ${operation.class} allowance covers it`, at: [...profile, 'allow'] }
    return { ...refused(allowances), ...(reasons.length > 1 ? known : because(none)) }
  }
  const allowance = allowances[0]?.name
  const line = [...profile, 'allow', allowances.at(-1)?.name ?? '']
  reasons.push({ says: 'this is the first allowance that covers it', at: line })
  const matched = matchRequest(grant, operation, allowances, config)
  if (matched instanceof Refusal) {
    const cost = { says: 'it is priced here', at: [...line, 'cost'] }
    return { ...refused(matched), allowance, ...(matched.code === 'invalid_cost' ? because(cost) : known) }
  }
  const drawn = { allowance, cost: matched.cost }
  const verdict = await store.view(matched.keys, (rows) => checkDraw(rows, matched))
  if (verdict instanceof Refusal)
    return { ...refused(verdict), ...drawn, ...because(meterReason(verdict, profile, line)) }
  if (obstacle !== undefined) return { ...refused(obstacle.refusal), ...drawn, ...because(obstacle.reason) }
  if (!(verdict instanceof AttestationNeeded))
    return { verdict: 'pass', detail: 'Nothing stands in its way.', ...drawn, ...known }
  const { needs, queries: questions, notes } = verdict.verdict
  const who = [...needs.map(describeNeed), ...(questions.length > 0 ? ['the policy engine'] : [])].join(' and ')
  const detail = [`It would be held for the approval of ${who}.`, ...notes].join(' ')
  return {
    verdict: 'approval',
    detail,
    ...drawn,
    ...because({ says: 'a call needs approval', at: [...line, 'approve'] }),
  }
}

function refused({ code, detail }: Refusal): Pick<Explanation, 'verdict' | 'code' | 'detail'> {
  return { verdict: 'refuse', code, detail }
}

/** The allowances before the match that name the address, and what turned the request away from each. */
function nearMisses(grant: Lineage, operation: Operation): Reason[] {
  const terms = grant.members.at(-1)?.terms
  const matched = terms && matchAllowance(terms, operation)
  const misses: Reason[] = []
  for (const { allowance } of terms?.allowances ?? []) {
    if (allowance === matched || misses.length >= MAX_NEAR_MISSES) break
    const miss = missOf(allowance, operation)
    if (miss !== undefined)
      misses.push({ says: miss.says, at: ['profiles', grant.profile, 'allow', allowance.name, miss.key] })
  }
  // One of the request's own class came nearest, so it goes last.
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

function meterReason({ code, details }: Refusal, profile: string[], line: string[]): Reason {
  const [owner, ...rest] = details.meter?.split('.') ?? []
  const unit = rest.at(-1)
  if (owner === undefined || unit === undefined) {
    const lapsed = details.allowance !== undefined && code === 'expired'
    return lapsed ? { says: 'its time is up', at: [...line, 'ttl'] } : { says: `the grant's state decides: ${code}` }
  }
  const key = ['calls', 'writes', 'bytes', 'rate', 'in_flight'].includes(unit) ? [unit] : ['spend', unit]
  return { says: 'this meter has too little left', at: [...(owner === 'allow' ? line : [...profile, owner]), ...key] }
}
