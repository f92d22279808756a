import { z } from 'zod'
import type { Team } from '../../auth/team.js'
import { asVoter, isSignedBy } from '../../auth/users.js'
import { count, section } from '../../config/values.js'
import type { ServicesWith } from '../../gate/open.js'
import { type Approval, statementToSign } from '../../grants/attestation/approval.js'
import { Refusal } from '../../grants/refusal.js'
import type { AdminApi } from '../framework/route.js'
import { approvalSchema, remark } from '../schemas.js'
import { approvalView, approvalViews } from '../views.js'

const READER_ROLES = ['approver', 'issuer', 'auditor'] as const

export function addApprovalRoutes(
  api: AdminApi,
  services: ServicesWith<'approvals' | 'authenticator' | 'queries'>,
): void {
  const notFound = (id: string): Refusal => new Refusal('not_found', `There is no approval ${id}.`)
  const pendingOf = async (team: Team): Promise<Approval[]> =>
    (await services.approvals.pending()).filter(({ profile }) => team.has(profile))

  api.get('/v1/approvals', {
    summary: 'Pending approvals, the oldest first',
    roles: READER_ROLES,
    teams: 'filtered',
    input: section({ limit: count.optional() }),
    output: z.array(approvalSchema),
    handler: async ({ caller, input }) =>
      approvalViews(services, (await pendingOf(caller.team)).slice(0, input.limit), asVoter(caller)),
  })

  api.get('/v1/approvals/count', {
    summary: 'How many approvals are pending',
    roles: READER_ROLES,
    teams: 'filtered',
    output: z.object({ pending: z.number() }),
    handler: async ({ caller }) => ({ pending: (await pendingOf(caller.team)).length }),
  })

  api.get('/v1/approvals/:id', {
    summary: 'One approval',
    roles: READER_ROLES,
    teams: 'approval',
    output: approvalSchema,
    handler: async ({ caller, id }) =>
      approvalView(services, (await services.approvals.find(id)) ?? notFound(id), asVoter(caller)),
  })

  for (const verdict of ['approve', 'deny'] as const) {
    api.post(`/v1/approvals/:id/${verdict}`, {
      summary: `Vote to ${verdict}. A user who has a key signs "metegate:${verdict}:ID:BINDING" and sends it in base64`,
      roles: ['approver', 'issuer'],
      teams: 'approval',
      input: section({ reason: remark.optional(), signature: z.string().max(200).optional() }),
      output: approvalSchema,
      handler: async ({ caller, id, input: { reason, signature = '' } }) => {
        const approval = await services.approvals.find(id)
        if (approval === undefined) return notFound(id)
        const statement = statementToSign(approval, verdict)
        if (caller.key !== undefined && !isSignedBy(caller.key, statement, signature)) {
          return new Refusal('forbidden', `${caller.name} has a key, and must send its signature of "${statement}".`)
        }
        const decision = { verdict, voter: asVoter(caller), reason, signature: caller.key && signature }
        return approvalView(services, await services.approvals.decide(id, decision))
      },
    })
  }
}
