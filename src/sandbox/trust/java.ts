// Writes a Java trust store in the JKS format, which every version of Java reads. Java's own `keytool` would take a
// second to start for each certificate.
import { createHash } from 'node:crypto'

const MAGIC_AND_VERSION = Buffer.from('feedfeed00000002', 'hex')
const TRUSTED_CERTIFICATE = 2
/** The file's checksum starts with the password that every `cacerts` has, in UTF-16, and the format's fixed phrase. */
const CHECKSUM_KEY = Buffer.concat([Buffer.from('changeit', 'utf16le').swap16(), Buffer.from('Mighty Aphrodite')])

/** `certificates` are in DER. */
export function javaTrustStore(certificates: Buffer[]): Buffer {
  const noDate = Buffer.alloc(8)
  const entries = certificates.flatMap((certificate, index) => [
    ...[integer(TRUSTED_CERTIFICATE, 4), ...text(`root-${index}`), noDate],
    ...[...text('X.509'), integer(certificate.length, 4), certificate],
  ])
  const body = Buffer.concat([MAGIC_AND_VERSION, integer(certificates.length, 4), ...entries])
  return Buffer.concat([body, createHash('sha1').update(CHECKSUM_KEY).update(body).digest()])
}

function integer(value: number, bytes: number): Buffer {
  const encoded = Buffer.alloc(bytes)
  encoded.writeUIntBE(value, 0, bytes)
  return encoded
}

function text(ascii: string): Buffer[] {
  return [integer(ascii.length, 2), Buffer.from(ascii)]
}
