// Writes a store's protected rows and its key record again, beside running nodes. Every write replaces only the text
// that was read, so a node's own change to a row always wins.
import { LedgerCorrupt } from '../../ledger/chain.js'
import type { SqlStatement } from '../reader.js'
import type { Store } from '../store.js'
import { KEY_RECORD, type Keychain, type KeyRecord } from './keychain.js'
import { PROTECTED_TABLES, unprotect } from './protection.js'

const REPLACE = 'UPDATE state SET value = ? WHERE key = ? AND value = ?'

export function replacing(key: string, before: string, after: string): SqlStatement {
  return [REPLACE, [after, key, before]]
}

/** Fails a transaction that was signed with keys which a rotation has since replaced. */
export function unlessRotated({ stored = '' }: Keychain): SqlStatement {
  return [REPLACE, [stored, KEY_RECORD, stored], 'guard']
}

/** Changes the key record, unless another process has since it was last read. Either way it is read again. */
export async function changeRecord(
  store: Store,
  keychain: Keychain,
  change: Partial<KeyRecord>,
  keys = keychain.current,
): Promise<boolean> {
  const { record, stored } = keychain
  const next = keychain.sealRecord({ ...record, ...change, revision: record.revision + 1 }, keys)
  const changed = await store.amend([
    stored === undefined
      ? ['INSERT INTO state (key, value) VALUES (?, ?) ON CONFLICT DO NOTHING', [KEY_RECORD, next], 'guard']
      : [REPLACE, [next, KEY_RECORD, stored], 'guard'],
  ])
  await keychain.load(store.reader)
  return changed
}

/** Puts every protected row under the keys in use, and counts them. A row that fails its check stays as it is. */
export async function rewriteRows(store: Store, keychain: Keychain): Promise<number> {
  let count = 0
  for (const [name, protection] of PROTECTED_TABLES) {
    for await (const page of store.reader.storedPages(`${name}/`)) {
      const statements = page.flatMap(({ key, value }) => {
        if (key === KEY_RECORD || unprotect(keychain.current, protection, key, value) !== undefined) return []
        const json = keychain.unprotect(key, value)
        return json === undefined ? [] : [replacing(key, value, keychain.protect(key, json))]
      })
      if (statements.length > 0) await store.amend(statements)
      count += statements.length
    }
  }
  return count
}

/**
 * Binds a new store to its secret, or gives the rows of a format 1 store their MACs. The record changes last, so a start
 * that is interrupted is simply repeated.
 */
export async function prepareRows(store: Store, keychain: Keychain): Promise<void> {
  if (keychain.isFormat1) await rewriteRows(store, keychain)
  if (keychain.record.revision === 0) await changeRecord(store, keychain, {})
}

/** Throws `LedgerCorrupt` at the first protected row that fails its check. */
export async function checkRows(reader: Store['reader'], keychain: Keychain): Promise<void> {
  for (const name of PROTECTED_TABLES.keys()) {
    for await (const page of reader.storedPages(`${name}/`)) {
      const forged = page.find(({ key, value }) => key !== KEY_RECORD && keychain.unprotect(key, value) === undefined)
      if (forged !== undefined) throw new LedgerCorrupt(`the row ${forged.key} is not as it was written`)
    }
  }
}
