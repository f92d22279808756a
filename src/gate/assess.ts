import {
  type Approval,
  type Attempt,
  approvalStatus,
  evidenceOf,
  needsMet,
  type Renewal,
  refusalFor,
} from '../grants/approval.js'
import { type Evidence, type Occasion, Verdict } from '../grants/attestation.js'
import { type Link, lapsesAt, linkTo, steppedDownFrom, whyEnded } from '../grants/grant.js'
import { outOfScope } from '../grants/match.js'
import { Refusal } from '../grants/refusal.js'
import { type Meter, metersAlong, shortage } from '../grants/shortage.js'
import { APPROVALS } from '../store/kinds.js'
import type { Rows } from '../store/store.js'
import { unknownToken } from './callers.js'
import { addSharedMeters, attemptsKey, type Ticket } from './ticket.js'

/** Nothing stands in the way of a draw. */
export interface Clearance {
  links: Link[]
  meters: Meter[]
  attested?: Attested
}

export interface Attested {
  evidence: Evidence[]
  /** To be given with the draw. */
  renewals: Renewal[]
  /** To be consumed by the draw. */
  approval?: Approval
}

/** An engine must be asked, or an approval sought, before the call can be judged again. */
export class Due {
  constructor(
    readonly verdict: Verdict,
    readonly renewals: Renewal[],
    readonly earlier?: Attempt,
  ) {}
}

/** Judges a ticket against the rows: status, then meters, then attestation. It changes nothing. */
export function assess(rows: Rows, ticket: Ticket): Clearance | Due | Refusal {
  const links = linksOf(rows, ticket)
  if (links instanceof Refusal) return links
  const meters = addSharedMeters(metersAlong(links), rows, ticket.grant, ticket.pool)
  const short = shortage(meters, ticket.cost, rows.now)
  if (short !== undefined) return short
  const lapsed = links.filter((link) => rows.now >= lapsesAt(link))
  if (lapsed.length === 0 && ticket.binding === undefined) return { links, meters }
  const attested = attest(rows, ticket, links, lapsed)
  return attested instanceof Refusal || attested instanceof Due ? attested : { links, meters, attested }
}

/** The ticket's allowances with their rows, if every grant of the lineage still has the use of them. */
export function linksOf(rows: Rows, ticket: Pick<Ticket, 'grant' | 'allowances' | 'operation'>): Link[] | Refusal {
  const links: Link[] = []
  let ended = false
  let steppedDown = false
  for (const { key, terms } of ticket.grant.members) {
    const grant = rows.get(key)
    const allowance = ticket.allowances[links.length]
    if (grant === undefined || allowance === undefined) return unknownToken()
    ended ||= grant.revoked !== undefined || rows.now >= grant.ends_at
    steppedDown ||= steppedDownFrom(grant, allowance)
    links.push(linkTo(grant, terms, allowance))
  }
  const why = ended
    ? whyEnded(
        links.map(({ grant }) => grant),
        rows.now,
      )
    : undefined
  return why ?? (steppedDown ? outOfScope(ticket.operation) : links)
}

/** Weighs the rule of each renewal, adding what it still needs to `verdict`. */
export function weighRenewals(verdict: Verdict, wanted: [Link, Renewal['action']][], occasion: Occasion): Renewal[] {
  return wanted.map(([link, action]) => {
    const own = new Verdict().weigh(action, link, occasion)
    verdict.lack(own)
    return { grant: link.grant.id, allowance: link.allowance.name, action, evidence: own.evidence }
  })
}

function attest(rows: Rows, ticket: Ticket, links: Link[], lapsed: Link[]): Attested | Due | Refusal {
  const verdict = new Verdict()
  for (const link of links) verdict.weigh('approve', link, ticket)
  const earlier =
    ticket.digest === undefined ? undefined : rows.get(attemptsKey(ticket.grant.root, ticket.digest))?.at(-1)
  if (earlier?.state === 'running') verdict.fall(`The same call is still running, as ${earlier.draw}.`)
  if (earlier?.state === 'unknown') verdict.fall(`The same call was made as ${earlier.draw}, and may have happened.`)
  const callNeedsApproval = verdict.needs.length > 0
  const renewals = weighRenewals(
    verdict,
    lapsed.map((link) => [link, 'extend']),
    ticket,
  )
  if (verdict.questions.length > 0) return new Due(verdict, renewals)

  const approval = ticket.binding === undefined ? undefined : rows.get(APPROVALS.key(ticket.binding))
  const status = approval && approvalStatus(approval, rows.now)
  if (approval !== undefined && status === 'denied') return refusalFor(approval)
  // An approval of the call stands in for an extension, but not for an earlier attempt that its approvers never saw.
  const informed = earlier === undefined || earlier.draw === approval?.earlier?.draw
  if (approval !== undefined && status === 'approved' && informed && needsMet(verdict.needs, approval.votes)) {
    return { evidence: [...verdict.evidence, evidenceOf(approval)], renewals, approval }
  }
  if (verdict.needs.length === 0) return { evidence: verdict.evidence, renewals }
  return callNeedsApproval ? new Due(verdict, renewals, earlier) : lapse(ticket, renewals, verdict)
}

function lapse(ticket: Ticket, renewals: Renewal[], verdict: Verdict): Refusal {
  const allowance = ticket.allowances[0]?.name
  const grant = renewals.find(({ evidence }) => evidence.length === 0)?.grant
  const detail = [`The time of allowance "${allowance}" is up. Ask for a renewal, or stop.`, ...verdict.notes].join(' ')
  return new Refusal('expired', detail, { next: 'renew', grant, allowance, entry: verdict.strike })
}
