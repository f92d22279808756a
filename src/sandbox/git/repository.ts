// Finds the git repository that a directory belongs to, without running git: an earlier agent may have written there.
import { existsSync, lstatSync, readFileSync, realpathSync } from 'node:fs'
import { basename, dirname, join, resolve } from 'node:path'
import { ancestors, isWithin } from '../mounts.js'
import { entriesOf } from '../secret-scan.js'

/** All paths are real paths. */
export interface Repository {
  /** The top of the working tree. */
  top: string
  /** The directory that has the objects, the refs and the config. A linked worktree shares it with others. */
  common: string
  /** The directory that has this working tree's `HEAD` and index. */
  own: string
}

/** A repository at or above the home directory counts only for an agent that works at its top. */
export function findRepository(cwd: string, home: string): Repository | undefined {
  const top = ancestors(cwd).find((directory) => existsSync(join(directory, '.git')))
  if (top === undefined || (top !== cwd && isWithin(home, top))) return undefined
  const dotGit = join(top, '.git')
  if (lstatSync(dotGit).isDirectory()) return { top, common: dotGit, own: dotGit }

  // Anyone can write a `.git` file that leads to another repository, so that repository must lead back here.
  const own = pathNamedIn(dotGit, /^gitdir: (.*)/)
  if (own === undefined) return undefined
  const isWorktree = basename(dirname(own)) === 'worktrees' && pathNamedIn(join(own, 'gitdir'), /^(.*)/) === dotGit
  const common = isWorktree ? dirname(dirname(own)) : own
  const isSubmodule = pathNamedIn(join(own, 'config'), /^\s*worktree = (.*)/m) === top
  return (isWorktree || isSubmodule) && existsSync(join(common, 'objects')) ? { top, common, own } : undefined
}

/**
 * The files and directories from which git learns of programs to run, or of where to look for such files. Git obeys them
 * later, unconfined, and no diff shows a change to them. Some may not exist.
 */
export function gitSettingsOf({ top, common, own }: Repository, cwd: string): string[] {
  const shared = ['hooks', 'config'].map((name) => join(common, name))
  const linking = (directory: string): string[] => ['commondir', 'config.worktree'].map((name) => join(directory, name))
  const worktrees = entriesOf(join(common, 'worktrees')).map(({ name }) => join(common, 'worktrees', name))
  const isElsewhere = (worktree: string): boolean =>
    !isWithin(pathNamedIn(join(worktree, 'gitdir'), /^(.*)/) ?? cwd, cwd)
  // The other working trees of this repository, and their submodules, are not the agent's.
  if (isWithin(common, cwd)) return [...shared, ...linking(common), ...worktrees.filter(isElsewhere)]
  const others = [...worktrees.filter((path) => path !== own), ...(own === common ? [] : [join(common, 'modules')])]
  const links = own === common ? [] : [...linking(own), join(own, 'gitdir')]
  const gitFile = own === join(top, '.git') ? [join(common, 'modules')] : [join(top, '.git')]
  return [...shared, ...linking(common), ...others, ...links, ...gitFile]
}

/** The real path that a file names, relative to the file's directory. */
function pathNamedIn(file: string, pattern: RegExp): string | undefined {
  if (!existsSync(file) || !lstatSync(file).isFile()) return undefined
  const named = pattern.exec(readFileSync(file, 'utf8'))?.[1]
  const path = named && resolve(dirname(file), named)
  return path && existsSync(path) ? realpathSync(path) : undefined
}
