import { chmodSync, existsSync, mkdirSync } from 'node:fs'
import type { Logger } from 'pino'
import type { Config } from '../config/config.js'
import { LedgerCorrupt } from '../ledger/chain.js'
import { checkSecret, Keyring } from './keys/keyring.js'
import { createSecret, type DerivedKeys, deriveKeys, readSecret } from './keys/secret.js'
import { type Checkpoint, Checkpointer, checkpointOf, checkpointPath } from './ledger/checkpoints.js'
import { type Verification, type VerifyOptions, verifyLedger } from './ledger/verify.js'
import { type Database, StoreReader } from './reader.js'
import { databasePath, SqliteSql } from './sqlite/database.js'
import { SqliteStore } from './sqlite/store.js'
import type { Store, StoreOptions } from './store.js'

/** The settings that say where a store is, and which secret opens it. */
export type Location = Pick<Config, 'state' | 'store' | 'secret'>
type Settings = Location & Pick<Config, 'lease'>

/** Read access to the ledger, with or without a running gateway. */
export interface LedgerAccess {
  reader: StoreReader
  verify(options?: VerifyOptions): Promise<Verification>
  checkpoint(): Promise<Checkpoint>
  close(): Promise<void>
}

/** All that a running gateway keeps: the store, its ledger, and the keys that nodes share. */
export interface Storage extends LedgerAccess {
  store: Store
  keyring: Keyring
}

/** Opens the store for a gateway, checks the secret and the checkpoint, and keeps the checkpoint up to date. */
export async function openStorage(settings: Settings, log: Logger, clock?: () => number): Promise<Storage> {
  const { state } = settings
  mkdirSync(state, { recursive: true, mode: 0o700 })
  chmodSync(state, 0o700)
  const isNew = settings.store === undefined && !existsSync(databasePath(state))
  if (isNew && settings.secret === undefined) createSecret(state)
  const keys = keysOf(settings)
  // If there is a checkpoint, it shows below whether the database has this directory's ledger.
  if (hasOtherStore(settings) && !existsSync(checkpointPath(state))) throw new Error(otherStoreProblem(state))
  const store = await openStore(settings, { ledgerKey: keys.ledger, clock, log })
  try {
    const { reader } = store
    const keyring = new Keyring(store, keys.seal)
    await keyring.bindSecret()
    const checkpointer = new Checkpointer(store, state, keys.ledger, log)
    await checkpointer.start()
    const caughtUp = (): Promise<void> => store.flush().then(() => checkpointer.advance())
    return {
      store,
      keyring,
      reader,
      verify: (options) => caughtUp().then(() => verifyLedger(reader, keys.ledger, state, options)),
      checkpoint: () => caughtUp().then(async () => checkpointOf(await reader.heads(), keys.ledger)),
      close: async () => {
        await store.flush()
        await checkpointer.stop()
        await store.close()
      },
    }
  } catch (error) {
    await store.close()
    throw error instanceof LedgerCorrupt ? new Error(checkpointProblem(settings, error)) : error
  }
}

/** Opens the ledger without a gateway. Only `verify` and `checkpoint` need the secret. */
export async function openLedger(location: Location): Promise<LedgerAccess> {
  const sql = await openSql(location)
  const reader = new StoreReader(sql)
  const ledgerKey = async (): Promise<Buffer> => {
    const keys = keysOf(location)
    await checkSecret(reader, keys.seal)
    return keys.ledger
  }
  return {
    reader,
    verify: async (options) => verifyLedger(reader, await ledgerKey(), location.state, options),
    checkpoint: async () => checkpointOf(await reader.heads(), await ledgerKey()),
    close: async () => sql.close(),
  }
}

/** Reads the store's secret, and derives the keys from it. */
export function keysOf({ state, store, secret }: Location): DerivedKeys {
  if (store === undefined || secret !== undefined) return deriveKeys(readSecret(state, secret))
  throw new Error('With `store`, the config needs a `secret`, the same on every node: `secret: ${METEGATE_SECRET}`.')
}

/** Opens the database for a command, which may run beside gateways. */
export async function openSql({ state, store: url }: Location): Promise<Database> {
  // The driver for PostgreSQL is loaded only where it is used.
  return url === undefined ? SqliteSql.open(state) : (await import('./postgres/database.js')).openDatabase(url)
}

async function openStore({ state, store: url, lease }: Settings, options: StoreOptions): Promise<Store> {
  if (url === undefined) return SqliteStore.open({ ...options, stateDir: state })
  const { PostgresStore } = await import('./postgres/store.js')
  return PostgresStore.open({ ...options, url, leaseMs: lease })
}

/** Whether the config names PostgreSQL while the state directory holds a SQLite store. */
function hasOtherStore({ state, store }: Location): boolean {
  return store !== undefined && existsSync(databasePath(state))
}

function otherStoreProblem(state: string): string {
  return `${state} holds a SQLite store, and the config names another. Run \`metegate store move\`, or use another \`state\`.`
}

function checkpointProblem(location: Location, { message }: LedgerCorrupt): string {
  const { state } = location
  if (hasOtherStore(location)) return otherStoreProblem(state)
  const advice = `If you restored a backup or changed the store on purpose, move ${checkpointPath(state)} away.`
  return `The ledger does not match its checkpoint: ${message}. ${advice}`
}
