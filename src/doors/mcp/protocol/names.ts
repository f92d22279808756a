import { createHash } from 'node:crypto'
import { unescape as percentDecoded } from 'node:querystring'

const SEPARATOR = '__'
const MAX_LENGTH = 64
const DIGEST_LENGTH = 8
const PORTABLE = /^[a-zA-Z0-9_-]+$/
const ENDS_IN_DIGEST = /_[0-9a-f]{8}$/

/**
 * The name of a server's tool or prompt at `/mcp`, within what every model API accepts. It depends on nothing but
 * the two names, so adding a server or a tool renames no other.
 */
export function joinedName(server: string, name: string): string {
  const joined = server + SEPARATOR + name
  if (joined.length <= MAX_LENGTH && PORTABLE.test(joined)) return joined
  const digest = createHash('sha256').update(name).digest('hex').slice(0, DIGEST_LENGTH)
  return `${joined.replace(/[^a-zA-Z0-9_-]/g, '_').slice(0, MAX_LENGTH - DIGEST_LENGTH - 1)}_${digest}`
}

/** The reverse, as far as the text tells. Only the server's own list can undo a name that `mayBeAltered`. */
export function splitName(joined: string): { server: string; name: string; mayBeAltered: boolean } | undefined {
  const at = joined.indexOf(SEPARATOR)
  if (at === -1) return undefined
  const name = joined.slice(at + SEPARATOR.length)
  return { server: joined.slice(0, at), name, mayBeAltered: ENDS_IN_DIGEST.test(name) }
}

/** The name by which `tools:` in an allowance knows a tool, a prompt or a resource, and the ledger shows it. */
export function scopeName(server: string, kind: ListKind, name: string): string {
  if (kind === 'tools') return `${server}.${name}`
  // Decoded, or `%73ecret` would be a way round an exception for `secret`.
  return kind === 'prompts' ? `${server}.prompt:${name}` : `${server}.resource:${percentDecoded(name)}`
}

/** Whether a server might resolve a URI to something outside the prefix that it starts with. */
export function climbs(uri: string): boolean {
  return /(^|[/\\])\.\.?([/\\?#;]|$)|[\t\n\r]|^\s|\s$/.test(percentDecoded(uri))
}

/** The lists that a server keeps, by their key in a result. */
export const LISTS = {
  tools: { method: 'tools/list', capability: 'tools', namedBy: 'name' },
  prompts: { method: 'prompts/list', capability: 'prompts', namedBy: 'name' },
  resources: { method: 'resources/list', capability: 'resources', namedBy: 'uri' },
  resourceTemplates: { method: 'resources/templates/list', capability: 'resources', namedBy: 'uriTemplate' },
} as const

export type ListKind = keyof typeof LISTS
