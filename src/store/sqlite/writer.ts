// The worker thread that commits, so that waiting for the disk does not stall the event loop.
import { parentPort, workerData } from 'node:worker_threads'
import type { Commit } from '../batch.js'
import { openForWriting } from './database.js'

/** A commit is answered with null, or with why it failed. The others are not answered. */
export type Order = Commit | { dropBefore: number } | 'close'

const DROPS_AT_ONCE = 5000

const database = openForWriting(workerData)
const put = database.prepare(
  'INSERT INTO state VALUES (?, ?, ?) ON CONFLICT (key) DO UPDATE SET value = excluded.value, drop_at = excluded.drop_at',
)
const remove = database.prepare('DELETE FROM state WHERE key = ?')
const drop = database.prepare('DELETE FROM state WHERE key IN (SELECT key FROM state WHERE drop_at < ? LIMIT ?)')
const addBlock = database.prepare('INSERT INTO ledger VALUES (?, ?, ?, ?, ?, ?)')
const addSegment = database.prepare(
  'INSERT INTO segments VALUES (@chain, @first_seq, @last_seq, @first_time, @last_time, @bloom, @open)',
)

const commit = database.transaction(({ rows, block, segments }: Commit): void => {
  for (const [key, value, dropAt] of rows) {
    if (value === null) remove.run(key)
    else put.run(key, value, dropAt)
  }
  if (block !== undefined) addBlock.run(block.chain, block.seq, block.count, block.time, block.mac, block.body)
  for (const segment of segments) addSegment.run(segment)
})

function attempt(work: () => unknown): string | null {
  try {
    work()
    return null
  } catch (error) {
    return String(error)
  }
}

parentPort?.on('message', (order: Order) => {
  if (order === 'close') {
    database.close()
    parentPort?.close()
  } else if ('dropBefore' in order) {
    attempt(() => drop.run(order.dropBefore, DROPS_AT_ONCE))
  } else {
    parentPort?.postMessage(attempt(() => commit(order)))
  }
})
