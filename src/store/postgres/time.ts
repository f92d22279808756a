// How a node keeps its clock in step with the database's, and with those of the other nodes.
import { CLOCK, type Clock, type SavedClock } from '../clock.js'
import { type Connection, NOW } from './database.js'

/** The columns of a `ClockReading`. */
export const READING = `${NOW} AS now, (SELECT value FROM state WHERE key = '${CLOCK}') AS saved`

/** Saving is one statement, so that a node that stalls holds no lock on a row that every node writes. */
const SAVE = `
  INSERT INTO state (key, value) VALUES ('${CLOCK}', $1)
  ON CONFLICT (key) DO UPDATE SET value = excluded.value WHERE state.value = $2`

export interface ClockReading {
  /** The database's wall clock. */
  now: number
  /** A `SavedClock` as JSON. */
  saved: string | null
}

/** Brings the clock in step with a reading. `askedAt` is when the reading was asked for, on the monotonic clock. */
export function applyReading(clock: Clock, { now, saved }: ClockReading, askedAt: number): void {
  if (saved !== null) clock.merge(JSON.parse(saved) as SavedClock)
  clock.observe(now, performance.now() - askedAt)
}

export async function readTime(database: Connection, clock: Clock): Promise<ClockReading> {
  const askedAt = performance.now()
  const { rows } = await database.query({ name: 'time', text: `SELECT ${READING}` })
  applyReading(clock, rows[0], askedAt)
  return rows[0]
}

/** Saves this node's clock, unless another node saves its own meanwhile. */
export async function saveTime(database: Connection, clock: Clock): Promise<void> {
  const { saved } = await readTime(database, clock)
  await database.query(SAVE, [JSON.stringify(clock.saved), saved])
}
