import { z } from 'zod'
import type { ServicesWith } from '../../gate/open.js'
import type { AdminApi } from '../framework/route.js'
import { grantSummarySchema } from '../schemas.js'
import { grantSummary } from './grants.js'
import { selectGrants } from './selection.js'
import { hasSite } from './teams.js'

/** How many of a site's contracts a reply lists. The rest are only counted. The value is a round guess. */
const MAX_CONTRACTS_LISTED = 100

const siteSchema = z.object({
  name: z.string(),
  url: z.string().optional(),
  mode: z.enum(['enforce', 'observe']),
  contracts: z.number(),
  visitors: z.number().describe('Those in an anonymous lane'),
  workloads: z
    .array(z.object({ workload: z.string(), subject: z.string().optional(), contracts: z.array(grantSummarySchema) }))
    .describe(`The newest ${MAX_CONTRACTS_LISTED} contracts, by workload`),
})

export type SiteView = z.input<typeof siteSchema>

export function addSiteRoutes(api: AdminApi, services: ServicesWith<'authenticator'>): void {
  const { store, config } = services
  api.get('/v1/sites', {
    summary: 'The sites behind the gateway, with their active contracts',
    roles: ['issuer', 'auditor'],
    teams: 'filtered',
    output: z.array(siteSchema),
    handler: async ({ caller: { team } }) => {
      const sites = [...config.value.sites]
        .filter(([, site]) => hasSite(team, site))
        .map(([name, { url, mode }]): SiteView => ({ name, url, mode, contracts: 0, visitors: 0, workloads: [] }))
      if (sites.length === 0) return sites
      for await (const [grant, status] of selectGrants(store, team, { status: 'active', having: 'site' })) {
        const { workload, subject } = grant
        const site = sites.find(({ name }) => name === grant.site)
        if (site === undefined) continue
        if (workload === undefined) site.visitors++
        if (workload === undefined || ++site.contracts > MAX_CONTRACTS_LISTED) continue
        const contract = await grantSummary(services, grant, status)
        const holder = site.workloads.find((known) => known.workload === workload)
        if (holder === undefined) site.workloads.push({ workload, subject, contracts: [contract] })
        else holder.contracts.push(contract)
      }
      return sites
    },
  })
}
