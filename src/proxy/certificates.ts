// Makes X.509 certificates. The library takes long to load, so this file is imported only when a certificate is needed.
import { DAY_MS } from '../syntax/duration.js'
import 'reflect-metadata'
import { createPrivateKey, createPublicKey, type KeyObject, randomBytes, webcrypto } from 'node:crypto'
import { isIP } from 'node:net'
import * as x509 from '@peculiar/x509'

const ALGORITHM = { name: 'ECDSA', namedCurve: 'P-256', hash: 'SHA-256' }
/** Users install the CA in their trust stores by hand, so it lasts ten years. */
const AUTHORITY_LIFETIME_MS = 3650 * DAY_MS
/** A host's certificate need only outlast its time in the cache. The value is a round guess. */
const LEAF_LIFETIME_MS = 30 * DAY_MS
/** RFC 5280, ub-common-name. Longer names are only in the alternative name, which is what clients read. */
const LONGEST_COMMON_NAME = 64

/** A private key and its certificate, both in PEM. */
export interface KeyAndCertificate {
  key: string
  cert: string
}

export async function createRoot(privateKey: KeyObject, nowMs: number): Promise<KeyAndCertificate> {
  const publicKey = publicKeyOf(privateKey)
  // Trust stores look a CA up by name, so two gateways must not share one.
  const name = `CN=Metegate local CA ${randomBytes(4).toString('hex')}, O=Metegate`
  const certificate = await x509.X509CertificateGenerator.create({
    ...validity(nowMs, AUTHORITY_LIFETIME_MS),
    subject: name,
    issuer: name,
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

export type LeafSigner = (hostname: string, nowMs: number) => Promise<KeyAndCertificate>

/** Makes the function that signs hosts' certificates, which all have `leafKey`. Most of the work is done here, once. */
export async function leafSigner(root: KeyAndCertificate, leafKey: KeyObject): Promise<LeafSigner> {
  const issuer = new x509.X509Certificate(root.cert)
  const key = toPem(leafKey)
  const publicKey = publicKeyOf(leafKey)
  const rootKey = await signingKey(createPrivateKey(root.key))
  // Strict verifiers (`openssl verify -x509_strict`, Python 3.13) need the key identifiers and the key usage.
  const extensions = [
    new x509.BasicConstraintsExtension(false, undefined, true),
    new x509.KeyUsagesExtension(x509.KeyUsageFlags.digitalSignature, true),
    new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.serverAuth]),
    await x509.SubjectKeyIdentifierExtension.create(publicKey),
    await x509.AuthorityKeyIdentifierExtension.create(issuer.publicKey),
  ]
  return async (hostname, nowMs) => {
    const name = new x509.SubjectAlternativeNameExtension([{ type: isIP(hostname) ? 'ip' : 'dns', value: hostname }])
    const certificate = await x509.X509CertificateGenerator.create({
      subject: [{ O: ['Metegate'] }, ...(hostname.length <= LONGEST_COMMON_NAME ? [{ CN: [hostname] }] : [])],
      issuer: issuer.subjectName,
      publicKey,
      signingKey: rootKey,
      signingAlgorithm: ALGORITHM,
      extensions: [...extensions, name],
      ...validity(nowMs, LEAF_LIFETIME_MS),
    })
    return { key, cert: `${certificate.toString('pem')}\n` }
  }
}

function publicKeyOf(privateKey: KeyObject): x509.PublicKey {
  return new x509.PublicKey(createPublicKey(privateKey).export({ type: 'spki', format: 'der' }))
}

function signingKey(key: KeyObject): Promise<webcrypto.CryptoKey> {
  return webcrypto.subtle.importKey('pkcs8', key.export({ type: 'pkcs8', format: 'der' }), ALGORITHM, false, ['sign'])
}

function toPem(key: KeyObject): string {
  return key.export({ type: 'pkcs8', format: 'pem' }).toString()
}

/** A certificate's validity starts a day early, for clients whose clocks run behind. */
function validity(nowMs: number, lifetimeMs: number): { notBefore: Date; notAfter: Date } {
  return { notBefore: new Date(nowMs - DAY_MS), notAfter: new Date(nowMs + lifetimeMs) }
}
