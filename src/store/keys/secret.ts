import { hkdfSync, randomBytes } from 'node:crypto'
import { existsSync, readFileSync, writeFileSync } from 'node:fs'
import { access, constants, rm, writeFile } from 'node:fs/promises'
import { dirname, join } from 'node:path'
import type { Config } from '../../config/config.js'
import { Refusal } from '../../grants/refusal.js'
import { sync } from '../files.js'

/** The keys that come from one secret. None of those in use is in the database. */
export interface DerivedKeys {
  secret: string
  /** Names the secret without giving it away. */
  id: string
  /** Signs the ledger's blocks, checkpoints and archived balances. */
  ledger: Buffer
  /** Encrypts sealed rows. */
  seal: Buffer
  /** Signs authenticated rows. */
  rows: Buffer
}

/** The settings that say where the store's secret is, and the next one. */
export type SecretLocation = Pick<Config, 'state' | 'store' | 'secret' | 'next_secret' | 'secretFile'>

/** The config asks as much of a secret. Shorter text in a file is a mistake, or a write that is under way. */
const MIN_LENGTH = 16

export function secretPath(stateDir: string): string {
  return join(stateDir, 'secret')
}

/** The file in which a rotation keeps the new secret until it has ended. */
export function nextSecretPath(secretFile: string): string {
  return `${secretFile}.next`
}

/** The file that holds the secret and that a rotation may write, unless the config gives the secrets itself. */
export function secretFileOf(location: SecretLocation): string | undefined {
  return location.next_secret === undefined ? sourceFileOf(location) : undefined
}

export function createSecret(stateDir: string): void {
  const path = secretPath(stateDir)
  if (!existsSync(path)) writeFileSync(path, newSecret(), { mode: 0o600, flush: true })
}

/** Throws if a location gives no secret at all. */
export function requireSecret({ state, store, secret }: SecretLocation): void {
  if (secret !== undefined) return
  if (store !== undefined) {
    throw new Error('With `store`, the config needs a `secret`, the same on every node: `secret: ${METEGATE_SECRET}`.')
  }
  if (!existsSync(secretPath(state))) {
    throw new Error(`The store's secret is neither in ${secretPath(state)} nor in the config. Put it back.`)
  }
}

/** The secrets that a location gives now: its `secret` or the one in the state directory, and then any next one. */
export function readSecrets(location: SecretLocation): string[] {
  const file = sourceFileOf(location)
  // A rotation writes the file before it removes the next one, so reading them in this order cannot miss a secret.
  const [next, inFile] = file === undefined ? [] : [nextSecretPath(file), file].map(readIfPresent)
  // A secret that comes from a file often brings its line ending along.
  const secrets = [inFile ?? location.secret, location.next_secret, next]
  return secrets.flatMap((secret) => secret?.trim() ?? [])
}

export function deriveKeys(secret: string): DerivedKeys {
  const derive = (purpose: string): Buffer => Buffer.from(hkdfSync('sha256', secret, 'metegate', purpose, 32))
  const id = derive('id').toString('base64url', 0, 12)
  return { secret, id, ledger: derive('ledger'), seal: derive('seal'), rows: derive('rows') }
}

/** Makes a new secret beside the file of the present one, where every node that shares that file finds it. */
export async function createNextSecret(location: SecretLocation): Promise<true | Refusal> {
  const file = secretFileOf(location)
  const advice = 'Give every node a new one as `next_secret`, reload or restart it, and try again.'
  if (location.next_secret !== undefined) {
    const detail = 'The `next_secret` is in use already, or has been. The one in use belongs in `secret`.'
    return new Refusal('invalid_request', `${detail} ${advice}`)
  }
  if (file === undefined) return new Refusal('invalid_request', `The secret is not in a file of its own. ${advice}`)
  try {
    await access(file, constants.W_OK)
    await writeFile(nextSecretPath(file), newSecret(), { mode: 0o600, flush: true, flag: 'wx' })
  } catch (error) {
    return new Refusal('invalid_request', `A new secret cannot be written (${error}). ${advice}`)
  }
  await sync(dirname(file))
  return true
}

export async function discardNextSecret(location: SecretLocation): Promise<void> {
  const file = secretFileOf(location)
  if (file !== undefined) await rm(nextSecretPath(file), { force: true })
}

/** Moves the secret in use into its file, if it is still in the file of the next one. */
export async function installSecret(location: SecretLocation, secret: string): Promise<void> {
  const file = secretFileOf(location)
  if (file === undefined || readIfPresent(nextSecretPath(file)) !== secret) return
  // The file is written in place, so that links to it, its owner and the mounts that hide it from agents all stay.
  await writeFile(file, secret, { flush: true })
  await discardNextSecret(location)
}

function sourceFileOf({ state, secret, secretFile }: SecretLocation): string | undefined {
  return secret === undefined ? secretPath(state) : secretFile
}

function newSecret(): string {
  return randomBytes(32).toString('base64url')
}

function readIfPresent(path: string): string | undefined {
  try {
    const text = readFileSync(path, 'utf8').trim()
    return text.length < MIN_LENGTH ? undefined : text
  } catch (error) {
    if (error instanceof Error && 'code' in error && error.code === 'ENOENT') return undefined
    throw error
  }
}
