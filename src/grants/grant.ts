import { type Corrections, isoDateOf } from './dates.js'
import { type Quota, type Usage, unused } from './meters/meter.js'
import type { Class } from './operation.js'
import { Refusal } from './refusal.js'
import type { Allowance, CompiledTerms } from './terms.js'

export interface Holder {
  agent: string
  task: string
  /** For a contract: the verified workload. Its `in_flight` counts across all of its contracts. */
  workload?: string
  /** For a contract: whose pool it draws on. */
  subject?: string
  /** For a contract: where it holds. */
  site?: string
}

/** The state of one allowance. */
export interface AllowanceUsage extends Usage {
  /** How many refills it has had. What a draw gives back counts only in the period that it was drawn in. */
  period: number
  extensions: number
  /** When its `ttl` last started. */
  since: number
  /** The grant's `strikes` at its last renewal. */
  strikes: number
}

/** A grant's status and meters share this one row, so that revoking and drawing take the same lock. */
export interface Grant extends Holder {
  id: string
  profile: string
  purpose?: string
  /** The hash under which its terms are stored. */
  terms: string
  /** The parent first. */
  ancestors: string[]
  issued_at: number
  ends_at: number
  revoked?: { at: number; by: string; reason?: string }
  /** Its own copy, since an operator may raise them. */
  limits: Quota
  usage: Usage
  /** Only allowances that have been used. */
  lines: Record<string, AllowanceUsage>
  /** Out-of-scope attempts by it or its descendants, and the ledger entry of the last one. */
  strikes: number
  strike?: string
  /** What is left to it after stepping down. */
  only?: { classes?: Class[]; allowances?: string[] }
  /** How often its limits, its end or `only` have changed, if ever. */
  revision?: number
  /** Its row is dropped soon after it ends; the ledger stays. */
  transient?: true
}

/** Whose a grant is, and what for. It never changes. */
export type GrantIdentity = Holder & Pick<Grant, 'id' | 'profile' | 'purpose'>

export function identityOf({
  id,
  profile,
  agent,
  task,
  purpose,
  workload,
  subject,
  site,
}: GrantIdentity): GrantIdentity {
  return { id, profile, agent, task, purpose, workload, subject, site }
}

/** What every view of a grant starts with. */
export interface GrantHeader extends GrantIdentity {
  status: Status
  parent?: string
  issued_at: string
  expires_at: string
}

export function headerOf(grant: Grant, status: Status, corrections: Corrections): GrantHeader {
  return Object.assign(identityOf(grant), {
    status,
    parent: grant.ancestors[0],
    issued_at: isoDateOf(grant.issued_at, corrections),
    expires_at: isoDateOf(grant.ends_at, corrections),
  })
}

/** A grant with its terms. A lineage is a list of these: the grant, its parent, and so on to the root. */
export interface LineageGrant {
  readonly grant: Grant
  readonly terms: CompiledTerms
}

/** A member of a lineage with the allowance that a call draws on there. */
export interface LineageAllowance extends LineageGrant {
  readonly allowance: Allowance
  readonly line: AllowanceUsage
}

export type Status = 'active' | 'expired' | 'revoked'

/** `grants` is a grant and its ancestors: it has ended if any of them has. */
export function statusOf(grants: readonly Grant[], now: number): Status {
  let status: Status = 'active'
  for (const grant of grants) {
    if (grant.revoked !== undefined) return 'revoked'
    if (now >= grant.ends_at) status = 'expired'
  }
  return status
}

export function whyEnded(grants: readonly Grant[], now: number): Refusal | undefined {
  const status = statusOf(grants, now)
  if (status === 'active') return undefined
  if (status === 'expired')
    return new Refusal('expired', 'The grant has reached its end time. Stop; it cannot be renewed.')
  const grant = grants.find(({ revoked }) => revoked !== undefined)
  const details = { grant: grant?.id, reason: grant?.revoked?.reason }
  return new Refusal('revoked', 'The grant was revoked. Stop; nothing more will be admitted.', details)
}

/** An allowance's line is made on first use; whoever changes it stores it in `lines`. */
export function usageOf(grant: Grant, allowance: string): AllowanceUsage {
  return grant.lines[allowance] ?? { period: 0, extensions: 0, since: grant.issued_at, strikes: 0, ...unused() }
}

export function linkTo(grant: Grant, terms: CompiledTerms, allowance: Allowance): LineageAllowance {
  return { grant, terms, allowance, line: usageOf(grant, allowance.name) }
}

/** Gives an allowance more time or a fresh quota, and starts its record afresh. Nothing else moves. */
export function renewAllowance(
  grant: Grant,
  allowance: string,
  action: 'extend' | 'refill',
  now: number,
): AllowanceUsage {
  const line = { ...usageOf(grant, allowance), strikes: grant.strikes }
  grant.lines[allowance] =
    action === 'extend'
      ? { ...line, since: now, extensions: line.extensions + 1 }
      : { ...line, used: {}, period: line.period + 1 }
  return grant.lines[allowance]
}

/** An allowance of the first member, and those of its ancestors that it was cut from. */
export function linksFrom(lineage: readonly LineageGrant[], name: string | undefined): LineageAllowance[] {
  const [member, ...ancestors] = lineage
  const allowance = name === undefined ? undefined : member?.terms.named(name)
  if (member === undefined || allowance === undefined) return []
  return [linkTo(member.grant, member.terms, allowance), ...linksFrom(ancestors, allowance.parent)]
}

export function lapsesAt({ allowance, line }: LineageAllowance): number {
  return line.since + (allowance.ttl_ms ?? Infinity)
}

export function steppedDownFrom({ only }: Grant, allowance: Allowance): boolean {
  return only?.classes?.includes(allowance.class) === false || only?.allowances?.includes(allowance.name) === false
}
