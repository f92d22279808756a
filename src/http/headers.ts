/**
 * The headers of a request or a response. Lower-case names alternate with their values, in the order in which they came,
 * and a repeated header has a pair for each of its lines. Values are Latin-1, so each character stands for one byte.
 */
export type HeaderList = string[]

/** The headers of RFC 9110 §7.6.1 that concern one connection, and those that are written afresh for the next hop. */
const HOP_BY_HOP = new Set([
  'connection',
  'expect',
  'host',
  'http2-settings',
  'keep-alive',
  'proxy-authenticate',
  'proxy-authorization',
  'proxy-connection',
  'te',
  'trailer',
  'transfer-encoding',
  'upgrade',
])

/** The headers that are not lists, so that only their first line counts. These are the ones that Node's server knows. */
const NOT_A_LIST =
  /^(age|(proxy-)?authorization|content-(length|type)|etag|expires|from|host|if-(un)?modified-since|last-modified|location|max-forwards|referer|retry-after|server|user-agent)$/

/** A header's value. The lines of a repeated header are joined by commas (RFC 9110 §5.3), so a check sees them all. */
export function headerIn(headers: HeaderList, name: string): string | undefined {
  let value: string | undefined
  for (let index = 0; index < headers.length; index += 2) {
    if (headers[index] === name) value = value === undefined ? headers[index + 1] : `${value}, ${headers[index + 1]}`
  }
  return value
}

/** Each line of a header by itself, for a header that is not a list. */
export function headerLines(headers: HeaderList, name: string): string[] {
  return headers.filter((_value, index) => index % 2 === 1 && headers[index - 1] === name)
}

/** The headers as `[name, value]` pairs. This allocates, so a request's usual path walks the list by index instead. */
export function headerPairs(headers: HeaderList): [string, string][] {
  const pairs: [string, string][] = []
  for (let index = 0; index < headers.length; index += 2) pairs.push([headers[index] ?? '', headers[index + 1] ?? ''])
  return pairs
}

/** One value for each name, for a rule or a library that looks headers up by itself. */
export function combinedHeaders(headers: HeaderList): Map<string, string> {
  const combined = new Map<string, string>()
  for (const [name, value] of headerPairs(headers)) {
    const earlier = combined.get(name)
    if (earlier === undefined) combined.set(name, value)
    else if (!NOT_A_LIST.test(name)) combined.set(name, `${earlier}${name === 'cookie' ? ';' : ','} ${value}`)
  }
  return combined
}

/** A copy without the lines for which `drop` is true. */
export function without(headers: HeaderList, drop: (name: string, value: string) => boolean): HeaderList {
  const kept: HeaderList = []
  for (let index = 0; index < headers.length; index += 2) {
    const name = headers[index] ?? ''
    const value = headers[index + 1] ?? ''
    if (!drop(name, value)) kept.push(name, value)
  }
  return kept
}

/** A copy that ends with this header, in place of any lines that it had. */
export function withHeader(headers: HeaderList, name: string, value: string): HeaderList {
  const changed = without(headers, (other) => other === name)
  changed.push(name, value)
  return changed
}

/** The end-to-end headers of a message, less those for which `drop` is true. */
export function endToEnd(headers: readonly string[], drop?: (name: string) => boolean): HeaderList {
  const kept: HeaderList = []
  let connection = ''
  for (let index = 0; index < headers.length; index += 2) {
    const name = headers[index] ?? ''
    const value = headers[index + 1] ?? ''
    if (name === 'connection') connection = connection === '' ? value : `${connection},${value}`
    else if (!HOP_BY_HOP.has(name) && !drop?.(name)) kept.push(name, value)
  }
  if (connection === '' || connection === 'keep-alive') return kept
  const named = connection.split(',').map((option) => option.trim().toLowerCase())
  // `Connection` cannot remove a `Content-` header, since a body must go on under the headers that it was judged by.
  return without(kept, (name) => named.includes(name) && !name.startsWith('content-'))
}

/** The length of a request's body (RFC 9112 §6.3). It is undefined if the body is sent in chunks. */
export function bodyLength(headers: HeaderList): number | undefined {
  if (headerIn(headers, 'transfer-encoding') !== undefined) return undefined
  return Number(headerIn(headers, 'content-length') ?? 0)
}

/** Whether a request asks to become a WebSocket (RFC 6455 §4.1). One with a body does not. */
export function isWebSocketHandshake(method: string, headers: HeaderList): boolean {
  if (method !== 'GET' || headerIn(headers, 'upgrade')?.toLowerCase() !== 'websocket') return false
  return bodyLength(headers) === 0 && /\bupgrade\b/i.test(headerIn(headers, 'connection') ?? '')
}

/** The token of an `Authorization` value whose scheme is `Bearer`. */
export function bearerToken(authorization: string | undefined): string | undefined {
  return authorization?.slice(0, 7).toLowerCase() === 'bearer ' ? authorization.slice(7).trim() : undefined
}

/** The `USER:PASSWORD` of an `Authorization` value whose scheme is `Basic`. */
export function basicCredentials(authorization: string | undefined): string | undefined {
  if (authorization?.slice(0, 6).toLowerCase() !== 'basic ') return undefined
  return Buffer.from(authorization.slice(6), 'base64').toString('latin1')
}
