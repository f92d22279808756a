// Says which models each profile may call, and at what price.
import type { Config } from '../../config/config.js'
import { TOKEN_KINDS, type TokenKind } from '../../config/sections/models.js'
import { fromFixedPoint } from '../../grants/meters/amount.js'
import { candidateAllowances } from '../../grants/scope/match.js'
import { CompiledTerms, type Terms } from '../../grants/terms.js'
import { PRICE_DATA } from './prices/catalog.js'
import type { ModelPrice, Rates } from './prices/price.js'
import { Provider } from './providers.js'

/** Dollars for a million tokens of each kind. */
export type ListedRates = Partial<Record<TokenKind, string>>

export interface ListedPrice {
  /** Where the rates come from. */
  source: 'config' | 'built-in'
  rates: ListedRates
  long_context: { above: number; rates: ListedRates }[]
  service_tiers: Record<string, ListedRates>
  context?: number
}

export interface ListedModel {
  /** `PROVIDER/MODEL`. */
  model: string
  allowance: string
  /** It is absent for a model that a scope names and that has no price, so that calls to it are refused. */
  price?: ListedPrice
}

export interface ModelListing {
  /** The date of the built-in prices. */
  prices_as_of: string
  profiles: Record<string, ListedModel[]>
}

/** The kinds that every model with output is listed with. Any other is listed only if it has a rate of its own. */
const USUAL_KINDS: TokenKind[] = ['input', 'output', 'cache_read', 'cache_write']

export async function listModels({ models, profiles }: Config, only?: string): Promise<ModelListing> {
  const providers = [...models].map(([name, config]) => new Provider(name, config))
  const listing: ModelListing = { prices_as_of: PRICE_DATA.date, profiles: {} }
  for (const [name, terms] of profiles) {
    if (only !== undefined && name !== only) continue
    const lists = await Promise.all(providers.map((provider) => modelsOf(provider, terms)))
    listing.profiles[name] = lists.flat()
  }
  return listing
}

async function modelsOf({ name: provider, prices }: Provider, terms: Terms): Promise<ListedModel[]> {
  const compiled = new CompiledTerms(terms)
  const patterns = terms.allowances.flatMap(({ scope }) => scope.models ?? [])
  const exact = patterns.filter((pattern) => pattern.startsWith(`${provider}/`) && !pattern.includes('*'))
  const named = exact.map((pattern) => pattern.slice(provider.length + 1))
  const listed: ListedModel[] = []
  for (const name of new Set([...named, ...(await prices.names())])) {
    const model = `${provider}/${name}`
    const [allowance] = candidateAllowances(compiled, { kind: 'models', name: model }, 'read')
    if (allowance === undefined) continue
    const price = await prices.of(name)
    if (price !== undefined || named.includes(name))
      listed.push({ model, allowance: allowance.name, price: price && listedPrice(price) })
  }
  return listed.sort((a, b) => a.model.localeCompare(b.model))
}

function listedPrice(price: ModelPrice): ListedPrice {
  const { config, source, standard, tiers } = price
  const kinds = TOKEN_KINDS.filter(
    (kind) => config[kind] !== undefined || (USUAL_KINDS.includes(kind) && config.output !== undefined),
  )
  const listed = (rates: Rates): ListedRates =>
    Object.fromEntries(kinds.map((kind) => [kind, fromFixedPoint(rates[kind])]))
  return {
    source: source === undefined ? 'config' : 'built-in',
    rates: listed(price.ratesAt(undefined, 0)),
    long_context: standard.slice(1).map(({ above, rates }) => ({ above, rates: listed(rates) })),
    service_tiers: Object.fromEntries([...tiers.keys()].map((tier) => [tier, listed(price.ratesAt(tier, 0))])),
    context: config.context,
  }
}
