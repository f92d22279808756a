// Looks through what an agent will be able to read for files that hold secrets and for gateways' state directories.
import { createHash } from 'node:crypto'
import { type Dirent, readdirSync, readFileSync, realpathSync, statSync } from 'node:fs'
import { basename, join } from 'node:path'
import { operatorTokenPath } from '../store/admin/runtime-info.js'
import { gitOutput } from './git/commands.js'
import type { KnownSecrets } from './known-secrets.js'

/** The search lists this many directory entries. All its bounds are round guesses that keep a run's start quick. */
const MAX_ENTRIES = 20_000
/** Files are read nearest first. Past this many files or bytes, only those with a `LIKELY_NAME` are read. */
const MAX_FILES = 2000
const MAX_BYTES = 16 * 2 ** 20
const MAX_FILE_BYTES = 2 ** 20
const MAX_LIKELY_FILE_BYTES = 8 * 2 ** 20
/** Names that suggest settings or secrets. */
const LIKELY_NAME = /^\.|env|secret|credential|key|token|passw|mcp|config|settings/i
const SKIPPED_DIRECTORY = /(^|\/)(node_modules|site-packages|__pycache__|\.git\/(objects|refs|logs))$/

export interface ScanFindings {
  /** The contents of each file that holds a secret, with the secret blanked, by the file's real path. */
  blanked: Map<string, Buffer>
  stateDirs: string[]
  /** The paths whose modes keep the search out. An agent could open a file in one by its name, or change the mode. */
  unsearched: string[]
}

/** Searches `files` first, and then `trees`, breadth first. */
export function scanForSecrets(trees: string[], files: string[], secrets: KnownSecrets): ScanFindings {
  const findings: ScanFindings = { blanked: new Map(), stateDirs: [], unsearched: [] }
  const scanned = { entries: 0, files: 0, bytes: 0 }
  const noteUnreadable = (path: string, error: unknown): void => {
    if (codeOfUnreadable(error) === 'EACCES') findings.unsearched.push(path)
  }
  const inspect = (path: string, isLikely: boolean): void => {
    if (!isLikely && (scanned.files >= MAX_FILES || scanned.bytes >= MAX_BYTES)) return
    try {
      const stats = statSync(path)
      if (!stats.isFile() || stats.size > (isLikely ? MAX_LIKELY_FILE_BYTES : MAX_FILE_BYTES)) return
      scanned.files++
      scanned.bytes += stats.size
      const blanked = secrets.blank(path, readFileSync(path))
      if (blanked !== undefined) findings.blanked.set(realpathSync(path), blanked)
    } catch (error) {
      noteUnreadable(path, error)
    }
  }

  for (const file of new Set(files)) inspect(file, true)
  const queue = new Set(trees)
  for (const directory of queue) {
    const entries = entriesOf(directory, (error) => noteUnreadable(directory, error))
    if (entries.some(({ name }) => name === basename(operatorTokenPath(directory)))) {
      findings.stateDirs.push(directory)
      continue
    }
    for (const entry of entries) {
      const path = join(directory, entry.name)
      if (!entry.isDirectory()) inspect(path, LIKELY_NAME.test(entry.name))
      else if (!SKIPPED_DIRECTORY.test(path)) queue.add(path)
    }
    scanned.entries += entries.length
    if (scanned.entries >= MAX_ENTRIES) break
  }
  return findings
}

/** Lists a directory. One that cannot be read counts as empty. */
export function entriesOf(directory: string, onError: (error: unknown) => void = codeOfUnreadable): Dirent[] {
  try {
    // The dot makes this fail also for a directory that can be listed but not entered.
    return readdirSync(`${directory}/.`, { withFileTypes: true })
  } catch (error) {
    onError(error)
    return []
  }
}

/** Returns the code with which the system refused a path. Throws any other error, such as a lack of descriptors. */
function codeOfUnreadable(error: unknown): string {
  if (!(error instanceof Error && 'syscall' in error && 'code' in error)) throw error
  if (['EMFILE', 'ENFILE', 'ENOMEM'].includes(String(error.code))) throw error
  return String(error.code)
}

/** Returns those `files` that the repository in `directory` holds byte for byte. Paths are relative to `directory`. */
export function committedUnchanged(directory: string, files: string[]): string[] {
  if (files.length === 0) return []
  const staged = new Set(
    gitOutput(['--literal-pathspecs', 'ls-files', '--stage', '-z', '--', ...files], directory)?.split('\0'),
  )
  return files.filter((file) => {
    const bytes = readFileSync(join(directory, file))
    const id = createHash('sha1').update(`blob ${bytes.length}\0`).update(bytes).digest('hex')
    return staged.has(`100644 ${id} 0\t${file}`) || staged.has(`100755 ${id} 0\t${file}`)
  })
}
