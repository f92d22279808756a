// A gateway keeps the environment of the command that started it. This file tells a later command whether that
// environment is out of date, as it is once the user has corrected a key or exported a proxy's address.
import { hash } from 'node:crypto'
import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import type { ConfigSource } from '../../config/source.js'

/** The gateway reads these even if the config does not name them. */
const IMPLICIT_VARIABLE = /^((https?|all|no)_proxy|NODE_EXTRA_CA_CERTS)$/i

/** Each variable is kept as a digest of its value. The gateway's process id is the salt. */
interface StartedWith {
  pid: number
  digests: Record<string, string>
}

/** Records the variables of the gateway that this command has just started. */
export function recordVariables(source: ConfigSource, pid: number): void {
  const started: StartedWith = { pid, digests: digestsOf(source, pid) }
  writeFileSync(recordPath(source), JSON.stringify(started), { mode: 0o600 })
}

/**
 * Names the variables that the gateway would read from this command's environment, and was not started with. One that
 * this command lacks is not named, since a desktop host does not have a shell's variables.
 */
export function changedVariables(source: ConfigSource, pid: number): string[] {
  const started = readRecord(source)
  if (started?.pid !== pid) return []
  return Object.entries(digestsOf(source, pid))
    .filter(([name, digest]) => started.digests[name] !== digest)
    .map(([name]) => name)
}

function digestsOf(source: ConfigSource, pid: number): StartedWith['digests'] {
  const named = source.variables()
  const read = Object.entries(source.env).filter(
    ([name, value]) => value && (named.has(name) || IMPLICIT_VARIABLE.test(name)),
  )
  return Object.fromEntries(read.map(([name, value]) => [name, hash('sha256', `${pid} ${value}`)]))
}

function readRecord(source: ConfigSource): StartedWith | undefined {
  try {
    return JSON.parse(readFileSync(recordPath(source), 'utf8'))
  } catch {
    // The gateway was started by hand, with `serve --idle`.
    return undefined
  }
}

function recordPath(source: ConfigSource): string {
  return join(source.stateDir(), 'started-with.json')
}
