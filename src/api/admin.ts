import type { Gate } from '../gate/gate.js'
import { hasRole, type User, type Users } from '../gate/users.js'
import { Refusal } from '../grants/refusal.js'
import { bearerToken } from '../http/headers.js'
import type { Storage } from '../store/open.js'
import { addApprovalRoutes } from './approvals.js'
import { addGrantRoutes } from './grants.js'
import { addLedgerRoutes } from './ledger.js'
import { openApi } from './openapi.js'
import { Api } from './route.js'
import { addUserRoutes } from './users.js'

export type AdminApi = Api<User>

/** The admin port: what users can do, each within their roles. A grant's token is worth nothing here. */
export function adminApi(gate: Gate, users: Users, storage: Storage, ready: () => boolean): AdminApi {
  const api = new Api<User>(async ({ req }, { roles = [] }) => {
    const token = bearerToken(req.header('authorization'))
    const user = token === undefined ? undefined : await users.identify(token)
    if (user === undefined) return new Refusal('no_grant', "Send a user's token.")
    if (hasRole(user, roles)) return user
    return new Refusal('forbidden', `This takes the role ${[...roles, 'operator'].join(' or ')}.`)
  }, gate.core.log)

  api.app.get('/healthz', (context) => context.text('ok\n'))
  api.app.get('/readyz', (context) => (ready() ? context.text('ready\n') : context.text('not ready\n', 503)))
  api.app.get('/openapi.json', (context) => context.json(openApi('Metegate admin API', api.routes)))
  addGrantRoutes(api, gate)
  addApprovalRoutes(api, gate)
  addUserRoutes(api, gate, users)
  addLedgerRoutes(api, storage)
  return api
}
