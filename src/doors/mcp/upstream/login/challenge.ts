import type { ToolServerConfig } from '../../../../config/sections/tools.js'

/** Limits the scopes that are kept for one server, which chooses them. No real server has nearly as many. */
const MAX_SCOPES = 200
/** A scope as RFC 6749, section 3.3 spells it. The limit on its length leaves room for a URL. */
const SCOPE = /^[\x21\x23-\x5b\x5d-\x7e]{1,200}$/
/** Either a parameter with its value, or a bare word, which starts the challenge of another scheme. */
const CHALLENGE_PART = /([\w.~+/-]+)(?:\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*)))?/g

/** What a server's `WWW-Authenticate: Bearer` says (RFC 6750, section 3; RFC 9728, section 5.1). */
export interface BearerChallenge {
  error?: string
  scope: string[]
  resource_metadata?: string
}

/** Reads the Bearer challenge out of a header that may hold several. Returns undefined if it has none. */
export function readChallenge(header = ''): BearerChallenge | undefined {
  let params: Map<string, string> | undefined
  for (const [, name = '', quoted, bare] of header.matchAll(CHALLENGE_PART)) {
    const value = quoted?.replace(/\\(.)/g, '$1') ?? bare
    if (value !== undefined) params?.set(name.toLowerCase(), value)
    else if (params !== undefined) break
    else if (name.toLowerCase() === 'bearer') params = new Map()
  }
  if (params === undefined) return undefined
  const scope = scopeUnion(params.get('scope')?.split(' '))
  return { error: params.get('error'), scope, resource_metadata: params.get('resource_metadata') }
}

/** Whether a login applies to such a server. One with an `authorization` header has its credentials already. */
export function mayHaveLogin({ url, headers }: ToolServerConfig): boolean {
  return url !== undefined && headers?.authorization === undefined
}

/** Whether a 401 asks for a login. A server that takes a key in a header may only be saying that the key is wrong. */
export function asksForLogin(settings: ToolServerConfig, challenge: BearerChallenge | undefined): boolean {
  const { headers, oauth } = settings
  return mayHaveLogin(settings) && (challenge !== undefined || oauth !== undefined || headers === undefined)
}

/** The well-formed scopes of all these lists, each once. */
export function scopeUnion(...lists: (string[] | undefined)[]): string[] {
  const all = new Set(lists.flatMap((list) => list ?? []))
  return [...all].filter((scope) => SCOPE.test(scope)).slice(0, MAX_SCOPES)
}
