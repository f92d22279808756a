// An MCP host starts, unconfined, whatever a project's `.mcp.json` lists, and `.git/commondir` leads git to other hooks.
// A mount can guard only a file that exists.
import { chmodSync, existsSync, lstatSync, realpathSync, renameSync, statSync } from 'node:fs'
import { dirname } from 'node:path'
import { projectHostFiles } from '../../sandbox/host-paths.js'
import { tell } from '../terminal/output.js'

/** Gives a function for the end of the run, which renames each such file that was not there at the start. */
export function guardHostFiles(): () => void {
  const place = (file: string): string | undefined => (existsSync(file) ? realpathSync(file) : undefined)
  const before = new Map([...projectHostFiles('.'), '.git/commondir'].map((file) => [file, place(file)]))
  return () => {
    for (const [file, was] of before) if (existsSync(file) && place(file) !== was) setAside(file)
  }
}

function setAside(file: string): void {
  // A link may lead to a file of the user's own, so it is the link that goes.
  const path = lstatSync(dirname(file)).isSymbolicLink() ? dirname(file) : file
  const aside = `${path}.untrusted-${Date.now()}`
  const { mode } = statSync(dirname(path))
  if ((mode & 0o200) === 0) chmodSync(dirname(path), mode | 0o200)
  renameSync(path, aside)
  tell([`${file} appeared during the run, and could start programs outside the sandbox. It is kept in ${aside}.`])
}
