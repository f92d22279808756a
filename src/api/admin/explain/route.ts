import type { ServicesWith } from '../../../gate/open.js'
import { Refusal } from '../../../grants/refusal.js'
import { lineageOf } from '../../views.js'
import type { AdminApi } from '../app.js'
import { UnknownTarget } from './describe.js'
import { explain, explanationSchema, question } from './explain.js'

export function addExplainRoute(api: AdminApi, services: ServicesWith<'authenticator'>): void {
  api.add(
    {
      method: 'POST',
      path: '/v1/grants/:id/explain',
      summary: 'Whether a request would pass under this grant now, and why. Nothing is spent',
      roles: ['issuer', 'auditor'],
      input: question,
      output: explanationSchema,
    },
    async ({ id, input }) => {
      const grant = await lineageOf(services, id)
      if (grant instanceof Refusal) return grant
      return explain(services.config.value, grant, services.store, input).catch((error) =>
        error instanceof UnknownTarget ? new Refusal('not_found', error.message) : Promise.reject(error),
      )
    },
  )
}
