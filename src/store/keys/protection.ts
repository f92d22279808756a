// Which tables' rows take the secret to write or to read, and how such rows are stored. The store does this for every
// step and every listing, `verify` checks these rows, and `secret rotate` writes them again.
import { createHmac, timingSafeEqual } from 'node:crypto'
import { decrypt, encrypt } from './cipher.js'
import type { DerivedKeys } from './secret.js'

export interface Protection {
  /** An authenticated row has a MAC of its key and its value. A sealed row is encrypted as well. */
  kind: 'authenticated' | 'sealed'
  /** What is read in place of a row that fails its check, where reading it as absent would not be safe. */
  inPlaceOfForged?(id: string): unknown
}

const AUTHENTICATED: Protection = { kind: 'authenticated' }

/**
 * The protection of each table that has one, by the table's name. They are listed here, and not where each table is
 * declared, since commands check and rewrite rows without loading the code that uses them. A table whose rows give
 * authority belongs here. Grants, terms and pools do not, since they are checked against the ledger.
 */
export const PROTECTED_TABLES: ReadonlyMap<string, Protection> = new Map([
  ['user', AUTHENTICATED],
  ['login', AUTHENTICATED],
  ['session', AUTHENTICATED],
  ['person', AUTHENTICATED],
  ['token', AUTHENTICATED],
  ['issue', AUTHENTICATED],
  ['approval', AUTHENTICATED],
  ['pending', AUTHENTICATED],
  ['holding', AUTHENTICATED],
  ['device', AUTHENTICATED],
  ['proposal', AUTHENTICATED],
  ['bar', { kind: 'authenticated', inPlaceOfForged: placeholderBar }],
  ['clock', AUTHENTICATED],
  ['verification', AUTHENTICATED],
  ['node', AUTHENTICATED],
  ['reload', AUTHENTICATED],
  ['key-receipt', AUTHENTICATED],
  // An absent key would be made anew.
  ['sealed', { kind: 'sealed', inPlaceOfForged: () => null }],
])

/** The length of a MAC in base64url: 132 bits of HMAC-SHA-256. */
const MAC_LENGTH = 22
/** An authenticated row is still JSON: `["MAC",VALUE]`. */
const VALUE_AT = '["",'.length + MAC_LENGTH

export function protectionOf(key: string): Protection | undefined {
  return PROTECTED_TABLES.get(key.slice(0, key.indexOf('/')))
}

/** Gives the text to store for a row's JSON. */
export function protect(keys: DerivedKeys, { kind }: Protection, key: string, json: string): string {
  if (kind === 'sealed') return `"${encrypt(keys.seal, key, json)}"`
  const mac = createHmac('sha256', keys.rows)
    .update(`${JSON.stringify(key)}${json}`)
    .digest('base64url')
  return `["${mac.slice(0, MAC_LENGTH)}",${json}]`
}

/** Gives the JSON of a row that `protect` wrote with these keys, and undefined for anything else. */
export function unprotect(keys: DerivedKeys, protection: Protection, key: string, stored: string): string | undefined {
  if (protection.kind === 'sealed') return decrypt(keys.seal, key, stored.slice(1, -1))
  const json = stored.slice(VALUE_AT, -1)
  const [found, expected] = [Buffer.from(stored), Buffer.from(protect(keys, protection, key, json))]
  return found.length === expected.length && timingSafeEqual(found, expected) ? json : undefined
}

/** Gives the JSON of a row of store format 1, which had no MACs, and sealed only text, bound to the row's id. */
export function fromFormat1(keys: DerivedKeys, { kind }: Protection, key: string, stored: string): string | undefined {
  if (kind === 'authenticated') return stored
  const text = decrypt(keys.seal, key.slice(key.indexOf('/') + 1), stored.slice(1, -1))
  return text === undefined ? undefined : JSON.stringify(text)
}

/** A bar that was changed still bars, until an operator lifts it. Its id is `KIND NAME`. */
function placeholderBar(id: string): unknown {
  const [kind = ''] = id.split(' ', 1)
  return { kind, name: id.slice(kind.length + 1), at: 0, by: 'unknown', reason: 'its row is not as it was written' }
}
