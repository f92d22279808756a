// A wall clock that a test can set for the processes that it starts. Their monotonic clocks stay true.
import { execFileSync } from 'node:child_process'
import { chmodSync, renameSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { scratchDir } from './gateway.js'
import { findProgram, lacks } from './programs.js'

const FAKETIME = findProgram('faketime')

export const NO_FAKETIME = lacks(FAKETIME, 'faketime (apt install faketime)')

/** `prefix` is the command that puts a program on this clock, and `set` takes its distance from the truth in seconds. */
export function fakeClock() {
  const dir = scratchDir()
  // PostgreSQL may run as another user.
  chmodSync(dir, 0o755)
  const file = join(dir, 'offset')
  const set = (seconds) => {
    writeFileSync(`${file}.new`, `${seconds < 0 ? '' : '+'}${seconds}\n`)
    renameSync(`${file}.new`, file)
  }
  set(0)
  const library = execFileSync(FAKETIME, ['-m', '-f', '+0', 'printenv', 'LD_PRELOAD'], { encoding: 'utf8' }).trim()
  const settings = [`FAKETIME_TIMESTAMP_FILE=${file}`, 'FAKETIME_NO_CACHE=1', 'FAKETIME_DONT_FAKE_MONOTONIC=1']
  const prefix = ['env', `LD_PRELOAD=${library}`, ...settings, 'NO_FAKE_STAT=1']
  return { prefix, set, close: () => rmSync(dir, { recursive: true }) }
}
