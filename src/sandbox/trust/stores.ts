// The trust stores that clients read without being told to. A sandbox is shown copies that have the gateway's CA too.
import { existsSync, mkdirSync, readFileSync, realpathSync } from 'node:fs'
import { homedir } from 'node:os'
import { dirname, join } from 'node:path'
import { AGENT_FILES, certificatesIn, SYSTEM_BUNDLES, writeAtomically } from '../client-settings.js'
import { findTrustedProgram } from '../host-paths.js'
import type { Mounts } from '../mounts.js'
import { entriesOf } from '../secret-scan.js'
import { javaTrustStore } from './java.js'
import { nssDatabase } from './nss.js'

/** The directories in which distributions, and the tools that manage Java's versions, put one installation each. */
const JAVA_INSTALLS = ['/usr/lib/jvm', '/usr/lib64/jvm', '/usr/java', '/opt/java']
const JAVA_INSTALLS_IN_HOME = [
  ...['.sdkman/candidates/java', '.gradle/jdks', '.jdks'],
  ...['.asdf/installs/java', '.local/share/mise/installs/java'],
]

export interface TrustStores {
  /** The file to show in place of each of this machine's stores, by the store's real path. */
  replaced: Map<string, string>
  /** Chromium's database. It must be writable, so the sandbox gets an empty `directory` with a copy at `path`. */
  chromium?: { directory: string; path: string; contents: Buffer }
}

/** Writes the copies into `files`, a directory from `writeAgentFiles`, unless an earlier run has. */
export async function prepareTrustStores(files: string, mounts: Mounts): Promise<TrustStores> {
  const [bundle, java, nss] = [join(files, AGENT_FILES.bundle), join(files, 'cacerts'), join(files, 'cert9.db')]
  if (!existsSync(nss)) {
    const roots = certificatesIn(bundle).map((pem) => Buffer.from(pem.replace(/-----[A-Z ]+-----/g, ''), 'base64'))
    writeAtomically(java, javaTrustStore(roots))
    writeAtomically(nss, await nssDatabase(roots[0] ?? Buffer.alloc(0)))
  }
  const replacing = (stores: string[], copy: string): [string, string][] =>
    stores
      .flatMap((store) => (existsSync(store) ? realpathSync(store) : []))
      .flatMap((real) => (mounts.accessTo(real) === 'read' ? [[real, copy]] : []))
  const replaced = new Map([...replacing(SYSTEM_BUNDLES, bundle), ...replacing(javaStores(), java)])
  const directory = pkiDirectory(mounts)
  if (directory === undefined) return { replaced }
  return { replaced, chromium: { directory, path: join(directory, 'nssdb/cert9.db'), contents: readFileSync(nss) } }
}

function javaStores(): string[] {
  const onPath = findTrustedProgram('java')
  const installs = [...JAVA_INSTALLS, ...JAVA_INSTALLS_IN_HOME.map((name) => join(homedir(), name))]
  const homes = [
    process.env.JAVA_HOME ?? [],
    onPath ? dirname(dirname(realpathSync(onPath))) : [],
    installs.flatMap((directory) => entriesOf(directory).map(({ name }) => join(directory, name))),
  ]
  return homes.flat().flatMap((home) => ['lib', 'jre/lib'].map((lib) => join(home, lib, 'security/cacerts')))
}

/** Returns the real path of `~/.pki`, or undefined if nothing can be mounted there. */
function pkiDirectory(mounts: Mounts): string | undefined {
  if (!existsSync(homedir())) return undefined
  const directory = join(realpathSync(homedir()), '.pki')
  if (mounts.accessTo(dirname(directory)) === 'private' && !existsSync(directory)) return directory
  try {
    mkdirSync(directory, { recursive: true, mode: 0o700 })
    return realpathSync(directory)
  } catch {
    // This user cannot write to the home directory.
    return undefined
  }
}
