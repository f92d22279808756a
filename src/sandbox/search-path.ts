import { delimiter, isAbsolute, resolve } from 'node:path'
import { isWithin } from './mounts.js'

/**
 * The directories of PATH. npm and virtual environments put the project's own first, and there an agent could leave a
 * program to be run outside its sandbox, under the name of `bwrap` or `node`.
 */
export function searchPath(): { trusted: string[]; inProject: string[] } {
  const all = (process.env.PATH ?? '').split(delimiter)
  const cwd = process.cwd()
  const isInProject = (directory: string): boolean =>
    !isAbsolute(directory) || directory.includes('node_modules') || (cwd !== '/' && isWithin(resolve(directory), cwd))
  return { trusted: all.filter((directory) => !isInProject(directory)), inProject: all.filter(isInProject) }
}
