// Lets commands find the gateway that runs from a state directory. The file imports little, so that they start quickly.
import { mkdirSync, readdirSync, readFileSync, renameSync, rmSync, statSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { STORE_FORMAT } from '../schema.js'

const RUNNING = 'running'

export interface RuntimeInfo {
  pid: number
  gateway: string
  admin: string
  /** The file of the admin port's certificate, if it has one. */
  adminCertificate?: string
  /** The URL at which each site listens. */
  sites: Record<string, string>
  /** Whether the gateway was started for a run, and so stops when it is idle. */
  onDemand: boolean
  /** The store format of the gateway's version. Version 0.1.0 did not write it. */
  format?: number
}

export function operatorTokenPath(stateDir: string): string {
  return join(stateDir, 'operator.token')
}

/** Each process has a file of its own, since nodes on one machine may share a state directory. */
export function writeRuntimeInfo(stateDir: string, runtimeInfo: RuntimeInfo): void {
  const path = infoPath(stateDir, process.pid)
  mkdirSync(dirname(path), { recursive: true })
  for (const pid of recordedPids(stateDir)) if (!isRunning(pid)) rmSync(infoPath(stateDir, pid), { force: true })
  writeFileSync(`${path}.new`, `${JSON.stringify({ ...runtimeInfo, format: STORE_FORMAT })}\n`, { mode: 0o600 })
  renameSync(`${path}.new`, path)
}

export function removeRuntimeInfo(stateDir: string): void {
  rmSync(infoPath(stateDir, process.pid), { force: true })
}

/**
 * Finds the running gateway that started last, or the one with this `pid`. A gateway that was killed leaves its file
 * behind and is skipped, since whoever has its port now must not be sent a token.
 */
export function findRuntimeInfo(stateDir: string, pid?: number): RuntimeInfo | undefined {
  try {
    const found = recordedPids(stateDir).find((candidate) => candidate === (pid ?? candidate) && isRunning(candidate))
    return found === undefined ? undefined : JSON.parse(readFileSync(infoPath(stateDir, found), 'utf8'))
  } catch {
    // No gateway has run here, it has just stopped, or this user may not see it. Each means none to talk to.
    return undefined
  }
}

/** The ids of the processes that have written a file, the latest first. */
function recordedPids(stateDir: string): number[] {
  const names = readdirSync(join(stateDir, RUNNING)).filter((name) => /^\d+\.json$/.test(name))
  const timeOf = (pid: number): number => statSync(infoPath(stateDir, pid), { throwIfNoEntry: false })?.mtimeMs ?? 0
  return names.map((name) => Number.parseInt(name, 10)).sort((a, b) => timeOf(b) - timeOf(a))
}

export function isRunning(pid: number): boolean {
  try {
    return process.kill(pid, 0)
  } catch {
    // The process has ended, or its id has gone to another user.
    return false
  }
}

function infoPath(stateDir: string, pid: number): string {
  return join(stateDir, RUNNING, `${pid}.json`)
}
