import pg from 'pg'
import { LedgerCorrupt } from '../../ledger/chain.js'
import type { Database, Sql, SqlStatement } from '../reader.js'
import { migrationsFrom, STORE_FORMAT } from '../schema.js'
import { StoreUnavailable } from '../store.js'
import { addressOf, checkOwnSessions, connectionStringOf, reasonOf } from './connection.js'

const TYPES = { integer: 'BIGINT', bytes: 'BYTEA', key: 'TEXT COLLATE "C"' }
/** The timeout of work that no request waits on, and of idle connections. A round guess. */
const BACKGROUND_TIMEOUT_MS = 60_000

/** The database's clock, in epoch milliseconds. */
export const NOW = 'floor(extract(epoch FROM clock_timestamp()) * 1000)::bigint'

/**
 * The settings of every session, whatever the server's defaults are. A commit waits for the disk and for synchronous
 * standbys, and a node that stalls in a transaction loses its locks. Sequential scans are off because every query is by
 * key, though a plan made for a new, empty table would not say so.
 */
const SESSION = `
  SELECT set_config(name, value, false) FROM pg_settings JOIN (VALUES
    ('synchronous_commit', CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END),
    ('default_transaction_isolation', 'read committed'),
    ('statement_timeout', $1), ('idle_in_transaction_session_timeout', $2),
    ('enable_seqscan', 'off'), ('plan_cache_mode', 'force_generic_plan'), ('jit', 'off'),
    ('default_toast_compression', 'lz4')
  ) AS wanted (name, value) USING (name) WHERE enumvals IS NULL OR value = ANY (enumvals)`

export type Connection = Pick<pg.ClientBase, 'query'>

/** Opens a pool on which nothing waits longer than `timeoutMs`. Queries sent together share a round trip. */
export function openPool(url: string, max: number, timeoutMs: number): pg.Pool {
  const types = new pg.TypeOverrides()
  types.setTypeParser(pg.types.builtins.INT8, Number)
  const pool = new pg.Pool({
    connectionString: connectionStringOf(url),
    fallback_application_name: 'metegate',
    max,
    types,
    pipeline: true,
    keepAlive: true,
    idleTimeoutMillis: BACKGROUND_TIMEOUT_MS,
    connectionTimeoutMillis: timeoutMs,
    query_timeout: timeoutMs,
    onConnect: (client) => prepareSession(client, timeoutMs),
  })
  return pool.on('error', () => undefined)
}

async function prepareSession(client: pg.ClientBase, timeoutMs: number): Promise<void> {
  // A broken connection fails its queries, which is where it is dealt with.
  client.on('error', () => undefined)
  const [{ rows }] = await Promise.all([
    client.query('SELECT pg_is_in_recovery() AS standby, getdatabaseencoding() AS encoding'),
    client.query(SESSION, [timeoutMs, timeoutMs / 2].map(Math.ceil)),
  ])
  const { standby, encoding } = rows[0]
  if (standby) throw new Error('it is a standby, whose rows may be out of date; connect to the primary')
  // In any other encoding, one character that it lacks would fail a whole commit.
  if (encoding !== 'UTF8' && encoding !== 'SQL_ASCII') throw new Error(`its encoding is ${encoding}; it must be UTF8`)
}

/** Runs `work` on a pooled connection. If it throws, the connection is closed, which ends any transaction on it. */
export async function withConnection<R>(pool: pg.Pool, work: (client: pg.PoolClient) => Promise<R>): Promise<R> {
  const client = await pool.connect()
  try {
    const result = await work(client)
    client.release()
    return result
  } catch (error) {
    client.release(true)
    throw error
  }
}

/** Brings the tables to the current format. Nodes that start together queue for a lock, and only the first has work. */
export async function migrate(connection: Connection): Promise<void> {
  await connection.query(`SELECT pg_advisory_xact_lock(hashtext('metegate migration'))`)
  const format = await formatOf(connection)
  const scripts = migrationsFrom(format, TYPES)
  if (scripts.length === 0) return
  if (format > 0) await checkNoNodes(connection)
  await connection.query(`${scripts.join(';')};
    CREATE TABLE IF NOT EXISTS store_format (format INTEGER NOT NULL);
    DELETE FROM store_format;
    INSERT INTO store_format VALUES (${STORE_FORMAT})`)
}

/** Throws while any node holds a lease, and lets none take one until the transaction ends. */
async function checkNoNodes(connection: Connection): Promise<void> {
  await connection.query('LOCK TABLE chains')
  const { length } = (await connection.query(`SELECT FROM chains WHERE lease_until > ${NOW}`)).rows
  if (length === 0) return
  const nodes = length === 1 ? '1 node of an older version is' : `${length} nodes of an older version are`
  throw new Error(
    `the store must be upgraded, but ${nodes} running on it, so it was left untouched. ` +
      'Stop every such node, and start this one again. One that was killed counts until its `lease` has lapsed.',
  )
}

/** Runs `work` as one transaction, on a connection of its own. Errors say which database it was. */
export async function inTransaction<R>(url: string, work: (connection: Connection) => Promise<R>): Promise<R> {
  const pool = openPool(url, 1, BACKGROUND_TIMEOUT_MS)
  try {
    return await withConnection(pool, async (connection) => {
      await connection.query('BEGIN')
      const result = await work(connection)
      await connection.query('COMMIT')
      return result
    })
  } catch (cause) {
    if (cause instanceof LedgerCorrupt) throw cause
    throw failureAt(url, cause)
  } finally {
    await pool.end()
  }
}

/** Throws if the database cannot be reached, or only in a way that a store cannot work through. */
export async function checkConnection(url: string): Promise<void> {
  await checkOwnSessions(url, BACKGROUND_TIMEOUT_MS).catch((cause) => Promise.reject(failureAt(url, cause)))
}

function failureAt(url: string, cause: unknown): Error {
  return new Error(`PostgreSQL at ${addressOf(url)}: ${reasonOf(cause)}`, { cause })
}

/** The store's format, or 0 for a database that holds no store. Throws for a store from a newer version. */
async function formatOf(connection: Connection): Promise<number> {
  const { rows } = await connection.query(
    `SELECT FROM pg_class WHERE relname = 'store_format' AND pg_table_is_visible(oid)`,
  )
  const format = rows.length === 0 ? 0 : (await connection.query('SELECT format FROM store_format')).rows[0]?.format
  migrationsFrom(format, TYPES)
  return format
}

export function asUnavailable(cause: unknown): StoreUnavailable {
  return cause instanceof StoreUnavailable ? cause : new StoreUnavailable(reasonOf(cause), { cause })
}

/** The classes of SQLSTATE that waiting does not cure: bad data, a bad or forbidden statement, and corruption. */
const FAULT_STATES = /^(22|42|XX)/

/** The error that a failed read throws: `StoreUnavailable`, unless the database says that the query is at fault. */
export function readFailure(cause: unknown): Error {
  return cause instanceof pg.DatabaseError && FAULT_STATES.test(cause.code ?? '') ? cause : asUnavailable(cause)
}

/** Opens an existing store for a command. */
export async function openDatabase(url: string): Promise<Database> {
  await checkConnection(url)
  if ((await inTransaction(url, formatOf)) === 0) throw new Error('There is no ledger in the database yet.')
  const pool = openPool(url, 1, BACKGROUND_TIMEOUT_MS)
  const amend = (statements: SqlStatement[]): Promise<boolean> => amendThrough(pool, statements)
  return Object.assign(new PostgresSql(url, pool), { amend, close: () => pool.end() })
}

/** Runs the statements of `Amender.amend` on a connection of the pool. */
export function amendThrough(pool: pg.Pool, statements: SqlStatement[]): Promise<boolean> {
  return withConnection(pool, async (connection) => {
    // The statements share one round trip, so the rows that they lock are held only briefly.
    const [, ...results] = await Promise.all([
      connection.query('BEGIN'),
      ...statements.map(([sql, parameters]) => connection.query(numberParameters(sql), parameters)),
    ])
    const isAmended = statements.every(([, , guard], index) => guard === undefined || results[index]?.rowCount !== 0)
    await connection.query(isAmended ? 'COMMIT' : 'ROLLBACK')
    return isAmended
  }).catch((error) => Promise.reject(readFailure(error)))
}

/** Reads through a connection or a pool. A snapshot opens a connection of its own to `url`. */
export class PostgresSql implements Sql {
  constructor(
    public url: string,
    private readonly connection: Connection,
  ) {}

  async all<Row>(sql: string, parameters: (string | number)[]): Promise<Row[]> {
    try {
      return (await this.connection.query(numberParameters(sql), parameters)).rows
    } catch (error) {
      throw readFailure(error)
    }
  }

  snapshot<R>(read: (sql: Sql) => Promise<R>): Promise<R> {
    return inTransaction(this.url, async (connection) => {
      await connection.query('SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY')
      return read(new PostgresSql(this.url, connection))
    })
  }
}

function numberParameters(sql: string): string {
  let count = 0
  return sql.replaceAll('?', () => `$${++count}`)
}
