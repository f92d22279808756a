import { existsSync } from 'node:fs'
import { delimiter, join } from 'node:path'

/** The path of a program, or undefined. */
export function findProgram(name, moreDirs = []) {
  const dirs = [...(process.env.PATH ?? '').split(delimiter), '/usr/sbin', ...moreDirs]
  return dirs.map((dir) => join(dir, name)).find((path) => existsSync(path))
}

/**
 * For `describe.skipIf(lacks(…))`: says what to install, and under CI=true throws instead of skipping.
 * `found` is truthy if the thing is there.
 */
export function lacks(found, install) {
  if (found) return false
  if (process.env.CI === 'true') throw new Error(`CI must not skip tests: install ${install}`)
  console.warn(`Skipping tests that need ${install}.`)
  return true
}
