import {
  type Approval,
  type Attempt,
  approvalStatus,
  evidenceOf,
  needsMet,
  type Renewal,
  refusalFor,
} from '../grants/attestation/approval.js'
import { type AttestationContext, AttestationResult, type Evidence } from '../grants/attestation/attestation.js'
import { allowanceExpiresAt, type LineageAllowance, steppedDownFrom, usageOf, whyEnded } from '../grants/grant.js'
import { checkMeters, checkTurn, type Meter, metersAlong } from '../grants/meters/check.js'
import { Refusal } from '../grants/refusal.js'
import { outOfScope } from '../grants/scope/match.js'
import type { Rows } from '../store/store.js'
import { APPROVALS } from '../store/tables.js'
import { unknownToken } from './authenticate.js'
import { addSharedMeters, attemptsKey, type MatchedRequest } from './match.js'

/** What a draw will charge and use up, once the checks have found nothing in its way. */
export interface DrawPlan {
  /** The matched allowance at each grant of the lineage, with its rows. */
  lineage: LineageAllowance[]
  meters: Meter[]
  /** This is set if the call could need an approval, or an allowance needed more time. */
  attested?: Attested
}

/** The attestation that lets a call through. */
export interface Attested {
  evidence: Evidence[]
  /** The extensions that the draw will give. */
  renewals: Renewal[]
  /** The approval that the draw will use up. */
  approval?: Approval
}

/** A policy engine must be asked, or an approval sought, before the call is checked again. */
export class AttestationNeeded {
  constructor(
    readonly verdict: AttestationResult,
    readonly renewals: Renewal[],
    /** An earlier attempt at the same irreversible call, which approvers are shown. */
    readonly earlier?: Attempt,
  ) {}
}

/** What stands in the way of a draw. */
export type Obstacle = AttestationNeeded | Refusal

export function isObstacle(result: unknown): result is Obstacle {
  return result instanceof Refusal || result instanceof AttestationNeeded
}

/** Checks a matched request against the rows: status, then meters, then attestation. It changes nothing. */
export function checkDraw(rows: Rows, matched: MatchedRequest): DrawPlan | Obstacle {
  const lineage = lineageAllowances(rows, matched)
  if (lineage instanceof Refusal) return lineage
  if (lineage.some(({ grant }) => grant.draining)) {
    return new Refusal('revoked', "The grant's run has ended. Stop; nothing more will be admitted.")
  }
  const meters = addSharedMeters(metersAlong(lineage), rows, matched.grant, matched.pool)
  const { cost, operation, waitingSince } = matched
  const shortage =
    checkMeters(meters, cost, rows.now) ?? (operation.reservation && checkTurn(meters, cost, rows.now, waitingSince))
  if (shortage !== undefined) return withApproval(shortage, rows, matched)
  const expired = lineage.filter((member) => rows.now >= allowanceExpiresAt(member))
  if (expired.length === 0 && matched.approvalKey === undefined) return { lineage, meters }
  const attested = checkAttestation(rows, matched, lineage, expired)
  return isObstacle(attested) ? attested : { lineage, meters, attested }
}

/** Names the approval of a call that is refused after it was approved, so that its approvers can learn of that. */
function withApproval(refusal: Refusal, rows: Rows, { approvalKey }: MatchedRequest): Refusal {
  const approval = approvalKey === undefined ? undefined : rows.get(APPROVALS.key(approvalKey))
  const isApproved = approval !== undefined && approvalStatus(approval, rows.now) === 'approved'
  return isApproved ? refusal.with({ details: { approval: approval.id } }) : refusal
}

/** Pairs the matched allowances with their rows. It refuses if any grant has ended, or has given up its allowance. */
export function lineageAllowances(
  rows: Rows,
  matched: Pick<MatchedRequest, 'grant' | 'allowances' | 'operation'>,
): LineageAllowance[] | Refusal {
  const lineage: LineageAllowance[] = []
  let ended = false
  let steppedDown = false
  for (const { key, terms } of matched.grant.members) {
    const grant = rows.get(key)
    const allowance = matched.allowances[lineage.length]
    if (grant === undefined || allowance === undefined) return unknownToken()
    ended ||= grant.revoked !== undefined || rows.now >= grant.ends_at
    steppedDown ||= steppedDownFrom(grant, allowance)
    lineage.push({ grant, terms, allowance, usage: usageOf(grant, allowance.name) })
  }
  if (!ended && !steppedDown) return lineage
  const grants = lineage.map((member) => member.grant)
  return whyEnded(grants, rows.now) ?? outOfScope(matched.operation)
}

/** Evaluates the rule of each renewal, adding what it still needs to `verdict`. */
export function evaluateRenewals(
  verdict: AttestationResult,
  requested: [LineageAllowance, Renewal['action']][],
  context: AttestationContext,
): Renewal[] {
  return requested.map(([member, action]) => {
    const own = new AttestationResult().evaluate(action, member, context)
    verdict.merge(own)
    return { grant: member.grant.id, allowance: member.allowance.name, action, evidence: own.evidence }
  })
}

/** Checks the rules for approving the call, and for extending the allowances whose time is up. */
function checkAttestation(
  rows: Rows,
  matched: MatchedRequest,
  lineage: LineageAllowance[],
  expired: LineageAllowance[],
): Attested | Obstacle {
  const verdict = new AttestationResult()
  for (const member of lineage) verdict.evaluate('approve', member, matched)
  const earlier =
    matched.digest === undefined ? undefined : rows.get(attemptsKey(matched.grant.root, matched.digest))?.at(-1)
  if (earlier?.state === 'running') verdict.requirePerson(`The same call is still running, as ${earlier.draw}.`)
  if (earlier?.state === 'unknown') {
    verdict.requirePerson(`The same call was made as ${earlier.draw}, and may have happened.`)
  }
  const callNeedsApproval = verdict.needs.length > 0
  const renewals = evaluateRenewals(
    verdict,
    expired.map((member) => [member, 'extend']),
    matched,
  )
  if (verdict.queries.length > 0) return new AttestationNeeded(verdict, renewals)

  const approval = matched.approvalKey === undefined ? undefined : rows.get(APPROVALS.key(matched.approvalKey))
  const status = approval && approvalStatus(approval, rows.now)
  if (approval !== undefined && status === 'denied') return refusalFor(approval)
  // An approval of the call stands in for an extension, but not for an earlier attempt that its approvers never saw.
  const approversKnow = earlier === undefined || earlier.draw === approval?.earlier?.draw
  if (approval !== undefined && status === 'approved' && approversKnow && needsMet(verdict.needs, approval.votes)) {
    return { evidence: [...verdict.evidence, evidenceOf(approval)], renewals, approval }
  }
  if (verdict.needs.length === 0) return { evidence: verdict.evidence, renewals }
  return callNeedsApproval
    ? new AttestationNeeded(verdict, renewals, earlier)
    : allowanceExpired(matched, renewals, verdict)
}

function allowanceExpired(matched: MatchedRequest, renewals: Renewal[], verdict: AttestationResult): Refusal {
  const allowance = matched.allowances[0]?.name
  const grant = renewals.find(({ evidence }) => evidence.length === 0)?.grant
  const detail = [`The time of allowance "${allowance}" is up. Ask for a renewal, or stop.`, ...verdict.notes].join(' ')
  return new Refusal('expired', detail, { next: 'renew', grant, allowance, entry: verdict.strike })
}
