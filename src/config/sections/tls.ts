import { createPrivateKey, X509Certificate } from 'node:crypto'
import { readFileSync } from 'node:fs'
import { resolve } from 'node:path'
import { createSecureContext } from 'node:tls'
import type { z } from 'zod'
import { messageOf } from '../../syntax/messages.js'

import type { Issue } from '../issues.js'
import { section, text } from '../values.js'

/** PEM files: a certificate followed by its chain, and its key. */
export const certificate = section({ cert_file: text, key_file: text })

export type Certificate = z.output<typeof certificate>

/** The certificate with its paths made absolute. */
export function resolveCertificate(given: Certificate | undefined, directory: string): Certificate | undefined {
  return given && { cert_file: resolve(directory, given.cert_file), key_file: resolve(directory, given.key_file) }
}

/** Reads a certificate and its key. Throws, naming the files, unless they can be read and belong together. */
export function readCertificate({ cert_file, key_file }: Certificate): { cert: Buffer; key: Buffer } {
  try {
    const pair = { cert: readFileSync(cert_file), key: readFileSync(key_file) }
    createSecureContext(pair)
    // A context takes an empty file, or a key of another type than the certificate's, and then fails each handshake.
    if (new X509Certificate(pair.cert).checkPrivateKey(createPrivateKey(pair.key))) return pair
    throw new Error('the key is not that of the certificate')
  } catch (error) {
    throw new Error(`cannot use ${cert_file} with ${key_file}: ${messageOf(error)}`)
  }
}

/** The sections of a config that can name a certificate. */
interface TlsSections {
  tls: { gateway?: Certificate; admin?: Certificate }
  sites: Map<string, { tls?: Certificate }>
}

export function certificateIssues({ tls, sites }: TlsSections, directory: string): Issue[] {
  const certificates: [string[], Certificate | undefined][] = [
    [['tls', 'gateway'], tls.gateway],
    [['tls', 'admin'], tls.admin],
  ]
  for (const [name, site] of sites) certificates.push([['sites', name, 'tls'], site.tls])
  return certificates.flatMap(([path, given]) => {
    try {
      const files = resolveCertificate(given, directory)
      if (files !== undefined) readCertificate(files)
      return []
    } catch (error) {
      return [{ path, message: messageOf(error) }]
    }
  })
}
