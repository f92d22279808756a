// The part of a new config that puts the model providers on a dollar budget.
import { KNOWN_PROVIDERS } from '../../config/sections/models.js'

/** The dollars that one run may spend at each provider, and that all runs of the profile may spend in a month. */
export interface ModelBudget {
  run: number
  month: number
}

/** Returns the keys that the environment has for the known providers, by their variables. */
export function modelKeys(): Map<string, string> {
  const variables = [...KNOWN_PROVIDERS.keys()].map(keyVariable)
  return new Map(variables.flatMap((name) => (process.env[name]?.trim() ? [[name, process.env[name]]] : [])))
}

/** Lines of YAML for the providers whose keys are in the environment. If there is none, they are comments. */
export function modelLines({ run, month }: ModelBudget): Record<'section' | 'terms' | 'allow', string[]> {
  const keys = modelKeys()
  const keyed = [...KNOWN_PROVIDERS.keys()].filter((name) => keys.has(keyVariable(name)))
  const providers = keyed.length > 0 ? keyed : ['anthropic', 'openai']
  const unlessKeyed = (line: string): string => (keyed.length > 0 ? line : `# ${line}`)
  const section = [
    'models: # the gateway adds the key; the agent never has it',
    ...providers.map((name) => `  ${name}: { key: "\${${keyVariable(name)}}" }`),
  ]
  return {
    section: [...section.map(unlessKeyed), ''],
    terms: [unlessKeyed(`pool: { per: month, spend: { usd: ${month} } } # for all runs together`)],
    allow: providers.map((name) => unlessKeyed(`${name}: { models: ["${name}/*"], spend: { usd: ${run} } }`)),
  }
}

function keyVariable(provider: string): string {
  return `${provider.toUpperCase()}_API_KEY`
}
