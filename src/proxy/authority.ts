import 'reflect-metadata'
import { createPrivateKey, generateKeyPairSync, type KeyObject, randomBytes, webcrypto } from 'node:crypto'
import { writeFile } from 'node:fs/promises'
import { isIP } from 'node:net'
import { createSecureContext, type SecureContext } from 'node:tls'
import * as x509 from '@peculiar/x509'
import { LRUCache } from 'lru-cache'
import type { Keyring } from '../store/keyring.js'
import { caCertificatePath } from './certificate-file.js'

const ALGORITHM = { name: 'ECDSA', namedCurve: 'P-256', hash: 'SHA-256' }
const DAY_MS = 86_400_000
const AUTHORITY_LIFETIME_MS = 3650 * DAY_MS
const LEAF_LIFETIME_MS = 30 * DAY_MS
const REMEMBERED_LEAVES = 1000
/** RFC 5280, ub-common-name. Longer names are only in the alternative name, which is what clients read. */
const LONGEST_COMMON_NAME = 64

/** Both in PEM. */
export interface KeyAndCertificate {
  key: string
  cert: string
}

export async function createAuthority(nowMs: number): Promise<KeyAndCertificate> {
  const { privateKey, publicKey } = newKeyPair()
  const certificate = await x509.X509CertificateGenerator.create({
    ...validity(nowMs, AUTHORITY_LIFETIME_MS),
    // Trust stores look a CA up by name, so two gateways must not share one.
    ...selfNamed(`CN=Metegate local CA ${randomBytes(4).toString('hex')}, O=Metegate`),
    publicKey,
    signingKey: await signingKey(privateKey),
    signingAlgorithm: ALGORITHM,
    extensions: [
      new x509.BasicConstraintsExtension(true, 0, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign | x509.KeyUsageFlags.cRLSign, true),
      await x509.SubjectKeyIdentifierExtension.create(publicKey),
      await x509.AuthorityKeyIdentifierExtension.create(publicKey),
    ],
  })
  return { key: toPem(privateKey), cert: `${certificate.toString('pem')}\n` }
}

/** The fleet's one CA, made by whichever node starts first. Its certificate is written to the state directory. */
export async function openAuthority(keyring: Keyring, stateDir: string): Promise<Authority> {
  const stored = await keyring.obtain('ca', async () => JSON.stringify(await createAuthority(Date.now())))
  const own: KeyAndCertificate = JSON.parse(stored)
  await writeFile(caCertificatePath(stateDir), own.cert)
  return new Authority(own, Date.now)
}

/** Signs the certificates with which the proxy answers for other hosts. */
export class Authority {
  readonly #own: KeyAndCertificate
  readonly #now: () => number
  /** One key serves every leaf. It never leaves this process. */
  readonly #leafKeys = newKeyPair()
  readonly #contexts = new LRUCache<string, SecureContext>({
    max: REMEMBERED_LEAVES,
    ttl: DAY_MS,
    ignoreFetchAbort: true,
    fetchMethod: async (hostname) => createSecureContext(await this.issue(hostname)),
  })

  constructor(own: KeyAndCertificate, now: () => number) {
    this.#own = own
    this.#now = now
  }

  contextFor(hostname: string): Promise<SecureContext> {
    return this.#contexts.forceFetch(hostname)
  }

  /** Strict verifiers (`openssl verify -x509_strict`, Python 3.13) need the key identifiers and the key usage. */
  async issue(hostname: string): Promise<KeyAndCertificate> {
    const issuer = new x509.X509Certificate(this.#own.cert)
    const { privateKey, publicKey } = this.#leafKeys
    const certificate = await x509.X509CertificateGenerator.create({
      ...validity(this.#now(), LEAF_LIFETIME_MS),
      subject: [{ O: ['Metegate'] }, ...(hostname.length <= LONGEST_COMMON_NAME ? [{ CN: [hostname] }] : [])],
      issuer: issuer.subjectName,
      publicKey,
      signingKey: await signingKey(createPrivateKey(this.#own.key)),
      signingAlgorithm: ALGORITHM,
      extensions: [
        new x509.BasicConstraintsExtension(false, undefined, true),
        new x509.KeyUsagesExtension(x509.KeyUsageFlags.digitalSignature, true),
        new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.serverAuth]),
        new x509.SubjectAlternativeNameExtension([{ type: isIP(hostname) === 0 ? 'dns' : 'ip', value: hostname }]),
        await x509.SubjectKeyIdentifierExtension.create(publicKey),
        await x509.AuthorityKeyIdentifierExtension.create(issuer.publicKey),
      ],
    })
    return { key: toPem(privateKey), cert: `${certificate.toString('pem')}\n` }
  }
}

function newKeyPair(): { privateKey: KeyObject; publicKey: x509.PublicKey } {
  const { privateKey, publicKey } = generateKeyPairSync('ec', { namedCurve: ALGORITHM.namedCurve })
  return { privateKey, publicKey: new x509.PublicKey(publicKey.export({ type: 'spki', format: 'der' })) }
}

function signingKey(key: KeyObject): Promise<webcrypto.CryptoKey> {
  return webcrypto.subtle.importKey('pkcs8', key.export({ type: 'pkcs8', format: 'der' }), ALGORITHM, false, ['sign'])
}

function toPem(key: KeyObject): string {
  return key.export({ type: 'pkcs8', format: 'pem' }).toString()
}

function selfNamed(name: string): { subject: string; issuer: string } {
  return { subject: name, issuer: name }
}

/** Starts a day early, for clients whose clocks run behind. */
function validity(nowMs: number, lifetimeMs: number): { notBefore: Date; notAfter: Date } {
  return { notBefore: new Date(nowMs - DAY_MS), notAfter: new Date(nowMs + lifetimeMs) }
}
