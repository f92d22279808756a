// The sandbox's DNS server (RFC 1035 §4.1). It runs inside the sandbox and asks nobody, so no query leaves.

export const LOOPBACK_ADDRESS = '127.0.0.1'
/** The address of every name. It is not `127.0.0.1`, so that the sandbox's own servers can have the same ports. */
export const CATCH_ALL_ADDRESS = '127.77.0.1'
export const DNS_PORT = 53

const HEADER_BYTES = 12
/** A question ends with its name's empty label, its type and its class. */
const QUESTION_END_BYTES = 5
const MAX_LABEL_BYTES = 63
const TYPE_A = 1
/** The flags of an authoritative response with no error, to a query that asked for recursion. */
const RESPONSE_FLAGS = 0x8580
/** The start of an answer: a pointer to the question's name, type A, class IN, an hour to live, and four bytes. */
const ADDRESS_RECORD = [0xc0, HEADER_BYTES, 0, TYPE_A, 0, 1, 0, 0, 0x0e, 0x10, 0, 4]

/** RFC 6761 §6.3 keeps these names for the machine itself. */
export function isLocalhost(name: string): boolean {
  return name === 'localhost' || name.endsWith('.localhost')
}

/** Answers a query for an IPv4 address, and says that there is no record of any other type. Ignores anything else. */
export function answerQuery(query: Buffer): Buffer | undefined {
  const labels: string[] = []
  let at = HEADER_BYTES
  for (let length = query[at]; length; length = query[at]) {
    if (length > MAX_LABEL_BYTES) return undefined
    labels.push(query.toString('latin1', at + 1, at + 1 + length))
    at += 1 + length
  }
  if (at + QUESTION_END_BYTES > query.length) return undefined
  const isQuery = query.readUInt16BE(2) < 0x8000 && query.readUInt16BE(4) === 1
  if (!isQuery) return undefined

  const address = isLocalhost(labels.join('.').toLowerCase()) ? LOOPBACK_ADDRESS : CATCH_ALL_ADDRESS
  const wantsAddress = query.readUInt16BE(at + 1) === TYPE_A
  const answer = wantsAddress ? [...ADDRESS_RECORD, ...address.split('.').map(Number)] : []
  const response = Buffer.concat([query.subarray(0, at + QUESTION_END_BYTES), Buffer.from(answer)])
  response.writeUInt16BE(RESPONSE_FLAGS, 2)
  response.fill(0, 6, HEADER_BYTES).writeUInt16BE(wantsAddress ? 1 : 0, 6)
  return response
}
