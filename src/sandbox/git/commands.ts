// The git commands that run outside the sandbox. An agent may have written what they read, so they start no program.
import { spawnSync } from 'node:child_process'
import { findTrustedProgram } from '../host-paths.js'

/** How long one command may take, and how much it may print. The values are round guesses. */
const TIMEOUT_MS = 5000
const MAX_OUTPUT_BYTES = 256 * 2 ** 20
const NO_PROGRAMS = ['-c', 'core.fsmonitor=false']
const NO_TRANSPORT = { GIT_ALLOW_PROTOCOL: 'none' }

/** Returns what git prints, or undefined if it fails or is not installed. */
export function gitOutput(args: string[], cwd = '/', input = ''): string | undefined {
  const git = findTrustedProgram('git')
  if (git === undefined) return undefined
  const options = { cwd, input, env: NO_TRANSPORT, timeout: TIMEOUT_MS, maxBuffer: MAX_OUTPUT_BYTES }
  const { status, stdout } = spawnSync(git, [...NO_PROGRAMS, ...args], options)
  return status === 0 ? stdout.toString() : undefined
}

/** The values of each key in the text of a config. It is undefined if git cannot parse the text. */
export function settingsIn(text: string): Map<string, string[]> | undefined {
  const listed = gitOutput(['config', '--file', '-', '--no-includes', '--list', '--null'], '/', text)
  if (listed === undefined) return undefined
  const settings = new Map<string, string[]>()
  for (const pair of listed.split('\0').slice(0, -1)) {
    const key = pair.replace(/\n.*/s, '')
    const values = settings.get(key) ?? []
    values.push(pair.slice(key.length + 1))
    settings.set(key, values)
  }
  return settings
}

/** The keys that were added, changed or removed. */
export function changedKeys(before: Map<string, string[]>, after: Map<string, string[]>): string[] {
  const keys = new Set([...before.keys(), ...after.keys()])
  return [...keys].filter((key) => before.get(key)?.join('\0') !== after.get(key)?.join('\0'))
}
