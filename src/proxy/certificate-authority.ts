import { generateKeyPairSync, type KeyObject } from 'node:crypto'
import { writeFile } from 'node:fs/promises'
import { createSecureContext, type SecureContext } from 'node:tls'
import { LRUCache } from 'lru-cache'
import type { Keyring } from '../store/keys/keyring.js'
import { caCertificatePath } from './certificate-file.js'
import type { KeyAndCertificate, LeafSigner } from './certificates.js'

const REMEMBERED_LEAVES = 1000
const REMEMBERED_FOR_MS = 86_400_000

export async function createAuthority(nowMs: number): Promise<KeyAndCertificate> {
  return (await import('./certificates.js')).createRoot(newKey(), nowMs)
}

/** The fleet's one CA, made by whichever node starts first. Its certificate is written to the state directory. */
export async function openAuthority(keyring: Keyring, stateDir: string): Promise<CertificateAuthority> {
  const stored = await keyring.obtain('ca', async () => JSON.stringify(await createAuthority(Date.now())))
  const own: KeyAndCertificate = JSON.parse(stored)
  await writeFile(caCertificatePath(stateDir), own.cert)
  return new CertificateAuthority(own, Date.now)
}

/** Signs the certificates with which the proxy answers for other hosts. */
export class CertificateAuthority {
  private signer: Promise<LeafSigner> | undefined
  private lastUsedAt = 0
  private readonly contexts = new LRUCache<string, SecureContext>({
    max: REMEMBERED_LEAVES,
    ttl: REMEMBERED_FOR_MS,
    ignoreFetchAbort: true,
    fetchMethod: async (hostname) => createSecureContext(await this.issue(hostname)),
  })

  constructor(
    private readonly own: KeyAndCertificate,
    private readonly now: () => number,
  ) {}

  contextFor(hostname: string): Promise<SecureContext> {
    // A certificate that was made before the clock went back may not be valid yet.
    if (this.now() < this.lastUsedAt) this.contexts.clear()
    this.lastUsedAt = this.now()
    return this.contexts.forceFetch(hostname)
  }

  async issue(hostname: string): Promise<KeyAndCertificate> {
    // One key serves every leaf. It never leaves this process.
    this.signer ??= import('./certificates.js').then(({ leafSigner }) => leafSigner(this.own, newKey()))
    return (await this.signer)(hostname, this.now())
  }
}

function newKey(): KeyObject {
  return generateKeyPairSync('ec', { namedCurve: 'P-256' }).privateKey
}
