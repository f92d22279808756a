import type { Config } from '../config/config.js'
import type { AttestationContext, EngineDecision } from '../grants/attestation/attestation.js'
import { boundHeaders } from '../grants/attestation/bound-headers.js'
import { canonicalJson, JsonObject } from '../grants/json.js'
import type { Amounts } from '../grants/meters/amount.js'
import type { Meter } from '../grants/meters/check.js'
import { emptyUsage, poolUsageAt } from '../grants/meters/meter.js'
import { fieldSteps, type Operation } from '../grants/operation.js'
import { Refusal } from '../grants/refusal.js'
import { costOf, matchAllowance, outOfScope, pricedByArgs } from '../grants/scope/match.js'
import type { Allowance, Pool } from '../grants/terms.js'
import type { Rows } from '../store/store.js'
import type { Key } from '../store/table.js'
import { APPROVALS, ATTEMPTS, type Attempts } from '../store/tables.js'
import type { Caller } from './authenticate.js'
import type { Lineage } from './lineage.js'
import { digestOf } from './tokens.js'

/** A request that has been matched and priced: all that a draw needs besides the rows. */
export interface MatchedRequest extends AttestationContext {
  readonly grant: Lineage
  readonly operation: Operation
  /** The allowance that matched at each grant of the lineage, from the caller's own up to the root. */
  readonly allowances: readonly Allowance[]
  readonly cost: Amounts
  readonly pool: Pool | undefined
  /** The key under which an approval of this exact call is stored. It is set only if the call could need one. */
  readonly approvalKey: string | undefined
  /** Identifies an irreversible call, so that a repeat of it anywhere in the grant's tree is noticed. */
  readonly digest: string | undefined
  /** The keys of every row that the draw may touch. */
  readonly keys: readonly Key[]
  /** Since when the request has waited for other calls' reservations. Those that have waited longer go first. */
  readonly waitingSince?: number | undefined
}

/** Finds the first matching allowance at each grant of the lineage. `needs_body` means that a rule needs the arguments. */
export function matchLineage({ grant, token }: Caller, operation: Operation): Allowance[] | Refusal | 'needs_body' {
  if (token?.classes?.includes(operation.class) === false) return outOfScope(operation)
  const allowances: Allowance[] = []
  for (const { terms } of grant.members) {
    const allowance = matchAllowance(terms, operation)
    if (allowance === 'needs_body' || allowance instanceof Refusal) return allowance
    allowances.push(allowance)
  }
  return allowances
}

/** A rule, a price or an approval needs the arguments in the body, which has not been read. */
export class ArgsNeeded {
  /** `allowances` is `needs_body` if even the choice of an allowance depends on the arguments. */
  constructor(readonly allowances: Allowance[] | 'needs_body') {}
}

/** The gate's `match` step: finds the allowances of an operation, and what it costs. */
export function matchOperation(
  caller: Caller,
  operation: Operation,
  config: Config,
): MatchedRequest | ArgsNeeded | Refusal {
  const allowances = matchLineage(caller, operation)
  if (allowances instanceof Refusal) return allowances
  if (allowances === 'needs_body' || (operation.args === undefined && allowances.some(needsArgs)))
    return new ArgsNeeded(allowances)
  return priceRequest(caller.grant, operation, allowances, config)
}

/** Works out the cost and the rows' keys from the matched allowances. The root's allowance sets the price. */
export function priceRequest(
  grant: Lineage,
  operation: Operation,
  allowances: Allowance[],
  config: Config,
): MatchedRequest | Refusal {
  const root = allowances[allowances.length - 1]
  const cost = root === undefined ? outOfScope(operation) : (checkQueryClash(operation) ?? costOf(root, operation))
  if (cost instanceof Refusal) return cost
  const pool = poolOf(grant, config)
  const keys = meterKeys(grant, pool)
  const callDigest = allowances.some(mayNeedApproval) ? digestOfCall(operation) : undefined
  const approvalKey =
    callDigest && approvalKeyOf('call', grant.id, callDigest, ...boundHeaders(operation.headers).flat())
  const digest = operation.class === 'irreversible' ? callDigest : undefined
  if (approvalKey !== undefined) keys.push(APPROVALS.key(approvalKey))
  if (digest !== undefined) keys.push(attemptsKey(grant.root, digest))
  return { grant, operation, allowances, cost, pool, approvalKey, digest, keys, answers: NO_ANSWERS }
}

const NO_ANSWERS: ReadonlyMap<string, EngineDecision> = new Map()

/** Names what an approval is for. It is hexadecimal because it becomes part of an id that people type. */
export function approvalKeyOf(...parts: string[]): string {
  return Buffer.from(digestOf(JSON.stringify(parts)), 'base64url').toString('hex', 0, 16)
}

/** The row that lists the attempts at one irreversible call within a tree of grants. */
export function attemptsKey(root: string | undefined, digest: string): Key<Attempts> {
  return ATTEMPTS.key(`${root} ${digest}`)
}

/** Pools follow the current config. One that was taken out of it still binds the grants issued under it. */
export function poolOf(grant: Lineage, config: Config): Pool | undefined {
  return config.profiles.get(grant.profile)?.pool ?? grant.members[0]?.terms.source.pool
}

/** The keys of the rows that hold a grant's meters. The lineage's keys come first, in its order. */
export function meterKeys(grant: Lineage, pool: Pool | undefined): Key[] {
  const keys: Key[] = grant.keys.slice()
  if (pool !== undefined) keys.push(grant.poolKey)
  if (grant.workloadKey !== undefined) keys.push(grant.workloadKey)
  return keys
}

/** Adds the meters that a grant shares with others: its pool's and its workload's. */
export function addSharedMeters(meters: Meter[], rows: Rows, grant: Lineage, pool: Pool | undefined): Meter[] {
  if (pool !== undefined) {
    const usage = poolUsageAt(pool, rows.get(grant.poolKey), rows.now, rows.corrections)
    meters.push({ kind: 'pool', quota: pool.quota, usage, windowEnd: usage.window_end })
  }
  if (grant.workloadKey !== undefined) {
    const root = grant.keys.at(-1)
    const in_flight = root && rows.get(root)?.limits.in_flight
    meters.push({
      kind: 'workload',
      quota: { totals: {}, in_flight },
      usage: rows.get(grant.workloadKey) ?? emptyUsage(),
    })
  }
  return meters
}

function needsArgs(allowance: Allowance): boolean {
  return mayNeedApproval(allowance) || pricedByArgs(allowance)
}

function mayNeedApproval(allowance: Allowance): boolean {
  return allowance.approve !== 'none' || allowance.class === 'irreversible'
}

function digestOfCall({ door, method, overrides, target, args = null }: Operation): string {
  const body = Buffer.isBuffer(args) ? digestOf(args) : canonicalJson(args)
  return digestOf(JSON.stringify([door, method, overrides, target]) + body)
}

/** Refuses a field that is in both the query and the body. Many servers merge the two, and differ on which one wins. */
function checkQueryClash({ address, args }: Operation): Refusal | undefined {
  if (!('path' in address) || address.path.query === '' || !(args instanceof JsonObject)) return undefined
  const { query } = address.path
  const inQuery = new Set([...new URLSearchParams(query).keys()].map((key) => fieldSteps(key)[0]))
  const repeated = [...args.keys()].find((key) => inQuery.has(fieldSteps(key)[0]))
  if (repeated === undefined) return undefined
  return new Refusal('ambiguous_request', `"${repeated}" is in both the query and the body.`)
}
