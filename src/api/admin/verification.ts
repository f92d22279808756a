import { z } from 'zod'
import { section } from '../../config/values.js'
import type { Verifier } from '../../monitor/verifier.js'
import { nothing } from '../framework/route.js'
import type { AdminApi } from './app.js'

const verified = z.object({
  ok: z.boolean(),
  problem: z.string().optional(),
  entries: z.number(),
  archived: z.number(),
  chains: z.number(),
  grants: z.number(),
  checkpointed: z.boolean(),
  at: z.string(),
  by: z.string(),
})

export function addVerificationRoutes(api: AdminApi, verifier: Verifier): void {
  api.add(
    {
      method: 'POST',
      path: '/v1/ledger/verify',
      summary: 'Check the chains, and recompute every balance',
      roles: ['auditor'],
      input: section({ against: z.string().optional().describe('The text of a checkpoint to hold it against') }),
      output: verified,
    },
    ({ who, input: { against } }) =>
      against === undefined ? verifier.verify(who.name) : verifier.verifyAgainst(who.name, against),
  )

  api.add(
    {
      method: 'GET',
      path: '/v1/ledger/verification',
      summary: 'The result of the last verification, and how many entries the one that runs has checked',
      roles: ['auditor'],
      input: nothing,
      output: z.object({
        last: verified.optional(),
        running: z.object({ done: z.number(), total: z.number() }).optional(),
      }),
    },
    async () => ({ last: await verifier.last(), running: verifier.progress }),
  )
}
