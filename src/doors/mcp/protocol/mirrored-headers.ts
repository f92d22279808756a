/** Since 2026-07-28, Streamable HTTP repeats parts of a request's body in its headers. */
import { MODERN_VERSION } from './protocol.js'
import { fieldsOf, type RawJsonObject, stringOf } from './raw-json.js'

/** For each method, the param that the `Mcp-Name` header repeats. */
const NAMED_BY = new Map([
  ['tools/call', 'name'],
  ['prompts/get', 'name'],
  ['resources/read', 'uri'],
  ['tasks/get', 'taskId'],
  ['tasks/update', 'taskId'],
  ['tasks/cancel', 'taskId'],
])
const ENCODED = /^=\?base64\?(.*)\?=$/
/** A value that can be sent without base64: printable ASCII with no space at either end. */
const PLAIN = /^[\x21-\x7e]([\x20-\x7e]*[\x21-\x7e])?$/
/** A valid header name (RFC 9110, section 5.6.2). */
const TOKEN = /^[\w!#$%&'*+.^`|~-]+$/
/** Limits the recursion into a server's schema. It is a round guess. */
const MAX_SCHEMA_DEPTH = 16

/** The values that a request's headers must carry, not yet encoded. */
export function mirroredValues(method: string, params: RawJsonObject): [string, string][] {
  const values: [string, string][] = [['mcp-method', method]]
  const name = stringOf(params.get(NAMED_BY.get(method) ?? ''))
  if (name !== undefined) values.push(['mcp-name', name])
  return values
}

/** The arguments that a tool's schema marks with `x-mcp-header`, as pairs of header name and value. */
export function mirroredArguments(schema: string | undefined, args: string | undefined, depth = 0): [string, string][] {
  if (depth > MAX_SCHEMA_DEPTH || !schema?.includes('x-mcp-header')) return []
  const given = fieldsOf(args)
  return [...fieldsOf(fieldsOf(schema).get('properties'))].flatMap(([key, property]): [string, string][] => {
    const value = given.get(key)
    if (value === undefined || value === 'null') return []
    const header = stringOf(fieldsOf(property).get('x-mcp-header'))
    if (header === undefined) return mirroredArguments(property, value, depth + 1)
    return TOKEN.test(header) ? [[`mcp-param-${header.toLowerCase()}`, stringOf(value) ?? value]] : []
  })
}

/** Encodes mirrored values as headers, and adds the protocol version. */
export function modernHeaders(values: Iterable<[string, string]>, version = MODERN_VERSION): Record<string, string> {
  const headers: Record<string, string> = { 'mcp-protocol-version': version }
  for (const [header, value] of values) {
    const plain = PLAIN.test(value) && !ENCODED.test(value)
    headers[header] = plain ? value : `=?base64?${Buffer.from(value).toString('base64')}?=`
  }
  return headers
}

export function decodeHeader(value: string): string {
  const encoded = ENCODED.exec(value)?.[1]
  return encoded === undefined ? value : Buffer.from(encoded, 'base64').toString()
}
