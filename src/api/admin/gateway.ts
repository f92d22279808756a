import { readFile } from 'node:fs/promises'
import { z } from 'zod'

import { knownProviderAt } from '../../config/sections/models.js'
import { OWN_SERVER } from '../../config/sections/tools.js'
import { mayCover } from '../../doors/mcp/endpoint-view.js'
import type { Services } from '../../gate/services.js'
import { Refusal } from '../../grants/refusal.js'
import { caCertificatePath } from '../../proxy/certificate-file.js'
import type { AdminApi } from '../framework/route.js'
import { namedOrigins } from './named-origins.js'
import type { Runs } from './runs.js'

const descriptionSchema = z.object({
  url: z.string().describe("The gateway port, as the gateway's own machine reaches it"),
  ca: z.string().describe('The certificate that agents must trust for https, in PEM'),
  config: z.string().describe('The SHA-256 of the config in force'),
  on_demand: z.boolean().describe('It was started for a run, and stops when idle'),
  runs: z.number().describe('How many runs are using it'),
  profiles: z.array(z.string()),
  apis: z.record(z.string(), z.string()).describe('The URL of each'),
  models: z
    .record(z.string(), z.object({ protocol: z.string(), known_as: z.string().optional(), has_key: z.boolean() }))
    .describe('The model providers. `known_as` names the known provider whose host one is at'),
  servers: z.record(z.string(), z.array(z.string())).describe('The MCP servers that each profile can use'),
  origins: z
    .array(z.object({ host: z.string(), port: z.number().optional(), tunnel: z.boolean().optional() }))
    .describe('The hosts and ports that the config names; without a port, every port'),
  secret_variables: z.array(z.string()).describe('Environment variables that no agent may be given'),
  secret_files: z.array(z.string()).describe('Files that no agent may read'),
})

export type GatewayDescription = z.input<typeof descriptionSchema>

export interface RunningGateway {
  /** The gateway port's URL. It is undefined while the gateway starts or stops. */
  url(): string | undefined
  onDemand: boolean
  runs: Runs
}

export function addGatewayRoutes(api: AdminApi, services: Services, running: RunningGateway): void {
  api.get('/v1/gateway', {
    summary: 'What it takes to point an agent at this gateway',
    roles: ['issuer'],
    teams: 'filtered',
    output: descriptionSchema,
    handler: async ({ caller }) => {
      const url = running.url()
      if (url === undefined) return new Refusal('overloaded', 'The gateway is starting or stopping.')
      running.runs.touch()
      const { state, hash, apis, models, tools, secrets } = services.config.value
      const profiles = new Map([...services.config.value.profiles].filter(([name]) => caller.team.has(name)))
      return {
        url,
        ca: await readFile(caCertificatePath(state), 'utf8'),
        config: hash,
        on_demand: running.onDemand,
        runs: running.runs.attended,
        profiles: [...profiles.keys()],
        apis: Object.fromEntries([...apis].map(([name, api]) => [name, services.redactor.text(api.url)])),
        models: Object.fromEntries(
          [...models].map(([name, { protocol, url, key }]) => [
            name,
            { protocol, known_as: knownProviderAt(url), has_key: key !== undefined },
          ]),
        ),
        servers: Object.fromEntries(
          [...profiles].map(([profile, { allowances }]) => [
            profile,
            [...[...tools.keys()].filter((name) => allowances.some(({ scope }) => mayCover(scope, name))), OWN_SERVER],
          ]),
        ),
        origins: namedOrigins({ ...services.config.value, profiles }),
        secret_variables: secrets.variables,
        secret_files: secrets.files,
      }
    },
  })
}
