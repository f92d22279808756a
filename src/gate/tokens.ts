import { hash, randomBytes } from 'node:crypto'
import type { Key } from '../store/table.js'
import { TOKENS, type Token } from '../store/tables.js'

/** Makes a token for a grant, a user, a sign-in link or a session. Scanners and the redactor know it by its prefix. */
export function newSecret(prefix: 'mgt' | 'mgu' | 'mgl' | 'mgs'): string {
  return `${prefix}_${randomBytes(32).toString('base64url')}`
}

/** Matches exactly what `newSecret` makes. A looser pattern would match one in 700 cursors or JWTs of a kilobyte. */
const TOKEN = /mg[tuls]_[\w-]{42}[AEIMQUYcgkosw048](?![\w-])/

/** Finds the first Metegate token in a text, whichever gateway made it. */
export function tokenIn(text: string): string | undefined {
  return TOKEN.exec(text)?.[0]
}

export function digestOf(text: string | Buffer): string {
  return hash('sha256', text, 'base64url')
}

/** The key of a token's row. The store holds only the token's digest. */
export function tokenKey(secret: string): Key<Token> {
  return TOKENS.key(digestOf(secret))
}
