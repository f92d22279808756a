import { AdminSessions, isLink } from '../../auth/sessions.js'
import { hasRole, type User, type Users } from '../../auth/users.js'
import type { GatewayServices } from '../../gate/open.js'
import { Refusal } from '../../grants/refusal.js'
import type { Monitor } from '../../monitor/monitor.js'
import { openApi } from '../framework/openapi.js'
import { JsonApi, refusalResponse } from '../framework/route.js'
import { addActivityRoutes } from './activity.js'
import { addApprovalRoutes } from './approvals.js'
import { addConsole, browserRules } from './console.js'
import { addContractRoutes } from './contracts.js'
import { addExplainRoute } from './explain/route.js'
import { addGrantRoutes } from './grants.js'
import { addLedgerRoutes } from './ledger.js'
import { checkOrigin } from './origin-check.js'
import { addSessionRoutes, OPEN_SESSION, tokenIn } from './sessions.js'
import { addSiteRoutes } from './sites.js'
import { addUserRoutes } from './users.js'
import { addVerificationRoutes } from './verification.js'

export type AdminApi = JsonApi<User>

/** The admin port: what users can do, each within their roles. A grant's token is worth nothing here. */
export function adminApi(services: GatewayServices, users: Users, monitor: Monitor, ready: () => boolean): AdminApi {
  const sessions = new AdminSessions(services.store, users)
  const api = new JsonApi<User>(async (context, { path, roles = [] }) => {
    const token = tokenIn(context)
    const user = isLink(token) && path !== OPEN_SESSION ? undefined : await sessions.identify(token)
    if (user === undefined) return new Refusal('no_grant', "Send a user's token.")
    if (hasRole(user, roles)) return user
    return new Refusal('forbidden', `This takes the role ${[...roles, 'operator'].join(' or ')}.`)
  }, services)

  // Probes come under whatever name their platform has for us, and learn nothing.
  api.app.get('/healthz', (context) => context.text('ok\n'))
  api.app.get('/readyz', (context) => (ready() ? context.text('ready\n') : context.text('not ready\n', 503)))
  api.app.use(browserRules(), async ({ env }, next) => {
    const foreign = checkOrigin(env.incoming, services.config.value)
    return foreign === undefined ? next() : refusalResponse(foreign)
  })

  api.app.get('/openapi.json', (context) => context.json(openApi('Metegate admin API', api.routes)))
  addConsole(api)
  addSessionRoutes(api, services, sessions)
  addGrantRoutes(api, services)
  addContractRoutes(api, services)
  addSiteRoutes(api, services)
  addExplainRoute(api, services)
  addApprovalRoutes(api, services)
  addUserRoutes(api, services, users)
  addLedgerRoutes(api, services.storage)
  addVerificationRoutes(api, monitor.verifier)
  addActivityRoutes(api, monitor)
  return api
}
