import { hash, randomBytes } from 'node:crypto'
import { TOKENS, type Token } from '../store/kinds.js'
import type { Key } from '../store/store.js'

/** For a grant, a user, a sign-in link or a session. The prefix lets scanners and the redactor know them. */
export function newSecret(prefix: 'mgt' | 'mgu' | 'mgl' | 'mgs'): string {
  return `${prefix}_${randomBytes(32).toString('base64url')}`
}

export function digestOf(text: string | Buffer): string {
  return hash('sha256', text, 'base64url')
}

export function tokenKey(secret: string): Key<Token> {
  return TOKENS.key(digestOf(secret))
}
