// A model call that is cut is charged its whole reservation, since only the end of its reply says what it used. So a run
// lets the calls that its agent left open finish before it revokes their grant.
import { setTimeout } from 'node:timers/promises'
import type { RunStatement } from '../../api/admin/runs.js'
import { SIGNALS } from '../../sandbox/ipc.js'
import { Refused } from '../connect/admin-client.js'
import { printNotice } from '../terminal/output.js'

/** Long enough for most replies, and short enough for a script that nobody watches. Both values are round guesses. */
const MAX_WAIT_MINUTES = 2
const POLL_MS = 100

/** Calls the admin API's `finish` for the run's grant. */
export type Finish = (fields?: { drain: true }) => Promise<RunStatement>

/** A run that has no open call makes one request. A signal ends the wait. */
export async function finishAfterOpenCalls(finish: Finish): Promise<RunStatement> {
  let statement = await finishIfDrained(finish)
  if (statement !== undefined) return statement

  let deadline = performance.now() + MAX_WAIT_MINUTES * 60_000
  const stopWaiting = (): void => {
    deadline = 0
  }
  for (const signal of SIGNALS) process.on(signal, stopWaiting)
  printNotice([
    `Waiting up to ${MAX_WAIT_MINUTES} minutes for the model calls that the agent left open, to learn what they ` +
      'cost. Ctrl-C cuts them now, and charges all that they reserved.',
  ])
  try {
    while (statement === undefined) {
      await setTimeout(POLL_MS)
      statement = await (performance.now() < deadline ? finishIfDrained(finish) : finish())
    }
    return statement
  } finally {
    for (const signal of SIGNALS) process.off(signal, stopWaiting)
  }
}

async function finishIfDrained(finish: Finish): Promise<RunStatement | undefined> {
  try {
    return await finish({ drain: true })
  } catch (error) {
    if (error instanceof Refused && error.code === 'budget_held') return undefined
    throw error
  }
}
