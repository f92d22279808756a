// The worker thread that commits, so that waiting for the disk does not stall the event loop.
import { parentPort, workerData } from 'node:worker_threads'
import type { Commit } from '../batch.js'
import type { SqlStatement } from '../reader.js'
import { amendNow, databasePath, openForWriting } from './database.js'
import { layBallast, roomIn, shedBallast } from './disk.js'
import type { RowPlan } from './meter-log.js'

/** The worker can commit, amend, drop the rows that have expired, or close. */
export type WriterCommand = (Commit & RowPlan) | { amend: SqlStatement[] } | { dropBefore: number } | 'close'

export interface WriterResult {
  /** Why a commit failed, or null if it succeeded. It is undefined in the answer to any other command. */
  failure?: string | null
  lowOnDisk: boolean
}

/** The answer to `amend`: whether its guards held, or why it failed. */
export interface AmendResult {
  amended: boolean | string
}

/** The expired rows that one command drops. Commits wait behind it, so it is bounded, by a round guess. */
const MAX_DROPPED_ROWS = 5000
/** While commits succeed, free space is checked at most this often, to save a system call for each. */
const DISK_CHECK_MS = 20

const disk = { low: false, checkedAt: -Infinity }
const stateDir: string = workerData
const database = openForWriting(databasePath(stateDir))
const put = database.prepare(
  'INSERT INTO state VALUES (?, ?, ?) ON CONFLICT (key) DO UPDATE SET value = excluded.value, drop_at = excluded.drop_at',
)
const remove = database.prepare('DELETE FROM state WHERE key = ?')
const drop = database.prepare('DELETE FROM state WHERE key IN (SELECT key FROM state WHERE drop_at < ? LIMIT ?)')
const appendToMeterLog = database.prepare('INSERT INTO backlog VALUES (?, ?)')
const clearMeterLog = database.prepare('DELETE FROM backlog WHERE id <= ?')
const addBlock = database.prepare('INSERT INTO ledger VALUES (?, ?, ?, ?, ?, ?)')
const addSegment = database.prepare(
  'INSERT INTO segments VALUES (@chain, @first_seq, @last_seq, @first_time, @last_time, @bloom, @open)',
)

const commit = database.transaction(({ rows, append, clearTo, block, segments }: Commit & RowPlan): void => {
  for (const [key, value, dropAt] of rows) {
    if (value === null) remove.run(key)
    else put.run(key, value, dropAt)
  }
  if (append !== undefined) appendToMeterLog.run(append)
  if (clearTo !== undefined) clearMeterLog.run(clearTo)
  if (block !== undefined) addBlock.run(block.chain, block.seq, block.count, block.time, block.mac, block.body)
  for (const segment of segments) addSegment.run(segment)
})

/** Runs `work`, and returns why it failed, or null. */
function attempt(work: () => unknown): string | null {
  try {
    work()
    return null
  } catch (error) {
    return String(error)
  }
}

/**
 * A commit that finds the disk full is rolled back whole, so it can be tried again with more room. The room comes from
 * the ballast, which is disk space that the store holds in reserve.
 */
function commitMakingRoom(command: Commit & RowPlan): void {
  for (;;) {
    try {
      commit(command)
      return
    } catch (error) {
      if (roomIn(stateDir) >= 0 || !shedBallast(stateDir)) throw error
    }
  }
}

function report(failure?: string | null): void {
  if (failure !== null || performance.now() > disk.checkedAt + DISK_CHECK_MS) {
    Object.assign(disk, { low: roomIn(stateDir) < 0, checkedAt: performance.now() })
  }
  parentPort?.postMessage({ failure, lowOnDisk: disk.low } satisfies WriterResult)
}

attempt(() => layBallast(stateDir))
parentPort?.on('message', (command: WriterCommand) => {
  if (command === 'close') {
    database.close()
    parentPort?.close()
  } else if ('amend' in command) {
    let amended = false
    const failure = attempt(() => {
      amended = amendNow(database, command.amend)
    })
    parentPort?.postMessage({ amended: failure ?? amended } satisfies AmendResult)
  } else if ('dropBefore' in command) {
    attempt(() => drop.run(command.dropBefore, MAX_DROPPED_ROWS))
    attempt(() => layBallast(stateDir))
    report()
  } else {
    report(attempt(() => commitMakingRoom(command)))
  }
})
