import { util } from 'undici'

/** Names in lower case and values, in turns, as they came. */
export type HeaderList = string[]

/** RFC 9110, section 7.6.1, and those that the next hop gets afresh. */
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

/** The end-to-end headers of a message, less those that `drop` names. */
export function endToEnd(raw: readonly (string | Buffer)[], drop?: (name: string) => boolean): HeaderList {
  const kept: HeaderList = []
  let listed = ''
  for (let index = 0; index < raw.length; index += 2) {
    // A common name comes back as a constant, which is quicker to compare and to look up than a new string.
    const given = raw[index] ?? ''
    const name = typeof given === 'string' ? given.toLowerCase() : util.headerNameToString(given)
    if (name === 'connection') listed += `,${latin1(raw[index + 1])}`
    else if (!HOP_BY_HOP.has(name) && !drop?.(name)) kept.push(name, latin1(raw[index + 1]))
  }
  if (listed === '' || listed === ',keep-alive') return kept
  // A body must reach the next hop under the headers that it was judged by.
  const options = listed
    .toLowerCase()
    .split(',')
    .map((option) => option.trim())
  return without(kept, (name) => options.includes(name) && !name.startsWith('content-'))
}

export function without(headers: HeaderList, drop: (name: string) => boolean): HeaderList {
  const kept: HeaderList = []
  for (let index = 0; index < headers.length; index += 2) {
    const name = headers[index] ?? ''
    if (!drop(name)) kept.push(name, headers[index + 1] ?? '')
  }
  return kept
}

/** The values of all headers of this name, joined as a list. */
export function headerIn(headers: HeaderList, name: string): string | undefined {
  let value: string | undefined
  for (let index = 0; index < headers.length; index += 2) {
    if (headers[index] === name) value = value === undefined ? headers[index + 1] : `${value}, ${headers[index + 1]}`
  }
  return value
}

export function bearerToken(authorization: string | undefined): string | undefined {
  return authorization?.slice(0, 7).toLowerCase() === 'bearer ' ? authorization.slice(7).trim() : undefined
}

function latin1(part: string | Buffer | undefined): string {
  return typeof part === 'string' ? part : (part?.toString('latin1') ?? '')
}
