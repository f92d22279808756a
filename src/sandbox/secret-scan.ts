// Looks through what an agent will be able to read for files that hold secrets and for gateways' state directories.
import { type Dirent, readdirSync, readFileSync, realpathSync, statSync } from 'node:fs'
import { basename, join } from 'node:path'
import { operatorTokenPath } from '../store/admin/runtime-info.js'
import type { KnownSecrets } from './known-secrets.js'

const MAX_ENTRIES = 20_000
/** Files are read nearest first. Past these bounds, only those whose names suggest settings or secrets are. */
const MAX_FILES = 2000
const MAX_BYTES = 16 * 2 ** 20
const MAX_FILE_BYTES = 2 ** 20
const LIKELY = /^\.|env|secret|credential|key|token|passw|mcp|config|settings/i
const NOT_ENTERED = /(^|\/)(node_modules|site-packages|__pycache__|\.git\/(objects|refs|logs))$/

export interface Findings {
  /** By real path, the contents to show instead. */
  blanked: Map<string, Buffer>
  stateDirs: string[]
  /** The paths whose modes keep the search out. An agent could open a file in one by its name, or change the mode. */
  unsearched: string[]
}

/** `trees` are searched at any depth, and `files` first of all. */
export function scanForSecrets(trees: string[], files: string[], secrets: KnownSecrets): Findings {
  const findings: Findings = { blanked: new Map(), stateDirs: [], unsearched: [] }
  const spent = { entries: 0, files: 0, bytes: 0 }
  const passOver = (path: string, error: unknown): void => {
    if (codeOfUnreadable(error) === 'EACCES') findings.unsearched.push(path)
  }
  const inspect = (path: string, certainly: boolean): void => {
    if (!certainly && (spent.files >= MAX_FILES || spent.bytes >= MAX_BYTES)) return
    try {
      const stats = statSync(path)
      if (!stats.isFile() || stats.size > (certainly ? 8 : 1) * MAX_FILE_BYTES) return
      spent.files++
      spent.bytes += stats.size
      const blanked = secrets.blank(path, readFileSync(path))
      if (blanked !== undefined) findings.blanked.set(realpathSync(path), blanked)
    } catch (error) {
      passOver(path, error)
    }
  }

  for (const file of new Set(files)) inspect(file, true)
  const queue = new Set(trees)
  for (const directory of queue) {
    const entries = entriesOf(directory, (error) => passOver(directory, error))
    if (entries.some(({ name }) => name === basename(operatorTokenPath(directory)))) {
      findings.stateDirs.push(directory)
      continue
    }
    for (const entry of entries) {
      const path = join(directory, entry.name)
      if (!entry.isDirectory()) inspect(path, LIKELY.test(entry.name))
      else if (!NOT_ENTERED.test(path)) queue.add(path)
    }
    spent.entries += entries.length
    if (spent.entries >= MAX_ENTRIES) break
  }
  return findings
}

export function entriesOf(directory: string, failed: (error: unknown) => void = codeOfUnreadable): Dirent[] {
  try {
    // The dot makes this fail also for a directory that can be listed but not entered.
    return readdirSync(`${directory}/.`, { withFileTypes: true })
  } catch (error) {
    failed(error)
    return []
  }
}

/** Why the system does not let us read a path. Any other error is thrown, such as a shortage in this process. */
function codeOfUnreadable(error: unknown): string {
  if (!(error instanceof Error && 'syscall' in error && 'code' in error)) throw error
  if (['EMFILE', 'ENFILE', 'ENOMEM'].includes(String(error.code))) throw error
  return String(error.code)
}
