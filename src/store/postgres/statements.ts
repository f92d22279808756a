// The two round trips of a commit: lock and read, then write.
import type pg from 'pg'
import type { Commit } from '../batch.js'
import { KEY_RECORD } from '../keys/keychain.js'
import type { Connection } from './database.js'
import { type ClockReading, READING } from './time.js'

/** The channel of LISTEN and NOTIFY, on which published keys are sent. */
export const CHANNEL = 'metegate'
/** A key must fit in an entry of a B-tree index, which PostgreSQL limits to about 2,700 bytes. */
const MAX_KEY_BYTES = 2000
/** Separates the values of a write. JSON never holds this character bare, so the values need no quoting. */
const SEPARATOR = '\x01'

/**
 * `FOR UPDATE` locks no absent row, so a missing key gets an empty one, which never outlives the transaction. The
 * update that changes nothing still locks. One order for all means no deadlock.
 */
const LOCK = `
  INSERT INTO state (key, value) SELECT key, '' FROM unnest($1::text[]) AS key ORDER BY key COLLATE "C"
  ON CONFLICT (key) DO UPDATE SET value = '' WHERE false`

/** No row comes back unless the chain is still ours, and then nobody can take it until the transaction ends. */
const FENCE = `
  SELECT ${READING}, (SELECT coalesce(max(seq), 0) FROM ledger WHERE chain = $1) AS seq
  FROM chains WHERE chain = $1 AND holder = $2 FOR SHARE`

const READ = 'SELECT key, value FROM state WHERE key = ANY ($1::text[])'

const WRITE = `
  WITH put AS (
    INSERT INTO state SELECT * FROM unnest($1::text[], string_to_array($2, chr(1)), $3::bigint[])
    ON CONFLICT (key) DO UPDATE SET value = excluded.value, drop_at = excluded.drop_at
  ), removed AS (
    DELETE FROM state WHERE key = ANY ($4::text[])
  ), recorded AS (
    INSERT INTO ledger SELECT $5::bigint, $6::bigint, $7::bigint, $8::bigint, $9::text, $10::text WHERE $5 IS NOT NULL
  )
  SELECT pg_notify('${CHANNEL}', key) FROM unnest($11::text[]) AS key`

const ADD_SEGMENT = 'INSERT INTO segments VALUES ($1, $2, $3, $4, $5, $6, $7)'

export interface LockedRows {
  /** The stored text of each row that exists, and of the key record, by its key. */
  rows: Map<string, string>
  /** The time and the end of the chain; undefined if the chain has been taken from us. */
  fence: (ClockReading & { seq: number }) | undefined
}

/**
 * Whether PostgreSQL can hold a key. One that it refused, or gave back changed, would fail every step of its commit.
 */
export function storable(key: string): boolean {
  return !/[\0\p{Cs}]/u.test(key) && Buffer.byteLength(key) <= MAX_KEY_BYTES
}

export async function readRows(connection: Connection, keys: string[]): Promise<Map<string, string>> {
  const { rows } = await connection.query<[string, string]>({
    name: 'read',
    text: READ,
    values: [keys],
    rowMode: 'array',
  })
  return new Map(rows.filter(([, value]) => value !== ''))
}

/** Begins a transaction, locks and reads the rows, and checks that `owner` still has the chain. */
export async function lockAndRead(
  client: pg.PoolClient,
  keys: string[],
  chain: number,
  owner: string,
): Promise<LockedRows> {
  sendTogether(client)
  const [, , fence, rows] = await Promise.all([
    client.query('BEGIN'),
    client.query({ name: 'lock', text: LOCK, values: [keys] }),
    client.query({ name: 'fence', text: FENCE, values: [chain, owner] }),
    // The key record is read after the fence, so a rotation that has waited for the fences is sure to be seen.
    readRows(client, [...keys, KEY_RECORD]),
  ])
  return { rows, fence: fence.rows[0] }
}

/**
 * Writes and commits. `absent` are the locked keys that had no row. If a write fails, the COMMIT behind it rolls back.
 */
export async function writeAndCommit(
  client: pg.PoolClient,
  { rows, block, segments }: Commit,
  absent: string[],
  published: string[],
): Promise<void> {
  const kept = rows.filter(([, value]) => value !== null)
  const removed = new Set([...absent, ...rows.map(([key]) => key)])
  for (const [key] of kept) removed.delete(key)
  const values = [
    kept.map(([key]) => key),
    kept.map(([, value]) => value).join(SEPARATOR),
    kept.map(([, , dropAt]) => dropAt),
    [...removed],
    ...[block?.chain, block?.seq, block?.count, block?.time, block?.mac, block?.body],
    published,
  ]
  sendTogether(client)
  await Promise.all([
    client.query({ name: 'write', text: WRITE, values }),
    ...segments.map(({ chain, first_seq, last_seq, first_time, last_time, bloom, open }) =>
      client.query(ADD_SEGMENT, [chain, first_seq, last_seq, first_time, last_time, bloom, open]),
    ),
    client.query('COMMIT'),
  ])
}

/** Sends the queries of this turn of the event loop in one write, which wakes the server once. */
function sendTogether({ connection: { stream } }: pg.PoolClient): void {
  stream.cork()
  queueMicrotask(() => stream.uncork())
}
