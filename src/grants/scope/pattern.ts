// Compiles the patterns that scopes are written in: globs, path prefixes and URL prefixes.
import { normalisePath } from './path.js'

export type Test = (text: string) => boolean

/** Compiles a glob, in which `*` stands for any run of characters. */
export function globTest(pattern: string): Test {
  const [head = '', ...middle] = pattern.split('*')
  const tail = middle.pop()
  if (tail === undefined) return (text) => text === pattern
  return (text) => {
    let at = text.startsWith(head) ? head.length : -1
    for (const part of middle) {
      const found = at === -1 ? -1 : text.indexOf(part, at)
      at = found === -1 ? -1 : found + part.length
    }
    return at !== -1 && text.length - tail.length >= at && text.endsWith(tail)
  }
}

/**
 * Compiles a path prefix, which matches only whole segments. `*` stands for any part of one segment, and `**` for any
 * number of segments.
 */
export function prefixTest(pattern: string): Test {
  const prefix = normalisePath(Buffer.from(pattern).toString('latin1'))
  if (prefix.includes('*')) {
    const segments = [...prefix.replace(/\/$/, '/*').split('/'), '**'].map((glob) =>
      glob === '**' ? glob : globTest(glob),
    )
    return (path) => segmentsMatch(segments, path.split('/'))
  }
  if (prefix.endsWith('/')) return (path) => path.startsWith(prefix)
  return (path) => path.startsWith(prefix) && (path.length === prefix.length || path[prefix.length] === '/')
}

/**
 * Compiles a path prefix that forbids something, and so matches widely: it ignores case, and `/a/` also matches `/a`.
 */
export function widePrefixTest(pattern: string): Test {
  const text = decodeLowerCase(normalisePath(Buffer.from(pattern).toString('latin1')))
  const test = prefixTest(text.replace(/(?<=.)\/$/, ''))
  return (path) => test(foldPath(path))
}

/** Puts a normalised path in lower case, letters beyond ASCII included. */
export function foldPath(path: string): string {
  return /[\x80-\xff]/.test(path) ? Buffer.from(decodeLowerCase(path)).toString('latin1') : path.toLowerCase()
}

/** Decodes UTF-8 that is held as one character for each byte, and puts it in lower case. */
function decodeLowerCase(bytes: string): string {
  return Buffer.from(bytes, 'latin1').toString().toLowerCase()
}

export interface Origin {
  readonly scheme: 'http' | 'https'
  /** The host name as `URL` gives it, without a final dot. */
  readonly host: string
  readonly port: number
}

export interface UrlPattern {
  covers(origin: Origin): boolean
  /** The normalised host name, with its wildcard if it has one. */
  host: string
  /** Undefined if the pattern covers every port. */
  port?: number | undefined
  path: string
}

const URL_PATTERN = /^(https?):\/\/(\*\.|\*(?=[:/]|$))?([^/?#@*]*?)(:\*)?(\/[^?#]*)?$/i

/** Parses `*`, or a URL prefix whose host may start with `*.` and whose port may be `*`. Undefined if it is neither. */
export function readUrlPattern(pattern: string): UrlPattern | undefined {
  if (pattern === '*') return { covers: () => true, host: '*', path: '/' }
  const [, scheme, wildcard, authority, anyPort, path = '/'] = URL_PATTERN.exec(pattern) ?? []
  const address = `${scheme}://${wildcard === '*' ? 'any' : ''}${authority}`
  if (scheme === undefined || !URL.canParse(address)) return undefined
  const expected = originOf(new URL(address))
  const host = wildcard === '*' ? '*' : `${wildcard ?? ''}${expected.host}`
  const matchesHost = globTest(host)
  const covers = (origin: Origin): boolean =>
    origin.scheme === expected.scheme &&
    (anyPort !== undefined || origin.port === expected.port) &&
    matchesHost(origin.host)
  return { covers, host, port: anyPort === undefined ? expected.port : undefined, path }
}

export function originOf(url: URL): Origin {
  const scheme = url.protocol === 'https:' ? 'https' : 'http'
  const port = Number(url.port || (scheme === 'https' ? 443 : 80))
  return { scheme, host: url.hostname.replace(/\.+$/, ''), port }
}

/** A key that is the same for every spelling of a URL's origin. */
export function originKey(url: URL): string {
  const { scheme, host, port } = originOf(url)
  return `${scheme} ${host} ${port}`
}

/** Matches a path's segments. It backtracks only to the last `**`, so no pattern can make it take exponential time. */
function segmentsMatch(pattern: (Test | '**')[], segments: string[]): boolean {
  let at = 0
  let afterWildcard = -1
  let retryFrom = 0
  for (let index = 0; index < segments.length; ) {
    const expected = pattern[at]
    if (expected === '**') {
      afterWildcard = ++at
      retryFrom = index
    } else if (expected?.(segments[index] ?? '')) {
      at++
      index++
    } else if (afterWildcard === -1) {
      return false
    } else {
      at = afterWildcard
      index = ++retryFrom
    }
  }
  while (pattern[at] === '**') at++
  return at === pattern.length
}
