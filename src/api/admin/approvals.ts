import { z } from 'zod'
import { asVoter, signedBy } from '../../auth/users.js'
import { count, section } from '../../config/values.js'
import type { ServicesWith } from '../../gate/open.js'
import { statementToSign } from '../../grants/attestation/approval.js'
import { Refusal } from '../../grants/refusal.js'
import { nothing } from '../framework/route.js'
import { approvalSchema, remark } from '../schemas.js'
import { approvalView, approvalViews } from '../views.js'
import type { AdminApi } from './app.js'

const READERS = ['approver', 'issuer', 'auditor'] as const

export function addApprovalRoutes(
  api: AdminApi,
  services: ServicesWith<'approvals' | 'authenticator' | 'queries'>,
): void {
  const missing = (id: string): Refusal => new Refusal('not_found', `There is no approval ${id}.`)

  api.add(
    {
      method: 'GET',
      path: '/v1/approvals',
      summary: 'Pending approvals, the oldest first',
      roles: READERS,
      input: section({ limit: count.optional() }),
      output: z.array(approvalSchema),
    },
    async ({ who, input }) =>
      approvalViews(services, (await services.approvals.pending()).slice(0, input.limit), asVoter(who)),
  )

  api.add(
    {
      method: 'GET',
      path: '/v1/approvals/count',
      summary: 'How many approvals are pending',
      roles: READERS,
      input: nothing,
      output: z.object({ pending: z.number() }),
    },
    async () => ({ pending: (await services.approvals.pending()).length }),
  )

  api.add(
    {
      method: 'GET',
      path: '/v1/approvals/:id',
      summary: 'One approval',
      roles: READERS,
      input: nothing,
      output: approvalSchema,
    },
    async ({ who, id }) => approvalView(services, (await services.approvals.find(id)) ?? missing(id), asVoter(who)),
  )

  for (const verdict of ['approve', 'deny'] as const) {
    api.add(
      {
        method: 'POST',
        path: `/v1/approvals/:id/${verdict}`,
        summary: `Vote to ${verdict}. A user who has a key signs "metegate:${verdict}:ID:BINDING" and sends it in base64`,
        roles: ['approver', 'issuer'],
        input: section({ reason: remark.optional(), signature: z.string().max(200).optional() }),
        output: approvalSchema,
      },
      async ({ who, id, input: { reason, signature = '' } }) => {
        const approval = await services.approvals.find(id)
        if (approval === undefined) return missing(id)
        const statement = statementToSign(approval, verdict)
        if (who.key !== undefined && !signedBy(who.key, statement, signature)) {
          return new Refusal('forbidden', `${who.name} has a key, and must send its signature of "${statement}".`)
        }
        const decision = { verdict, voter: asVoter(who), reason, signature: who.key && signature }
        return approvalView(services, await services.approvals.decide(id, decision))
      },
    )
  }
}
