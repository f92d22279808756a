import { readFile } from 'node:fs/promises'
import { z } from 'zod'
import { reloadConfig } from '../../config/reload.js'
import type { Services } from '../../gate/services.js'
import { Refusal } from '../../grants/refusal.js'
import { caCertificatePath } from '../../proxy/certificate-file.js'
import { nothing } from '../framework/route.js'
import type { AdminApi } from './app.js'
import type { Runs } from './runs.js'

const descriptionSchema = z.object({
  url: z.string().describe("The gateway port, as the gateway's own machine reaches it"),
  ca: z.string().describe('The certificate that agents must trust for https, in PEM'),
  config: z.string().describe('The SHA-256 of the config in force'),
  on_demand: z.boolean().describe('It was started for a run, and stops when idle'),
  runs: z.number().describe('How many runs are using it'),
  profiles: z.array(z.string()),
  apis: z.record(z.string(), z.string()).describe('The URL of each'),
  secret_variables: z.array(z.string()).describe('Environment variables that no agent may be given'),
  secret_files: z.array(z.string()).describe('Files that no agent may read'),
})

export type GatewayDescription = z.input<typeof descriptionSchema>

const reloadedSchema = z.object({ config: z.string(), changed: z.boolean() })

export type Reloaded = z.input<typeof reloadedSchema>

export interface Running {
  /** Undefined while it starts or stops. */
  url(): string | undefined
  onDemand: boolean
  runs: Runs
}

export function addGatewayRoutes(api: AdminApi, services: Services, running: Running): void {
  api.add(
    {
      method: 'GET',
      path: '/v1/gateway',
      summary: 'What it takes to point an agent at this gateway',
      roles: ['issuer'],
      input: nothing,
      output: descriptionSchema,
    },
    async () => {
      const url = running.url()
      if (url === undefined) return new Refusal('overloaded', 'The gateway is starting or stopping.')
      running.runs.touch()
      const { state, hash, profiles, apis, secrets } = services.config.value
      return {
        url,
        ca: await readFile(caCertificatePath(state), 'utf8'),
        config: hash,
        on_demand: running.onDemand,
        runs: running.runs.attended,
        profiles: [...profiles.keys()],
        apis: Object.fromEntries([...apis].map(([name, api]) => [name, services.redactor.text(api.url)])),
        secret_variables: secrets.variables,
        secret_files: secrets.files,
      }
    },
  )

  api.add(
    {
      method: 'POST',
      path: '/v1/reload',
      summary: "Put the whole of this node's config file in force, or keep the old one",
      roles: [],
      input: nothing,
      output: reloadedSchema,
    },
    ({ who }) => reload(services, who.name),
  )
}

export async function reload({ config, store, redactor, log }: Services, by: string): Promise<Reloaded | Refusal> {
  const before = config.value.hash
  try {
    reloadConfig(config)
  } catch (error) {
    const cause = redactor.text(error instanceof Error ? error.message : String(error))
    log.error({ cause }, 'the config was not reloaded')
    return new Refusal('invalid_request', `${cause}\nThe gateway keeps the config that it had.`)
  }
  const { hash } = config.value
  log.info({ config: hash, by }, 'the config was reloaded')
  await store
    .transact([], (tx) => tx.record({ event: 'note', action: 'reload', by, config: hash }))
    .catch((err) => log.error({ err }, 'the reload is not in the ledger'))
  return { config: hash, changed: hash !== before }
}
