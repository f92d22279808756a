import { existsSync, readFileSync, realpathSync, statSync } from 'node:fs'
import { isBuiltin } from 'node:module'
import { dirname, join, resolve } from 'node:path'

/** A specifier, or nothing where one is worked out as the script runs. */
const IMPORT = /\b(?:from|import)\s*['"]([^'"\n]*)['"]|\b(?:import|require)\s*\(\s*(?:['"]([^'"\n]*)['"]\s*\))?/g
/** These can run a file that no import names. */
const RUNS_OTHERS = /^(node:)?(child_process|cluster|module|vm|worker_threads)$/
const MAX_FILES = 50

/**
 * The files of a Node script, with the `package.json` and `node_modules` that its packages are found by. Undefined if
 * its imports do not say all that it loads, or if a file that is not there yet could take the place of one.
 */
export function filesOfScript(script: string): string[] | undefined {
  const files = new Set([realpathSync(script)])
  const forPackages = new Set<string>()
  for (const file of files) {
    if (files.size > MAX_FILES || !statSync(file).isFile()) return undefined
    const directory = dirname(file)
    for (const [, imported, called] of readFileSync(file, 'utf8').matchAll(IMPORT)) {
      const specifier = imported ?? called
      if (specifier === undefined || RUNS_OTHERS.test(specifier) || specifier.startsWith('#')) return undefined
      if (isBuiltin(specifier)) continue
      const isPath = /^[./]/.test(specifier)
      const path = resolve(directory, isPath ? specifier : 'package.json')
      if (!existsSync(path) || realpathSync(path) !== path) return undefined
      if (isPath) files.add(path)
      else forPackages.add(path).add(join(directory, 'node_modules'))
    }
  }
  return [...files, ...forPackages]
}
