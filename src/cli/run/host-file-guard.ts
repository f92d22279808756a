// An MCP host starts, unconfined, whatever a project's `.mcp.json` lists, a coding agent runs the hooks in a project's
// settings, and `.git/commondir` leads git to other hooks. A mount can protect only a file that exists, so one that an
// agent creates is renamed after the run.

import { chmodSync, existsSync, lstatSync, realpathSync, renameSync, statSync, writeFileSync } from 'node:fs'
import { dirname, join, relative } from 'node:path'
import { projectAgentSettings } from '../../sandbox/agents/directories.js'
import { NestedGitSettings } from '../../sandbox/git/nested-settings.js'
import { gitSettingsOf } from '../../sandbox/git/repository.js'
import { projectHostFiles } from '../../sandbox/host-paths.js'
import type { SandboxPolicy } from '../../sandbox/policy.js'
import { messageOf } from '../../syntax/messages.js'
import { printable } from '../../syntax/printable.js'
import { printNotice } from '../terminal/output.js'

/** Returns a function for the end of the run, which renames each such file that was not there at the start. */
export function guardHostFiles({ cwd, repository, mounts }: SandboxPolicy): () => void {
  const realPathOf = (file: string): string | undefined => (existsSync(file) ? realpathSync(file) : undefined)
  const ofGit = repository ? gitSettingsOf(repository, cwd).map((path) => relative(cwd, path)) : ['.git/commondir']
  const before = new Map(
    [...projectHostFiles('.'), ...projectAgentSettings('.'), ...ofGit].map((file) => [file, realPathOf(file)]),
  )
  const config = repository && join(repository.common, 'config')
  const protectedConfig = config !== undefined && mounts.accessTo(config) === 'read' ? config : undefined
  const nestedBefore = new NestedGitSettings(cwd, repository, protectedConfig)
  return () => {
    for (const [file, was] of before) if (existsSync(file) && realPathOf(file) !== was) setAside(file)
    const nested = new NestedGitSettings(cwd, repository, protectedConfig)
    for (const { path, earlier } of nested.unsafeChangesSince(nestedBefore)) setAside(relative(cwd, path), earlier)
    for (const tree of nested.unlisted.filter((each) => !nestedBefore.unlisted.includes(each)))
      printNotice([printable(`The repositories in ${tree} could not be listed. Check them before you run git there.`)])
  }
}

/** Puts `earlier` in the file's place, if it is given. A failure is only reported, so that the other files still go. */
function setAside(file: string, earlier?: Buffer): void {
  const event = `${file} ${earlier ? 'changed' : 'appeared'} during the run, and could start programs outside the sandbox.`
  try {
    // If the file's directory is a link, it may lead to the user's own files, so the link is renamed instead.
    const path = lstatSync(dirname(file)).isSymbolicLink() ? dirname(file) : file
    const aside = `${path}.untrusted-${Date.now()}`
    const { mode } = statSync(dirname(path))
    if ((mode & 0o200) === 0) chmodSync(dirname(path), mode | 0o200)
    renameSync(path, aside)
    if (earlier) writeFileSync(file, earlier, { flag: 'wx' })
    printNotice([printable(`${event} It is kept in ${aside}.`)])
  } catch (error) {
    printNotice([printable(`${event} Remove it yourself. ${messageOf(error)}`)])
  }
}
