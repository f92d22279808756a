import { z } from 'zod'
import { count, section } from '../../config/values.js'
import type { ServicesWith } from '../../gate/open.js'
import type { Grant } from '../../grants/grant.js'
import type { Monitor } from '../../monitor/monitor.js'
import { sharesIn } from '../../monitor/stats/activity.js'
import { observedSchema } from '../../monitor/stats/observed.js'
import type { AdminApi } from '../framework/route.js'
import { grantSummarySchema, optionalText } from '../schemas.js'
import { grantSummary } from './grants.js'
import { mentions, selectGrants } from './selection.js'
import { hasSite } from './teams.js'

/** How many of a site's contracts a reply lists by default, and at most. The rest are only counted. Round guesses. */
const DEFAULT_CONTRACTS_LISTED = 100
const MAX_CONTRACTS_LISTED = 1000

const contractSchema = grantSummarySchema.extend({
  refused: z.number().describe('Requests in the last 24 hours. Where many contracts are refused, it is a lower bound'),
})

const siteSchema = z.object({
  name: z.string(),
  url: z.string().optional(),
  mode: z.enum(['enforce', 'observe']),
  contracts: z.number(),
  matching: z.number().describe('The contracts that match `search`'),
  visitors: z.number().describe('Those in an anonymous lane'),
  workloads: z
    .array(z.object({ workload: z.string(), subject: z.string().optional(), contracts: z.array(contractSchema) }))
    .describe('The first `limit` matching contracts, by workload'),
})

export type SiteView = z.input<typeof siteSchema>

export function addSiteRoutes(api: AdminApi, services: ServicesWith<'authenticator'>, monitor: Monitor): void {
  api.get('/v1/sites', {
    summary: 'The sites behind the gateway, with their active contracts',
    roles: ['issuer', 'auditor'],
    teams: 'filtered',
    input: section({
      search: optionalText.describe('Part of an id, workload, subject, purpose, profile or site'),
      sort: z.enum(['newest', 'refusals']).default('newest'),
      limit: count.default(DEFAULT_CONTRACTS_LISTED),
    }),
    output: z.array(siteSchema),
    handler: async ({ caller: { team }, input: { search, sort, limit } }) => {
      const sites = [...services.config.value.sites].filter(([, site]) => hasSite(team, site))
      if (sites.length === 0) return []
      const grants: Grant[] = []
      for await (const [grant] of selectGrants(services.store, team, { status: 'active', having: 'site' }))
        grants.push(grant)
      const traffic = sharesIn((await monitor.timeline('24h', team)).doors.site, 'grants').sums
      const refusalsOf = ({ id }: Grant): number => traffic.get(id)?.refused ?? 0
      if (sort === 'refusals') grants.sort((a, b) => refusalsOf(b) - refusalsOf(a))

      const describe = async ([name, { url, mode }]: (typeof sites)[number]): Promise<SiteView> => {
        const atSite = grants.filter(({ site }) => site === name)
        const contracts = atSite.filter(({ workload }) => workload !== undefined)
        const matching = contracts.filter((grant) => search === undefined || mentions(grant, search))
        const summaries = matching
          .slice(0, Math.min(limit, MAX_CONTRACTS_LISTED))
          .map(async (grant) => ({ ...(await grantSummary(services, grant, 'active')), refused: refusalsOf(grant) }))
        const counts = {
          contracts: contracts.length,
          matching: matching.length,
          visitors: atSite.length - contracts.length,
        }
        return { name, url, mode, ...counts, workloads: byWorkload(await Promise.all(summaries)) }
      }
      return Promise.all(sites.map(describe))
    },
  })

  api.get('/v1/sites/observed', {
    summary: 'What sites in observe mode would have refused in the last seven days, by visitor',
    roles: ['auditor'],
    teams: 'refused',
    output: observedSchema,
    handler: () => monitor.observedRefusals.read(),
  })
}

function byWorkload(contracts: z.input<typeof contractSchema>[]): SiteView['workloads'] {
  const workloads = new Map<string, SiteView['workloads'][number]>()
  for (const contract of contracts) {
    const { workload = '', subject } = contract
    const holder = workloads.get(workload) ?? { workload, subject, contracts: [] }
    holder.contracts.push(contract)
    workloads.set(workload, holder)
  }
  return [...workloads.values()]
}
