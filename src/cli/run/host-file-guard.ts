// Makes sure that the check of `host-file-check.ts` follows a run, even if this process is killed.
import { spawn } from 'node:child_process'
import { randomUUID } from 'node:crypto'
import { closeSync, openSync, unlinkSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { serialize } from 'node:v8'
import type { SandboxPolicy } from '../../sandbox/policy.js'
import { readFilesAtStart, setAsideUnsafeFiles } from './host-file-check.js'

const AFTER_KILLED_RUN = [process.execPath, fileURLToPath(new URL('./after-killed-run.js', import.meta.url))]
/** The shell's input ends when this process does. Only a shell waits, since a second Node would slow every run's start. */
const WHEN_INPUT_ENDS = ['-c', 'read -r line; exec "$@" <&3', 'sh']

/** Returns a function for the end of the run, which does the check. If it is never called, another process does it. */
export function guardHostFiles(policy: SandboxPolicy): () => void {
  const atStart = readFilesAtStart(policy)
  const saved = openUnnamedFile(serialize(atStart))
  const standby = spawn('/bin/sh', [...WHEN_INPUT_ENDS, ...AFTER_KILLED_RUN], {
    env: { PATH: process.env.PATH },
    stdio: ['pipe', 'ignore', 'inherit', saved],
    // In a session of its own, it also outlives a signal to the whole process group.
    detached: true,
  })
  standby.unref()
  closeSync(saved)
  return () => {
    setAsideUnsafeFiles(atStart)
    standby.kill('SIGKILL')
  }
}

/** Returns a descriptor from which `contents` can be read. A file without a name is out of every agent's reach. */
function openUnnamedFile(contents: Buffer): number {
  const path = join(tmpdir(), `metegate-run-${randomUUID()}`)
  writeFileSync(path, contents, { flag: 'wx', mode: 0o600 })
  const descriptor = openSync(path, 'r')
  unlinkSync(path)
  return descriptor
}
