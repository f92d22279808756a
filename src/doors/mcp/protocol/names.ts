import { createHash } from 'node:crypto'
import { unescape as percentDecoded } from 'node:querystring'
import type { ListKind } from './protocol.js'

const SEPARATOR = '__'
/** Every model API accepts a tool name of this length, if it matches `PORTABLE`. */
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

/** Reverses `joinedName`. If the name `mayBeAltered`, the original has to be looked up in the server's list. */
export function splitName(joined: string): { server: string; name: string; mayBeAltered: boolean } | undefined {
  const at = joined.indexOf(SEPARATOR)
  if (at === -1) return undefined
  const name = joined.slice(at + SEPARATOR.length)
  return { server: joined.slice(0, at), name, mayBeAltered: ENDS_IN_DIGEST.test(name) }
}

/** The name by which `tools:` in an allowance knows a tool, a prompt or a resource, and the ledger shows it. */
export function scopeName(server: string, kind: ListKind, name: string): string {
  if (kind === 'tools') return `${server}.${name}`
  // A URI is decoded, because otherwise `%73ecret` would evade an exception for `secret`.
  return kind === 'prompts' ? `${server}.prompt:${name}` : `${server}.resource:${percentDecoded(name)}`
}

/** Whether a URI has a dot segment or white space that a server might resolve to something outside the URI's prefix. */
export function mayEscapePrefix(uri: string): boolean {
  return /(^|[/\\])\.\.?([/\\?#;]|$)|[\t\n\r]|^\s|\s$/.test(percentDecoded(uri))
}
