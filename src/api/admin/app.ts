// The admin API. Each file in this folder adds the routes of one subject, and `serve.ts` adds those that need the doors
// or the listeners.
import { isIP } from 'node:net'
import { hostname } from 'node:os'
import { People } from '../../auth/people.js'
import { hasRole } from '../../auth/roles.js'
import { AdminSessions, isLink } from '../../auth/sessions.js'
import type { Users } from '../../auth/users.js'
import type { Config } from '../../config/config.js'
import type { GatewayServices } from '../../gate/open.js'
import { Refusal } from '../../grants/refusal.js'
import { headerIn } from '../../http/headers.js'
import type { HttpRequest } from '../../http/message.js'
import type { Fleet } from '../../monitor/fleet.js'
import type { Monitor } from '../../monitor/monitor.js'
import { openApi } from '../framework/openapi.js'
import { type AdminApi, JsonApi, refusalResponse } from '../framework/route.js'
import { addActivityRoutes } from './activity.js'
import { addApprovalRoutes } from './approvals.js'
import { addConsole, browserRules } from './console.js'
import { addContractRoutes } from './contracts.js'
import { addExplainRoute } from './explain/explain.js'
import { addGrantRoutes } from './grants.js'
import { addLedgerRoutes } from './ledger.js'
import { addMetricsRoute } from './metrics.js'
import { addNodeRoutes } from './nodes.js'
import { addSessionRoutes, OPEN_SESSION, tokenIn } from './sessions.js'
import { addShortageRoute } from './shortages.js'
import { addSingleSignOn } from './single-sign-on.js'
import { addSiteRoutes } from './sites.js'
import { addSpendRoutes } from './spend.js'
import { addStatementRoute } from './statement.js'
import { admitTeam } from './teams.js'
import { addUserRoutes } from './users.js'

/** Serves what users can do, each within their roles. A grant's token is not accepted here. */
export function adminApi(
  services: GatewayServices,
  users: Users,
  monitor: Monitor,
  fleet: Fleet,
  ready: () => boolean,
): AdminApi {
  const people = new People(services)
  const sessions = new AdminSessions(services.store, users, people)
  const api: AdminApi = new JsonApi(async (context, route) => {
    const { path, roles = [] } = route
    const token = tokenIn(context)
    const user = isLink(token) && path !== OPEN_SESSION ? undefined : await sessions.identify(token)
    if (user === undefined) return new Refusal('no_grant', "Send a user's token.")
    if (hasRole(user, roles)) return admitTeam(services, user, route, context.req.param('id') ?? '')
    return new Refusal('forbidden', `This takes the role ${[...roles, 'operator'].join(' or ')}.`)
  }, services)

  // Probes skip the check of origin: they use whatever name their platform has for the gateway, and learn nothing.
  api.app.get('/healthz', (context) => context.text('ok\n'))
  api.app.get('/readyz', (context) => (ready() ? context.text('ready\n') : context.text('not ready\n', 503)))
  api.app.use(browserRules(), async ({ env }, next) => {
    const refusal = checkOrigin(env.req, services.config.value)
    return refusal === undefined ? next() : refusalResponse(refusal)
  })

  api.app.get('/openapi.json', (context) => context.json(openApi('Metegate admin API', api.routes)))
  addConsole(api)
  addSessionRoutes(api, services, sessions)
  addSingleSignOn(api, services, sessions)
  addGrantRoutes(api, services)
  addShortageRoute(api, services)
  addStatementRoute(api, services)
  addSpendRoutes(api, services)
  addContractRoutes(api, services)
  addSiteRoutes(api, services, monitor)
  addExplainRoute(api, services)
  addApprovalRoutes(api, services)
  addUserRoutes(api, services, users, people)
  addLedgerRoutes(api, services.storage, monitor.verifier)
  addActivityRoutes(api, monitor)
  addMetricsRoute(api, { monitor, fleet, users, sessions })
  addNodeRoutes(api, fleet)
  return api
}

/**
 * Refuses a request that a foreign page may have sent, whatever token it has. Any page that an operator opens can aim
 * their browser at this port.
 */
function checkOrigin({ headers, method, target }: HttpRequest, config: Config): Refusal | undefined {
  const host = headerIn(headers, 'host') ?? ''
  const origin = headerIn(headers, 'origin')
  const site = headerIn(headers, 'sec-fetch-site') ?? 'none'
  const destination = headerIn(headers, 'sec-fetch-dest')
  const name = URL.parse(`http://${host}`)?.hostname ?? ''
  if (!target.startsWith('/') || !isOwnName(name, config)) {
    return new Refusal('forbidden', `This port does not answer to "${name}". List its names under admin.hosts.`)
  }
  const followsLink = method === 'GET' && destination === 'document' && /^\/(console\b|$)/.test(target)
  const ownOrigin = origin === undefined || origin === config.admin.url || URL.parse(origin)?.host === host
  if (ownOrigin && (site === 'none' || site === 'same-origin' || followsLink)) return undefined
  return new Refusal('forbidden', 'Requests from other sites are not honoured here.')
}

/** Guards against DNS rebinding. An IP address is always safe, since no foreign page can be served from ours. */
function isOwnName(name: string, { admin, listen }: Config): boolean {
  if (isIP(name.replace(/^\[|\]$/g, '')) !== 0) return true
  const names = ['localhost', hostname(), listen.admin.host, admin.url && new URL(admin.url).hostname, ...admin.hosts]
  return names.some((own) => own?.toLowerCase() === name)
}
