import type { Command } from 'commander'
import type { ListedModel, ListedPrice, ListedRates, ModelListing } from '../../doors/models/listing.js'
import { namesOrNone } from '../../syntax/messages.js'
import { sourceOf } from '../connect/admin-client.js'
import { show, table } from '../terminal/output.js'

/** The kinds of token that have a column. */
const COLUMNS = ['input', 'output', 'cache_read', 'cache_write'] as const

export function addModels(program: Command): void {
  program
    .command('models')
    .description('list the models that each profile may call, and their prices')
    .option('--profile <name>', 'only those of this profile')
    .action(async ({ profile }: { profile?: string }, command: Command) => {
      const { parseConfig } = await import('../../config/load.js')
      const { listModels } = await import('../../doors/models/listing.js')
      const config = parseConfig(await sourceOf(command))
      if (profile !== undefined && !config.profiles.has(profile)) {
        throw new Error(`There is no profile "${profile}". The config has: ${namesOrNone(config.profiles.keys())}.`)
      }
      show(command, await listModels(config, profile), listingLines)
    })
}

function listingLines({ prices_as_of, profiles }: ModelListing): string[] {
  const header = ['MODEL', 'ALLOWANCE', 'INPUT', 'OUTPUT', 'CACHE READ', 'CACHE WRITE', 'PRICE', 'OTHER RATES']
  const sections = Object.entries(profiles).flatMap(([name, models]) => {
    if (models.length === 0) return [`Profile ${name} may call no model.`, '']
    return [`Profile ${name}:`, ...table([header, ...models.map(rowOf)]), '']
  })
  return [...sections, `Rates are dollars for a million tokens. The built-in prices are those of ${prices_as_of}.`]
}

function rowOf({ model, allowance, price }: ListedModel): string[] {
  const rates = COLUMNS.map((kind) => price?.rates[kind] ?? '-')
  return [
    model,
    allowance,
    ...rates,
    price?.source ?? 'none',
    price === undefined ? 'calls are refused' : otherRates(price),
  ]
}

function otherRates({ rates, long_context, service_tiers }: ListedPrice): string {
  const pair = ({ input, output = '-' }: ListedRates): string => `${input}/${output}`
  return [
    ...Object.entries(rates).flatMap(([kind, rate]) =>
      COLUMNS.some((column) => column === kind) ? [] : `${kind} ${rate}`,
    ),
    ...long_context.map((band) => `over ${band.above} tokens ${pair(band.rates)}`),
    ...Object.entries(service_tiers).map(([tier, tierRates]) => `${tier} ${pair(tierRates)}`),
  ].join(', ')
}
