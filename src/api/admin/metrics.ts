import type { Context } from 'hono'
import { hasRole } from '../../auth/roles.js'
import { type AdminSessions, isLink } from '../../auth/sessions.js'
import { Team } from '../../auth/team.js'
import type { Users } from '../../auth/users.js'
import type { Fleet } from '../../monitor/fleet.js'
import type { Metrics } from '../../monitor/metrics.js'
import type { Monitor } from '../../monitor/monitor.js'
import { logFault } from '../../store/faults.js'
import type { AdminApi } from '../framework/route.js'
import { tokenIn } from './sessions.js'

interface MetricsParts {
  monitor: Monitor
  fleet: Fleet
  users: Users
  sessions: AdminSessions
}

const EVERYONE = new Team({ roles: ['auditor'], groups: [] }, ['auditor'])

/** Serves `/metrics`. It needs no token, except that spend and the series of profiles do once the gateway has teams. */
export function addMetricsRoute({ app }: AdminApi, { monitor, fleet, users, sessions }: MetricsParts): void {
  const { config, log } = monitor.services
  const readerOf = async (context: Context): Promise<Team | undefined> => {
    const token = tokenIn(context)
    const user = token === '' || isLink(token) ? undefined : await sessions.identify(token)
    if (user !== undefined && hasRole(user, ['auditor'])) return new Team(user, ['auditor'])
    const assignments = [...(config.value.admin.oidc?.roles ?? []), ...(await users.list())]
    return assignments.some(({ profiles }) => profiles !== undefined) ? undefined : EVERYONE
  }

  let metrics: Promise<Metrics> | undefined
  app.get('/metrics', async (context) => {
    // The library samples the event loop and the collector from the moment it starts, so it starts when first asked.
    metrics ??= import('../../monitor/metrics.js').then(({ Metrics }) => new Metrics(monitor, fleet))
    const loaded = await metrics
    const team = readerOf(context).catch((error) => logFault(log, error, 'the reader of the metrics is unknown'))
    return context.text(await loaded.text(team), 200, { 'content-type': loaded.contentType })
  })
}
