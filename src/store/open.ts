import { chmodSync, existsSync, mkdirSync } from 'node:fs'
import type { Logger } from 'pino'
import type { Config } from '../config/config.js'
import { Checkpointer, checkpointPath, readCheckpoint } from './checkpoints.js'
import { Keyring } from './keyring.js'
import { Reader } from './reader.js'
import { createSecret, deriveKeys, type Keys } from './secret.js'
import { databasePath, SqliteSql } from './sqlite/database.js'
import { SqliteStore } from './sqlite/store.js'
import type { Store } from './store.js'
import { type Verification, verifyLedger } from './verify.js'

export type Location = Pick<Config, 'state' | 'store' | 'secret'>

/** The ledger, for reading; with or without a running gateway. */
export interface Books {
  reader: Reader
  verify(): Promise<Verification>
  close(): Promise<void>
}

export interface Storage extends Books {
  store: Store
  keyring: Keyring
}

/** Opens the store for a gateway, with its secret checked and its checkpoint kept. */
export async function openStorage(location: Location, log: Logger, clock: () => number = Date.now): Promise<Storage> {
  const { state } = location
  if (location.store !== undefined) throw new Error('This version keeps its store in SQLite only.')
  mkdirSync(state, { recursive: true, mode: 0o700 })
  chmodSync(state, 0o700)
  if (location.secret === undefined && !existsSync(databasePath(state))) createSecret(state)
  const keys = deriveKeys(state, location.secret)
  const store = await SqliteStore.open({ stateDir: state, ledgerKey: keys.ledger, clock, log })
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
    const verify = (): Promise<Verification> => store.flush().then(() => verifyAt(state, store.reader, keys))
    return { store, keyring, reader: store.reader, verify, close }
  } catch (error) {
    await store.close()
    throw error
  }
}

/** Opens the ledger of a gateway that is not running. */
export async function openBooks(location: Location): Promise<Books> {
  const { state } = location
  if (!existsSync(databasePath(state))) throw new Error(`There is no ledger in ${state} yet.`)
  const sql = new SqliteSql(databasePath(state))
  const reader = new Reader(sql)
  return {
    reader,
    verify: () => verifyAt(state, reader, deriveKeys(state, location.secret)),
    close: async () => sql.close(),
  }
}

async function verifyAt(stateDir: string, reader: Reader, keys: Keys): Promise<Verification> {
  const path = checkpointPath(stateDir)
  return verifyLedger(reader, keys.ledger, existsSync(path) ? readCheckpoint(path, keys.ledger) : [])
}
