import { hash, randomBytes } from 'node:crypto'
import { TOKENS, type Token } from '../store/kinds.js'
import type { Key } from '../store/store.js'

/** `mgt_` is for a grant and `mgu_` for a user; the prefix lets scanners and the redactor know them. */
export function newSecret(prefix: 'mgt' | 'mgu'): string {
  return `${prefix}_${randomBytes(32).toString('base64url')}`
}

export function digestOf(text: string | Buffer): string {
  return hash('sha256', text, 'base64url')
}

export function tokenKey(secret: string): Key<Token> {
  return TOKENS.key(digestOf(secret))
}
