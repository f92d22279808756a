import { createHash } from 'node:crypto'
import { existsSync, mkdirSync, readFileSync, renameSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { rootCertificates } from 'node:tls'
import { stateHome } from '../../config/source.js'

export const AGENT_FILES = { ca: 'ca.pem', bundle: 'ca-bundle.pem', preload: 'node-proxy.cjs' }
const CERTIFICATE = /-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g

/**
 * Writes the files that an agent's variables name, and gives their directory. Nothing in it is secret: of the files in
 * `alsoTrusted`, which may hold a key too, only the certificates are taken.
 */
export function writeAgentFiles(authority: string, directory?: string, alsoTrusted: string[] = []): string {
  const others = alsoTrusted.flatMap((file) => readFileSync(file, 'utf8').match(CERTIFICATE) ?? [])
  const ca = authority + others.map((certificate) => `${certificate}\n`).join('')
  const digest = createHash('sha256').update(ca).digest('hex').slice(0, 12)
  const place = directory ?? join(stateHome(process.env), 'agent-files', digest)
  mkdirSync(place, { recursive: true })
  write(join(place, AGENT_FILES.ca), ca)
  // A host with `tunnel: true` shows its own certificate, so the public roots must stay trusted.
  write(join(place, AGENT_FILES.bundle), `${ca}${rootCertificates.join('\n')}\n`)
  write(join(place, AGENT_FILES.preload), readFileSync(new URL('./node-proxy.cjs', import.meta.url), 'utf8'))
  return place
}

/** Another run may be reading the file. */
function write(path: string, text: string): void {
  if (existsSync(path) && readFileSync(path, 'utf8') === text) return
  writeFileSync(`${path}.${process.pid}`, text)
  renameSync(`${path}.${process.pid}`, path)
}
