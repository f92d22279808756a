import { renameSync } from 'node:fs'
import { sync } from '../files.js'
import { type Keychain, WrongSecret } from '../keys/keychain.js'
import { requireSecret, secretPath } from '../keys/secret.js'
import { auditOrThrow, type Progress, type Verification, verifyLedger } from '../ledger/verify.js'
import { keychainOf, type Location } from '../open.js'
import { type Connection, checkConnection, inTransaction, migrate, NOW, PostgresSql } from '../postgres/database.js'
import { type Sql, StoreReader } from '../reader.js'
import { TABLES } from '../schema.js'
import { databasePath, lockStore, openForWriting, SqliteSql } from '../sqlite/database.js'

/** The rows that one statement copies. It is small because a row of the ledger holds a whole block. */
const ROWS_PER_INSERT = 100

export interface Move {
  /** Where the SQLite file is now. */
  kept: string
  /** The result of verifying the store in PostgreSQL. */
  verification: Verification
}

/** Copies the state directory's SQLite store into the config's PostgreSQL, whole or not at all, and retires it. */
export async function moveStore(location: Location, progress?: Progress): Promise<Move> {
  const { state, store: url } = location
  if (url === undefined) throw new Error('Put the database to move to in the config first: `store: postgres://...`.')
  requireSecret(location)
  const keychain = keychainOf(location)
  SqliteSql.open(state).close()
  const lock = lockStore(state)
  try {
    const source = SqliteSql.open(state)
    const verification = await copyStore(source, url, keychain, state, progress).finally(() => source.close())
    // Two stores with the same grants would each admit the whole budget.
    const kept = `${databasePath(state)}.moved`
    // This folds the write-ahead log of a gateway that was killed into the file.
    openForWriting(databasePath(state)).close()
    renameSync(databasePath(state), kept)
    await sync(state)
    return { kept, verification }
  } finally {
    lock.close()
  }
}

/** Verifies the source, copies it, and commits only if the copy verifies too. */
async function copyStore(
  source: Sql,
  url: string,
  keychain: Keychain,
  state: string,
  progress?: Progress,
): Promise<Verification> {
  const reader = new StoreReader(source, keychain)
  await keychain.load(reader).catch((error) => {
    if (!(error instanceof WrongSecret)) throw error
    throw new Error(`The config's \`secret\` must be the one that this store was made with: see ${secretPath(state)}.`)
  })
  await auditOrThrow(reader, keychain, state, progress)
  await checkConnection(url)
  return inTransaction(url, async (connection) => {
    await clear(connection)
    await source.snapshot(async (snapshot) => {
      for (const table of TABLES) await copyTable(snapshot, connection, table)
    })
    // The copy is not committed yet, so even a snapshot must read it through the transaction that writes it.
    const sql = new PostgresSql(url, connection)
    const copy = new StoreReader({ all: sql.all.bind(sql), snapshot: (read) => read(sql) }, keychain)
    const verification = await verifyLedger(copy, keychain, state, { progress })
    if (!verification.ok) throw new Error(`the copy does not verify: ${verification.problem}`)
    return verification
  })
}

/**
 * Empties a database that has no ledger. A gateway that only started on it has left keys, but nothing worth keeping.
 */
async function clear(connection: Connection): Promise<void> {
  await migrate(connection)
  await connection.query(`LOCK TABLE ${TABLES.join(', ')}`)
  const { rows } = await connection.query(`
    SELECT EXISTS (SELECT FROM ledger) AS written, EXISTS (SELECT FROM chains WHERE lease_until > ${NOW}) AS leased`)
  if (rows[0].written) throw new Error('it holds a ledger already; a store moves only into an empty database')
  if (rows[0].leased) throw new Error('a gateway is running on it; stop that first')
  await connection.query(`TRUNCATE ${TABLES.join(', ')}`)
}

async function copyTable(source: Sql, connection: Connection, table: string): Promise<void> {
  // In a snapshot `state` may be a view, which has no rowid.
  const [position, start] = table === 'state' ? ['key', ''] : ['rowid', 0]
  for (let after = start; ; ) {
    const query = `SELECT ${position} AS position, * FROM ${table} WHERE ${position} > ? ORDER BY ${position} LIMIT ?`
    const rows = (await source.all<object>(query, [after, ROWS_PER_INSERT])).map(Object.values)
    if (rows.length === 0) return
    const values: unknown[] = []
    const tuples = rows.map(([at, ...columns]) => {
      after = at
      return `(${columns.map((value) => `$${values.push(value)}`).join(', ')})`
    })
    await connection.query(`INSERT INTO ${table} VALUES ${tuples.join(', ')}`, values)
  }
}
