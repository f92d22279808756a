// A gateway counts a run only once the run has its grant. So that no other command replaces the gateway before that,
// each command that is about to use it leaves an empty file that is named after its process.
import { mkdirSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { entriesOf } from '../../sandbox/secret-scan.js'
import { isRunning } from '../../store/admin/runtime-info.js'

const DIRECTORY = 'used-by'

/** Marks the gateway as in use until this process ends, and removes the marks of processes that have ended. */
export function markInUse(state: string): void {
  const directory = join(state, DIRECTORY)
  mkdirSync(directory, { recursive: true, mode: 0o700 })
  for (const pid of markedBy(state)) if (!isRunning(pid)) rmSync(join(directory, String(pid)), { force: true })
  writeFileSync(join(directory, String(process.pid)), '')
}

export function isMarkedByOthers(state: string): boolean {
  return markedBy(state).some((pid) => pid !== process.pid && isRunning(pid))
}

function markedBy(state: string): number[] {
  return entriesOf(join(state, DIRECTORY)).map(({ name }) => Number(name))
}
