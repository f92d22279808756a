import { hash, randomBytes } from 'node:crypto'
import type { Key } from '../store/store.js'
import { TOKENS, type Token } from '../store/tables.js'

/** For a grant, a user, a sign-in link or a session. The prefix lets scanners and the redactor know them. */
export function newSecret(prefix: 'mgt' | 'mgu' | 'mgl' | 'mgs'): string {
  return `${prefix}_${randomBytes(32).toString('base64url')}`
}

/** What `newSecret` makes, and no more: a looser pattern is met by one in 700 cursors or JWTs of a kilobyte. */
const TOKEN = /mg[tuls]_[\w-]{42}[AEIMQUYcgkosw048](?![\w-])/

/** The first token of any gateway's in a text. */
export function tokenIn(text: string): string | undefined {
  return TOKEN.exec(text)?.[0]
}

export function digestOf(text: string | Buffer): string {
  return hash('sha256', text, 'base64url')
}

export function tokenKey(secret: string): Key<Token> {
  return TOKENS.key(digestOf(secret))
}
