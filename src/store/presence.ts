// How commands find the gateway that runs from a state directory. It is light to load.
import { readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'

export interface Presence {
  pid: number
  gateway: string
  admin: string
  /** The URL at which each site listens. */
  sites: Record<string, string>
}

export function operatorTokenPath(stateDir: string): string {
  return join(stateDir, 'operator.token')
}

export function announcePresence(stateDir: string, presence: Presence): void {
  const path = presencePath(stateDir)
  writeFileSync(`${path}.${process.pid}`, `${JSON.stringify(presence)}\n`, { mode: 0o600 })
  renameSync(`${path}.${process.pid}`, path)
}

export function withdrawPresence(stateDir: string): void {
  if (findPresence(stateDir)?.pid === process.pid) rmSync(presencePath(stateDir), { force: true })
}

/** A gateway that was killed leaves its file behind, and whoever has its port now must not be sent a token. */
export function findPresence(stateDir: string): Presence | undefined {
  try {
    const presence: Presence = JSON.parse(readFileSync(presencePath(stateDir), 'utf8'))
    process.kill(presence.pid, 0)
    return presence
  } catch {
    return undefined
  }
}

function presencePath(stateDir: string): string {
  return join(stateDir, 'gateway.json')
}
