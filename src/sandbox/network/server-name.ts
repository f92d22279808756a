// Reads the server name from a TLS ClientHello (RFC 8446 §4.1.2, RFC 6066 §3).

const HANDSHAKE_RECORD = 0x16
const RECORD_HEADER_BYTES = 5
/** The session id follows the message's type and length, the version and the random bytes. */
const SESSION_ID_AT = RECORD_HEADER_BYTES + 4 + 2 + 32
const SERVER_NAME_EXTENSION = 0

/** Whether more bytes are needed to tell the server name. Anything that is not TLS has none. */
export function isPartialRecord(start: Buffer): boolean {
  if (start[0] !== HANDSHAKE_RECORD) return false
  return start.length < RECORD_HEADER_BYTES || start.length < RECORD_HEADER_BYTES + start.readUInt16BE(3)
}

/** Returns the host name in a connection's first record, if that is a ClientHello with a well-formed one. */
export function serverNameIn(record: Buffer): string | undefined {
  if (record[0] !== HANDSHAKE_RECORD) return undefined
  const numberAt = (at: number, bytes: number): number =>
    at + bytes > record.length ? 0 : record.readUIntBE(at, bytes)
  const afterList = (at: number, lengthBytes: number): number => at + lengthBytes + numberAt(at, lengthBytes)
  const cipherSuites = afterList(SESSION_ID_AT, 1)
  const compressionMethods = afterList(cipherSuites, 2)
  const extensions = afterList(compressionMethods, 1)
  for (let at = extensions + 2; at + 4 <= record.length; at = afterList(at + 2, 2)) {
    if (numberAt(at, 2) !== SERVER_NAME_EXTENSION) continue
    // The name's length follows the extension's type and length, the list's length and the name's type.
    const name = record.toString('latin1', at + 9, afterList(at + 7, 2))
    return /^[\w.-]{1,254}$/.test(name) ? name : undefined
  }
  return undefined
}
