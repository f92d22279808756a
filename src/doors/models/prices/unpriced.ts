// The refusals of a call whose cost has no bound. Each gives the lines of config that would bound it.
import { Refusal } from '../../../grants/refusal.js'
import type { ModelRequest } from '../request/model-request.js'

interface Named {
  name: string
}

export function unpricedModel(provider: Named, model: string): Refusal {
  const lines = priceLines(provider, model, 'input: USD, output: USD')
  return refusal(`${provider.name}/${model} has no price. Add what a million tokens cost to the config:${lines}`)
}

export function unpricedTier(provider: Named, model: string, tier: string): Refusal {
  const name = tier.slice(0, 64)
  const lines = priceLines(provider, model, `service_tiers: { ${name}: { input: USD, output: USD } }`)
  const problem = `${provider.name}/${model} has no price for the service tier "${name}".`
  return refusal(`${problem} Ask for the standard tier, or add what a million tokens cost to the config:${lines}`)
}

export function unknownContext(provider: Named, request: ModelRequest): Refusal {
  const lines = priceLines(provider, request.model, 'context: TOKENS')
  return refusal(`${unknownSize(request)} Add the window to the model's price in the config:${lines}`)
}

export function unknownSize({ unknownInput = 'image' }: ModelRequest): string {
  return `The request does not show the size of its "${unknownInput.slice(0, 64)}", so only the context window bounds it.`
}

export function unboundedFeature({ name }: Named, feature: string, field: string): Refusal {
  const lines = `\nmodels:\n  ${name}:\n    reserve: { ${feature}: 1.00 }`
  const cure = 'Leave it out, or add the dollars to reserve for it in each call to the config:'
  return refusal(`The field "${field}" asks for ${feature}, whose cost has no bound. ${cure}${lines}`)
}

function priceLines({ name }: Named, model: string, keys: string): string {
  return `\nmodels:\n  ${name}:\n    prices:\n      ${JSON.stringify(model)}: { ${keys} }`
}

function refusal(detail: string): Refusal {
  return new Refusal('invalid_cost', detail)
}
