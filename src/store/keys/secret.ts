import { hkdfSync, randomBytes } from 'node:crypto'
import { existsSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'

/** The keys that come from the one secret. None of them is in the database. */
export interface DerivedKeys {
  /** Signs the ledger's blocks, checkpoints and archived balances. */
  ledger: Buffer
  /** Encrypts the keys that are stored. */
  seal: Buffer
}

export function secretPath(stateDir: string): string {
  return join(stateDir, 'secret')
}

export function createSecret(stateDir: string): void {
  const path = secretPath(stateDir)
  if (!existsSync(path)) writeFileSync(path, randomBytes(32).toString('base64url'), { mode: 0o600, flush: true })
}

/** The config's `secret`, or else the one in the state directory. */
export function readSecret(stateDir: string, configured: string | undefined): string {
  if (configured === undefined && !existsSync(secretPath(stateDir))) {
    throw new Error(`The store's secret is neither in ${secretPath(stateDir)} nor in the config. Put it back.`)
  }
  // A secret that comes from a file often brings its line ending along.
  return (configured ?? readFileSync(secretPath(stateDir), 'utf8')).trim()
}

export function deriveKeys(secret: string): DerivedKeys {
  const derive = (purpose: string): Buffer => Buffer.from(hkdfSync('sha256', secret, 'metegate', purpose, 32))
  return { ledger: derive('ledger'), seal: derive('seal') }
}
