import { generateKeyPairSync, type KeyObject } from 'node:crypto'
import { writeFile } from 'node:fs/promises'
import { createSecureContext, type SecureContext } from 'node:tls'
import { LRUCache } from 'lru-cache'
import type { Keyring } from '../store/keys/keyring.js'
import { caCertificatePath } from './certificate-file.js'
import type { KeyAndCertificate, LeafSigner } from './certificates.js'

/** How many hosts' certificates are kept ready. The value is a round guess. */
const MAX_CACHED_LEAVES = 1000
/** How long a host's certificate is reused, which is far less than it is valid for. */
const LEAF_CACHE_MS = 86_400_000

/** Makes a new CA's key and self-signed certificate. */
export async function createAuthority(nowMs: number): Promise<KeyAndCertificate> {
  return (await import('./certificates.js')).createRoot(newKey(), nowMs)
}

/** Opens the fleet's one CA, which the first node to start makes, and writes its certificate to the state directory. */
export async function openAuthority(keyring: Keyring, stateDir: string): Promise<CertificateAuthority> {
  const stored = await keyring.obtain('ca', async () => JSON.stringify(await createAuthority(Date.now())))
  const root: KeyAndCertificate = JSON.parse(stored)
  await writeFile(caCertificatePath(stateDir), root.cert)
  return new CertificateAuthority(root, Date.now)
}

/** Signs the certificates with which the proxy answers for other hosts. */
export class CertificateAuthority {
  private signer: Promise<LeafSigner> | undefined
  private lastUsedAt = 0
  private readonly contexts = new LRUCache<string, SecureContext>({
    max: MAX_CACHED_LEAVES,
    ttl: LEAF_CACHE_MS,
    ignoreFetchAbort: true,
    fetchMethod: async (hostname) => createSecureContext(await this.issue(hostname)),
  })

  constructor(
    private readonly root: KeyAndCertificate,
    private readonly now: () => number,
  ) {}

  /** The TLS context with which the proxy answers as this host. */
  contextFor(hostname: string): Promise<SecureContext> {
    // A certificate that was made before the clock went back may not be valid yet.
    if (this.now() < this.lastUsedAt) this.contexts.clear()
    this.lastUsedAt = this.now()
    return this.contexts.forceFetch(hostname)
  }

  async issue(hostname: string): Promise<KeyAndCertificate> {
    // One key serves every leaf. It never leaves this process.
    this.signer ??= import('./certificates.js').then(({ leafSigner }) => leafSigner(this.root, newKey()))
    return (await this.signer)(hostname, this.now())
  }
}

function newKey(): KeyObject {
  return generateKeyPairSync('ec', { namedCurve: 'P-256' }).privateKey
}
