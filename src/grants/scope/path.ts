// Servers differ in how they decode and tidy a path, so `/public/..%2Fadmin` may or may not reach `/admin`. A path is
// therefore expanded into all of its interpretations, and a scope covers it only if it covers each of them.
import { Refusal } from '../refusal.js'

/** A request's path, parsed once. It is forwarded as `raw`, and checked under each of its `interpretations`. */
export interface Path {
  readonly raw: string
  /** The query with its `?`, or an empty string. */
  readonly query: string
  /** Every path that some server might take `raw` for. */
  readonly interpretations: readonly string[]
}

/** Bounds the work that one path can cause. An ordinary path has one or a few, and the value is a round guess. */
const MAX_INTERPRETATIONS = 64
/** Matches a path that none of the rewrites below would change, as most paths are. */
const UNAMBIGUOUS_PATH = /^(?:\/[\w~!$&'()*+,=:@-]+(?:\.[\w~!$&'()*+,=:@-]+)*)*\/?$/

/** The rewrites that servers apply to a path before they route it, in any order and any number of times. */
const SERVER_REWRITES: ((path: string) => string)[] = [
  (path) => path.replace(/%([0-9a-f]{2})/gi, (_, hex: string) => String.fromCharCode(Number.parseInt(hex, 16))),
  (path) => path.replaceAll('\\', '/'),
  (path) => path.replace(/;[^/]*/g, ''),
  (path) => path.replace(/\/{2,}/g, '/'),
  (path) => path.replace(/[\0?#].*/s, ''),
  (path) => path.split('/').map(trimLikeWindows).join('/'),
  resolveDots,
]

/** Parses a request target in origin form: a path, and perhaps a query. */
export function readPath(target: string): Path | Refusal {
  const queryAt = target.indexOf('?')
  const raw = queryAt === -1 ? target : target.slice(0, queryAt)
  const query = queryAt === -1 ? '' : target.slice(queryAt)
  if (raw[0] !== '/' || target.includes('#')) {
    return new Refusal('ambiguous_request', 'The request target must be a path that starts with "/", without "#".')
  }
  if (UNAMBIGUOUS_PATH.test(raw)) return { raw, query, interpretations: [raw] }

  const interpretations = new Set([normalisePath(raw)])
  // The loop also visits the paths that it adds, so it ends when no rewrite gives a new one.
  for (const path of interpretations) {
    for (const rewrite of SERVER_REWRITES) interpretations.add(normalisePath(rewrite(path)))
    if (interpretations.size > MAX_INTERPRETATIONS) {
      return new Refusal('ambiguous_request', `The path can be read in more than ${MAX_INTERPRETATIONS} ways.`)
    }
  }
  return { raw, query, interpretations: [...interpretations] }
}

/**
 * Decodes the percent escapes that mean the same to every server, which is all but those of delimiters. Each character
 * of the result stands for one byte.
 */
export function normalisePath(path: string): string {
  return path.replace(/%([0-9a-f]{2})/gi, (sequence, hex: string) => {
    const character = String.fromCharCode(Number.parseInt(hex, 16))
    return '\0/\\;?#%'.includes(character) ? sequence.toUpperCase() : character
  })
}

/** Removes `.` and `..` segments (RFC 3986, section 5.2.4). */
function resolveDots(path: string): string {
  const segments = path.split('/').slice(1)
  const kept: string[] = []
  for (const segment of segments) {
    if (segment === '..') kept.pop()
    else if (segment !== '.') kept.push(segment)
  }
  if (segments.at(-1) === '.' || segments.at(-1) === '..') kept.push('')
  return `/${kept.join('/')}`
}

/** Windows drops the spaces and dots that end a name. */
function trimLikeWindows(segment: string): string {
  const name = segment.trimEnd()
  let end = name.length
  while (name[end - 1] === '.') end--
  return end === 0 ? name : name.slice(0, end)
}
