import { chmodSync, existsSync, mkdirSync } from 'node:fs'
import type { Logger } from 'pino'
import type { Config } from '../config/config.js'
import { Checkpointer, checkpointPath, readCheckpoint } from './checkpoints.js'
import { Keyring } from './keyring.js'
import { Reader, type Sql } from './reader.js'
import { createSecret, deriveKeys, type Keys } from './secret.js'
import { databasePath, SqliteSql } from './sqlite/database.js'
import { SqliteStore } from './sqlite/store.js'
import type { Store } from './store.js'
import { type Progress, type Verification, verifyLedger } from './verify.js'

export type Location = Pick<Config, 'state' | 'store' | 'secret'>
type Settings = Location & Pick<Config, 'lease'>

/** The ledger, for reading; with or without a running gateway. */
export interface Books {
  reader: Reader
  verify(progress?: Progress): Promise<Verification>
  close(): Promise<void>
}

export interface Storage extends Books {
  store: Store
  keyring: Keyring
}

/** Opens the store for a gateway, with its secret checked and its checkpoint kept. */
export async function openStorage(location: Settings, log: Logger, clock?: () => number): Promise<Storage> {
  const { state } = location
  mkdirSync(state, { recursive: true, mode: 0o700 })
  chmodSync(state, 0o700)
  const isNew = location.store === undefined && !existsSync(databasePath(state))
  if (isNew && location.secret === undefined) createSecret(state)
  const keys = keysOf(location)
  const store = await openStore(location, { ledgerKey: keys.ledger, clock, log })
  try {
    const keyring = new Keyring(store, keys.seal)
    // Nothing may be written under a secret other than the store's own.
    await keyring.obtain('canary', () => '')
    const failed = (error: unknown): void => log.error({ err: error }, 'the checkpoint was not written')
    const checkpointer = await Checkpointer.start(store.reader, state, keys.ledger, failed)
    const close = async (): Promise<void> => {
      await store.flush()
      await checkpointer.stop().catch(failed)
      await store.close()
    }
    const verify: Books['verify'] = (progress) =>
      store.flush().then(() => verifyAt(state, store.reader, keys, progress))
    return { store, keyring, reader: store.reader, verify, close }
  } catch (error) {
    await store.close()
    throw error
  }
}

/** Opens the ledger without a gateway. */
export async function openBooks(location: Location): Promise<Books> {
  const sql = await openSql(location)
  const reader = new Reader(sql)
  return {
    reader,
    verify: (progress) => verifyAt(location.state, reader, keysOf(location), progress),
    close: async () => sql.close(),
  }
}

export function keysOf({ state, store, secret }: Location): Keys {
  if (store === undefined || secret !== undefined) return deriveKeys(state, secret)
  throw new Error('With `store`, the config needs a `secret`, the same on every node: `secret: ${METEGATE_SECRET}`.')
}

// The driver for PostgreSQL is loaded only where it is used.
async function openStore(
  { state, store: url, lease }: Settings,
  options: { ledgerKey: Buffer; clock?: () => number; log: Logger },
): Promise<Store> {
  if (url === undefined) return SqliteStore.open({ ...options, stateDir: state, clock: options.clock ?? Date.now })
  const { PostgresStore } = await import('./postgres/store.js')
  return PostgresStore.open({ ...options, url, leaseMs: lease })
}

async function openSql({ state, store: url }: Location): Promise<Sql & { close(): void | Promise<void> }> {
  if (url !== undefined) return (await import('./postgres/database.js')).openForReading(url)
  if (!existsSync(databasePath(state))) throw new Error(`There is no ledger in ${state} yet.`)
  return new SqliteSql(databasePath(state))
}

async function verifyAt(stateDir: string, reader: Reader, keys: Keys, progress?: Progress): Promise<Verification> {
  const path = checkpointPath(stateDir)
  return verifyLedger(reader, keys.ledger, existsSync(path) ? readCheckpoint(path, keys.ledger) : [], progress)
}
