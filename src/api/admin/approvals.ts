import { z } from 'zod'
import { rolesOn } from '../../auth/team.js'
import { asVoter, isSignedBy } from '../../auth/users.js'
import { count, section } from '../../config/values.js'
import { type ApprovalSummary, byAge } from '../../gate/approvals/pending.js'
import type { ServicesWith } from '../../gate/open.js'
import { countsTowards, isSamePerson, statementToSign, type Voter } from '../../grants/attestation/approval.js'
import { Refusal } from '../../grants/refusal.js'
import type { AdminApi, AdminCaller } from '../framework/route.js'
import { optionalText, remark } from '../schemas.js'
import { approvalDetails, approvalDetailsSchema, readOpenCosts } from './approval-details.js'

const READER_ROLES = ['approver', 'issuer', 'auditor'] as const
/** A page has this many approvals unless it asks otherwise, and never more than the second. Both are round guesses. */
const DEFAULT_PAGE_SIZE = 100
const MAX_PAGE_SIZE = 1000
/** A page ends with the approval that brings its JSON to this length, since each may show 1 MiB of arguments. */
const MAX_PAGE_LENGTH = 2 ** 21

const countsSchema = z.object({
  pending: z.number(),
  awaiting_you: z.number().describe('Those that still lack a vote that you could give'),
})
export type ApprovalCounts = z.input<typeof countsSchema>

type ApprovalServices = ServicesWith<'approvals' | 'authenticator' | 'queries'>

export function addApprovalRoutes(api: AdminApi, services: ApprovalServices): void {
  const notFound = (id: string): Refusal => new Refusal('not_found', `There is no approval ${id}.`)
  const pendingOf = async ({ team }: AdminCaller): Promise<ApprovalSummary[]> =>
    (await services.approvals.pending()).filter(({ profile }) => team.has(profile))

  api.get('/v1/approvals', {
    summary: 'A page of pending approvals, the oldest first. If there are more, the `Link` header names the next page',
    roles: READER_ROLES,
    teams: 'filtered',
    input: section({
      limit: count.default(DEFAULT_PAGE_SIZE),
      after: optionalText.describe('The id of the last approval of the page before'),
      awaiting: z.enum(['you', 'others']).optional().describe('Whether it still lacks a vote that you could give'),
    }),
    output: z.array(approvalDetailsSchema),
    handler: async ({ caller, input: { limit, after, awaiting }, context }) => {
      const previous = after === undefined ? undefined : await services.approvals.find(after)
      if (after !== undefined && !(previous && caller.team.has(previous.profile))) return notFound(after)
      const listed = (await pendingOf(caller)).filter(
        (approval) =>
          (previous === undefined || byAge(previous, approval) < 0) &&
          (awaiting === undefined || awaits(approval, caller) === (awaiting === 'you')),
      )
      const { views, last } = await readPage(services, listed.slice(0, Math.min(limit, MAX_PAGE_SIZE)), caller)
      const headers = new Headers({ 'content-type': 'application/json', 'cache-control': 'no-store' })
      const next = new URLSearchParams({ ...context.req.query(), after: last?.id ?? '' })
      if (last !== undefined && last !== listed.at(-1)) headers.set('link', `</v1/approvals?${next}>; rel="next"`)
      return new Response(`[${views.join()}]\n`, { headers })
    },
  })

  api.get('/v1/approvals/count', {
    summary: 'How many approvals are pending',
    roles: READER_ROLES,
    teams: 'filtered',
    output: countsSchema,
    handler: async ({ caller }) => {
      const pending = await pendingOf(caller)
      return { pending: pending.length, awaiting_you: pending.filter((approval) => awaits(approval, caller)).length }
    },
  })

  api.get('/v1/approvals/:id', {
    summary: 'One approval, and what came of it. It is kept for a day after it lapses',
    roles: READER_ROLES,
    teams: 'approval',
    output: approvalDetailsSchema,
    handler: async ({ caller, id }) =>
      approvalDetails(services, (await services.approvals.find(id)) ?? notFound(id), asVoter(caller)),
  })

  for (const verdict of ['approve', 'deny'] as const) {
    api.post(`/v1/approvals/:id/${verdict}`, {
      summary: `Vote to ${verdict}. A user who has a key signs "metegate:${verdict}:ID:BINDING" and sends it in base64`,
      roles: ['approver', 'issuer'],
      teams: 'approval',
      input: section({ reason: remark.optional(), signature: z.string().max(200).optional() }),
      output: approvalDetailsSchema,
      handler: async ({ caller, id, input: { reason, signature = '' } }) => {
        const approval = await services.approvals.find(id)
        if (approval === undefined) return notFound(id)
        const statement = statementToSign(approval, verdict)
        if (caller.key !== undefined && !isSignedBy(caller.key, statement, signature)) {
          return new Refusal('forbidden', `${caller.name} has a key, and must send its signature of "${statement}".`)
        }
        const decision = { verdict, voter: asVoter(caller), reason, signature: caller.key && signature }
        return approvalDetails(services, await services.approvals.decide(id, decision), decision.voter)
      },
    })
  }
}

/** Describes as many of `listed` as fit a page, each as JSON. `last` is the last one that it came to. */
async function readPage(
  services: ApprovalServices,
  listed: ApprovalSummary[],
  caller: AdminCaller,
): Promise<{ views: string[]; last?: ApprovalSummary }> {
  const views: string[] = []
  if (listed.length === 0) return { views }
  const openCosts = await readOpenCosts(services.store)
  let length = 0
  for (const summary of listed) {
    const approval = await services.approvals.find(summary.id)
    if (approval === undefined) continue
    const view = JSON.stringify(await approvalDetails(services, approval, voterOn(summary, caller), openCosts))
    views.push(view)
    length += view.length
    if (length >= MAX_PAGE_LENGTH) return { views, last: summary }
  }
  return { views, last: listed.at(-1) }
}

function awaits(approval: ApprovalSummary, caller: AdminCaller): boolean {
  const voter = voterOn(approval, caller)
  const hasVoted = approval.voters.some((other) => isSamePerson(other, voter))
  return !hasVoted && approval.needs.some((need) => countsTowards(voter, need))
}

/** A user's roles and groups may hold for only some profiles. */
function voterOn({ profile }: ApprovalSummary, caller: AdminCaller): Voter {
  return asVoter({ ...caller, ...rolesOn(caller, profile) })
}
