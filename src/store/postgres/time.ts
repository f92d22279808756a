// How a node keeps its clock in step with the database's, and with those of the other nodes.
import { CLOCK, type Clock, type SavedClock } from '../clock.js'
import { KEY_RECORD, type Keychain } from '../keys/keychain.js'
import { type Connection, NOW } from './database.js'

/** The columns of a `ClockReading`. */
export const READING = `${NOW} AS now, (SELECT value FROM state WHERE key = '${CLOCK}') AS saved`

/** A reading outside a commit brings the key record along, which is how an idle node learns of a rotation. */
const READ_TIME = `SELECT ${READING}, (SELECT value FROM state WHERE key = '${KEY_RECORD}') AS record`

/** Saving is one statement, so that a node that stalls holds no lock on a row that every node writes. */
const SAVE = `
  INSERT INTO state (key, value) VALUES ('${CLOCK}', $1)
  ON CONFLICT (key) DO UPDATE SET value = excluded.value WHERE state.value = $2`

export interface ClockReading {
  /** The database's wall clock. */
  now: number
  /** The stored text of a `SavedClock`. */
  saved: string | null
}

/** Brings the clock in step with a reading. `askedAt` is when the reading was asked for, on the monotonic clock. */
export function applyReading(clock: Clock, keychain: Keychain, { now, saved }: ClockReading, askedAt: number): void {
  const checked = keychain.read(CLOCK, saved ?? undefined) as SavedClock | undefined
  if (checked !== undefined) clock.merge(checked)
  clock.observe(now, performance.now() - askedAt)
}

export async function readTime(database: Connection, clock: Clock, keychain: Keychain): Promise<ClockReading> {
  const askedAt = performance.now()
  const { rows } = await database.query({ name: 'time', text: READ_TIME })
  if (rows[0].record !== null) keychain.follow(rows[0].record)
  applyReading(clock, keychain, rows[0], askedAt)
  return rows[0]
}

/** Saves this node's clock, unless another node saves its own meanwhile. */
export async function saveTime(database: Connection, clock: Clock, keychain: Keychain): Promise<void> {
  const { saved } = await readTime(database, clock, keychain)
  await database.query(SAVE, [keychain.protect(CLOCK, JSON.stringify(clock.saved)), saved])
}
