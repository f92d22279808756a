// Writes the `cert9.db` from which Chromium takes the user's own roots. Few machines have NSS's `certutil`. The file is
// a SQLite table of PKCS #11 objects, with a column for each attribute that is named after its number.
import { createHash } from 'node:crypto'

const COLUMNS = {
  objectClass: 'a0',
  isStored: 'a1',
  isPrivate: 'a2',
  label: 'a3',
  value: 'a11',
  certificateType: 'a80',
  issuer: 'a81',
  serialNumber: 'a82',
  subject: 'a101',
  keyId: 'a102',
  serverTrust: 'ace536358',
  clientTrust: 'ace536359',
  codeTrust: 'ace53635a',
  mailTrust: 'ace53635b',
  stepUpApproved: 'ace536360',
  sha1: 'ace5363b4',
}

const hex = (digits: string): Buffer => Buffer.from(digits, 'hex')
const [TRUE, FALSE] = [hex('01'), hex('00')]
const CLASS = { certificate: hex('00000001'), trust: hex('ce534353') }
const TRUST = { authority: hex('ce534352'), none: hex('ce534353') }
const X509 = hex('00000000')

/** Returns a database that trusts one CA, given in DER, for servers. */
export async function nssDatabase(authority: Buffer): Promise<Buffer> {
  const { default: Database } = await import('better-sqlite3')
  const [signedPart = authority] = derChildren(authority)
  const [, serialNumber, , issuer, , subject] = derChildren(signedPart)
  const sha1 = createHash('sha1').update(authority).digest()
  const common = { isStored: TRUE, isPrivate: FALSE, label: Buffer.from('Metegate'), issuer, serialNumber }
  const { none } = TRUST
  const trust = { serverTrust: TRUST.authority, clientTrust: none, codeTrust: none, mailTrust: none }
  const objects: Record<string, Buffer | undefined>[] = [
    { ...common, objectClass: CLASS.certificate, certificateType: X509, value: authority, subject, keyId: sha1 },
    { ...common, objectClass: CLASS.trust, ...trust, stepUpApproved: FALSE, sha1 },
  ]
  const names = Object.keys(COLUMNS)
  const database = new Database(':memory:')
  database.exec(`CREATE TABLE nssPublic (id PRIMARY KEY, ${Object.values(COLUMNS)})`)
  const insert = database.prepare(`INSERT INTO nssPublic VALUES (?, ${names.map(() => '?')})`)
  for (const [index, object] of objects.entries()) insert.run(BigInt(index + 1), ...names.map((name) => object[name]))
  const bytes = database.serialize()
  database.close()
  return bytes
}

/** Splits a DER sequence into its elements, each with its tag and length. */
function derChildren(sequence: Buffer): Buffer[] {
  const extentAt = (at: number): { contents: number; end: number } => {
    const short = sequence.readUInt8(at + 1)
    const lengthBytes = short < 0x80 ? 0 : short - 0x80
    const contents = at + 2 + lengthBytes
    return { contents, end: contents + (lengthBytes === 0 ? short : sequence.readUIntBE(at + 2, lengthBytes)) }
  }
  const children: Buffer[] = []
  for (let at = extentAt(0).contents; at < sequence.length; at = extentAt(at).end) {
    children.push(sequence.subarray(at, extentAt(at).end))
  }
  return children
}
