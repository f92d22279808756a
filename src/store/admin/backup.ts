import { copyFileSync, existsSync, mkdirSync, mkdtempSync, readdirSync, renameSync, rmSync, statSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { savedSecretsPath } from '../../config/source.js'
import { sync } from '../files.js'
import { nextSecretPath, secretPath } from '../keys/secret.js'
import { checkpointPath } from '../ledger/checkpoints.js'
import type { Progress, Verification } from '../ledger/verify.js'
import { type Location, openLedger } from '../open.js'
import { databasePath, SqliteSql } from '../sqlite/database.js'

export interface Backup {
  directory: string
  /** False if the secret is in the config, and so must be kept some other way. */
  holds_secret: boolean
  /** The result of verifying the copy. */
  verification: Verification
}

/** Copies a SQLite store as of one moment, beside a running gateway. The copy is itself a state directory. */
export async function backUp(location: Location, directory: string, progress?: Progress): Promise<Backup> {
  const { state, store } = location
  if (store !== undefined) throw new Error('The store is in PostgreSQL: back it up with pg_dump or pg_basebackup.')
  if (existsSync(directory) && !(statSync(directory).isDirectory() && readdirSync(directory).length === 0)) {
    throw new Error(`${directory} exists already. A backup goes into a new or empty directory.`)
  }
  const source = SqliteSql.open(state)
  mkdirSync(dirname(directory), { recursive: true })
  const partial = mkdtempSync(`${directory}.partial-`)
  try {
    // The checkpoint is copied first, so that it is no newer than the entries.
    const nextPath = (stateDir: string): string => nextSecretPath(secretPath(stateDir))
    for (const path of [checkpointPath, nextPath, secretPath, savedSecretsPath])
      if (existsSync(path(state))) copyFileSync(path(state), path(partial))
    source.copyTo(databasePath(partial))
    const ledger = await openLedger({ ...location, state: partial })
    const verification = await ledger.verify({ progress }).finally(ledger.close)
    for (const name of [...readdirSync(partial), '.']) await sync(join(partial, name))
    renameSync(partial, directory)
    await sync(dirname(directory))
    return { directory, holds_secret: location.secret === undefined, verification }
  } finally {
    source.close()
    rmSync(partial, { recursive: true, force: true })
  }
}
