import { z } from 'zod'
import { configSchema } from './config.js'

const DESCRIPTIONS: Partial<Record<keyof typeof configSchema.shape, string>> = {
  listen: 'The ports: `gateway` for agents, `admin` for people',
  state: "Holds the ledger and the keys. By default it is in the user's state directory, out of an agent's reach",
  store: 'A postgres:// URL, for many nodes. By default the store is SQLite',
  approval_wait: 'How long a call is held for a decision',
  tools: 'MCP servers, by name. A tool that no `read` or `write` rule names is irreversible',
  apis: 'HTTP APIs, by name, with the credentials that the gateway adds',
  egress: 'How the web is read: the pace, the cache, and the hosts that are special',
  issuers: 'Whose workload identities a site believes',
  sites: 'Your own sites, and the terms on which agents may enter',
  profiles: 'What a grant may touch, how much, and for how long',
}

/**
 * The JSON Schema of the config, for editors. It is made from the schema that loads the config, so it has the same
 * keys. Only `metegate check` knows the remaining rules.
 */
export function configJsonSchema(): string {
  const schema = z.toJSONSchema(configSchema, {
    target: 'draft-7',
    io: 'input',
    unrepresentable: 'any',
    override({ zodSchema, jsonSchema }) {
      delete jsonSchema.default
      // Zod's names for formats are not JSON Schema's, and each comes with a pattern.
      delete jsonSchema.format
      const { def } = zodSchema._zod
      if (def.type !== 'pipe' || def.in._zod.def.type !== 'transform') return
      if (typeof jsonSchema.additionalProperties === 'object') return
      // A value that is preprocessed has a short form too: one item for a list, or a word for a mapping.
      const long = { ...jsonSchema }
      const isList = long.type === 'array' && typeof long.items === 'object' && !Array.isArray(long.items)
      const short = isList ? Object(long.items) : { anyOf: [{ type: 'string' }, { type: 'boolean' }] }
      for (const key of Object.keys(jsonSchema)) delete jsonSchema[key]
      jsonSchema.anyOf = [long, short]
    },
  })
  for (const [key, description] of Object.entries(DESCRIPTIONS))
    Object.assign(schema.properties?.[key] ?? {}, { description })
  return `${JSON.stringify({ title: 'metegate.yaml', ...schema })}\n`
}
