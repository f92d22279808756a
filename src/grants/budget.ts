import { describeNeed } from './attestation/approval.js'
import { type Corrections, isoDateOf } from './dates.js'
import { namesTargets } from './delegation.js'
import {
  type GrantHeader,
  headerOf,
  type LineageAllowance,
  type LineageGrant,
  lapsesAt,
  linksFrom,
  statusOf,
  steppedDownFrom,
} from './grant.js'
import type { Amounts } from './meters/amount.js'
import { type Meter, metersAlong, remainingOf } from './meters/check.js'
import type { Class } from './operation.js'
import { describePrice } from './scope/match.js'
import type { Scope } from './scope/scope.js'
import type { Attestation, AttestedAction } from './terms.js'

/** What can still be drawn: the least along the ancestors and the pool. A unit that is absent has no limit. */
export interface Headroom {
  remaining: Amounts
  /** The limit that each `remaining` is left of. */
  of: Amounts
  /** What this grant and its descendants have drawn here. */
  used: Amounts
  rate?: { limit: number; per_seconds: number; remaining: number }
  in_flight?: { limit: number; remaining: number }
}

export interface AllowanceBudget extends Headroom {
  class: Class
  scope: Scope
  /** A further scope that a call must be inside, from narrowing at issue. */
  within?: Scope
  cost?: Record<string, string>
  /** Until it needs an extension or the grant ends; 0 once it does. */
  seconds_left: number
  /** What a call, more time and a fresh quota would each need, in words. */
  needs: Record<AttestedAction, string>
}

/** A grant as its holder plans with it. */
export interface Budget extends GrantHeader {
  seconds_left: number
  revoked?: { at: string; by: string; reason?: string }
  limits: Headroom
  pool?: Headroom & { resets_at?: string }
  allowances: Record<string, AllowanceBudget>
}

/** `shared` is the pool's and the workload's meter. `names` picks the allowances to describe; all, if omitted. */
export function budgetOf(
  lineage: readonly [LineageGrant, ...LineageGrant[]],
  shared: Meter[],
  now: number,
  corrections: Corrections,
  names?: string[],
): Budget {
  const { grant, terms } = lineage[0]
  const grants = lineage.map((member) => member.grant)
  const status = statusOf(grants, now)
  const secondsTo = (time: number): number => (status === 'active' ? Math.max(0, Math.ceil((time - now) / 1000)) : 0)
  const limits = grants.map(({ limits, usage }): Meter => ({ kind: 'limits', quota: limits, usage }))
  const pool = shared.find(({ kind }) => kind === 'pool')
  const revoked = grants.find((one) => one.revoked !== undefined)?.revoked

  const allowances: Record<string, AllowanceBudget> = {}
  for (const name of names ?? terms.terms.allowances.map((allowance) => allowance.name)) {
    const links = linksFrom(lineage, name)
    if (links[0] === undefined || links.some(closed)) continue
    const { class: kind, scope, within, cost } = links[0].allowance
    const room = headroom([...metersAlong(links), ...shared], now)
    const drawn = ['calls', 'bytes', ...(kind === 'read' ? [] : ['writes']), ...Object.keys(cost ?? {})]
    allowances[name] = {
      class: kind,
      scope,
      within,
      cost: cost && Object.fromEntries(Object.entries(cost).map(([unit, price]) => [unit, describePrice(price)])),
      ...room,
      remaining: pick(room.remaining, drawn),
      of: pick(room.of, drawn),
      seconds_left: secondsTo(Math.min(grant.ends_at, ...links.map(lapsesAt))),
      needs: { approve: needs('approve', links), extend: needs('extend', links), refill: needs('refill', [links[0]]) },
    }
  }

  const iso = (time: number): string => isoDateOf(time, corrections)
  return Object.assign(headerOf(grant, status, corrections), {
    seconds_left: secondsTo(grant.ends_at),
    revoked: revoked && { ...revoked, at: iso(revoked.at) },
    limits: headroom([...limits, ...shared], now),
    pool: pool && { resets_at: pool.windowEnd ? iso(pool.windowEnd) : undefined, ...headroom([pool], now) },
    allowances,
  })
}

function closed({ grant, allowance }: LineageAllowance): boolean {
  return steppedDownFrom(grant, allowance) || (allowance.within !== undefined && !namesTargets(allowance.within))
}

function headroom(meters: Meter[], now: number): Headroom {
  const { remaining, limits, rate, in_flight } = remainingOf(meters, now)
  return {
    remaining,
    of: limits,
    used: { ...meters[0]?.usage.used },
    rate: rate && { limit: rate.quota.count, per_seconds: rate.quota.per_ms / 1000, remaining: rate.left },
    in_flight: in_flight && { limit: in_flight.limit, remaining: in_flight.left },
  }
}

function needs(action: AttestedAction, links: LineageAllowance[]): string {
  const all = new Set(links.map((link) => describe(link.allowance[action], link)))
  if (all.size > 1) all.delete('nothing')
  return [...all].join(' and ')
}

function describe(rule: Attestation, { grant, line }: LineageAllowance): string {
  if (rule === 'none') return 'nothing'
  if (rule === 'orchestrator') return describeNeed({ kind: rule })
  if (rule === 'clean_record') return line.strikes === grant.strikes ? 'a clean record' : 'a person (record not clean)'
  if ('quorum' in rule) return describeNeed({ kind: 'people', ...rule })
  return 'policy' in rule ? `the policy \`${rule.policy}\`, or else a person` : 'the policy engine, or else a person'
}

function pick(amounts: Amounts, units: string[]): Amounts {
  const picked: Amounts = {}
  for (const unit in amounts) if (units.includes(unit)) picked[unit] = amounts[unit] ?? 0
  return picked
}
