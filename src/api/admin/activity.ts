import { z } from 'zod'
import { section } from '../../config/values.js'
import type { Monitor } from '../../monitor/monitor.js'
import { activityIn, activitySchema } from '../../monitor/stats/activity.js'
import { DOORS, RANGES } from '../../monitor/stats/breakdown.js'
import { spikeIn, spikeSchema } from '../../monitor/stats/spike.js'
import type { AdminApi } from '../framework/route.js'
import { moment } from '../schemas.js'

const range = z.enum(RANGES).default('15m')

export function addActivityRoutes(api: AdminApi, monitor: Monitor): void {
  api.get('/v1/activity', {
    summary: 'Allowed and refused requests of all nodes by door and step of time, and the leading grants',
    roles: ['auditor'],
    teams: 'filtered',
    input: section({ range }),
    output: activitySchema,
    handler: async ({ caller, input }) => activityIn(await monitor.timeline(input.range, caller.team)),
  })

  api.get('/v1/activity/rise', {
    summary:
      'Which agents are behind a rise in traffic: the one at a given time, or one that goes on, or else the steepest',
    roles: ['auditor'],
    teams: 'filtered',
    input: section({ range, door: z.enum(DOORS).optional(), at: moment.optional() }),
    output: spikeSchema,
    handler: async ({ caller, input }) =>
      spikeIn(await monitor.timeline(input.range, caller.team), input.door, input.at),
  })
}
